"""Train a run, or a saved config.yaml, again as a new run.

A run without overrides is compared with its source, and the exit status is 0 only if they are identical.
"""

from tsr.cli.arguments import Parser
from tsr.cli.tables import print_runs
from tsr.config.compose import Composer


def run(arguments: list[str]) -> int:
    parser = Parser("reproduce", __doc__, config_dir=True)
    parser.add_argument("source", metavar="RUN|CONFIG.yaml", help="a name, an id, the start of one, latest, or a file")
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help="the same, but with these changes")
    options = parser.read(arguments)
    composer = Composer(options.config_dir)
    from tsr.runs.reproduce import reproduce

    outcome = reproduce(options.source, options.overrides, composer, options.command)
    print_runs([outcome.source, outcome.record] if outcome.source else [outcome.record])
    if outcome.results:
        print(f"\nThe results differ: {'; '.join(outcome.results)}.", *outcome.causes, sep="\n")
        return 1
    if outcome.source:
        print("\nWeights and scores are identical.")
    return 0
