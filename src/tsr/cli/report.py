"""Say what some sweeps and runs showed, as a page with Markdown, CSV and LaTeX beside it.

The report of a single sweep is also attached to it.
"""

from pathlib import Path

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.tables import format_table, print_rows
from tsr.tracking.record import SWEEP

SHOWN = 20


def run(arguments: list[str]) -> int:
    parser = Parser("report", __doc__, config_dir=True)
    explanation = f"{REFERENCE}: the newest sweep"
    parser.add_argument("references", nargs="+", metavar="RUN|SWEEP", help=explanation)
    explanation = "the validation metric that ranks, such as val_f1; by default the runs' trainer.monitor"
    parser.add_argument("--metric", metavar="NAME", help=explanation)
    parser.add_argument("--out", type=Path, metavar="DIR", help="by default, reports/ and the start of each id")
    options = parser.read(arguments)
    from tsr.figures.advice import advice
    from tsr.figures.findings import findings
    from tsr.figures.remarks import remarks, users_notes
    from tsr.figures.report_tables import group_table, titled_rankings
    from tsr.reports.report import write_report
    from tsr.tracking.store import open_store

    store = open_store()
    runs = [store.find(reference, SWEEP if reference == "latest" else None) for reference in options.references]
    page, study = write_report(store, runs, options.out, options.metric)
    for title, members in titled_rankings(study.groups):
        if title:
            print(title)
        print_rows(group_table(members, SHOWN))
        print(f"and {len(members) - SHOWN:,} more\n" if len(members) > SHOWN else "")
    lines = [*remarks(study), *(f"{about} {note}" for about, note in users_notes(study)), *findings(study)]
    for sentences, commands in advice(study):
        lines += ["", *sentences, *(f"  {command}" for command in commands)]
    print(format_table([[line] for line in [*lines, ""]]), page, sep="\n")
    return 0
