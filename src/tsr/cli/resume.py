"""Continue a run from its last finished epoch, or finish a sweep."""

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.tables import print_runs, print_sweep


def run(arguments: list[str]) -> int:
    parser = Parser("resume", __doc__, config_dir=True)
    parser.add_argument("run", metavar="RUN|SWEEP", help=f"{REFERENCE}: the newest unfinished")
    parser.add_permits()
    options = parser.read(arguments)
    from tsr.runs.resume import Permits, resume_run, unfinished
    from tsr.sweeps.resume import resume_sweep
    from tsr.tracking.store import open_store

    store = open_store()
    found = store.find(options.run, None, latest=lambda: unfinished(store))
    permits = Permits(options.force, options.allow_changed_code, options.allow_job_commands)
    if found.record.is_sweep:
        sweep = resume_sweep(store, found, permits)
        return print_sweep(sweep.parent.record, sweep.ranking)
    print_runs([resume_run(store, found, permits)])
    return 0
