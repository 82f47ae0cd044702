"""Examine a model on its run's test set, on other data or on labelled photos, and attach the results to the run.

tsr evaluate latest
tsr evaluate latest --split train
tsr evaluate latest data=folder data.root=my-photos
tsr evaluate data=folder data.root=my-photos --out scores
tsr evaluate data=boxes data.root=my-scenes --out scores
"""

import json
import logging
from pathlib import Path

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.models import add_model_options, chosen_model, is_run
from tsr.cli.tables import print_rows
from tsr.config.compose import Composer
from tsr.errors import InputError
from tsr.output import write_page

log = logging.getLogger(__name__)
SHOWN = 5


def run(arguments: list[str]) -> int:
    parser = Parser("evaluate", __doc__, config_dir=True)
    parser.add_argument("run", nargs="?", metavar="RUN", help=f"{REFERENCE}; none for the shipped model")
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help="data= and data.* only")
    add_model_options(parser)
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="by default, the test set; train and val check the labels of both",
    )
    parser.add_argument("--json", action="store_true", help="print all the numbers as JSON")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write the page, pictures and tables here")
    options = parser.read(arguments)
    if options.run is None and not options.model:
        parser.error("name a run, a --model, or the data to try the shipped model on")
    for word in filter(None, [options.run, *options.overrides]):
        if "=" not in word and Path(word).is_dir() and not (word == options.run and is_run(word)):
            raise InputError(f"{word} is a folder. Write data=folder data.root={word}")
    if "=" in (options.run or ""):
        options.run, options.overrides = None, [options.run, *options.overrides]
    composer = Composer(options.config_dir)
    from tsr.figures import scenes
    from tsr.figures.evaluation import headline
    from tsr.figures.mistakes import suspect_rows
    from tsr.reports.evaluate import attach, evaluate
    from tsr.reports.evaluate_scenes import ExaminedScenes

    name, classifier, found, writable = chosen_model(options)
    examined = evaluate(classifier, name, found, options.overrides, composer, options.split, options.whole)
    files = examined.files() if options.out or writable else {}
    if options.out:
        write_page(options.out, "index.html", files)
        log.info("wrote %s", options.out / "index.html")
    if found and writable:
        attach(examined, found, files)
        log.info("attached to the run: %s/index.html", found.folder / examined.name if found.folder else examined.name)
    if options.json:
        print(json.dumps({"run_id": found and found.id, **examined.summary()}, ensure_ascii=False))
        return 0
    if isinstance(examined, ExaminedScenes):
        print_rows([scenes.headline(examined.detections)])
        return 0
    if examined.photos:
        print_rows([examined.photos.headline()])
    if evaluation := examined.evaluation:
        print(end="\n" * bool(examined.photos))
        print_rows([headline(evaluation)])
        if weakest := evaluation.weakest[:SHOWN]:
            recalls = [(c.name, c.images, f"{100 * (c.recall or 0):.1f}") for c in weakest]
            print()
            print_rows([{"weakest classes": name, "images": n, "recall %": recall} for name, n, recall in recalls])
    if (check := examined.label_check) and len(check.likely_wrong):
        print(f"\nLikely wrong labels: {len(check.likely_wrong):,} of {len(check.signs):,}. The most suspect:")
        print_rows(suspect_rows(check, SHOWN))
    return 0
