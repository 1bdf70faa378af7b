"""Measure what any wheel uses of CUDA, from the binaries inside it."""

import mmap
import re
import shutil
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...model import nvidia
from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...model.wheels import Uses
from ...onhost.elf import gpu_code, read_elf
from ...support.local import scratch_dir
from ...support.once import once
from .. import store
from ..cuda import cuda_of_ptx
from .ranges import open_wheel

_KNOWN = nvidia.pattern(nvidia.LIBRARIES, nvidia.CUDNN)
_SONAME = re.compile(rf"({_KNOWN})\.so\.(\d+)(?:\.\d+)*")
# A copy of one of NVIDIA's libraries, to whose name auditwheel may have added a hash.
_COPY = re.compile(rf"({_KNOWN})(?:[-.][0-9a-f]{{8}})?\.so(?:\.(\d+))?[.\d]*")
_NVIDIAS = re.compile(rf"nvidia/\w+/lib/|.*/(?:libcusparseLt|{nvidia.TENSORRT})\.so")
_CONTAINER = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # how each piece of GPU code begins
_CHUNK = 8 << 20
_SAMPLED_FROM = 64 << 20


@dataclass(frozen=True)
class _Binary:
    name: str
    linked: frozenset[str] = frozenset()
    opened: frozenset[str] = frozenset()  # the sonames that it holds as text
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    ptx_isa: str | None = None
    code_size: int = 0


@once
def wheel_uses(file: Artifact, url: str) -> Uses:
    """Measure a wheel, unless that was done before. `url` is its address with any login."""
    if uses := store.load_uses(file.sha256):
        return uses
    try:
        with open_wheel(file, url) as wheel:
            uses = _measure(wheel)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError) as fault:
        message = f"{file.filename} cannot be unpacked: {fault}."
        remedy = "Replace that file, or make room in the controller's cache."
        raise FindingError(error("download-failed", message, remedy)) from None
    store.save_uses(file.sha256, uses)
    return uses


def _measure(wheel: zipfile.ZipFile) -> Uses:
    members, copies = [], {}
    for member in wheel.infolist():
        if _NVIDIAS.match(member.filename):
            continue
        if copy := _COPY.fullmatch(PurePosixPath(member.filename).name):
            copies[copy[1]] = copy[2]
        elif re.search(r"\.so(\.\d+)*$", member.filename):
            members.append(member)
    if not members:
        return Uses()
    declared, optional = _declared(wheel)
    required = {soname for _, soname in declared}
    largest = max(members, key=lambda member: member.file_size)
    if largest.file_size > _SAMPLED_FROM and nvidia.RUNTIME.stem in map(nvidia.stem, required):
        # Such a wheel, as torch's, brings all its libraries. That leaves the GPU code to learn.
        with wheel.open(largest) as stream:
            binaries = [_sampled(stream, required)]
    else:
        with scratch_dir() as scratch:
            binaries = [*_binaries(wheel, members, scratch / "binary")]

    named = {name for each in binaries for name in each.linked | each.opened}
    if not named and not copies and not any(each.code_size for each in binaries):
        return Uses()
    # Code that finds a library by a name that it puts together shows it only among its extras.
    named.update(soname for _, soname in optional)
    if "libcudnn" in copies and not any(stem.startswith("libcudnn_") for stem in copies):
        named.add(f"libcudnn.so.{copies.pop('libcudnn')}")  # it opens its parts from the stack
    named = {name for name in named if _SONAME.fullmatch(name) and nvidia.stem(name) not in copies}
    cudnn = {int(name.split(".")[2]) for name in named if name.startswith("libcudnn")}
    stems = {nvidia.stem(name) for name in named} & {*nvidia.BY_STEM}
    # What is linked settles it. Names that are only opened may be tried in turn, so any will do.
    majors = _settled(each.linked & named for each in binaries)
    majors = majors or _settled(each.opened & named for each in binaries)
    majors = majors or {major for major, _ in optional}
    code = _main_code(binaries)
    clues = [cuda_of_ptx(each.ptx_isa) for each in code if each.ptx_isa]
    if own := copies.get(nvidia.RUNTIME.stem):
        clues.append(f"{own}.0")
    return Uses(
        majors=tuple(sorted(majors)),
        cudnn=tuple(sorted(cudnn)),
        libraries=tuple(sorted(stems)),
        sass=tuple(sorted({target for each in code for target in each.sass})),
        ptx=tuple(sorted({target for each in code for target in each.ptx})),
        built_with=next(iter(clues), None),
    )


def _binaries(
    wheel: zipfile.ZipFile, members: list[zipfile.ZipInfo], path: Path
) -> Iterator[_Binary]:
    for member in members:
        with wheel.open(member) as packed, open(path, "wb") as unpacked:
            shutil.copyfileobj(packed, unpacked, _CHUNK)
        try:
            elf = read_elf(str(path))
        except ValueError:  # a linker script, say, or a test's data: nothing loads it
            continue
        start, end = elf.fatbin
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            texts = (match[0].decode() for match in _library_names(data, start, end))
            opened = frozenset(filter(_SONAME.fullmatch, texts))
        linked = frozenset(filter(_SONAME.fullmatch, elf.needed))
        yield _Binary(member.filename, linked, opened, elf.sass, elf.ptx, elf.ptx_isa, end - start)


def _library_names(data: mmap.mmap, start: int, end: int) -> list[re.Match[bytes]]:
    """Find the sonames in a file, outside the GPU code that lies from `start` to `end`."""
    name = re.compile(rb"lib\w{1,40}\.so(?:\.\d+)+")
    return [*name.finditer(data, 0, start), *name.finditer(data, end)]


def _sampled(stream: IO[bytes], linked: set[str]) -> _Binary:
    """Read a library only as far as the first of its GPU code, which shows the usual targets."""
    data = b""
    while _CONTAINER not in data and (more := stream.read(_CHUNK)):
        data = data[-len(_CONTAINER) :] + more
    data += stream.read(2 * _CHUNK)
    targets: defaultdict[int, set[str]] = defaultdict(set)
    versions = []
    if (start := data.find(_CONTAINER)) >= 0:
        with mmap.mmap(-1, len(data)) as view, suppress(ValueError, struct.error):  # at the cut
            view.write(data)
            for kind, target, version in gpu_code(view, start, len(data)):
                targets[kind].add("{}{}".format(*target))
                versions += [version] * (kind == 1)
    isa = "{}.{}".format(*max(versions)) if versions else None
    return _Binary("", frozenset(linked), frozenset(), (*targets[2],), (*targets[1],), isa, 1)


def _declared(wheel: zipfile.ZipFile) -> tuple[set[tuple[int, str]], set[tuple[int, str]]]:
    """Return the CUDA major and soname of each library that it requires, then its extras'."""
    names = (name for name in wheel.namelist() if re.fullmatch(r"[^/]+-info/METADATA", name))
    metadata = BytesHeaderParser().parsebytes(b"".join(map(wheel.read, names)))
    required: set[tuple[int, str]] = set()
    optional: set[tuple[int, str]] = set()
    for line in metadata.get_all("Requires-Dist", []):
        with suppress(InvalidRequirement):
            requirement = Requirement(str(line))
            is_extra = re.search(r"\bextra\b", str(requirement.marker))
            (optional if is_extra else required).update(_sonames_in(requirement))
    return required, optional


def _sonames_in(requirement: Requirement) -> Iterator[tuple[int, str]]:
    name = canonicalize_name(requirement.name)
    pinned = {re.split(r"\D", s.version)[0] for s in requirement.specifier if "<" not in s.operator}
    for major in nvidia.MAJORS[1:]:
        toolkit = name == "cuda-toolkit" and str(major) in pinned
        for library in nvidia.LIBRARIES:
            if name == library.wheel(major) or (toolkit and library.extra in requirement.extras):
                yield major, library.soname(major)


def _settled(binaries: Iterable[Iterable[str]]) -> set[int]:
    """Work out the CUDA majors that a wheel has a build for, from the sonames of each binary.

    Some sonames serve two majors, so a binary counts only if no other says more exactly.
    """
    told = set()
    for sonames in binaries:
        by_stem: defaultdict[str, set[int]] = defaultdict(set)
        for name in sonames:
            if library := nvidia.BY_STEM.get(nvidia.stem(name)):
                by_stem[library.stem].update(library.majors(name.partition(".so.")[2]))
        if telling := [majors for majors in by_stem.values() if majors]:
            told.add(frozenset(set.intersection(*telling)))
    told.discard(frozenset())
    return {major for one in told if not any(other < one for other in told) for major in one}


def _main_code(binaries: list[_Binary]) -> list[_Binary]:
    """Return the binary with the most GPU code, and its siblings for other versions of CUDA."""
    main = max(binaries, key=lambda each: each.code_size, default=_Binary(""))
    family = re.sub(r"\d+", "", main.name)
    return [each for each in binaries if re.sub(r"\d+", "", each.name) == family]
