"""What the controller asks of a build. Each task may be repeated after a lost connection.

A build's folder holds `log`, `running` (locked for as long as it runs) and, at its end,
`result.json`. Of one that succeeded, only these and the wheel stay.
"""

import contextlib
import fcntl
import glob
import os
import re
import subprocess
import sys
import time
from typing import List

from ..agent import channel, files
from ..agent.channel import TaskError, progress
from ..stack.generations import tools
from ..stack.installer import Installer
from . import protocol, toolchain

STEP = "== "  # starts a line of the log that names a step
_COUNTER = re.compile(r"^\[(\d+)/(\d+)\]|^" + STEP + "(.+)", re.M)
_ERROR = re.compile(
    r"error( +)?:|Error at|\wError:|^FAILED:|^fatal:|undefined reference|Killed|No space left"
)
_REPORT_EVERY = 30  # seconds


def build_folder(job: protocol.BuildRequest) -> str:
    """Return the folder, in the prefix, in which this build takes place."""
    return tools(job["prefix"], "builds", job["key"])


@protocol.EXAMINE_BUILD.served_by
def examine(job: protocol.BuildRequest) -> protocol.ReadinessResult:
    """Say whether the build has begun. If it has not, fail unless the host has room for it."""
    folder = build_folder(job)
    if _running(folder) or _has_wheel(folder):
        return {"begun": True, "missing": []}
    _clear_superseded(folder, job["name"])
    toolchain.check_room(folder, job)
    return {"begun": False, "missing": toolchain.missing(job)}


def _clear_superseded(folder: str, stack: str) -> None:
    """Delete this stack's earlier builds, since a failed one leaves gigabytes."""
    for note in glob.glob(os.path.join(glob.escape(os.path.dirname(folder)), "*", "stack.json")):
        other = os.path.dirname(note)
        if other != folder and files.read_json(note) == stack and not _running(other):
            files.remove(other)


@protocol.START_BUILD.served_by
def start(job: protocol.StartRequest) -> None:
    """Install the build's Python tools, and start it in the background unless it has begun."""
    folder = build_folder(job)
    with files.locked(tools(job["prefix"], "lock"), job["lock_timeout"]) as lock:
        if _running(folder) or _has_wheel(folder):  # another controller was quicker
            return
        os.makedirs(folder, exist_ok=True)
        files.write_json(os.path.join(folder, "stack.json"), job["name"])
        ready = os.path.join(folder, "tools", "ready")
        if not os.path.exists(ready):
            files.remove(os.path.dirname(ready))
            Installer(job, lock).install(os.path.dirname(ready))
            files.write(ready, "")
        files.remove(os.path.join(folder, "result.json"))
        with files.locked(os.path.join(folder, "running"), 10) as running, channel.uninterrupted():
            _detach(folder, {**job, "running": running})


def _detach(folder: str, job: protocol.RunRequest) -> None:
    """Start the build in a process that keeps the lock on `running`, but not the connection."""
    with open(os.path.join(folder, "log"), "wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", *channel.child_arguments()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=[job["running"]],
        )
    assert child.stdin
    with child.stdin:
        child.stdin.write(channel.child_input(protocol.RUN_BUILD, job))


@protocol.FOLLOW_BUILD.served_by
def follow(job: protocol.BuildRequest) -> protocol.BuildResult:
    """Wait for the build's end, reporting its progress, and return its result."""
    folder = build_folder(job)
    log = os.path.join(folder, "log")
    reported = ""
    reported_at = 0.0
    while _running(folder):
        state = _current_step(log)
        counting = state.startswith("compiling:") and reported.startswith("compiling:")
        if state != reported and (not counting or time.monotonic() - reported_at > _REPORT_EVERY):
            progress(state)
            reported = state
            reported_at = time.monotonic()
        time.sleep(0.5)
    result: protocol.BuildResult = files.read_json(os.path.join(folder, "result.json"))
    if not result:
        message = "The build was stopped before its end, as by a reboot. Its log is {}.".format(log)
        raise TaskError("build-failed", message, "Run again: finished objects are kept.")
    text = "" if _has_wheel(folder) else files.read_text(log) or ""
    failed = re.findall(r"error: downloading\s+'(\S+)'", text)
    return {**result, "log": log, "lines": _first_errors(text), "undownloaded": failed}


def _running(folder: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, "running")) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _has_wheel(folder: str) -> bool:
    result = files.read_record(os.path.join(folder, "result.json"))
    return os.path.exists(result.get("wheel", ""))


def _current_step(log: str) -> str:
    """Say from the end of its log what a build is doing, such as "compiling: step 3 of 900"."""
    with open(log, "rb") as stream:
        stream.seek(max(0, os.path.getsize(log) - (1 << 18)))
        found = _COUNTER.findall(stream.read().decode("utf-8", "replace"))
    done, steps, name = found[-1] if found else ("", "", "building")
    return str(name or "compiling: step {} of {}".format(done, steps))


def _first_errors(text: str) -> List[str]:
    """Pick the log's first errors, with the lines after each. Later ones are their effects."""
    lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()]
    hits = [n for n, line in enumerate(lines) if _ERROR.search(line)][:3]
    shown = sorted({n + after for n in hits for after in range(4)})
    return [lines[n] for n in shown if n < len(lines)] or lines[-12:]
