"""Finds the lock and the workspace that belong to a project."""

import re
from contextlib import suppress
from pathlib import Path

from ...model.findings import FindingError
from .files import bad, pyproject_of, text_of
from .tables import Table, tool_table

# pip-compile and `uv pip compile` name their input in the comments of what they write.
_COMPILER = re.compile(r"^#.*\bpip[- ]compile\b", re.MULTILINE)
_FROM_PROJECT = re.compile(r"#.*[ (](\./)?(pyproject\.toml|setup\.py|setup\.cfg)\b")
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


def find_lock(folder: Path, data: Table) -> Path | None:
    """Return the project's lock, if it has one that can be read. `data` is its pyproject.toml.

    The members of a uv workspace share the uv.lock at its root.
    """
    root, _ = workspace_root(folder, tool_table(data, "uv"))
    candidates = [root / "uv.lock", folder / "poetry.lock", folder / "pylock.toml"]
    if tool_table(data, "poetry"):
        candidates.insert(0, folder / "poetry.lock")
    return next(filter(Path.is_file, candidates), None)


def find_compiled_lock(folder: Path) -> Path | None:
    """Return the project's lock in pip's format: Rye's, or a requirements.txt compiled from it."""
    for place in (folder, *folder.parents):
        lock = place / "requirements.lock"
        if not lock.is_file():
            continue
        # The lock of a Rye workspace lists each member.
        member = f"-e file:{folder.relative_to(place)}"
        if place == folder or member in text_of(lock).splitlines():
            return lock
    path = folder / "requirements.txt"
    text = text_of(path) if path.is_file() else ""
    return path if _COMPILER.search(text) and _FROM_PROJECT.search(text) else None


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
