"""Has a host verify its stacks, and says what its answers mean."""

from collections.abc import Sequence
from dataclasses import replace

from ...explain import explain_text
from ...model.findings import Finding, causes_first, warning
from ...model.fingerprint import Fingerprint
from ...model.host import Host
from ...model.observed import RunningProcess
from ...model.records import PASSED
from ...model.stack import SavedChecks, Spec
from ...onhost.checks.protocol import Outcome
from ...onhost.stack import protocol
from ...onhost.watch.processes import fallback_findings
from ...onhost.watch.program import ORT_VERIFY
from ...plan.choose.model import StackPlan
from ...remote.agent import Agent
from ...remote.code import program_digest
from ..outcome import StackOutcome
from .job import circumstances, recorded_checks, with_unseen_checks


def verify_current(
    agent: Agent, plans: Sequence[StackPlan], upkeep: bool = False
) -> list[StackOutcome]:
    """Verify the current generation of each stack, all in one command.

    Set `upkeep` for any job but the main one. It then compares hashes too, and saves no checks,
    since it may not know the user's. A model that the host finds damaged is sent again.
    """
    jobs = [_check_job(agent, plan, upkeep, trust_sent=True) for plan in plans]
    answers = agent.call(protocol.CHECK, jobs) if jobs else []
    outcomes = []
    for plan, answer in zip(plans, answers, strict=True):
        damaged = [found for found in answer["findings"] if found["code"] == "model-corrupt"]
        if damaged and agent.host.prefix.writable:
            job = _check_job(agent, plan, upkeep, trust_sent=False)
            (again,) = agent.call(protocol.CHECK, [job])
            for found in damaged:
                found["severity"] = "warning"
                found["remedy"] = "None needed: it was sent again."
            again["findings"] += damaged
            outcomes.append(current_outcome(plan, again))
        else:
            outcomes.append(current_outcome(plan, answer))
    return outcomes


def _check_job(
    agent: Agent, plan: StackPlan, upkeep: bool, trust_sent: bool
) -> protocol.CheckRequest:
    installed = plan.installed
    assert installed
    assert installed.manifest
    spec = installed.manifest.spec
    checks = recorded_checks(agent, plan, spec, installed.replaced, upkeep, trust_sent)
    if plan.action == "keep" and not plan.held:  # the checks are meant for this generation
        checks["standing"]["save"] = "always"
    if upkeep:
        checks["standing"]["save"] = "never"
        known = Fingerprint.parse(checks["circumstances"])
        complete = with_unseen_checks(known, installed, agent.settings)
        checks["partial"] = complete != known
        checks["circumstances"] = str(complete)
    return {**agent.site, "name": plan.name, "generation": installed.current, "verify": checks}


def reuse_verdict(host: Host, plan: StackPlan) -> StackOutcome | None:
    """For `ort_verify=changed`, return the last verdict if it passed and nothing has changed."""
    installed = plan.installed
    if plan.settings.verify == "always" or not installed or not installed.verdict:
        return None
    verdict = installed.verdict
    if any(model.host_path for model in plan.settings.model):  # the survey does not watch those
        return None
    now = circumstances(host, plan, installed.replaced)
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


def current_outcome(plan: StackPlan, answer: Outcome) -> StackOutcome:
    """Read the answer for a current generation. If the GPU was busy, use the last verdict."""
    installed = plan.installed
    assert installed
    assert installed.manifest
    outcome = outcome_of(plan, installed.manifest.spec, installed.folder, answer)
    if outcome.status != "busy" or not installed.verdict:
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
