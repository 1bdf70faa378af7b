"""The dynamic loader's rules: where it looks for a library, and what may be in its cache."""

import re
from typing import Collection, List, Sequence, Tuple

from . import nvidia

CXX = "libstdc++.so.6"
# A regular expression for the libraries whose copies `ort-gpu doctor` searches for.
WATCHED = (
    nvidia.pattern(nvidia.LIBRARIES, nvidia.CUDNN, "libcuda", r"libstdc\+\+", "libz") + r"\.so"
)
_SYSTEM_FOLDER = re.compile(r"(/usr(/local)?)?/lib(64|/\w+-linux-gnu)?$")
_NVIDIAS_FILE = re.compile(r"/(\d{3}_cuda(-\d+)?|(gds|cuda)-\d+-\d+)\.conf$")


def read_cache(listing: str) -> List[Tuple[str, str]]:
    """Return the soname and path of each library in the output of `ldconfig -p`.

    >>> read_cache("libz.so.1 (libc6,x86-64) => /lib64/libz.so.1")
    [('libz.so.1', '/lib64/libz.so.1')]
    """
    return re.findall(r"(lib\S+) \(.*\) => (.*)", listing)


def default_folders(machine: str) -> List[str]:
    """Return the folders that the loader tries last, on an architecture such as "x86_64"."""
    names = ("/lib/{}-linux-gnu".format(machine), "/lib64", "/lib")
    return [top + name for name in names for top in ("", "/usr")]


def search_order(
    rpath: Sequence[str], path: Sequence[str], runpath: Sequence[str], system: Sequence[str]
) -> List[Tuple[str, str]]:
    """Return the folders in which ld.so(8) searches, in order, each with the reason why.

    `path` is LD_LIBRARY_PATH, and `system` is the cache's folders followed by the default ones.

    >>> search_order(rpath=["/a"], path=["/b"], runpath=[], system=["/lib"])
    [('rpath', '/a'), ('path', '/b'), ('system', '/lib')]
    """
    routes = [
        ("rpath", () if runpath else rpath),  # the loader ignores RPATH if there is a RUNPATH
        ("path", path),
        ("runpath", runpath),
        ("system", system),
    ]
    return [(route, folder) for route, folders in routes for folder in folders]


def must_hide(
    file: str, folder: str, names: Collection[str], strict: bool, toolkits: Sequence[str]
) -> bool:
    """Say whether a folder that an ld.so.conf file lists must be kept out of the loader's cache.

    `names` are the libraries in the folder. NVIDIA's own entries for `toolkits` are hidden, and
    with `strict` so is any CUDA runtime. The system's and the driver's folders never are.
    """
    if _SYSTEM_FOLDER.match(folder) or nvidia.DRIVER in names:
        return False
    if strict and any(name.startswith(nvidia.RUNTIME.stem + ".so.") for name in names):
        return True
    in_toolkit = any(folder.startswith(toolkit + "/") for toolkit in toolkits)
    return in_toolkit and bool(_NVIDIAS_FILE.search(file))
