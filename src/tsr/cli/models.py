"""How commands name a model: by its run, by its file, or not at all for the one that ships with tsr."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tsr.cli.arguments import Parser
from tsr.errors import InputError

if TYPE_CHECKING:
    from tsr.inference.classifier import Classifier
    from tsr.tracking.run import Run


class Chosen(NamedTuple):
    name: str
    classifier: Classifier
    run: Run | None = None
    writable: bool = False


def add_model_options(parser: Parser, whole: bool = True) -> None:
    parser.add_argument("--model", type=Path, metavar="FILE", help="a model.safetensors, in place of a run")
    if whole:
        explanation = "classify each photo as it is, without finding the sign"
        parser.add_argument("--whole", action="store_true", help=explanation)
    parser.add_argument(
        "--allow-changed-code", action="store_true", help="use a run whose model's code was edited since"
    )


def is_run(word: str) -> bool:
    """Whether it names a run, which comes before a file or folder of that name."""
    from tsr.tracking.finding import matches
    from tsr.tracking.store import open_store

    with suppress(InputError):  # there is no store
        return word == "latest" or bool(matches(open_store(), word))
    return False


def chosen_model(options: Namespace) -> Chosen:
    if options.run is not None and options.model:
        raise InputError("name a run or --model, not both.")
    if options.run and Path(options.run).suffix and Path(options.run).is_file() and not is_run(options.run):
        raise InputError(f"{options.run} is a file, not a run. Name a model file with --model.")
    from tsr.inference.classifier import Classifier
    from tsr.inference.recogniser import SHIPPED

    if options.run is None:
        name = options.model.name if options.model else "The shipped model"
        return Chosen(name, Classifier.from_file(options.model or SHIPPED))
    from tsr.tracking.artifacts import MODEL
    from tsr.tracking.record import TRAINING
    from tsr.tracking.store import open_store

    store = open_store()
    run = store.find(options.run, TRAINING)
    if (options.config_dir or options.trust) and not options.allow_changed_code:
        from tsr.runs.provenance import require_model_code

        require_model_code(run)
    classifier = Classifier.from_bytes(run.read(MODEL), f"the model of run {run.record.short_id}")
    return Chosen(f"Run {run.record.short_id}, {run.record.name}", classifier, run, store.writable)
