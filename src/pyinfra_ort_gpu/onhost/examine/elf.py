"""Just enough of ELF and of CUDA's fatbin to tell what a library needs, without loading it.

The catalogue's readers need pyelftools, which a host lacks. The tests hold these against them.
"""

import mmap
import os
import re
import struct
from typing import Dict, List, Set, Tuple

from ..channel import Json

_HEADER = struct.Struct("<4sB13xH12xQQ6xHHHHH")
_SECTION = struct.Struct("<II16xQQI")  # name, type, offset, size, link
_MACHINES = {62: "x86_64", 183: "aarch64"}
_DYNAMIC, _GNU_STACK = 6, 0x6474E551
_TAGS = {1: "needed", 14: "soname", 15: "rpath", 29: "runpath"}
_FATBIN = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, size, target, flags


def read(path: str, fully: bool = False) -> Json:
    """`fully` adds symbol versions and GPU code. A file that cannot load has no `machine`."""
    facts: Json = {"real": os.path.realpath(path)}
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            facts.update(_read(data, os.path.dirname(path), fully))
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        pass
    return facts


def _read(data: mmap.mmap, origin: str, fully: bool) -> Json:
    header = _HEADER.unpack_from(data)
    magic, width, machine, segments, table, segment_size, segment_count, size, count, names = header
    if magic != b"\x7fELF":
        return {}
    if width != 2:
        return {"machine": "32-bit"}
    if table + count * size > len(data):
        return {}
    sections = [_SECTION.unpack_from(data, table + number * size) for number in range(count)]
    found: Dict[str, List[str]] = {name: [] for name in _TAGS.values()}
    strings = slice(0)
    for _, kind, start, length, link in sections:
        if kind == _DYNAMIC:
            strings = slice(sections[link][2], sections[link][2] + sections[link][3])
            for tag, value in struct.iter_unpack("<qQ", data[start : start + length]):
                if tag in _TAGS:
                    found[_TAGS[tag]].append(_text(data, strings.start + value))
    facts: Json = {
        "machine": _MACHINES.get(machine, str(machine)),
        "soname": "".join(found["soname"]),
        "needed": found["needed"],
        "rpath": [] if found["runpath"] else _folders(found["rpath"], origin),
        "runpath": _folders(found["runpath"], origin),
    }
    if fully:
        for family in ("glibc", "glibcxx"):
            pattern = family.upper().encode() + rb"_(\d+(?:\.\d+)*)\0"
            versions = [version.decode() for version in re.findall(pattern, data[strings])]
            facts[family] = max(versions, key=lambda v: [*map(int, v.split("."))], default="0")
        offsets = (segments + number * segment_size for number in range(segment_count))
        flags = dict(struct.unpack_from("<II", data, offset) for offset in offsets)
        facts["exec_stack"] = bool(flags.get(_GNU_STACK, machine == 62) & 1)
        for name, _, start, length, _ in sections:
            if _text(data, sections[names][2] + name) == ".nv_fatbin":
                facts.update(_gpu_code(data, start, start + length))
    return facts


def _text(data: mmap.mmap, start: int) -> str:
    return os.fsdecode(data[start : data.find(b"\0", start)])


def _folders(search_paths: List[str], origin: str) -> List[str]:
    entries = (entry for path in search_paths for entry in path.split(":"))
    expanded = (e.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin) for e in entries)
    return [os.path.realpath(folder) for folder in expanded if folder.startswith("/")]


def _gpu_code(data: mmap.mmap, position: int, end: int) -> Json:
    targets: Set[Tuple[int, int, str]] = set()
    position = data.find(_FATBIN, position, end)
    while position >= 0:
        header, size = _CONTAINER.unpack_from(data, position)
        position += max(header, _CONTAINER.size)
        stop = position + size
        while position + _ENTRY.size <= stop:
            kind, header, size, target, flags = _ENTRY.unpack_from(data, position)
            position += max(header, _ENTRY.size) + size
            targets.add((kind, target, "a" if flags & 1 << 20 else "f" if flags & 1 << 21 else ""))
        position = data.find(_FATBIN, position, end)
    return {
        name: ["{}{}".format(*target[1:]) for target in sorted(targets) if target[0] == kind]
        for kind, name in ((1, "ptx"), (2, "sass"))
    }
