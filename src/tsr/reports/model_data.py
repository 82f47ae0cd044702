"""The data that a trained model is tried on: its run's, or what the overrides name."""

import logging
from collections.abc import Sequence

import numpy as np

from tsr.config.compose import Composer
from tsr.config.overrides import key_of
from tsr.config.schema import RunConfig
from tsr.data.names import model_ids
from tsr.data.scenes import SceneSet
from tsr.errors import InputError, listed
from tsr.inference.classifier import Classifier
from tsr.runs.datasets import DataChangedError
from tsr.runs.reproduce import with_overrides

log = logging.getLogger(__name__)
WITH_SCENES = ("tsr.data.sources.gtsdb", "tsr.data.sources.boxes")


def data_config(classifier: Classifier, saved: RunConfig | None, lines: Sequence[str], composer: Composer) -> RunConfig:
    """Data with boxes is taken as whole scenes, unless the run learnt from their cut-outs or the overrides say so."""
    keys = set(map(key_of, lines))
    for key in keys:
        if key.partition(".")[0] != "data" or key == "data.size":
            raise InputError(f"'{key}' belongs to the trained model. Give data= and data.* overrides only.")
    if saved and "data.root" in keys and "data" not in keys and "root" not in saved.data.source:
        raise InputError("the run's data has no root. Say what kind the other is too, such as data=folder.")
    config = _composed(classifier, saved, lines, composer)
    if "data.scenes" in keys or (saved and config.data.source["_target_"] == saved.data.source["_target_"]):
        return config
    has_scenes = config.data.source["_target_"] in WITH_SCENES or (config.data.is_synthetic and config.data.scenes)
    return config.changed("data", scenes=has_scenes)


def scored_classes(scenes: SceneSet, names: tuple[str, ...]) -> tuple[SceneSet, np.ndarray]:
    """The scenes with only the classes that the model has, and for each of its classes their label there, or -1."""
    if scenes.class_names[: len(names)] == names:  # any others are those of a run's test set, and count as missed
        return scenes, np.arange(len(names))
    ids = np.array(model_ids(scenes.class_names, names, others=-1))
    if not (shared := ids >= 0).any():
        raise InputError(
            f"the model has none of the data's classes, which are {listed(scenes.class_names, 10)}. "
            "To train one that has, use tsr train experiment=detection."
        )
    if others := [name for name, stays in zip(scenes.class_names, shared, strict=True) if not stays]:
        log.warning("not scored, as the model lacks them: %d of the classes (%s).", len(others), listed(others, 5))
    labels = np.full(len(names), -1)
    labels[ids[shared]] = np.arange(shared.sum())
    return scenes.with_classes(shared), labels


def _composed(classifier: Classifier, saved: RunConfig | None, lines: Sequence[str], composer: Composer) -> RunConfig:
    if saved:
        try:
            return with_overrides(saved, lines, composer)
        except DataChangedError as error:
            log.warning("the data in %s has changed since the run.", error.config.data.root)
            return composer.config(lines, error.config)
    blueprint, config = classifier.blueprint, composer.config(lines, with_primary=False)
    boxed = not blueprint.margin and config.choices["data"] != "folder" and "data.crop" not in map(key_of, lines)
    return config.changed("data", size=blueprint.size, **({"crop": True} if boxed else {}))
