"""Chooses the environment to examine on this machine, when the user has named none."""

import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from ..local.project import find_project

Source = Literal["named", "command", "active", "project-stack", "project-venv", "stacks", "path"]


class ChosenPython(NamedTuple):
    """An interpreter or its environment's folder, and how it was found."""

    python: str | None  # None: the host's stacks, or else its python3
    source: Source


def choose_locally() -> ChosenPython:
    """Take the first there is of: the active environment, the project's stack, and its `.venv`."""
    active = [os.environ.get("VIRTUAL_ENV")]
    if os.environ.get("CONDA_DEFAULT_ENV") != "base":  # conda activates that one in every shell
        active.append(os.environ.get("CONDA_PREFIX"))
    for folder in filter(None, active):
        if _is_worth_examining(Path(folder)):
            return ChosenPython(os.path.abspath(folder), "active")
    project = find_project()
    current = project.current()
    if current:
        return ChosenPython(str(current / "bin/python"), "project-stack")
    if _is_worth_examining(project.folder / ".venv"):
        return ChosenPython(str(project.folder / ".venv"), "project-venv")
    return ChosenPython(None, "stacks")


def python_on_path(system: bool) -> str:
    """Find python3, other than this tool's own. With `system`, in no virtual environment."""
    for folder in os.get_exec_path():
        python = shutil.which("python3", path=os.path.abspath(folder))
        root = Path(os.path.abspath(folder)).parent
        is_virtual = (root / "pyvenv.cfg").exists()
        if python and not (is_virtual and (system or not _is_worth_examining(root))):
            return python
    return "python3"


def python_of(command: str) -> str | None:
    """Return the interpreter that a command starts, if it names one by its path.

    >>> python_of("/srv/venv/bin/python3 app.py"), python_of("python app.py")
    ('/srv/venv/bin/python3', None)
    """
    try:
        program = shlex.split(command)[0]
    except (ValueError, IndexError):  # the shell will say what is wrong with it
        return None
    return program if re.fullmatch(r"[^$=`]*/python[\d.]*", program) else None


def _is_worth_examining(folder: Path) -> bool:
    """Say whether there is an environment here that holds more than this tool."""
    if not os.path.lexists(folder / "bin/python"):
        return False
    is_tools_own = os.path.realpath(folder) == os.path.realpath(sys.prefix)
    return not is_tools_own or find_spec("onnxruntime") is not None
