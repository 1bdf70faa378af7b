"""Which cuDNN a stack gets: JetPack's, one that the host has, or NVIDIA's wheel."""

from packaging.version import Version

from ...catalog.cuda import cudnn_objection
from ...catalog.jetpack import JetPack
from ...model.nvidia import cudnn_libraries, cudnn_wheel
from ...model.stack import CudaSource, CudnnChoice
from ...model.wheels import OrtBuild
from .model import Blocker, StackRequest


def choose_cudnn(
    request: StackRequest, build: OrtBuild, source: CudaSource, kept: CudnnChoice | None
) -> CudnnChoice | Blocker:
    if request.jetpack and source == "jetpack":
        return _jetpack(request, request.jetpack, build)
    options = [] if source == "wheels" else _on_host(request, build, source)
    brought = request.inputs.packages.nvidia_wheels
    if brought and brought.cudnn:
        options = [CudnnChoice(brought.cudnn)]
    else:
        if not request.jetpack or request.jetpack.sbsa:
            options += _wheels(request, build)
        if kept and (kept.folder is None or kept in options):
            options.insert(0, kept)
        for name, pin in brought.pins if brought else ():
            if name == cudnn_wheel(build.cuda.major):
                options = [option for option in options if pin.allows(option.version)]

    wanted = request.settings.cudnn
    allowed = [
        o for o in options if o.version.major == build.cudnn_major and wanted.allows(o.version)
    ]
    for option in allowed:
        if not _objection(request, option.version):
            return option
    what = f"cuDNN {build.cudnn_major} for CUDA {build.cuda.major}"
    if allowed:
        remedy = "Remove ort_cudnn, so that the GPU decides." if wanted else "Use a newer release."
        found = _objection(request, allowed[0].version) or ""
        return Blocker("cudnn-unsupported-gpu", "need", what, remedy, found)
    if brought and brought.cudnn:
        remedy = f"Pin another build of {brought.by}, or give it a stack of its own."
        return Blocker(
            "cuda-unavailable", "need", what, remedy, f"{brought.by} brings {brought.cudnn}"
        )
    if brought and (pinned := dict(brought.pins).get(cudnn_wheel(build.cuda.major))):
        found = f"ort_requirements asks for cuDNN {pinned}"
        return Blocker("cuda-unavailable", "need", what, "Loosen that pin.", found)
    if wanted:
        return Blocker("no-wheel", "need", what, found=f"ort_cudnn={wanted} allows none")
    found = f"there is no such wheel for {request.host.arch} and glibc {request.host.glibc}"
    return Blocker("cuda-unavailable", "need", what, "Install that cuDNN on the host.", found)


def _objection(request: StackRequest, cudnn: Version) -> str | None:
    objections = (cudnn_objection(cudnn, cc) for cc in request.target.capabilities)
    return next(filter(None, objections), None)


def _on_host(request: StackRequest, build: OrtBuild, source: CudaSource) -> list[CudnnChoice]:
    # One that was unpacked by hand does not say which CUDA it is for. The verification asks it.
    majors = (build.cuda.major, None) if source == "existing" else (build.cuda.major,)
    # It is most likely for the toolkit that it lies in, as on AWS's Deep Learning AMI.
    others = tuple(f"{t.home}/" for t in request.host.toolkits if t.version.major not in majors)
    newest = sorted(request.host.cudnns, key=lambda cudnn: cudnn.version, reverse=True)
    return [
        CudnnChoice(cudnn.version, cudnn.folder)
        for cudnn in sorted(newest, key=lambda c: not c.cuda_major and c.folder.startswith(others))
        if cudnn.cuda_major in majors and cudnn.libraries >= {*cudnn_libraries(cudnn.version.major)}
    ]


def _wheels(request: StackRequest, build: OrtBuild) -> list[CudnnChoice]:
    host = request.host
    return [
        CudnnChoice(release.version)
        for release in request.inputs.catalog.cudnn_wheels(build, host.arch)
        if host.glibc and release.glibc <= host.glibc
    ]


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
