"""What a deploy makes of a stack that a rollback holds on its previous generation."""

from dataclasses import replace

from ..model.findings import Finding, error
from ..model.host import Host
from ..model.records import AFTER_FAILURE
from ..model.stack import InstalledStack
from ..settings import StackSettings
from .choose.drift import RETRY
from .choose.model import StackPlan


def for_retry(host: Host, settings: StackSettings) -> Host:
    """Return the host as a stack's plan is to see it: with `ort_retry`, as if nothing were held."""
    return host.without_holds() if settings.retry else host


def with_cause_of_hold(plan: StackPlan) -> StackPlan:
    """Turn the warning of a hold into an error, if a failure caused it and not the user.

    The plan's action stays, so the generation in use is still verified and repaired.
    """
    failure = failure_of_hold(plan.installed) if plan.held and plan.installed else None
    if not failure:
        return plan
    others = (finding for finding in plan.findings if finding.code != "rolled-back")
    return replace(plan, findings=(failure, *others))


def failure_of_hold(installed: InstalledStack) -> Finding | None:
    """Return an error if the stack is held because its service failed on the newer release."""
    if AFTER_FAILURE not in (installed.held or ""):
        return None
    message = (
        f"This release of stack {installed.name} is not in use: its service was not healthy on it, "
        "so the stack was rolled back."
    )
    return error("rolled-back", message, f"`ort-gpu history` shows why. {RETRY}")
