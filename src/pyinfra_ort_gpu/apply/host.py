"""The main job on one host: carry out its plan, and prove every stack."""

from dataclasses import replace

from ..model.findings import LOST, Finding, FindingError, causes_first, has_error
from ..model.records import PASSED
from ..model.stack import Watch
from ..onhost.agent import protocol
from ..plan.choose.model import Plan, StackPlan
from ..plan.host import plan_host, plan_repair
from ..plan.watch import is_due, watch_words, without_systemd
from ..remote.agent import Agent
from ..remote.connection import Remote, survey
from ..system.apply import SystemOutcome, finish_system, prepare_system
from .checks.verdict import findings_of, still_proven, verify_current
from .generation import build_generation, switch_job, undone
from .notes import claim_prefix, note_outcome, release_models
from .outcome import HostOutcome, StackOutcome, refused

# Faults that may lie in the stack's own files, which a new generation replaces.
_MENDABLE = {
    *("cpu-wheel-shadow", "numpy-abi", "broken-install", "wrong-result", "inference-failed"),
    *("library-missing", "library-stray", "cudnn-incomplete", "cudnn-mixed", "cpu-fallback"),
    "library-corrupt",
}


def converge(remote: Remote, plan: Plan) -> HostOutcome:
    agent = Agent(remote, plan.host, plan.settings)
    claim_prefix(agent, plan)
    before = prepare_system(agent, plan)
    if before.notes and not before.blocked:
        plan = plan_host(survey(remote, plan.settings), plan.settings)
        agent = Agent(remote, plan.host, plan.settings)

    kept = [stack for stack in plan.stacks if stack.action == "keep"]
    outcomes = {s.name: outcome for s in kept if (outcome := still_proven(plan.host, s))}
    unproven = [stack for stack in kept if stack.name not in outcomes]
    outcomes |= {outcome.name: outcome for outcome in verify_current(agent, unproven)}

    for stack in plan.stacks:
        if stack.action == "refuse":
            outcomes[stack.name] = refused(stack)
        elif stack.action != "keep" and stack.name in before.blocked:
            outcomes[stack.name] = refused(
                replace(stack, findings=stack.findings + before.findings)
            )
        elif stack.action != "keep":
            outcomes[stack.name] = _renew(agent, plan, stack)
        elif _mendable(outcomes[stack.name]):
            outcomes[stack.name] = _repair(agent, plan, stack, outcomes[stack.name])
        else:
            outcomes[stack.name] = finish(agent, stack, outcomes[stack.name])
        note_outcome(agent, stack, outcomes[stack.name])
    result = settled(agent, plan, [outcomes[stack.name] for stack in plan.stacks], before)
    for stack in plan.stacks:
        if stack.action != "refuse" and outcomes[stack.name].current:
            result = _watched(agent, stack, result)
    release_models(agent, plan, result)
    return result


def _watched(agent: Agent, stack: StackPlan, outcome: HostOutcome) -> HostOutcome:
    """Put `ort_watch` and `ort_metrics` into force, and add the result to the host's outcome."""
    settings = stack.settings
    codes = {finding.code for finding in outcome.findings}
    # A verification only warns of metrics that it cannot write. Trying again makes that an error.
    due = is_due(stack) or bool(settings.metrics and codes & {"unwatched", "bad-setting"})
    due = due and stack.action != "refuse"
    if not (due or settings.watch) or LOST & codes:
        return outcome
    was = stack.installed.watch if stack.installed else Watch()
    findings, notes = without_systemd(agent.host, settings, was), []
    if due:
        job = protocol.Watch(
            **agent.site, name=stack.name, period=settings.watch, metrics=settings.metrics
        )
        try:
            faults = [Finding(**fault) for fault in agent.call(protocol.WATCH, job)]
        except FindingError as failure:
            faults = list(failure.findings)
        unchanged = (was.period, was.metrics) == (settings.watch, settings.metrics)
        retried = unchanged and (faults or not is_due(stack))
        notes = [] if retried or has_error(faults) else [watch_words(settings)]
        findings += faults
    return replace(
        outcome,
        host_findings=(*outcome.host_findings, *findings),
        notes=(*outcome.notes, *notes),
    )


def settled(
    agent: Agent, plan: Plan, stacks: list[StackOutcome], before: SystemOutcome | None = None
) -> HostOutcome:
    """Bring the system into line with what became of the stacks, and return the host's outcome."""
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
        return replace(outcome, note="cut off; `current` is the old generation or a proven new one")
    try:
        (old,) = verify_current(agent, [stack])
    except FindingError:
        return replace(outcome, note=note)
    return replace(old, note=note, findings=causes_first([*findings, *old.findings]))


def _mendable(outcome: StackOutcome) -> bool:
    # A new generation does not mend a library of the host's, though the finding's code is the same.
    found = (finding for finding in outcome.findings if finding.severity == "error")
    errors = {"system" if finding.kind == "system" else finding.code for finding in found}
    if outcome.status == "failed" and "library-corrupt" in errors and "system" not in errors:
        return True  # the damage may explain any other failure, such as that of `ort_check`
    return outcome.status == "failed" and bool(errors - {"cpu-fallback"}) and errors <= _MENDABLE


def _repair(agent: Agent, plan: Plan, stack: StackPlan, failed: StackOutcome) -> StackOutcome:
    agent.remote.log(f"{stack.name}: it failed its verification, and is being rebuilt")
    repair = plan_repair(plan, stack)
    outcome = failed if repair.action == "refuse" else _renew(agent, plan, repair)
    if outcome.status not in PASSED:
        return replace(outcome, findings=causes_first([*outcome.findings, *repair.findings]))
    cause = failed.findings[0]
    drift = Finding(
        "drift", "warning", f"Stack {stack.name} had failed: {cause.message}", "None needed."
    )
    return replace(outcome, findings=(*outcome.findings, drift))


def finish(agent: Agent, stack: StackPlan, outcome: StackOutcome) -> StackOutcome:
    """Complete what an earlier run left undone on a stack that has just passed."""
    installed, able = stack.installed, agent.host.prefix.writable
    if not installed or not installed.unfinished or has_error(outcome.findings) or not able:
        return outcome
    findings = [finding for finding in outcome.findings if finding.code != "old-generation"]
    answer = agent.call(protocol.FINISH, switch_job(agent, stack))
    outcome = replace(outcome, findings=(*findings, *findings_of(answer)))
    if answer.get("undone"):
        return undone(outcome, installed, answer)
    if answer["idle"]:
        return outcome
    return replace(outcome, note="finished a run that was cut off", changed=True)
