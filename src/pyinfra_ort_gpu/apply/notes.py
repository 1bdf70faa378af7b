"""Records on a host what `status` and later runs must know of this run, if it has changed."""

from contextlib import suppress

from ..model.findings import LOST, Finding, FindingError
from ..model.host import Host
from ..model.records import PASSED, FindingRecord
from ..onhost.stack import hooks, protocol
from ..plan.choose.model import Plan, StackPlan
from ..plan.origin import origin_after
from ..remote.agent import Agent
from ..settings import StackSettings
from ..support.text import shown
from .checks.job import fingerprint, model_files
from .checks.saved import has_new_checks
from .generation import hooks_of
from .outcome import HostOutcome, StackOutcome


def claim_prefix(agent: Agent, plan: Plan) -> None:
    """Mark a prefix on a shared file system as this host's, so that no other host uses it."""
    prefix = plan.host.prefix
    wanted = any(stack.action != "refuse" for stack in plan.stacks)
    if wanted and prefix.shareable and prefix.writable and agent.python and not prefix.claim:
        agent.call(protocol.CLAIM, agent.site)


def note_outcome(agent: Agent, stack: StackPlan, outcome: StackOutcome) -> None:
    """Record on the host why a change failed, or else any new origin and the end of a hold."""
    prefix = agent.host.prefix
    installed = stack.installed
    errors = [finding for finding in outcome.findings if finding.severity == "error"]
    if not prefix.writable or LOST & {finding.code for finding in errors}:
        return
    # `status` finds a settled refusal by itself. A host that was never changed stays untouched.
    if stack.action == "refuse" and (stack.settled or not prefix.used):
        return
    job = protocol.NoteRequest(
        **agent.site,
        name=stack.name,
        faults=[],
        passed=not errors,
        origin=None,
        hooks=None,
        lift=False,
    )
    # A hold that a failure caused is an error, but the generation that it holds is sound.
    only_held = stack.action == "keep" and {finding.code for finding in errors} == {"rolled-back"}
    if errors and not outcome.changed and not only_held:
        # A current generation's failure is in its verdict, and the host has noted its service's.
        # Checks that it has never passed are not saved, so the watch would replace their verdict.
        if stack.action != "keep" or (outcome.status == "failed" and has_new_checks(agent, stack)):
            with suppress(FindingError):  # what made the change fail may stop this too
                job["faults"] = list(map(_as_record, errors))
                if stack.action == "refuse":  # a run that is at work will leave its own record
                    job["lock_timeout"] = 0
                agent.call(protocol.NOTE, job)
        return

    origin = origin_after(stack, agent.settings)
    job["origin"] = origin.to_json() if origin else None
    # A hold that other settings have ended must not come back with the old ones.
    was_held = stack.settings.retry or bool(installed and installed.held)
    job["lift"] = was_held and not stack.held and not errors
    overdue = job["lift"] or (job["passed"] and stack.name in dict(prefix.attempts))
    changed = origin != (installed and installed.origin) or (overdue and stack.action == "keep")
    job["hooks"] = _changed_hooks(stack)
    if (changed or job["hooks"]) and outcome.status in PASSED:
        agent.call(protocol.NOTE, job)


def _changed_hooks(stack: StackPlan) -> protocol.Hooks | None:
    """Return the hooks of a stack that gets no new generation, unless it has saved the same."""
    if stack.action != "keep" or not stack.installed:
        return None
    wanted = hooks_of(stack.settings)
    saved = stack.installed.hooks or hooks.digest(hooks_of(StackSettings()))
    return None if hooks.digest(wanted) == saved else wanted


def release_models(agent: Agent, plan: Plan, outcome: HostOutcome) -> None:
    """Ask the host to delete the model files that the settings no longer name.

    It keeps those that an older generation still checks, so a run that changes nothing does not ask
    again.
    """
    prefix = plan.host.prefix
    # A run that fails counts too, or each model that was tried in vain would stay.
    acted = any(stack.action != "refuse" for stack in plan.stacks)
    lost = LOST & {finding.code for finding in outcome.findings}
    if lost or not (prefix.models and prefix.writable and acted):
        return
    named = {file.sha256 for stack in plan.settings.stacks for file in model_files(stack)}
    unwanted = prefix.models - named
    if not unwanted:
        return
    if outcome.changed or not all(_verdict_is_valid(plan.host, stack) for stack in plan.stacks):
        with suppress(FindingError):  # it only frees room
            agent.call(
                protocol.RELEASE, protocol.ReleaseRequest(**agent.site, models=sorted(unwanted))
            )


def _verdict_is_valid(host: Host, stack: StackPlan) -> bool:
    installed = stack.installed
    if not installed or not installed.verdict:
        return False
    return installed.verdict.circumstances == fingerprint(host, stack, installed.replaced)


def _as_record(finding: Finding) -> FindingRecord:
    """Convert a finding for the host to store, with secrets masked."""
    return FindingRecord(
        code=finding.code,
        severity=finding.severity,
        message=shown(finding.message),
        remedy=shown(finding.remedy),
        kind=finding.kind,
    )
