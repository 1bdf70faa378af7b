"""Runs child processes with a time limit, and kills them if the task is stopped."""

import contextlib
import errno
import json
import os
import select
import signal
import subprocess
import time
from shlex import quote
from typing import (
    IO,
    Any,
    Callable,
    Dict,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)

from ...model.loader import read_cache
from . import channel
from .protocol import Request, Task, TaskEvent

_MAX_OUTPUT = 32 << 20  # bytes; far more than any program prints whose output we parse
_MAX_SHELL_OUTPUT = 1 << 20
_AFTER_END = 1 << 20  # bytes; a pipe holds no more, so any further output is a daemon's
_COMMAND = "_ORT_GPU_COMMAND"


class Result(NamedTuple):
    """How a child process ended, and what it printed."""

    status: Optional[int]  # None: it timed out; below 0: a signal ended it
    output: str

    @property
    def ending(self) -> str:
        r"""Say how the command ended, in words that follow its name, and add its last output.

        >>> "ort_check " + Result(3, "no model").ending
        'ort_check ended with 3.\nno model'
        """
        how = "timed out" if self.status is None else "ended with {}".format(self.status)
        return "{}.\n{}".format(how, self.output[-1500:]).strip()


class _Output:
    """Keeps the last `limit` bytes that a program prints, and passes its lines on."""

    def __init__(self, limit: int, on_line: Optional[Callable[[str], None]]) -> None:
        self.limit = limit
        self.on_line = on_line
        self.tail = bytearray()
        self.unfinished_line = bytearray()
        self.total = 0

    def add(self, block: bytes) -> None:
        self.total += len(block)
        self.tail += block
        del self.tail[: -self.limit]
        if self.total > self.limit and not self.on_line:
            return
        *line_ends, rest = block.split(b"\n")
        for line_end in line_ends:
            self.unfinished_line += line_end
            self._end_line()
        self.unfinished_line += rest
        del self.unfinished_line[: -self.limit]

    def finish(self) -> str:
        """Return the text that was kept, without its last line break."""
        if self.unfinished_line:
            self._end_line()
        if self.tail.endswith(b"\n"):
            del self.tail[-1]
        return self.tail.decode("utf-8", "replace")

    def _end_line(self) -> None:
        line = self.unfinished_line.decode("utf-8", "replace")
        self.unfinished_line.clear()
        if self.total <= self.limit:  # the controller keeps in memory what it is sent
            channel.progress(line, verbosity=2)
        if self.on_line:
            self.on_line(line)


def run(
    command: Sequence[str],
    limit: Optional[float] = None,
    environment: Optional[Mapping[str, Optional[str]]] = None,
    stdin: bytes = b"",
    on_line: Optional[Callable[[str], None]] = None,
    keep_fds: Sequence[int] = (),
    running: Optional[Set[int]] = None,
    max_output: int = _MAX_OUTPUT,
) -> Result:
    """Run a command with `environment` added to ours, and return both its outputs as one.

    A value of None takes a variable away. While the command runs, its process group is in
    `running`, so that another thread can end it. Only the last `max_output` bytes are returned.
    """
    running = set() if running is None else running
    words = (quote(word) if len(word) < 500 else "..." for word in command)
    channel.progress("$ " + " ".join(words), verbosity=1)
    variables = {**os.environ, **(environment or {})}
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: value for name, value in variables.items() if value is not None},
            start_new_session=True,
            pass_fds=keep_fds,
            bufsize=0,
        )
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE):  # not the program's fault
            raise
        return Result(127, str(error))
    running.add(child.pid)
    output = _Output(max_output, on_line)
    try:
        _communicate(child, stdin, time.monotonic() + (limit or 1e6), output)
    finally:
        running.discard(child.pid)
        status = child.poll()
        if status is None:  # no wait follows: a process stuck in the driver never ends
            kill(child.pid)
    return Result(status, output.finish())


def run_shell(
    command: str,
    limit: float,
    environment: Mapping[str, str],
    launcher: Sequence[str] = (),
    running: Optional[Set[int]] = None,
) -> Result:
    """Run a shell command of the user's, which may hold a password and may print without end.

    The shell gets it in a variable, since every user of the host can read a process's arguments.
    """
    shell = ["sh", "-c", 'eval "unset {0}; ${0}"'.format(_COMMAND)]
    variables = {**environment, _COMMAND: command}
    return run([*launcher, *shell], limit, variables, running=running, max_output=_MAX_SHELL_OUTPUT)


def run_task(
    python: Sequence[str],
    task: Task[Request, Any],
    request: Request,
    limit: float,
    environment: Optional[Dict[str, str]] = None,
    running: Optional[Set[int]] = None,
) -> Tuple[List[TaskEvent], Result]:
    """Run a task in another Python. Return the events that it sent, and its other output."""
    command = [*python, *channel.child_arguments()]
    stdin = channel.child_input(task, request)
    events: List[TaskEvent] = []

    def collect(line: str) -> None:
        event = line.partition(channel.CHILD)[2]
        if event.endswith("}"):
            events.append(json.loads(event))

    result = run(command, limit, environment, stdin, collect, running=running)
    lines = [line.partition(channel.CHILD) for line in result.output.splitlines()]
    log = [said for said, _, _ in lines if said]
    log += [event["failure"]["log"] for event in events if "failure" in event]
    return events, Result(result.status, "\n".join(log))


def loader_cache() -> List[Tuple[str, str]]:
    """Return the soname and the path of each library in the loader's cache."""
    search = {"PATH": os.environ.get("PATH", "") + ":/usr/sbin:/sbin", "LC_ALL": "C"}
    return list(read_cache(run(["ldconfig", "-p"], 20, search).output))


def proxy_variables(proxy: Optional[str]) -> Dict[str, str]:
    """Return the variables that make a program download through `ort_proxy`, if it is set.

    Only programs that download get them, since the address may hold a password.
    """
    names = ("http_proxy", "https_proxy", "all_proxy")
    return dict.fromkeys([*names, *map(str.upper, names)], proxy) if proxy else {}


def kill(group: int) -> None:
    """Kill a process group, if it still exists."""
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _communicate(
    child: "subprocess.Popen[bytes]",
    stdin: bytes,
    deadline: float,
    output: _Output,
) -> None:
    """Feed a child its input and collect its output, until it ends or the deadline passes."""
    assert child.stdin
    assert child.stdout
    left = _AFTER_END
    with child.stdin, child.stdout:
        while time.monotonic() < deadline:
            if not stdin:
                child.stdin.close()
            # Asked first, since a daemon that it started may keep its output open.
            ended = child.poll() is not None
            writers = [child.stdin] if stdin else []
            readable, writable, _ = select.select([child.stdout], writers, [], 0 if ended else 0.2)
            if writable:
                try:
                    stdin = stdin[os.write(child.stdin.fileno(), stdin[: select.PIPE_BUF]) :]
                except BrokenPipeError:
                    stdin = b""
            block = os.read(child.stdout.fileno(), 1 << 16) if readable else b""
            if readable and not block:
                break
            output.add(block)
            left -= len(block) if ended else 0
            if ended and (not block or left < 0):
                _discard(child.stdout)
                break
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(max(0, deadline - time.monotonic()))


def _discard(pipe: IO[bytes]) -> None:
    """Have a pipe read for as long as a daemon writes to it. Without a reader, that would die."""
    with contextlib.suppress(OSError):
        subprocess.call(
            ["sh", "-c", "exec 3<&0; cat <&3 &"],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        )
