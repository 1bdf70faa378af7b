"""The main job on one host: carry out its plan, and verify every stack."""

from dataclasses import replace

from ..model.findings import LOST, Finding, FindingError, causes_first, has_error
from ..model.records import PASSED
from ..model.stack import Watch
from ..onhost.stack.protocol import FINISH
from ..onhost.watch.protocol import WATCH, WatchRequest
from ..plan.choose.model import Plan, StackPlan
from ..plan.host import plan_host, plan_repair
from ..plan.watch import describe_watch, watch_needs_update, without_systemd
from ..remote.agent import Agent
from ..remote.connection import Remote, survey
from ..system.apply import SystemOutcome, finish_system, prepare_system
from ..system.python import prepare_python
from .checks.verdict import findings_of, reuse_verdict, verify_current
from .generation import build_generation, switch_job, undone
from .notes import claim_prefix, note_outcome, release_models
from .outcome import HostOutcome, StackOutcome, refused
from .service import start_service

# Findings whose cause may be in the stack's own files, which a new generation replaces.
_REPAIRABLE = {
    *("cpu-wheel-shadow", "numpy-abi", "broken-install", "wrong-result", "inference-failed"),
    *("library-missing", "library-stray", "cudnn-incomplete", "cudnn-mixed", "cpu-fallback"),
    "library-corrupt",
}


def converge(remote: Remote, plan: Plan) -> HostOutcome:
    """Make a host match its plan: prepare the system, then build, repair or verify each stack."""
    agent = Agent(remote, plan.host, plan.settings)
    claim_prefix(agent, plan)
    before = prepare_system(agent, plan)
    if before.python_refused:
        agent, plan, before = _with_standalone_python(agent, plan, before)
    if before.notes and not before.blocked:
        host = replace(survey(remote, plan.settings), python_packages=plan.host.python_packages)
        plan = plan_host(host, plan.settings)
        agent = Agent(remote, plan.host, plan.settings)

    kept = [stack for stack in plan.stacks if stack.action == "keep"]
    outcomes: dict[str, StackOutcome] = {}
    for stack in kept:
        reused = reuse_verdict(plan.host, stack)
        if reused:
            outcomes[stack.name] = reused
    unverified = [stack for stack in kept if stack.name not in outcomes]
    outcomes |= {outcome.name: outcome for outcome in verify_current(agent, unverified)}

    for stack in plan.stacks:
        name = stack.name
        if stack.action == "refuse":
            outcomes[name] = refused(stack)
        elif stack.action != "keep" and name in before.blocked:
            outcomes[name] = refused(replace(stack, findings=stack.findings + before.findings))
        elif stack.action != "keep":
            outcomes[name] = _renew(agent, plan, stack)
        elif _repairable(outcomes[name]):
            outcomes[name] = _repair(agent, plan, stack, outcomes[name])
        else:
            outcomes[name] = _keep(agent, stack, outcomes[name])
        try:
            note_outcome(agent, stack, outcomes[name])
        except FindingError as failure:
            outcomes[name] = _with_failure(outcomes[name], failure)
    result = finish_host(agent, plan, [outcomes[stack.name] for stack in plan.stacks], before)
    for stack in plan.stacks:
        if stack.action != "refuse" and outcomes[stack.name].current:
            result = _with_watch(agent, stack, result)
    release_models(agent, plan, result)
    return result


def _with_standalone_python(
    agent: Agent, plan: Plan, refusal: SystemOutcome
) -> tuple[Agent, Plan, SystemOutcome]:
    """Plan and prepare again, with a standalone Python for a package that is unsafe to install.

    If a stack cannot have one, as when its lock names the package, the refusal is returned.
    """
    host = replace(survey(agent.remote, plan.settings), python_packages=False)
    second_plan = plan_host(host, plan.settings)
    if any(s.action == "refuse" for s in second_plan.stacks if s.name in refusal.blocked):
        return agent, plan, refusal
    causes = tuple(finding for finding in refusal.findings if finding.kind == "lockout")
    agent.remote.log(f"{causes[0].message} Trying a standalone Python instead.")
    second_agent = Agent(agent.remote, host, plan.settings)
    second = prepare_system(second_agent, second_plan)
    findings = second.findings
    blocked = second.blocked
    for stack in second_plan.stacks:
        if stack.name in refusal.blocked and stack.name not in blocked:
            try:
                prepare_python(second_agent, stack)
            except FindingError as failure:
                findings += failure.findings
                blocked += (stack.name,)
    if blocked:
        findings = (*causes, *findings)
    outcome = SystemOutcome(refusal.notes + second.notes, findings, blocked)
    return second_agent, second_plan, outcome


def _with_watch(agent: Agent, stack: StackPlan, outcome: HostOutcome) -> HostOutcome:
    """Configure `ort_watch` and `ort_metrics`, and add the result to the host's outcome."""
    settings = stack.settings
    codes = {finding.code for finding in outcome.findings}
    # A verification only warns of metrics that it cannot write. Trying again makes that an error.
    due = watch_needs_update(stack) or bool(
        settings.metrics and codes & {"unwatched", "bad-setting"}
    )
    due = due and stack.action != "refuse"
    if not (due or settings.watch) or LOST & codes:
        return outcome
    was = stack.installed.watch if stack.installed else Watch()
    findings = without_systemd(agent.host, settings, was)
    notes = []
    if due:
        job = WatchRequest(
            **agent.site, name=stack.name, period=settings.watch, metrics=settings.metrics
        )
        try:
            faults = [Finding(**fault) for fault in agent.call(WATCH, job)]
        except FindingError as failure:
            faults = list(failure.findings)
        unchanged = (was.period, was.metrics) == (settings.watch, settings.metrics)
        retried = unchanged and (faults or not watch_needs_update(stack))
        notes = [] if retried or has_error(faults) else [describe_watch(settings)]
        findings += faults
    return replace(
        outcome,
        host_findings=(*outcome.host_findings, *findings),
        notes=(*outcome.notes, *notes),
    )


def finish_host(
    agent: Agent, plan: Plan, stacks: list[StackOutcome], before: SystemOutcome | None = None
) -> HostOutcome:
    """Finish the system's changes now that the stacks are done, and return the host's outcome.

    `before` is what preparing the system gave.
    """
    before = before or SystemOutcome()
    after = finish_system(
        agent,
        plan,
        in_use=[stack.name for stack in stacks if stack.current],
        changed=[stack.name for stack in stacks if stack.changed],
        failed=any(stack.status == "failed" for stack in stacks),
    )
    findings = (*plan.host_findings, *before.findings, *after.findings)
    return HostOutcome(tuple(stacks), findings, before.notes + after.notes)


def _renew(agent: Agent, plan: Plan, stack: StackPlan) -> StackOutcome:
    """Build a new generation. If that fails, report on the one that stays current."""
    try:
        return build_generation(agent, stack, plan.system)
    except FindingError as failure:
        findings = causes_first([*stack.findings, *failure.findings])
    outcome = StackOutcome(
        stack.name, "failed", stack.spec, note="not installed", findings=findings
    )
    if not stack.installed or not stack.installed.manifest:
        return outcome
    note = f"generation {stack.installed.current} stays current, since the new one failed"
    if {finding.code for finding in findings} & LOST:
        return replace(
            outcome, note="interrupted; `current` is the old generation or a verified new one"
        )
    try:
        now = survey(agent.remote, plan.settings).prefix.stack(stack.name)
        if now and now.current != stack.installed.current:
            spec = now.manifest.spec if now.manifest else None
            note = f"the run failed, and generation {now.current} is current now"
            return replace(outcome, spec=spec, note=note, changed=True)
        (old,) = verify_current(agent, [stack])
    except FindingError:
        return replace(outcome, note=note)
    return replace(old, note=note, findings=causes_first([*findings, *old.findings]))


def _keep(agent: Agent, stack: StackPlan, outcome: StackOutcome) -> StackOutcome:
    """Complete an interrupted run on a stack that stays, and start its service if that is down."""
    try:
        outcome = finish(agent, stack, outcome)
        return start_service(agent, switch_job(agent, stack), outcome)
    except FindingError as failure:
        return _with_failure(outcome, failure)


def _with_failure(outcome: StackOutcome, failure: FindingError) -> StackOutcome:
    """Add a later step's errors to an outcome. Raising them would hide the switches made so far."""
    return replace(outcome, findings=causes_first([*outcome.findings, *failure.findings]))


def _repairable(outcome: StackOutcome) -> bool:
    """Say whether a failed verification has causes that a new generation would fix."""
    # A new generation does not repair the host's libraries, though their findings have these codes.
    found = (f for f in outcome.findings if f.severity == "error" and f.code != "rolled-back")
    errors = {"system" if finding.kind == "system" else finding.code for finding in found}
    if outcome.status == "failed" and "library-corrupt" in errors and "system" not in errors:
        return True  # the damage may explain any other failure, such as that of `ort_check`
    return outcome.status == "failed" and bool(errors - {"cpu-fallback"}) and errors <= _REPAIRABLE


def _repair(agent: Agent, plan: Plan, stack: StackPlan, failed: StackOutcome) -> StackOutcome:
    """Rebuild a stack that failed its verification, and keep the failure as a warning."""
    agent.remote.log(f"{stack.name}: it failed its verification, and is being rebuilt")
    repair = plan_repair(plan, stack)
    outcome = failed if repair.action == "refuse" else _renew(agent, plan, repair)
    if outcome.status not in PASSED:
        return replace(outcome, findings=causes_first([*outcome.findings, *repair.findings]))
    cause = next(finding for finding in failed.findings if finding.code != "rolled-back")
    drift = Finding(
        "drift", "warning", f"Stack {stack.name} had failed: {cause.message}", "None needed."
    )
    return replace(outcome, findings=(*outcome.findings, drift))


def finish(
    agent: Agent, stack: StackPlan, outcome: StackOutcome, overruling: set[str] | None = None
) -> StackOutcome:
    """Complete what an earlier run left undone on a stack that has just passed."""
    installed = stack.installed
    if not installed or not installed.unfinished:
        return outcome
    settled_by_restart = ("old-generation", "unhealthy")
    findings = [finding for finding in outcome.findings if finding.code not in settled_by_restart]
    blocking = [finding for finding in findings if finding.code != "rolled-back"]
    if has_error(blocking) or not agent.host.prefix.writable:
        return outcome
    answer = agent.call(FINISH, switch_job(agent, stack, overruling))
    faults = findings_of(answer)
    outcome = replace(outcome, findings=(*findings, *faults))
    if answer.get("undone"):
        return undone(outcome, installed, answer)
    if answer["idle"]:
        return outcome
    earlier = {finding.code for finding in dict(agent.host.prefix.attempts).get(stack.name, ())}
    if has_error(faults):
        note = "its service was tried again, and failed"
    elif earlier & {"unhealthy", "hook-failed"}:
        note = "its service, which had failed, was started again"
    else:
        note = "finished a run that was cut off"
    return replace(outcome, note=note, changed=True)
