"""ONNX Runtime's wheels and NVIDIA's, as the catalogue knows them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal

from packaging.utils import parse_wheel_filename
from packaging.version import Version


@cache
def wheel_python(filename: str) -> Version | None:
    """Return the CPython that a wheel is for, or None for a free-threaded one."""
    for tag in parse_wheel_filename(filename)[3]:
        match = re.fullmatch(r"cp3(\d+)m?", tag.abi)
        if match:
            return Version(f"3.{match[1]}")
    return None


def usual_numpy(release: Version) -> int:
    """Return the NumPy major against which Microsoft built this release."""
    return 1 if release.release < (1, 19) else 2


@dataclass(frozen=True)
class WheelFile:
    """One downloadable file. Its name holds the Python and platform tags."""

    filename: str
    sha256: str
    size: int


@dataclass(frozen=True)
class OrtBuild:
    """One onnxruntime-gpu release for one architecture, as read from its binaries."""

    version: Version
    arch: str  # "x86_64" or "aarch64"
    files: tuple[WheelFile, ...]  # one for each Python; they share the measurements below
    cuda: Version  # the major.minor that it was built with
    cudnn_major: int
    tensorrt_major: int | None  # None: it has no TensorRT provider
    libraries: tuple[str, ...]  # CUDA and cuDNN sonames that it links or opens, without libcuda
    rpath: tuple[str, ...]  # absolute DT_RPATH folders, which outrank LD_LIBRARY_PATH
    sass: tuple[str, ...]  # native GPU code, such as "75", "90a", "100f"
    ptx: tuple[str, ...]  # code that the driver compiles, spelled the same way
    glibc: Version  # the highest symbol version that it asks for
    glibcxx: Version
    exec_stack: bool
    c_library: bool  # whether it ships libonnxruntime.so
    requires: tuple[str, ...]  # Requires-Dist, without the extras
    unpacked_size: int
    # The NumPy major that it was built against, where that is not the usual one for its release.
    # Older manifests and locks do not record it, so comparisons ignore it.
    unusual_numpy: int | None = field(default=None, compare=False)

    @property
    def numpy(self) -> int:
        """The NumPy major against which it was built."""
        return self.unusual_numpy or usual_numpy(self.version)

    @cached_property
    def by_python(self) -> dict[Version | None, OrtBuild]:
        """Maps each Python to this build with only that file. None means a free-threaded one."""
        return {wheel_python(file.filename): replace(self, files=(file,)) for file in self.files}


@dataclass(frozen=True)
class Uses:
    """What one of the application's wheels uses of CUDA, as read from its binaries."""

    majors: tuple[int, ...] = ()  # the CUDA majors that it has a build for; none: any will do
    cudnn: tuple[int, ...] = ()  # the same for cuDNN
    libraries: tuple[str, ...] = ()  # the toolkit's that it links or opens, such as "libcusparse"
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    built_with: str | None = None  # the CUDA version that compiled its GPU code, if known
    own_ort: tuple[str, ...] = ()  # what its own copy of ONNX Runtime runs on, such as "cpu"


@dataclass(frozen=True)
class Recipe:
    """The options with which ONNX Runtime is built from source."""

    architectures: tuple[str, ...]  # such as "75"
    cuda: Version  # nvcc's major.minor
    source: str = ""  # `ort_build_source`, without credentials; empty for the release's tag
    options: tuple[str, ...] = ()  # further CMake definitions
    source_digest: str = ""  # of the files, if `source` is a folder; earlier releases stored none


@dataclass(frozen=True)
class Wheel:
    """An onnxruntime-gpu build and where it comes from."""

    build: OrtBuild
    source: Literal["index", "url", "build"] = "index"
    origin: str = ""  # a file's URL, or the index that lists it; never with credentials
    measured: bool = True  # False while `build` is only declared, and not yet read from the file
    feed: str = ""  # the name of Microsoft's package feed, if it comes from one
    recipe: Recipe | None = None  # how it is compiled, if it is built from source


@dataclass(frozen=True)
class NvidiaRelease:
    """A release of NVIDIA's CUDA libraries or of cuDNN, as wheels for one architecture."""

    project: str  # "cuda-toolkit" or "nvidia-cudnn-cuN"
    version: Version
    cuda_major: int
    arch: str
    glibc: Version  # the oldest on which all its wheels install
    size: int  # of the download; for cuda-toolkit, of all the components that a stack needs


@dataclass(frozen=True)
class Catalog:
    """The known releases of ONNX Runtime, CUDA and cuDNN, each sorted from oldest to newest."""

    ort: tuple[OrtBuild, ...]
    cuda: tuple[NvidiaRelease, ...]
    cudnn: tuple[NvidiaRelease, ...]
