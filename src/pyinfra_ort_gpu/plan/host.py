"""Plans one host: each of its stacks, and then what they need of its system."""

from ..model.findings import error, has_error
from ..model.host import Host
from ..settings import HostSettings
from ..system.plan import plan_system
from .choose.model import Plan, StackPlan
from .choose.target import check_host
from .holds import for_retry, with_cause_of_hold
from .service import announce_service
from .stack import PlanOptions, plan_stack
from .watch import describe_watch, watch_needs_update


def plan_host(
    host: Host, settings: HostSettings, thorough: bool = True, use_locks: bool = True
) -> Plan:
    """Return what a deploy would do on a surveyed host. Nothing on the host is changed.

    Unless `thorough`, the plan is a preview: no wheel of ONNX Runtime is fetched, and no file is
    pinned. Without `use_locks`, lock files are ignored.
    """
    findings = check_host(host)
    known = [stack.name for stack in settings.stacks]
    for name in set(settings.stack) - set(known):
        message = f"ort_stack names {name}, and the settings have {', '.join(known)}."
        remedy = "Name one of those, or add it to ort_stacks."
        findings.append(error("bad-setting", message, remedy))
    if settings.rollback_to:
        message = "ort_rollback_to is set, and only a rollback follows it."
        findings.append(error("bad-setting", message, "Run deploys/rollback.py, or remove it."))
    if has_error(findings):
        return Plan(host, settings, (), tuple(findings))

    options = PlanOptions("full" if thorough else "preview", use_locks)
    planned = (
        plan_stack(for_retry(host, stack), settings, stack, options).plan
        for stack in settings.chosen
    )
    stacks = tuple(announce_service(with_cause_of_hold(plan), settings) for plan in planned)
    watches = tuple(describe_watch(stack.settings) for stack in stacks if watch_needs_update(stack))
    return plan_system(Plan(host, settings, stacks, tuple(findings), watches=watches))


def plan_repair(plan: Plan, stack: StackPlan) -> StackPlan:
    """Plan a new generation for a stack that seemed intact, and then failed its verification."""
    host = for_retry(plan.host, stack.settings)
    repair = plan_stack(host, plan.settings, stack.settings, PlanOptions(broken=True)).plan
    return with_cause_of_hold(repair)
