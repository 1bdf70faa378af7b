"""Spare files, with which a stack can go back to its previous generation on a full disk.

Overwriting a file and renaming it need no free space. A new link needs an inode, which deleting a
spare file gives. If no spare file is left, or none has been made yet, small files of uv's cache
serve instead.
"""

import errno
import glob
import os
from typing import List

from ..agent import files

_COUNT = 6  # going back writes two records and two links
_SIZE = 4096  # bytes; those records are far smaller
_FULL = (errno.ENOSPC, errno.EDQUOT)
# uv writes these again when they are missing, and no generation has a link to them.
_DISPENSABLE = ("interpreter-v*/*/*.msgpack", ".gitignore", "CACHEDIR.TAG")


class Spares:
    """Writes small files and links as `files` does, and uses up a spare if the disk is full."""

    def __init__(self, folder: str, cache: str) -> None:
        self.folder = folder
        self.cache = cache

    def refill(self) -> None:
        """Make the spare files that are missing."""
        os.makedirs(self.folder, exist_ok=True)
        for path in self._paths():
            if not os.path.exists(path):
                files.write(path, " " * _SIZE)

    def write(self, path: str, text: str) -> None:
        """Write a file atomically."""
        try:
            files.write(path, text)
        except OSError as error:
            spare = self._take(error)
            with open(spare, "r+", encoding="utf-8") as stream:
                stream.write(text)
                stream.truncate()
            os.chmod(spare, 0o644)
            os.replace(spare, path)

    def link(self, target: str, path: str) -> None:
        """Make `path` a symbolic link to `target`, atomically."""
        try:
            files.link(target, path)
        except OSError as error:
            os.unlink(self._take(error))
            files.link(target, path)

    def _paths(self) -> List[str]:
        return [os.path.join(self.folder, str(number)) for number in range(_COUNT)]

    def _take(self, error: OSError) -> str:
        """Return a spare file's path if `error` is of a full disk. Otherwise raise it again."""
        left = list(filter(os.path.exists, self._paths()))
        for pattern in _DISPENSABLE:
            left += glob.glob(os.path.join(glob.escape(self.cache), pattern))
        if error.errno not in _FULL or not left:
            raise error
        return left[0]
