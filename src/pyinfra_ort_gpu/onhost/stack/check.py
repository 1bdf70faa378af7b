"""Verifies a stack for the controller, and completes the answer with the stack's state."""

import contextlib
import os
from typing import List, Optional

from ...model.records import PASSED
from ..agent.channel import TaskError
from ..checks.protocol import Checks, Outcome
from ..checks.verify import verify_generation
from ..service.readers import update_readers_if_idle
from ..service.serving import service_findings
from ..watch.processes import processes_in_time
from ..watch.program import save_for_ort_verify
from . import protocol, saved
from .generations import Stack
from .pruning import processes_on


@protocol.CHECK.served_by
def check(jobs: List[protocol.CheckRequest]) -> List[Outcome]:
    """Verify the current generation of each stack."""
    answers = []
    for job in jobs:
        stack = Stack(job["prefix"], job["name"])
        checks = saved.resolved(stack, job)
        outcome = verify_and_save(stack, job["generation"] or 0, checks)
        saved.add_left_out(stack, job, outcome)
        if stack.linked("current") != job["generation"]:
            raise changed_meanwhile(stack)
        if stack.linked("previous") and os.stat(stack.folder).st_uid == os.geteuid():
            with contextlib.suppress(OSError):  # a full disk must not hide the verdict
                stack.spares.refill()
        outcome = answer(stack, outcome, job["generation"])
        if job["verify"]["content"]:  # the main job starts what is down, and the others report it
            outcome["findings"] += service_findings(stack, outcome.get("processes"))
        else:
            staying = outcome["status"] in PASSED and checks["circumstances"]
            outcome["findings"] += update_readers_if_idle(stack, checks if staying else None)
        answers.append(outcome)
    return answers


def verify_and_save(stack: Stack, number: int, checks: Checks) -> Outcome:
    """Verify a generation, record its verdict, and bring its `ort-verify` up to date."""
    return verify_generation(stack.generation(number), checks, after_recording=save_for_ort_verify)


def answer(stack: Stack, outcome: Outcome, current: Optional[int]) -> Outcome:
    """Refresh the metrics, and add the current generation and the stack's processes."""
    running = processes_in_time(stack.prefix)
    if running is not None:
        outcome["processes"] = running.get(stack.name, [])
    if os.path.exists(stack.path("watch.json")):
        from ..watch.metrics import refresh

        outcome["findings"] += refresh(stack, running=running)
    old = processes_on(stack, [number for number in stack.numbers() if number != current])
    stragglers = {str(number): users for number, users in old.items()}
    return {**outcome, "generation": current, "stragglers": stragglers}


def changed_meanwhile(stack: Stack) -> TaskError:
    """Return the error for a stack that is no longer as the controller's survey found it."""
    message = "Another run changed stack {} after this one had planned.".format(stack.name)
    return TaskError("host-locked", message, "Run again.")
