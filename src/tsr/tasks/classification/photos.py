"""The `photos` section: what a run needs to learn to find signs, and to know those that are not its own."""

from typing import Any

import numpy as np

from tsr.components import Amount, Spec, build
from tsr.config.schema import RunConfig, Section
from tsr.data.cache_entries import cached
from tsr.data.drawn.cutouts import cut_out, make_backgrounds, make_cutouts
from tsr.data.signset import SignSet
from tsr.errors import InputError
from tsr.signs import CLASS_NAMES
from tsr.targets import Kind
from tsr.transforms.stage import Stage

STAGE = Kind("a stage", ("tsr.transforms.stage",), Stage)


class Cutouts(Section):
    """The amounts are for each training image."""

    stage: Spec
    known: Amount
    strangers: Amount
    backgrounds: Amount

    def build_stage(self, key: str = "photos") -> Stage:
        return build(self.stage, STAGE, f"{key}.stage")

    def material(self, signs: SignSet) -> tuple[SignSet, np.ndarray]:
        """The training signs and the generated ones, all cut out, and the backgrounds."""
        if signs.class_names != CLASS_NAMES:
            raise InputError("'photos' draws GTSRB's 43 signs, and this data has other classes. Set photos=none.")
        known, strangers, places = (1 + int(n * len(signs)) for n in (self.known, self.strangers, self.backgrounds))

        def generate() -> dict[str, Any]:
            made = make_cutouts(signs, known, strangers)
            return {"images": made.images, "labels": made.labels, "tracks": made.tracks}

        made = cached(("cutouts", signs.fingerprint, known, strangers), generate)
        backgrounds = cached(("backgrounds", places), lambda: {"images": make_backgrounds(places)})["images"]
        return cut_out(signs) + SignSet(made["images"], made["labels"], made["tracks"], CLASS_NAMES), backgrounds


class PhotoSettings(Cutouts):
    finder: Spec


def photo_settings(config: RunConfig) -> PhotoSettings | None:
    if not config.photos:
        return None
    if not config.data.source.get("crop"):
        raise InputError("'photos' needs signs that are cut to their box. Set data.crop=true.")
    if any(
        section.get("transforms") or "_target_" in section for section in (config.preprocessing, config.augmentation)
    ):
        raise InputError("'photos' makes its images on the device. Set preprocessing=rgb, and a batched augmentation.")
    return PhotoSettings.checked(config.photos, "photos.")
