"""What a deploy makes of a stack that a rollback holds on its previous generation."""

from dataclasses import replace

from ..model.findings import error
from ..model.host import Host
from ..model.records import AFTER_FAILURE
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
    held = plan.installed and plan.installed.held
    if not plan.held or not held or AFTER_FAILURE not in held:
        return plan
    message = (
        f"This release of stack {plan.name} is not in use: its service was not healthy on it, "
        "so the stack was rolled back."
    )
    failure = error("rolled-back", message, f"`ort-gpu history` shows why. {RETRY}")
    others = (finding for finding in plan.findings if finding.code != "rolled-back")
    return replace(plan, findings=(failure, *others))
