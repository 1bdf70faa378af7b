"""Finds the running processes of each stack, and whether they are on the GPU.

It looks from outside, through /proc, and so works for programs in any language. It does not ask
nvidia-smi, which lists no processes in many containers.

    for stack, processes in running_processes("/opt/ort-gpu").items():
        findings = fallback_findings(processes)
"""

import os
import re
import threading
import time
from typing import Dict, List, NamedTuple, Optional, Tuple

from ...model.observed import RunningProcess
from ...model.records import FindingRecord
from ..agent.channel import finding
from ..checks.startup import OBSERVING
from . import causes, procfs

GPU, CPU_FALLBACK, UNKNOWN = "gpu", "cpu-fallback", "unknown"
_PLACES = {CPU_FALLBACK: "fell back to the CPU", GPU: "on the GPU", UNKNOWN: "device unknown"}
# Seconds that a process which has asked for CUDA is given to get its context. On an H100 that took
# 0.3 s, 0.9 s with cold caches, and 1.3 s when eight processes started at once.
_SETTLING = 3.0
# The kB by which a process that is loading a model grows meanwhile, at the least. An idle one with
# ONNX Runtime 1.32 grew by up to 830 kB.
_LOADING = 2048
_TIMEOUT = 15  # seconds
_NO_CAUSE = causes.Cause(
    "Its variables and its access to the devices show no cause. It may have asked for a GPU that "
    "is not there, or started while the GPU was full or the driver was not ready.",
    'Look for "EP Error" in its output, and restart it. With ort_strict it raises the cause.',
)
_FORKED_TOO_LATE = causes.Cause(
    "It was forked from a process that had already started CUDA, which a child cannot use.",
    "Start workers with the spawn method, or do not touch CUDA before forking.",
)


class _Suspect(NamedTuple):
    """A process that has asked for CUDA and has no context."""

    record: RunningProcess
    started: int
    peak_memory: int


def processes_in_time(prefix: str) -> Optional[Dict[str, List[RunningProcess]]]:
    """Return `running_processes`, or None if they cannot be listed in time.

    Reading /proc blocks while a process is stuck in the driver, and must not hold up a verdict.
    """
    found: List[Dict[str, List[RunningProcess]]] = []
    thread = threading.Thread(target=lambda: found.append(running_processes(prefix)), daemon=True)
    thread.start()
    thread.join(_TIMEOUT)
    return found[0] if found else None


def running_processes(prefix: str, settling: float = _SETTLING) -> Dict[str, List[RunningProcess]]:
    """Return the processes of each stack under `prefix` that has any, by the stack's name.

    If one seems to have fallen back, this waits for up to `settling` seconds, since a process looks
    the same while it makes its first session.
    """
    stacks: Dict[str, List[RunningProcess]] = {}
    suspects = []
    for pid in procfs.pids():
        traces = (procfs.read(pid, name) or "" for name in ("cmdline", "environ", "maps"))
        if not any("/generations/" in text for text in traces):
            continue  # parsing the maps of every process would take long
        stat, maps = procfs.stat(pid), procfs.maps(pid)
        if not stat or stat.state == "Z" or pid == os.getpid():
            continue
        variables = procfs.environment(pid)
        owner = _owner(prefix, pid, maps, variables)
        being_checked = os.path.isdir(variables.get(OBSERVING, ""))  # its observer judges it
        if not owner or being_checked:
            continue
        command = procfs.short_command(procfs.arguments(pid))
        record = RunningProcess(
            pid=pid, command=command, generation=owner[1], gpu=UNKNOWN, reason="", remedy=""
        )
        stacks.setdefault(owner[0], []).append(record)
        if maps and maps.context:
            record["gpu"] = GPU
            continue
        record["reason"] = _why_unknown(pid, stat, maps, variables)
        if not record["reason"]:
            suspects.append(_Suspect(record, stat.started, _peak_memory(pid)))
    _settle(suspects, settling)
    return stacks


def fallback_findings(processes: List[RunningProcess]) -> List[FindingRecord]:
    """Return an error for each program that fell back. Its workers share one."""
    alike: Dict[Tuple[str, int, str, str], List[str]] = {}
    for each in processes:
        if each["gpu"] == CPU_FALLBACK:
            key = (each["command"], each["generation"], each["reason"], each["remedy"])
            alike.setdefault(key, []).append(str(each["pid"]))
    message = "{} (pid {}, generation {}) asked for CUDA and is running on the CPU. {}"
    return [
        finding("cpu-fallback", message.format(command, ", ".join(pids), number, reason), remedy)
        for (command, number, reason, remedy), pids in alike.items()
    ]


def process_line(process: RunningProcess) -> str:
    """Describe a process in one line.

    >>> process_line({"pid": 7, "command": "serve", "generation": 2, "gpu": "gpu"})
    'serve (pid 7, generation 2): on the GPU'
    """
    return "{command} (pid {pid}, generation {generation}): {0}".format(
        _PLACES[process["gpu"]], **process
    )


def process_lines(processes: List[RunningProcess], most: int = 8) -> List[str]:
    """Describe the first few processes, with those that fell back first, and count the others."""
    ordered = sorted(processes, key=lambda each: list(_PLACES).index(each["gpu"]))
    lines = [process_line(each) for each in ordered[:most]]
    if len(ordered) > most:
        lines.append("and {} more processes".format(len(ordered) - most))
    return lines


def _owner(
    prefix: str, pid: int, maps: Optional[procfs.Maps], variables: Dict[str, str]
) -> Optional[Tuple[str, int]]:
    """Return the stack and the generation of a process, if it has one.

    The code that it has loaded counts most. Its program's path is there for any user to read, and
    the variable marks a program of `ort-run` that has loaded nothing of the stack yet.
    """
    prefixes = "|".join(re.escape(form(prefix)) for form in (os.path.abspath, os.path.realpath))
    inside = re.compile(r"(?:{})/([^/]+)/generations/(\d+)/".format(prefixes))
    paths = [*(maps.code if maps else []), procfs.arguments(pid)[0]]
    paths.append(variables.get("ORT_GPU_GENERATION", "") + "/")
    match = next(filter(None, map(inside.match, paths)), None)
    if not match or _is_another_folder(pid, os.path.realpath(prefix)):
        return None
    return match.group(1), int(match.group(2))


def _is_another_folder(pid: int, path: str) -> bool:
    """Say whether a process has a folder of its own at this path, as a container may."""
    try:
        return not os.path.samefile(path, "/proc/{}/root{}".format(pid, path))
    except OSError:
        return False


def _why_unknown(
    pid: int, stat: procfs.Stat, maps: Optional[procfs.Maps], variables: Dict[str, str]
) -> str:
    """Say why a process without a context is no sign of a fallback. Return "" if it is one."""
    if maps is None:
        return "Only its own user, or root, may look at it."
    if not procfs.contexts_are_visible() or "CUDA_MPS_PIPE_DIRECTORY" in variables:
        return "On a Jetson, under WSL and under MPS, use of the GPU cannot be seen from outside."
    if not maps.provider:
        return "It has not loaded ONNX Runtime's CUDA provider."
    if stat.forked and _inherited_provider(pid, stat.parent):
        return "It was forked from a process that had asked for CUDA."
    return ""


def _inherited_provider(pid: int, parent: int) -> bool:
    """Say whether a forked process may have the provider only because its parent had it.

    A child of a process that is on the GPU keeps the provider and loses the context.
    """
    if procfs.started_cuda(pid):
        return False
    if procfs.is_copy_of(pid, parent):
        maps = procfs.maps(parent)
        return not maps or bool(maps.provider)
    return procfs.has_driver_open(pid)  # the process that forked it has gone, or is closed to us


def _settle(suspects: List[_Suspect], seconds: float) -> None:
    """Wait for each suspect to get a context, and complete its record."""
    deadline = time.monotonic() + seconds
    while suspects:
        last_look = time.monotonic() >= deadline
        suspects = [suspect for suspect in suspects if not _decide(suspect, last_look)]
        if suspects:
            time.sleep(0.1)


def _decide(suspect: _Suspect, last_look: bool) -> bool:
    """Look at a suspect again. Return whether its record is now complete."""
    record = suspect.record
    pid = record["pid"]
    stat, maps = procfs.stat(pid), procfs.maps(pid)
    if not stat or stat.started != suspect.started or not maps or not maps.provider:
        record["reason"] = "It ended while it was being looked at."
    elif maps.context:
        record["gpu"] = GPU
    elif not last_look:
        return False
    else:
        cause = causes.likely_cause(pid, maps)
        inherited_cuda = procfs.has_driver_open(pid) and not procfs.started_cuda(pid)
        if not cause and stat.forked and inherited_cuda:
            cause = _FORKED_TOO_LATE
        is_growing = _peak_memory(pid) - suspect.peak_memory >= _LOADING
        if not cause and (stat.state == "D" or is_growing):
            record["reason"] = "It seems to be still loading its model."
        else:
            record["gpu"] = CPU_FALLBACK
            last_resort = _NO_CAUSE if causes.gpu_devices() else causes.NO_DEVICE
            record["reason"], record["remedy"] = cause or last_resort
    return True


def _peak_memory(pid: int) -> int:
    """Return the most memory that a process has held, in kB. It grows while a model is loaded."""
    return int(procfs.status(pid).get("VmHWM", ["0"])[0])
