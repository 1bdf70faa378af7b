"""Has a host verify its stacks, and says what its answers mean."""

from collections.abc import Sequence
from dataclasses import replace

from ...explain import explain_text
from ...model.findings import Finding, causes_first, warning
from ...model.host import Host
from ...model.observed import RunningProcess
from ...model.records import PASSED
from ...model.stack import SavedChecks, Spec
from ...onhost.checks.protocol import Outcome
from ...onhost.stack import protocol
from ...onhost.watch.processes import fallback_findings
from ...onhost.watch.program import ORT_VERIFY
from ...plan.choose.model import StackPlan
from ...plan.origin import given_for_this_run
from ...remote.agent import Agent
from ...remote.code import program_digest
from ..outcome import StackOutcome
from .job import fingerprint, model_files, recorded_checks
from .saved import FOLLOWED, has_new_checks, new_checks_warning, saved_checks


def verify_current(
    agent: Agent, plans: Sequence[StackPlan], upkeep: bool = False
) -> list[StackOutcome]:
    """Verify the current generation of each stack, all in one command.

    A generation that a deploy keeps runs the checks in the settings. Any other, such as one on
    hold, runs those that it has saved. Set `upkeep` for a verify or a rollback, which always run
    the saved checks and also compare files with their hashes. A damaged model is sent again.
    """
    jobs = [_check_job(agent, plan, _checks(agent, plan, upkeep)) for plan in plans]
    answers = agent.call(protocol.CHECK, jobs) if jobs else []
    outcomes = []
    for plan, job, answer in zip(plans, jobs, answers, strict=True):
        has_user_checks = not job["saved"] and bool(plan.settings.check or plan.settings.model)
        untried = has_user_checks and has_new_checks(agent, plan)
        answer = _with_models_resent(agent, plan, job, answer)
        outcomes.append(current_outcome(plan, answer, untried))
    return outcomes


def verify_with_given_checks(agent: Agent, plan: StackPlan, saved: StackOutcome) -> StackOutcome:
    """Add to the outcome of the `saved` checks that of any which are given for this run alone.

    Those are not recorded. If the inventory has other checks than the host, this only warns.
    """
    given = given_for_this_run(plan, agent.settings)
    if not any(getattr(plan.settings, name) for name in given & {"check", "model"}):
        changed = not given & {"check", "model"} and has_new_checks(agent, plan)
        warnings = [new_checks_warning(plan)] if changed else []
        return replace(saved, findings=(*saved.findings, *warnings))
    if saved.status not in PASSED:
        return saved
    assert saved.spec
    settings = plan.settings.without(*{"check", "model"} - given)
    checks = recorded_checks(agent, replace(plan, settings=settings), saved.spec)
    checks["circumstances"] = ""
    (answer,) = agent.call(
        protocol.CHECK, [_check_job(agent, plan, {"verify": checks, "saved": None})]
    )
    outcome = current_outcome(plan, answer)
    return replace(outcome, findings=causes_first([*outcome.findings, *saved.findings]))


def _checks(agent: Agent, plan: StackPlan, upkeep: bool) -> protocol.WhichChecks:
    installed = plan.installed
    assert installed
    assert installed.manifest
    assert installed.current
    spec = installed.manifest.spec
    kept = plan.action == "keep" and not upkeep
    if kept and not plan.held:
        own = recorded_checks(agent, plan, spec, installed.replaced, trust_sent=True)
        return {"verify": own, "saved": None}
    overruled = FOLLOWED if kept else ()
    checks = saved_checks(
        agent, plan, spec, installed.current, overruled, installed.replaced, upkeep
    )
    checks["verify"]["content"] = upkeep
    if not kept:
        checks["verify"]["standing"]["save"] = "never"
    return checks


def _check_job(
    agent: Agent, plan: StackPlan, checks: protocol.WhichChecks
) -> protocol.CheckRequest:
    assert plan.installed
    return {**agent.site, "name": plan.name, "generation": plan.installed.current, **checks}


def _with_models_resent(
    agent: Agent, plan: StackPlan, job: protocol.CheckRequest, answer: Outcome
) -> Outcome:
    """If the host has found a model damaged, send the settings' models again and ask once more."""
    damaged = [found for found in answer["findings"] if found["code"] == "model-corrupt"]
    if not damaged or not agent.host.prefix.writable:
        return answer
    from ...remote.ship import ship

    ship(agent, model_files(plan.settings), lasting=True)
    (again,) = agent.call(protocol.CHECK, [job])
    for found in damaged:
        if found not in again["findings"]:
            remedy = "None needed: it was sent again."
            again["findings"].append({**found, "severity": "warning", "remedy": remedy})
    return again


def reuse_verdict(host: Host, plan: StackPlan) -> StackOutcome | None:
    """For `ort_verify=changed`, return the last verdict if it passed and nothing has changed."""
    installed = plan.installed
    if plan.settings.verify == "always" or not installed or not installed.verdict:
        return None
    verdict = installed.verdict
    if plan.held:  # its checks are not those of the settings
        return None
    if any(model.host_path for model in plan.settings.model):  # the survey does not watch those
        return None
    now = fingerprint(host, plan, installed.replaced)
    if verdict.status not in PASSED or verdict.circumstances != now:
        return None
    wanted = SavedChecks(now.without_host(), plan.settings.gpus, program_digest(ORT_VERIFY))
    if host.prefix.writable and installed.saved_checks != wanted:
        return None  # verifying brings `ort-verify` up to date
    answer = Outcome(status=verdict.status, findings=[], log="", runs=[])
    if verdict.check:
        answer["check"] = verdict.check
    if installed.processes is not None:
        answer["processes"] = installed.processes
    outcome = current_outcome(plan, answer)
    findings = causes_first([*outcome.findings, *verdict.findings])
    return replace(outcome, note=f"unchanged since its check at {verdict.at}", findings=findings)


def current_outcome(plan: StackPlan, answer: Outcome, untried: bool = False) -> StackOutcome:
    """Read the answer for a current generation. If the GPU was busy, use the last verdict.

    That verdict says nothing of `untried` checks, which the generation has never passed.
    """
    installed = plan.installed
    assert installed
    assert installed.manifest
    outcome = outcome_of(plan, installed.manifest.spec, installed.folder, answer)
    if outcome.status != "busy" or untried or not installed.verdict:
        return outcome
    verdict = installed.verdict
    findings = tuple(
        replace(f, severity="warning") if f.code == "gpu-busy" and verdict.status in PASSED else f
        for f in outcome.findings
    )
    note = f"as of {verdict.at}; the GPU is busy now"
    return replace(outcome, status=verdict.status, note=note, findings=findings)


def outcome_of(plan: StackPlan, spec: Spec, folder: str, answer: Outcome) -> StackOutcome:
    """Turn a host's answer into the outcome of the stack in `folder`, marked as unchanged."""
    # A program that fell back needs a restart, which is no reason to fail a change.
    of_processes = _fallback_warnings(answer.get("processes", []))
    return StackOutcome(
        plan.name,
        answer["status"],
        spec,
        f"{folder}/current",
        tuple(gpu.name for gpu in plan.target.gpus if plan.target.real),
        "unchanged",
        findings=causes_first([*plan.findings, *findings_of(answer), *of_processes]),
        runs=tuple(answer.get("runs", ())),
        check=answer.get("check"),
        processes=answer.get("processes"),
    )


def _fallback_warnings(processes: list[RunningProcess]) -> list[Finding]:
    return [replace(Finding(**found), severity="warning") for found in fallback_findings(processes)]


def with_fallbacks_as_errors(outcome: StackOutcome) -> StackOutcome:
    """Turn the warnings of running programs that fell back to the CPU into errors."""
    fallen = _fallback_warnings(outcome.processes or [])
    findings = [replace(f, severity="error") if f in fallen else f for f in outcome.findings]
    return replace(outcome, findings=causes_first(findings))


def findings_of(answer: Outcome, of_stack: bool = True) -> list[Finding]:
    """Return the host's findings, and any further causes that its log shows."""
    findings = [Finding(**found) for found in answer["findings"]]
    codes = {finding.code for finding in findings}
    if codes & {"inference-failed", "broken-install", "cpu-fallback"}:
        explained = explain_text(answer["log"], "stack" if of_stack else None)
        findings += [f for f in explained if f.severity == "error" and f.code not in codes]
    for number, users in answer.get("stragglers", {}).items():
        message = f"Still on generation {number}: {', '.join(users)}."
        findings.append(
            warning("old-generation", message, "Restart them; ort_on_switch can do that.")
        )
    return findings
