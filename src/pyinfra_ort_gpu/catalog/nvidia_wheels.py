"""Chooses NVIDIA's wheels, and writes the requirements that install them.

The resolver, the package planner, `ort-gpu doctor` and the advice of `ort-gpu explain` all ask
here. `model/nvidia.py` has the table of which wheel holds which library.

Each CUDA library is a wheel of its own. NVIDIA's `cuda-toolkit` wheel holds no code: it has an
extra for each library, and pins them all to one CUDA release. So an environment can have only one
version of `cuda-toolkit`, though it can have the libraries of two CUDA majors.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..model import nvidia
from ..model.stack import CudaChoice, CudnnChoice
from ..model.wheels import Catalog, NvidiaRelease
from ..support.versions import minor
from .cuda import cudnn_objection

TOOLKIT = "cuda-toolkit"


def cuda_releases(
    catalog: Catalog, arch: str, glibc: Version | None = None, built_with: Version | None = None
) -> list[Version]:
    """List the CUDA releases whose wheels install on a host, the best choice first.

    The best is the oldest that is not older than `built_with`, the CUDA minor that ONNX Runtime
    was built with. A `glibc` of None rules out no release.
    """
    releases = [each.version for each in catalog.cuda if _installs(each, arch, glibc)]
    return [version for version in releases if not built_with or minor(version) >= built_with]


def cudnn_releases(
    catalog: Catalog, cuda_major: int, arch: str, glibc: Version | None
) -> list[Version]:
    """List the cuDNN releases for a CUDA major whose wheels install on a host, the newest first."""
    return [
        release.version
        for release in reversed(catalog.cudnn)
        if release.cuda_major == cuda_major and _installs(release, arch, glibc)
    ]


def _installs(release: NvidiaRelease, arch: str, glibc: Version | None) -> bool:
    return release.arch == arch and (not glibc or release.glibc <= glibc)


def why_cudnn_fails(cudnn: Version, capabilities: Iterable[Version]) -> str | None:
    """Say why a cuDNN release fails on one of these GPUs, or return None if it runs on them all."""
    reasons = (cudnn_objection(cudnn, capability) for capability in capabilities)
    return next(filter(None, reasons), None)


def best_cudnn(
    releases: Iterable[Version], cudnn_major: int, capabilities: Collection[Version]
) -> Version | None:
    """Return the first of the releases that is of this major and runs on all these GPUs."""
    for version in releases:
        if version.major == cudnn_major and not why_cudnn_fails(version, capabilities):
            return version
    return None


def exact_pins(specifiers: Iterable[SpecifierSet]) -> list[Version]:
    """List the versions that the specifiers pin exactly, the newest first.

    >>> exact_pins([SpecifierSet("==9.1.0.70"), SpecifierSet("==9.*")])
    [<Version('9.1.0.70')>]
    """
    clauses = [clause for specifier in specifiers for clause in specifier]
    exact = [clause for clause in clauses if re.fullmatch(r"==[\d.]*\d", str(clause))]
    return sorted((Version(clause.version) for clause in exact), reverse=True)


def cuda_projects(cuda_major: int) -> tuple[str, ...]:
    """Return the names of the CUDA wheels that every stack of this major needs."""
    return tuple(library.wheel(cuda_major) for library in nvidia.core_components(cuda_major))


def toolkit_requirement(libraries: Iterable[nvidia.Library], specifier: str) -> str:
    """Write the requirement that installs these libraries from one CUDA release.

    >>> toolkit_requirement([nvidia.BLAS, nvidia.BLAS_LT, nvidia.FFT], "==12.8.*")
    'cuda-toolkit[cublas,cufft]==12.8.*'
    """
    extras = dict.fromkeys(library.extra for library in libraries)
    return f"{TOOLKIT}[{','.join(extras)}]{specifier}"


def cudnn_requirement(cuda_major: int, version: Version | str) -> str:
    """Write the requirement for a cuDNN release, or for a pattern of releases.

    >>> cudnn_requirement(12, "9.*")
    'nvidia-cudnn-cu12==9.*'
    """
    return f"{nvidia.cudnn_wheel(cuda_major)}=={version}"


class StackWheels(NamedTuple):
    """What a stack asks of the installer."""

    requirements: list[str]
    excluded: list[str]  # wheels to leave out even if another package requires them


def for_stack(
    cuda: CudaChoice, cudnn: CudnnChoice, required: Collection[str] | None, pinned: Collection[str]
) -> StackWheels:
    """Choose NVIDIA's wheels for a new stack, given the resolver's choice of CUDA and cuDNN.

    `required` names the NVIDIA wheels that the application's packages depend on, if those decide
    the CUDA release, as torch's do. Otherwise it is None, and `pinned` names the wheels whose
    versions the application pins.
    """
    major = cuda.version.major
    same_minor = f"=={cuda.version}.*"
    used = [nvidia.BY_STEM[nvidia.stem(soname)] for soname in cuda.libraries]
    further = [library for library in used if library not in nvidia.CORE]
    requirements: list[str] = []
    excluded: set[str] = set()
    if cuda.source != "wheels":
        excluded = {*cuda_projects(major), TOOLKIT}  # cuDNN's wheel depends on them
        if cuda.source == "packages" and nvidia.RTC in used:
            # Kernels that are compiled at run time include the headers in this wheel.
            requirements.append(nvidia.RUNTIME.wheel(major) + same_minor)
            excluded.remove(nvidia.RUNTIME.wheel(major))
    elif required is not None:
        requirements += cuda_projects(major)  # the application's packages pin their versions
        missing = [library for library in further if library.wheel(major) not in required]
        if missing:
            requirements.append(toolkit_requirement(missing, same_minor))
    else:
        libraries = [*nvidia.core_components(major), *further]
        unpinned = [library for library in libraries if library.wheel(major) not in pinned]
        requirements.append(toolkit_requirement(unpinned, f"=={cuda.release or cuda.version}.*"))
        if major >= 12:  # some releases of cuda-toolkit let this one float to a later minor
            requirements.append(nvidia.JIT_LINK.wheel(major) + same_minor)
    if not cudnn.folder:
        requirements.append(cudnn_requirement(major, cudnn.version))
    return StackWheels(requirements, sorted(excluded))


def for_environment(
    libraries: Sequence[nvidia.Library],
    cuda_major: int,
    pins: Mapping[str, SpecifierSet],
    cuda_minor: Version | None,
) -> list[str]:
    """Write the requirements that add libraries to an environment without breaking its pins.

    `pins` has the versions that installed packages require, by wheel. Where none of them matters,
    the libraries come from `cuda_minor`. With None, each is pinned only by its soname's number.

    >>> for_environment([nvidia.FFT], 12, {}, Version("12.8"))
    ['cuda-toolkit[cufft]==12.8.*']
    >>> for_environment([nvidia.FFT], 12, {"cuda-toolkit": SpecifierSet("==13.0.2")}, None)
    ['nvidia-cufft-cu12==11.*']
    """
    if any(clause.version.startswith(f"{cuda_major}.") for clause in pins.get(TOOLKIT, ())):
        return [toolkit_requirement(libraries, str(pins[TOOLKIT]))]
    wheels = [library.wheel(cuda_major) for library in libraries]
    if cuda_minor and not any(name in pins for name in (TOOLKIT, *wheels)):
        return [toolkit_requirement(libraries, f"=={cuda_minor}.*")]
    requirements = []
    for library, wheel in zip(libraries, wheels, strict=True):
        number = library.soname(cuda_major).split(".")[2]
        requirements.append(f"{wheel}{pins.get(wheel, f'=={number}.*')}")
    return requirements


def for_advice(libraries: Sequence[nvidia.Library], cuda_major: int) -> list[str]:
    """Write the requirements that add libraries to an environment whose packages are unknown.

    Up to CUDA 12 they have no versions, so that the copies which torch has pinned stay. From 13
    on, a wheel's name no longer says which CUDA it is for.

    >>> for_advice([nvidia.BLAS], 12), for_advice([nvidia.BLAS], 13)
    (['nvidia-cublas-cu12'], ['cuda-toolkit[cublas]==13.*'])
    """
    if cuda_major < 13:
        return [library.wheel(cuda_major) for library in libraries]
    return [toolkit_requirement(libraries, f"=={cuda_major}.*")]
