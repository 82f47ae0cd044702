"""The `detection` section, and what it asks of the rest of a config."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn

from tsr.components import Probability, Spec, build
from tsr.config.schema import RunConfig, Section
from tsr.data.drawn.landscape import make_landscapes
from tsr.errors import InputError
from tsr.targets import Kind
from tsr.tasks.classification.photos import Cutouts
from tsr.tasks.detection.scenery import Pasting

CAMERA = Kind("a batch transform", ("tsr.transforms.camera", "tsr.transforms.batch"), nn.Module, strict=True)
SIGNS = Kind("a data source", ("tsr.data.sources",))
CUTOUT = 48  # pixels


class Paste(Cutouts):
    """Signs that are cut from the training images of `signs`, or drawn. `real` and `drawn` are as for Pasting.

    `landscapes` are further backgrounds, for each of the usual ones.
    """

    signs: Spec
    landscapes: Probability
    real: Probability
    drawn: Probability

    def build(self, with_material: bool) -> Pasting:
        pasting = Pasting(self.build_stage("detection.paste"), self.real, self.drawn)
        cutouts = torch.randint(256, (2, CUTOUT, CUTOUT, 4), dtype=torch.uint8)
        backgrounds = cutouts[..., :3]
        if with_material:
            signs, places = self.material(
                build(self.signs, SIGNS, "detection.paste.signs", size=CUTOUT, crop=True).train
            )
            places = np.concatenate([places, make_landscapes(round(self.landscapes * len(places)))])
            cutouts, backgrounds = torch.from_numpy(signs.images[:]), torch.from_numpy(places)
        pasting.cutouts, pasting.stage.backgrounds = cutouts, backgrounds
        return pasting


class Settings(Section):
    finder: Spec
    pretrained: bool | Literal["stages"]
    classifier: Literal["auto", "learn", "keep"]
    unlabelled: Annotated[float, Field(gt=0, le=1)] | None
    gtsdb_others: bool
    camera: Spec | None
    paste: Paste | None

    def build_camera(self) -> nn.Module:
        return build(self.camera, CAMERA, "detection.camera") if self.camera else nn.Identity()


def settings_of(config: RunConfig) -> Settings:
    for group in (group for group in ("balance", "metrics", "photos") if getattr(config, group)):
        raise InputError(f"'{group}' is for classification, and cannot be used in detection. Set {group}=none.")
    if any(s.get("transforms") or "_target_" in s for s in (config.preprocessing, config.augmentation)):
        raise InputError(
            "detection cuts out its signs on the device. Set preprocessing=rgb, and a batched augmentation."
        )
    settings = Settings.checked(config.detection, "detection.")
    if settings.gtsdb_others and config.data.source["_target_"] != "tsr.data.sources.gtsdb":
        raise InputError("'detection.gtsdb_others' adds boxes to GTSDB, and this is other data. Set it to false.")
    return settings
