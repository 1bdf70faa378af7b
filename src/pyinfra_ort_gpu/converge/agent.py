"""Runs the `onhost` package's tasks on a host."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
import shlex
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ..explain.failures import explain_failure
from ..findings import Finding, FindingError, error
from ..host import Host
from ..settings import HostSettings
from .remote import Remote

_SOURCE = Path(__file__).parent.parent / "onhost"


@cache
def _sources() -> bytes:
    modules = {}
    for path in sorted(_SOURCE.rglob("*.py")):
        name = ".".join(path.relative_to(_SOURCE.parent).with_suffix("").parts)
        modules[name.removesuffix(".__init__")] = path.read_text("utf-8")
    return json.dumps(modules).encode()


@cache
def packed_code() -> str:
    """What `onhost.boot` reads first."""
    return base64.b64encode(zlib.compress(_sources())).decode()


@cache
def code_digest() -> str:
    """Not of the packed code, whose bytes depend on the controller's zlib."""
    return hashlib.sha256(_sources()).hexdigest()


@cache
def _boot() -> str:
    return (_SOURCE / "boot.py").read_text("utf-8")


class Agent:
    def __init__(self, remote: Remote, host: Host, settings: HostSettings) -> None:
        self.remote = remote
        self.host = host
        self.settings = settings
        usable = [python.path for python in host.pythons if python.version.minor >= 6]
        self.python = next(iter([*usable, *host.prefix.standalone]), None)

    def call(self, task: str, job: Mapping[str, Any], limit: int | None = None) -> Any:
        """The task's result. Its failure is raised as findings."""
        token = f"@@{secrets.token_hex(8)}"
        command, stdin = self.invocation(task, job, token, limit)

        def show(line: str) -> None:
            if text := _event(line).get("progress"):
                self.remote.log(text)

        silence = self.settings.response_timeout
        output = self.remote.run(command, stdin, silence=silence, listen=(token, show))
        return read_result(output.stdout, token, output.stderr)

    def invocation(
        self, task: str, job: Mapping[str, Any], token: str, limit: int | None = None
    ) -> tuple[str, list[str]]:
        if not self.python:
            message = "The host has no Python 3.6 or later."
            raise FindingError(
                error("python-unavailable", message, "deploys/ort_gpu.py brings one.")
            )
        proxy = self.settings.proxy
        whole = {
            **job,
            "task": task,
            "token": token,
            "limit": limit or self.settings.timeout,
            "lock_timeout": self.settings.lock_timeout,
            "prefix": self.host.prefix.path,
            "environment": dict.fromkeys(("http_proxy", "https_proxy"), proxy) if proxy else {},
        }
        return invocation(self.python, whole)


def invocation(python: str, job: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The command and its standard input, which holds the job and so any secret."""
    command = shlex.join([python, "-I", "-S", "-B", "-c", _boot()])
    return f"LC_ALL=C.UTF-8 {command}", [packed_code(), json.dumps(job)]


def read_result(lines: list[str], token: str, stderr: str = "") -> Any:
    for event in (_event(line.partition(token)[2]) for line in reversed(lines) if token in line):
        if "result" in event:
            return event["result"]
        if failure := event.get("failure"):
            raise FindingError(*explain_failure(Finding(**failure["finding"]), failure["log"]))
    lost = error(
        "unreachable", "The host stopped in the middle of a step.", "Check it, and run again."
    )
    raise FindingError(*explain_failure(lost, stderr))


def _event(text: str) -> dict[str, Any]:
    try:
        event: dict[str, Any] = json.loads(text)
    except ValueError:  # cut off with the connection
        return {}
    return event
