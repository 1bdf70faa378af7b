"""Sends a request to the `onhost` package on a host, and returns its answer."""

import base64
import hashlib
import json
import secrets
import shlex
import zlib
from functools import cache
from pathlib import Path

from ..explain.failures import explain_failure
from ..model.findings import Finding, FindingError, error
from ..model.host import Host
from ..onhost.agent import boot
from ..onhost.agent.protocol import Answer, Envelope, Request, Site, Task, TaskEvent
from ..settings import HostSettings
from .connection import Remote

_PACKAGE = Path(__file__).parent.parent
SENT = ("onhost/**/*.py", "model/loader.py", "model/nvidia.py", "model/records.py")


@cache
def _sources() -> bytes:
    paths = sorted(path for pattern in SENT for path in _PACKAGE.glob(pattern))
    modules = {
        ".".join(path.relative_to(_PACKAGE).with_suffix("").parts): [path.read_text("utf-8")]
        for path in paths
        if path.stem != "__init__"
    }
    modules["survey"] = [(_PACKAGE / "survey/survey.sh").read_text("utf-8")]  # for ort-verify
    return json.dumps(modules).encode()


@cache
def code_digest() -> str:
    """Digest the code that hosts run. Its compressed bytes would depend on this machine's zlib."""
    return hashlib.sha256(_sources()).hexdigest()


@cache
def _program() -> tuple[str, str]:
    """Return the argument of `python -c`, and the compressed code that it reads first."""
    text = Path(boot.__file__).read_text("utf-8") + boot.SERVE
    return text, base64.b64encode(zlib.compress(_sources())).decode()


def invocation(python: str, envelope: Envelope) -> tuple[str, list[str]]:
    """Return the command and its standard input, which holds the request and so any secret."""
    text, code = _program()
    command = shlex.join([python, "-I", "-S", "-B", "-c", text])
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

    def call(self, task: Task[Request, Answer], request: Request, limit: int = 0) -> Answer:
        """Run a task within `limit` or `ort_timeout` seconds. A failure raises FindingError."""
        if not self.python:
            message = "The host has no Python 3.6 or later." + "".join(
                f" {path} comes from python3-minimal, which lacks most of the standard library."
                for path in self.host.minimal_pythons
            )
            raise FindingError(
                error("python-unavailable", message, "deploys/ort_gpu.py brings one.")
            )
        token = f"@@{secrets.token_hex(8)}"
        envelope = Envelope(
            task=task.name,
            request=request,
            token=token,
            limit=min(limit or self.settings.timeout, 2**31 - 1),  # the most that an alarm takes
            verbosity=self.remote.verbosity,
        )

        def show(line: str) -> None:
            if text := _event(line).get("progress"):
                self.remote.log(text)

        output = self.remote.run(
            *invocation(self.python, envelope),
            silence=self.settings.response_timeout,
            listen=(token, show),
            label=f"{task.name} ({self.python})",
        )
        for line in reversed(output.stdout):
            event = _event(line.partition(token)[2])
            if "result" in event:
                answer: Answer = event["result"]
                return answer
            if failure := event.get("failure"):
                causes = self._causes(Finding(**failure["finding"]), failure["log"])
                raise FindingError(*causes, *(Finding(**each) for each in failure["aftermath"]))
        lost = error(
            "unreachable", "The host stopped in the middle of a step.", "Check it, and run again."
        )
        raise FindingError(*self._causes(lost, output.stderr))

    def _causes(self, finding: Finding, log: str) -> list[Finding]:
        """Explain a failed task. It imports only the standard library, which may be incomplete."""
        last = log.strip().rpartition("\n")[2]
        unforeseen = finding.code in ("internal-error", "unreachable")
        if unforeseen and last.startswith(("ImportError", "ModuleNotFoundError")):
            message = f"The standard library of {self.python} is not whole."
            finding, log = error("python-unavailable", message, "Reinstall that Python."), last
        return explain_failure(finding, log)


def _event(text: str) -> TaskEvent:
    try:
        event: TaskEvent = json.loads(text)
    except ValueError:  # cut off with the connection
        return {}
    return event
