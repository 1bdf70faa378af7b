"""Applies the application's pins of ONNX Runtime, which may name the CPU package."""

from dataclasses import replace

from packaging.version import Version

from ...model.findings import Finding, info
from ...support.versions import Wanted, find_version
from .model import StackRequest
from .rank import Choice, candidates, choose


def choose_by_pins(request: StackRequest) -> tuple[Choice, list[Finding]]:
    """Choose a wheel that meets the application's pins, with a note if one was overridden.

    A pin of the CPU package `onnxruntime` is overridden if no GPU release can meet it. A stack that
    was installed that way keeps its release for as long as the pins stay the same.
    """
    application = request.inputs.application
    kept = request.kept
    same_pins = kept and kept.pins and kept.pins == application.pins
    if kept and same_pins and not application.ort.allows(kept.wheel.build.version):
        choice = choose(_pinned(request, Wanted(f"=={kept.wheel.build.version}")))
        if choice.best:
            return choice, []
    choice = choose(request)
    if choice.best or not application.cpu:
        return choice, []
    if candidates(request) and not request.inputs.packages.ignore_cpu_pin:
        return choice, []

    request = _pinned(request, application.gpu)
    if application.gpu or request.settings.version:
        choice = choose(request)
        why = "the pin of the GPU package"
    else:
        choice = _nearest(request, application.cpu) or choose(request)
        why = "the nearest release"
    if not choice.best:
        return choice, []
    message = (
        f"onnxruntime{application.cpu} is the CPU package, and is overridden by {why}: "
        f"onnxruntime-gpu {choice.best.spec.wheel.build.version}."
    )
    return choice, [info("requirement-adapted", message, "To choose another, set ort_version.")]


def _nearest(request: StackRequest, pin: Wanted) -> Choice | None:
    """Choose the fitting release that is nearest to the pin. Of two as near, the newer wins."""
    pinned = find_version(pin.text) or Version("1")
    releases = sorted({wheel.build.version for wheel in candidates(request)}, reverse=True)
    releases.sort(
        key=lambda v: (
            abs(v.minor - pinned.minor),
            v.minor < pinned.minor,
            abs(v.micro - pinned.micro),
        )
    )
    choices = (choose(_pinned(request, Wanted(f"=={release}"))) for release in releases)
    return next((choice for choice in choices if choice.best), None)


def _pinned(request: StackRequest, ort: Wanted) -> StackRequest:
    """Return the request with the application's pin of ONNX Runtime replaced."""
    application = replace(request.inputs.application, ort=ort)
    return replace(request, inputs=replace(request.inputs, application=application))
