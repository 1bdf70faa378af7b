"""Stops the service for a new generation's checks, if it leaves them too little of the GPU."""

import subprocess
from typing import Dict, List, Optional, Sequence, Set

from ..agent import process
from ..agent.channel import TaskError, finding, progress, uninterrupted
from ..checks.protocol import GpuRecord, Outcome
from ..stack.check import verify_and_save
from ..stack.generations import Stack
from ..stack.protocol import CheckedSwitchRequest
from ..stack.service import start_units
from ..watch import procfs
from . import units
from .lockout import refuse_lockout
from .units import Unit

_ENOUGH = 1500  # MiB; the built-in checks passed with that much free on an H200
# Runs its arguments when its input closes, which happens however our own process ends.
_AT_THE_END = 'trap "" HUP INT TERM; read -r nothing; exec "$@"'


class Room:
    """Verifies the generation that is to become current.

    Any unit that it has to stop for that is started again when the block ends, at the latest.
    """

    def __init__(self, stack: Stack, job: CheckedSwitchRequest) -> None:
        self.stack = stack
        self.job = job
        self.stopped: List[str] = []
        self._starter: Optional["subprocess.Popen[bytes]"] = None

    def __enter__(self) -> "Room":
        return self

    def __exit__(self, *_: object) -> None:
        if self._starter:
            with uninterrupted():
                self._starter.communicate()

    def verify(self, number: int) -> Outcome:
        """Verify a generation. Units stay stopped only if it passes, for the switch to start them.

        If a stop would help and the request does not allow one, the outcome says `crowded`.
        Raises TaskError, before anything is run, if the switch would lock users out.
        """
        checks = self.job["verify"]
        refuse_lockout(self.stack, number, checks)
        outcome = verify_and_save(self.stack, number, checks)
        if outcome["status"] != "busy":
            return outcome
        holders = _holders(self.job["services"], checks["gpus"])
        if not holders:
            return outcome
        _refuse_to_stop_others(holders)
        if not self.job["may_stop"]:
            return {**outcome, "crowded": True}

        self._stop([unit.name for unit in holders])
        # Any hashes have just been compared.
        outcome = verify_and_save(self.stack, number, {**checks, "content": False})
        if outcome["status"] != "verified":
            with uninterrupted():
                outcome["findings"] += start_units(self.stack, self.job, self.stopped)
        message = "{} held too much of the GPU, and was stopped while generation {} was checked."
        message = message.format(", ".join(self.stopped), number)
        remedy = "To avoid that pause, have it leave more of the GPU's memory free."
        outcome["findings"].append(finding("gpu-busy", message, remedy, "warning"))
        return outcome

    def _stop(self, names: List[str]) -> None:
        variables = ["{}={}".format(*each) for each in units.variables().items()]
        start = ["env", *variables, *units.program(), "start", "--", *names]
        self._starter = subprocess.Popen(
            ["sh", "-c", _AT_THE_END, "sh", *start],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.stopped = names
        progress("stopping {}, to check on the GPU that it holds".format(", ".join(names)))
        with uninterrupted():
            # A plain stop would take along every unit that requires these.
            result = units.systemctl("stop", "--job-mode=ignore-dependencies", "--", *names)
        if result.status != 0:
            message = "Stopping {} {}".format(", ".join(names), result.ending)
            raise TaskError("gpu-busy", message, "Stop it yourself, and deploy again.")


def _holders(names: Sequence[str], gpus: List[GpuRecord]) -> List[Unit]:
    """Return the running units that use these GPUs, or none if stopping them would not help."""
    running = [unit for unit in map(Unit, names) if unit.is_up]
    pids = {unit.name: unit.pids() for unit in running}
    all_pids = {pid for each in pids.values() for pid in each}
    usage = _query("--query-compute-apps=pid,gpu_uuid,used_memory")
    own = [row for row in usage if row[0] in map(str, all_pids) and row[-1].isdigit()]
    if not own:  # in many containers, and on a Jetson, nvidia-smi lists no processes
        return [unit for unit in running if _may_have_context(pids[unit.name])]

    wanted = {gpu["uuid"] for gpu in gpus}
    own = [row for row in own if row[1] in wanted]
    room: Dict[str, int] = {}
    for uuid, *memory in _query("--query-gpu=uuid,memory.free"):
        if uuid in wanted and memory and memory[0].isdigit():
            room[uuid] = int(memory[0]) + sum(int(row[-1]) for row in own if row[1] == uuid)
    if any(memory < _ENOUGH for memory in room.values()):
        return []
    using = {int(row[0]) for row in own}
    return [unit for unit in running if using & pids[unit.name]]


def _may_have_context(pids: Set[int]) -> bool:
    """Say whether a process has a CUDA context or, where that does not show, the driver."""
    seen = [maps for maps in map(procfs.maps, pids) if maps]
    return any(maps.context if procfs.contexts_are_visible() else maps.driver for maps in seen)


def _query(option: str) -> List[List[str]]:
    result = process.run(["nvidia-smi", option, "--format=csv,noheader,nounits"], 20)
    return [line.split(", ") for line in result.output.splitlines()]


def _refuse_to_stop_others(holders: List[Unit]) -> None:
    """Raise TaskError if a running unit has BindsTo= on one of these, and would stop with it."""
    names = [unit.name for unit in holders]
    for unit in holders:
        for other in unit["BoundBy"].split():
            if other not in names and Unit(other).is_up:
                message = "{} holds too much of the GPU, and stopping it would stop {} too."
                remedy = "Stop both yourself, and deploy again."
                raise TaskError("gpu-busy", message.format(unit.name, other), remedy)
