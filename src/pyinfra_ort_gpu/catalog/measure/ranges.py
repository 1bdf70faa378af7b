"""Opens a wheel on an index, fetching only the parts that are read."""

import io
import zipfile
from typing import Any

from ...model.stack import Artifact
from ...support import downloads
from ...support.downloads import fetch, retrying, session
from ...support.local import local_path

_BLOCK = 1 << 20


class _Ranges(io.RawIOBase):
    """A file on a server that answers range requests."""

    def __init__(self, url: str, size: int) -> None:
        self.url = url
        self.size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        data = self.part(self.position, end) if self.position < end else b""
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def part(self, start: int, end: int) -> bytes:
        """Fetch the bytes from `start` up to `end`. Return none if the server ignores ranges."""
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}

        def attempt() -> bytes:
            with session().get(
                self.url, headers=headers, stream=True, timeout=downloads.TIMEOUT
            ) as response:
                response.raise_for_status()
                return response.content[: end - start] if response.status_code == 206 else b""

        return retrying(self.url, attempt)


def open_wheel(file: Artifact, url: str) -> zipfile.ZipFile:
    """Open a wheel. It is downloaded whole only if it is small, or its server ignores ranges."""
    path = local_path(url)
    if path:
        return zipfile.ZipFile(path)
    remote = _Ranges(url, file.size)
    if file.size > _BLOCK and remote.part(file.size - 1, file.size):
        return zipfile.ZipFile(io.BufferedReader(remote, _BLOCK))
    return zipfile.ZipFile(fetch(url, file.sha256, file.filename))
