"""Which cuDNN a stack gets: JetPack's, one that the host has, or NVIDIA's wheel."""

from packaging.version import Version

from ...catalog.jetpack import JetPack
from ...catalog.nvidia_wheels import best_cudnn, cudnn_releases, why_cudnn_fails
from ...model.nvidia import cudnn_libraries, cudnn_wheel
from ...model.stack import CudaSource, CudnnChoice
from ...model.wheels import OrtBuild
from .kernels import first_of_major
from .model import Blocker, StackRequest


def choose_cudnn(
    request: StackRequest, build: OrtBuild, source: CudaSource, kept: CudnnChoice | None
) -> CudnnChoice | Blocker:
    """Choose the cuDNN for a build of ONNX Runtime, or return why there is none.

    `source` is where its CUDA comes from, and `kept` is the installed stack's cuDNN.
    """
    if request.jetpack and source == "jetpack":
        return _jetpack(request, request.jetpack, build)
    allowed = [
        option
        for option in _options(request, build, source, kept)
        if option.version.major == build.cudnn_major
        and request.settings.cudnn.allows(option.version)
    ]
    versions = (option.version for option in allowed)
    best = best_cudnn(versions, build.cudnn_major, _capabilities(request))
    if not best:
        return _unavailable(request, build, allowed)
    return next(option for option in allowed if option.version == best)


def _capabilities(request: StackRequest) -> list[Version]:
    """List the GPUs that cuDNN must know. The application's own may be older than a GPU."""
    capabilities = request.target.capabilities
    required = request.inputs.packages.nvidia_wheels
    if not required or not required.cudnn:
        return list(capabilities)
    cudnn = required.cudnn
    return [first_of_major(cc) if why_cudnn_fails(cudnn, [cc]) else cc for cc in capabilities]


def _options(
    request: StackRequest, build: OrtBuild, source: CudaSource, kept: CudnnChoice | None
) -> list[CudnnChoice]:
    """List the cuDNNs that the application allows: the stack's, the host's, then wheels."""
    required = request.inputs.packages.nvidia_wheels
    if required and required.cudnn:
        return [CudnnChoice(required.cudnn)]
    options = [] if source == "wheels" else _on_host(request, build, source)
    if not request.jetpack or request.jetpack.sbsa:
        options += _wheels(request, build)
    if kept and (kept.folder is None or kept in options):
        options.insert(0, kept)
    for name, pin in required.pins if required else ():
        if name == cudnn_wheel(build.cuda.major):
            options = [option for option in options if pin.allows(option.version)]
    return options


def _unavailable(request: StackRequest, build: OrtBuild, allowed: list[CudnnChoice]) -> Blocker:
    """Say why no cuDNN was chosen. `allowed` are those that only the GPUs rule out."""
    wanted = request.settings.cudnn
    required = request.inputs.packages.nvidia_wheels
    what = f"cuDNN {build.cudnn_major} for CUDA {build.cuda.major}"
    if allowed:
        remedy = "Remove ort_cudnn, so that the GPU decides." if wanted else "Use a newer release."
        found = why_cudnn_fails(allowed[0].version, request.target.capabilities) or ""
        return Blocker("cudnn-unsupported-gpu", "need", what, remedy, found)
    if required and required.cudnn:
        remedy = f"Pin another build of {required.by}, or give it a stack of its own."
        found = f"{required.by} depends on cuDNN {required.cudnn}"
        return Blocker("cuda-unavailable", "need", what, remedy, found)
    pinned = dict(required.pins).get(cudnn_wheel(build.cuda.major)) if required else None
    if pinned:
        found = f"ort_requirements asks for cuDNN {pinned}"
        return Blocker("cuda-unavailable", "need", what, "Loosen that pin.", found)
    if wanted:
        return Blocker("no-wheel", "need", what, found=f"ort_cudnn={wanted} allows none")
    found = f"there is no such wheel for {request.host.arch} and glibc {request.host.glibc}"
    return Blocker("cuda-unavailable", "need", what, "Install that cuDNN on the host.", found)


def _on_host(request: StackRequest, build: OrtBuild, source: CudaSource) -> list[CudnnChoice]:
    """List the host's complete cuDNNs for the build's CUDA, the newest first."""
    # One that was unpacked by hand does not say which CUDA it is for. Verification checks that.
    majors = (build.cuda.major, None) if source == "existing" else (build.cuda.major,)
    # It goes last if it lies inside another major's toolkit, as on AWS's Deep Learning AMI.
    others = tuple(f"{t.home}/" for t in request.host.toolkits if t.version.major not in majors)
    newest = sorted(request.host.cudnns, key=lambda cudnn: cudnn.version, reverse=True)
    return [
        CudnnChoice(cudnn.version, cudnn.folder)
        for cudnn in sorted(newest, key=lambda c: not c.cuda_major and c.folder.startswith(others))
        if cudnn.cuda_major in majors and cudnn.libraries >= {*cudnn_libraries(cudnn.version.major)}
    ]


def _wheels(request: StackRequest, build: OrtBuild) -> list[CudnnChoice]:
    """List the build's cuDNN wheels that install on the host, the newest first."""
    host = request.host
    if not host.glibc:
        return []
    releases = cudnn_releases(request.inputs.catalog, build.cuda.major, host.arch, host.glibc)
    return [CudnnChoice(version) for version in releases if version.major == build.cudnn_major]


def _jetpack(request: StackRequest, jetpack: JetPack, build: OrtBuild) -> CudnnChoice | Blocker:
    wanted = request.settings.cudnn
    if jetpack.cudnn.major == build.cudnn_major and wanted.allows(jetpack.cudnn):
        return CudnnChoice(jetpack.cudnn, jetpack.system_folder)
    return Blocker(
        "jetpack-mismatch",
        "need",
        f"cuDNN {wanted or build.cudnn_major}",
        f"Use a wheel that was built for JetPack {jetpack.version}.",
        f"JetPack {jetpack.version} has cuDNN {jetpack.cudnn}",
    )
