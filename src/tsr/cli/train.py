"""Train one run, or with -m a sweep over every combination of comma-separated values.

tsr train experiment=lenet
tsr train model=gray_net optimizer.lr=0.003 trainer.max_epochs=20
tsr train -m preprocessing=rgb,clahe4 seed=0,1,2 name=contrast
tsr train -m hydra/sweeper=optuna 'optimizer.lr=tag(log,interval(1e-4,1e-2))'
"""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from tsr import api
from tsr.cli.arguments import Parser
from tsr.cli.tables import print_runs, print_sweep
from tsr.config.compose import Composer
from tsr.config.display import complete, config_text, help_text, show_info

INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def run(arguments: list[str]) -> int:
    parser = Parser("train", __doc__, config_dir=True, add_help=False)
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="group=option or key=value")
    parser.add_argument("--config-name", "-cn", metavar="NAME", help="the primary config, in a --config-dir")
    parser.add_argument(
        "--config-path", "-cp", dest="config_dir", type=Path, action="append", metavar="DIR", help="as --config-dir"
    )
    parser.add_argument("--multirun", "-m", action="store_true", help="run a sweep")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"), help="print the config and stop")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    parser.add_argument("--package", "-p", metavar="KEY", help="with --cfg: print only this part")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=INFO, help="print how Hydra composes it")
    parser.add_argument("--shell-completion", "-sc", action="store_true", help='eval "$(tsr train -sc install=bash)"')
    parser.add_argument("--help", "-h", action="store_true", help="print this, with the groups and the config")
    options = parser.read(arguments)
    if not (options.help or options.cfg or options.info or options.shell_completion):
        return _train(options)
    composer = Composer(options.config_dir, options.config_name)
    if options.help:
        print(parser.format_help(), help_text(composer, options.overrides), sep="\n", end="")
    elif options.cfg:
        print(config_text(composer, options.overrides, options.cfg, options.resolve, options.package), end="")
    elif options.info:
        show_info(composer, options.overrides, options.info)
    else:
        complete(composer, options.overrides, parser.parse_intermixed_args)
    return 0


def _train(options: Namespace) -> int:
    named = {"config_dir": options.config_dir, "config_name": options.config_name, "trust": options.trust}
    if not options.multirun:
        with suppress(api.IsSweepError):  # an experiment that holds a grid sweeps without -m
            print_runs([api.train(*options.overrides, **named).record])
            return 0
    try:
        sweep = api.sweep(*options.overrides, **named)
    except api.SweepError as error:
        sweep = error.sweep
    return print_sweep(sweep.record, sweep.ranking)
