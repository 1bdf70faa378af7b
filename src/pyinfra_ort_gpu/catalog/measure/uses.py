"""Measure what any wheel uses of CUDA, from the binaries inside it."""

import mmap
import shutil
import struct
import zipfile
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import IO

from ...model import nvidia
from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...model.wheels import Uses
from ...onhost.checks.elf import gpu_code
from ...onhost.doctor.own_runtime import holds_runtime, providers
from ...onhost.doctor.uses import Reading, read_binary, sort_files
from ...support.local import scratch_dir
from ...support.once import once
from .. import store
from ..uses import declared_libraries, read_requirements, uses_of
from .metadata import requires_dist
from .ranges import open_wheel

_CONTAINER = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # how each piece of GPU code begins
_PTX = 1  # the kinds of GPU code, as a container numbers them
_SASS = 2
_CHUNK = 8 << 20
_SAMPLED_FROM = 64 << 20  # bytes; of a larger library only a sample may be read


@once
def wheel_uses(file: Artifact, url: str) -> Uses:
    """Return what a wheel uses of CUDA. The result is cached. `url` includes any login."""
    uses = store.load_uses(file.sha256)
    if uses:
        return uses
    try:
        with open_wheel(file, url) as wheel:
            uses = _measure(wheel)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError) as problem:
        message = f"{file.filename} cannot be unpacked: {problem}."
        remedy = "Replace that file, or make room in the controller's cache."
        raise FindingError(error("download-failed", message, remedy)) from None
    store.save_uses(file.sha256, uses)
    return uses


def _measure(wheel: zipfile.ZipFile) -> Uses:
    names, copies = sort_files(wheel.namelist())
    if not names:
        return Uses()
    requires = list(read_requirements(requires_dist(wheel) or ()))
    required = {soname for _, soname in declared_libraries(requires)[0]}
    largest = max(map(wheel.getinfo, names), key=lambda member: member.file_size)
    declares_cuda = nvidia.RUNTIME.stem in map(nvidia.stem, required)
    if largest.file_size > _SAMPLED_FROM and declares_cuda and providers(names) == ["cpu"]:
        # A wheel like torch's declares all its libraries, so only its GPU code must be read.
        with wheel.open(largest) as stream:
            return uses_of([_sampled(stream, required)], copies, requires)
    readings = []
    own_ort: list[str] = []
    with scratch_dir() as scratch:
        path = str(scratch / "binary")
        for name in names:
            with wheel.open(name) as packed, open(path, "wb") as unpacked:
                shutil.copyfileobj(packed, unpacked, _CHUNK)
            reading = read_binary(name, path)
            if reading:
                readings.append(reading)
            if holds_runtime(name, path):
                own_ort = providers(names)
    return replace(uses_of(readings, copies, requires), own_ort=tuple(own_ort))


def _sampled(stream: IO[bytes], linked: set[str]) -> Reading:
    """Read a library only as far as the first of its GPU code, which shows the usual targets."""
    data = b""
    while _CONTAINER not in data:
        more = stream.read(_CHUNK)
        if not more:
            break
        data = data[-len(_CONTAINER) :] + more
    data += stream.read(2 * _CHUNK)
    targets: defaultdict[int, set[str]] = defaultdict(set)
    versions = []
    start = data.find(_CONTAINER)
    if start >= 0:
        # The sample ends in the middle of some code, where parsing fails.
        with mmap.mmap(-1, len(data)) as view, suppress(ValueError, struct.error):
            view.write(data)
            for kind, target, version in gpu_code(view, start, len(data)):
                targets[kind].add("{}{}".format(*target))
                if kind == _PTX:
                    versions.append(version)
    isa = "{}.{}".format(*max(versions)) if versions else None
    sass = list(targets[_SASS])
    ptx = list(targets[_PTX])
    return Reading(
        name="", linked=[*linked], opened=[], sass=sass, ptx=ptx, ptx_isa=isa, code_size=1
    )
