"""Finds the project that `ort_requirements` names, and the lock that belongs to it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ...model.findings import FindingError
from .model import Table, bad, pyproject_of, tool_table

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_READ_LOCKS = ("uv.lock", "poetry.lock", "pylock.toml")
_PIPENV = (
    "Run `pipenv requirements > requirements.txt`, and name that file in ort_requirements. "
    'To install the project\'s own package too, add a line "." to it.'
)
_CONDA_LOCK = (
    "Run `conda-lock render --kind env -p linux-64`, and name the .yml file that it writes in "
    "ort_requirements."
)
# The files of the tools that are not read, each with the way to get a file that is.
_OTHER_TOOLS = {
    "pdm.lock": "Run `pdm export --prod -f pylock -o pylock.toml`, adding `-G NAME` for each "
    "extra. The project is then deployed from that file.",
    "Pipfile.lock": _PIPENV,
    "Pipfile": _PIPENV,
    "pixi.lock": "Run `pixi workspace export conda-environment --from-lockfile environment.yml`, "
    "and name that file in ort_requirements.",
    "conda-lock.yml": _CONDA_LOCK,
}


def project_folder(given: tuple[str, ...] | Path, start: Path | None = None) -> Path | None:
    """Return the folder of the project that `ort_requirements` names, or None if it names none.

    That is the folder itself, the folder of a project's file or lock, or the only folder in a
    list, whose paths begin at `start`. This reads no file, so it is cheap.
    """
    if isinstance(given, Path):
        if given.is_dir():
            return given
        named = given.name in _PROJECT_FILES or is_lock(given)
        return given.parent if named and has_project_file(given.parent) else None
    folders = [folder for line in given if (folder := _listed_folder(line, start or Path.cwd()))]
    return folders[0] if len(folders) == 1 else None


def _listed_folder(line: str, start: Path) -> Path | None:
    path = re.sub(r"^(-e|--editable)[ =]*|\[[\w,. -]*\]$", "", line.strip())
    if "/" not in path and not path.startswith("."):
        return None
    folder = Path(os.path.realpath(start / os.path.expanduser(path)))
    return folder if has_project_file(folder) else None


def has_project_file(folder: Path) -> bool:
    """Say whether a folder has a pyproject.toml, a setup.py or a setup.cfg."""
    return any(os.path.isfile(folder / name) for name in _PROJECT_FILES)


def is_lock(path: Path) -> bool:
    """Say whether a file's name is that of a lock of uv or Poetry, or of a pylock.toml."""
    name = path.name.lower()
    is_pylock = name.startswith("pylock") and name.endswith(".toml")
    return is_pylock or name.endswith(("uv.lock", "poetry.lock"))


def find_lock(folder: Path, data: Table) -> Path | None:
    """Return the project's lock, if it has one that can be read. `data` is its pyproject.toml.

    The members of a uv workspace share the uv.lock at its root.
    """
    root, _ = workspace_root(folder, tool_table(data, "uv"))
    candidates = [root / "uv.lock", *(folder / name for name in _READ_LOCKS[1:])]
    if tool_table(data, "poetry"):
        candidates.insert(0, folder / "poetry.lock")
    return next(filter(Path.is_file, candidates), None)


def refuse_other_tools_file(path: Path) -> None:
    """Refuse the lock of a tool such as PDM or Pipenv, with the command that exports it."""
    if path.name in _OTHER_TOOLS:
        message = f"{path} holds the project's versions, in a format that is not read."
        raise bad(message, _OTHER_TOOLS[path.name])


def refuse_other_tools_lock(folder: Path) -> None:
    """Refuse a folder whose lock is not read, since ignoring it would install other versions."""
    for name in _OTHER_TOOLS:
        if "lock" in name and (folder / name).is_file():
            refuse_other_tools_file(folder / name)


def workspace_root(folder: Path, uv: Table) -> tuple[Path, Table]:
    """Return the root of the uv workspace that a project belongs to, and `tool.uv` there.

    `uv` is the project's own `tool.uv`. A project outside any workspace is its own root.
    """
    for parent in () if "workspace" in uv else folder.parents:
        with suppress(FindingError, AttributeError, TypeError, ValueError):
            shared = tool_table(pyproject_of(parent), "uv")
            if "workspace" in shared and folder in workspace_members(parent, shared):
                return parent, shared
    return folder, uv


def workspace_members(root: Path, uv: Table) -> list[Path]:
    """List the folders of a uv workspace, beginning with its root. `uv` is the root's table."""

    def matching(key: str) -> set[Path]:
        patterns = uv.get("workspace", {}).get(key, ())
        return {file.parent for each in patterns for file in root.glob(f"{each}/pyproject.toml")}

    return [root, *sorted(matching("members") - matching("exclude") - {root})]
