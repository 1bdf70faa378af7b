"""Hashes the content of a local wheel or project, so that an edit makes a new generation."""

import hashlib
import os
import subprocess
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from ...model.stack import Lock
from ...support.local import sha256_file
from ..choose.model import Application
from .model import bad

# What tools leave anywhere in a project, and what builds leave at its top.
_DEBRIS = (
    *("__pycache__", "*.egg-info", "*.pyc", "*.log", "node_modules", ".git", ".hg", ".svn"),
    *(".venv*", ".tox", ".nox", ".eggs", ".cache", ".*_cache", ".hypothesis", ".coverage*"),
    *(".idea", ".vscode", ".ipynb_checkpoints", ".DS_Store", ".*.sw?", ".#*"),
)
_BUILT = ("build", "dist", "venv")


@dataclass(frozen=True)
class Content:
    digest: str
    visible: str  # the digest without hidden files, which older stacks and locks hold
    hidden: tuple[tuple[str, str], ...] = ()  # the path and the hash of each of those


def content_of(path: Path) -> Content:
    try:
        if path.is_file():
            return Content(sha256_file(path), sha256_file(path))
        files = _listed_by_git(path) or [file.relative_to(path) for file in _walk(path, _BUILT)]
        locks = {f.parent for f in files if f.match("pylock.*.toml") and not _is_hidden(f)}
        hashes = {
            file: sha256_file(path / file)
            for file in sorted(files)
            if (path / file).is_file()
            and not (locks - {Path()}) & {*file.parents}
            and not _is_debris(file)
        }
    except OSError as fault:
        message = f"Cannot read {fault.filename}: {fault.strerror}."
        raise bad(message, "Make it readable, or have git ignore it.") from None
    hidden = tuple((str(file), digest) for file, digest in hashes.items() if _is_hidden(file))
    visible = _digest(f"{file} {hashes[file]}" for file in hashes if not _is_hidden(file))
    return Content(_digest([visible, *map(" ".join, hidden)]), visible, hidden)


def hidden_edit(lock: Lock, application: Application) -> bool:
    """Say whether a hidden file differs from its copy in a wheel that was built for this lock.

    That wheel is all that tells of such files in a stack whose digest left them out.
    """
    for file in (package for package in lock.packages if package.local):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file.path) as wheel:
            for name in filter(lambda name: _is_hidden(Path(name)), wheel.namelist()):
                now = [sha for path, sha in application.hidden if f"/{path}".endswith(f"/{name}")]
                if now and hashlib.sha256(wheel.read(name)).hexdigest() not in now:
                    return True
    return False


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


def _listed_by_git(folder: Path) -> list[Path]:
    """List the files that git takes for the project's source, if it is in a repository."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [Path(os.fsdecode(name)) for name in listing.split(b"\0") if name]


def _walk(folder: Path, skipped: tuple[str, ...] = ()) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name in skipped or _is_debris(Path(entry.name)):
            continue
        if not entry.is_dir() or entry.is_symlink():
            yield entry
        elif not (entry.name.startswith(".") and (entry / "pyvenv.cfg").exists()):
            yield from _walk(entry)


def _is_debris(file: Path) -> bool:
    return any(fnmatch(part, pattern) for part in file.parts for pattern in _DEBRIS)


def _is_hidden(file: Path) -> bool:
    return any(part.startswith(".") for part in file.parts)
