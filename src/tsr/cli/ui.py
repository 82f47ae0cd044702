"""Serve the MLflow UI for this store on loopback, and print a link to its runs table."""

import logging

from tsr.cli.arguments import Parser
from tsr.errors import TsrError

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parser = Parser("ui", __doc__)
    parser.add_argument("--port", type=int, metavar="N", help="by default, the first free one from 5000")
    options = parser.read(arguments)
    from tsr.tracking.store import open_store
    from tsr.tracking.ui import runs_link, serve

    store = open_store()
    if store.uri.startswith("http"):  # a tracking server has its own UI
        print(runs_link(store.name, store))
        return 0
    with serve(store, options.port) as (address, server):
        print(runs_link(address, store), flush=True)
        log.info("serving %s; Ctrl-C stops it", store.name)
        raise TsrError(f"the MLflow server stopped, with status {server.wait()}.")
