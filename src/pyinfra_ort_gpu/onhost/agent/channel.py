"""The line back to the controller: progress, signs of life, and a task's result or its findings."""

import contextlib
import errno
import importlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, Any, Iterator, List

from . import boot
from .protocol import Envelope, Failure, Fault, Request, Task, TaskEvent

if TYPE_CHECKING:
    from ...model.findings import Kind, Severity

CHILD = "@@child"  # the token with which a child process answers
_PULSE = 5  # seconds
_GRACE = 600  # seconds, for `ort_on_switch`, which a time limit does not interrupt
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)


class _Output:
    """Takes the place of standard output for events. A process serves only one request."""

    token = ""
    verbosity = 0
    lock = threading.Lock()


def finding(
    code: str, message: str, remedy: str, severity: "Severity" = "error", kind: "Kind" = ""
) -> Fault:
    return {"code": code, "severity": severity, "message": message, "remedy": remedy, "kind": kind}


class TaskError(Exception):
    """Ends a task with a finding. `log` is the output of the program that failed."""

    def __init__(self, code: str, message: str, remedy: str, log: str = "") -> None:
        super().__init__(message)
        self.finding = finding(code, message, remedy)
        self.log = log
        self.aftermath: List[Fault] = []


def send(event: TaskEvent) -> None:
    """Send one line. If the controller has gone, the task is stopped and clears up after itself."""
    line = "{} {}\n".format(_Output.token, json.dumps(event)).encode()
    try:
        with _Output.lock:
            while line:
                line = line[os.write(1, line) :]
    except OSError:
        os.kill(os.getpid(), signal.SIGHUP)


def progress(text: str, verbosity: int = 0) -> None:
    """Have the controller print a line, if its run is at least this verbose."""
    if verbosity <= _Output.verbosity:
        send({"progress": text})


def source(module: str) -> str:
    """Return the text of a module that was sent, such as "onhost.stack.hook"."""
    return str(__spec__.loader.sources[boot.ROOT + "." + module])  # type: ignore[union-attr]


def packed_code() -> str:
    """Return all the modules that were sent, as the one line that `boot` takes."""
    return str(__spec__.loader.code).strip()  # type: ignore[union-attr]


def program(*modules: str) -> str:
    """Return a Python file that holds these modules, and calls `main` of the first."""
    code = json.dumps({name: source(name).splitlines(True) for name in modules}, indent=1)
    return "{}\n\nrun({}, {!r}, 'main')\n".format(source("onhost.agent.boot"), code, modules[0])


def child_arguments() -> List[str]:
    """Return the arguments with which another Python serves the task on its standard input."""
    return ["-c", source("onhost.agent.boot") + boot.SERVE]


def child_input(task: Task[Request, Any], request: Request) -> bytes:
    envelope = Envelope(task=task.name, request=request, token=CHILD, limit=0, verbosity=0)
    return "{}\n{}\n".format(packed_code(), json.dumps(envelope)).encode()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off any signal to stop until the end of work that does harm when it is half done."""
    waiting: List[int] = []
    earlier = [signal.signal(stop, lambda number, _: waiting.append(number)) for stop in _STOPS]
    try:
        yield
    finally:
        for stop, handler in zip(_STOPS, earlier):
            signal.signal(stop, handler)
    if waiting:
        os.kill(os.getpid(), waiting[0])


def _stop(number: int, frame: Any) -> None:
    for stop in _STOPS:
        signal.signal(stop, lambda *_: None)  # let the clearing up finish
    if number == signal.SIGALRM:
        raise TaskError("timeout", "The step outran its time limit.", "Raise ort_timeout.")
    raise TaskError("unreachable", "The step was interrupted.", "Run again.")


def _pulse(limit: int) -> None:
    """Send signs of life for a while only: a task stuck in the kernel misses its own time limit."""
    deadline = time.monotonic() + 2 * limit + _GRACE
    while time.monotonic() < deadline:
        time.sleep(_PULSE)
        send({})


def serve() -> None:
    """Read an envelope from standard input, run its task, and send the result."""
    envelope: Envelope = json.loads(sys.stdin.readline())
    _Output.token, _Output.verbosity = envelope["token"], envelope["verbosity"]
    os.umask(0o022)
    os.chdir("/")
    if envelope["limit"]:
        for stop in _STOPS:
            signal.signal(stop, _stop)
        signal.alarm(envelope["limit"])
        threading.Thread(target=_pulse, args=[envelope["limit"]], daemon=True).start()
    try:
        module, _, name = envelope["task"].rpartition(".")
        function = getattr(importlib.import_module(".." + module, __package__), name)
        send({"result": function(envelope["request"])})
    except Exception as fault:
        send({"failure": describe(fault)})
    sys.stdout.flush()
    os._exit(0)  # CUDA's own shutdown is slow, and proves nothing


def stand_alone() -> None:
    """Set up a process that no controller listens to, as `serve` sets up the others."""
    _Output.verbosity = -1
    os.umask(0o022)
    os.chdir("/")
    for stop in _STOPS:
        signal.signal(stop, _stop)


def describe(fault: Exception) -> Failure:
    """Turn any exception into a finding and a log."""
    number = getattr(fault, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT):
        fault = TaskError("disk-full", str(fault), "Free some space, or move ort_prefix.")
    elif number in (errno.EACCES, errno.EPERM, errno.EROFS):
        fault = TaskError("permission-denied", str(fault), "Use --sudo, or another ort_prefix.")
    if not isinstance(fault, TaskError):
        message = "Unexpected fault on the host: {!r}".format(fault)
        fault = TaskError("internal-error", message, "Please report it.", traceback.format_exc())
    return {"finding": fault.finding, "log": fault.log[-20000:], "aftermath": fault.aftermath}
