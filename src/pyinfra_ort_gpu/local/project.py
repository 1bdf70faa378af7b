"""Finds the project in or above the working folder, and its stack on this machine."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model.findings import FindingError, error
from ..model.records import ROOT_PREFIX, USER_PREFIX
from .table import read_pyproject, settings_table

# Besides a pyproject.toml, these list a project's dependencies. The first that exists is used.
_DEPENDENCY_FILES = (
    *("setup.py", "uv.lock", "pylock.toml", "requirements.lock", "requirements.txt"),
    *("environment.yml", "environment.yaml", "pixi.toml", "Pipfile"),
)
_PROJECT_MARKS = ("pyproject.toml", "setup.cfg", ".git", *_DEPENDENCY_FILES)


@dataclass(frozen=True)
class LocalProject:
    """A project on this machine. Its stack need not exist yet."""

    folder: Path

    @property
    def stack(self) -> str:
        """The name of the project's stack: that of its folder, and a digest of the whole path."""
        words = re.findall(r"[A-Za-z0-9]+", self.folder.name)
        name = "-".join(words)[:40].rstrip("-") or "project"
        return f"{name}-{hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:8]}"

    def prefixes(self) -> list[Path]:
        """List the folders that may hold the stack. The first is the one that a deploy uses.

        A user also finds a stack that was deployed with sudo. Root runs no user's stack.
        """
        chosen = settings_table(self.folder).get("prefix")
        if isinstance(chosen, str):
            return [Path(os.path.expanduser(chosen))]
        return _default_prefixes()

    def current(self) -> Path | None:
        """Return the link to the generation that is in use, or None if nothing is deployed."""
        return _current_in(self.prefixes(), self.stack)

    def dependency_file(self) -> Path | None:
        """Return the file that lists the project's dependencies, or None if it has none."""
        config = self.folder / "setup.cfg"
        others = [path for path in map(self.folder.joinpath, _DEPENDENCY_FILES) if path.is_file()]
        if config.is_file() and b"[options" in config.read_bytes():
            others.insert(0, config)
        data = read_pyproject(self.folder)
        # Some projects have only their name and version there, and the rest in requirements.txt.
        if _has_dependencies(data) or ("project" in data and not others):
            return self.folder / "pyproject.toml"
        return others[0] if others else None


def _has_dependencies(pyproject: dict[str, Any]) -> bool:
    """Say whether a pyproject.toml describes a package or its dependencies."""

    def keys(*path: str) -> set[str]:
        table: Any = pyproject
        for name in path:
            table = table.get(name) if isinstance(table, dict) else None
        return set(table) if isinstance(table, dict) else set()

    return bool(
        keys("project") & {"dependencies", "optional-dependencies"}
        or (keys("project") and keys("build-system"))
        or keys("tool") & {"poetry", "pixi"}
        or "workspace" in keys("tool", "uv")
    )


def find_project() -> LocalProject:
    """Return the project in or above the working folder.

    That is the nearest folder that has a project's files, is the top of a git repository, or has
    been deployed. If there is none, the working folder is the project.
    """
    try:
        start = Path.cwd()
    except FileNotFoundError:
        message = "The working folder no longer exists."
        raise FindingError(error("bad-setting", message, "Change to the project's.")) from None
    for folder in _upwards(start):
        project = LocalProject(folder)
        has_files = any(os.path.exists(folder / name) for name in _PROJECT_MARKS)
        if has_files or _current_in(_default_prefixes(), project.stack):
            return project
    return LocalProject(start)


def _upwards(start: Path) -> Iterator[Path]:
    """Yield a folder, and then those above it that can be its project.

    The home folder and the root hold many projects. A project's settings can run commands, and
    anybody could have put them in a folder such as /tmp.
    """
    yield start
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for folder in start.parents:
        if folder in (home, folder.parent) or folder.stat().st_mode & stat.S_IWOTH:
            return
        yield folder


def _default_prefixes() -> list[Path]:
    if os.geteuid() == 0:
        return [Path(ROOT_PREFIX)]
    return [Path(os.path.expanduser(USER_PREFIX)), Path(ROOT_PREFIX)]


def _current_in(prefixes: list[Path], stack: str) -> Path | None:
    links = (prefix / stack / "current" for prefix in prefixes)
    return next(filter(os.path.lexists, links), None)
