"""Readers of the settings for builds, the C API and TensorRT."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ..support.text import read_text
from ..support.versions import find_version
from . import values

_MAIN_HEADER = "onnxruntime_c_api.h"
# From the top of an unpacked archive, an installed prefix, and a source tree.
_HEADER_FOLDERS = (".", "include", "include/onnxruntime", "include/onnxruntime/core/session")


@dataclass(frozen=True)
class BuildSource:
    """The value of `ort_build_source`: where ONNX Runtime's source code is."""

    location: str  # a git URL, or a folder on the controller
    version: Version | None = None  # the release in a folder; a git repository has them all


@dataclass(frozen=True)
class Headers:
    """A folder of ONNX Runtime's C headers on the controller, which `ort_c_api` names."""

    folder: Path
    api: int  # ORT_API_VERSION, which is the minor of their release
    digest: str

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.rglob("*.h"))


def build_source(value: object, start: Path) -> BuildSource:
    """Read `ort_build_source`: a git URL, or a source folder relative to `start`."""
    if "://" in values.text(value):
        return BuildSource(values.url(value))
    folder = values.controller_folder(value, start)
    try:
        version = find_version(read_text(folder / "VERSION_NUMBER"))
    except OSError:
        version = None
    if not version or not (folder / "tools/ci_build/build.py").is_file():
        raise ValueError("a git URL, or a folder with VERSION_NUMBER and tools/ci_build/build.py")
    return BuildSource(str(folder), version)


def build_options(value: object) -> tuple[str, ...]:
    """Read `ort_build_options`: one CMake definition or a list, each as NAME=VALUE."""
    options = [value] if isinstance(value, str) else value
    if not isinstance(options, list | tuple) or not all(
        isinstance(option, str) and re.fullmatch(r"\w+=[^\0\n]*", option) for option in options
    ):
        raise ValueError('CMake definitions, such as ["onnxruntime_QUICK_BUILD=ON"]')
    if any(option.startswith("CMAKE_CUDA_ARCHITECTURES=") for option in options):
        raise ValueError("no CMAKE_CUDA_ARCHITECTURES, which is set from the host's GPUs")
    return tuple(options)


def c_api(value: object, start: Path) -> bool | Headers:
    """Read `ort_c_api`: True, False, or a folder of headers relative to `start`."""
    if isinstance(value, bool):
        return value
    expected = f"True, False, or a folder on the controller that holds {_MAIN_HEADER}"
    try:
        top = values.controller_folder(value, start)
        folder = next(top / f for f in _HEADER_FOLDERS if (top / f / _MAIN_HEADER).is_file())
        api = re.search(r"#define ORT_API_VERSION (\d+)", read_text(folder / _MAIN_HEADER))
        digest = hashlib.sha256()
        for file in Headers(folder, 0, "").files:
            digest.update(bytes(file.relative_to(folder)) + b"\0" + file.read_bytes())
    except (ValueError, OSError, StopIteration):
        raise ValueError(expected) from None
    if not api:
        raise ValueError(f"{expected}; this one defines no ORT_API_VERSION")
    return Headers(folder, int(api[1]), digest.hexdigest())


def tensorrt(value: object) -> bool | str:
    """Read `ort_tensorrt`: True, False, or the start of a version, such as "10.9"."""
    if isinstance(value, bool):
        return value
    # A number could have lost a zero: 10.1 and 10.10 are both releases.
    if not isinstance(value, str | int) or not re.fullmatch(r"\d+(\.\d+){0,2}", str(value)):
        raise ValueError('True, False, or the start of a version in quotes, such as "10.9"')
    return str(value)
