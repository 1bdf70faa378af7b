"""What the application's own binaries ask of a stack, and of the host's GPUs and driver."""

from packaging.version import Version

from ...catalog.cuda import driver_floor, ptx_driver
from ...model import nvidia
from ...model.findings import Finding, error, warning
from ...model.wheels import OrtBuild
from .kernels import architecture, code_for
from .model import Blocker, GpuPackage, StackRequest, Target


def unmet(request: StackRequest, build: OrtBuild) -> list[Blocker]:
    """List the packages that cannot share this build's CUDA and cuDNN."""
    blockers = []
    for demand in request.inputs.packages.gpu_packages or ():
        parts = (
            ("CUDA", build.cuda.major, demand.uses.majors),
            ("cuDNN", build.cudnn_major, demand.uses.cudnn),
        )
        for part, ours, theirs in parts:
            if theirs and ours not in theirs:
                found = f"{demand} uses {part} {' or '.join(map(str, theirs))}"
                remedy = (
                    f"Require a build of {demand.name} for {part} {ours}, "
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
        kept, digest = request.kept, request.inputs.application.digest
        same = kept and (kept.application, kept.cuda.version.major) == (digest, major)
        return kept.cuda.libraries if kept and same else ()
    stems = {
        stem for demand in request.inputs.packages.gpu_packages for stem in demand.uses.libraries
    }
    if nvidia.SOLVER.stem in stems:
        stems.add(nvidia.SPARSE.stem)  # cuSOLVER links it
    if major < 12:  # it lacks the first two, and numbers the third by its minor
        stems -= {nvidia.JIT_LINK.stem, nvidia.FATBIN.stem, nvidia.PROFILER.stem}
    sonames = {nvidia.BY_STEM[stem].soname(major) for stem in stems}
    return tuple(sorted(sonames - {*nvidia.cuda_libraries(major)}))


def objection(demand: GpuPackage, target: Target) -> Finding | None:
    """Say why a package's own GPU code cannot run on the host.

    One that uses none of the stack's libraries usually works on the CPU too, so it only warns.
    """
    uses = demand.uses
    report = error if uses.majors else warning
    kinds = {cc: code_for(uses.sass, uses.ptx, cc) for cc in target.capabilities}
    if (uses.sass or uses.ptx) and (absent := [cc for cc in kinds if not kinds[cc]]):
        named = ", ".join(f"{cc} (sm_{architecture(cc)})" for cc in absent)
        remedy = f"Allow a release of {demand.name} that has it, or leave that GPU out of ort_gpus."
        message = f"{demand} has no code for compute capability {named}."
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
                f"{demand} needs driver {floor} to run its CUDA {cuda} code on this GPU, "
                f"and the host has {target.driver}."
            )
            return report(code, message, f"Upgrade the driver, or allow an older {demand.name}.")
    return None
