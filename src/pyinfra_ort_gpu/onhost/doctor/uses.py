"""Reads which CUDA libraries and GPU code a package's binaries use, in a wheel or installed."""

import mmap
import os
import re
from typing import Dict, Iterable, List, Optional, Tuple

from ...model import nvidia
from ...model.records import TypedDict
from ..checks.elf import read_elf

_KNOWN = nvidia.pattern(nvidia.LIBRARIES, nvidia.CUDNN)
SONAME = re.compile(r"({})\.so\.(\d+)(?:\.\d+)*".format(_KNOWN))
# A copy of one of NVIDIA's libraries, to whose name auditwheel may have added a hash.
_COPY = re.compile(r"({})(?:[-.][0-9a-f]{{8}})?\.so(?:\.(\d+))?[.\d]*".format(_KNOWN))
_NVIDIAS = re.compile(r"nvidia/\w+/lib/|.*/(?:libcusparseLt|{})\.so".format(nvidia.TENSORRT))
_NAME = re.compile(rb"lib\w{1,40}\.so(?:\.\d+)+")

Copies = Dict[str, Optional[str]]  # the stem of each library that a package bundles, and its number


class Reading(TypedDict):
    """The CUDA libraries that one binary uses, and the GPU code that it contains."""

    name: str
    linked: List[str]
    opened: List[str]  # the sonames among its strings, which it may open at run time
    sass: List[str]
    ptx: List[str]
    ptx_isa: Optional[str]
    code_size: int


def sort_files(paths: Iterable[str]) -> Tuple[List[str], Copies]:
    """Split a package's files into its own binaries and its bundled copies of NVIDIA's libraries.

    >>> sort_files(["app/core.so", "app/util.py", "app.libs/libcudart-0123abcd.so.12"])
    (['app/core.so'], {'libcudart': '12'})
    """
    own = []
    copies = {}
    for path in paths:
        if ".so" not in path or _NVIDIAS.match(path):
            continue
        copy = _COPY.fullmatch(os.path.basename(path))
        if copy:
            copies[copy.group(1)] = copy.group(2)
        elif re.search(r"\.so(\.\d+)*$", path):
            own.append(path)
    return own, copies


def read_binary(name: str, path: str) -> Optional[Reading]:
    """Read what the file at `path` uses of CUDA. Returns None if it is not an ELF binary."""
    try:
        elf = read_elf(path)
    except ValueError:
        return None
    start, end = elf.fatbin
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        texts = {*_NAME.findall(data, 0, start), *_NAME.findall(data, end)}
    return {
        "name": name,
        "linked": list(filter(SONAME.fullmatch, elf.needed)),
        "opened": sorted(filter(SONAME.fullmatch, map(bytes.decode, texts))),
        "sass": list(elf.sass),
        "ptx": list(elf.ptx),
        "ptx_isa": elf.ptx_isa,
        "code_size": end - start,
    }


def numpy_major(module: bytes) -> Optional[int]:
    """Read the NumPy major that a module was built against, from the name that it imports."""
    if b"numpy._core._multiarray_umath" in module:  # such a build falls back to the older name
        return 2
    return 1 if b"numpy.core._multiarray_umath" in module else None
