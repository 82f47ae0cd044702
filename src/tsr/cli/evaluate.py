"""Examine a run's model on its test set, or on other data, and attach the results to the run.

tsr evaluate latest
tsr evaluate latest data=folder data.root=my-photos
"""

import json
import logging
from pathlib import Path

from tsr.cli.arguments import Parser
from tsr.cli.tables import print_rows
from tsr.files import write_files
from tsr.runs.compose import Composer
from tsr.tracking.record import TRAINING

log = logging.getLogger(__name__)
SHOWN = 5


def run(arguments: list[str]) -> int:
    parser = Parser("evaluate", __doc__, config_dir=True)
    parser.add_argument("run", metavar="RUN", help="an id, the start of one, or latest")
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help="data= and data.* only")
    parser.add_argument("--split", choices=("train", "val", "test"), help="by default, the test set")
    parser.add_argument("--json", action="store_true", help="print all the numbers as JSON")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write the page and pictures here")
    options = parser.read(arguments)
    composer = Composer(options.config_dir)
    from tsr.figures.evaluation import headline
    from tsr.runs.evaluate import evaluate
    from tsr.tracking.store import open_store

    store = open_store()
    found = store.find(options.run, TRAINING)
    examined = evaluate(found, options.overrides, composer, options.split)
    if options.out:
        write_files(options.out, examined.files)
    if store.writable:
        examined.attach(found)
        log.info("attached to the run: %s/index.html", found.folder / examined.name if found.folder else examined.name)
    evaluation = examined.evaluation
    if options.json:
        print(json.dumps({"run_id": found.id, **evaluation.summary()}, ensure_ascii=False))
        return 0
    print_rows([headline(evaluation)])
    weakest = sorted((c.recall, c.name, c.images) for c in evaluation.classes if c.recall is not None)[:SHOWN]
    print()
    print_rows([{"weakest classes": name, "images": n, "recall %": f"{100 * r:.1f}"} for r, name, n in weakest])
    return 0
