"""What a stack may hold beside the wheel: the C API, and TensorRT."""

from fnmatch import fnmatch

from packaging.version import Version

from ..catalog.feeds import FIRST_WITH_C_LIBRARY, c_archive, tensorrt_libraries, tensorrt_releases
from ..model.stack import CApiChoice, Spec, TensorRtChoice
from ..model.wheels import OrtBuild, Wheel
from .model import Blocker, Request
from .system_model import Package


def choose_c_api(request: Request, wheel: Wheel) -> CApiChoice | Blocker | None:
    given, build = request.settings.c_api, wheel.build
    if held := request.supply.held:
        return held.c_api
    if not given:
        return None
    if wheel.source == "build":
        return CApiChoice("build")
    if build.c_library or (not wheel.measured and build.version >= FIRST_WITH_C_LIBRARY):
        if given is True:
            return CApiChoice("wheel")
        if given.api > build.version.minor:
            found = f"those in ort_c_api are for 1.{given.api}, which it cannot serve"
            return Blocker("no-wheel", "need", "headers of its own release or older", found=found)
        return CApiChoice("wheel", given.digest)
    if (wheel.source == "index" or wheel.feed) and c_archive(build):
        return CApiChoice("archive")
    return Blocker("no-wheel", "lack", "a published C library", found="ort_c_api asks for one")


def choose_tensorrt(
    request: Request, build: OrtBuild, kept: Spec | None
) -> TensorRtChoice | Blocker | None:
    wanted, major = request.settings.tensorrt, build.tensorrt_major
    if held := request.supply.held:
        return held.tensorrt
    if not wanted:
        return None
    if not major or not tensorrt_libraries(major):
        return Blocker("no-wheel", "lack", "a TensorRT provider", found="ort_tensorrt asks for one")
    what = f"TensorRT {major}"
    if wanted is not True and Version(wanted).major != major:
        return Blocker("no-wheel", "need", what, found=f"ort_tensorrt is {wanted}")
    served = tensorrt_releases(major, request.target.capabilities)
    releases = served if wanted is True or wanted == str(major) else wanted
    if not served or not _within(releases, served):
        found = f"TensorRT {releases or major} does not serve this GPU"
        return Blocker("no-kernel-image", "need", what, "Use an older TensorRT.", found)

    if jetpack := request.jetpack:
        if _within(str(jetpack.tensorrt), releases):
            return TensorRtChoice(major, str(major), "jetpack", jetpack.system_folder)
        found = f"JetPack {jetpack.version} has TensorRT {jetpack.tensorrt}"
        remedy = f"Use a wheel that was built for JetPack {jetpack.version}."
        return Blocker("jetpack-mismatch", "need", f"TensorRT {releases}", remedy, found)
    choice = _on_server(request, major, releases, kept.tensorrt if kept else None)
    if isinstance(choice, TensorRtChoice) and (other := _rival(request, choice, build.cuda.major)):
        found = f"stack {other} has another one, and a host can hold only one"
        remedy = "Give both stacks the same CUDA major and ort_tensorrt."
        what += f" for CUDA {build.cuda.major}"
        return Blocker("cuda-unavailable", "need", what, remedy, found)
    return choice


def _rival(request: Request, choice: TensorRtChoice, cuda_major: int) -> str | None:
    """Find another stack whose TensorRT these packages would replace."""
    for stack in request.host.prefix.stacks:
        spec = stack.manifest.spec if stack.manifest else None
        if not spec or not spec.tensorrt or stack.name == request.settings.name:
            continue
        theirs = spec.tensorrt
        if (theirs.source, choice.source, theirs.major) == (
            "packages",
            "packages",
            choice.major,
        ) and (theirs.releases != choice.releases or spec.cuda.version.major != cuda_major):
            return stack.name
    return None


def _on_server(
    request: Request, major: int, releases: str, kept: TensorRtChoice | None
) -> TensorRtChoice | Blocker:
    """Choose a server's TensorRT. Root takes packages, as only their versions name the CUDA."""
    host, platform = request.host, request.platform
    options = [
        TensorRtChoice(major, releases, "existing", found.folder)
        for found in host.tensorrts
        if _within(str(found.version), releases) and found.libraries >= {*tensorrt_libraries(major)}
    ]
    existing = request.settings.cuda_source == "existing" or request.settings.cuda_home
    if host.root and platform and platform.repository and not (existing and options):
        folder = f"/usr/lib/{host.arch}-linux-gnu" if platform.manager == "apt" else "/usr/lib64"
        options.insert(0, TensorRtChoice(major, releases, "packages", folder))
    if options:
        return kept if kept in options and kept else options[0]
    cause = f"NVIDIA has no repository for {host.os}" if host.root else "only root can install it"
    remedy = "Use --sudo, or install it where the loader finds it."
    found = f"the host has none, and {cause}"
    return Blocker("cuda-unavailable", "need", f"TensorRT {releases}", remedy, found)


def _within(version: str, releases: str) -> bool:
    return version == releases or fnmatch(f"{version}.", f"{releases}.*")


def tensorrt_sonames(spec: Spec) -> list[str]:
    return list(tensorrt_libraries(spec.tensorrt.major)) if spec.tensorrt else []


def tensorrt_packages(spec: Spec) -> list[Package]:
    """List TensorRT's packages. They are held, since an upgrade would move to the newest CUDA."""
    tensorrt = spec.tensorrt
    if not tensorrt or tensorrt.source == "existing":
        return []
    jetpack = tensorrt.source == "jetpack"
    version = f"{tensorrt.releases}.*" + ("" if jetpack else f"+cuda{spec.cuda.version.major}.*")
    names = tensorrt_libraries(tensorrt.major).values()
    return [Package(name, version, hold=not jetpack) for name in names]
