"""Says, between switches, whether the units of `ort_service` are serving. Nothing is changed."""

import json
import os
import sys
import time
from typing import List, Optional

from ...model.observed import RunningProcess
from ..agent import channel
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..stack import hooks
from ..stack.generations import Stack, stacks_in
from ..watch.processes import processes_in_time
from . import health, units
from .health import Trouble
from .units import NotSetUpError, Unit


def main() -> None:
    """Print each stack's processes and its units' findings, as JSON. The survey runs this."""
    channel.stand_alone()
    prefix = sys.argv[1]
    running = processes_in_time(prefix)
    services = {}
    for stack in stacks_in(prefix):
        own = None if running is None else running.get(stack.name, [])
        services[stack.name] = service_findings(stack, own, with_journal=False)
    print(json.dumps({"processes": running, "services": services}))


def service_findings(
    stack: Stack, running: Optional[List[RunningProcess]], with_journal: bool = True
) -> List[FindingRecord]:
    """Return an error for each of a stack's units that does not serve the current generation.

    A journal may hold secrets, so what is published goes without it.
    """
    findings = []
    is_owner = _owner(stack) == os.geteuid()
    for name in hooks.saved_units(stack):
        try:
            trouble = not_serving(stack, name, running)
        except NotSetUpError as error:
            message = "Only the owner of stack {} can see whether {} is running."
            remedy = "Run this as that user."
            unseen = finding("unverified", message.format(stack.name, name), remedy, "warning")
            findings.append(error.finding if is_owner else unseen)
            continue
        if trouble:
            quoted = with_journal and is_owner and not trouble.detail
            detail = units.journal([name]) if quoted else trouble.detail
            remedy = units.command("restart", name, of_system=not is_owner)
            findings.append(finding("unhealthy", "{}.\n{}".format(trouble, detail).strip(), remedy))
    return findings


def not_serving(
    stack: Stack, name: str, running: Optional[List[RunningProcess]]
) -> Optional[Trouble]:
    """Say why a unit that should have been running all along is not.

    `running` has the stack's processes, if they are known. The caller reports their fallbacks.
    Raises NotSetUpError if the unit does not exist, or this user cannot look at it.
    """
    unit = _look(stack, name)
    if unit.is_changing:
        return None
    if not unit.is_up:
        return Trouble(name + " is not running")
    settled = int(unit["ExecMainStartTimestampMonotonic"] or 0) / 1e6 + health.STAYING_UP
    if time.monotonic() > settled:
        if running is None or _owner(stack) != os.geteuid():  # others see only some processes
            return None
        return health.off_the_generation(stack, name, health.processes_of(unit, running))
    # It has only just started. Between two exits, a unit with Restart= looks well.
    while unit["NRestarts"].strip("0") and time.monotonic() < settled:
        time.sleep(health.INTERVAL)
        now = _look(stack, name)
        if not now.is_up or now.invocation != unit.invocation:
            return Trouble(name + " keeps exiting")
    return None


def is_up(stack: Stack, name: str) -> Optional[bool]:
    """Say whether a unit runs and stays up, or return None if this user cannot tell."""
    try:
        return not not_serving(stack, name, None)
    except NotSetUpError:
        return False if _owner(stack) == os.geteuid() else None


def _look(stack: Stack, name: str) -> Unit:
    """Look at a unit of the stack's owner. Root's are the system's, which any user can see."""
    if _owner(stack) == os.geteuid():
        return units.existing(name)
    if _owner(stack) == 0:
        return Unit(name, of_system=True)
    raise NotSetUpError("permission-denied", name + " is another user's unit.", "")


def _owner(stack: Stack) -> int:
    return os.stat(stack.folder).st_uid
