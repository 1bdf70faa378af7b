"""Reads what the application's resolved packages need of CUDA."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..catalog.measure.uses import wheel_uses
from ..catalog.uses import read_requirements
from ..model import nvidia
from ..model.stack import Artifact
from ..model.wheels import Uses
from ..support.once import once
from ..support.progress import step
from ..support.versions import Wanted, minor
from .choose.model import GpuPackage, NvidiaDependencies
from .packages.pin import pin
from .packages.query import PackageQuery

ORT = "onnxruntime-gpu"
_PROJECTS = "|".join(each.project for each in nvidia.LIBRARIES if each != nvidia.JIT_LINK)
_LIBRARY = re.compile(rf"nvidia-(?:{_PROJECTS}|cudnn)(?:-cu(\d+))?")
_WITHOUT_SUFFIX = {
    f"nvidia-{each.project}": each for each in nvidia.LIBRARIES if each != nvidia.JIT_LINK
}


def is_nvidia_library(name: str) -> bool:
    """Say whether a package is NVIDIA's wheel of a library that ties a stack to one CUDA."""
    return bool(_LIBRARY.fullmatch(name))


def cuda_majors(versions: Mapping[str, Version]) -> set[int]:
    """Return the majors of CUDA that the packages with these versions belong to.

    Most of NVIDIA's wheels say it in their name. Those of CUDA 13 do not, and neither do some that
    are years older, so their version decides.

    >>> cuda_majors({"nvidia-cublas-cu12": Version("12.8"), "nvidia-cufft": Version("12.0")})
    {12, 13}
    >>> cuda_majors({"nvidia-cublas": Version("11.5"), "nvidia-cudnn": Version("8.2")})
    {11}
    >>> cuda_majors({"nvidia-cublas": Version("0.0.1.dev5"), "numpy": Version("2.2")})
    set()
    """
    majors = set()
    for name, version in versions.items():
        match = _LIBRARY.fullmatch(name)
        if match and match[1]:
            majors.add(int(match[1]))
        elif name in _WITHOUT_SUFFIX:
            possible = _WITHOUT_SUFFIX[name].majors(str(version))
            majors.update(major for major in possible[-1:] if major >= min(nvidia.MAJORS))
    return majors


def nvidia_dependencies(
    versions: dict[str, Version], query: PackageQuery
) -> NvidiaDependencies | None:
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


def gpu_packages(query: PackageQuery) -> tuple[GpuPackage, ...]:
    """Return the packages that use the GPU, among those that uv chooses for a query."""
    return tuple(each for each in _read_wheels(query) if replace(each.uses, own_ort=()) != Uses())


def with_own_runtime(query: PackageQuery) -> list[GpuPackage]:
    """Return the query's packages that carry their own copy of ONNX Runtime."""
    return [each for each in _read_wheels(query) if each.uses.own_ort]


@once
def _read_wheels(query: PackageQuery) -> tuple[GpuPackage, ...]:
    """Read the binaries of every wheel that uv chooses for a query.

    Source packages, which the host compiles itself, cannot be read.
    """

    def read(file: Artifact) -> GpuPackage:
        return GpuPackage(file.name, file.version, wheel_uses(file, query.with_login(file.url)))

    wheels = [file for file in pin(query) if file.filename.endswith(".whl") and file.name != ORT]
    reading = step("reading what the packages need", total=len(wheels), unit="wheels")
    with reading as counter, ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(copy_context().run, read, file) for file in wheels]
        counter.measure = lambda: sum(job.done() for job in jobs)
        return tuple(job.result() for job in jobs)
