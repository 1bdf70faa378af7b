"""Starts the units of `ort_service` that a deploy finds down, or on an older generation."""

from typing import List

from ..agent.channel import uninterrupted
from ..stack.generations import Stack
from ..stack.lock import lock_prefix
from ..stack.protocol import SwitchRequest
from ..stack.service import start_units
from ..watch import metrics
from ..watch.processes import processes_in_time
from . import protocol
from .serving import not_serving


@protocol.START.served_by
def start(job: SwitchRequest) -> protocol.Started:
    """Restart each unit that is not serving the current generation, and wait for it."""
    stack = Stack(job["prefix"], job["name"])
    if not _due(stack, job):
        return {"started": [], "findings": []}
    with lock_prefix(job), uninterrupted():
        names = _due(stack, job)  # another run may have had them stopped, and has now ended
        findings = start_units(stack, job, names) if names else []
        return {"started": names, "findings": findings + metrics.refresh(stack)}


def _due(stack: Stack, job: SwitchRequest) -> List[str]:
    running = processes_in_time(stack.prefix)
    own = None if running is None else running.get(stack.name, [])
    return [name for name in job["services"] if not_serving(stack, name, own)]
