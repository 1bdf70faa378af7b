"""The other jobs on installed stacks: verify, roll back, remove."""

from __future__ import annotations

from dataclasses import replace

from ..findings import FindingError, causes_first, error, has_error
from ..host import Host
from ..planning.host import local_supply
from ..resolve import Plan, StackPlan, check_host
from ..resolve.drift import settings_digest
from ..resolve.system import plan_restore
from ..settings import HostSettings
from .agent import Agent
from .generation import switch_job
from .host import refused, settled
from .outcome import HostOutcome, StackOutcome
from .remote import Remote
from .verification import PASSED, as_installed, outcome_of, verification_job, verify_current


def plan_upkeep(host: Host, settings: HostSettings) -> Plan:
    findings = tuple(check_host(host))
    stacks = () if has_error(findings) else tuple(as_installed(host, s) for s in settings.chosen)
    return Plan(host, settings, stacks, findings)


def verify(remote: Remote, plan: Plan) -> HostOutcome:
    agent = Agent(remote, plan.host, plan.settings)
    checked = iter(
        verify_current(agent, [stack for stack in plan.stacks if stack.action == "keep"])
    )
    stacks = [
        next(checked)
        if stack.action == "keep"
        else replace(refused(stack), status="failed", note="")
        for stack in plan.stacks
    ]
    return HostOutcome(tuple(stacks), plan.host_findings)


def plan_rollback(host: Host, settings: HostSettings) -> Plan:
    """A stack that is already rolled back stays, so that running this twice does not undo it."""
    _require_one_named(settings, "roll back")
    plan = plan_upkeep(host, settings)
    return replace(plan, stacks=tuple(map(_plan_rollback, plan.stacks)))


def _plan_rollback(stack: StackPlan) -> StackPlan:
    installed = stack.installed
    if stack.action == "refuse" or not installed or installed.held:
        return stack
    if not installed.previous_spec:
        message = f"Stack {stack.name} has no previous generation."
        finding = error("not-installed", message, "Pin the release you want in ort_version.")
        return replace(stack, action="refuse", findings=(finding,))
    reasons = (f"It returns to generation {installed.previous}.",)
    return replace(
        stack, action="rollback", spec=installed.previous_spec, findings=(), reasons=reasons
    )


def rollback(remote: Remote, plan: Plan) -> HostOutcome:
    agent = Agent(remote, plan.host, plan.settings)
    return settled(agent, plan, [_rollback(agent, stack) for stack in plan.stacks])


def _rollback(agent: Agent, stack: StackPlan) -> StackOutcome:
    if stack.action == "refuse":
        return refused(stack)
    if stack.action == "keep":
        return replace(verify_current(agent, [stack])[0], note="already rolled back")
    assert stack.spec
    assert stack.installed
    job = switch_job(stack) | {
        "hold": settings_digest(stack.settings, local_supply(agent.host, stack.settings)),
        "verify": verification_job(agent, stack, stack.spec),
    }
    outcome = outcome_of(
        stack, stack.spec, stack.installed.folder, agent.call("tasks.rollback", job)
    )
    if outcome.status not in PASSED:
        note = f"left as it was, since generation {stack.installed.previous} did not pass"
        return replace(refused(stack), note=note, findings=outcome.findings)
    return replace(
        outcome, note=f"rolled back to generation {stack.installed.previous}", changed=True
    )


def plan_removal(host: Host, settings: HostSettings) -> Plan:
    """It needs no GPU and no driver."""
    _require_one_named(settings, "remove")
    stacks = []
    for wanted in settings.chosen:
        stack = as_installed(host, wanted)
        findings = [f for f in stack.findings if f.code == "newer-format"]
        if not stack.installed and any(f.endswith(f"/{stack.name}") for f in host.prefix.elsewhere):
            findings += [f for f in stack.findings if f.code == "not-installed"]
        stack = replace(
            stack, action="remove" if stack.installed else "keep", findings=tuple(findings)
        )
        stacks.append(replace(stack, action="refuse") if findings else stack)
    unsafe = causes_first(f for f in check_host(host) if f.code == "permission-denied")
    return (
        Plan(host, settings, (), unsafe)
        if unsafe
        else plan_restore(Plan(host, settings, tuple(stacks)))
    )


def remove(remote: Remote, plan: Plan) -> HostOutcome:
    agent = Agent(remote, plan.host, plan.settings)
    outcomes = []
    for stack in plan.stacks:
        if stack.action == "remove":
            left = agent.call("tasks.remove", {"name": stack.name})["left"]
            note = "its folder stays, since it holds other files" if left else ""
            outcomes.append(
                StackOutcome(stack.name, "removed", stack.spec, note=note, changed=True)
            )
        else:
            outcomes.append(
                refused(stack) if stack.action == "refuse" else StackOutcome(stack.name, "absent")
            )
    return settled(agent, plan, outcomes)


def _require_one_named(settings: HostSettings, verb: str) -> None:
    if len(settings.stacks) > 1 and not settings.stack:
        names = ",".join(stack.name for stack in settings.stacks)
        remedy = f"Name one or more: --data ort_stack={names}"
        raise FindingError(error("bad-setting", f"It is not clear which stack to {verb}.", remedy))
