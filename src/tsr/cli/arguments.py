"""What the commands' arguments have in common."""

import argparse
import logging
import shlex
from pathlib import Path
from typing import NoReturn

from tsr.errors import InputError
from tsr.progress import say


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, config_dir: bool = False, add_help: bool = True) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(f"tsr {command}", description=description, formatter_class=formatter, add_help=add_help)
        if config_dir:
            explanation = "a folder with your own configs and code, which is then trusted"
            self.add_argument(
                "--config-dir", "-cd", type=Path, action="append", default=[], metavar="DIR", help=explanation
            )

    def read(self, arguments: list[str]) -> argparse.Namespace:
        """Parse, and send logs to standard error. `command` is the line as it was typed."""
        logger = logging.getLogger("tsr")
        logger.handlers, logger.propagate = [_Handler()], False
        logger.setLevel(logging.INFO)
        return self.parse_intermixed_args(arguments, argparse.Namespace(command=f"{self.prog} {shlex.join(arguments)}"))

    def error(self, message: str) -> NoReturn:
        if self.prog == "tsr train" and message.startswith("unrecognized"):
            message += ". Settings are written key=value, such as trainer.max_epochs=3"
        raise InputError(f"{message}. See {self.prog} --help.")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
