"""The `tsr` command: picks a subcommand, and turns errors into exit statuses."""

import importlib
import sys
import traceback
from typing import NoReturn

import tsr
from tsr.collector import spare_the_collector
from tsr.errors import FaultsError, InputError, TsrError, one_line, suggest
from tsr.interrupts import handle_interrupts, ignore_interrupts
from tsr.progress import show_logs
from tsr.scope import call_scope
from tsr.streams import guard_streams

COMMANDS = {
    "train": "train one run, or with -m a sweep",
    "runs": "list runs, the best validation score first",
    "ui": "open the MLflow UI on this store",
    "reproduce": "train a run or a saved config again",
    "resume": "continue an interrupted run or sweep",
    "extend": "add values, seeds or trials to a sweep, or epochs to a run",
    "report": "say what sweeps and runs showed",
    "explore": "look at the data",
    "evaluate": "examine a model, on test data or on photos",
    "predict": "name the sign in each photo",
    "detect": "find every sign in photos and videos",
    "export": "write a model as ONNX, or register it",
    "delete": "delete runs or sweeps, with their files",
}


@call_scope()
def main() -> NoReturn:
    handle_interrupts()
    output, _ = guard_streams()
    sys.excepthook = traceback.print_exception  # Python's own may colour it
    spare_the_collector()
    try:
        status = _dispatch(sys.argv[1:])
        output.flush()
        if output.error and not isinstance(output.error, BrokenPipeError):  # tsr runs | head is no failure
            raise TsrError(f"cannot write to standard output: {output.error.strerror}.")
    except TsrError as error:
        print("error:", error if isinstance(error, FaultsError) else one_line(error), file=sys.stderr)
        status = error.exit_status
    except OSError as error:
        print("error:", f"{error.filename}: {error.strerror}." if error.filename else one_line(error), file=sys.stderr)
        status = 2 if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError) else 1
    ignore_interrupts()
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in ("-h", "--help", "help"):
        listing = "\n".join(f"  {command:<11}{summary}" for command, summary in COMMANDS.items())
        print(f"usage: tsr COMMAND [--help] ...\n\n{tsr.__doc__}\n\n{listing}")
        return 0
    if name == "--version":
        print(f"tsr {tsr.__version__}")
        return 0
    if name in ("-sc", "--shell-completion"):  # Hydra's completion script calls the program without a subcommand
        name, rest = "train", arguments
    if name not in COMMANDS:
        raise InputError(f"unknown command '{name}'. {suggest(name, COMMANDS, prefix='tsr ')}")
    show_logs()
    return importlib.import_module(f"tsr.cli.{name}").run(rest)
