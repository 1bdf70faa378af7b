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
    if chosen := os.environ.get("ORT_GPU_CACHE"):
        return expand_home(chosen).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else expand_home("~/.cache")) / "ort-gpu"


def cached_folder(sha256: str) -> Path:
    """Return where the file with this hash is kept, under its own name."""
    return cache_dir() / "files" / sha256


def local_path(source: str | Path) -> Path | None:
    """Return what a path or a file: URL names, or None for any other URL."""
    text = str(source)
    if text.startswith("file:"):
        return Path(unquote(urlsplit(text).path))
    return None if "://" in text else expand_home(text)


def sha256_file(path: str | Path) -> str:
    """Return the file's digest, which is remembered for as long as the file is unchanged."""
    stat = os.stat(path)
    return _digest(os.path.abspath(path), (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@cache
def _digest(path: str, identity: tuple[int, ...]) -> str:
    """A large file's digest is also kept for later runs, so that models are not read every time."""
    if identity[1] < _LARGE:
        return sha256_now(path)
    note = cache_dir() / "digests" / hashlib.sha256(os.fsencode(path)).hexdigest()
    with suppress(OSError, ValueError):
        digest, noted = note.read_text().split(" ", 1)
        if noted == repr(identity):
            return digest
    digest = sha256_now(path)
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(f"{digest} {identity!r}")
    return digest


def sha256_now(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_whole(path: Path, text: str) -> None:
    """Replace a file by a rename, so that a reader never sees a part of it."""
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
    """Keep out other greenlets and other runs. `on_wait` is told the seconds waited so far.

    It polls, because a blocking lock would also stop the greenlet that holds it.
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
