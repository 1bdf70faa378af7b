"""Measure what any wheel uses of CUDA, from the binaries inside it."""

import mmap
import re
import shutil
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO

from packaging.requirements import Requirement

from ...model import nvidia
from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...model.wheels import Uses
from ...onhost.checks.elf import gpu_code
from ...onhost.doctor.uses import Reading, read_binary, sort_files
from ...support.local import scratch_dir
from ...support.once import once
from .. import store
from ..uses import declared_libraries, read_requirements, uses_of
from .ranges import open_wheel

_CONTAINER = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # how each piece of GPU code begins
_CHUNK = 8 << 20
_SAMPLED_FROM = 64 << 20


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
    names, copies = sort_files(wheel.namelist())
    if not names:
        return Uses()
    requires = _requires(wheel)
    required = {soname for _, soname in declared_libraries(requires)[0]}
    largest = max(map(wheel.getinfo, names), key=lambda member: member.file_size)
    if largest.file_size > _SAMPLED_FROM and nvidia.RUNTIME.stem in map(nvidia.stem, required):
        # Such a wheel, as torch's, brings all its libraries. That leaves the GPU code to learn.
        with wheel.open(largest) as stream:
            return uses_of([_sampled(stream, required)], copies, requires)
    with scratch_dir() as scratch:
        return uses_of([*_binaries(wheel, names, scratch / "binary")], copies, requires)


def _binaries(wheel: zipfile.ZipFile, names: list[str], path: Path) -> Iterator[Reading]:
    for name in names:
        with wheel.open(name) as packed, open(path, "wb") as unpacked:
            shutil.copyfileobj(packed, unpacked, _CHUNK)
        if reading := read_binary(name, str(path)):
            yield reading


def _sampled(stream: IO[bytes], linked: set[str]) -> Reading:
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
    sass, ptx = [*targets[2]], [*targets[1]]
    return Reading(
        name="", linked=[*linked], opened=[], sass=sass, ptx=ptx, ptx_isa=isa, code_size=1
    )


def _requires(wheel: zipfile.ZipFile) -> list[Requirement]:
    names = (name for name in wheel.namelist() if re.fullmatch(r"[^/]+-info/METADATA", name))
    metadata = BytesHeaderParser().parsebytes(b"".join(map(wheel.read, names)))
    return [*read_requirements(map(str, metadata.get_all("Requires-Dist", [])))]
