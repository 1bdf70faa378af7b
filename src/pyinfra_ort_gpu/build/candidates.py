"""The builds from source that a host could make."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from packaging.version import Version

from ..catalog.cuda import cuda_minors, gpu_family
from ..catalog.declared import declared_build
from ..model.host import Host, Toolkit
from ..model.wheels import Recipe, Wheel
from ..plan.choose.kernels import architecture
from ..plan.choose.model import Blocker, StackRequest
from ..settings import StackSettings
from ..support.tags import abi
from ..support.text import redact
from .releases import (
    BuildRequirements,
    build_requirements,
    compilers,
    compiles_against,
    fatal_options,
    gcc_range,
    tags,
)

_Numbers = tuple[int, ...]  # a version's; a large fleet compares these much faster than versions


def build_candidates(request: StackRequest) -> list[Wheel]:
    """List possible builds, newest first: one for each release, CUDA major and cuDNN major."""
    wheels = []
    jetpack = request.jetpack
    published = frozenset(
        (build.version.release[:2], build.cuda.release[:2]) for build in request.inputs.catalog.ort
    )
    for version in _releases(request):
        needs = build_requirements(version, request.host.arch)
        if not needs:
            continue
        proven = _proven_minors(version.release[:2], published)
        key = ("minors", needs.cuda, needs.gcc, proven)
        for cuda in request.recall(key, partial(_minors, request, needs, proven)):
            for cudnn in _usable_majors(needs.cudnn, jetpack.cudnn if jetpack else None):
                wheels.append(_candidate(request, version, needs, cuda, cudnn))
    return wheels


def recipe_holds(wheel: Wheel, request: StackRequest) -> bool:
    """Say whether the settings and the source are still those that a wheel was built with."""
    settings = request.settings
    recipe = wheel.recipe
    if not recipe or not settings.build:
        return True
    if recipe.source_digest and recipe.source_digest != request.inputs.source_digest:
        return False
    return (recipe.source, recipe.options) == (_source_name(settings), settings.build_options)


def build_blockers(request: StackRequest, wheel: Wheel) -> Iterator[Blocker]:
    """Yield what keeps a host from compiling a wheel that is yet to be built."""
    host = request.host
    cuda = wheel.build.cuda
    needs = build_requirements(wheel.build.version, host.arch)
    assert needs
    if not request.target.capabilities:
        remedy = "Name them in ort_assume."
        yield Blocker("no-gpu", "need", "the GPUs to compile for", remedy, "none is known")
    fatal = ", ".join(fatal_options(request.settings.build_options))
    if fatal:
        what = "the parts that the verification runs"
        found = f"{fatal} leaves them out"
        yield Blocker("bad-setting", "need", what, "Take that out of ort_build_options.", found)
    available = request.recall("nvcc", partial(_available_minors, request))
    if cuda not in available:
        have = ", ".join(map(str, available)) or "none"
        remedy = "Install such a toolkit; with --sudo it comes from NVIDIA's repository."
        if request.jetpack:
            remedy = "A Jetson builds with JetPack's CUDA alone. Use another release, or ort_wheel."
        what = f"nvcc of CUDA {needs.cuda} to be built"
        yield Blocker("build-failed", "need", what, remedy, f"the host can have {have}")
    elif not _has_compiler(request, needs, cuda):
        known = sorted(compilers(request.platform))
        found = f"{host.os} has GCC {', '.join(map(str, known))}"
        too_old = known[-1] < needs.gcc
        what = f"GCC {needs.gcc} or later" if too_old else f"a GCC that nvcc {cuda} accepts"
        yield Blocker("build-failed", "need", what, "Build another release.", found)
    elif not _suits_glibc(host, cuda):
        found = f"nvcc {cuda} cannot compile against glibc {host.glibc}"
        yield Blocker("build-failed", "need", "a later CUDA", "Install a later toolkit.", found)


def toolkit_for(host: Host, settings: StackSettings, cuda: Version) -> Toolkit | None:
    """Return the host's toolkit of this minor, if it has one with nvcc."""
    return next((t for t in _toolkits(host, settings) if t.version == cuda), None)


def _toolkits(host: Host, settings: StackSettings) -> list[Toolkit]:
    home = settings.cuda_home
    return [t for t in host.toolkits if t.nvcc and (not home or home in t.asked)]


def _releases(request: StackRequest) -> list[Version]:
    """List the releases that could be built, newest first. A local source tree is only one."""
    source = request.settings.build_source
    if source and source.version:
        return [source.version]
    named = request.settings.version.named
    known = {*tags(), *(build.version for build in request.inputs.catalog.ort)}
    return sorted(known | ({named} if named and len(named.release) == 3 else set()), reverse=True)


def _available_minors(request: StackRequest) -> list[Version]:
    """List the CUDA minors whose nvcc the host has, and then those that it can install."""
    if request.jetpack:
        return [request.jetpack.cuda]
    host = request.host
    settings = request.settings
    minors = sorted(toolkit.version for toolkit in _toolkits(host, settings))
    repository = request.platform and request.platform.repository
    if host.root and repository and not settings.cuda_home and settings.cuda_source != "existing":
        carried = request.inputs.lookups.cuda_minors
        minors += sorted(repository.cuda if carried is None else carried)
    return list(dict.fromkeys(minors))


@cache
def _proven_minors(
    own: _Numbers, published: frozenset[tuple[_Numbers, _Numbers]]
) -> tuple[tuple[int, int], ...]:
    """Pair each CUDA major with the minor that Microsoft built the nearest release with.

    `published` pairs a series of releases, such as (1, 24), with the CUDA of its wheels. The
    release's `own` series is best, then the latest before it, then the first after it.
    """
    best: dict[int, int] = {}
    for series, (major, minor) in sorted(published):
        if series <= own or major not in best:
            best[major] = minor
    return tuple(best.items())


def _minors(
    request: StackRequest, needs: BuildRequirements, proven: tuple[tuple[int, int], ...]
) -> list[Version]:
    """Pick the best CUDA minor of each major, for a release that compiles with `proven`.

    If the host can have none that suits the release, pick one anyway, so that the refusal names it.
    """
    drawbacks = request.recall(("drawbacks", needs.gcc), partial(_drawbacks, request, needs))
    proven_minor = dict(proven)

    def distance(cuda: Version) -> int:
        return abs(cuda.minor - proven_minor.get(cuda.major, 0))

    allowed = filter(needs.cuda.allows, drawbacks)
    usable = sorted(allowed, key=lambda cuda: (drawbacks[cuda], distance(cuda)))
    best = {cuda.major: cuda for cuda in reversed(usable)}
    return sorted(best.values(), reverse=True) or [next(filter(needs.cuda.allows, cuda_minors()))]


def _drawbacks(request: StackRequest, needs: BuildRequirements) -> dict[Version, tuple[bool, ...]]:
    """Map each available CUDA minor to its drawbacks, the worst first. Sorting finds the best."""
    return {
        cuda: (
            not request.settings.cuda.allows(cuda),
            not all(gpu_family(cc).cuda.allows(cuda) for cc in request.target.capabilities),
            not (_has_compiler(request, needs, cuda) and _suits_glibc(request.host, cuda)),
            not toolkit_for(request.host, request.settings, cuda),
        )
        for cuda in request.recall("nvcc", partial(_available_minors, request))
    }


def _has_compiler(request: StackRequest, needs: BuildRequirements, cuda: Version) -> bool:
    """Say whether the distribution has a GCC for the build. True for an unknown one."""
    known = compilers(request.platform)
    return not known or any(major in known for major in gcc_range(needs, cuda))


def _suits_glibc(host: Host, cuda: Version) -> bool:
    return not host.glibc or compiles_against(cuda, host.glibc)


def _usable_majors(accepted: tuple[int, ...], in_jetpack: Version | None) -> tuple[int, ...]:
    """Narrow a library's accepted majors to JetPack's, if that is one of them."""
    return (in_jetpack.major,) if in_jetpack and in_jetpack.major in accepted else accepted


def _source_name(settings: StackSettings) -> str:
    return redact(settings.build_source.location) if settings.build_source else ""


def _candidate(
    request: StackRequest, version: Version, needs: BuildRequirements, cuda: Version, cudnn: int
) -> Wheel:
    settings = request.settings
    jetpack = request.jetpack
    tensorrt = _usable_majors(needs.tensorrt, jetpack.tensorrt if jetpack else None)[0]
    recipe = request.recall(("recipe", cuda), partial(_recipe, request, cuda))
    return _unbuilt(
        version, request.host.arch, recipe, cudnn, tensorrt if settings.tensorrt else None
    )


def _recipe(request: StackRequest, cuda: Version) -> Recipe:
    architectures = tuple(map(architecture, request.target.capabilities))
    return Recipe(
        architectures,
        cuda,
        _source_name(request.settings),
        request.settings.build_options,
        request.inputs.source_digest,
    )


@cache
def _unbuilt(
    version: Version, arch: str, recipe: Recipe, cudnn: int, tensorrt: int | None
) -> Wheel:
    """Describe the wheel that a build is expected to make."""
    needs = build_requirements(version, arch)
    assert needs
    build = declared_build(
        version,
        arch,
        map(abi, needs.pythons),
        cuda=recipe.cuda,
        cudnn_major=cudnn,
        tensorrt_major=tensorrt,
        sass=recipe.architectures,
    )
    return Wheel(replace(build, c_library=True), "build", measured=False, recipe=recipe)
