"""Runs the user's hooks after a switch, and switches back if the service is then unhealthy."""

import os
import time
from typing import List, Optional

from ...model.records import PASSED
from ..agent import files, process
from ..agent.channel import finding, progress
from ..agent.protocol import Fault
from ..checks.protocol import Outcome
from ..checks.verdict import is_of_check, last_verdict
from . import history, protocol
from .generations import Stack

_HOOK_LIMIT = 600  # seconds
_MODEL_CODES = {"bad-setting", "no-speedup"}


def follow_switch(stack: Stack, job: protocol.SwitchRequest, outcome: Outcome) -> None:
    """Run `ort_on_switch` and `ort_health` for a pending switch, and add the result to `outcome`.

    The switch stays pending until both have succeeded, so that the next run tries them again.
    """
    pending = stack.pending()
    if not pending:
        return
    faults = _restart(stack, job)
    unhealthy = _wait_for_health(stack, job)
    previous = pending.previous
    if unhealthy is not None and previous and pending.undoable and _had_passed(stack, previous):
        progress("the service is not healthy: going back to generation {}".format(previous))
        why = "ort_health did not pass on generation {}.".format(pending.current)
        history.begin(stack, "rollback", why, previous, stack.manifest(previous))
        stack.switch(previous, hold=job["hold"])
        history.end(stack)
        outcome["undone"] = True
        faults = _restart(stack, job)
        still_unhealthy = _wait_for_health(stack, job)
        message = (
            "On generation {}, ort_health did not pass within {} s. The stack is back on {}, {}."
        )
        result = "and healthy" if still_unhealthy is None else "and is not healthy there either"
        message = message.format(pending.current, job["health_timeout"], previous, result)
        remedy = "Fix the application, and change its settings; or delete {}."
        if still_unhealthy is not None:
            remedy += (
                " If the service is down, start it: ort_on_switch must start one that has crashed,"
                " which `systemctl restart` does and `try-restart` does not."
            )
        outcome["findings"].append(
            _unhealthy(message, unhealthy, remedy.format(stack.path("held")))
        )
        unhealthy = still_unhealthy
    elif unhealthy is not None:
        message = "ort_health did not pass within {} s, and there is no generation to go back to."
        remedy = "Fix the service or the command; the next run tries it again."
        faults.append(_unhealthy(message.format(job["health_timeout"]), unhealthy, remedy))
    outcome["findings"] += faults
    if not faults and unhealthy is None:
        files.remove(stack.path("switched"))


def _unhealthy(message: str, ending: str, remedy: str) -> Fault:
    return finding("unhealthy", "{}\nIts last try {}".format(message, ending), remedy)


def _had_passed(stack: Stack, number: int) -> bool:
    """Say whether a generation is safe to go back to: its last verdict shows no fault of its own.

    The user's check and models do not count, since they may be meant for the new generation.
    """
    verdict = last_verdict(stack.generation(number))
    if not verdict:
        return os.path.isdir(stack.generation(number))
    errors = [found for found in verdict.get("findings", []) if found["severity"] == "error"]
    own = [each for each in errors if not is_of_check(each) and each["code"] not in _MODEL_CODES]
    return verdict.get("status") in PASSED or (bool(errors) and not own)


def _run(stack: Stack, command: str, limit: float) -> process.Result:
    environment = {"ORT_GPU_STACK": stack.name, "ORT_GPU_CURRENT": stack.path("current")}
    return process.run_shell(command, limit, environment)


def _restart(stack: Stack, job: protocol.SwitchRequest) -> List[Fault]:
    """Run `ort_on_switch` if it is set, and return a finding if it fails."""
    if not job["on_switch"]:
        return []
    progress("running ort_on_switch")
    result = _run(stack, job["on_switch"], _HOOK_LIMIT)
    message = "The stack was switched, but ort_on_switch " + result.ending
    remedy = "Fix the command; the next run tries it again."
    return [] if result.status == 0 else [finding("hook-failed", message, remedy)]


def _wait_for_health(stack: Stack, job: protocol.SwitchRequest) -> Optional[str]:
    """Repeat `ort_health` until it passes. If it never does, return how its last try ended."""
    if not job["health"]:
        return None
    progress("waiting for ort_health")
    deadline = time.monotonic() + job["health_timeout"]
    while True:
        result = _run(stack, job["health"], max(1.0, deadline - time.monotonic()))
        if result.status == 0:
            return None
        if time.monotonic() + 0.5 >= deadline:
            return result.ending
        time.sleep(0.5)
