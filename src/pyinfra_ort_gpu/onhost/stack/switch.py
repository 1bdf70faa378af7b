"""Rolls a stack back, and does what follows every switch: the hooks and the cleaning up."""

import contextlib

from ...model.records import PASSED
from ..agent.channel import TaskError, uninterrupted
from ..checks.protocol import Outcome
from ..checks.verdict import errors_in
from ..checks.verify import failed
from ..service.readers import update_readers
from ..service.room import Room
from . import attempts, history, hooks, protocol, saved
from .cache import forget
from .check import answer, changed_meanwhile
from .generations import Stack
from .lock import lock_prefix
from .pruning import prune
from .service import follow_switch


@protocol.ROLLBACK.served_by
def rollback(job: protocol.RollbackRequest) -> Outcome:
    """Verify the previous generation, then switch to it and hold the stack there."""
    stack = Stack(job["prefix"], job["name"])
    job["verify"] = saved.resolved(stack, job)
    hooks.take_saved(stack, job)
    with lock_prefix(job), Room(stack, job) as room:
        stack.clear_debris()
        previous = job["to"] or stack.linked("previous")
        moved = stack.linked("current") != job["generation"]
        if moved or not previous or not stack.is_ours(previous):
            raise changed_meanwhile(stack)
        why = "A rollback was asked for."
        history.begin(stack, "rollback", why, previous, stack.manifest(previous))
        try:
            outcome = room.verify(previous)
        except TaskError as error:
            history.end(stack, [error.finding])
            raise
        if outcome.get("crowded"):  # the controller asks again, when it is this host's turn
            history.withdraw(stack)
            return outcome
        saved.add_left_out(stack, job, outcome)
        if outcome["status"] not in PASSED:
            history.end(stack, outcome["findings"])
            attempts.record(stack, errors_in(outcome["findings"]))
            outcome["findings"] += update_readers(stack)
            return answer(stack, outcome, job["generation"])
        with uninterrupted():
            # In a second rollback under a hold, `previous` stays the release that was first left.
            further = stack.hold() is not None and stack.linked("previous") not in (None, previous)
            stack.switch(previous, unfit=further, hold=job["hold"])
            history.end(stack)
            return after_switch(stack, job, outcome)


@protocol.FINISH.served_by
def finish(job: protocol.SwitchRequest) -> Outcome:
    """Complete an interrupted run: delete unfinished generations, and run the hooks if due."""
    stack = Stack(job["prefix"], job["name"])
    with lock_prefix(job), uninterrupted():
        if stack.linked("current") != job["generation"]:
            raise changed_meanwhile(stack)
        if job["overruling"] is None:
            with contextlib.suppress(OSError):  # a full disk must not stop a restart
                hooks.save(stack, job)
        hooks.take_saved(stack, job)
        due = stack.pending()
        numbers = stack.numbers()
        stack.clear_debris()
        outcome = after_switch(stack, job, {**failed(), "status": "done"})
        return {**outcome, "idle": not due and numbers == stack.numbers()}


def after_switch(stack: Stack, job: protocol.SwitchRequest, outcome: Outcome) -> Outcome:
    """Run the user's hooks, record the result, and delete old generations. Return the answer."""
    outcome["findings"] += update_readers(stack, job)  # also of the generation to go back to
    follow_switch(stack, job, outcome)
    # The host keeps the failure itself, since the controller may be gone by now.
    faults = errors_in(outcome["findings"])
    if faults:
        attempts.record(stack, faults)
        history.fail(stack, faults)
    # A hold keeps the generation that was rolled back from. Later runs compare their lock with it.
    keep = job["keep"] if stack.hold() is None else max(job["keep"], 2)
    gone, warnings = prune(stack, keep)
    outcome["findings"] += warnings
    if not faults:  # this takes a while, and no later run would prune if it were cut off first
        attempts.close(stack)
    with contextlib.suppress(OSError):  # it only frees room, and the switch has been made
        forget(stack.prefix, gone)
    return answer(stack, outcome, stack.linked("current"))
