"""What the commands' arguments have in common."""

import argparse
import shlex
from pathlib import Path
from typing import NoReturn

from tsr.errors import InputError
from tsr.trust import trust

REFERENCE = "a name, an id, the start of one, or latest"
FORCE = "go ahead although another machine left it RUNNING"


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, config_dir: bool = False, add_help: bool = True) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(f"tsr {command}", description=description, formatter_class=formatter, add_help=add_help)
        if config_dir:
            explanation = "a folder with your own configs and code, which is then trusted"
            self.add_argument(
                "--config-dir", "-cd", type=Path, action="append", default=[], metavar="DIR", help=explanation
            )
            explanation = "let a saved config or model file name this module's callbacks, loggers and other code"
            self.add_argument("--trust", action="append", default=[], metavar="MODULE", help=explanation)

    def add_permits(self) -> None:
        """For a command that takes up stored work."""
        self.add_argument("--force", action="store_true", help=FORCE)
        explanation = "go on although your code has changed, and mark each run that trains with the new code"
        self.add_argument("--allow-changed-code", action="store_true", help=explanation)
        explanation = "let a Slurm sweep that you did not start run the commands in its settings"
        self.add_argument("--allow-job-commands", action="store_true", help=explanation)

    def read(self, arguments: list[str]) -> argparse.Namespace:
        """Parse, and trust what the arguments say to."""
        options = self.parse_intermixed_args(arguments)
        trust(getattr(options, "config_dir", ()), getattr(options, "trust", ()))
        options.command = f"{self.prog} {shlex.join(arguments)}"
        return options

    def error(self, message: str) -> NoReturn:
        if self.prog == "tsr train" and message.startswith("unrecognized"):
            message += ". Settings are written key=value, such as trainer.max_epochs=3"
        raise InputError(f"{message}. See {self.prog} --help.")
