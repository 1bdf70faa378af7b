"""What a plan says of `ort_service`, so that no pause of it comes unannounced."""

from dataclasses import replace

from ..settings import HostSettings
from .choose.model import StackPlan
from .origin import given_for_this_run


def announce_service(plan: StackPlan, settings: HostSettings) -> StackPlan:
    """Add to the reasons of a plan that switches what that does to the service."""
    units = plan.settings.service
    saved = plan.installed.services if plan.installed else ()
    if plan.action == "rollback" and saved and "service" not in given_for_this_run(plan, settings):
        units = saved
    if not units or plan.action not in ("install", "repair", "rollback"):
        return plan
    line = f"The switch restarts {', '.join(units)}."
    if plan.target.real:
        line += (
            " If that holds too much of the GPU for the checks, it is stopped for them,"
            " on one host at a time."
        )
    return replace(plan, reasons=(*plan.reasons, line))
