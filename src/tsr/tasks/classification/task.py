"""Classification, as a task."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch

from tsr.analysis.scores import per_class_csv
from tsr.config.init_from import load_model
from tsr.config.schema import PLAIN_LOSS, RunConfig
from tsr.data.cache import preprocessed
from tsr.data.signset import SignSet, Splits
from tsr.errors import InputError, TsrError, suggest
from tsr.inference.classifier import Classifier, scoring_batch
from tsr.models.layers import use_plain_layers
from tsr.models.summary import layer_table
from tsr.monitor import Monitor
from tsr.signs import CLASS_NAMES
from tsr.targets import locate
from tsr.tasks.classification.metrics import HIGHER_IS_BETTER, build_metrics, final_scores
from tsr.tasks.classification.module import ClassifierModule
from tsr.tasks.classification.parts import LOSS, Parts, assemble
from tsr.tasks.classification.rehearsal import learns_from, rehearse
from tsr.tasks.recipes import recipe_of
from tsr.tasks.task import Rehearsal, Results, Training
from tsr.tracking.artifacts import LAYERS, MODEL
from tsr.training.datamodule import Examples, MemoryData
from tsr.trust import targets_in, within


class Classification:
    def __init__(self, config: RunConfig) -> None:
        self.config = config

    @property
    def scores(self) -> list[str]:
        names = [*HIGHER_IS_BETTER, *(name for name, spec in self.config.metrics.items() if spec)]
        return ["train_loss", "train_acc", *(f"val_{name}" for name in names)]

    @cached_property
    def monitor(self) -> Monitor:
        name, mode = self.config.trainer.monitor, self.config.trainer.monitor_mode
        metrics = build_metrics(self.config.metrics, len(CLASS_NAMES))
        directions = HIGHER_IS_BETTER | {other: metric.higher_is_better for other, metric in metrics.items()}
        known = {f"val_{other}": higher for other, higher in directions.items()}
        if name not in known:
            why = "Only validation may decide. " * name.startswith(("test", "train"))
            offer = suggest(f"val_{name.rpartition('_')[2]}" if why or "val" not in name else name, known)
            raise InputError(f"'trainer.monitor' is {name}, which is not a validation metric of this run. {why}{offer}")
        if known[name] is None and mode is None:
            raise InputError(f"{name} does not say whether higher is better. Set trainer.monitor_mode=max or min.")
        if known[name] is not None and mode not in (None, "max" if known[name] else "min"):
            better = "higher" if known[name] else "lower"
            raise InputError(f"'trainer.monitor_mode' is {mode}, but a {better} {name} is better. Set it to null.")
        return Monitor(name, mode == "max" if mode else bool(known[name]))

    @property
    def depends_on_data(self) -> bool:
        """tsr's own components take any data, so they cost no time once it is read."""
        config = self.config
        own = all(within(target, ["tsr"]) for target in targets_in([config.balance, config.loss, config.mix]))
        return not own or bool(config.metrics) or isinstance(config.loss.get("class_weights"), list)

    def rehearse(self, splits: Splits | None) -> Rehearsal:
        config, monitor = self.config, self.monitor
        if not splits and self.depends_on_data:
            locate(config.loss, LOSS, "loss")
            config, monitor = config.model_copy(update={"loss": PLAIN_LOSS, "mix": {}, "metrics": {}}), Monitor()
        parts = self._parts(config, splits.model_classes if splits else CLASS_NAMES)
        if parts.augmentation:
            parts.augmentation.check(config.data.size)
        labels = parts.balanced(splits.train).labels if splits else np.arange(parts.classifier.outputs)
        module = parts.module(recipe_of(config, monitor), labels)
        module.batches = math.ceil(len(labels) / config.data.batch_size)
        val_batches = math.ceil(len(splits.val) / scoring_batch(config.trainer.device)) if splits and splits.val else 0
        return rehearse(module, config.data.batch_size)._replace(val_batches=val_batches)

    def set_up(self, splits: Splits) -> Training:
        parts, size = self._parts(self.config, splits.model_classes), self.config.data.batch_size
        train, pipeline = parts.training_set(splits.train)
        module = parts.module(recipe_of(self.config, self.monitor), train.labels)
        drop_last = len(train) > size and not learns_from(module, len(train) % size or size)
        val = None
        if signs := splits.val and preprocessed(splits.val, parts.classifier.preprocessing):
            val = Examples((signs.images, signs.labels), scoring_batch(self.config.trainer.device))
        data = MemoryData(Examples((train.images, train.labels), size, pipeline, drop_last), val)
        return Training(module, data, {LAYERS: layer_table(parts.classifier.layers())})

    def conclude(self, training: Training, splits: Splits) -> Results:
        assert isinstance(training.module, ClassifierModule)
        classifier = training.module.model
        if val := training.data.val:
            classifier.calibrate(*val.arrays)
        sets = {name: signs for name, signs in splits.present().items() if name != "test" or self.config.trainer.test}
        metrics, files, _ = self._score(classifier, sets)
        metrics["parameters"] = sum(parameter.numel() for parameter in classifier.parameters())
        metrics["multiply_adds"] = sum(layer.multiply_adds for layer in classifier.layers())
        return Results(metrics, {MODEL: classifier.to_bytes(), **files}, classifier.fingerprint)

    def test(self, model: bytes, splits: Splits, device: torch.device) -> Results:
        classifier = Classifier.from_bytes(model).to(device)
        if self.config.trainer.kernels == "plain":
            use_plain_layers(classifier)
        return self._score(classifier, {"test": splits.test} if splits.test else {})

    def _parts(self, config: RunConfig, class_names: tuple[str, ...]) -> Parts:
        source = load_model(config.init_from) if config.init_from else None
        parts = assemble(config, class_names)
        if source:
            parts.classifier.start_from(source)
        return parts

    def _score(self, classifier: Classifier, sets: Mapping[str, SignSet]) -> Results:
        """The sets that were not trained on also give their predictions and per-class scores."""
        results, metrics = Results({}, {}), build_metrics(self.config.metrics, len(classifier.class_names))
        monitored = self.monitor.name.removeprefix("val_")
        for split, signs in sets.items():
            predictions = classifier.score(preprocessed(signs, classifier.preprocessing))
            if not math.isfinite(predictions.loss):
                raise TsrError("the loss of the final weights is not finite. Lower 'optimizer.lr'.")
            scores = final_scores(predictions, metrics, None if split == "train" or monitored == "acc" else monitored)
            results.metrics.update({f"{split}_{name}": value for name, value in scores.items()})
            if split != "train":
                results.files[f"{split}/predictions.npz"] = predictions.to_bytes()
                results.files[f"{split}/per_class.csv"] = per_class_csv(predictions)
        return results
