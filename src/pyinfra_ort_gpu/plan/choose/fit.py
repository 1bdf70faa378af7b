"""Whether one wheel fits one host, and with which Python, CUDA and cuDNN."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from packaging.version import Version

from ...build.candidates import build_blockers
from ...catalog.cuda import defects, driver_floor, gpu_family, ptx_driver
from ...model.findings import Finding, warning
from ...model.stack import CudaChoice, CudnnChoice, PythonChoice, Spec
from ...model.wheels import OrtBuild, Wheel, wheel_python
from ...support.tags import wheel_glibc
from .cuda import choose_cuda
from .cudnn import choose_cudnn
from .demands import package_conflicts
from .extras import choose_c_api, choose_tensorrt
from .kernels import architecture, code_for, kernels_for
from .model import Blocker, Fit, Kernels, StackRequest
from .pythons import admits

_PYTHONS = [Version(f"3.{minor}") for minor in range(21)]
_NO_EXEC_STACK = Version("2.41")  # from here, dlopen refuses a library that asks for one


def fit_wheel(
    request: StackRequest, wheel: Wheel, pythons: list[PythonChoice]
) -> Fit | list[Blocker]:
    """Return the stack that a wheel would give on the host, or every reason why it cannot.

    `pythons` are the interpreters to choose from, the best first.
    """
    if wheel.recipe and not wheel.measured:  # it has yet to be built
        unbuildable = list(build_blockers(request, wheel))
        if unbuildable:
            return unbuildable
    offered = wheel.build.by_python
    python = python_for(wheel, pythons)
    build = offered[python.version if python else wheel_python(wheel.build.files[0].filename)]
    kept = request.kept if request.kept and same_release(request.kept.wheel, wheel) else None

    blockers = list(_system_blockers(request, build))
    code = ("code", build.sass, build.ptx, build.cuda)
    blockers += request.recall(code, lambda: list(_gpu_blockers(request, build)))
    if not python:
        blockers.append(_no_python(request, sorted(filter(None, offered))))
    c_api = choose_c_api(request, wheel)
    tensorrt = choose_tensorrt(request, build, kept)
    blockers += [extra for extra in (c_api, tensorrt) if isinstance(extra, Blocker)]
    needs = ("libraries", build.cuda, build.cudnn_major, build.libraries, bool(kept))
    libraries = request.recall(needs, lambda: _libraries(request, build, kept))
    if isinstance(libraries, list):
        lacks_code = any(blocker.code == "no-kernel-image" for blocker in blockers)
        return blockers + [b for b in libraries if not lacks_code or b.code != "no-kernel-image"]
    if blockers or not python or isinstance(c_api, Blocker) or isinstance(tensorrt, Blocker):
        return blockers
    cuda, cudnn, notes = libraries
    spec = Spec(
        replace(wheel, build=build),
        python,
        cuda,
        cudnn,
        request.inputs.application.digest,
        request.settings.system_site_packages,
        c_api,
        tensorrt,
        request.inputs.application.pins,
        request.inputs.application.own_code,
    )
    return Fit(spec, _kernels(request, build), notes, tuple(_warnings(spec)))


def python_for(wheel: Wheel, pythons: list[PythonChoice]) -> PythonChoice | None:
    """Return the first of the Pythons for which the wheel has a file."""
    return next((python for python in pythons if python.version in wheel.build.by_python), None)


def _libraries(
    request: StackRequest, build: OrtBuild, kept: Spec | None
) -> tuple[CudaChoice, CudnnChoice, tuple[str, ...]] | list[Blocker]:
    """Choose CUDA and cuDNN, with notes on why any source was skipped, or return the blockers."""
    if not cuda_allowed(request, build):
        found = f"ort_cuda is {request.settings.cuda}"
        return [Blocker("no-wheel", "need", f"CUDA {build.cuda.major}", found=found)]
    unserved = _unsupported_gpu(request, build)
    if unserved:
        on_jetson = choose_cuda(request, build, None) if request.jetpack else None
        return [unserved, on_jetson] if isinstance(on_jetson, Blocker) else [unserved]
    unshared = package_conflicts(request, build)
    if unshared:
        return unshared
    chosen = choose_cuda(request, build, kept.cuda if kept else None)
    if isinstance(chosen, Blocker):
        return [chosen]
    cuda, notes = chosen
    kind = ("cudnn", build.cuda.major, build.cudnn_major, cuda.source, bool(kept))
    had = kept.cudnn if kept else None
    cudnn = request.recall(kind, lambda: choose_cudnn(request, build, cuda.source, had))
    return [cudnn] if isinstance(cudnn, Blocker) else (cuda, cudnn, tuple(notes))


def same_release(one: Wheel, other: Wheel) -> bool:
    """Say whether two wheels are the same release, for the same CUDA, from the same source."""
    return (one.build.version, one.build.cuda, one.source) == (
        other.build.version,
        other.build.cuda,
        other.source,
    )


def _system_blockers(request: StackRequest, build: OrtBuild) -> Iterator[Blocker]:
    """Check the architecture, glibc, libstdc++ and known defects of a build against the host."""
    host = request.host
    glibc = max(build.glibc, wheel_glibc(build.files[0].filename))
    if build.arch != host.arch:
        remedy = f"Use a wheel for {host.arch}."
        yield Blocker("no-wheel", "need", f"an {build.arch} host", remedy, f"this is {host.arch}")
    if host.glibc and host.glibc < glibc:
        remedy = "Upgrade the distribution, or use an older release."
        yield Blocker(
            "glibc-too-old", "need", f"glibc {glibc}", remedy, f"the host has {host.glibc}"
        )
    elif host.glibcxx and host.glibcxx < build.glibcxx:
        found = (
            f"the host's supports only up to {host.glibcxx}"
            if host.glibcxx.major
            else "the host has none"
        )
        what = f"a libstdc++ with GLIBCXX_{build.glibcxx}"
        yield Blocker("libstdcxx-too-old", "need", what, "Install or upgrade libstdc++.", found)
    if build.exec_stack and host.glibc and host.glibc >= _NO_EXEC_STACK:
        found = f"glibc {host.glibc} refuses that"
        yield Blocker("exec-stack", "need", "an executable stack", "Use 1.17 or later.", found)
    for defect in defects(build):
        if not defect.constraint and not request.allow_defects and not _installed(request, build):
            yield Blocker("wheel-defect", "have", "a defect", "Use another release.", defect.reason)


def _installed(request: StackRequest, build: OrtBuild) -> bool:
    return bool(request.kept and request.kept.wheel.build.version == build.version)


def _gpu_blockers(request: StackRequest, build: OrtBuild) -> Iterator[Blocker]:
    """Check that the build has code for every GPU, and that the driver can run it."""
    target = request.target
    tegra = request.host.jetson is not None
    unsupported = [c for c in target.capabilities if not code_for(build.sass, build.ptx, c, tegra)]
    if unsupported:
        named = ", ".join(f"{cc} (sm_{architecture(cc)})" for cc in unsupported)
        remedy = "Use a release that has it, or leave that GPU out of ort_gpus."
        yield Blocker("no-kernel-image", "lack", f"code for compute capability {named}", remedy)
    if not target.driver:
        return
    found = f"the host has {target.driver}"
    floor = driver_floor(build.cuda.major)
    if floor and Version(target.driver) < Version(floor):
        what = f"driver {floor} for CUDA {build.cuda.major}"
        yield Blocker(
            "driver-too-old", "need", what, f"Upgrade the driver to {floor} or later.", found
        )
    elif not unsupported and _kernels(request, build) == "jit":
        needed = ptx_driver(build.cuda)
        if Version(target.driver) < Version(needed):
            what = f"driver {needed} to compile CUDA {build.cuda} PTX for this GPU"
            yield Blocker(
                "ptx-too-new", "need", what, f"Upgrade the driver to {needed} or later.", found
            )


def _kernels(request: StackRequest, build: OrtBuild) -> Kernels:
    return kernels_for(build, request.target.capabilities, request.host.jetson is not None)


@cache
def _minors(cuda_major: int) -> list[Version]:
    return [Version(f"{cuda_major}.{number}") for number in range(10)]


def cuda_allowed(request: StackRequest, build: OrtBuild) -> bool:
    """Say whether `ort_cuda` allows any minor of the build's CUDA major."""
    wanted = request.settings.cuda
    return not wanted or any(map(wanted.allows, _minors(build.cuda.major)))


def _unsupported_gpu(request: StackRequest, build: OrtBuild) -> Blocker | None:
    """Return a blocker if no release of the build's CUDA major supports one of the GPUs."""
    for capability in request.target.capabilities:
        family = gpu_family(capability)
        if not family.cuda.allows(build.cuda) and not any(
            map(family.cuda.allows, _minors(build.cuda.major))
        ):
            return Blocker(
                "no-kernel-image",
                "need",
                f"CUDA {build.cuda.major}",
                f"Use a release for CUDA {family.cuda}.",
                f"its libraries have no code for {family.name} GPUs",
            )
    return None


def _no_python(request: StackRequest, offered: list[Version]) -> Blocker:
    """Return the blocker for a wheel that has files only for the `offered` Pythons."""
    wanted = request.settings.python
    host = request.host
    have = sorted(
        {p.version for p in host.pythons if not isinstance(wanted, str) or p.asked == wanted}
    )
    required = request.inputs.application.python
    chosen = request.inputs.packages.python
    if not isinstance(wanted, str) and (wanted or required):
        asked = [each for each in _PYTHONS if admits(required, each) and wanted.allows(each)]
    else:
        asked = [chosen] if chosen else have
    what = _pythons_in_words(offered, asked)
    if required:
        found = f"the project asks for Python {required}"
        found += f", and ort_python is {wanted}" if wanted else ""
        remedy = "Make ort_python, the project's Python and any pin of ONNX Runtime agree."
        return Blocker("python-unavailable", "need", what, remedy, found)
    if wanted:
        return Blocker("no-wheel", "need", what, found=f"ort_python is {wanted}")
    if chosen:
        return Blocker("no-wheel", "need", what, found=f"the application uses Python {chosen}")
    remedy = "Name one in ort_python; a standalone one is fetched if the host lacks it."
    found = f"the host has {', '.join(map(str, have)) or 'none'}"
    return Blocker("python-unavailable", "need", what, remedy, found)


def _pythons_in_words(offered: list[Version], asked: list[Version]) -> str:
    """Name the offered Pythons, by their nearer end if all that were asked for lie beyond it."""
    if not offered:
        return "a free-threaded Python"
    if len(offered) == 1:
        return f"Python {offered[0]}"
    if asked and asked[0] > offered[-1]:
        return f"Python {offered[-1]} or older"
    if asked and asked[-1] < offered[0]:
        return f"Python {offered[0]} or newer"
    return f"Python {', '.join(map(str, offered[:-1]))} or {offered[-1]}"


def _warnings(spec: Spec) -> Iterator[Finding]:
    build = spec.wheel.build
    if spec.cuda.version < build.cuda:
        yield warning(
            "cuda-older",
            f"ORT {build.version} was built with CUDA {build.cuda}, "
            f"but this stack has the older {spec.cuda.version}.",
            f"If it misbehaves, give it CUDA {build.cuda} or later.",
        )
    for defect in defects(build):
        if not defect.constraint:
            message = f"ORT {build.version} has a defect: {defect.reason}."
            yield warning("wheel-defect", message, "Prefer another release.")
