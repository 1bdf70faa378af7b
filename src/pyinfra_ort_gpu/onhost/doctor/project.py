"""Reads the files from which an environment is installed, and has uv change a project's."""

import base64
import glob
import os
from typing import Iterator, List, Optional, Sequence

from ..agent import files, process
from ..agent.channel import TaskError, progress
from . import protocol
from .edits import Edits

_PATTERNS = (
    "pyproject.toml",
    "poetry.lock",
    "pdm.lock",
    "*requirements*.txt",
    "requirements/*.txt",
    "environment*.y*ml",
)
_LARGEST = 16 << 20  # bytes; the largest lock files have a few million
# With these, uv would not write the lock file.
_UNSET = dict.fromkeys(("UV_FROZEN", "UV_LOCKED", "VIRTUAL_ENV"))


@protocol.READ_PROJECT.served_by
def read(job: protocol.ProjectRequest) -> protocol.ProjectFiles:
    """Read the project's files beside the environment, and those in or above the working folder."""
    folders = [os.path.dirname(job["prefix"])]
    if job["folder"]:
        folders += [folder for folder in _upwards(job["folder"]) if _paths_in(folder)][:1]
    paths = [path for folder in folders for path in _paths_in(folder)]
    paths += [os.path.join(each, "uv.lock") for each in folders if _syncs(each, job["prefix"])]
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    return {path: _encoded(path) for path in readable if os.path.getsize(path) <= _LARGEST}


def edit(change: protocol.ProjectEdit, edits: Edits, shared: Sequence[int]) -> Optional[str]:
    """Make a change to a uv project. If that fails, put its files back and return the reason.

    uv holds the descriptors in `shared`, so that nothing is undone while it still runs.
    """
    pyproject = os.path.join(change["folder"], "pyproject.toml")
    paths = [pyproject, os.path.join(change["folder"], "uv.lock")]
    if _encoded(pyproject) != change["pyproject"]:
        raise TaskError("drift", pyproject + " has changed since it was read.", "Run again.")
    unsafe = files.unsafe_above(pyproject)  # uv may run the build code that it names
    if unsafe:
        return "A user other than root can change {}, so root does not run uv on it.".format(unsafe)
    if not all(os.access(path, os.W_OK) for path in paths):
        return "This user cannot write to {}.".format(" and ".join(paths))

    progress("changing the project in " + change["folder"])
    edits.begin(paths)
    if change["new_pyproject"]:
        with open(pyproject, "w", encoding="utf-8", newline="") as stream:
            stream.write(change["new_pyproject"])
    failure = None
    for command in change["commands"]:
        result = process.run(command, None, _UNSET, keep_fds=shared)
        if result.status != 0:
            failure = "uv {} {}".format(command[1], result.ending)
            edits.undo()
            break
    edits.end()
    return failure


def _upwards(folder: str) -> Iterator[str]:
    while folder != "/":
        yield folder
        folder = os.path.dirname(folder)


def _paths_in(folder: str) -> List[str]:
    patterns = (os.path.join(glob.escape(folder), pattern) for pattern in _PATTERNS)
    return sorted(path for pattern in patterns for path in glob.glob(pattern))


def _syncs(folder: str, prefix: str) -> bool:
    """Say whether uv would use the environment at `prefix` for a project in this folder."""
    names = (".venv", os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    return any(os.path.realpath(os.path.join(folder, name)) == prefix for name in names)


def _encoded(path: str) -> str:
    with open(path, "rb") as stream:
        return base64.b64encode(stream.read()).decode()
