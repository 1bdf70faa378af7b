"""Reads what the application's resolved packages need of CUDA."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..catalog.measure.uses import wheel_uses
from ..catalog.uses import read_requirements
from ..model import nvidia
from ..model.stack import Artifact
from ..model.wheels import Uses
from ..support.once import once
from ..support.versions import Wanted, minor
from .choose.model import GpuPackage, NvidiaDependencies
from .packages.compile import Question, address, pin

ORT = "onnxruntime-gpu"
_PROJECTS = "|".join(each.project for each in nvidia.LIBRARIES if each != nvidia.JIT_LINK)
_LIBRARY = re.compile(rf"nvidia-(?:{_PROJECTS}|cudnn)(?:-cu(\d+))?")


def is_nvidia_library(name: str) -> bool:
    """Say whether a package is NVIDIA's wheel of a library that ties a stack to one CUDA."""
    return bool(_LIBRARY.fullmatch(name))


def cuda_majors(names: Iterable[str]) -> set[int]:
    """Return the majors of CUDA that these packages belong to. CUDA 13's names have no suffix.

    >>> sorted(cuda_majors(["nvidia-cublas-cu12", "nvidia-cublas", "numpy"]))
    [12, 13]
    """
    matches = map(_LIBRARY.fullmatch, names)
    return {int(match[1] or 13) for match in matches if match}


def nvidia_dependencies(versions: dict[str, Version], query: Question) -> NvidiaDependencies | None:
    """Describe NVIDIA's wheels among the `versions` that uv chose for `query`, if there are any."""
    major = max(cuda_majors(versions), default=0)
    if not major:
        return None
    names = frozenset(filter(is_nvidia_library, versions))
    pins: list[tuple[str, Wanted]] = []
    for line in read_requirements((*query.requirements, *query.constraints)):
        name = canonicalize_name(line.name)
        if name in names and line.specifier and versions[name] in line.specifier:
            pins.append((name, Wanted(str(line.specifier))))
    runtime = versions.get(nvidia.RUNTIME.wheel(major))
    return NvidiaDependencies(
        by=f"torch {versions['torch']}" if "torch" in versions else "a requirement",
        major=major,
        cuda=minor(runtime) if runtime else None,
        cudnn=versions.get(nvidia.cudnn_wheel(major)) if runtime else None,
        wheels=names,
        pins=tuple(pins),
    )


@once
def gpu_packages(query: Question) -> tuple[GpuPackage, ...]:
    """Read the wheels that uv chooses for a query, and return those that use the GPU.

    Source packages, which the host compiles itself, cannot be read.
    """

    def read(file: Artifact) -> GpuPackage:
        return GpuPackage(file.name, file.version, wheel_uses(file, address(file, query)))

    wheels = [file for file in pin(query) if file.filename.endswith(".whl") and file.name != ORT]
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(copy_context().run, read, file) for file in wheels]
        packages = [job.result() for job in jobs]
    return tuple(package for package in packages if package.uses != Uses())
