"""Where a wheel's CUDA libraries come from, and which minor."""

from collections.abc import Callable
from dataclasses import replace

from packaging.version import Version

from ...catalog.cuda import gpu_family
from ...model.host import Host, Toolkit
from ...model.nvidia import cuda_libraries
from ...model.stack import CudaChoice, CudaSource, Spec
from ...model.wheels import OrtBuild
from ...support.versions import minor
from .demands import used_libraries
from .model import Blocker, StackRequest


def choose_cuda(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> tuple[CudaChoice, list[str]] | Blocker:
    """Choose a wheel's CUDA, with notes on why any earlier source was passed over."""
    passed: list[Blocker] = []
    if (brought := request.inputs.packages.nvidia_wheels) and _sources(request, kept) != ["wheels"]:
        found = f"{brought.by} brings NVIDIA's wheels, and one process cannot hold both"
        remedy = "Use ort_cuda_source=wheels, or give it a stack of its own."
        code = "jetpack-mismatch" if request.jetpack else "cuda-unavailable"
        return Blocker(code, "need", f"CUDA from {request.settings.cuda_source}", remedy, found)
    for source in _sources(request, kept):
        choice = _CHOOSERS[source](request, build, kept if kept and kept.source == source else None)
        if isinstance(choice, CudaChoice):
            notes = [f"CUDA comes from {source}, because {blocker.found}." for blocker in passed]
            return replace(choice, libraries=used_libraries(request, build.cuda.major)), notes
        passed.append(choice)
    return passed[-1]


def cuda_sonames(build: OrtBuild) -> set[str]:
    own = {name for name in build.libraries if not name.startswith("libcudnn")}
    return own | set(cuda_libraries(build.cuda.major))


def toolkit_sonames(spec: Spec) -> set[str]:
    """Return the CUDA libraries that a stack must have, for ONNX Runtime and the application."""
    return cuda_sonames(spec.wheel.build) | set(spec.cuda.libraries)


def package_folder(host: Host, cuda: Version) -> str:
    target = "sbsa" if host.arch == "aarch64" else host.arch
    return f"/usr/local/cuda-{cuda}/targets/{target}-linux/lib"


def _sources(request: StackRequest, kept: CudaChoice | None) -> list[CudaSource]:
    if request.settings.cuda_source:
        return [request.settings.cuda_source]
    if request.inputs.packages.nvidia_wheels:
        return ["wheels"]
    sources: list[CudaSource] = ["wheels"]
    if request.settings.cuda_home:
        return ["existing"]
    if request.jetpack:
        sources = ["jetpack"]
    elif request.host.root and request.platform and request.platform.repository:
        sources = ["packages", "wheels"]
    return list(dict.fromkeys([kept.source, *sources])) if kept else sources


def _suits(request: StackRequest, build: OrtBuild, cuda: Version) -> bool:
    """Say whether a minor would do, leaving aside that it may be older than the wheel's."""
    return (
        cuda.major == build.cuda.major
        and request.settings.cuda.allows(cuda)
        and all(gpu_family(cc).cuda.allows(minor(cuda)) for cc in request.target.capabilities)
    )


def _lacking(request: StackRequest, build: OrtBuild, found: str, remedy: str) -> Blocker:
    what = f"CUDA {build.cuda} or a later {build.cuda.major}.x"
    for capability in request.target.capabilities:
        if not (family := gpu_family(capability)).cuda.allows(build.cuda):
            what += f" (and {family.name} GPUs CUDA {family.cuda})"
            break
    if request.settings.cuda:
        found += f" that ort_cuda={request.settings.cuda} allows"
    return Blocker("cuda-unavailable", "need", what, remedy, found)


def _wheels(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    host, wanted = request.host, request.settings.cuda
    if request.jetpack and not request.jetpack.sbsa:
        found = f"those are for Arm servers, and do not run on JetPack {request.jetpack.version}"
        if brought := request.inputs.packages.nvidia_wheels:
            remedy = f"Use a build of {brought.by} that was made for this JetPack."
            return Blocker(
                "jetpack-mismatch", "need", f"the wheels that {brought.by} brings", remedy, found
            )
        return Blocker(
            "jetpack-mismatch", "need", "NVIDIA's wheels", "Use ort_cuda_source=jetpack.", found
        )
    if brought := request.inputs.packages.nvidia_wheels:
        if brought.cuda and _suits(request, build, brought.cuda):
            return CudaChoice(brought.cuda, "wheels")
        if brought.cuda or brought.major != build.cuda.major:
            remedy = f"Pin a build of {brought.by} for another CUDA, or give it a stack of its own."
            found = f"{brought.by} brings CUDA {brought.cuda or brought.major}"
            return _lacking(request, build, found, remedy)
    named = wanted.named if wanted.named and len(wanted.named.release) > 2 else None
    if kept and _suits(request, build, kept.version) and named in (None, kept.release):
        return kept
    for release in request.inputs.catalog.cuda:
        version = minor(release.version)
        if (
            release.arch == host.arch
            and version >= build.cuda
            and host.glibc
            and release.glibc <= host.glibc
            and _suits(request, build, release.version if named else version)
        ):
            return CudaChoice(version, "wheels", release=named)
    found = f"there are no such wheels for {host.arch} and glibc {host.glibc}"
    return _lacking(request, build, found, "Use another ort_cuda_source, or add them to the index.")


def _toolkits(request: StackRequest, build: OrtBuild, kept: CudaChoice | None) -> list[Toolkit]:
    """The host's usable toolkits: the one in use, then from the wheel's minor up, then older."""
    usable = [
        toolkit
        for toolkit in request.host.toolkits
        if _suits(request, build, toolkit.version) and cuda_sonames(build) <= toolkit.libraries
    ]
    return sorted(
        usable,
        key=lambda toolkit: (
            not (kept and kept.folders == toolkit.folders),
            toolkit.version < build.cuda,
            abs(toolkit.version.minor - build.cuda.minor),
        ),
    )


def _existing(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    home = request.settings.cuda_home
    used = set(used_libraries(request, build.cuda.major))
    for toolkit in _toolkits(request, build, kept):
        if (not home or home in toolkit.asked) and used <= toolkit.libraries:
            return CudaChoice(toolkit.version, "existing", toolkit.folders)
    described = [
        f"{toolkit.version} in {toolkit.home}"
        + (f" without {', '.join(sorted(missing))}" if missing else "")
        for toolkit in request.host.toolkits
        for further in [used if toolkit.version.major == build.cuda.major else ()]
        for missing in [{*cuda_libraries(toolkit.version.major), *further} - toolkit.libraries]
    ]
    where = f" in {home}" if home else ""
    found = f"the host has {'; '.join(described) or 'no toolkit'}, and none{where}"
    remedy = "Use ort_cuda_source=wheels or packages, or name the toolkit in ort_cuda_home."
    return _lacking(
        request, build, found if described else f"the host has no toolkit{where}", remedy
    )


def _packages(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    host = request.host
    if request.jetpack:
        found = "a Jetson takes its packages from JetPack"
        return Blocker(
            "jetpack-mismatch", "need", "server packages", "Use ort_cuda_source=jetpack.", found
        )
    for toolkit in _toolkits(request, build, kept):
        in_use = kept and kept.folders == toolkit.folders
        whole = host.root or {*used_libraries(request, build.cuda.major)} <= toolkit.libraries
        recent = toolkit.version >= build.cuda
        if toolkit.home.startswith("/usr/local/cuda-") and (in_use or recent) and whole:
            return CudaChoice(toolkit.version, "packages", toolkit.folders)
    remedy = "Use ort_cuda_source=wheels."
    repository = request.platform and request.platform.repository
    if not repository:
        return _lacking(request, build, f"NVIDIA has no repository for {host.os}", remedy)
    if not host.root:
        return _lacking(
            request, build, "only root can install packages", f"{remedy[:-1]}, or --sudo."
        )
    carried = (
        repository.cuda
        if request.inputs.lookups.cuda_minors is None
        else request.inputs.lookups.cuda_minors
    )
    fitting = [
        cuda for cuda in sorted(carried) if cuda >= build.cuda and _suits(request, build, cuda)
    ]
    if fitting:
        cuda = kept.version if kept and kept.version in fitting else fitting[0]
        return CudaChoice(cuda, "packages", (package_folder(host, cuda),))
    found = f"NVIDIA's repository for {repository.name} has no CUDA {build.cuda}"
    return _lacking(request, build, found, remedy)


def _jetpack(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    if not (jetpack := request.jetpack):
        remedy = "Remove ort_cuda_source=jetpack."
        return Blocker(
            "cuda-unavailable", "need", "JetPack's CUDA", remedy, "the host is no Jetson"
        )
    if not _suits(request, build, jetpack.cuda):
        return Blocker(
            "jetpack-mismatch",
            "need",
            f"CUDA {request.settings.cuda or build.cuda.major}",
            f"Use a wheel that was built for JetPack {jetpack.version}.",
            f"JetPack {jetpack.version} has CUDA {jetpack.cuda}",
        )
    # CUDA 10 keeps cuBLAS with the system's libraries.
    folders = (jetpack.folder, jetpack.system_folder)[: 2 if jetpack.cuda.major == 10 else 1]
    return CudaChoice(jetpack.cuda, "jetpack", folders)


_CHOOSERS: dict[
    str, Callable[[StackRequest, OrtBuild, CudaChoice | None], CudaChoice | Blocker]
] = {
    "wheels": _wheels,
    "existing": _existing,
    "packages": _packages,
    "jetpack": _jetpack,
}
