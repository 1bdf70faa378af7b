"""Lists the candidate wheels of ONNX Runtime, and chooses the best that fits a host."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from ...build.candidates import build_candidates, recipe_holds
from ...catalog.feeds import feed_wheels
from ...catalog.jetpack import jetson_wheels
from ...model.stack import PythonChoice
from ...model.wheels import Wheel, wheel_python
from .fit import cuda_allowed, fit_wheel, python_for, same_release
from .model import Blocker, Fit, StackRequest
from .pythons import python_options

Rejected = tuple[tuple[Wheel, tuple[Blocker, ...]], ...]  # each wheel with the reasons against it


@dataclass(frozen=True)
class Choice:
    """The stack that was chosen, if any, and why the better wheels were rejected."""

    best: Fit | None
    lost: Rejected  # the published wheels that were tried before it, newest first
    unbuilt: Rejected = ()  # the same for builds from source


def choose(request: StackRequest) -> Choice:
    """Choose the best wheel. A build is tried only when no published wheel fits."""
    published = _choose_among(request, candidates(request))
    if published.best or not request.settings.build or request.inputs.own_wheel:
        return published
    built = choose_build(request)
    return Choice(built.best, published.lost, built.lost)


def choose_build(request: StackRequest) -> Choice:
    """Choose the best release to build from source."""
    return _choose_among(request, _allowed_wheels(request, build_candidates(request)))


def _choose_among(request: StackRequest, wheels: list[Wheel]) -> Choice:
    """Choose among the wheels. One with a known defect is the last resort: a stack can run it."""
    choice = _with_any_python(request, wheels)
    codes = {blocker.code for _, blockers in choice.lost for blocker in blockers}
    if choice.best or "wheel-defect" not in codes:
        return choice
    return _with_any_python(replace(request, allow_defects=True), wheels)


def _with_any_python(request: StackRequest, wheels: list[Wheel]) -> Choice:
    """Choose among the wheels. A standalone Python is tried only if nothing fits without one."""
    own = python_options(request, standalone=False)
    choice = _choose(request, wheels, own, {})
    if choice.best:
        return choice
    # More Pythons cannot help a wheel that already had one, so its blockers are reused.
    lost = {id(wheel): blockers for wheel, blockers in choice.lost if python_for(wheel, own)}
    return _choose(request, wheels, python_options(request, standalone=True), lost)


def candidates(request: StackRequest) -> list[Wheel]:
    """Return the wheels that the settings allow, newest first."""
    inputs = request.inputs
    jetpack = request.jetpack
    if inputs.own_wheel:
        wheels = [inputs.own_wheel]
    else:
        wheels = list(jetson_wheels(jetpack)) if jetpack else []
        if not jetpack or jetpack.sbsa:
            wheels += [Wheel(b) for b in inputs.catalog.ort if b.arch == request.host.arch]
        pinned = request.settings.cuda or request.settings.cudnn
        if pinned and not jetpack and not any(_matches_pins(request, wheel) for wheel in wheels):
            wheels += [w for w in feed_wheels(request.host.arch) if _matches_pins(request, w)]
    return _allowed_wheels(request, wheels)


def _allowed_wheels(request: StackRequest, wheels: list[Wheel]) -> list[Wheel]:
    """Return the wheels that exist and are allowed, newest first, as measured where they were."""
    inputs = request.inputs
    inspected = {_identity(wheel): wheel for wheel in inputs.lookups.inspected_wheels}
    wheels = [w for w in wheels if w not in inputs.lookups.missing_wheels]
    if inspected:
        wheels = [w if w.measured else inspected.get(_identity(w), w) for w in wheels]
    wheels.sort(key=lambda wheel: wheel.build.version, reverse=True)
    return [wheel for wheel in wheels if allowed(request, wheel)]


def _identity(wheel: Wheel) -> object:
    """Return what stays the same when an unmeasured wheel is inspected."""
    build = wheel.build
    if wheel.recipe:
        return wheel.recipe, build.version, build.cudnn_major
    if wheel.feed:
        return wheel.feed, build.version, wheel_python(build.files[0].filename)
    return wheel.origin


def _matches_pins(request: StackRequest, wheel: Wheel) -> bool:
    """Say whether a wheel is for a CUDA and a cuDNN that the settings call for."""
    cudnn = request.settings.cudnn
    major = wheel.build.cudnn_major
    releases = (r.version for r in request.inputs.catalog.cudnn if r.version.major == major)
    fits_cudnn = cudnn.allows(Version(str(major))) or any(map(cudnn.allows, releases))
    return allowed(request, wheel) and cuda_allowed(request, wheel.build) and fits_cudnn


def allowed(request: StackRequest, wheel: Wheel) -> bool:
    """Say whether `ort_version` and the application's requirements allow this release."""
    version = wheel.build.version
    inputs = request.inputs
    if version in inputs.packages.ruled_out:
        return False
    pinned = request.settings.version.allows(version) and inputs.application.ort.allows(version)
    return pinned and not (inputs.packages.newest_ort and version > inputs.packages.newest_ort)


def _choose(
    request: StackRequest,
    wheels: list[Wheel],
    pythons: list[PythonChoice],
    known: Mapping[int, tuple[Blocker, ...]],
) -> Choice:
    """Keep the installed release if it fits. Otherwise prefer native code, then the newest.

    `known` has the blockers of wheels that are already rejected, by each wheel's `id`.
    """
    for wheel in _installed_release(request, wheels):
        fit = fit_wheel(request, wheel, pythons)
        if isinstance(fit, Fit):
            return Choice(fit, ())

    fits: list[Fit] = []
    lost = []
    for wheel in wheels:
        native = [fit for fit in fits if fit.kernels == "native"]
        if native and wheel.build.version < native[0].spec.wheel.build.version:
            break
        result = known.get(id(wheel)) or fit_wheel(request, wheel, pythons)
        if isinstance(result, Fit):
            fits.append(result)
        else:
            lost.append((wheel, tuple(result)))
    if not fits:
        return Choice(None, tuple(lost))

    best = max(
        fits,
        key=lambda fit: (
            fit.kernels == "native",
            fit.spec.wheel.build.version,
            -pythons.index(fit.spec.python),
        ),
    )
    slow = (Blocker("no-kernel-image", "lack", "native code for this GPU"),)
    lost += [(fit.spec.wheel, slow) for fit in fits]
    newer = [entry for entry in lost if entry[0].build.version > best.spec.wheel.build.version]
    return Choice(best, tuple(sorted(newer, key=lambda e: e[0].build.version, reverse=True)))


def _installed_release(request: StackRequest, wheels: list[Wheel]) -> list[Wheel]:
    """List the installed wheel, and then the same release's wheels for other Pythons."""
    if not request.kept or not allowed(request, request.kept.wheel):
        return []
    kept = request.kept.wheel
    own = request.inputs.own_wheel
    if own:
        same_file = own.build.files[0].sha256 == kept.build.files[0].sha256
        return [replace(own, origin=kept.origin)] if same_file else []
    if kept.source == "url" and not kept.origin:
        return []  # `ort_wheel` has been removed
    same = [wheel for wheel in wheels if same_release(wheel, kept)]
    usable = recipe_holds(kept, request) and kept not in request.inputs.lookups.missing_wheels
    return [kept, *same] if usable else same
