"""Show the data, and what balancing, each preprocessing and augmentation do to it, as a page and PNG files."""

from pathlib import Path

from tsr.cli.arguments import Parser
from tsr.config.compose import Composer
from tsr.output import write_page


def run(arguments: list[str]) -> int:
    parser = Parser("explore", __doc__, config_dir=True)
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="as for tsr train")
    parser.add_argument("--config-name", "-cn", metavar="NAME", help="as for tsr train")
    parser.add_argument(
        "--config-path", "-cp", dest="config_dir", type=Path, action="append", metavar="DIR", help="as --config-dir"
    )
    parser.add_argument("--out", type=Path, default=Path("reports/data"), metavar="DIR", help="by default, %(default)s")
    options = parser.read(arguments)
    composer = Composer(options.config_dir, options.config_name)
    composer.config(options.overrides)  # a mistake should not wait for the imports
    from tsr.reports.explore import explore_files

    write_page(options.out, "index.html", explore_files(composer, options.overrides))
    print((options.out / "index.html").resolve())
    return 0
