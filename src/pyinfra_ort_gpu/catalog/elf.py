"""What an ELF file asks of the dynamic loader, read without loading it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from packaging.version import Version

from ..findings import FindingError, error

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_EXECUTABLE = 1  # PF_X


@dataclass(frozen=True)
class Elf:
    machine: str  # as `uname -m` spells it, for the two that ORT runs on
    soname: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...]  # the loader ignores it if there is a runpath
    runpath: tuple[str, ...]
    glibc: Version | None  # the highest symbol version that it asks for
    glibcxx: Version | None
    exec_stack: bool


def read_elf(path: str | Path) -> Elf:
    with _opened(path) as elf:
        tags = [
            tag
            for segment in elf.iter_segments()
            if isinstance(segment, DynamicSegment)
            for tag in segment.iter_tags()
        ]

        def values(name: str) -> list[str]:
            return [getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}"]

        versions = [
            entry.name
            for section in elf.iter_sections()
            if isinstance(section, GNUVerNeedSection)
            for _, entries in section.iter_versions()
            for entry in entries
        ]
        machine = str(elf["e_machine"])
        stack = next(elf.iter_segments("PT_GNU_STACK"), None)
        return Elf(
            machine=_MACHINES.get(machine, machine.removeprefix("EM_").lower()),
            soname=next(iter(values("soname")), None),
            needed=tuple(values("needed")),
            rpath=_folders(values("rpath")),
            runpath=_folders(values("runpath")),
            glibc=_highest("GLIBC", versions),
            glibcxx=_highest("GLIBCXX", versions),
            # A file that does not say gets its architecture's default.
            exec_stack=bool(stack["p_flags"] & _EXECUTABLE) if stack else machine == "EM_X86_64",
        )


def section_span(path: str | Path, name: str) -> tuple[int, int]:
    """Where a section starts and ends in the file; an empty span if there is none."""
    with _opened(path) as elf:
        section = elf.get_section_by_name(name)
        if section is None:
            return 0, 0
        return section["sh_offset"], section["sh_offset"] + section["sh_size"]


def unreadable(path: str | Path, reason: object) -> FindingError:
    message = f"{Path(path).name} is not a readable ELF file: {reason}."
    return FindingError(error("broken-install", message, "Fetch or build it again."))


@contextmanager
def _opened(path: str | Path) -> Iterator[ELFFile]:
    try:
        with open(path, "rb") as stream:
            yield ELFFile(stream)
    except (OSError, ELFError, ConstructError, ValueError, OverflowError, AssertionError) as fault:
        raise unreadable(path, fault) from None


def _folders(search_paths: list[str]) -> tuple[str, ...]:
    return tuple(folder for entry in search_paths for folder in entry.split(":") if folder)


def _highest(family: str, names: list[str]) -> Version | None:
    matches = (re.fullmatch(rf"{family}_(\d+(?:\.\d+)*)", name) for name in names)
    return max((Version(match[1]) for match in matches if match), default=None)
