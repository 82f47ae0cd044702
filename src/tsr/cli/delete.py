"""Delete runs and sweeps for good, with their files. A sweep takes its trials with it."""

import logging
import sys
from typing import TYPE_CHECKING

from rich.filesize import decimal

from tsr.cli.arguments import FORCE, REFERENCE, Parser
from tsr.cli.tables import format_table
from tsr.errors import InputError, listed

if TYPE_CHECKING:
    from tsr.tracking.deleting import Deletion

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parser = Parser("delete", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN|SWEEP", help=f"{REFERENCE}: the newest lone run or sweep")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")
    parser.add_argument("--force", action="store_true", help=FORCE)
    options = parser.read(arguments)
    from tsr.tracking.deleting import delete, deletions, require_deletable
    from tsr.tracking.store import open_store

    store = open_store()
    doomed = deletions(store, options.runs)
    heirs = require_deletable(store, doomed, options.force)
    print(format_table([["run", "status", "trials", "files", "name"], *map(_row, doomed)]), flush=True)
    if heirs:
        names = listed([heir.reference for heir in heirs])
        log.warning(
            "these runs were fine-tuned from that, and could then not be resumed, extended or reproduced: %s.", names
        )
    if not (options.yes or _is_confirmed()):
        print("Nothing was deleted.")
        return 1
    for sweep in delete(store, doomed, options.force):
        from tsr.reports.report import attach_report

        attach_report(store, sweep, sweep.record.status)
    print("Deleted.")
    return 0


def _row(deletion: Deletion) -> list[str]:
    record, size = deletion.run.record, deletion.size
    trials = str(len(deletion.trials)) if record.is_sweep else "-"
    return [record.short_id, record.status, trials, "on the server" if size is None else decimal(size), record.name]


def _is_confirmed() -> bool:
    print("Delete these and their files? This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if not answer:
        raise InputError("there was no answer, so nothing was deleted. To delete without being asked, add --yes.")
    return answer.strip().lower() in ("y", "yes")
