"""Lists each copy of NVIDIA's libraries and of libstdc++, and the folders the loader searches."""

import glob
import os
import re
from typing import Dict, Iterable, List

from ...model.loader import WATCHED, default_folders
from ..agent import process
from ..checks import elf
from .protocol import Binary, SearchRecord

_NAME = re.compile(WATCHED + r"[.\d]+$")
_USUAL = (
    "/usr/local/cuda*/lib64",
    "/usr/local/cuda*/targets/*/lib",
    "/opt/cuda*/lib64",
    "/usr/local/lib",
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
)


def started_with(name: str) -> str:
    """Return an environment variable as it was at start-up. A stack's Python resets some later."""
    with open("/proc/self/environ", "rb") as stream:
        pairs = (os.fsdecode(pair).partition("=") for pair in stream.read().split(b"\0"))
        return next((value for key, _, value in pairs if key == name), "")


def loaded() -> List[Binary]:
    """Describe NVIDIA's libraries and the libstdc++ that this process has loaded."""
    with open("/proc/self/maps", "rb") as maps:
        paths = set(re.findall(r" (/.*)$", os.fsdecode(maps.read()), re.M))
    watched = (path for path in sorted(paths) if re.match(WATCHED, os.path.basename(path)))
    return list(map(_read, watched))


def search_paths(more: Iterable[str]) -> SearchRecord:
    """Return the loader's search folders, and the libraries in them and in the folders `more`."""
    entries = [entry for entry in re.split("[:;]", started_with("LD_LIBRARY_PATH")) if entry]
    path = [[entry, os.path.realpath(entry)] for entry in entries]
    defaults = default_folders(os.uname().machine)
    cache = _cache()
    waiting = [*more, *entries, *defaults, *(folder for _, folder in cache)]
    waiting += [folder for pattern in _USUAL for folder in sorted(glob.glob(pattern))]
    folders: Dict[str, Dict[str, Binary]] = {}
    add_folders(folders, waiting)
    return {
        "path": path,
        "cache": cache,
        "defaults": [os.path.realpath(folder) for folder in defaults],
        "folders": folders,
    }


def add_folders(folders: Dict[str, Dict[str, Binary]], more: Iterable[str]) -> None:
    """Add the libraries in `more` to `folders`, following their links and their search paths."""
    waiting = list(more)
    while waiting:
        folder = os.path.realpath(waiting.pop(0))
        listing = {} if folder in folders else _listing(folder)
        for library in listing.values():
            folders[folder] = listing
            waiting.append(os.path.dirname(library["real"]))
            waiting += library.get("rpath", []) + library.get("runpath", [])


def _read(path: str) -> Binary:
    return elf.read(path, fully="libstdc++" in path)


def _listing(folder: str) -> Dict[str, Binary]:
    try:
        names = sorted(filter(_NAME.match, os.listdir(folder)))
    except OSError:
        return {}
    paths = ((name, os.path.join(folder, name)) for name in names)
    return {name: _read(path) for name, path in paths if os.path.exists(path)}


def _cache() -> List[List[str]]:
    """List the soname and the real folder of each relevant library in ld.so.cache."""
    listed = process.loader_cache()
    return [[name, os.path.realpath(os.path.dirname(p))] for name, p in listed if _NAME.match(name)]
