"""The archives that cmake/deps.txt lists. They are fetched first, so CMake needs no network."""

import hashlib
import os
import re
import shutil
from fnmatch import fnmatch
from typing import Dict, List, NamedTuple, Sequence, Set
from urllib.error import HTTPError

from ..agent import files, web
from . import protocol

LIST = "cmake/deps.txt"
_ROW = re.compile(r"^([\w-]+);(https?://[^;@\s]+/[\w.+-]+);([0-9a-fA-F]{40})[ \r]*$", re.M)


class Dependency(NamedTuple):
    """One row of deps.txt."""

    name: str
    url: str
    sha1: str

    @property
    def place(self) -> str:
        """Its path in a mirror, as ONNX Runtime's own --cmake_deps_mirror_dir has it."""
        return self.url.partition("://")[2]

    def is_at(self, path: str) -> bool:
        """Say whether `path` is an intact copy of this archive."""
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as stream:
            return hashlib.sha1(stream.read()).hexdigest() == self.sha1.lower()


def repaired(text: str, repairs: Sequence[Dict[str, str]]) -> str:
    """Return the text of deps.txt with builds.toml's `repairs` made, and print each one."""
    for repair in repairs:
        text, count = re.subn(repair["find"], repair["put"], text, flags=re.M)
        if count:
            print("Edited {file}: {why}.".format(**repair), flush=True)
    return text


def listed(text: str, unused: Sequence[str] = ()) -> List[Dependency]:
    """Parse deps.txt. Rows with a login in their URL, or a name that matches `unused`, are skipped.

    >>> [row.place for row in listed("re2;https://example.org/re2/v1.zip;" + "0" * 40)]
    ['example.org/re2/v1.zip']
    """
    return [
        row
        for row in map(Dependency._make, _ROW.findall(text))
        if "/.." not in row.url and not any(fnmatch(row.name, pattern) for pattern in unused)
    ]


def point_at_copies(source: str, folder: str, job: protocol.StartRequest) -> List[Dependency]:
    """Make the rows name copies on this host, downloaded into `folder` or sent by the controller.

    Returns the rows that have no copy. They stay as they are.
    """
    path = os.path.join(source, LIST)
    if not os.path.exists(path):  # before 1.14, the dependencies are submodules
        return []
    if not os.path.exists(path + ".listed"):
        files.write(path + ".listed", files.read_text(path) or "")
    text = repaired(files.read_text(path + ".listed") or "", job["repairs"])
    unreachable: Set[str] = set()
    missing = []
    for row in listed(text, job["unused_dependencies"]):
        copy = (job["dependencies"] or {}).get(row.sha1) or os.path.join(folder, row.place)
        if not row.is_at(copy) and job["dependencies"] is None and not job["mirrored"]:
            _download(row, copy, unreachable)
        if row.is_at(copy):
            text = text.replace(";{};".format(row.url), ";{};".format(copy))
        else:
            missing.append(row)
    files.write(path, text)
    return missing


def _download(row: Dependency, path: str, unreachable: Set[str]) -> None:
    """Try once to download an archive, unless its server is among those that did not answer."""
    server = row.place.partition("/")[0]
    if server in unreachable:
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with web.open_url(row.url, None, 15) as response, open(path, "wb") as stream:
            shutil.copyfileobj(response, stream, 1 << 20)
    except web.FAULTS as error:
        print("Could not download {} ({}).".format(row.url, error), flush=True)
        if not isinstance(error, HTTPError):
            unreachable.add(server)
