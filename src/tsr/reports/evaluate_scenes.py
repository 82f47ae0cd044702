"""Examining a model on whole scenes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tsr.analysis.detections import Detections, answers_for, by_category, by_size, per_class, per_class_csv
from tsr.analysis.evaluation import FORMAT
from tsr.analysis.mistakes import MISTAKES
from tsr.analysis.scene_mistakes import mistakes_csv, mistakes_of
from tsr.data.scenes import SceneSet
from tsr.errors import InputError
from tsr.figures.page import Page
from tsr.figures.scenes import add_detections, add_scene_mistakes
from tsr.inference.recogniser import Recogniser
from tsr.inference.signs import MIN_SCORE
from tsr.reports.model_data import scored_classes
from tsr.signs import CLASS_NAMES


@dataclass(frozen=True)
class ExaminedScenes:
    name: str  # its folder among the run's artifacts, and the prefix of its metrics
    title: str
    scenes: SceneSet
    detections: Detections
    warnings: Sequence[str] = ()

    @cached_property
    def categories(self) -> dict[str, float]:
        return by_category(self.detections) if self.scenes.class_names == CLASS_NAMES else {}

    def metrics(self) -> dict[str, float]:
        scores = self.detections.scores()
        return {"map50": scores["map50"], "map": scores["map"], **self.detections.counts(MIN_SCORE)._asdict()}

    def summary(self) -> dict[str, Any]:
        return {
            "format": FORMAT, "scenes": len(self.scenes), "min_score": MIN_SCORE, **self.metrics(),
            "categories": self.categories, "sizes": by_size(self.detections),
            "classes": per_class(self.detections, self.scenes.class_names),
        }  # fmt: skip

    def files(self) -> dict[str, str | bytes]:
        page, names = Page(self.title), self.scenes.class_names
        for warning in self.warnings:
            page.text(f"Note: {warning}")
        add_detections(page, self.detections, names, self.categories)
        add_scene_mistakes(page, self.scenes, mistakes := mistakes_of(self.detections, names))
        return page.files("index.html") | {
            "scores.json": json.dumps(self.summary(), indent=2),
            "per_class.csv": per_class_csv(self.detections, names),
            MISTAKES: mistakes_csv(mistakes, self.scenes.origins["file"].tolist(), names),
        }


def examine_scenes(recogniser: Recogniser, scenes: SceneSet, name: str, title: str) -> ExaminedScenes:
    scenes, labels = scored_classes(scenes, recogniser.class_names)
    if not scenes.class_counts.any():
        raise InputError("these scenes have no labelled sign of the model's classes, so nothing can be scored.")
    answers = answers_for(recogniser.pipeline, scenes.scenes, labels, "searching scenes")
    return ExaminedScenes(name, title, scenes, Detections(scenes.scenes, answers, len(scenes.class_names)))
