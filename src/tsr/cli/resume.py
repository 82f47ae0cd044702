"""Continue a run from its last finished epoch, or finish a sweep."""

from tsr.cli.arguments import Parser
from tsr.cli.tables import print_runs, print_sweep


def run(arguments: list[str]) -> int:
    parser = Parser("resume", __doc__, config_dir=True)
    parser.add_argument("run", metavar="RUN|SWEEP", help="an id, the start of one, or latest: the newest unfinished")
    parser.add_argument("--force", action="store_true", help="take over a run that another machine left RUNNING")
    explanation = "go on although your code has changed, and mark each run that trains with the new code"
    parser.add_argument("--allow-changed-code", action="store_true", help=explanation)
    explanation = "let a Slurm sweep that you did not start run the commands in its settings"
    parser.add_argument("--allow-job-commands", action="store_true", help=explanation)
    options = parser.read(arguments)
    from tsr.runs.resume import resume_run, unfinished
    from tsr.sweeps.resume import resume_sweep
    from tsr.tracking.store import open_store

    store = open_store()
    found = store.find(options.run, None, latest=lambda: unfinished(store))
    if found.record.is_sweep:
        sweep = resume_sweep(store, found, options.force, options.allow_changed_code, options.allow_job_commands)
        return print_sweep(sweep.parent.record, sweep.ranking)
    print_runs([resume_run(store, found, options.force, options.allow_changed_code)])
    return 0
