"""Serves one task on a host, and sends the controller its progress and its result or failure."""

import contextlib
import errno
import functools
import importlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, Any, Iterator, List

from . import boot, packing
from .protocol import Envelope, Failure, FindingRecord, Request, Task, TaskEvent

if TYPE_CHECKING:
    from ...model.findings import Kind, Severity

CHILD = "@@child"  # the token with which a child process answers
_HEARTBEAT = 5  # seconds
_GRACE = 600  # seconds, for `ort_on_switch`, which a time limit does not interrupt
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)


class _Sender:
    """The state that `send` needs. It is global, since a process serves only one request."""

    token = ""
    verbosity = 0
    lock = threading.Lock()
    quick_exit = True
    limit = 0  # seconds
    started = 0.0  # when the time limit began to count


def finding(
    code: str, message: str, remedy: str, severity: "Severity" = "error", kind: "Kind" = ""
) -> FindingRecord:
    """Make a finding in the form that travels to the controller as JSON."""
    return {"code": code, "severity": severity, "message": message, "remedy": remedy, "kind": kind}


class TaskError(Exception):
    """Ends a task with a finding. `log` is the output of the program that failed."""

    def __init__(self, code: str, message: str, remedy: str, log: str = "") -> None:
        super().__init__(message)
        self.finding = finding(code, message, remedy)
        self.log = log
        self.aftermath: List[FindingRecord] = []


def send(event: TaskEvent) -> None:
    """Send an event as one line. If the controller has gone, stop the task so that it cleans up."""
    line = "{} {}\n".format(_Sender.token, json.dumps(event)).encode()
    try:
        with _Sender.lock:
            while line:
                line = line[os.write(1, line) :]
    except OSError:
        os.kill(os.getpid(), signal.SIGHUP)


def progress(text: str, verbosity: int = 0) -> None:
    """Have the controller print a line, if its run is at least this verbose."""
    if verbosity <= _Sender.verbosity:
        send({"progress": text})


def source(module: str) -> str:
    """Return the text of a module that was sent, such as "onhost.stack.hook".

    Here and in the functions below, write a module's name as one string. That is how the
    controller knows to send it.
    """
    return str(__spec__.loader.sources[boot.ROOT + "." + module])  # type: ignore[union-attr]


def _modules_for(*roots: str) -> packing.Needs:
    rows = [line.split() for line in source(packing.NEEDS).splitlines()]
    needs = {row[0]: row[1:] for row in rows}
    return packing.needed(roots, lambda name: needs.get(name, []))


@functools.lru_cache(maxsize=None)
def packed_code(module: str) -> str:
    """Return a module and all that it needs, compressed into the one line that `boot` reads."""
    return packing.pack(_modules_for(packing.ENTRY, module), source)


def program(module: str) -> str:
    """Return a readable Python file that holds a module with all it needs, and calls its `main`."""
    lines = {name: source(name).splitlines(True) for name in _modules_for(module)}
    code = json.dumps(lines, indent=1)
    return "{}\n\nrun({}, {!r}, 'main')\n".format(source("onhost.agent.boot"), code, module)


def child_arguments() -> List[str]:
    """Return the arguments with which another Python serves the task on its standard input."""
    return ["-c", source("onhost.agent.boot") + boot.SERVE]


def child_input(task: Task[Request, Any], request: Request) -> bytes:
    """Return the standard input for that Python: the task's code, and then its request."""
    envelope = Envelope(task=task.name, request=request, token=CHILD, limit=0, verbosity=0)
    return "{}\n{}\n".format(packed_code(task.module), json.dumps(envelope)).encode()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay any signal to stop until the block ends. Use it where half-done work does harm."""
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
    """Handle a signal by raising TaskError, so that the task's `finally` blocks run."""
    for stop in _STOPS:
        signal.signal(stop, lambda *_: None)  # let the cleaning up finish
    if number == signal.SIGALRM:
        raise TaskError(
            "timeout", "The step did not finish within its time limit.", "Raise ort_timeout."
        )
    raise TaskError("unreachable", "The step was interrupted.", "Run again.")


def renew_limit() -> None:
    """Start the task's time limit, or start it afresh."""
    _Sender.started = time.monotonic()
    signal.alarm(_Sender.limit)


def _heartbeat() -> None:
    """Tell the controller every few seconds that the task is alive.

    This stops well after the task's time limit, since a task that is stuck in the kernel cannot end
    by itself. The controller then times out.
    """
    while time.monotonic() < _Sender.started + 2 * _Sender.limit + _GRACE:
        time.sleep(_HEARTBEAT)
        send({})


def serve() -> None:
    """Read an envelope from standard input, run its task, and send the result."""
    envelope: Envelope = json.loads(sys.stdin.buffer.readline().decode())
    _Sender.token = envelope["token"]
    _Sender.verbosity = envelope["verbosity"]
    os.umask(0o022)
    os.chdir("/")
    if envelope["limit"]:
        for stop in _STOPS:
            signal.signal(stop, _stop)
        _Sender.limit = envelope["limit"]
        renew_limit()
        threading.Thread(target=_heartbeat, daemon=True).start()
    try:
        task: Task[Any, Any] = Task(envelope["task"])
        module = importlib.import_module(boot.ROOT + "." + task.module)
        function = getattr(module, task.function)
        send({"result": function(envelope["request"])})
    except Exception as error:
        send({"failure": describe(error)})
    sys.stdout.flush()
    if _Sender.quick_exit:
        os._exit(0)  # a thread that a task's imports started could keep Python from ending


def exit_normally() -> None:
    """Have this process end as an application does, through Python's shutdown."""
    _Sender.quick_exit = False


def stand_alone() -> None:
    """Set up `ort-verify`'s process as `serve` would, but with no progress messages."""
    _Sender.verbosity = -1
    os.umask(0o022)
    os.chdir("/")
    for stop in _STOPS:
        signal.signal(stop, _stop)


def describe(error: Exception) -> Failure:
    """Turn any exception into a finding and a log. An unforeseen one is an `internal-error`."""
    number = getattr(error, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT):
        error = TaskError("disk-full", str(error), "Free some space, or move ort_prefix.")
    elif number in (errno.EACCES, errno.EPERM, errno.EROFS):
        error = TaskError("permission-denied", str(error), "Use --sudo, or another ort_prefix.")
    if not isinstance(error, TaskError):
        message = "Unexpected error on the host: {!r}".format(error)
        error = TaskError("internal-error", message, "Please report it.", traceback.format_exc())
    return {"finding": error.finding, "log": error.log[-20000:], "aftermath": error.aftermath}
