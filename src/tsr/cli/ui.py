"""Serve the MLflow UI for this store on loopback, and print a link to a sweep's trials, the best first.

While it runs, it marks the runs that die. A tracking server has its own UI, so for one it only prints the link.
"""

import logging
import subprocess
import time
from contextlib import suppress

from tsr.cli.arguments import Parser
from tsr.errors import TsrError

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parser = Parser("ui", __doc__)
    parser.add_argument("run", nargs="?", default="latest", metavar="SWEEP|RUN", help="by default, the newest sweep")
    parser.add_argument("--port", type=int, metavar="N", help="by default, the first free one from 5000")
    parser.add_argument("--watch", action="store_true", help="with a tracking server, stay and mark the runs that die")
    options = parser.read(arguments)
    from tsr.reports.report import attach_report
    from tsr.tracking.store import open_store
    from tsr.tracking.ui import places, serve
    from tsr.tracking.upkeep import SECONDS, Upkeep

    store = open_store()
    found = places(store, None if options.run == "latest" else store.find(options.run, None).record)
    upkeep = Upkeep(store, lambda sweep: attach_report(store, sweep, sweep.record.status))
    if store.uri.startswith("http"):
        _print_links(store.name, found)
        if not options.watch:
            log.info("to mark runs as they die, add --watch")
            return 0
        log.info("watching %s; Ctrl-C stops it", store.name)
        while True:
            upkeep.round()
            time.sleep(SECONDS)
    with serve(store, options.port) as (address, server):
        _print_links(address, found)
        log.info("serving %s; Ctrl-C stops it", store.name)
        while server.poll() is None:
            upkeep.round()
            with suppress(subprocess.TimeoutExpired):
                server.wait(SECONDS)
        raise TsrError(f"the MLflow server stopped, with status {server.returncode}.")


def _print_links(server: str, places: dict[str, str]) -> None:
    """Only the first goes to stdout, where a script reads it."""
    (_, first), *others = ((what, f"{server.rstrip('/')}/{place}") for what, place in places.items())
    print(first, flush=True)
    for what, link in others:
        log.info("%s: %s", what, link)
