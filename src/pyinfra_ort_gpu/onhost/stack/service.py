"""Restarts the service after a switch, and switches back if it is then unhealthy."""

import os
import time
from typing import Dict, List, Optional, Sequence

from ...model.records import AFTER_FAILURE, PASSED, Pending
from ..agent import files, process
from ..agent.channel import finding, progress
from ..agent.protocol import FindingRecord
from ..checks.protocol import Outcome
from ..checks.verdict import errors_in, is_of_check, last_verdict
from ..service.health import Restart, Trouble, misplaced
from . import history, protocol
from .generations import Stack

_HOOK_LIMIT = 600  # seconds
_TRIED_AGAIN = "Fix the service or the command; the next run tries it again."
_MODEL_CODES = {"bad-setting", "no-speedup"}


def follow_switch(stack: Stack, job: protocol.SwitchRequest, outcome: Outcome) -> None:
    """Restart the service for a pending switch, wait for it, and add the result to `outcome`.

    The switch stays pending until all of that has succeeded, so that the next run tries it again.
    """
    pending = stack.pending()
    if not pending:
        return
    faults = _run_on_switch(stack, job)
    trouble = _start_and_wait(stack, job, job["services"])
    previous = pending.previous
    if trouble and previous and pending.undoable and _had_passed(stack, previous):
        progress("the service is not healthy: going back to generation {}".format(previous))
        why = "{} on generation {}.".format(trouble.what, pending.current)
        history.begin(stack, "rollback", why, previous, stack.manifest(previous))
        stack.switch(previous, hold=[*job["hold"], AFTER_FAILURE])
        history.end(stack)
        outcome["undone"] = True
        faults = _run_on_switch(stack, job)
        further_trouble = _start_and_wait(stack, job, job["services"])
        result = "and is not healthy there either" if further_trouble else "and healthy"
        message = "On generation {}, {}. The stack is back on {}, {}."
        message = message.format(pending.current, trouble, previous, result)
        remedy = "Fix the application and deploy it; or try again with --data ort_retry=true."
        if further_trouble and not job["services"]:
            remedy += (
                " If the service is down, start it: ort_on_switch must start one that has crashed,"
                " which `systemctl restart` does and `try-restart` does not."
            )
        outcome["findings"].append(_unhealthy(message, trouble, remedy))
        trouble = further_trouble
    elif trouble:
        faults.append(_not_taken_back(stack, pending, trouble))
    outcome["findings"] += faults
    if not faults and not trouble:
        files.remove(stack.path("switched"))


def start_units(
    stack: Stack, job: protocol.SwitchRequest, names: Sequence[str]
) -> List[FindingRecord]:
    """Start units on the current generation, with no switch. Return a finding if they fail."""
    trouble = _start_and_wait(stack, job, names)
    if not trouble:
        return []
    message = "On generation {}, {}.".format(stack.linked("current"), trouble)
    return [_unhealthy(message, trouble, _TRIED_AGAIN)]


def _not_taken_back(stack: Stack, pending: Pending, trouble: Trouble) -> FindingRecord:
    """Say that the service is not healthy, and why the stack stays on its generation."""
    previous = pending.previous
    if not previous or not stack.is_ours(previous):
        message = "{}, and there is no generation to go back to.".format(trouble)
        return _unhealthy(message, trouble, _TRIED_AGAIN)
    if pending.undoable:
        why = "generation {} did not pass its last verification".format(previous)
    elif stack.hold() is not None:
        why = "it was rolled back to this release"
    else:
        why = "the generation that this one replaced was broken"
    message = "On generation {}, {}. The stack stays there, since {}."
    remedy = "{} To switch to generation {number}, roll back with --data ort_rollback_to={number}."
    remedy = remedy.format(_TRIED_AGAIN, number=previous)
    return _unhealthy(message.format(pending.current, trouble, why), trouble, remedy)


def _unhealthy(message: str, trouble: Trouble, remedy: str) -> FindingRecord:
    return finding("unhealthy", "{}\n{}".format(message, trouble.detail).strip(), remedy)


def _had_passed(stack: Stack, number: int) -> bool:
    """Say whether a generation is safe to go back to: its last verdict shows no fault of its own.

    The user's check and models do not count, since they may be meant for the new generation.
    """
    verdict = last_verdict(stack.generation(number))
    if not verdict:
        return os.path.isdir(stack.generation(number))
    errors = errors_in(verdict.get("findings", []))
    own = [each for each in errors if not is_of_check(each) and each["code"] not in _MODEL_CODES]
    return verdict.get("status") in PASSED or (bool(errors) and not own)


def _variables(stack: Stack) -> Dict[str, str]:
    return {"ORT_GPU_STACK": stack.name, "ORT_GPU_CURRENT": stack.path("current")}


def _run_on_switch(stack: Stack, job: protocol.SwitchRequest) -> List[FindingRecord]:
    """Run `ort_on_switch` if it is set, and return a finding if it fails."""
    if not job["on_switch"]:
        return []
    progress("running ort_on_switch")
    result = process.run_shell(job["on_switch"], _HOOK_LIMIT, _variables(stack))
    message = "The stack was switched, but ort_on_switch " + result.ending
    remedy = "Fix the command; the next run tries it again."
    return [] if result.status == 0 else [finding("hook-failed", message, remedy)]


def _start_and_wait(
    stack: Stack, job: protocol.SwitchRequest, names: Sequence[str]
) -> Optional[Trouble]:
    """Restart these units, and wait until the service is healthy. If it is not, return why."""
    with Restart(names) as restart:
        if job["health"]:
            trouble = _wait_for_health(stack, job["health"], job["health_timeout"], restart)
        else:
            restart.stay_up()
            trouble = restart.exit or misplaced(stack, names)
        restart.look()
        trouble = restart.exit or trouble
    return restart.with_journal(trouble) if trouble else None


def _wait_for_health(
    stack: Stack, command: str, timeout: int, restart: Restart
) -> Optional[Trouble]:
    """Repeat `ort_health` until it passes with the units in their place, or one of them exits."""
    progress("waiting for ort_health")
    deadline = time.monotonic() + timeout
    while not restart.exit:
        limit = max(1.0, deadline - time.monotonic())
        launcher = [stack.path("current", "bin", "ort-run")]
        result = process.run_shell(command, limit, _variables(stack), launcher, restart.running)
        if result.status == 0:
            trouble = misplaced(stack, restart.names)
        else:
            how = "within {} s".format(timeout)
            trouble = Trouble("ort_health did not pass", how, "Its last try " + result.ending, True)
        if not trouble or not trouble.temporary or time.monotonic() + 0.5 >= deadline:
            return trouble
        time.sleep(0.5)
    return restart.exit
