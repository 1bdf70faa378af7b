"""What a plan says of `ort_service`, so that no pause of it comes unannounced."""

from dataclasses import replace

from .choose.model import StackPlan


def announce_service(plan: StackPlan) -> StackPlan:
    """Add to the reasons of a plan that switches what that does to the service."""
    if not plan.settings.service or plan.action not in ("install", "repair", "rollback"):
        return plan
    line = f"The switch restarts {', '.join(plan.settings.service)}."
    if plan.target.real:
        line += (
            " If that holds too much of the GPU for the checks, it is stopped for them,"
            " on one host at a time."
        )
    return replace(plan, reasons=(*plan.reasons, line))
