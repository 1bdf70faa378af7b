"""Writes the files that follow a request on standard input, and hashes them as they arrive."""

import contextlib
import errno
import hashlib
import os
import sys
from typing import IO, Iterator, List, Tuple

from . import channel, files, protocol

_BLOCK = 1 << 20  # bytes


@protocol.RECEIVE.served_by
def receive(uploads: List[protocol.Upload]) -> List[str]:
    """Give each file its name once it is whole. Return the hashes of those that came damaged."""
    return [upload["sha256"] for upload in uploads if not _receive(upload, sys.stdin.buffer)]


def _receive(upload: protocol.Upload, source: IO[bytes]) -> bool:
    """Receive one file. If the input ends early, what has arrived stays for the next run."""
    folder = os.path.dirname(upload["path"])
    os.makedirs(folder, exist_ok=True)
    shared = os.path.join(folder, protocol.PARTIAL)
    digest = hashlib.sha256()
    try:
        with _open(shared) as earlier, _to_write(earlier, shared) as (target, path):
            for block in _blocks(earlier, upload["offset"]):
                digest.update(block)
                if target is not earlier:
                    target.write(block)
            resumed = target.tell()
            target.truncate(resumed)
            for block in _blocks(source, upload["size"] - upload["offset"]):
                digest.update(block)
                target.write(block)
            target.flush()
            if target.tell() - resumed < upload["size"] - upload["offset"]:
                message = "A transfer to the host was interrupted."
                raise channel.TaskError("unreachable", message, "Run again; it resumes.")
            whole = digest.hexdigest() == upload["sha256"]
            if os.path.exists(upload["path"]):  # from another run, and perhaps in use by now
                files.remove(shared)
                return True
            if whole:
                os.replace(path, upload["path"])
            if whole or target is earlier:
                files.remove(shared)
            return whole
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        files.remove(shared)
        message = "The host's disk filled up during a transfer ({}).".format(error.strerror)
        remedy = "Free some space, or move ort_prefix."
        raise channel.TaskError("disk-full", message, remedy) from None
    finally:
        files.remove_if_empty(folder)


def _open(path: str) -> IO[bytes]:
    """Open a file for its owner alone. A verification opens the models that are not private."""
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")


@contextlib.contextmanager
def _to_write(shared: IO[bytes], path: str) -> Iterator[Tuple[IO[bytes], str]]:
    """Yield a file that no other process writes, and its path: `shared`, or else a new one.

    Waiting would not do. The other process may be left from a lost connection, and outlast the run.
    """
    if files.try_lock(shared.fileno()) and _is_at(shared, path):
        yield shared, path
        return
    own = os.path.join(os.path.dirname(path), ".{}.partial".format(os.getpid()))
    try:
        with _open(own) as stream:
            yield stream, own
    finally:
        files.remove(own)


def _is_at(stream: IO[bytes], path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(path))
    return False


def _blocks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Read up to `size` bytes. The time limit applies to each block, since a link may be slow."""
    while size:
        block = stream.read(min(size, _BLOCK))
        if not block:
            return
        size -= len(block)
        channel.renew_limit()
        yield block
