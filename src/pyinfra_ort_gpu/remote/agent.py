"""Sends a request to the `onhost` package on a host, and returns its answer."""

import json
import secrets
import shlex
from contextlib import ExitStack

from ..explain.failures import explain_failure
from ..model.findings import Finding, FindingError, error
from ..model.host import Host
from ..onhost.agent import boot
from ..onhost.agent.protocol import Answer, Envelope, Request, Site, Task, TaskEvent
from ..settings import HostSettings
from ..support.progress import step
from ..support.steps import Step
from .code import packed_code, source
from .connection import Payload, Remote


def invocation(python: str, envelope: Envelope) -> tuple[str, list[str]]:
    """Return the command that runs a task, and the lines of its standard input.

    The input holds the task's code and then the request, so that no secret is in the command.
    """
    start = source("onhost.agent.boot") + boot.SERVE
    command = shlex.join([python, "-I", "-S", "-B", "-c", start])
    code = packed_code(Task(envelope["task"]).module)
    return f"LC_ALL=C.UTF-8 {command}", [code, json.dumps(envelope)]


class Agent:
    """A surveyed host that can be asked to do the tasks that `onhost` declares."""

    def __init__(self, remote: Remote, host: Host, settings: HostSettings) -> None:
        self.remote = remote
        self.host = host
        self.settings = settings
        usable = [python.path for python in host.pythons if python.version.minor >= 6]
        self.python = next(iter([*usable, *host.prefix.standalone]), None)
        self.site = Site(
            prefix=host.prefix.path,
            lock_timeout=settings.lock_timeout,
            limit=settings.timeout,
            proxy=settings.proxy,
            owner=host.prefix.own_claim,
            claimed=host.prefix.claim,
        )

    def call(
        self,
        task: Task[Request, Answer],
        request: Request,
        limit: int = 0,
        payload: Payload | None = None,
    ) -> Answer:
        """Run a task within `limit` or `ort_timeout` seconds. A failure raises FindingError.

        The task finds `payload` on its standard input.
        """
        if not self.python:
            message = "The host has no Python 3.6 or later." + "".join(
                f" {path} comes from python3-minimal, which lacks most of the standard library."
                for path in self.host.minimal_pythons
            )
            raise FindingError(
                error("python-unavailable", message, "Run deploys/ort_gpu.py, which installs one.")
            )
        token = f"@@{secrets.token_hex(8)}"
        envelope = Envelope(
            task=task.name,
            request=request,
            token=token,
            limit=min(limit or self.settings.timeout, 2**31 - 1),  # the most that an alarm takes
            verbosity=self.remote.verbosity,
        )
        with _Listener(self.remote) as listener:
            output = self.remote.run(
                *invocation(self.python, envelope),
                silence=self.settings.response_timeout,
                listen=(token, listener.show),
                label=f"{task.name} ({self.python})",
                payload=payload,
            )
        for line in reversed(output.stdout):
            event = _event(line.partition(token)[2])
            if "result" in event:
                answer: Answer = event["result"]
                return answer
            if "failure" in event:
                failure = event["failure"]
                causes = self._causes(Finding(**failure["finding"]), failure["log"])
                raise FindingError(*causes, *(Finding(**each) for each in failure["aftermath"]))
        lost = error(
            "unreachable", "The host stopped in the middle of a step.", "Check it, and run again."
        )
        raise FindingError(*self._causes(lost, output.stderr))

    def _causes(self, finding: Finding, log: str) -> list[Finding]:
        """Return the findings for a failed task: its own, and any causes that its log shows."""
        last = log.strip().rpartition("\n")[2]
        unforeseen = finding.code in ("internal-error", "unreachable")
        if unforeseen and last.startswith(("ImportError", "ModuleNotFoundError")):
            message = f"The standard library of {self.python} is incomplete."
            finding, log = error("python-unavailable", message, "Reinstall that Python."), last
        return explain_failure(finding, log)


class _Listener(ExitStack):
    """Shows what a running task reports. Use it as a context manager around the task."""

    def __init__(self, remote: Remote) -> None:
        super().__init__()
        self.remote = remote
        self.download: Step | None = None

    def show(self, line: str) -> None:
        event = _event(line)
        if event.get("progress"):
            self.remote.log(event["progress"])
        if "downloaded" not in event:
            return
        done, total = event["downloaded"]
        if not total:
            self.close()
            self.download = None
        elif self.download:
            self.download.done = done
            self.download.total = total
        else:
            begun = step("downloading packages", self.remote.name, total, done)
            self.download = self.enter_context(begun)


def _event(text: str) -> TaskEvent:
    """Parse one line from a task. A truncated line gives an empty event."""
    try:
        event: TaskEvent = json.loads(text)
    except ValueError:  # cut off with the connection
        return {}
    return event
