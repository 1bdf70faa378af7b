"""Says whether the units of `ort_service` stay up, on the current generation and on the GPU."""

import threading
import time
from typing import Dict, List, NamedTuple, Optional, Sequence, Set

from ...model.observed import RunningProcess
from ..agent import process
from ..agent.channel import progress
from ..checks.verdict import last_verdict
from ..stack.generations import Stack
from ..watch.processes import CPU_FALLBACK, processes_in_time
from . import units
from .units import NotSetUpError, Unit

STAYING_UP = 10  # seconds, for a service without `ort_health`
INTERVAL = 0.25  # seconds


class Trouble(NamedTuple):
    """Why a service is not healthy."""

    what: str  # such as "web.service exited"
    how: str = ""  # such as "with status 1"
    detail: str = ""  # further lines, which may hold secrets and so are never stored
    temporary: bool = False  # it may only need more time

    def __str__(self) -> str:
        return "{} {}".format(self.what, self.how).strip()


class Restart:
    """Restarts units, and notices if one of them exits before the block ends.

    An exit ends the process groups in `running`, so that nobody waits for a slow `ort_health`.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.running: Set[int] = set()
        self.exit: Optional[Trouble] = None
        self._invocations: Dict[str, str] = {}
        self._ended = threading.Event()
        self._began = time.time()

    def __enter__(self) -> "Restart":
        if not self.names:
            return self
        progress("restarting " + ", ".join(self.names))
        # systemd refuses to start a unit that has just been exiting again and again.
        units.systemctl("reset-failed", "--", *self.names)
        result = units.systemctl("restart", "--", *self.names)
        self.look()
        if result.status != 0:
            what = "{} did not start".format(", ".join(self.names))
            self.exit = Trouble(what, detail="systemctl " + result.ending)
        threading.Thread(target=self._keep_looking, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def look(self) -> None:
        """Set `exit` if a unit is down, or systemd has started it anew."""
        for name in self.names:
            try:
                unit = Unit(name)
            except NotSetUpError:  # systemd is busy, as when it reloads; `misplaced` asks again
                continue
            first = self._invocations.setdefault(name, unit.invocation)
            if not self.exit and (not unit.is_up or unit.invocation != first):
                self.exit = Trouble(name + " exited", unit.ending)

    def stay_up(self) -> None:
        """Wait for as long as a service without `ort_health` must stay up, or until it exits."""
        if self.names and not self.exit:
            progress("waiting {} s for it to stay up".format(STAYING_UP))
            deadline = time.monotonic() + STAYING_UP
            while not self.exit and time.monotonic() < deadline:
                time.sleep(INTERVAL)

    def with_journal(self, trouble: Trouble) -> Trouble:
        """Add what the units have logged since the restart."""
        if not self.names:
            return trouble
        detail = "{}\n{}".format(trouble.detail, units.journal(self.names, self._began))
        return trouble._replace(detail=detail.strip())

    def _keep_looking(self) -> None:
        while not self._ended.wait(INTERVAL):
            if not self.exit:
                self.look()
            for group in list(self.running) if self.exit else []:
                process.kill(group)


def misplaced(stack: Stack, names: Sequence[str]) -> Optional[Trouble]:
    """Find a unit that does not run from the current generation, or fell back to the CPU."""
    if not names:
        return None
    running = processes_in_time(stack.prefix)
    if running is None:
        detail = "A process may be stuck in the driver."
        return Trouble("the host's processes could not be listed", detail=detail, temporary=True)
    staged = last_verdict(stack.path("current")).get("status") == "staged"
    for name in names:
        try:
            own = processes_of(Unit(name), running.get(stack.name, []))
        except NotSetUpError as error:
            return Trouble(name + " could not be looked at", detail=str(error), temporary=True)
        trouble = off_the_generation(stack, name, own)
        if trouble:
            return trouble
        for each in own:
            if each["gpu"] == CPU_FALLBACK and not staged:
                detail = "{} {}".format(each["reason"], each["remedy"])
                return Trouble(name + " fell back to the CPU", detail=detail)
    return None


def processes_of(unit: Unit, running: List[RunningProcess]) -> List[RunningProcess]:
    """Return those of these processes that belong to the unit."""
    pids = unit.pids()
    return [each for each in running if each["pid"] in pids]


def off_the_generation(stack: Stack, name: str, own: List[RunningProcess]) -> Optional[Trouble]:
    """Say so if a unit's `own` processes are not all of the current generation."""
    advice = "Its ExecStart= must lead through {}.".format(stack.path("current"))
    if not own:
        return Trouble(name + " runs nothing from the stack", detail=advice, temporary=True)
    others = {each["generation"] for each in own} - {stack.linked("current") or 0}
    if others:
        return Trouble(name + " ran other code", "from generation {}".format(min(others)), advice)
    return None
