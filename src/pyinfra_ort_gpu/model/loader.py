"""The dynamic loader's rules: where it looks for a library, and what may be in its cache."""

import re
from typing import Collection, List, Sequence, Tuple

from . import nvidia

CXX = "libstdc++.so.6"
# The libraries whose copies the survey and `ort-gpu doctor` look for.
WATCHED = (
    nvidia.pattern(nvidia.LIBRARIES, nvidia.CUDNN, "libcuda", r"libstdc\+\+", "libz") + r"\.so"
)
_SYSTEM_FOLDER = re.compile(r"(/usr(/local)?)?/lib(64|/\w+-linux-gnu)?$")
_NVIDIAS_FILE = re.compile(r"/(\d{3}_cuda(-\d+)?|(gds|cuda)-\d+-\d+)\.conf$")


def read_cache(listing: str) -> List[Tuple[str, str]]:
    """Return the soname and path of each library in the output of `ldconfig -p`."""
    return re.findall(r"(lib\S+) \(.*\) => (.*)", listing)


def default_folders(machine: str) -> List[str]:
    names = ("/lib/{}-linux-gnu".format(machine), "/lib64", "/lib")
    return [top + name for name in names for top in ("", "/usr")]


def search_order(
    rpath: Sequence[str], path: Sequence[str], runpath: Sequence[str], system: Sequence[str]
) -> List[Tuple[str, str]]:
    """Return the folders that ld.so(8) tries, in order, each after the name of its route.

    `path` is LD_LIBRARY_PATH, and `system` the cache followed by the default folders.
    """
    routes = [("rpath", () if runpath else rpath), ("path", path), ("runpath", runpath)]
    return [(route, each) for route, folders in [*routes, ("system", system)] for each in folders]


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
    return bool(_NVIDIAS_FILE.search(file)) and any(folder.startswith(t + "/") for t in toolkits)
