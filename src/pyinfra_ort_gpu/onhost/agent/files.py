"""File operations for hosts: atomic writes, locks, and checks of who can change a path."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import stat
import threading
import time
from typing import Any, Iterator, Optional

from ...model.records import Json
from .channel import TaskError, progress


def write(path: str, text: str, mode: int = 0o644) -> None:
    """Write a file atomically, by a rename. Other hard links to the old file keep their content."""
    partial = "{}.{}.partial".format(path, os.getpid())
    try:
        remove(partial)  # it is made anew, so that no link which lies there is followed
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(descriptor, "w", encoding="utf-8") as stream:
            os.fchmod(descriptor, mode)
            stream.write(text)
        os.replace(partial, path)
    finally:
        remove(partial)


def update(path: str, text: str, mode: int = 0o644) -> None:
    """Write a file, unless it already has this content and this mode."""
    if read_text(path) != text or stat.S_IMODE(os.stat(path).st_mode) != mode:
        write(path, text, mode)


def link(target: str, path: str) -> None:
    """Make `path` a symbolic link to `target`, atomically replacing what was there."""
    partial = path + ".partial"
    remove(partial)
    os.symlink(target, partial)
    os.replace(partial, path)


def remove(path: str) -> None:
    """Delete a file, a link or a whole folder, if it is there. Links are never followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def remove_if_empty(*folders: str) -> None:
    """Delete each of these folders in turn, if it is empty by then."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def read_text(path: str) -> Optional[str]:
    """Read a text file, or return None if it is missing."""
    try:
        with open(path, encoding="utf-8", errors="replace") as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def read_json(path: str) -> Any:
    """Read a JSON file, or return None if it is missing or damaged."""
    try:
        with open(path, encoding="utf-8") as stream:
            return json.load(stream)
    except (OSError, ValueError):
        return None


def read_record(path: str) -> Json:
    """Read a JSON object, which is empty if the file is missing or damaged."""
    record = read_json(path)
    return record if isinstance(record, dict) else {}


def write_json(path: str, data: Any) -> None:
    """Write a JSON file atomically."""
    write(path, json.dumps(data, indent=1) + "\n")


def flush(folder: str) -> None:
    """Write this folder's file system to disk. A plain sync would wait for network mounts too."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        import ctypes

        ctypes.CDLL(None).syncfs(descriptor)
    except ImportError:  # a Python that was built without libffi
        os.sync()
    finally:
        os.close(descriptor)


def begin_flush(folder: str) -> None:
    """Start writing to disk in the background, so that the switch need not wait for it."""
    threading.Thread(target=flush, args=[folder], daemon=True).start()


def sha256(path: str) -> bytes:
    """Return the SHA-256 of a file's content."""
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return digest.digest()


@contextlib.contextmanager
def locked(path: str, timeout: float) -> Iterator[int]:
    """Hold an exclusive lock on a file, and yield its descriptor for child processes to share.

    Raises TaskError if another run still holds it after `timeout` seconds.
    """
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        deadline = time.monotonic() + timeout
        waiting = False
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                message = "Another run has held {} for over {} s.".format(path, timeout)
                raise TaskError("host-locked", message, "Let it end, or raise ort_lock_timeout.")
            if not waiting:
                progress("waiting for another run on this host")
                waiting = True
            time.sleep(0.2)
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def taking_turns(folder: str) -> Iterator[None]:
    """Lock a folder briefly. Any user could hold that lock, so go on without it after 5 s."""
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + 5
    try:
        with contextlib.suppress(OSError):  # NFS locks no folders
            while not try_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Lock an open file unless another process has, and say whether that worked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_to_others(status: os.stat_result) -> bool:
    """Say whether a user other than root can change the file with this status."""
    mode = status.st_mode
    shared = mode & stat.S_IWOTH or (mode & stat.S_IWGRP and status.st_gid != 0)
    return status.st_uid != 0 or bool(shared and not stat.S_ISLNK(mode))


def unsafe_within(folder: str) -> Optional[str]:
    """As root, find a file in the folder that another user can change."""
    if os.geteuid() != 0:
        return None
    for entry in os.scandir(folder):
        # uv's lock files are open to all, and nothing runs them.
        if not entry.name.endswith(".lock") and _open_to_others(entry.stat(follow_symlinks=False)):
            return entry.path
        found = entry.is_dir(follow_symlinks=False) and unsafe_within(entry.path)
        if found:
            return found
    return None


def unsafe_above(path: str) -> Optional[str]:
    """As root, find a file, or a folder above it, that another user can change."""
    path = os.path.realpath(path)
    while os.geteuid() == 0 and path != "/":
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            # In /tmp, nobody can replace root's files.
            if _open_to_others(status) and (status.st_uid or not status.st_mode & stat.S_ISVTX):
                return path
        path = os.path.dirname(path)
    return None


def closed_to_others(path: str) -> Optional[str]:
    """Find a file, or a folder above it, that other users can neither enter nor read."""
    for place in (path, os.path.realpath(path)):
        while place != "/" and os.path.exists(place):
            if not os.stat(place).st_mode & (stat.S_IXOTH | stat.S_IROTH):
                return place
            place = os.path.dirname(place)
    return None
