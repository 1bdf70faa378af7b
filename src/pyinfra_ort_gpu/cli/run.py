"""`ort-gpu run`: run a program in the project's stack. It imports little, to start quickly."""

import os
import signal
from pathlib import Path

import click

from ..local.project import LocalProject, find_project
from ..model.findings import FindingError, error


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...]) -> None:
    """Run COMMAND in the stack of the project in or above the working folder.

    The stack's programs, such as its python, come first on the PATH. A file that ends in .py is run
    with that Python. The exit status is COMMAND's.
    """
    project = find_project()
    launcher = _current_generation(project) / "bin" / "ort-run"
    if command[0].endswith(".py") and os.path.isfile(command[0]):
        command = ("python", *command)
    # Python ignores these signals, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(launcher, [str(launcher), *command])
    except OSError as failure:
        message = f"The project's stack cannot start {launcher}: {failure.strerror}."
        remedy = "Run `ort-gpu deploy`, which repairs it."
        raise FindingError(error("broken-install", message, remedy)) from None


def _current_generation(project: LocalProject) -> Path:
    current = project.current()
    if current:
        return current
    message = f"The project in {project.folder} has no stack in {project.prefixes()[0]}."
    remedy = "Run `ort-gpu deploy`. If its stack is elsewhere, set prefix in [tool.ort-gpu]."
    raise FindingError(error("not-installed", message, remedy))
