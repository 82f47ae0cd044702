"""List the training runs of the store, or of one sweep, the best validation score first."""

import json

from tsr.cli.arguments import Parser
from tsr.cli.tables import print_runs
from tsr.tracking.record import SCORES, SWEEP, RunRecord, Tag, ranked


def run(arguments: list[str]) -> int:
    parser = Parser("runs", __doc__)
    parser.add_argument("sweep", nargs="?", metavar="SWEEP", help="an id, the start of one, or latest")
    parser.add_argument("--json", action="store_true", help="print a JSON list, with all params and metrics")
    options = parser.read(arguments)
    from tsr.tracking.store import open_store

    store = open_store()
    records = ranked(store.trials(store.find(options.sweep, SWEEP).record) if options.sweep else store.trainings())
    if options.json:
        print(json.dumps([_describe(record) for record in records], ensure_ascii=False))
    else:
        print_runs(records, dated=not options.sweep)
    return 0


def _describe(record: RunRecord) -> dict[str, object]:
    return {
        "run_id": record.id,
        "name": record.name,
        "status": record.status,
        "cause": record.cause or None,
        "sweep": record.tags.get(Tag.PARENT),
        "started": record.started,
        **{name: record.metrics.get(name) for name in SCORES},
        "metrics": record.metrics,
        "params": record.params,
    }
