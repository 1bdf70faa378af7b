"""Runs the command of `ort-gpu doctor --check`, and observes where its models run."""

import os
from typing import Dict, List

from ..agent import process
from ..agent.channel import finding
from ..checks import account
from ..checks.observer import Observer
from . import protocol


@protocol.OBSERVE.served_by
def observe(job: protocol.CommandRequest) -> protocol.CommandResult:
    """Run the command as the user would, and return its sessions and the findings on them."""
    os.chdir(job["folder"] or os.path.expanduser("~"))
    with Observer() as observer:
        variables = {**_activation(job), **observer.variables}
        result = process.run_shell(job["command"], job["timeout"], variables)

    # A command that failed may have stopped before its work on the GPU.
    name = "The command"
    report, findings = account.judge(observer.observation, result.output, name, result.status == 0)
    findings = findings if job["needs_gpu"] else []
    if result.status != 0:
        remedy = "Fix the program, or the command."
        if result.status is None:
            remedy = "Give a command that ends, or raise ort_verify_timeout."
        findings.append(finding("check-failed", "{} {}".format(name, result.ending), remedy))

    sessions: List[protocol.Session] = []
    for each in account.in_effect(observer.observation["sessions"]):
        session = protocol.Session(
            model=each["model"],
            asked=each["asked"],
            got=each["got"],
            place=each["place"],
            reason=each["reason"],
        )
        if session not in sessions:
            sessions.append(session)
    summary = account.summary(report)
    return {"gpu": report["gpu"], "summary": summary, "sessions": sessions, "findings": findings}


def _activation(job: protocol.CommandRequest) -> Dict[str, str]:
    """Return the variables with which the examined environment's programs come first."""
    if not job["python"]:
        return {}
    return {"PATH": os.pathsep.join([os.path.dirname(job["python"]), os.environ.get("PATH", "")])}
