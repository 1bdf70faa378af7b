"""What the GPU code in the application's packages needs of a stack, the GPUs and the driver."""

from collections.abc import Sequence

from packaging.version import Version

from ...catalog.cuda import driver_floor, ptx_driver
from ...model import nvidia
from ...model.findings import Finding, error, info, warning
from ...model.wheels import OrtBuild
from .kernels import architecture, code_for
from .model import Blocker, GpuPackage, StackRequest, Target


def package_conflicts(request: StackRequest, build: OrtBuild) -> list[Blocker]:
    """Return a blocker for each package that uses another CUDA or cuDNN major than this build."""
    blockers = []
    for package in request.inputs.packages.gpu_packages or ():
        parts = (
            ("CUDA", build.cuda.major, package.uses.majors),
            ("cuDNN", build.cudnn_major, package.uses.cudnn),
        )
        for part, ours, theirs in parts:
            if theirs and ours not in theirs:
                found = f"{package} uses {part} {' or '.join(map(str, theirs))}"
                remedy = (
                    f"Require a build of {package.name} for {part} {ours}, "
                    "or give it a stack of its own."
                )
                what = f"{part} {ours}"
                blockers.append(Blocker("cuda-unavailable", "need", what, remedy, found, True))
    return blockers


def used_libraries(request: StackRequest, major: int) -> tuple[str, ...]:
    """Return the sonames that the application uses, besides those that ONNX Runtime links.

    Until its wheels are read, they are those of a stack that was made for the same requirements.
    """
    if request.inputs.packages.gpu_packages is None:
        kept = request.kept
        digest = request.inputs.application.digest
        same = kept and (kept.application, kept.cuda.version.major) == (digest, major)
        return kept.cuda.libraries if kept and same else ()
    stems = {
        stem for package in request.inputs.packages.gpu_packages for stem in package.uses.libraries
    }
    if nvidia.SOLVER.stem in stems:
        stems.add(nvidia.SPARSE.stem)  # cuSOLVER links it
    if major < 12:  # CUDA 11 has no nvJitLink or nvFatbin, and CUPTI's soname varies by minor
        stems -= {nvidia.JIT_LINK.stem, nvidia.FATBIN.stem, nvidia.PROFILER.stem}
    sonames = {nvidia.BY_STEM[stem].soname(major) for stem in stems}
    return tuple(sorted(sonames - {*nvidia.cuda_libraries(major)}))


def own_runtime(package: str, providers: Sequence[str]) -> Finding:
    """Say what a package's own copy of ONNX Runtime can run on."""
    message = f"{package} carries its own copy of ONNX Runtime, and does not use onnxruntime-gpu."
    others = ", ".join(name for name in providers if name != "cpu")
    if "cuda" in providers:
        message += f" That copy has providers for the GPU ({others}), which no built-in check runs."
        return info("own-runtime", message, "Prove it with ort_check, or `ort-gpu doctor --check`.")
    if others:
        message += f" That copy has no CUDA provider. Besides the CPU's, it has only: {others}."
    else:
        message += " That copy can run only on the CPU."
    remedy = "If its models need the GPU, install a build of the package that was made for CUDA."
    return warning("own-runtime", message, remedy)


def check_gpu_code(package: GpuPackage, target: Target) -> Finding | None:
    """Return a finding if a package's own GPU code cannot run on the host's GPUs or driver.

    A package that uses none of the stack's libraries usually works on the CPU too, so its finding
    is only a warning.
    """
    uses = package.uses
    report = error if uses.majors else warning
    kinds = {cc: code_for(uses.sass, uses.ptx, cc) for cc in target.capabilities}
    unsupported = [cc for cc in kinds if not kinds[cc]]
    if (uses.sass or uses.ptx) and unsupported:
        named = ", ".join(f"{cc} (sm_{architecture(cc)})" for cc in unsupported)
        remedy = (
            f"Allow a release of {package.name} that has it, or leave that GPU out of ort_gpus."
        )
        message = f"{package} has no code for compute capability {named}."
        return report("no-kernel-image", message, remedy)
    if not target.driver or not uses.built_with:
        return None
    cuda = Version(uses.built_with)
    floors = {
        "driver-too-old": None if uses.majors else driver_floor(cuda.major),
        "ptx-too-new": ptx_driver(cuda) if "jit" in kinds.values() else None,
    }
    for code, floor in floors.items():
        if floor and Version(target.driver) < Version(floor):
            message = (
                f"{package} needs driver {floor} to run its CUDA {cuda} code on this GPU, "
                f"and the host has {target.driver}."
            )
            return report(code, message, f"Upgrade the driver, or allow an older {package.name}.")
    return None
