"""Which GPUs a CUDA binary has code for.

The `.nv_fatbin` section is a run of containers, one for each source file, and each container is a
run of entries, one for each target. NVIDIA publishes no specification, so the tests hold this
reading against nvcc's output. Only headers are read: payloads may be compressed.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from .elf import section_span, unreadable

SECTION = ".nv_fatbin"

_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<6xHQ")  # header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, size, minor, major, target, flags
_PTX, _SASS = 1, 2
_ONE_ARCHITECTURE, _ONE_FAMILY = 1 << 20, 1 << 21


@dataclass(frozen=True)
class _Entry:
    kind: int
    target: int
    suffix: str
    version: tuple[int, int]


def gpu_code(path: str | Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The SASS targets and the PTX targets, oldest first: `("75", "90a", "100f"), ("90",)`."""
    entries = set(_entries(path))
    return _targets(entries, _SASS), _targets(entries, _PTX)


def ptx_isa(path: str | Path) -> Version | None:
    """The newest version of the PTX language in the file, which dates its compiler."""
    versions = {entry.version for entry in _entries(path) if entry.kind == _PTX}
    return Version("{}.{}".format(*max(versions))) if versions else None


def _targets(entries: Iterable[_Entry], kind: int) -> tuple[str, ...]:
    found = {(entry.target, entry.suffix) for entry in entries if entry.kind == kind}
    return tuple(f"{target}{suffix}" for target, suffix in sorted(found))


def _entries(path: str | Path) -> Iterator[_Entry]:
    position, end = section_span(path, SECTION)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if end > len(data):
            raise unreadable(path, "its GPU code is cut short")
        while (position := data.find(_MAGIC, position, end)) >= 0:  # skips the padding
            if position + _CONTAINER.size > end:
                raise unreadable(path, "its GPU code is cut short")
            header, size = _CONTAINER.unpack_from(data, position)
            position, container_end = position + header, position + header + size
            if header < _CONTAINER.size or container_end > end:
                raise unreadable(path, "its GPU code is damaged")
            while position + _ENTRY.size <= container_end:
                kind, header, size, minor, major, target, flags = _ENTRY.unpack_from(data, position)
                position += header + size
                if header < _ENTRY.size or position > container_end:
                    raise unreadable(path, "its GPU code is damaged")
                suffix = "a" if flags & _ONE_ARCHITECTURE else "f" if flags & _ONE_FAMILY else ""
                yield _Entry(kind, target, suffix, (major, minor))
