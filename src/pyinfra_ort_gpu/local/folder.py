"""Finds the folder of the project that `ort_requirements` names."""

import os
import re
from pathlib import Path

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def project_folder(given: tuple[str, ...] | Path, start: Path | None = None) -> Path | None:
    """Return the folder of the project that `ort_requirements` names, or None if it names none.

    That is the folder itself, the folder of a project's file or lock, or the only folder in a
    list, whose paths begin at `start`. This reads no file, so it is cheap.
    """
    if isinstance(given, Path):
        if given.is_dir():
            return given
        named = given.name in (*_PROJECT_FILES, "requirements.lock") or is_lock(given)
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
