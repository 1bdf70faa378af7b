"""The controller's part in `ort_service`: stops on one host at a time, and starts what is down."""

import threading
from collections.abc import Callable
from dataclasses import replace

from ..model.findings import Finding, causes_first, has_error
from ..onhost.checks.protocol import Outcome
from ..onhost.service.protocol import START
from ..onhost.stack.protocol import SwitchRequest
from ..remote.agent import Agent
from ..support.once import active_memo
from .outcome import StackOutcome


def with_room(agent: Agent, name: str, attempt: Callable[[bool], Outcome]) -> Outcome:
    """Attempt a switch. If the service leaves the checks too little GPU memory, stop it and retry.

    `attempt` is told whether the host may stop the service. Only one host of the run does so at a
    time, and its turn lasts until its service is healthy again.
    """
    answer = attempt(False)
    if not answer.get("crowded"):
        return answer
    agent.remote.log(f"{name}: its service must stop for the checks, one host at a time")
    with active_memo().locks.setdefault(with_room, threading.Lock()):
        return attempt(True)


def start_service(agent: Agent, job: SwitchRequest, outcome: StackOutcome) -> StackOutcome:
    """Start the units of an unchanged stack that are down, or run from an older generation."""
    # A hold that a failure caused is an error, but the generation that it holds is sound.
    blocking = [finding for finding in outcome.findings if finding.code != "rolled-back"]
    if not job["services"] or has_error(blocking) or not agent.host.prefix.writable:
        return outcome
    answer = agent.call(START, job)
    if not answer["started"]:
        return outcome
    findings = [finding for finding in outcome.findings if finding.code != "old-generation"]
    findings += [Finding(**found) for found in answer["findings"]]
    note = f"restarted {', '.join(answer['started'])}"
    return replace(outcome, findings=causes_first(findings), note=note, changed=True)
