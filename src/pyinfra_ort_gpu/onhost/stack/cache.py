"""uv's cache in a prefix: keeps it private, undamaged, and no larger than the stacks need.

uv's own commands can only drop all versions of a name, so this module reads the cache's layout.
Each unpacked wheel is a folder in `archive-v*`. A link leads to it from `wheels-v*` or
`sdists-v*`, and a pointer file near that link holds the hash of the file that it came from.
Every function needs the prefix's lock.
"""

import contextlib
import glob
import os
import re
import time
from typing import Dict, Iterable, Iterator, List, NamedTuple, Set

from ...model.records import FileRecord, Json
from ..agent import files
from . import content
from .generations import stacks_in, tools
from .store import UPLOAD, Store

_POINTERS = (".rev", ".http")
_ABANDONED_AFTER = 24 * 3600  # seconds for which an interrupted transfer can be resumed


class _Entry(NamedTuple):
    """One wheel or source package in the cache."""

    hashes: Set[str]  # every SHA-256 in its pointer file, among them that of the package
    paths: List[str]  # all that belongs to it, except for the archives
    archives: List[str]


def make_private(prefix: str) -> None:
    """Keep other users from uv's lock files, which uv opens to all. Any of them could stall uv.

    Generations stay readable, since they have their own links to the files. The lock files are
    deleted, because someone may have opened one while an earlier release left the cache open.
    """
    cache = tools(prefix, "cache")
    os.makedirs(os.path.join(cache, "tmp"), exist_ok=True)
    for folder, folders, names in os.walk(cache):
        os.chmod(folder, 0o700)
        folders[:] = [name for name in folders if not _holds_packages(folder, name)]
        for name in names:
            if name.endswith(".lock"):
                files.remove(os.path.join(folder, name))


def _holds_packages(parent: str, name: str) -> bool:
    """Say whether a folder holds packages' own files, which may have any name."""
    if name == "src":
        return bool(glob.glob(os.path.join(glob.escape(os.path.dirname(parent)), "revision.*")))
    return name.startswith("archive-v")


def drop_damaged(prefix: str, packages: List[FileRecord]) -> List[str]:
    """Drop those of these packages that have changed since they were unpacked. Return their names.

    Installed files are hard links into the cache, so harm done to a stack is done there too.
    """
    entries = _entries_of(prefix, packages)
    found = content.hash_trees(archive for entry in entries for archive in entry.archives)
    dropped = set()
    for package in packages:
        for entry in entries:
            if package["sha256"] not in entry.hashes:
                continue
            if not all(_is_intact(prefix, archive, found[archive]) for archive in entry.archives):
                files.remove(tools(prefix, "unpacked", package["sha256"]))
                for path in [*entry.paths, *entry.archives]:
                    files.remove(path)
                dropped.add(package["name"])
    return sorted(dropped)


def note_hashes(prefix: str, packages: List[FileRecord]) -> None:
    """Record the hashes of the files that uv has just unpacked, so that damage shows later."""
    archives = (archive for entry in _entries_of(prefix, packages) for archive in entry.archives)
    new = [each for each in archives if not files.read_record(_hashes_path(prefix, each))]
    for archive, hashes in content.hash_trees(new).items():
        path = _hashes_path(prefix, archive)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        files.write_json(path, hashes)


def _entries_of(prefix: str, packages: List[FileRecord]) -> List[_Entry]:
    wanted = {package["sha256"] for package in packages}
    return [entry for entry in _entries(prefix) if entry.hashes & wanted]


def _is_intact(prefix: str, archive: str, found: Dict[str, str]) -> bool:
    """Say whether the hashes that were `found` of an unpacked wheel's files are the right ones."""
    noted = files.read_record(_hashes_path(prefix, archive))
    if noted:
        return found == noted
    # An earlier release unpacked it, or a run that was cut off. If its RECORD is merely wrong,
    # the wheel is fetched once more, and then has hashes of ours.
    expected: Dict[str, str] = {}
    for rows in content.recorded(archive).values():
        expected.update((name, content.as_hex(digest)) for name, digest, _ in rows if digest)
    return bool(expected) and all(found.get(name) == expected[name] for name in expected)


def forget(prefix: str, manifests: Iterable[Json]) -> None:
    """Delete the cached files of the generations with these manifests, unless still needed.

    The generations are already gone. Anything else in the cache that no stack uses goes too.
    """
    stacks = stacks_in(prefix)
    left = [stack.manifest(number) for stack in stacks for number in stack.numbers()]
    needed = _hashes_of(left)
    released = _hashes_of(manifests) - needed
    for sha256 in released:
        files.remove(tools(prefix, "files", sha256))
        files.remove(tools(prefix, "unpacked", sha256))
    # The tools of source builds stay, and so does what a failed change has fetched so far.
    needed.update(map(os.path.basename, _find(prefix, "unpacked", "*")))
    attempts = map(files.read_record, _find(prefix, "attempts", "*.json"))
    needed.update(_hashes_of(attempts) - released)
    _keep_only(prefix, needed)
    Store(prefix).keep_only(needed)
    _remove_abandoned_transfers(prefix)


def files_of(manifests: Iterable[Json]) -> List[FileRecord]:
    """List the packages, the further files and the `ort_files` that these manifests name."""
    keys = ("packages", "extras", "files")
    return [file for each in manifests for key in keys for file in each.get(key, [])]


def _hashes_of(manifests: Iterable[Json]) -> Set[str]:
    """Return the hashes of all that these manifests name, uv's own wheel included."""
    records = list(manifests)
    installers = [each["installer"] for each in records if "installer" in each]
    return {file["sha256"] for file in [*files_of(records), *installers]}


def _keep_only(prefix: str, needed: Set[str]) -> None:
    """Delete all from uv's cache but the packages with these hashes."""
    kept: Set[str] = set()
    for entry in list(_entries(prefix)):
        if entry.hashes & needed:
            kept.update(map(os.path.basename, entry.archives))
            continue
        for path in entry.paths:
            files.remove(path)
        with contextlib.suppress(OSError):  # it stops at the first folder that is not empty
            os.removedirs(os.path.dirname(entry.paths[0]))
    for folder in ("archive-v*", "hashes"):
        for path in _find(prefix, "cache", folder, "*"):
            if os.path.basename(path) not in kept:
                files.remove(path)
    # uv describes each generation's interpreter anew, and leaves its work behind if it is killed.
    for pattern in ("interpreter-v*", "builds-v*", ".tmp*", "tmp"):
        for path in _find(prefix, "cache", pattern):
            files.remove(path)


def _remove_abandoned_transfers(prefix: str) -> None:
    names = (".*partial", UPLOAD)
    for partial in [path for name in names for path in _find(prefix, "files", "*", name)]:
        if time.time() - os.path.getmtime(partial) > _ABANDONED_AFTER:
            files.remove(partial)
            files.remove_if_empty(os.path.dirname(partial))


def _entries(prefix: str) -> Iterator[_Entry]:
    """Yield each wheel and source package in uv's cache."""
    for bucket in _find(prefix, "cache", "wheels-v*"):
        for folder, _, names in os.walk(bucket):
            for stem, suffix in map(os.path.splitext, names):
                if suffix in _POINTERS:
                    link = os.path.join(folder, stem)
                    paths = [link + end for end in ("", ".lock", ".msgpack", suffix)]
                    yield _Entry(_hashes_in(link + suffix), paths, _archives([link]))
    for bucket in _find(prefix, "cache", "sdists-v*"):
        for folder, folders, names in os.walk(bucket):
            for stem, suffix in map(os.path.splitext, names):
                if stem == "revision" and suffix in _POINTERS:
                    yield from _revisions(os.path.join(folder, stem + suffix), folders)
                    folders.clear()


def _revisions(pointer: str, names: List[str]) -> Iterator[_Entry]:
    """Yield an entry for each cached revision of a source package. `pointer` names the latest."""
    folder = os.path.dirname(pointer)
    text = files.read_text(pointer) or ""
    links = []
    for name in names:
        if name in text:
            links += glob.glob(os.path.join(glob.escape(folder), name, "*"))
        else:
            yield _Entry(set(), [os.path.join(folder, name)], [])
    yield _Entry(_hashes_in(pointer), [folder], _archives(links))


def _hashes_in(pointer: str) -> Set[str]:
    return set(re.findall("[0-9a-f]{64}", files.read_text(pointer) or ""))


def _archives(links: List[str]) -> List[str]:
    targets = [os.path.realpath(link) for link in links if os.path.isdir(link)]
    return [path for path in targets if re.search(r"/archive-v\d+/[^/]+$", path)]


def _hashes_path(prefix: str, archive: str) -> str:
    return tools(prefix, "cache", "hashes", os.path.basename(archive))


def _find(prefix: str, *pattern: str) -> List[str]:
    return glob.glob(os.path.join(glob.escape(tools(prefix)), *pattern))
