"""Chooses a stack's CUDA: its minor, and whether wheels, packages or the host supply it."""

from collections.abc import Callable
from dataclasses import replace

from packaging.version import Version

from ...catalog.cuda import gpu_family
from ...catalog.nvidia_wheels import cuda_releases
from ...model.host import Host, Toolkit
from ...model.nvidia import RUNTIME, cuda_libraries
from ...model.stack import CudaChoice, CudaSource, Spec
from ...model.wheels import OrtBuild
from ...support.versions import minor
from .demands import used_libraries
from .kernels import first_of_major
from .model import Blocker, NvidiaDependencies, StackRequest


def choose_cuda(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> tuple[CudaChoice, list[str]] | Blocker:
    """Choose the CUDA for a build of ONNX Runtime, or return why there is none.

    The sources are tried in order, and the notes say why any was skipped. `kept` is the installed
    stack's CUDA, which is preferred.
    """
    skipped: list[Blocker] = []
    required = request.inputs.packages.nvidia_wheels
    if required and _sources(request, kept) != ["wheels"]:
        found = f"{required.by} depends on NVIDIA's wheels, and one process cannot load both"
        remedy = "Use ort_cuda_source=wheels, or give it a stack of its own."
        code = "jetpack-mismatch" if request.jetpack else "cuda-unavailable"
        return Blocker(code, "need", f"CUDA from {request.settings.cuda_source}", remedy, found)
    for source in _sources(request, kept):
        choice = _CHOOSERS[source](request, build, kept if kept and kept.source == source else None)
        if isinstance(choice, CudaChoice):
            notes = [f"CUDA comes from {source}, because {blocker.found}." for blocker in skipped]
            return replace(choice, libraries=used_libraries(request, build.cuda.major)), notes
        skipped.append(choice)
    return skipped[-1]


def cuda_sonames(build: OrtBuild) -> set[str]:
    """Return the CUDA libraries that a build of ONNX Runtime needs, without cuDNN."""
    own = {name for name in build.libraries if not name.startswith("libcudnn")}
    return own | set(cuda_libraries(build.cuda.major))


def toolkit_sonames(spec: Spec) -> set[str]:
    """Return the CUDA libraries that a stack must have, for ONNX Runtime and the application."""
    return cuda_sonames(spec.wheel.build) | set(spec.cuda.libraries)


def package_folder(host: Host, cuda: Version) -> str:
    """Return the folder into which NVIDIA's packages install the libraries of a CUDA minor."""
    target = "sbsa" if host.arch == "aarch64" else host.arch
    return f"/usr/local/cuda-{cuda}/targets/{target}-linux/lib"


def _sources(request: StackRequest, kept: CudaChoice | None) -> list[CudaSource]:
    """List the sources of CUDA to try, the best first."""
    if request.settings.cuda_source:
        return [request.settings.cuda_source]
    if request.inputs.packages.nvidia_wheels:
        return ["wheels"]
    sources: list[CudaSource] = ["wheels"]
    if request.settings.cuda_home:
        return ["existing"]
    if request.jetpack:
        sources = ["jetpack"]
    elif request.settings.is_local and not request.settings.cuda_toolkit:
        sources = ["wheels"]  # a project leaves the system alone, even as root
    elif request.host.root and request.platform and request.platform.repository:
        sources = ["packages", "wheels"]
    return list(dict.fromkeys([kept.source, *sources])) if kept else sources


def _is_allowed(request: StackRequest, build: OrtBuild, cuda: Version) -> bool:
    """Say whether a CUDA has the build's major, is allowed by `ort_cuda` and supports the GPUs."""
    return (
        cuda.major == build.cuda.major
        and request.settings.cuda.allows(cuda)
        and all(gpu_family(cc).cuda.allows(minor(cuda)) for cc in request.target.capabilities)
    )


def _can_share(request: StackRequest, build: OrtBuild, cuda: Version) -> bool:
    """Say the same of the application's CUDA, which may predate a GPU that runs its kernels."""
    if cuda.major != build.cuda.major or not request.settings.cuda.allows(cuda):
        return False
    return all(
        gpu_family(cc).cuda.allows(cuda) or gpu_family(first_of_major(cc)).cuda.allows(cuda)
        for cc in request.target.capabilities
    )


def _conflict(build: OrtBuild, required: NvidiaDependencies) -> tuple[str, str]:
    """Say why the requirements' wheels of CUDA do not serve a build, and what to do about it."""
    other = required.major
    # `pip freeze` lists both sets once an environment has had two builds of torch.
    if other != build.cuda.major and RUNTIME.wheel(build.cuda.major) in required.wheels:
        return (
            f"the requirements bring NVIDIA's wheels for CUDA {other} as well",
            f"Remove those for CUDA {other}, such as {RUNTIME.wheel(other)}, or what needs them.",
        )
    return (
        f"{required.by} depends on CUDA {required.cuda or other}",
        f"Pin a build of {required.by} for another CUDA, or give it a stack of its own.",
    )


def _unavailable(request: StackRequest, build: OrtBuild, found: str, remedy: str) -> Blocker:
    """Return the blocker for a source that has no suitable CUDA. `found` says what it has."""
    what = f"CUDA {build.cuda} or a later {build.cuda.major}.x"
    for capability in request.target.capabilities:
        family = gpu_family(capability)
        if not family.cuda.allows(build.cuda):
            what += f" (and {family.name} GPUs CUDA {family.cuda})"
            break
    if request.settings.cuda:
        found += f" that ort_cuda={request.settings.cuda} allows"
    return Blocker("cuda-unavailable", "need", what, remedy, found)


def _wheels(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    """Take CUDA from NVIDIA's wheels: the application's, the installed ones, or the best others."""
    host = request.host
    wanted = request.settings.cuda
    required = request.inputs.packages.nvidia_wheels
    if request.jetpack and not request.jetpack.sbsa:
        found = f"those are for Arm servers, and do not run on JetPack {request.jetpack.version}"
        if required:
            remedy = f"Use a build of {required.by} that was made for this JetPack."
            return Blocker(
                "jetpack-mismatch",
                "need",
                f"the wheels that {required.by} depends on",
                remedy,
                found,
            )
        return Blocker(
            "jetpack-mismatch", "need", "NVIDIA's wheels", "Use ort_cuda_source=jetpack.", found
        )
    if required:
        if required.cuda and _can_share(request, build, required.cuda):
            return CudaChoice(required.cuda, "wheels")
        if required.cuda or required.major != build.cuda.major:
            return _unavailable(request, build, *_conflict(build, required))
    # A setting such as ort_cuda=12.8.1 names one release, and not only a minor.
    named = wanted.named if wanted.named and len(wanted.named.release) > 2 else None
    if kept and _is_allowed(request, build, kept.version) and named in (None, kept.release):
        return kept
    releases = cuda_releases(request.inputs.catalog, host.arch, host.glibc, build.cuda)
    for release in releases if host.glibc else ():
        if _is_allowed(request, build, release if named else minor(release)):
            return CudaChoice(minor(release), "wheels", release=named)
    found = f"there are no such wheels for {host.arch} and glibc {host.glibc}"
    return _unavailable(
        request, build, found, "Use another ort_cuda_source, or add them to the index."
    )


def _toolkits(request: StackRequest, build: OrtBuild, kept: CudaChoice | None) -> list[Toolkit]:
    """List the host's usable toolkits: the one in use, those from the build's minor up, older."""
    usable = [
        toolkit
        for toolkit in request.host.toolkits
        if _is_allowed(request, build, toolkit.version) and cuda_sonames(build) <= toolkit.libraries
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
    """Take CUDA from a toolkit that the host already has."""
    home = request.settings.cuda_home
    used = set(used_libraries(request, build.cuda.major))
    for toolkit in _toolkits(request, build, kept):
        if (not home or home in toolkit.asked) and used <= toolkit.libraries:
            return CudaChoice(toolkit.version, "existing", toolkit.folders)
    described = [_describe(toolkit, build, used) for toolkit in request.host.toolkits]
    where = f" in {home}" if home else ""
    found = f"the host has {'; '.join(described) or 'no toolkit'}, and none{where}"
    remedy = "Use ort_cuda_source=wheels or packages, or name the toolkit in ort_cuda_home."
    return _unavailable(
        request, build, found if described else f"the host has no toolkit{where}", remedy
    )


def _describe(toolkit: Toolkit, build: OrtBuild, used: set[str]) -> str:
    """Describe a toolkit for a refusal: its version, its folder and any missing libraries."""
    needed = set(cuda_libraries(toolkit.version.major))
    if toolkit.version.major == build.cuda.major:
        needed |= used
    missing = ", ".join(sorted(needed - toolkit.libraries))
    return f"{toolkit.version} in {toolkit.home}" + (f" without {missing}" if missing else "")


def _packages(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    """Take CUDA from NVIDIA's deb or rpm packages, preferring those that are installed."""
    host = request.host
    if request.jetpack:
        found = "a Jetson takes its packages from JetPack"
        return Blocker(
            "jetpack-mismatch", "need", "server packages", "Use ort_cuda_source=jetpack.", found
        )
    carried = request.inputs.lookups.cuda_minors
    used = set(used_libraries(request, build.cuda.major))
    for toolkit in _toolkits(request, build, kept):
        in_use = kept and kept.folders == toolkit.folders
        # What the application uses beyond ONNX Runtime's libraries may have to be installed.
        offered = carried is None or toolkit.version in carried or request.settings.cuda_source
        complete = (host.root and offered) or used <= toolkit.libraries
        recent = toolkit.version >= build.cuda
        if toolkit.home.startswith("/usr/local/cuda-") and (in_use or recent) and complete:
            return CudaChoice(toolkit.version, "packages", toolkit.folders)
    remedy = "Use ort_cuda_source=wheels."
    repository = request.platform and request.platform.repository
    if not repository:
        return _unavailable(request, build, f"NVIDIA has no repository for {host.os}", remedy)
    if not host.root:
        return _unavailable(
            request,
            build,
            "only root can install packages",
            "Use ort_cuda_source=wheels, or --sudo.",
        )
    if carried is None:
        carried = repository.cuda
    fitting = [
        cuda for cuda in sorted(carried) if cuda >= build.cuda and _is_allowed(request, build, cuda)
    ]
    if fitting:
        cuda = kept.version if kept and kept.version in fitting else fitting[0]
        return CudaChoice(cuda, "packages", (package_folder(host, cuda),))
    found = f"NVIDIA's repository for {repository.name} has no CUDA {build.cuda}"
    return _unavailable(request, build, found, remedy)


def _jetpack(
    request: StackRequest, build: OrtBuild, kept: CudaChoice | None
) -> CudaChoice | Blocker:
    """Take CUDA from a Jetson's JetPack."""
    jetpack = request.jetpack
    if not jetpack:
        remedy = "Remove ort_cuda_source=jetpack."
        return Blocker(
            "cuda-unavailable", "need", "JetPack's CUDA", remedy, "the host is not a Jetson"
        )
    if not _is_allowed(request, build, jetpack.cuda):
        return Blocker(
            "jetpack-mismatch",
            "need",
            f"CUDA {request.settings.cuda or build.cuda.major}",
            f"Use a wheel that was built for JetPack {jetpack.version}.",
            f"JetPack {jetpack.version} has CUDA {jetpack.cuda}",
        )
    folders = [jetpack.folder]
    if jetpack.cuda.major == 10:  # it keeps cuBLAS with the system's libraries
        folders.append(jetpack.system_folder)
    return CudaChoice(jetpack.cuda, "jetpack", tuple(folders))


_CHOOSERS: dict[
    str, Callable[[StackRequest, OrtBuild, CudaChoice | None], CudaChoice | Blocker]
] = {
    "wheels": _wheels,
    "existing": _existing,
    "packages": _packages,
    "jetpack": _jetpack,
}
