"""Files on the controller: the cache's place, hashes, scratch folders and locks."""

import fcntl
import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..model.findings import FindingError, error

_LARGE = 1 << 24  # bytes
LOCAL_REMEDY = "Check the path, the free space and the permissions; ORT_GPU_CACHE moves the cache."


def expand_home(path: str) -> Path:
    """Expand a leading `~` or `~user`. Raises FindingError if there is no such home folder."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        message = f"{path} starts with a home folder that the controller does not have."
        raise FindingError(error("bad-setting", message, "Write the path in full.")) from None


def cache_dir() -> Path:
    """Return where downloads and measurements are kept. It may not exist yet."""
    chosen = os.environ.get("ORT_GPU_CACHE")
    if chosen:
        return expand_home(chosen).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else expand_home("~/.cache")) / "ort-gpu"


def cached_folder(sha256: str) -> Path:
    """Return the cache's folder for the file with this hash. The file keeps its own name there."""
    return cache_dir() / "files" / sha256


def local_path(source: str | Path) -> Path | None:
    """Return the local path that a path or a `file:` URL stands for, or None for another URL."""
    text = str(source)
    if text.startswith("file:"):
        return Path(unquote(urlsplit(text).path))
    return None if "://" in text else expand_home(text)


def sha256_file(path: str | Path) -> str:
    """Return a file's SHA-256. It is computed again only if the file has changed."""
    stat = os.stat(path)
    return _digest(os.path.abspath(path), (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@cache
def _digest(path: str, identity: tuple[int, ...]) -> str:
    """Hash a file, whose `identity` is its inode, size and change time.

    A large file's hash is also saved in the cache, so that later runs need not read a model again.
    """
    if identity[1] < _LARGE:
        return sha256_uncached(path)
    note = cache_dir() / "digests" / hashlib.sha256(os.fsencode(path)).hexdigest()
    with suppress(OSError, ValueError):
        digest, noted = note.read_text().split(" ", 1)
        if noted == repr(identity):
            return digest
    digest = sha256_uncached(path)
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(f"{digest} {identity!r}")
    return digest


def sha256_uncached(path: str | Path) -> str:
    """Read a file and return its SHA-256, without using any cached result."""
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def write_atomically(path: Path, text: str) -> None:
    """Write a text file atomically, so that a reader never sees only a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        partial.write_text(text, "utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_dir() -> Iterator[Path]:
    """A temporary folder in the cache, since /tmp is often too small for a wheel's libraries."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=cache_dir()) as name:
        yield Path(name)


@contextmanager
def locked(path: Path, on_wait: Callable[[float], None]) -> Iterator[None]:
    """Hold an exclusive lock on a file, against other greenlets and other runs.

    While it waits, it calls `on_wait` with the seconds so far. It polls, because a blocking lock
    would also stop the greenlet that holds it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    waited = 0.0
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as lock:
        with suppress(OSError):  # any user who can open it can hold it, and 0.1 left it open
            os.fchmod(lock.fileno(), 0o600)
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                on_wait(waited)
                time.sleep(0.1)
                waited += 0.1
        yield
