"""The status of one stack: what is installed, its last verdict, and what a deploy would do."""

from dataclasses import replace

from ..apply.checks.job import fingerprint
from ..apply.checks.saved import with_saved_checks
from ..fleet.summary import model_figures
from ..model.findings import Finding, causes_first, error, has_error, info, warning
from ..model.host import Host
from ..model.records import PASSED, ModelReport
from ..model.stack import InstalledStack
from ..plan.changes import planned_changes
from ..plan.choose.drift import (
    added_by_hand,
    changes,
    damage,
    held_to,
    is_held,
    lost_gpu_wheel,
)
from ..plan.choose.model import ResolverInputs, StackPlan
from ..plan.choose.stack import resolve_stack
from ..plan.holds import failure_of_hold, with_cause_of_hold
from ..plan.inputs import local_inputs
from ..plan.origin import lacks_settings, with_origin_note
from ..plan.stack import PlanOptions, plan_stack
from ..plan.upkeep import as_installed
from ..plan.watch import unwatched
from ..settings import HostSettings, StackSettings
from ..support.wording import some
from .model import StackStatus
from .upgrades import find_upgrade

_VERIFY = "Run deploys/verify.py."
_UNKNOWN = "not known without a download; ort-gpu plan tells"


def managed_stack(
    host: Host, settings: StackSettings, shared: HostSettings, usable: bool
) -> StackStatus:
    """Return the status of a stack that the settings describe.

    `usable` is false on a host that can take no stack at all. Then nothing is planned.
    """
    status = _as_found(host, settings, shared)
    status = _with_findings(status, *unwatched(host, settings))
    if not usable:
        return status
    result = plan_stack(host, shared, settings, PlanOptions("offline"))
    plan, inputs = with_cause_of_hold(result.plan), result.inputs
    if result.needs_network and not plan.settled:
        warnings = [finding for finding in plan.findings if finding.code == "lock-stale"]
        return replace(_with_findings(status, *warnings), pending=_UNKNOWN)
    if not inputs:
        return _with_findings(status, *plan.findings)
    held = plan.installed and is_held(plan.installed, settings, inputs)
    status = replace(status, rolled_back=bool(held), pending=_pending(status, plan))
    if any(finding.code == "other-prefix" for finding in plan.findings):
        status = replace(status, findings=())  # "not installed" would mislead
    if plan.action == "install" and status.spec and (plan.lock_file or not settings.upgrade):
        plan = replace(plan, findings=(*plan.findings, *_settings_drift(status, plan)))
    return _with_plan(status, host, plan, inputs)


def unmanaged_stack(
    host: Host, installed: InstalledStack, shared: HostSettings, usable: bool
) -> StackStatus:
    """Return the status of an installed stack whose settings this run does not have."""
    staged = installed.verdict is not None and installed.verdict.status == "staged"
    named = [stack for stack in shared.stacks if stack.name == installed.name]
    given = named[0] if named else StackSettings(installed.name)
    settings = replace(given.without(*given.shaping()), require_gpu=not staged)
    status = replace(_as_found(host, settings, shared), managed=bool(named))
    if usable and status.spec:
        inputs = local_inputs(host, settings)
        plan = resolve_stack(host, *held_to(status.spec, settings, inputs))
        findings = tuple(finding for finding in plan.findings if finding.code != "rolled-back")
        status = _with_plan(status, host, replace(plan, findings=findings), inputs)
    status = _with_findings(status, *filter(None, [failure_of_hold(installed)]))
    if lacks_settings(installed, shared):
        findings = with_origin_note(installed, shared, status.findings)
        return replace(status, upgrade=None, findings=findings)
    message = f"Stack {installed.name} is installed, and the settings do not name it."
    remedy = "Add it to ort_stacks; or name it in ort_stack, and run deploys/remove.py."
    return _with_findings(status, info("unmanaged", message, remedy))


def _as_found(host: Host, settings: StackSettings, shared: HostSettings) -> StackStatus:
    """Return the status of what is installed, without regard to what the settings would choose."""
    plan = as_installed(host, settings)
    installed = plan.installed
    if not installed or installed.current is None:
        return StackStatus(settings.name, "absent", findings=plan.findings)
    status = StackStatus(
        settings.name,
        "unreadable",
        spec=plan.spec,
        generation=installed.current,
        release=installed.manifest.release if installed.manifest else None,
        rolled_back=installed.held is not None,
        drift=(
            *damage(installed),
            *(f"{name} {v} was added by hand" for name, v in added_by_hand(installed).items()),
        ),
        findings=plan.findings,
    )
    if installed.newer_format:  # not damage: only a newer release can read it
        others = tuple(finding for finding in plan.findings if finding.code != "drift")
        return replace(status, drift=(), findings=others)
    status = _with_findings(status, *filter(None, [lost_gpu_wheel(installed)]))
    return _with_verdict(status, host, plan, installed, shared) if plan.spec else status


def _with_verdict(
    status: StackStatus,
    host: Host,
    plan: StackPlan,
    installed: InstalledStack,
    shared: HostSettings,
) -> StackStatus:
    """Add the last verdict, and a warning if it is missing or no longer valid."""
    verdict, name = installed.verdict, status.name
    if not verdict or verdict.status not in (*PASSED, "failed"):
        finding = warning("unverified", f"Stack {name} has no verdict on record.", _VERIFY)
        return _with_findings(replace(status, status="unverified"), finding)
    now = with_saved_checks(fingerprint(host, plan, installed.replaced), installed, shared)
    status = replace(
        status,
        status=verdict.status,
        verdict=replace(verdict, at=str(verdict.at), models=_readable(verdict.models)),
        changed=verdict.circumstances != now or bool(damage(installed)),
    )
    status = _with_findings(status, *verdict.findings)
    if verdict.status == "failed" and has_error(verdict.findings):
        return status
    if verdict.status == "failed":  # the first release did not record why
        message = f"Stack {name} failed its last verification."
        return _with_findings(
            status, error("inference-failed", message, "Run ort-gpu doctor on the host.")
        )
    if status.changed:
        message = f"The host, stack {name} or its check has changed since its last verdict."
        saved = installed.saved_checks.fingerprint if installed.saved_checks else now
        remedy = _VERIFY if now.user_checks == saved.user_checks else "Run deploys/ort_gpu.py."
        return _with_findings(
            replace(status, status="stale"), warning("unverified", message, remedy)
        )
    return status


def _readable(models: tuple[ModelReport, ...]) -> tuple[ModelReport, ...]:
    """Leave out figures that are damaged, so that one host's file cannot spoil the fleet's page."""
    try:
        return tuple(model for model in models if model["name"] and model_figures(model))
    except (KeyError, TypeError, ValueError, AttributeError):
        return ()


def _with_plan(
    status: StackStatus, host: Host, plan: StackPlan, inputs: ResolverInputs
) -> StackStatus:
    """Add a plan's findings, and the upgrade that is available."""
    if status.ort_version and not plan.settled:
        status = replace(status, upgrade=find_upgrade(host, plan, inputs, status.ort_version))
    # What a package carries is no change of state, and must not fail `status --strict` for good.
    return _with_findings(status, *(each for each in plan.findings if each.code != "own-runtime"))


def _pending(status: StackStatus, plan: StackPlan) -> str | None:
    """Say what the next deploy would do, such as "repair it", or None if it would do nothing."""
    if plan.action == "repair":
        return "repair it"
    if plan.action != "install" or not plan.spec:
        return None
    if not status.spec:
        return f"install {plan.spec}"
    if plan.spec == status.spec and (planned := planned_changes(plan)) and planned[1]:
        return f"change {some([change['name'] for change in planned[1]], 4)}"
    return f"change {', '.join(changes(status.spec, plan.spec))}"


def _settings_drift(status: StackStatus, plan: StackPlan) -> list[Finding]:
    """Warn that a stack differs from its settings or its lock, unless the plan has said so."""
    if any(finding.code == "drift" for finding in plan.findings):
        return []
    source = f"lock, {plan.lock_file}" if plan.lock_file else "settings"
    message = f"Stack {status.name} differs from its {source}. A deploy would {status.pending}."
    remedy = f"Run deploys/ort_gpu.py, or change the {source.partition(',')[0]} back."
    return [warning("drift", message, remedy)]


def _with_findings(status: StackStatus, *findings: Finding) -> StackStatus:
    return replace(status, findings=causes_first([*status.findings, *findings]))
