"""List the training runs of the store, or of one sweep, the best by their trainer.monitor first."""

import json
import logging

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.tables import print_runs
from tsr.monitor import Monitor
from tsr.tracking.record import (
    F1_SCORES,
    SCORES,
    SWEEP,
    RunRecord,
    Tag,
    held_out_scores,
    ranked,
    ranking_note,
    shared_monitor,
)

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parser = Parser("runs", __doc__)
    parser.add_argument("sweep", nargs="?", metavar="SWEEP", help=REFERENCE)
    parser.add_argument("--json", action="store_true", help="print a JSON list, with all params and metrics")
    options = parser.read(arguments)
    from tsr.tracking.store import open_store

    store = open_store()
    records = ranked(store.trials(store.find(options.sweep, SWEEP).record) if options.sweep else store.trainings())
    if options.json:
        monitor = shared_monitor(records)
        print(json.dumps([_describe(record, monitor) for record in records], ensure_ascii=False))
    else:
        print_runs(records, dated=not options.sweep)
        if any(record.monitor != Monitor() for record in records):
            log.info("%s", ranking_note(records))
    return 0


def _describe(record: RunRecord, ranked_by: Monitor) -> dict[str, object]:
    return {
        "run_id": record.id,
        "name": record.name,
        "status": record.status,
        "cause": record.cause or None,
        "sweep": record.tags.get(Tag.PARENT),
        "started": record.started,
        **{name: record.score(name) for name in (*SCORES, *F1_SCORES, *record.map_scores, *held_out_scores(ranked_by))},
        "monitor": record.monitor.name,
        "monitor_mode": record.monitor.mode,
        "ranked_by": ranked_by.name,
        "metrics": {name: record.score(name) for name in record.metrics},  # JSON has no NaN
        "params": record.params,
    }
