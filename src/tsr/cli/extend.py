"""Add values, seeds or trials to a sweep, and train only what it then lacks. Or train a finished run on, as a new run.

tsr extend SWEEP preprocessing=hsv seed=3,4
tsr extend SEARCH hydra.sweeper.n_trials=40
tsr extend RUN trainer.max_epochs=30
"""

from tsr import api
from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.tables import print_runs, print_sweep


def run(arguments: list[str]) -> int:
    parser = Parser("extend", __doc__, config_dir=True)
    parser.add_argument("run", metavar="RUN|SWEEP", help=f"{REFERENCE}: the newest lone run or sweep")
    parser.add_argument(
        "overrides", nargs="*", metavar="OVERRIDE", help="key=value,value. Epochs and trials are totals"
    )
    parser.add_permits()
    options = parser.read(arguments)
    named = ("config_dir", "trust", "force", "allow_changed_code", "allow_job_commands")
    try:
        done = api.extend(options.run, *options.overrides, **{name: getattr(options, name) for name in named})
    except api.SweepError as error:
        done = error.sweep
    if isinstance(done, api.Sweep):
        return print_sweep(done.record, done.ranking)
    print_runs([done.record])
    return 0
