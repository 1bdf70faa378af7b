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
from typing import Any, Dict, Iterator, List

Json = Dict[str, Any]

_PULSE = 5  # seconds
_GRACE = 600  # seconds, for `ort_on_switch`, which a time limit does not interrupt
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)
_token = [""]
_sending = threading.Lock()
_shielded: List[List[int]] = []


def finding(code: str, message: str, remedy: str, severity: str = "error") -> Json:
    return {"code": code, "severity": severity, "message": message, "remedy": remedy}


class TaskError(Exception):
    """`log` is the output of the program that failed, in which the controller looks for causes."""

    def __init__(self, code: str, message: str, remedy: str, log: str = "") -> None:
        super().__init__(message)
        self.finding = finding(code, message, remedy)
        self.log = log


def send(**event: Any) -> None:
    """If the controller has gone, the task is stopped, and clears up after itself."""
    line = "{} {}\n".format(_token[0], json.dumps(event)).encode()
    try:
        with _sending:
            while line:
                line = line[os.write(1, line) :]
    except OSError:
        os.kill(os.getpid(), signal.SIGHUP)


def progress(text: str) -> None:
    send(progress=text)


def source(module: str) -> str:
    """The text of one of this package's files."""
    return str(__spec__.loader.sources["onhost." + module])  # type: ignore[union-attr]


def for_child(job: Json) -> bytes:
    """The standard input with which another Python, running `boot`, does this job."""
    packed = __spec__.loader.packed  # type: ignore[union-attr]
    return "{}\n{}\n".format(packed.strip(), json.dumps(job)).encode()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For work that does harm when it is left half done. A stop takes effect after it."""
    _shielded.append([])
    try:
        yield
    finally:
        waiting = _shielded.pop()
    if waiting:
        _stop(waiting[0], None)


def _stop(number: int, frame: Any) -> None:
    if _shielded:
        _shielded[-1].append(number)
        return
    for stop in _STOPS:
        signal.signal(stop, lambda *_: None)  # let the clearing up finish
    if number == signal.SIGALRM:
        raise TaskError("timeout", "The step outran its time limit.", "Raise ort_timeout.")
    raise TaskError("unreachable", "The step was interrupted.", "Run again.")


def _pulse(limit: int) -> None:
    """Ends too, since a task that is stuck in the kernel cannot act on its own time limit."""
    deadline = time.monotonic() + 2 * limit + _GRACE
    while time.monotonic() < deadline:
        time.sleep(_PULSE)
        send(pulse=True)


def serve(job: Json) -> None:
    """Run the function that `job["task"]` names, as "module.function"."""
    _token[0] = job["token"]
    os.umask(0o022)
    os.chdir("/")
    os.environ.update(job.get("environment", {}))
    if job.get("limit"):
        for stop in _STOPS:
            signal.signal(stop, _stop)
        signal.alarm(job["limit"])
        threading.Thread(target=_pulse, args=[job["limit"]], daemon=True).start()
    try:
        module, _, function = job["task"].rpartition(".")
        send(result=getattr(importlib.import_module("onhost." + module), function)(job))
    except Exception as fault:
        send(failure=describe(fault))
    sys.stdout.flush()
    os._exit(0)  # CUDA's own shutdown is slow, and proves nothing


def describe(fault: Exception) -> Json:
    """A fault as a finding and a log."""
    number = getattr(fault, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT):
        fault = TaskError("disk-full", str(fault), "Free some space, or move ort_prefix.")
    elif number in (errno.EACCES, errno.EPERM, errno.EROFS):
        fault = TaskError("permission-denied", str(fault), "Use --sudo, or another ort_prefix.")
    if not isinstance(fault, TaskError):
        message = "Unexpected fault on the host: {!r}".format(fault)
        fault = TaskError("internal-error", message, "Please report it.", traceback.format_exc())
    return {"finding": fault.finding, "log": fault.log[-20000:]}
