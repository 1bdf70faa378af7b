"""Carries out the jobs on installed stacks: verify, roll back, remove."""

from dataclasses import replace

from ..model.findings import Finding, FindingError, error
from ..model.records import PASSED
from ..model.stack import InstalledStack
from ..onhost.checks.protocol import Outcome
from ..onhost.stack import protocol
from ..plan.choose.drift import settings_digest
from ..plan.choose.model import Plan, StackPlan
from ..plan.inputs import local_inputs
from ..plan.locks.locked import lock_files
from ..plan.origin import given_for_this_run, unseen_settings
from ..remote.agent import Agent
from ..remote.connection import Remote
from ..settings import HostSettings
from .checks.job import model_files
from .checks.saved import saved_checks
from .checks.verdict import (
    outcome_of,
    verify_current,
    verify_with_given_checks,
    with_fallbacks_as_errors,
)
from .generation import switch_job
from .host import finish, finish_host
from .outcome import HostOutcome, StackOutcome, refused
from .service import with_room

_HOOKS = ("service", "on_switch", "health")


def verify(remote: Remote, plan: Plan) -> HostOutcome:
    """Verify each installed stack and compare its files with their hashes. Nothing is repaired."""
    agent = Agent(remote, plan.host, plan.settings)
    kept = [stack for stack in plan.stacks if stack.action == "keep"]
    checked = iter(verify_current(agent, kept, upkeep=True))
    stacks = [
        with_fallbacks_as_errors(verify_with_given_checks(agent, stack, next(checked)))
        if stack.action == "keep"
        else replace(refused(stack), status="failed", note="")
        for stack in plan.stacks
    ]
    return HostOutcome(tuple(stacks), plan.host_findings)


def rollback(remote: Remote, plan: Plan) -> HostOutcome:
    """Switch each stack to its previous generation, if that passes its verification."""
    agent = Agent(remote, plan.host, plan.settings)
    outcomes = []
    for stack in plan.stacks:
        try:
            outcomes.append(_rollback(agent, stack))
        except FindingError as failure:  # the other stacks may have been switched
            outcomes.append(StackOutcome(stack.name, "failed", findings=failure.findings))
    return finish_host(agent, plan, outcomes)


def _rollback(agent: Agent, stack: StackPlan) -> StackOutcome:
    if stack.action == "refuse":
        return refused(stack)
    installed = stack.installed
    assert installed
    given = given_for_this_run(stack, agent.settings)
    lacking = _lacking_hooks(installed, agent.settings)
    if lacking and (stack.action != "keep" or installed.unfinished):
        return refused(replace(stack, findings=(lacking,)))
    if stack.action == "keep":
        (outcome,) = verify_current(agent, [stack], upkeep=True)
        # If the saved hooks are still due, they have failed, and the settings may have fixed them.
        given |= {name for name in _HOOKS if getattr(stack.settings, name)}
        named = agent.settings.rollback_to
        note = f"already on generation {named}" if named else "already rolled back"
        return replace(finish(agent, stack, outcome, given), note=note)
    assert stack.spec
    assert installed.previous
    locks = lock_files(agent.settings)[0] if agent.settings.bundle else []
    digests = [settings_digest(stack.settings, local_inputs(agent.host, stack.settings, locks))]
    unseen = unseen_settings(installed, agent.settings)
    if unseen.keys:
        digests.append(unseen.digest)  # it must hold against the command that made the stack too
    job: protocol.SwitchRequest = {**switch_job(agent, stack, given), "hold": digests}
    # The generation may share a model with the settings, and a damaged copy is then sent again.
    sent = [
        file for file in model_files(stack.settings) if file.sha256 in agent.host.prefix.shipped
    ]
    if sent:
        from ..remote.ship import ship

        ship(agent, sent, lasting=True)
    checks = saved_checks(agent, stack, stack.spec, installed.previous, given)
    checks["verify"]["content"] = True

    def attempt(may_stop: bool) -> Outcome:
        request: protocol.RollbackRequest = {
            **job,
            **checks,
            "may_stop": may_stop,
            "to": agent.settings.rollback_to,
        }
        return agent.call(protocol.ROLLBACK, request)

    answer = with_room(agent, stack.name, attempt)
    outcome = outcome_of(stack, stack.spec, installed.folder, answer)
    if outcome.status not in PASSED:
        note = f"left as it was, since generation {installed.previous} did not pass"
        return replace(refused(stack), note=note, findings=outcome.findings)
    return replace(outcome, note=f"rolled back to generation {installed.previous}", changed=True)


def _lacking_hooks(installed: InstalledStack, settings: HostSettings) -> Finding | None:
    """Return an error if neither the host nor this run has the hooks. Release 0.1 saved none."""
    unseen = unseen_settings(installed, settings).keys
    keys = [key for key in unseen if key.removeprefix("ort_") in _HOOKS]
    if installed.hooks or not keys:
        return None
    message = (
        f"Stack {installed.name} was deployed with {', '.join(keys)}, which it has not saved and "
        "this run does not see. So its service would not follow a rollback."
    )
    return error("other-settings", message, "Give that with --data, or as null to go without.")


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
