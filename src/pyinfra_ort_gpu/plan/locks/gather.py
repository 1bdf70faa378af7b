"""Copies a lock's files into a folder: for a bundle, all of them."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ...model.stack import Artifact, Lock
from ...support.downloads import download
from ...support.local import cache_dir, sha256_file
from ..packages.uv import with_any_login
from .lockfiles import files_of


def gather_built(lock: Lock, folder: Path) -> Lock:
    """Copy into `folder` the files that exist only in our cache, and point the lock at them."""

    def keep(file: Artifact) -> Artifact:
        return _copy(file, folder, ()) if file.local and cache_dir() in file.path.parents else file

    return _each_file(lock, keep)


def gather_all(
    lock: Lock, folder: Path, indexes: Iterable[str], log: Callable[[str], None]
) -> Lock:
    """Copy all of a lock's files into a folder. `indexes` has the logins, which no lock holds."""

    def keep(file: Artifact) -> Artifact:
        if not _place(file, folder).exists():
            log(f"{file.filename} ({file.size >> 20} MB)")
        return _copy(file, folder, indexes)

    return _each_file(lock, keep)


def drop_unused(folder: Path, locks: Iterable[Lock]) -> None:
    """Delete the files that no lock names. Only folders named by a hash are ours to delete."""
    used = {file.sha256 for lock in locks for file in files_of(lock)}
    for place in (folder / "files").glob("[0-9a-f]" * 64):
        if place.name not in used:
            shutil.rmtree(place)


def _each_file(lock: Lock, change: Callable[[Artifact], Artifact]) -> Lock:
    """Return the lock with `change` applied to each of its files."""
    return replace(
        lock,
        packages=tuple(map(change, lock.packages)),
        extras=tuple(map(change, lock.extras)),
        uv=change(lock.uv),
        build_tools=tuple(map(change, lock.build_tools)),
        python=change(lock.python) if lock.python else None,
    )


def _place(file: Artifact, folder: Path) -> Path:
    return folder.resolve() / "files" / file.sha256 / file.filename


def _copy(file: Artifact, folder: Path, indexes: Iterable[str]) -> Artifact:
    """Copy or download a file into a lock folder, and return it with its new address."""
    target = _place(file, folder)
    if not target.exists() or sha256_file(target) != file.sha256:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(".partial")  # a broken download resumes from it
        download(with_any_login(file.url, indexes), partial, file.sha256)
        os.replace(partial, target)
    return replace(file, url=target.as_uri(), size=target.stat().st_size)
