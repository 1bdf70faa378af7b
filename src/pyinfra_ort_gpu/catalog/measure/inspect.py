"""Measure an onnxruntime-gpu wheel, whoever built it, from the binaries inside it."""

import mmap
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ...model import nvidia
from ...model.findings import FindingError, error
from ...model.wheels import OrtBuild, WheelFile, usual_numpy
from ...onhost.checks.elf import Elf, read_elf
from ...onhost.doctor.uses import numpy_major
from ...support.local import scratch_dir, sha256_file
from ..cuda import cuda_of_ptx
from .metadata import requires_dist

_CUDA_PROVIDER = "libonnxruntime_providers_cuda.so"
_TENSORRT_PROVIDER = "libonnxruntime_providers_tensorrt.so"
_PYTHON_MODULE = "onnxruntime_pybind11_state"
_C_LIBRARY = "libonnxruntime.so"

_SONAME = re.compile(nvidia.pattern(nvidia.LIBRARIES, nvidia.CUDNN) + r"\.so(\.\d+)+")


class _UnusableError(Exception):
    """Why a wheel cannot be used. Its text completes a sentence that starts with the file name."""


def inspect_wheel(path: str | Path) -> OrtBuild:
    """Read a wheel's binaries, and return its CUDA, GPU code and needs. Refuse an unusable one."""
    path = Path(path)
    try:
        with zipfile.ZipFile(path) as wheel, scratch_dir() as scratch:
            return _measure(path, wheel, _unpack_binaries(wheel, scratch))
    except _UnusableError as problem:
        reason = str(problem)
    except (InvalidWheelFilename, InvalidVersion, InvalidRequirement) as problem:
        reason = f"is not a valid wheel: {problem}"
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError) as problem:
        reason = f"cannot be unpacked: {problem}"
    remedy = "Use an intact Linux wheel of ONNX Runtime, built with --use_cuda, under its own name."
    raise FindingError(error("wheel-defect", f"{path.name} {reason}.", remedy))


def _measure(path: Path, wheel: zipfile.ZipFile, binaries: dict[Path, Elf]) -> OrtBuild:
    _, version, _, tags = parse_wheel_filename(path.name)
    provider = _cuda_provider(binaries)
    arch = binaries[provider].machine
    if not any(tag.platform.endswith(arch) for tag in tags):
        raise _UnusableError(f"holds code for {arch}, which its name does not say")
    sass = binaries[provider].sass
    ptx = binaries[provider].ptx
    if not sass and not ptx:
        raise _UnusableError("has a CUDA provider with no GPU code in it")

    # auditwheel made the releases up to 1.15 open their libraries from Python instead of linking.
    preloaded = re.findall(r"CDLL\(\s*[\"']([^\"']+)", _text(wheel, r"/_ld_preload\.py"))
    # The C library is for other programs: Python never loads it.
    loaded = [elf for file, elf in binaries.items() if not file.name.startswith(_C_LIBRARY)]
    named = {*preloaded, *(name for elf in loaded for name in elf.needed)}
    libraries = {name for name in named if _SONAME.fullmatch(name)}
    cuda = _built_with(wheel, binaries[provider], loaded, libraries)
    libraries |= _opened_at_run_time(provider, binaries[provider], cuda.major, libraries)
    cudnn = _version_of("cudnn", libraries)
    if cudnn is None:
        raise _UnusableError("does not use cuDNN, so it cannot run convolutions on a GPU")
    has_tensorrt = any(file.name == _TENSORRT_PROVIDER for file in binaries)
    tensorrt = _version_of("nvinfer", named) if has_tensorrt else None
    modules = (file for file in binaries if file.name.startswith(_PYTHON_MODULE))
    numpy = numpy_major(b"".join(file.read_bytes() for file in modules))

    folders = (folder for elf in loaded if not elf.runpath for folder in elf.rpath)
    return OrtBuild(
        version=version,
        arch=arch,
        files=(WheelFile(path.name, sha256_file(path), path.stat().st_size),),
        cuda=cuda,
        cudnn_major=cudnn.major,
        tensorrt_major=tensorrt.major if tensorrt else None,
        libraries=tuple(sorted(libraries)),
        rpath=tuple(sorted({folder for folder in folders if folder.startswith("/")})),
        sass=sass,
        ptx=ptx,
        glibc=max(Version(elf.glibc) for elf in binaries.values()),
        glibcxx=max(Version(elf.glibcxx) for elf in binaries.values()),
        exec_stack=any(elf.exec_stack for elf in loaded),
        c_library=len(loaded) < len(binaries),
        requires=_requirements(wheel),
        unpacked_size=sum(member.file_size for member in wheel.infolist()),
        unusual_numpy=None if numpy == usual_numpy(version) else numpy,
    )


def _unpack_binaries(wheel: zipfile.ZipFile, folder: Path) -> dict[Path, Elf]:
    """Unpack the wheel's shared libraries into a folder, and read their ELF headers."""
    binaries = {}
    for member in wheel.infolist():
        target = folder / Path(member.filename).name
        if re.search(r"\.so(\.\d+)*$", member.filename):
            with wheel.open(member) as packed, open(target, "wb") as unpacked:
                shutil.copyfileobj(packed, unpacked, 1 << 20)
            try:
                binaries[target] = read_elf(str(target))
            except ValueError as problem:
                reason = f"is damaged: {target.name} is not a readable ELF file: {problem}"
                raise _UnusableError(reason) from None
    return binaries


def _cuda_provider(binaries: dict[Path, Elf]) -> Path:
    for file in binaries:
        if file.name == _CUDA_PROVIDER:
            return file
    for file, elf in binaries.items():  # before 1.8 the provider was a part of the Python module
        if file.name.startswith(_PYTHON_MODULE) and (elf.sass or elf.ptx):
            return file
    raise _UnusableError("has no CUDA provider for Linux: it is CPU-only, or for another system")


def _text(wheel: zipfile.ZipFile, ending: str) -> str:
    """Return the joined text of the files whose paths end in this regular expression."""
    names = [name for name in wheel.namelist() if re.search(f"{ending}$", name)]
    return "\n".join(wheel.read(name).decode(errors="replace") for name in names)


def _version_of(stem: str, sonames: Iterable[str]) -> Version | None:
    """Return the highest version among one library's sonames, or None if there is none.

    >>> _version_of("cudnn", ["libcudnn.so.9", "libcublas.so.12"])
    <Version('9')>
    """
    matches = (re.fullmatch(rf"lib{stem}\.so\.(\d+(?:\.\d+)*)", name) for name in sonames)
    return max((Version(match[1]) for match in matches if match), default=None)


def _built_with(
    wheel: zipfile.ZipFile, provider: Elf, loaded: list[Elf], libraries: set[str]
) -> Version:
    """Work out the wheel's CUDA. Its sonames give the major, and the best other clue the minor."""
    linked = _version_of("cudart", libraries) or _version_of("cublas", libraries)
    info = _text(wheel, r"/(build_and_package_info|version_info)\.py")
    clues = re.findall(r"cuda_version\s*=\s*[\"'](\d+\.\d+)", info)
    if linked and linked.minor:  # up to 10.2 the soname held the minor
        clues.append(f"{linked.major}.{linked.minor}")
    for elf in loaded:
        clues += re.findall(r"/cuda-(\d+\.\d+)", ":".join(elf.rpath + elf.runpath))
    if provider.ptx_isa:
        clues.append(cuda_of_ptx(provider.ptx_isa))
    if linked:
        clues.append(f"{linked.major}.0")
    for clue in map(Version, clues):
        if linked is None or clue.major == linked.major:
            return clue
    raise _UnusableError("does not show which CUDA it was built with")


def _opened_at_run_time(provider: Path, elf: Elf, cuda_major: int, linked: set[str]) -> set[str]:
    """Find the libraries that the provider names but does not link, such as cuDNN from 1.28.

    On x86_64 the compiler builds a short string from two overlapping 8-byte operands, so a name
    also counts when its first and last 8 bytes are both there.
    """
    start, end = elf.fatbin
    with open(provider, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        host_code = data[:start] + data[end:]
    found = set()
    for match in re.finditer(rb"\.so\.\d+(?:\.\d+)*", host_code):
        before = host_code[max(match.start() - 16, 0) : match.start()]
        for stem in (*nvidia.BY_STEM, "libcudnn"):
            name = stem.encode() + match[0]
            ending = before + match[0]
            # A long version leaves too little of the stem in the last 8 bytes to tell by.
            in_halves = len(match[0]) <= 6 and ending.endswith(name[-8:])
            if ending.endswith(name) or (in_halves and name[:8] in host_code):
                found.add((stem, name.decode()))
    # cuDNN's front end lists the names of every CUDA major that it knows, and tries each.
    numbered = {library.stem for library in nvidia.LIBRARIES if library.numbered_as_cuda}
    return {
        name
        for stem, name in found
        if stem not in map(nvidia.stem, linked)
        and (stem not in numbered or name.split(".")[2] == str(cuda_major))
    }


def _requirements(wheel: zipfile.ZipFile) -> tuple[str, ...]:
    lines = requires_dist(wheel)
    if lines is None:
        raise _UnusableError("is not a valid wheel: it has no METADATA")
    requirements = map(Requirement, lines)
    return tuple(str(one) for one in requirements if not re.search(r"\bextra\b", str(one.marker)))
