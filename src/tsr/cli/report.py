"""Say what a sweep showed, as a page with Markdown and CSV beside it. The files are also attached to the sweep."""

from pathlib import Path

from tsr.cli.arguments import Parser
from tsr.cli.tables import print_rows
from tsr.tracking.record import SWEEP, ranking_note

SHOWN = 20


def run(arguments: list[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument("sweep", metavar="SWEEP", help="an id, the start of one, or latest")
    parser.add_argument("--out", type=Path, metavar="DIR", help="by default, reports/ and the start of the id")
    options = parser.read(arguments)
    from tsr.figures.report import finding, group_table, notes, titled_rankings
    from tsr.reports.report import write_report
    from tsr.tracking.store import open_store

    store = open_store()
    page, trials, groups, found = write_report(store, store.find(options.sweep, SWEEP), options.out)
    for title, members in titled_rankings(groups):
        if title:
            print(title)
        print_rows(group_table(members)[:SHOWN])
        print()
    if any(group.validation for group in groups):
        print(ranking_note(trials))
    for sentence in [*notes(trials), *map(finding, found)]:
        print(sentence)
    print(page)
    return 0
