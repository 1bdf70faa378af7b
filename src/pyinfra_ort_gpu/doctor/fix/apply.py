"""Runs `--fix`: the host makes a change, doctor judges the result, and it is kept or undone."""

import secrets
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from shlex import quote
from typing import Literal, cast

from ...model.findings import Finding, FindingError, error, has_error, warning
from ...model.records import PASSED, FileRecord
from ...model.stack import Artifact
from ...onhost.doctor import protocol
from ...remote.agent import Agent
from ...remote.connection import Remote
from ...remote.ship import temporary_copies
from ...settings import HostSettings
from ...support.downloads import fetch, with_login
from ...support.local import local_path
from ..diagnosis import diagnose, subject_of
from ..environment.case import Case
from ..environment.model import read_environment
from ..report import Examined, Fix, Report
from ..visit import DoctorOptions, examine, inspect_request, trial_of
from . import replaced
from .lasting import plan_to_last, still_threatened, without_change
from .plan import FixPlan, plan_fix

# The host's own remedies for these speak of a prefix for stacks.
_REMEDIES = {
    "disk-full": "Free some space on the environment's disk.",
    "permission-denied": "Run this as the environment's owner.",
}
_UNFINISHED = error(
    "unfinished",
    "The host did not confirm that the old files are back.",
    "Run this again. It shows what is left to do, and asks.",
)


@dataclass(frozen=True)
class Recovery:
    """The plan to keep or undo the change of an interrupted run. It comes before any repair."""

    case: Case
    keep: bool  # the environment passes as it is


Step = FixPlan | Recovery


def propose(
    remote: Remote, settings: HostSettings, options: DoctorOptions
) -> tuple[Report, Step | None]:
    """Examine the environment and plan the next step of its repair. Nothing is changed."""
    report = examine(remote, settings, options)
    examined = next((each for each in report.environments if each.case), None)
    if not examined:
        return replace(report, fix=Fix("refused")), None
    others = tuple(finding for finding in examined.own if finding.code != "unfinished")
    if examined.case and others != examined.own:
        keep = replace(examined, own=others).status in PASSED
        fix = Fix("planned", earlier="keep" if keep else "undo")
        return replace(report, fix=fix, proposal=None), Recovery(examined.case, keep)
    try:
        plan = plan_fix(examined, settings, options.system)
    except FindingError as refusal:
        return replace(report, fix=Fix("refused", findings=refusal.findings)), None
    assert examined.case
    agent = Agent(remote, examined.case.host, settings)
    if not plan:
        return replace(report, fix=without_change(agent, examined.case, options.folder)), None
    plan, threats = plan_to_last(agent, plan, options.folder)
    fix = Fix("planned", plan.changes, tuple(hook.package for hook in plan.repair.hooks), threats)
    if plan.project:
        folder = plan.project.request["folder"]
        fix = replace(fix, project=folder, project_changes=plan.project.steps)
    if has_error(report.host_findings):
        fix = replace(fix, status="refused", findings=(_unprovable(report, options),))
        return replace(report, fix=fix), None
    return replace(report, fix=fix, proposal=None), plan


def _unprovable(report: Report, options: DoctorOptions) -> Finding:
    """Explain that `--fix` refuses because the host could not verify its result."""
    message = "The result could not be verified on this host as it is."
    if {f.code for f in report.host_findings if has_error([f])} != {"no-gpu"}:
        return error("unverified", message, "Fix the host first, as above. Then run this again.")
    message += " Without a GPU, it can be checked on the CPU alone."
    command = options.fix_command(report.environments[0], ort_require_gpu=False)
    return error("unverified", message, command)


def apply(
    remote: Remote, settings: HostSettings, options: DoctorOptions, report: Report, step: Step
) -> tuple[Report, Step | None]:
    """Take a step that the user has agreed to. Return the new report, and any further step."""
    assert report.fix
    agent = Agent(remote, step.case.host, settings)
    backup = f".ort-gpu-saved-{secrets.token_hex(4)}"
    prefix = step.case.environment.record["prefix"]
    if isinstance(step, Recovery):
        return _recover(
            agent, options, protocol.FinishRequest(prefix=prefix, backup=backup, keep=step.keep)
        )
    try:
        result = _make_change(agent, step, backup, options.folder)
    except FindingError as failure:
        return replace(report, fix=_failed(report.fix, failure)), None
    after = _diagnosed(report.environments[0], step.case, result)
    passed = after.status in PASSED
    try:
        verdict = protocol.FinishRequest(prefix=prefix, backup=backup, keep=passed)
        finished = agent.call(protocol.FINISH, verdict)
    except FindingError as failure:
        fix = _ended(report.fix, "unfinished", *failure.findings, _UNFINISHED)
        return replace(report, fix=fix), None
    if finished["kept"]:
        assert after.case
        threats = still_threatened(step, after.case, result)
        fix = _ended(report.fix, "temporary" if threats else "mended", *threats)
        if result["edit_failure"]:
            fix = replace(fix, project=None, project_changes=())
        return replace(report, environments=(after,), fix=fix), None
    late = error(
        "timeout", "The host timed out waiting to be told to keep the change.", "Run again."
    )
    # Their remedies are for an environment that is no longer there.
    failures = [replace(f, remedy="Fix its cause, and run this again.") for f in after.own]
    findings = [late] if passed else failures
    if finished["left"]:
        fix = _ended(report.fix, "unfinished", *findings, _left(finished))
        return replace(report, fix=fix), None
    return replace(report, fix=_ended(report.fix, "undone", *findings)), None


def _recover(
    agent: Agent, options: DoctorOptions, job: protocol.FinishRequest
) -> tuple[Report, Step | None]:
    """Keep or undo an interrupted run's change, then examine the environment again."""
    finished = agent.call(protocol.RESTORE, job)
    report, step = propose(agent.remote, agent.settings, options)
    assert report.fix
    if isinstance(step, Recovery):  # another run has begun a change meanwhile
        return replace(report, fix=Fix("unfinished", findings=(_UNFINISHED,))), None
    if finished["left"]:
        fix = replace(report.fix, earlier="left", findings=(*report.fix.findings, _left(finished)))
    else:
        fix = replace(report.fix, earlier="kept" if finished["kept"] else "undone")
    return replace(report, fix=fix), step


def _failed(fix: Fix, failure: FindingError) -> Fix:
    """Return the outcome of a change that raised an error: undone, unfinished or refused."""
    codes = {finding.code for finding in failure.findings}
    findings = [
        replace(finding, remedy=_REMEDIES.get(finding.code, finding.remedy))
        for finding in failure.findings
        if finding.code != "rolled-back"
    ]
    if "rolled-back" in codes:
        return _ended(fix, "undone", *findings)
    return _ended(fix, "unfinished" if "unfinished" in codes else "refused", *findings)


def _ended(
    fix: Fix,
    status: Literal["refused", "mended", "temporary", "undone", "unfinished"],
    *findings: Finding,
) -> Fix:
    earlier = (finding for finding in fix.findings if finding.code != "not-lasting")
    return replace(fix, status=status, findings=(*earlier, *findings))


def _left(finished: protocol.FinishResult) -> Finding:
    """Warn that a change could not be undone, and say where the old files are."""
    message = "Somebody has changed the files that --fix had moved, so they were left as they are."
    if not finished["saved"]:
        return warning("drift", message, "None needed.")
    message += f" The files that it had replaced are in {finished['saved']}."
    remedy = f"rm -r {quote(finished['saved'])}  # once you need none of them"
    return warning("drift", message, remedy)


def _make_change(
    agent: Agent, plan: FixPlan, backup: str, folder: str | None
) -> protocol.FixResult:
    """Have the host make the change, which is not yet kept. `folder` is the working folder."""
    case = plan.case
    repair = plan.repair
    environment = case.environment
    settings = agent.settings.chosen[0]
    index = settings.index_url
    trial = trial_of(case, settings, {}, repair.build)
    trial["prelude"] = None
    trial["subject"] = {
        **subject_of(case),
        "needs": [f"{folder}/{name}" for name, folder in repair.folders.items()],
        "cuda_major": repair.build.cuda.major,
    }
    hooks = {hook.name: hook.line for hook in repair.hooks}
    if plan.temporary:
        hooks[protocol.REPLACED] = replaced.to_text(plan.repaired.outgoing)
    sent = [file for file in plan.packages if file.local]
    sent += [_on_controller(plan.uv, index)] if plan.uv else []
    with ExitStack() as sending:
        paths = sending.enter_context(temporary_copies(agent, sent))
        job = protocol.FixRequest(
            prefix=environment.record["prefix"],
            backup=backup,
            site=environment.record["site"],
            installed=list(environment.metadata),
            remove=[each.record["folder"] for each in plan.outgoing],
            packages=[cast(FileRecord, asdict(file)) for file in plan.packages],
            installer=cast(FileRecord, asdict(plan.uv)) if plan.uv else None,
            files=paths,
            indexes={"UV_DEFAULT_INDEX": index} if index and not local_path(index) else {},
            proxy=agent.settings.proxy,
            alias=str(plan.alias) if plan.alias else None,
            hooks=hooks,
            edit=plan.project.request if plan.project else None,
            project={"prefix": environment.record["prefix"], "folder": folder},
            inspect=inspect_request(agent, [environment.python]),
            trial=trial,
        )
        try:
            with sending.pop_all():
                return agent.call(protocol.FIX, job)
        except FindingError as failure:
            raise _with_outcome(failure) from None


def _diagnosed(before: Examined, case: Case, result: protocol.FixResult) -> Examined:
    """Diagnose the changed environment."""
    if "inside" not in result["seen"]:
        broken = error("python-unavailable", "Its Python no longer starts.", "Please report it.")
        return replace(before, own=(broken,), answer=None)
    case = replace(case, environment=read_environment(result["seen"]))
    answer = result["outcome"]
    return replace(before, case=case, answer=answer, own=diagnose(case, answer))


def _with_outcome(failure: FindingError) -> FindingError:
    """Add `unfinished` to a failed change, unless the host says that its files are as they were."""
    if any(f.code in ("rolled-back", "drift", "host-locked") for f in failure.findings):
        return failure
    return FindingError(*failure.findings, _UNFINISHED)


def _on_controller(file: Artifact, index: str | None) -> Artifact:
    """Download a file to this machine, and return it with its local URL."""
    if file.local:
        return file
    path = fetch(with_login(file.url, [index] if index else []), file.sha256, file.filename)
    return replace(file, url=path.as_uri())
