"""Keeps one copy of each file of `ort_files` in a prefix, to which generations have hard links.

A stored file is never written again, so it cannot change under a running process. Its name holds
its hash, its mode and its time, by which a change shows without hashing. Only the owner can enter
the store. Every function needs the prefix's lock.
"""

import contextlib
import glob
import hashlib
import os
import re
import shutil
import time
from typing import IO, Dict, Iterable, List, Optional, Set, Tuple

from ..agent import files
from ..agent.channel import TaskError
from .generations import tools
from .listing import FOLDER, ListedFile, TreeRecord, read_listing

Key = Tuple[str, int]  # a file's hash and mode; hard links share the mode
UPLOAD = "content"  # the name under which a file arrives
_STORED = re.compile(r"([0-9a-f]{64})\.([0-7]+)\.-?\d+")  # a file's name: hash, mode and time
_MOST_WATCHED = 400  # files; the survey names them all in one command


class Store:
    """The folder `.ort-gpu/store` of a prefix."""

    def __init__(self, prefix: str) -> None:
        self.folder = tools(prefix, "store")
        self.paths: Dict[Key, str] = {}
        for path in glob.glob(os.path.join(glob.escape(self.folder), "*.*.*")):
            stored = _STORED.fullmatch(os.path.basename(path))
            if stored:  # and not what is left of an interrupted write
                self.paths[stored.group(1), int(stored.group(2), 8)] = path

    def save_listing(self, digest: str, text: str) -> None:
        """Keep a listing under its hash."""
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        files.update(os.path.join(self.folder, digest), text)

    def listing(self, digest: str) -> Optional[List[ListedFile]]:
        """Return the listing with this hash, or None if it is lost or damaged."""
        text = files.read_text(os.path.join(self.folder, digest))
        if text is None or hashlib.sha256(text.encode()).hexdigest() != digest:
            return None
        return read_listing(text)

    def listed(self, tree: TreeRecord) -> List[ListedFile]:
        """Return the listing of one entry of a manifest. Raises TaskError if it is lost."""
        listing = self.listing(tree["sha256"])
        if listing is None:
            raise _lost(tree["name"])
        return listing

    def drop_damaged(self, wanted: Iterable[ListedFile], thorough: bool) -> None:
        """Drop those of these files that have changed. `thorough` hashes even untouched ones."""
        sizes = {file.sha256: file.size for file in wanted}
        for key, path in list(self.paths.items()):
            if key[0] not in sizes:
                continue
            status = os.stat(path)
            touched = path != self._path(key, status) or status.st_size != sizes[key[0]]
            if (touched or thorough) and not has_hash(path, key[0]):
                files.remove(self.paths.pop(key))
            elif touched:
                self._enter(key, path)

    def move_in(self, key: Key, path: str) -> None:
        """Take over an uploaded file, whose hash has been checked."""
        os.chmod(path, key[1])
        self._enter(key, path)

    def copy_in(self, key: Key, source: IO[bytes]) -> None:
        """Store what is read from `source`, if it has the hash."""
        partial = os.path.join(self.folder, "partial")
        digest = hashlib.sha256()
        try:
            files.remove(partial)
            with open(partial, "wb") as target:
                for block in iter(lambda: source.read(1 << 20), b""):
                    digest.update(block)
                    target.write(block)
            if digest.hexdigest() == key[0]:
                self.move_in(key, partial)
        finally:
            files.remove(partial)

    def link_into(self, generation: str, trees: Iterable[TreeRecord]) -> Dict[str, str]:
        """Fill a new generation's `files/`. Return each file's hash, by its relative path."""
        hashes = {}
        for tree in trees:
            for file in self.listed(tree):
                relative = _relative(tree, file)
                target = os.path.join(generation, relative)
                os.makedirs(os.path.dirname(target) if file.sha256 else target, exist_ok=True)
                if not file.sha256:
                    continue
                source = self.paths.get((file.sha256, file.mode))
                if not source:
                    raise _lost(relative)
                _link_or_copy(source, target, file.mode)
                hashes[relative] = file.sha256
        return hashes

    def replace_damaged(self, generation: str, trees: Iterable[TreeRecord], keys: Set[Key]) -> None:
        """Link an older generation to these files, which were stored anew, where its own differ."""
        for tree in trees:
            for file in self.listing(tree["sha256"]) or []:
                key = (file.sha256, file.mode)
                target = os.path.join(generation, _relative(tree, file))
                if key in keys and os.path.exists(target) and not has_hash(target, file.sha256):
                    partial = os.path.join(self.folder, "partial")
                    files.remove(partial)
                    _link_or_copy(self.paths[key], partial, file.mode)
                    os.replace(partial, target)

    def keep_only(self, digests: Set[str]) -> None:
        """Delete all but the listings with these hashes, and the files that they name."""
        kept = set()
        for digest in digests:
            kept.add(os.path.join(self.folder, digest))
            for file in self.listing(digest) or []:
                kept.add(self.paths.get((file.sha256, file.mode), ""))
        for path in glob.glob(os.path.join(glob.escape(self.folder), "*")):
            if path not in kept:
                files.remove(path)

    def _path(self, key: Key, status: os.stat_result) -> str:
        return os.path.join(self.folder, "{}.{:o}.{}".format(*key, status.st_mtime_ns))

    def _enter(self, key: Key, path: str) -> None:
        # The survey compares times in seconds, so an edit must not fall in the file's own second.
        if time.time() - os.path.getmtime(path) < 2:
            os.utime(path, (time.time() - 2,) * 2)
        self.paths[key] = self._path(key, os.stat(path))
        os.replace(path, self.paths[key])


def watch_files(generation: str, paths: Iterable[str]) -> None:
    """Add the largest of a generation's `ort_files` to its file `watch`, which the survey reads."""
    found = [(os.stat(os.path.join(generation, path)), path) for path in paths]
    found.sort(key=lambda each: each[0].st_size, reverse=True)
    with open(os.path.join(generation, "watch"), "a", encoding="utf-8") as stream:
        for status, path in found[:_MOST_WATCHED]:
            stream.write("{} {} {}\n".format(status.st_size, int(status.st_mtime), path))


def has_hash(path: str, sha256: str) -> bool:
    """Say whether a file can be read, and has this hash."""
    with contextlib.suppress(OSError):
        return files.sha256(path).hex() == sha256
    return False


def _relative(tree: TreeRecord, file: ListedFile) -> str:
    return os.path.normpath(os.path.join(FOLDER, tree["name"], file.path))


def _link_or_copy(source: str, target: str, mode: int) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links, or a file that has too many
        files.write(target, "", 0o600)  # a private file must not be open while it is copied
        shutil.copyfile(source, target)
        os.chmod(target, mode)


def _lost(name: str) -> TaskError:
    message = "The host has lost its copy of {}, from ort_files.".format(name)
    return TaskError("broken-install", message, "Run again, with the files on the controller.")
