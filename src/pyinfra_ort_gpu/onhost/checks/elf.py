"""Reads what an ELF file needs and which GPUs it has code for, without loading it.

GPU code lies in the `.nv_fatbin` section: a run of containers, one for each source file, each
with one entry for each target. NVIDIA publishes no specification, so the tests hold this reading
against nvcc's output. Only headers are read, since the payloads may be compressed.
"""

import contextlib
import mmap
import os
import re
import struct
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from .protocol import Binary

_HEADER = struct.Struct("<4sB13xH12xQQ6xHHHHH")
_SECTION = struct.Struct("<II16xQQI")  # name, type, offset, size, link
_MACHINES = {62: "x86_64", 183: "aarch64"}
_DYNAMIC, _GNU_STACK = 6, 0x6474E551
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_FATBIN = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<6xHQ")  # header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, size, minor, major, target, flags
_PTX, _SASS = 1, 2
_ONE_ARCHITECTURE, _ONE_FAMILY = 1 << 20, 1 << 21


class Elf(NamedTuple):
    """What `read_elf` found in a file."""

    machine: str  # as `uname -m` spells it, for the two that ONNX Runtime runs on
    soname: str = ""
    needed: Tuple[str, ...] = ()
    rpath: Tuple[str, ...] = ()  # the loader ignores it if there is a runpath
    runpath: Tuple[str, ...] = ()
    exec_stack: bool = False
    # The rest takes longer to read, and is read only on request.
    glibc: str = "0"  # the highest symbol version that it names
    glibcxx: str = "0"
    sass: Tuple[str, ...] = ()  # native GPU code, oldest first, such as "75", "90a", "100f"
    ptx: Tuple[str, ...] = ()
    ptx_isa: Optional[str] = None  # the newest version of the PTX language; it identifies nvcc
    fatbin: Tuple[int, int] = (0, 0)  # where the GPU code starts and ends in the file


def read_elf(path: str, fully: bool = True) -> Elf:
    """Read a file. Raises ValueError, with the reason, if it is damaged or is no ELF file."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return _read(data, fully)
    except (OSError, IndexError, OverflowError, struct.error) as error:
        raise ValueError(str(error)) from None


def read(path: str, fully: bool = False) -> Binary:
    """Describe a file, with $ORIGIN expanded. The result has no "machine" if it cannot load."""
    facts = Binary(real=os.path.realpath(path))
    with contextlib.suppress(ValueError):
        elf, origin = read_elf(path, fully), os.path.dirname(path)
        facts.update({"machine": elf.machine, "soname": elf.soname, "needed": list(elf.needed)})
        facts["rpath"] = [] if elf.runpath else _expanded(elf.rpath, origin)
        facts["runpath"] = _expanded(elf.runpath, origin)
        facts.update({"glibc": elf.glibc, "glibcxx": elf.glibcxx, "exec_stack": elf.exec_stack})
        facts.update({"sass": list(elf.sass), "ptx": list(elf.ptx)})
    return facts


def _read(data: mmap.mmap, fully: bool) -> Elf:
    header = _HEADER.unpack_from(data)
    magic, width, machine, segments, table, segment_size, segment_count, size, count, names = header
    if magic != b"\x7fELF" or (width == 2 and table + count * size > len(data)):
        raise ValueError("it is cut short, or of another format")
    if width != 2:
        return Elf("32-bit")
    sections = [_SECTION.unpack_from(data, table + number * size) for number in range(count)]
    tags: Dict[int, List[str]] = {tag: [] for tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH)}
    strings, fatbin = slice(0), (0, 0)
    for name, kind, start, length, link in sections:
        if kind == _DYNAMIC:
            strings = slice(sections[link][2], sections[link][2] + sections[link][3])
            for tag, value in struct.iter_unpack("<qQ", data[start : start + length]):
                if tag in tags:
                    tags[tag].append(_text(data, strings.start + value))
        elif fully and _text(data, sections[names][2] + name) == ".nv_fatbin":
            fatbin = (start, start + length)
    offsets = (segments + number * segment_size for number in range(segment_count))
    flags = dict(struct.unpack_from("<II", data, offset) for offset in offsets)
    code = sorted(set(gpu_code(data, *fatbin)))
    sass, ptx = (
        tuple("{}{}".format(*target) for target in sorted({e[1] for e in code if e[0] == kind}))
        for kind in (_SASS, _PTX)
    )
    languages = [version for kind, _, version in code if kind == _PTX]
    return Elf(
        machine=_MACHINES.get(machine, str(machine)),
        soname="".join(tags[_SONAME]),
        needed=tuple(tags[_NEEDED]),
        rpath=tuple(filter(None, ":".join(tags[_RPATH]).split(":"))),
        runpath=tuple(filter(None, ":".join(tags[_RUNPATH]).split(":"))),
        # A file that does not say gets its architecture's default.
        exec_stack=bool(flags.get(_GNU_STACK, machine == 62) & 1),
        glibc=_highest(b"GLIBC", data[strings]) if fully else "0",
        glibcxx=_highest(b"GLIBCXX", data[strings]) if fully else "0",
        sass=sass,
        ptx=ptx,
        ptx_isa="{}.{}".format(*max(languages)) if languages else None,
        fatbin=fatbin,
    )


def _text(data: mmap.mmap, start: int) -> str:
    return os.fsdecode(data[start : data.find(b"\0", start)])


def _highest(family: bytes, strings: bytes) -> str:
    r"""Return the newest symbol version of a family, such as GLIBC, in a string table.

    >>> _highest(b"GLIBC", b"GLIBC_2.9\0GLIBC_2.28\0")
    '2.28'
    """
    versions = [found.decode() for found in re.findall(family + rb"_(\d+(?:\.\d+)*)\0", strings)]
    return max(versions, key=lambda version: [*map(int, version.split("."))], default="0")


def _expanded(folders: Tuple[str, ...], origin: str) -> List[str]:
    expanded = (f.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin) for f in folders)
    return [os.path.realpath(folder) for folder in expanded if folder.startswith("/")]


def gpu_code(
    data: mmap.mmap, position: int, end: int
) -> Iterator[Tuple[int, Tuple[int, str], Tuple[int, int]]]:
    """Yield the kind (PTX or SASS), target and version of the GPU code between two offsets."""
    position = data.find(_FATBIN, position, end)
    while position >= 0:
        header, size = _CONTAINER.unpack_from(data, position)
        position, stop = position + header, position + header + size
        if header < _CONTAINER.size or stop > end:
            raise ValueError("its GPU code is damaged")
        while position + _ENTRY.size <= stop:
            kind, header, size, minor, major, target, flags = _ENTRY.unpack_from(data, position)
            position += header + size
            if header < _ENTRY.size or position > stop:
                raise ValueError("its GPU code is damaged")
            suffix = "a" if flags & _ONE_ARCHITECTURE else "f" if flags & _ONE_FAMILY else ""
            yield kind, (target, suffix), (major, minor)
        position = data.find(_FATBIN, position, end)  # this skips the padding
