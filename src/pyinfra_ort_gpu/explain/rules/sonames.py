"""A library that the loader cannot find. Its name tells what the program was built for."""

from collections.abc import Mapping

from ...model import nvidia
from ..model import Lookup, Rule
from .common import (
    DOCTOR,
    EXPORT_WHEELS,
    INSTALL_DRIVER,
    NEW_STACK,
    REINSTALL,
)
from .tables import named

_LIBRARIES = {library.stem.lower(): library for library in nvidia.LIBRARIES}
_FIRST_CUDA_IN_WHEELS = 11


def _missing(values: Mapping[str, str]) -> Rule:
    name, _, version = values["library"].lower().removeprefix("lib").partition(".so")
    major = version.strip(".").partition(".")[0]
    if name in ("cuda", "nvidia-ml"):
        return Rule(
            code="driver-not-loaded",
            message="{library} was not found. It comes with the NVIDIA driver, not with CUDA or "
            "any Python package.",
            remedy=f"Install the driver with {INSTALL_DRIVER}, or start the container with "
            "`--gpus all`. Under WSL 2 it is in /usr/lib/wsl/lib.",
        )
    if name.startswith("cudnn_"):
        return named("incomplete")
    if name.startswith("onnxruntime_providers"):
        return Rule(
            code="broken-install",
            message="{library}, a part of ONNX Runtime, was not found beside its main library.",
            remedy=f"Run {REINSTALL}. For C and C++, copy it next to libonnxruntime.so.",
        )
    if name == "cudnn" and major:
        need, remedy = _cudnn(major)
    elif name.startswith(("nvinfer", "nvonnxparser")) and major:
        need = f"the program was built for TensorRT {major}"
        remedy = (
            "Deploy with `--data ort_tensorrt=true`, or leave TensorrtExecutionProvider out of "
            "the session's providers."
        )
    elif library := _LIBRARIES.get(f"lib{name}"):
        need, remedy = _cuda(tuple(map(str, library.majors(version.strip(".")))))
    elif name == "z":
        need = "cuDNN and other libraries need zlib"
        remedy = "Run `sudo apt-get install zlib1g` or `sudo dnf install zlib`."
    else:
        need = "the program or one of its libraries links to it"
        remedy = (
            "Find its package with `apt-file search {library}` or `dnf provides '*/{library}'`."
        )
    return Rule(
        code="library-missing",
        message=f"{{library}} is not installed, or not where the loader looks: {need}.",
        remedy=remedy,
        # A program that lacks TensorRT goes on to CUDA, and may then fail for another reason.
        weak=f"lib{name}" not in (*_LIBRARIES, "libcudnn", "libz"),
    )


def _cuda(majors: tuple[str, ...]) -> tuple[str, str]:
    if not majors:
        return "it is a part of CUDA", f"{DOCTOR} says which CUDA is needed and where to get it."
    need = f"the program was built for CUDA {' or '.join(majors)}, and no other major will do"
    if int(majors[-1]) < _FIRST_CUDA_IN_WHEELS:
        return need, (
            "On JetPack 4 run `sudo apt-get install nvidia-cuda`. Elsewhere move to a release "
            f"that fits the host with {NEW_STACK}."
        )
    extras = ",".join(nvidia.toolkit_extras(_FIRST_CUDA_IN_WHEELS))
    return need, (
        f"For CUDA {majors[-1]} run `python -m pip install 'cuda-toolkit[{extras}]=="
        f"{majors[-1]}.*'` and {EXPORT_WHEELS}. Or deploy a stack that fits with {NEW_STACK}."
    )


def _cudnn(major: str) -> tuple[str, str]:
    need = f"the program was built for cuDNN {major}"
    if major not in ("8", "9"):
        return need, f"Move to a release that fits the host with {NEW_STACK}."
    return need, (
        f"Run `python -m pip install 'nvidia-cudnn-cu12=={major}.*'` (cu11 or cu13 for those "
        f"CUDA majors) and {EXPORT_WHEELS}. On a Jetson use a wheel built for its JetPack."
    )


MISSING = Lookup(
    ("{library}: cannot open shared object file", "{library} => not found"),
    _missing,
)
