"""The resolver's entry point, which chooses one stack for one host and does no I/O."""

from collections.abc import Iterator
from dataclasses import replace

from ...model.findings import Finding, causes_first, error, has_error, warning
from ...model.host import Host
from ...model.manifest import newer_manifest
from ...model.stack import Spec
from ...settings import StackSettings
from . import drift, reasons
from .fit import fit_wheel
from .model import Fit, ResolverInputs, StackPlan, StackRequest
from .pins import choose_by_pins, pinned_refusal
from .pythons import python_options
from .target import find_target


def resolve_stack(host: Host, settings: StackSettings, inputs: ResolverInputs) -> StackPlan:
    """Choose the ORT wheel, Python, CUDA and cuDNN, and say whether to keep, install or repair.

    The installed stack stays if it still fits. If nothing fits, the action is "refuse" and the
    findings say why.
    """
    installed = host.prefix.stack(settings.name)
    current = installed.manifest.spec if installed and installed.manifest else None
    target, findings = find_target(host, settings)
    findings += _obstacles(host, settings)
    plan = StackPlan(
        settings,
        "refuse",
        target=target,
        installed=installed,
        application=inputs.application,
        files=inputs.files,
        digest=drift.settings_digest(settings, inputs),
    )
    if has_error(findings):
        return replace(plan, findings=causes_first(findings), settled=True)

    if installed and current and drift.is_held(installed, settings, inputs):
        settings, inputs = drift.held_to(current, settings, inputs)
        plan = replace(plan, held=True)
        findings.append(
            warning(
                "rolled-back",
                f"Stack {settings.name} was rolled back, and stays so until its code, files or "
                "settings change.",
                drift.RETRY,
            )
        )
    kept = inputs.locked or (None if settings.upgrade else current)
    request = StackRequest(host, settings, inputs, target, kept)
    pinned = choose_by_pins(request)
    choice = pinned.choice
    findings += drift.drift_findings(installed) if installed else []
    fit = choice.best
    if not fit:
        return replace(plan, findings=causes_first(findings + pinned_refusal(pinned)))

    if inputs.locked and replace(inputs.locked, files=()) == fit.spec:
        fit = replace(fit, spec=replace(fit.spec, pins=inputs.locked.pins))  # as the lock has them
    files = inputs.held.files if inputs.held else inputs.file_digests
    fit = replace(fit, spec=replace(fit.spec, files=files, strict=settings.strict))
    why = [*reasons.why_others_lost(choice), *reasons.why_this(request, fit)]
    if installed and fit.spec == current:
        plan = replace(plan, action="repair" if drift.damage(installed) else "keep")
        why.insert(0, "The installed stack still fits.")
    else:
        plan = replace(plan, action="install")
        findings += pinned.notes
        if current:
            why.insert(0, f"This will change {', '.join(drift.changes(current, fit.spec))}.")
            findings += _no_longer_fits(request, current)
    findings += fit.warnings
    if plan.action != "keep" and not host.prefix.writable:
        message = f"{host.user} cannot write to {host.prefix.path}."
        findings.append(error("permission-denied", message, "Use --sudo, or another ort_prefix."))
        plan = replace(plan, action="refuse", settled=True)
    order = "nearest" if pinned.notes else "newest"
    return replace(
        plan,
        spec=fit.spec,
        kernels=fit.kernels,
        reasons=tuple(why or [f"It is the {order} release that the settings allow."]),
        findings=causes_first(findings),
    )


def _obstacles(host: Host, settings: StackSettings) -> Iterator[Finding]:
    """Yield the errors that rule out this stack, whichever wheel it gets."""
    installed = host.prefix.stack(settings.name)
    if installed and installed.newer_format:
        yield newer_manifest(settings.name, installed.newer_format)
    for folder in host.prefix.elsewhere:
        other, _, name = folder.rpartition("/")
        if name == settings.name and not (installed and installed.current):
            yield error(
                "other-prefix",
                f"Stack {name} is in {other}, and this run would put it in {host.prefix.path}.",
                f"Run {'without' if host.root else 'with'} --sudo, or choose one in ort_prefix.",
            )
    path = settings.python
    if isinstance(path, str) and not any(python.asked == path for python in host.pythons):
        unsafe = any(other.endswith(path.lstrip("~")) for other in host.unsafe_pythons)
        problem = (
            "root must not run, as another user can change it" if unsafe else "is not CPython 3"
        )
        yield error(
            "python-unavailable",
            f"ort_python names {path}, which {problem}.",
            "Name another interpreter, or give a version such as 3.12.",
        )


def _no_longer_fits(request: StackRequest, current: Spec) -> list[Finding]:
    """Warn if the installed stack must be replaced because the host has changed."""
    settings, inputs = drift.held_to(current, request.settings, request.inputs)
    request = replace(request, settings=settings, inputs=inputs, kept=current)
    fit = fit_wheel(request, current.wheel, python_options(request, standalone=True))
    if isinstance(fit, Fit):
        return []
    causes = "; ".join(reasons.clause(blocker) for blocker in fit)
    message = f"ORT {current.wheel.build.version} no longer fits the host: it {causes}."
    return [warning("drift", message, "deploys/ort_gpu.py replaces it with one that fits.")]
