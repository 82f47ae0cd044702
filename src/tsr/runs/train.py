"""Training one run. A lone run, a sweep's trial and a resumed run all go through `train`."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from pytorch_lightning import Callback

from tsr.analysis.scores import per_class_csv
from tsr.analysis.tables import to_csv
from tsr.config.init_from import load_model
from tsr.config.schema import RunConfig
from tsr.data.cache import preprocessed
from tsr.data.signset import SignSet, Splits
from tsr.errors import TsrError, one_line
from tsr.inference.classifier import Classifier
from tsr.models.summary import layer_table
from tsr.progress import Bar
from tsr.runs import image_list
from tsr.runs.assemble import assemble
from tsr.runs.callbacks import Progress, Prune, PrunedError, Record, Report
from tsr.runs.datasets import load_splits
from tsr.runs.provenance import record_setting
from tsr.tracking.artifacts import CHECKPOINT, CLASS_COUNTS, CONFIG, IMAGES, LAYERS, MODEL
from tsr.tracking.record import FINISHED, KILLED, TRAINING, RunRecord, Tag
from tsr.tracking.run import DeletedError, Run
from tsr.tracking.store import Store
from tsr.training.checkpoint import load_checkpoint
from tsr.training.fit import fit
from tsr.training.hardware import set_up_process
from tsr.training.module import SignModule

log = logging.getLogger(__name__)


def train_new(store: Store, config: RunConfig, tags: Mapping[Tag, object], name: str | None = None) -> RunRecord:
    """Create a lone run for a config that has been through `preflight`, and train it."""
    choices = config.choices
    name = name or choices.get("experiment") or f"{choices.get('model')} {choices.get('preprocessing')}"
    run = start_run(store, config, name, tags)
    log.info("run %s: %s", run.id, run.record.name)
    return train_here(run, config)


def train_here(run: Run, config: RunConfig) -> RunRecord:
    try:
        with run.truthful(), Bar(run.record.name, 1) as bar:
            train(run, config, bar.update)
    except DeletedError:
        raise
    except (Exception, SystemExit) as error:
        where = "" if isinstance(error, TsrError) else " Its artifact traceback.txt says where."
        raise TsrError(f"run {run.record.short_id} failed: {one_line(error).rstrip('.')}.{where}") from error
    return run.record


def start_run(store: Store, config: RunConfig, name: str, tags: Mapping[Tag, object], parent: Run | None = None) -> Run:
    if is_synthetic(config):
        tags = {**tags, Tag.SYNTHETIC: "true"}
        name = name if parent or "synthetic" in name else f"{name} (synthetic)"
    return store.create(name, TRAINING, {**tags, Tag.DATA: config.data.fingerprint}, {CONFIG: config.to_yaml()}, parent)


def is_synthetic(config: RunConfig) -> bool:
    return config.data.source.get("_target_") == "tsr.data.sources.synthetic"


def train(
    run: Run, config: RunConfig, report: Report, gpu: int = 0, pruner: Callable[[Sequence[float]], bool] | None = None
) -> None:
    """Train from the run's checkpoint, or from the start, and close the run. Call it within `run.truthful()`."""
    device = torch.device("cuda", gpu) if config.trainer.device == "cuda" else torch.device("cpu")
    set_up_process(device.type, int(config.trainer.threads))
    record_setting(run, config)
    splits = load_splits(config.data)
    if splits.fingerprint != config.data.fingerprint:
        raise TsrError(f"the data in {config.data.root} has changed since this run was set up.")
    _log_images(run, splits)
    parts = assemble(config, splits.model_classes)
    classifier, data = parts.classifier, parts.datamodule(splits, config.data.batch_size)
    layers = classifier.layers()
    run.save(LAYERS, layer_table(layers))
    module = SignModule(classifier, parts.recipe, data.steps_per_epoch)
    if config.init_from:
        classifier.start_from(load_model(config.init_from))
    if run.has(CHECKPOINT):
        load_checkpoint(module, run.read(CHECKPOINT))
    callbacks: list[Callback] = [Record(run, module), Progress(report), *([Prune(pruner)] if pruner else [])]
    try:
        fit(module, data, device, callbacks)
    except PrunedError:
        run.log(tags={Tag.PRUNED: len(module.history)})
        run.end(KILLED, f"pruned after epoch {len(module.history)}")
    else:
        if data.val:
            classifier.calibrate(data.val)
        run.save(MODEL, classifier.to_bytes())
        scored = {name: signs for name, signs in splits.present().items() if name != "test" or config.trainer.test}
        metrics = score(run, classifier, scored) | {
            "epochs": len(module.history),
            "kept_epoch": module.kept_epoch,
            "seconds": sum(epoch["seconds"] for epoch in module.history),
            "parameters": sum(parameter.numel() for parameter in classifier.parameters()),
            "multiply_adds": sum(layer.multiply_adds for layer in layers),
        }
        run.log_once(metrics, tags={Tag.WEIGHTS: classifier.fingerprint})
        run.end(FINISHED)
    run.remove(CHECKPOINT)


def score(run: Run, classifier: Classifier, sets: Mapping[str, SignSet]) -> dict[str, float]:
    """Accuracy on each set. The run gets the predictions and per-class scores of those it was not trained on."""
    metrics: dict[str, float] = {}
    for name, signs in sets.items():
        predictions = classifier.score(preprocessed(signs, classifier.preprocessing))
        if not math.isfinite(predictions.loss):
            raise TsrError("the loss of the final weights is not finite. Lower 'optimizer.lr'.")
        metrics |= {f"{name}_acc": predictions.accuracy, f"{name}_loss": predictions.loss}
        if name != "train":
            run.save(f"{name}/predictions.npz", predictions.to_bytes())
            run.save(f"{name}/per_class.csv", per_class_csv(predictions))
    return metrics


def _log_images(run: Run, splits: Splits) -> None:
    """The list comes last, so a run that has it has the rest."""
    if run.has(IMAGES):
        return
    counts = zip(splits.model_classes, splits.train.class_counts.tolist(), strict=False)
    run.save(CLASS_COUNTS, to_csv([{"name": name, "images": count} for name, count in counts]))
    sizes = {f"{name}_images": len(signs) for name, signs in splits.present().items()}
    run.log_once(sizes, tags={Tag.VALIDATION: splits.val.source_fingerprint} if splits.val else None)
    run.save(IMAGES, image_list.to_csv(splits))
