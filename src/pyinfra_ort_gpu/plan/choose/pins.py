"""Applies the application's pins of ONNX Runtime, and lets those give way that may.

What a project requires of the GPU package always holds. A lock's choice was made for another
machine, and a pin of the CPU package says nothing of CUDA, so those two give way to the host.
"""

from dataclasses import dataclass, replace

from packaging.version import Version

from ...catalog.cuda import defects
from ...model.findings import Finding, error, info
from ...support.versions import Wanted, find_version
from .model import Application, StackRequest
from .rank import Choice, candidates, choose
from .reasons import clause, pin_text, refusal


@dataclass(frozen=True)
class PinnedChoice:
    """A choice, and the request that it answers, whose pin may be wider than the application's."""

    request: StackRequest
    choice: Choice
    notes: tuple[Finding, ...] = ()


def choose_by_pins(request: StackRequest) -> PinnedChoice:
    """Choose a wheel that meets the application's pins, or else the nearest that they allow.

    A stack whose pin gave way keeps its release for as long as the pins stay the same.
    """
    application = request.inputs.application
    kept = request.kept
    same_pins = kept and kept.pins in application.equal_pins
    if kept and same_pins and not application.ort.allows(kept.wheel.build.version):
        choice = choose(_pinned(request, Wanted(f"=={kept.wheel.build.version}")))
        if choice.best:
            return PinnedChoice(request, choice)

    as_pinned = choose(request)
    if as_pinned.best or not _may_give_way(request):
        return PinnedChoice(request, as_pinned)
    for allowed in _wider_ranges(request):
        wider = _pinned(request, allowed)
        choice = _nearest(wider)
        if choice.best:
            release = choice.best.spec.wheel.build.version
            return PinnedChoice(wider, choice, (_gave_way(request, as_pinned, allowed, release),))
    return PinnedChoice(wider, choice)


def pinned_refusal(pinned: PinnedChoice) -> list[Finding]:
    """Return the errors for a choice without a wheel, and name any pin that is in the way."""
    request = pinned.request
    findings = refusal(request, pinned.choice)
    application = request.inputs.application
    if not application.ort or not application.required_ort or request.inputs.locked:
        return findings
    release = request.inputs.lookups.release_without_pin
    if not release:
        best = _nearest(_pinned(request, Wanted()), application.required_ort).best
        release = best.spec.wheel.build.version if best else None
    if not release:
        return findings
    message = f"{pin_text(application)} rules out every release that fits."
    remedy = f"Change it to onnxruntime-gpu=={release}, the nearest that fits, or to a range."
    if application.locked_ort:
        remedy += " Then make the project's lock again."
    return [*findings, error(findings[-1].code, message, remedy)]


def _may_give_way(request: StackRequest) -> bool:
    """Say whether to look beyond pins that no wheel meets."""
    inputs = request.inputs
    application, limits = inputs.application, inputs.packages
    if not application.ort:
        return False
    if inputs.locked and inputs.locked.pins:
        return False  # the lock file was made for other pins, so it is stale
    if limits.ignore_gpu_pin:
        return True
    if not application.has_soft_pin:
        return False
    if limits.ignore_soft_pin or not (limits.nvidia_wheels or limits.gpu_packages):
        return True
    # If only the packages are in the way, the search first looks for older ones.
    host_only = replace(limits, nvidia_wheels=None, gpu_packages=None)
    return not choose(replace(request, inputs=replace(inputs, packages=host_only))).best


def _wider_ranges(request: StackRequest) -> list[Wanted]:
    """List the ranges to fall back on. The last is the widest, and so explains a refusal."""
    application = request.inputs.application
    ranges = [application.declared_ort, application.required_ort]
    if application.gpu != application.required_ort:  # a lock may hold both, in different releases
        ranges.insert(0, application.gpu)
    if request.inputs.packages.ignore_gpu_pin:
        ranges.append(Wanted())
    return list(dict.fromkeys(ranges))


def _nearest(request: StackRequest, pin: Wanted | None = None) -> Choice:
    """Choose the fitting release that is nearest to the pin. Of two as near, the newer wins."""
    application = request.inputs.application
    pin = pin or application.gpu or application.cpu
    target = application.locked_ort or find_version(pin.text) or Version("1")

    def distance(release: Version) -> tuple[int, bool, int]:
        minors = release.minor - target.minor
        if minors < 0:
            return -minors, True, -release.micro
        return minors, False, release.micro if minors else abs(release.micro - target.micro)

    builds = (wheel.build for wheel in candidates(request))
    sound = {build.version for build in builds if all(d.constraint for d in defects(build))}
    for release in sorted(sorted(sound, reverse=True), key=distance):
        choice = choose(_pinned(request, Wanted(f"=={release}")))
        if choice.best:
            return choice
    return choose(request)


def _gave_way(request: StackRequest, lost: Choice, allowed: Wanted, release: Version) -> Finding:
    """Write the note on a pin that gave way to `release`. `lost` is what the pin itself gave."""
    application = request.inputs.application
    within = f" within {allowed}" if allowed else ""
    message = (
        f"{_overruled(application, release)} gives way to the nearest release{within} that fits: "
        f"onnxruntime-gpu {release}."
    )
    if lost.lost:
        wheel, blockers = min(lost.lost, key=lambda entry: len(entry[1]))
        message += f" {wheel.build.version} {' and '.join(map(clause, blockers))}."
    return info("requirement-adapted", message, "To choose another, set ort_version.")


def _overruled(application: Application, release: Version) -> str:
    """Name the line that `release` does not meet, a lock's first."""
    unmet = [each for each in application.ort_requirements if not each.wanted.allows(release)]
    line = max(unmet, key=lambda each: (each.locked, each.is_gpu))
    return str(line) if line.is_gpu else f"The CPU package {line}"


def _pinned(request: StackRequest, ort: Wanted) -> StackRequest:
    """Return the request with the application's pin of ONNX Runtime replaced."""
    application = replace(request.inputs.application, ort=ort)
    return replace(request, inputs=replace(request.inputs, application=application))
