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
    name: str
    url: str
    sha1: str

    @property
    def place(self) -> str:
        """Its path in a mirror, as ONNX Runtime's own --cmake_deps_mirror_dir has it."""
        return self.url.partition("://")[2]

    def is_at(self, path: str) -> bool:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as stream:
            return hashlib.sha1(stream.read()).hexdigest() == self.sha1.lower()


def repaired(text: str, repairs: Sequence[Dict[str, str]]) -> str:
    """Make the edits that builds.toml has for a release's list, and say so."""
    for repair in repairs:
        text, count = re.subn(repair["find"], repair["put"], text, flags=re.M)
        if count:
            print("Edited {file}: {why}.".format(**repair), flush=True)
    return text


def listed(text: str, unused: Sequence[str] = ()) -> List[Dependency]:
    """Return the rows that name an address without a login, unless their names match `unused`."""
    return [
        row
        for row in map(Dependency._make, _ROW.findall(text))
        if "/.." not in row.url and not any(fnmatch(row.name, pattern) for pattern in unused)
    ]


def point_at_copies(source: str, folder: str, job: protocol.StartCompile) -> List[Dependency]:
    """Make the rows name copies on this host, downloaded into `folder` or sent by the controller.

    Returns the rows that have no copy. They stay as they are.
    """
    path = os.path.join(source, LIST)
    if not os.path.exists(path):  # before 1.14, the dependencies are submodules
        return []
    if not os.path.exists(path + ".listed"):
        files.write(path + ".listed", files.read_text(path) or "")
    text = repaired(files.read_text(path + ".listed") or "", job["repairs"])
    silent: Set[str] = set()
    lacking = []
    for row in listed(text, job["unused_dependencies"]):
        copy = (job["dependencies"] or {}).get(row.sha1) or os.path.join(folder, row.place)
        if not row.is_at(copy) and job["dependencies"] is None and not job["mirrored"]:
            _download(row, copy, silent)
        if row.is_at(copy):
            text = text.replace(";{};".format(row.url), ";{};".format(copy))
        else:
            lacking.append(row)
    files.write(path, text)
    return lacking


def _download(row: Dependency, path: str, silent: Set[str]) -> None:
    """Try once to download an archive, unless its server is among those that did not answer."""
    server = row.place.partition("/")[0]
    if server in silent:
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with web.open_url(row.url, None, 15) as response, open(path, "wb") as stream:
            shutil.copyfileobj(response, stream, 1 << 20)
    except web.FAULTS as fault:
        print("Could not download {} ({}).".format(row.url, fault), flush=True)
        if not isinstance(fault, HTTPError):
            silent.add(server)
