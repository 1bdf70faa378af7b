"""Copies a lock's files into a folder: for a bundle, all of them."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...catalog.logins import with_any_login
from ...model.stack import Artifact, Lock, Spec
from ...onhost.stack.listing import read_listing
from ...support.downloads import download
from ...support.local import cache_dir, sha256_file, write_atomically
from ...support.progress import step
from ..release_files import bundled_file, bundled_listing, bundled_tree, read_tree
from .lockfiles import LockFile, files_of


def gather_built(lock: Lock, folder: Path) -> Lock:
    """Copy into `folder` the files that exist only in our cache, and point the lock at them."""
    cache = cache_dir().resolve()  # it may lie behind a link

    def keep(file: Artifact) -> Artifact:
        is_cached = file.local and cache in file.path.resolve().parents
        return _copy(file, folder, ()) if is_cached else file

    return _each_file(lock, keep)


def gather_all(
    lock: Lock, folder: Path, indexes: Iterable[str], log: Callable[[str], None]
) -> Lock:
    """Copy all of a lock's files into a folder. `indexes` has the logins, which no lock holds."""
    places = {_place(file, folder): file.size for file in files_of(lock)}
    missing = {place: size for place, size in places.items() if not place.exists()}
    total = sum(missing.values())
    if missing:
        log(f"{len(missing)} files, {total >> 20} MB")

    def arrived() -> int:
        return sum(_size(place) or _size(place.with_name(".partial")) for place in missing)

    with step("filling the bundle", total=total, done=arrived()) as progress:
        progress.measure = arrived
        return _each_file(lock, lambda file: _copy(file, folder, indexes))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def gather_files(file: LockFile, folder: Path, log: Callable[[str], None]) -> Spec:
    """Copy the `ort_files` of a lock's stack into a bundle. Return its spec, which lists them."""
    trees = [read_tree(name, path) for name, path in file.sources]
    # The lock may be another bundle's.
    trees += [bundled_tree(name, file.path.parent, digest) for name, digest in file.spec.files]
    for tree in trees:
        listing = bundled_listing(folder, tree.digest)
        if not listing.exists():
            log(f"files/{tree.name}")
        listed = read_listing(tree.listing)
        public = {each.sha256 for each in listed if each.mode & stat.S_IROTH}
        for sha256, source in tree.sources.items():
            _copy_listed(source, bundled_file(folder, sha256), sha256, sha256 in public)
        write_atomically(listing, tree.listing)
    return replace(file.spec, files=tuple((tree.name, tree.digest) for tree in trees))


def _copy_listed(source: Path, target: Path, sha256: str, public: bool) -> None:
    if not target.exists() or sha256_file(target) != sha256:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(".partial")
        partial.touch(0o600)
        shutil.copyfile(source, partial)
        os.replace(partial, target)
    mode = 0o644 if public else 0o600
    if stat.S_IMODE(target.stat().st_mode) != mode:
        with suppress(PermissionError):  # FAT has no modes
            target.chmod(mode)


def drop_unused(folder: Path, files: Iterable[LockFile]) -> None:
    """Delete the files that no lock names. Only folders named by a hash are ours to delete."""
    used = set()
    for file in files:
        used |= {each.sha256 for each in files_of(file.lock)}
        for _, digest in file.spec.files:
            used.add(digest)
            with suppress(FileNotFoundError):  # only a bundle holds listings
                listing = bundled_listing(folder, digest).read_text("ascii")
                used |= {each.sha256 for each in read_listing(listing)}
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
