"""Detection, as a task."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch

from tsr.analysis.detections import Detections, answers_for, per_class_csv
from tsr.analysis.jackknife import standard_error
from tsr.config.init_from import load_model
from tsr.config.schema import SHIPPED_MODEL, RunConfig
from tsr.data.scenes import Scene, SceneSet
from tsr.data.signset import SignSet, Splits
from tsr.errors import InputError, blame, suggest
from tsr.inference.classifier import Classifier
from tsr.models.finder import Finder
from tsr.models.layers import use_plain_layers
from tsr.models.summary import layer_table
from tsr.monitor import Monitor
from tsr.signs import CLASS_NAMES
from tsr.tasks.classification.parts import assemble_with, build_loss
from tsr.tasks.detection.material import tiles_of
from tsr.tasks.detection.module import DetectorModule, Naming
from tsr.tasks.detection.scenery import TILE, Scenery
from tsr.tasks.detection.settings import settings_of
from tsr.tasks.detection.tiles import BOXES, EMPTY
from tsr.tasks.detection.unlabelled import with_gtsdb_others
from tsr.tasks.recipes import recipe_of
from tsr.tasks.task import Rehearsal, Results, Training
from tsr.tracking.artifacts import LAYERS, MODEL
from tsr.training.datamodule import Examples, MemoryData
from tsr.training.recipe import seed_epoch

HIGHER_IS_BETTER = {"val_map50": True, "val_map": True, "val_loss": False}
VAL_BATCH = 16  # scenes


class Detection:
    scores = ("train_loss", *HIGHER_IS_BETTER)
    depends_on_data = True  # whether the classifier learns, for one

    def __init__(self, config: RunConfig) -> None:
        self.config, self.settings = config, settings_of(config)

    @cached_property
    def monitor(self) -> Monitor:
        name, mode = self.config.trainer.monitor, self.config.trainer.monitor_mode
        if name not in HIGHER_IS_BETTER:
            raise InputError(
                f"'trainer.monitor' is {name}, which is not a validation metric of detection. "
                + suggest(name, HIGHER_IS_BETTER)
            )
        if mode not in (None, (monitor := Monitor(name, HIGHER_IS_BETTER[name])).mode):
            raise InputError(f"'trainer.monitor_mode' is {mode}, but that of {name} is {monitor.mode}. Set it to null.")
        return monitor

    def rehearse(self, splits: Splits | None) -> Rehearsal:
        source, _ = self._source, self.monitor
        names = splits.model_classes if splits else source.class_names if source else CLASS_NAMES
        box = np.array([[8, 8, 40, 40]], np.float32)
        scene = Scene(lambda: np.zeros((64, 64, 3), np.uint8), box, np.zeros(1, np.int64))
        module = self._module(names, np.arange(len(names)), [scene], with_material=False)
        side, labels = _tile_side(module.finder), torch.full((8, BOXES), EMPTY)
        labels[:, 0] = 0
        train = torch.rand(8, 3, side, side) * 255, torch.from_numpy(box).expand(8, BOXES, 4), labels
        with blame("detection", "fails in a training step"):
            module.learn(train)["loss"].backward()
        if splits:
            module.batches = self._examples(splits, module).batches
        val_batches = math.ceil(len(splits.val) / VAL_BATCH) if splits and splits.val else 0
        multiply_adds = sum(layer.multiply_adds for layer in module.model.layers())
        return Rehearsal(module, train, (torch.zeros(1), torch.zeros(1, dtype=torch.int64)), multiply_adds, val_batches)

    def set_up(self, splits: Splits) -> Training:
        labels = np.concatenate([scene.labels for scene in _scenes(splits.train).scenes])
        val = _scenes(splits.val) if splits.val else None
        module = self._module(splits.model_classes, labels[labels >= 0], val.scenes if val else [], with_material=True)
        rows = Examples((val.images, np.arange(len(val))), VAL_BATCH) if val else None
        data = MemoryData(self._examples(splits, module), rows)
        return Training(module, data, {LAYERS: layer_table(module.model.layers())})

    def conclude(self, training: Training, splits: Splits) -> Results:
        """The training scenes are not scored, which would take longer than an epoch."""
        assert isinstance(training.module, DetectorModule)
        model = training.module.model
        metrics, files, _ = self._score(
            model, {"val": splits.val, "test": splits.test if self.config.trainer.test else None}
        )
        metrics["parameters"] = sum(parameter.numel() for parameter in model.parameters())
        return Results(metrics, {MODEL: model.to_bytes(), **files}, model.fingerprint)

    def test(self, model: bytes, splits: Splits, device: torch.device) -> Results:
        classifier = Classifier.from_bytes(model).to(device)
        if self.config.trainer.kernels == "plain":
            use_plain_layers(classifier)
        return self._score(classifier, {"test": splits.test})

    @property
    def _source(self) -> Classifier | None:
        return load_model(self.config.init_from) if self.config.init_from else None

    @property
    def _teacher(self) -> Classifier | None:
        """The model whose detector the run starts from, if it does, and which points out unlabelled signs."""
        source = self._source
        if source and source.finder and (source.finder.road_scenes or self.settings.pretrained is not True):
            return source
        return load_model(SHIPPED_MODEL) if self.settings.pretrained else None

    def _examples(self, splits: Splits, module: DetectorModule) -> Examples:
        scenes = with_gtsdb_others(_scenes(splits.train)) if self.settings.gtsdb_others else _scenes(splits.train)
        tiles = tiles_of(scenes, _tile_side(module.finder), self._teacher, self.settings.unlabelled)
        size = self.config.data.batch_size
        return Examples(tiles, size, drop_last=len(tiles.labels) > size)

    def _module(
        self, class_names: tuple[str, ...], labels: np.ndarray, val: Sequence[Scene], with_material: bool
    ) -> DetectorModule:
        config, settings, source, teacher = self.config, self.settings, self._source, self._teacher
        pasting = settings.paste.build(with_material) if settings.paste else None
        parts = assemble_with(config, class_names, source.blueprint.margin if source else 0.0, settings.finder, None)
        model, finder = parts.classifier, parts.classifier.finder
        assert finder
        if parts.augmentation:
            raise InputError("detection takes only the transforms under 'augmentation.batch'. Set augmentation=none.")
        if source:
            model.start_from(source, with_detector=False)
        if settings.pretrained and teacher and teacher.finder:
            _take_weights(finder, teacher.finder, only_stages=settings.pretrained == "stages")
        naming = None
        if self._learns_names(model):
            seed_epoch(config.seed, 0)  # a loss may have weights of its own
            counts = np.append(np.bincount(labels, minlength=len(class_names)), max(1, len(labels) // 3))
            naming = Naming(
                build_loss(config.loss, torch.from_numpy(counts), config.trainer.label_smoothing), parts.augment
            )
        elif source:
            model.temperature.copy_(source.temperature)
        scenery = Scenery(finder.shrink * finder.side, settings.build_camera(), pasting)
        return DetectorModule(model, recipe_of(config, self.monitor), scenery, naming, val)

    def _learns_names(self, model: Classifier) -> bool:
        """A classifier that knows GTSRB has seen far more of those signs than any set of scenes shows it."""
        source, wish = self._source, self.settings.classifier
        can_stay = bool(source and source.finder and source.class_names == model.class_names)
        if wish == "keep" and not can_stay:
            why = "has other classes than the data" if source and source.finder else "has not learnt the class unknown"
            cause = f"the classifier of init_from {why}" if source else "there is no init_from"
            raise InputError(f"'detection.classifier' is keep, but {cause}. Set it to learn.")
        return wish == "learn" or not can_stay or (wish == "auto" and model.class_names != CLASS_NAMES)

    def _score(self, model: Classifier, sets: Mapping[str, SignSet | None]) -> Results:
        assert model.finder
        results, detector = Results({}, {}), model.eval().detector(model.finder)
        for split, signs in sets.items():
            if not signs:
                continue
            scenes = _scenes(signs).scenes
            detections = Detections(scenes, answers_for(detector, scenes), len(signs.class_names))
            results.metrics.update({f"{split}_{name}": value for name, value in detections.scores().items()})
            for name in HIGHER_IS_BETTER if split == "val" else ():  # so that a report can rank by any of them
                score = name.removeprefix("val_")
                results.metrics[f"{name}_se"] = _standard_error(detections, score, signs.labels)
            results.files[f"{split}/per_class.csv"] = per_class_csv(detections, signs.class_names)
        return results


def _take_weights(finder: Finder, source: Finder, only_stages: bool) -> None:
    try:
        if only_stages:
            finder.stages.load_state_dict(source.stages[: len(finder.stages)].state_dict())
        else:
            finder.load_state_dict(source.state_dict())
    except RuntimeError as error:
        raise InputError(
            "'detection.finder' is not the network of the detector that this run would start from. "
            "Leave it as it is, or set detection.pretrained=false to start from random weights."
        ) from error


def _standard_error(detections: Detections, name: str, strata: np.ndarray) -> float:
    return standard_error(lambda rows: detections[rows].score(name), strata)


def _tile_side(finder: Finder) -> int:
    return round(TILE * finder.shrink * finder.side)


def _scenes(signs: SignSet) -> SceneSet:
    assert isinstance(signs, SceneSet)
    return signs
