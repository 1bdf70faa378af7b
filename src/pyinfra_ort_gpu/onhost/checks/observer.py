"""Observes a command and its child processes: their ONNX Runtime sessions, and their use of a GPU.

Python programs report their sessions from inside, through `session_hook`. Every process, in any
language, is also watched from outside through /proc. Nothing is written to the environment.

    with Observer() as observer:
        result = process.run(["sh", "-c", command], limit, observer.variables)
    report, findings = account.judge(observer.observation, result.output, "ort_check", True)
"""

import ast
import itertools
import os
import re
import shutil
import tempfile
import threading
from typing import Any, Dict, Iterator, List, Optional, Set

from ..agent import files
from ..watch import procfs
from . import startup
from .account import Observation, ObservedProcess, ObservedSession
from .session_hook import GPU_PROVIDERS

# Seconds between looks. A program that only makes a session and ends has a context for 0.07 s.
_INTERVAL = 0.01
_MEGABYTES_PER_LOOK = 32  # of memory to search, which must not hold up the next look for long
_C_LIBRARY = re.compile(r"/libonnxruntime(-\w+)?\.so[.\d]*$")
# The type of each field, in every event and in each kind of event. A list holds texts.
_COMMON_FIELDS = {"event": str, "pid": int, "context": bool}
_FIELDS: Dict[str, Dict[str, type]] = {
    "process": {},
    "ran": {"key": str},
    "session": {
        **dict.fromkeys(("key", "model", "place", "replaces"), str),
        **dict.fromkeys(("asked", "got", "reasons"), list),
        "during_run": bool,
    },
}


class Observer:
    """Observes whatever is started with `variables` in its environment, until the block ends.

    The command may run as another user. `observation` is set when the block ends.
    """

    variables: Dict[str, str]
    observation: Observation

    def __enter__(self) -> "Observer":
        # A full disk must not fail the check of a rollback.
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        # Any user may enter the outer folder, but only the command is told the inner one's name.
        self._outer = tempfile.mkdtemp(prefix="ort-gpu-observer-", dir=in_memory)
        self._folder = os.path.join(self._outer, os.urandom(16).hex())
        try:
            os.chmod(self._outer, 0o711)
            os.mkdir(self._folder)
            os.chmod(self._folder, 0o755)
            for name, text in startup.observer_files().items():
                files.write(os.path.join(self._folder, name), text)
            files.write(os.path.join(self._folder, startup.EVENTS), "", 0o666)
            self.variables = startup.observer_variables(self._folder)
            self._sampler = _Sampler(self._folder)
            self._sampler.start()
        except BaseException:
            shutil.rmtree(self._outer, ignore_errors=True)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            processes = self._sampler.finish()
            text = files.read_text(os.path.join(self._folder, startup.EVENTS)) or ""
        finally:
            shutil.rmtree(self._outer, ignore_errors=True)
        self.observation = _combine(_parse_events(text), processes)


class _Sampler(threading.Thread):
    """Finds the command's processes, and notes each sign that one of them ever shows."""

    def __init__(self, folder: str) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self._older = set(procfs.pids())
        self._stopping = threading.Event()
        self._failure: Optional[Exception] = None
        self._processes: Dict[int, ObservedProcess] = {}
        self._first_to_map: Dict[str, int] = {}  # a pid, by the address of a library
        self._last_maps: Dict[int, int] = {}  # by pid, a hash of the text that was last parsed
        # By pid, the search of each process that has ONNX Runtime's C library and no GPU provider.
        self._searches: Dict[int, Iterator[bool]] = {}
        self._contexts_are_visible = procfs.contexts_are_visible()

    def run(self) -> None:
        try:
            while not self._stopping.wait(_INTERVAL):
                self._look()
        except Exception as error:
            self._failure = error

    def finish(self) -> Dict[int, ObservedProcess]:
        self._stopping.set()
        self.join()
        if self._failure:
            raise self._failure
        return self._processes

    def _look(self) -> None:
        running = procfs.pids()
        self._older.intersection_update(running)  # a pid may be used again
        stats = [(pid, procfs.stat(pid)) for pid in running if pid not in self._older]
        # Parents come first, so that a library is credited to the process that loaded it.
        for _, pid, stat in sorted((stat.started, pid, stat) for pid, stat in stats if stat):
            if self._belongs(pid, stat.parent):
                self._sample(pid, stat)
        self._search_for_sessions(running)

    def _search_for_sessions(self, running: List[int]) -> None:
        """Search a little further for the sessions of programs that cannot report their own."""
        if any(each["context"] or each["made_session"] for each in self._processes.values()):
            return  # one more session would not change the verdict
        pids = [pid for pid in running if pid in self._searches]
        for pid in pids:
            share = max(1, _MEGABYTES_PER_LOOK // len(pids))
            blocks = list(itertools.islice(self._searches[pid], share))
            self._processes[pid]["made_session"] = any(blocks)
            if len(blocks) < share:
                self._searches[pid] = procfs.search_for_session(pid)

    def _belongs(self, pid: int, parent: int) -> bool:
        if pid in self._processes or parent in self._processes:
            return True
        if procfs.environment(pid).get(startup.OBSERVING) == self._folder:
            return True
        # The variables of a command that runs as another user may be closed to us.
        return parent == os.getpid() and procfs.read(pid, "environ") is None

    def _sample(self, pid: int, stat: procfs.Stat) -> None:
        process = self._processes.setdefault(pid, _new_process(pid))
        if process["context"]:
            return  # there is no more to learn, and reading a large program's maps slows it
        text = procfs.read(pid, "maps")
        process["command"] = procfs.short_command(procfs.arguments(pid)) or process["command"]
        if text is None or hash(text) == self._last_maps.get(pid):
            return
        self._last_maps[pid] = hash(text)
        maps = procfs.parse_maps(text)
        if maps.runtime and self._first_to_map.setdefault(maps.runtime, pid) == pid:
            process["loaded_runtime"] = True
        if maps.provider and self._first_to_map.setdefault(maps.provider, pid) == pid:
            process["loaded_provider"] = True
        if any(map(_C_LIBRARY.search, maps.code)) and not maps.provider:
            self._searches.setdefault(pid, procfs.search_for_session(pid))
        else:
            self._searches.pop(pid, None)
        parent = self._processes.get(stat.parent)
        if stat.forked and parent and parent["context"]:
            return  # until it starts its program, a child may share all of its parent's memory
        if maps.context:
            process["context"] = True
        elif maps.driver and not self._contexts_are_visible and not process["context"]:
            process["context"] = None


def _new_process(pid: int) -> ObservedProcess:
    return ObservedProcess(
        pid=pid,
        command="",
        reported=False,
        loaded_runtime=False,
        loaded_provider=False,
        made_session=False,
        context=False,
        context_before_sessions=False,
    )


def _parse_events(text: str) -> List[Dict[str, Any]]:
    """Return the whole events. The command can write anything, or be in the middle of a line."""
    events = []
    for line in text.splitlines():
        try:
            event = ast.literal_eval(line)
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            continue
        is_known = _has_fields(event, _COMMON_FIELDS) and event["event"] in _FIELDS
        if is_known and _has_fields(event, _FIELDS[event["event"]]):
            events.append(event)
    return events


def _has_fields(event: object, fields: Dict[str, type]) -> bool:
    if not isinstance(event, dict):
        return False
    if not all(isinstance(event.get(name), kind) for name, kind in fields.items()):
        return False
    lists = (event[name] for name in fields if fields[name] is list)
    return all(isinstance(item, str) for items in lists for item in items)


def _combine(events: List[Dict[str, Any]], processes: Dict[int, ObservedProcess]) -> Observation:
    """Join what the programs reported with what was seen from outside."""
    ran = {event["key"] for event in events if event["event"] == "ran"}
    replaced = {event["replaces"] for event in events if event["event"] == "session"}
    with_gpu_session: Set[int] = set()
    sessions = []
    for event in events:
        pid = event["pid"]
        process = processes.setdefault(pid, _new_process(pid))
        process["reported"] = True
        if event["event"] == "session":
            sessions.append(_session(event, event["key"] in ran, event["key"] in replaced))
            if set(event["got"]) & set(GPU_PROVIDERS):
                with_gpu_session.add(pid)
        if event["context"]:
            process["context"] = True
            if pid not in with_gpu_session:
                process["context_before_sessions"] = True
    return Observation(sessions=sessions, processes=list(processes.values()))


def _session(event: Dict[str, Any], ran: bool, replaced: bool) -> ObservedSession:
    return ObservedSession(
        pid=event["pid"],
        model=event["model"],
        asked=event["asked"],
        got=event["got"],
        place=event["place"],
        reason="\n".join(event["reasons"]),
        during_run=event["during_run"],
        ran=ran,
        replaced=replaced,
    )
