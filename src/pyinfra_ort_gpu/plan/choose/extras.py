"""Chooses the optional parts of a stack: the C API, and TensorRT."""

from fnmatch import fnmatch

from packaging.version import Version

from ...catalog.feeds import (
    FIRST_WITH_C_LIBRARY,
    c_archive,
    packages_tensorrt,
    tensorrt_libraries,
    tensorrt_releases,
)
from ...model.host import Host, TensorRt
from ...model.stack import CApiChoice, Spec, TensorRtChoice
from ...model.wheels import OrtBuild, Wheel
from ...system.managers import manager_of
from ...system.model import Package
from ...system.record import read_record
from .model import Blocker, StackRequest


def choose_c_api(request: StackRequest, wheel: Wheel) -> CApiChoice | Blocker | None:
    """Choose where the C library comes from. Return None if `ort_c_api` is off."""
    given = request.settings.c_api
    build = wheel.build
    held = request.inputs.held
    if held:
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
    request: StackRequest, build: OrtBuild, kept: Spec | None
) -> TensorRtChoice | Blocker | None:
    """Choose a TensorRT for the build and the GPUs. Return None if `ort_tensorrt` is off."""
    wanted = request.settings.tensorrt
    major = build.tensorrt_major
    held = request.inputs.held
    if held:
        return held.tensorrt
    if not wanted:
        return None
    if not major or not tensorrt_libraries(major):
        return Blocker("no-wheel", "lack", "a TensorRT provider", found="ort_tensorrt asks for one")
    what = f"TensorRT {major}"
    if wanted is not True and Version(wanted).major != major:
        return Blocker("no-wheel", "need", what, found=f"ort_tensorrt is {wanted}")
    supported = tensorrt_releases(major, request.target.capabilities)
    releases = supported if wanted is True or wanted == str(major) else wanted
    if not supported or not _within(releases, supported):
        found = f"TensorRT {releases or major} does not serve this GPU"
        return Blocker("no-kernel-image", "need", what, "Use an older TensorRT.", found)

    jetpack = request.jetpack
    if jetpack:
        if _within(str(jetpack.tensorrt), releases):
            return TensorRtChoice(major, str(major), "jetpack", jetpack.system_folder)
        found = f"JetPack {jetpack.version} has TensorRT {jetpack.tensorrt}"
        remedy = f"Use a wheel that was built for JetPack {jetpack.version}."
        return Blocker("jetpack-mismatch", "need", f"TensorRT {releases}", remedy, found)
    choice = _on_server(request, build, releases, kept.tensorrt if kept else None)
    if isinstance(choice, Blocker) or _is_current(request, choice, build.cuda.major):
        return choice
    user = displaced(request.host, choice, build.cuda.major)
    if user:
        what = f"TensorRT {releases} for CUDA {build.cuda.major}"
        found = f"{user} uses another one, and a host can hold only one"
        remedy = (
            "Keep to that generation's ort_cuda and ort_tensorrt. To change them, first remove "
            "its stack, or give it a new generation with ort_tensorrt=false and ort_keep=1."
        )
        return Blocker("cuda-unavailable", "need", what, remedy, found)
    return choice


def _is_current(request: StackRequest, choice: TensorRtChoice, cuda_major: int) -> bool:
    """Say whether the stack's current generation already uses this TensorRT and CUDA major."""
    installed = request.host.prefix.stack(request.settings.name)
    spec = installed.manifest.spec if installed and installed.manifest else None
    return bool(spec and (spec.tensorrt, spec.cuda.version.major) == (choice, cuda_major))


def displaced(host: Host, choice: TensorRtChoice, cuda_major: int) -> str | None:
    """Name a current or previous generation whose TensorRT these packages would replace.

    The host itself checks for older generations, and for those in other prefixes.
    """
    if choice.source != "packages":
        return None
    copy = installed_copy(host, choice)
    for stack in host.prefix.stacks:
        current = stack.manifest.spec if stack.manifest else None
        for number, spec in ((stack.current, current), (stack.previous, stack.previous_spec)):
            theirs = spec.tensorrt if spec else None
            if not spec or not theirs:
                continue
            if (theirs.major, theirs.folder) != (choice.major, choice.folder):
                continue
            their_cuda = spec.cuda.version.major
            if (theirs.releases, their_cuda) == (choice.releases, cuda_major):
                continue
            version = str(copy.version) if copy else theirs.releases
            built_for = copy.cuda_major if copy and copy.cuda_major else their_cuda
            if built_for != cuda_major or not _within(version, choice.releases):
                return f"generation {number} of stack {stack.name}"
    return None


def installed_copy(host: Host, choice: TensorRtChoice) -> TensorRt | None:
    """Return the host's TensorRT of the chosen major in the chosen folder, if there is one."""
    copies = (each for each in host.tensorrts if each.version.major == choice.major)
    return next((each for each in copies if each.folder == choice.folder), None)


def _on_server(
    request: StackRequest, build: OrtBuild, releases: str, kept: TensorRtChoice | None
) -> TensorRtChoice | Blocker:
    """Choose a server's TensorRT: one that is installed, or else NVIDIA's packages."""
    host = request.host
    settings = request.settings
    major = build.tensorrt_major
    assert major
    what = f"TensorRT {releases} for CUDA {build.cuda.major}"
    copies = [each for each in host.tensorrts if each.version.major == major]
    matching = [each for each in copies if _within(str(each.version), releases)]
    if not (kept and kept.source == "existing"):  # one in use may stay, whatever its CUDA
        matching = [each for each in matching if each.cuda_major in (None, build.cuda.major)]
    options = [
        TensorRtChoice(major, releases, "existing", each.folder)
        for each in matching
        if each.libraries >= {*tensorrt_libraries(major)}
    ]
    platform = request.platform
    if host.root and platform and platform.repository:
        folder = manager_of(platform).library_folder.format(arch=host.arch)
        packages = TensorRtChoice(major, releases, "packages", folder)
        conflicting = next((c for c in copies if c.folder == folder and c not in matching), None)
        if kept == packages or _is_managed(host, major):
            only_existing = settings.cuda_source == "existing" or settings.cuda_home
            options = options if only_existing and options else [packages, *options]
        elif not options and conflicting:
            variant = f" for CUDA {conflicting.cuda_major}" if conflicting.cuda_major else ""
            found = f"the host has {conflicting.version}{variant}, which packages would replace"
            remedy = "Remove that TensorRT, or make ort_tensorrt and ort_cuda suit it."
            return Blocker("cuda-unavailable", "need", what, remedy, found)
        elif _is_carried(request, packages, build.cuda.major):
            options.append(packages)
    if options:
        return kept if kept and kept in options else options[0]
    if host.root:
        cause = f"NVIDIA has no such packages for {host.os} on {host.arch}"
        remedy = "Unpack NVIDIA's TensorRT archive, and add its lib folder to the loader's cache."
    else:
        cause = "only root can install it"
        remedy = "Use --sudo, or install it where the loader finds it."
    return Blocker("cuda-unavailable", "need", what, remedy, f"the host has none, and {cause}")


def _is_managed(host: Host, major: int) -> bool:
    """Say whether this tool installed or uses the host's packages of this TensorRT major."""
    chosen = (stack.manifest.spec.tensorrt for stack in host.prefix.stacks if stack.manifest)
    in_use = any(each and (each.major, each.source) == (major, "packages") for each in chosen)
    recorded = set(read_record(host).packages)
    return in_use or any(name in recorded for name in tensorrt_libraries(major).values())


def _is_carried(request: StackRequest, choice: TensorRtChoice, cuda_major: int) -> bool:
    """Say whether NVIDIA's repository has these packages: by its index if read, or by our table."""
    assert request.platform
    assert request.platform.repository
    offered = request.inputs.lookups.tensorrt_versions
    if offered is None:
        return packages_tensorrt(request.platform.repository, choice.major)
    return any(fnmatch(version, f"{choice.releases}.*cuda{cuda_major}.*") for version in offered)


def _within(version: str, releases: str) -> bool:
    """Say whether a version matches a pattern of releases.

    >>> _within("10.3.0", "10.[0-4]"), _within("10.13.0", "10.1")
    (True, False)
    """
    return version == releases or fnmatch(f"{version}.", f"{releases}.*")


def tensorrt_sonames(spec: Spec) -> list[str]:
    """List the TensorRT libraries that a stack needs, which are none if it has no TensorRT."""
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


def dla_compiler(host: Host) -> Package | None:
    """Return the package of a library that JetPack 6's TensorRT links, if the board lacks it.

    It belongs to one L4T release, as the driver does. So a container gets it from its host.
    """
    l4t = host.jetson.l4t if host.jetson and not host.container else None
    there = "libnvdla_compiler.so" in dict(host.loader.cached)
    if there or not l4t or not Version("36.4") <= l4t < Version("37"):
        return None
    return Package("nvidia-l4t-dla-compiler", f"36.{l4t.minor}.{l4t.micro}-*", optional=True)
