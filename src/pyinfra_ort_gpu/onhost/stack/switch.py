"""Rolls a stack back, and does what follows every switch: the hooks and the cleaning up."""

import contextlib

from ...model.records import PASSED
from ..agent.channel import TaskError, uninterrupted
from ..checks.protocol import Outcome
from ..checks.verify import failed
from ..service.room import Room
from . import attempts, history, protocol
from .cache import forget
from .check import answer, changed_meanwhile
from .generations import Stack
from .lock import lock_prefix
from .service import follow_switch


@protocol.ROLLBACK.served_by
def rollback(job: protocol.RollbackRequest) -> Outcome:
    """Verify the previous generation, then switch to it and hold the stack there."""
    stack = Stack(job["prefix"], job["name"])
    with lock_prefix(job), Room(stack, job) as room:
        stack.clear_debris()
        previous = stack.linked("previous")
        if previous is None or stack.linked("current") != job["generation"]:
            raise changed_meanwhile(stack)
        why = "A rollback was asked for."
        history.begin(stack, "rollback", why, previous, stack.manifest(previous))
        try:
            outcome = room.verify(previous)
        except TaskError as error:
            history.end(stack, [error.finding])
            raise
        if outcome["status"] not in PASSED:
            history.end(stack, outcome["findings"])
            attempts.record(stack, (f for f in outcome["findings"] if f["severity"] == "error"))
            return answer(stack, outcome, job["generation"])
        with uninterrupted():
            stack.switch(previous, hold=job["hold"])
            history.end(stack)
            return after_switch(stack, job, outcome)


@protocol.FINISH.served_by
def finish(job: protocol.SwitchRequest) -> Outcome:
    """Complete an interrupted run: delete unfinished generations, and run the hooks if due."""
    stack = Stack(job["prefix"], job["name"])
    with lock_prefix(job), uninterrupted():
        if stack.linked("current") != job["generation"]:
            raise changed_meanwhile(stack)
        due = stack.pending()
        numbers = stack.numbers()
        stack.clear_debris()
        outcome = after_switch(stack, job, {**failed(), "status": "done"})
        return {**outcome, "idle": not due and numbers == stack.numbers()}


def after_switch(stack: Stack, job: protocol.SwitchRequest, outcome: Outcome) -> Outcome:
    """Run the user's hooks, record the result, and delete old generations. Return the answer."""
    follow_switch(stack, job, outcome)
    # The host keeps the failure itself, since the controller may be gone by now.
    faults = [found for found in outcome["findings"] if found["severity"] == "error"]
    if faults:
        attempts.record(stack, faults)
        history.fail(stack, faults)
    else:
        attempts.close(stack)
    # A hold keeps the generation that was rolled back from. Later runs compare their lock with it.
    keep = job["keep"] if stack.hold() is None else max(job["keep"], 2)
    gone, warnings = stack.prune(keep)
    outcome["findings"] += warnings
    with contextlib.suppress(OSError):  # it only frees room, and the switch has been made
        forget(stack.prefix, gone)
    return answer(stack, outcome, stack.linked("current"))
