"""Carries out the jobs on installed stacks: verify, roll back, remove."""

from dataclasses import replace

from ..model.findings import FindingError
from ..model.records import PASSED
from ..onhost.checks.protocol import Outcome
from ..onhost.stack import protocol
from ..plan.choose.drift import settings_digest
from ..plan.choose.model import Plan, StackPlan
from ..plan.inputs import local_inputs
from ..plan.locks.locked import lock_files
from ..plan.origin import lacks_settings, unseen_settings
from ..remote.agent import Agent
from ..remote.connection import Remote
from .checks.job import recorded_checks
from .checks.verdict import outcome_of, verify_current, with_fallbacks_as_errors
from .generation import switch_job
from .host import finish, finish_host
from .outcome import HostOutcome, StackOutcome, refused
from .service import with_room


def verify(remote: Remote, plan: Plan) -> HostOutcome:
    """Verify each installed stack and compare its files with their hashes. Nothing is repaired."""
    agent = Agent(remote, plan.host, plan.settings)
    kept = [stack for stack in plan.stacks if stack.action == "keep"]
    checked = iter(verify_current(agent, kept, upkeep=True))
    stacks = [
        with_fallbacks_as_errors(next(checked))
        if stack.action == "keep"
        else replace(refused(stack), status="failed", note="")
        for stack in plan.stacks
    ]
    return HostOutcome(tuple(stacks), plan.host_findings)


def rollback(remote: Remote, plan: Plan) -> HostOutcome:
    """Switch each stack to its previous generation, if that passes its verification."""
    agent = Agent(remote, plan.host, plan.settings)
    return finish_host(agent, plan, [_rollback(agent, stack) for stack in plan.stacks])


def _rollback(agent: Agent, stack: StackPlan) -> StackOutcome:
    if stack.action == "refuse":
        return refused(stack)
    if stack.action == "keep":
        (outcome,) = verify_current(agent, [stack], upkeep=True)
        return replace(finish(agent, stack, outcome), note="already rolled back")
    assert stack.spec
    assert stack.installed
    locks = lock_files(agent.settings)[0] if agent.settings.bundle else []
    digests = [settings_digest(stack.settings, local_inputs(agent.host, stack.settings, locks))]
    checks = recorded_checks(agent, stack, stack.spec, content=True)
    unseen = unseen_settings(stack.installed, agent.settings)
    if unseen.keys:
        digests.append(unseen.digest)  # it must hold against the command that made the stack too
    if lacks_settings(stack.installed, agent.settings):
        checks["standing"]["save"] = "never"  # that deploy may have checks that are unknown here
    job: protocol.SwitchRequest = {**switch_job(agent, stack), "hold": digests}

    def attempt(may_stop: bool) -> Outcome:
        request: protocol.RollbackRequest = {**job, "verify": checks, "may_stop": may_stop}
        return agent.call(protocol.ROLLBACK, request)

    answer = with_room(agent, stack.name, attempt)
    outcome = outcome_of(stack, stack.spec, stack.installed.folder, answer)
    if outcome.status not in PASSED:
        note = f"left as it was, since generation {stack.installed.previous} did not pass"
        return replace(refused(stack), note=note, findings=outcome.findings)
    return replace(
        outcome, note=f"rolled back to generation {stack.installed.previous}", changed=True
    )


def remove(remote: Remote, plan: Plan) -> HostOutcome:
    """Remove each stack that the plan names, and what the system no longer needs for it."""
    agent = Agent(remote, plan.host, plan.settings)
    outcomes = []
    for stack in plan.stacks:
        if stack.action == "remove":
            outcomes.append(_remove(agent, stack))
        elif stack.action == "refuse":
            outcomes.append(refused(stack))
        else:
            others = ", ".join(other.name for other in plan.host.prefix.stacks)
            note = others and f"the prefix holds {others}"
            outcomes.append(StackOutcome(stack.name, "absent", note=note))
    return finish_host(agent, plan, outcomes)


def _remove(agent: Agent, stack: StackPlan) -> StackOutcome:
    try:
        left = agent.call(protocol.REMOVE, protocol.Named(**agent.site, name=stack.name))
    except FindingError as failure:
        return StackOutcome(stack.name, "failed", stack.spec, findings=failure.findings)
    note = "its folder stays, since it holds other files" if left else ""
    return StackOutcome(stack.name, "removed", stack.spec, note=note, changed=True)
