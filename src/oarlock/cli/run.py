"""`oarlock run`: an unmodified PyTorch program, with its outermost modules compiled.

This process becomes the program, so that its arguments, signals and exit status are its own.
`startup/sitecustomize.py` on PYTHONPATH does the rest, there and in each process that it starts.
"""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

import typer

SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_STARTUP = Path(__file__).with_name("startup")


def run(
    program: Annotated[
        list[str],
        typer.Argument(
            metavar="PROGRAM",
            help="SCRIPT, COMMAND or -m MODULE, and then its own arguments.",
        ),
    ],
) -> None:
    """Run a PyTorch program with its outermost modules compiled, and report on them at its end."""
    paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    added = {"PYTHONPATH": os.pathsep.join(paths), "OARLOCK_RUN_PID": str(os.getpid())}
    try:
        command = [*_starter(program[0]), *program[1:]]
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and that is inherited
            signal.signal(number, signal.SIG_DFL)
        os.execve(command[0], command, os.environ | added)
    except OSError as error:
        typer.echo(f"error: cannot run {program[0]}: {error.strerror}", err=True)
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None


def _starter(name: str) -> list[str]:
    """The start of the command line. The environment need not be active for its commands."""
    if name.startswith("-"):
        return [sys.executable, name]
    is_script = name.endswith(".py") and os.path.exists(name)
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not is_script and (command := shutil.which(name, path=folders)):
        return [command]
    if os.path.exists(name):
        return [sys.executable, name]
    raise FileNotFoundError(0, "there is no such file or command")
