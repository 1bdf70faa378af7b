"""Settings that made a stack and that this command cannot see, such as keyword arguments."""

from collections.abc import Iterable
from dataclasses import replace

from ..model.findings import Finding, causes_first, info, warning
from ..model.stack import InstalledStack
from ..settings import HostSettings
from .model import StackPlan


def unseen_keywords(installed: InstalledStack | None, settings: HostSettings) -> list[str]:
    """Name the settings that another deploy file gave the stack as keyword arguments."""
    origin = installed.origin if installed else None
    if not origin or origin.deploy == settings.origin.deploy:
        return []
    return [key for key, digest in origin.keywords if (key, digest) not in settings.given]


def with_origin(plan: StackPlan, settings: HostSettings) -> StackPlan:
    """Warn if the plan would change a stack whose settings are not all known here."""
    installed = plan.installed
    if not installed or not installed.origin or plan.action != "install":
        return plan
    findings = told_of_keywords(installed, settings, plan.findings, changing=True)
    # An option that is given again with another value is changed on purpose.
    again = dict(settings.origin.options + settings.origin.keywords)
    options = (pair for pair in installed.origin.options if pair not in settings.given)
    if lost := ", ".join(key for key, _ in options if key not in again):
        message = f"Stack {plan.name} got {lost} from --data, and would now be made without that."
        remedy = "To keep them, give the same --data again, or move them into the inventory."
        findings += (warning("other-settings", message, remedy),)
    return replace(plan, findings=causes_first(findings))


def told_of_keywords(
    installed: InstalledStack,
    settings: HostSettings,
    findings: Iterable[Finding],
    changing: bool = False,
) -> tuple[Finding, ...]:
    """Say which deploy file the stack belongs to, and name that file in the other remedies."""
    if not (unseen := ", ".join(unseen_keywords(installed, settings))) or not installed.origin:
        return tuple(findings)
    deploy = installed.origin.deploy
    note = (warning if changing else info)(
        "other-settings",
        f"Stack {installed.name} got {unseen} from keyword arguments in {deploy}, which this "
        "command does not see. Another deploy would make the stack without them.",
        f"Deploy it only with {deploy}, or move those settings into the inventory.",
    )
    redirected = (
        replace(each, remedy=each.remedy.replace("deploys/ort_gpu.py", deploy)) for each in findings
    )
    return (*redirected, note)
