"""The application's pins of ONNX Runtime, where they cannot be taken as they stand."""

from dataclasses import replace

from packaging.version import Version

from ...model.findings import Finding, info
from ...support.versions import Wanted, find_version
from .model import StackRequest
from .rank import Choice, candidates, choose


def choose_by_pins(request: StackRequest) -> tuple[Choice, list[Finding]]:
    """Choose a wheel. A pin of the CPU package yields if no GPU release can meet it."""
    application, kept = request.inputs.application, request.kept
    made_so = kept and kept.pins and kept.pins == application.pins
    if kept and made_so and not application.ort.allows(kept.wheel.build.version):
        choice = choose(_pinned(request, Wanted(f"=={kept.wheel.build.version}")))
        if choice.best:
            return choice, []
    choice = choose(request)
    if (
        choice.best
        or not application.cpu
        or (candidates(request) and not request.inputs.packages.ignore_cpu_pin)
    ):
        return choice, []

    request = _pinned(request, application.gpu)
    if application.gpu or request.settings.version:
        choice, why = choose(request), "the pin of the GPU package"
    else:
        choice, why = _nearest(request, application.cpu) or choose(request), "the nearest release"
    if not choice.best:
        return choice, []
    message = (
        f"onnxruntime{application.cpu} is the CPU package, and yields to {why}: "
        f"onnxruntime-gpu {choice.best.spec.wheel.build.version}."
    )
    return choice, [info("requirement-adapted", message, "To choose another, set ort_version.")]


def _nearest(request: StackRequest, pin: Wanted) -> Choice | None:
    """Choose the nearest release that fits. Of two that are as near, the newer wins."""
    aim = find_version(pin.text) or Version("1")
    releases = sorted({wheel.build.version for wheel in candidates(request)}, reverse=True)
    releases.sort(
        key=lambda v: (abs(v.minor - aim.minor), v.minor < aim.minor, abs(v.micro - aim.micro))
    )
    choices = (choose(_pinned(request, Wanted(f"=={release}"))) for release in releases)
    return next((choice for choice in choices if choice.best), None)


def _pinned(request: StackRequest, ort: Wanted) -> StackRequest:
    application = replace(request.inputs.application, ort=ort)
    return replace(request, inputs=replace(request.inputs, application=application))
