"""What a run keeps about the data that it trains on."""

from collections.abc import Iterable

from tsr.analysis.tables import to_csv
from tsr.config.schema import RunConfig
from tsr.data.signset import Splits
from tsr.runs import image_list
from tsr.scope import last_per_call
from tsr.tracking.artifacts import CLASS_COUNTS, IMAGES
from tsr.tracking.dataset import dataset
from tsr.tracking.record import Tag
from tsr.tracking.run import Run

_list_of = last_per_call(image_list.to_csv)  # once for the trials of a warm worker


def record_datasets(run: Run, configs: Iterable[RunConfig]) -> None:
    """For the UI's Dataset column and filter."""
    kinds = {(c.data.source["_target_"], c.data.root, c.data.fingerprint): None for c in configs if c.data.fingerprint}
    if kinds:
        run.log_datasets(dataset(*kind) for kind in kinds)


def record_data(run: Run, splits: Splits) -> None:
    """The list comes last, so a run that has it has the rest."""
    if run.has(IMAGES):
        return
    counts = zip(splits.model_classes, splits.train.class_counts.tolist(), strict=False)
    run.save(CLASS_COUNTS, to_csv([{"name": name, "images": count} for name, count in counts]))
    sizes = {f"{name}_images": len(signs) for name, signs in splits.present().items()}
    run.log_once(sizes, tags={Tag.VALIDATION: splits.val.source_fingerprint} if splits.val else None)
    run.save(IMAGES, _list_of(splits))
