"""Makes a job one pyinfra operation: planned when the deploy is read, carried out later.

One operation holds all of a host's work, so that no host waits for a slower one between steps.
"""

import atexit
import os
import traceback
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import click
from pyinfra.api import operation

from ..model.findings import findings_in
from ..model.host import Host
from ..remote.connection import Remote, survey
from ..resolve import Plan
from ..settings import HostSettings
from ..support.once import Memo
from ..support.secrets import learn
from ..support.text import shown
from ..verify.outcome import HostOutcome, forecast
from . import engine
from .report import error_lines, merged, plan_lines, summary

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    title: str
    plan: Callable[[Host, HostSettings], Plan]
    act: Callable[[Remote, Plan], HostOutcome]


class Run(engine.RunPart):
    """The state of one pyinfra run: each host's calls of our deploys, and the work they share."""

    def __init__(self) -> None:
        self.calls: dict[str, list[_Call]] = {}
        self.memo = Memo()
        with self.memo.active():
            learn(os.environ)

    def guarded(self, work: Callable[[], T]) -> T | HostOutcome:
        """Do one host's work. An exception that left here would stop the whole fleet."""
        try:
            with self.memo.active():
                return work()
        except Exception as fault:
            return HostOutcome(host_findings=findings_in(fault))

    def print_summary(self, connection: engine.Connection) -> None:
        outcomes = {}
        for name, reached in connection.fleet():
            if made := [call.outcome for call in self.calls.get(name, ()) if not call.skipped]:
                outcomes[name] = merged(made)
            elif not reached:
                outcomes[name] = HostOutcome(host_findings=(engine.unreachable(),))
        if outcomes:
            with self.memo.active():
                lines = [f"    {line}".rstrip() for line in summary(outcomes)]
            click.echo("\n--> ONNX Runtime:", err=True)
            click.echo("\n".join(lines), err=True)


class _Call:
    """One call of a deploy, for one host."""

    def __init__(self, run: Run, job: Job, keywords: Mapping[str, object]) -> None:
        self.run, self.job, self.keywords = run, job, keywords
        self.connection = engine.Connection.current()
        self.deploy = _calling_file()
        self.result: engine.Operation | None = None
        self.outcome = HostOutcome()
        self.acted = False
        run.calls.setdefault(self.connection.name, []).append(self)
        # What earlier operations do, such as installing a driver, the survey has not seen.
        self.stale = self.connection.has_operations
        self.plan = self._planned()

    @property
    def skipped(self) -> bool:
        """Whether pyinfra has passed over this call, because its `_if` was false."""
        return not self.acted and self.result is not None and self.result.is_complete()

    @property
    def fails_host(self) -> bool:
        """Whether this call fails its host. A refusal counts at once, unless there is an `_if`."""
        counts = self.acted or not self.connection.conditional
        return counts and not self.outcome.ok and not self.connection.ignores_errors

    def commands(self) -> Generator[engine.Report, None, None]:
        """Yield nothing where nothing changes, which pyinfra shows as "No changes"."""
        if not self.connection.executing:
            if self.plan and self.plan.changes:
                yield engine.Report()
            return
        self.acted = True
        if self.stale:
            self.plan = self._planned()
        self.stale = True  # for --retry
        plan, connection = self.plan, self.connection
        self._record(
            self.run.guarded(lambda: self.job.act(connection, plan)) if plan else self.outcome
        )
        if self.outcome.changed or not self.outcome.ok:
            with self.run.memo.active():
                lines = map(click.unstyle, summary({connection.name: self.outcome}))
                report = engine.Report(list(lines), error_lines(self.outcome))
            yield report

    def _planned(self) -> Plan | None:
        def plan() -> Plan:
            settings = self.connection.settings(self.keywords, self.deploy)
            return self.job.plan(survey(self.connection, settings), settings)

        result = self.run.guarded(plan)
        with self.run.memo.active():
            for line in plan_lines(result, brief=True) if isinstance(result, Plan) else ():
                self.connection.log(line)
            for finding in result.findings:
                if finding.severity == "error":
                    first_line = shown(finding.message).partition("\n")[0]
                    self.connection.log(f"{finding.code}: {first_line}")
        self._record(forecast(result) if isinstance(result, Plan) else result)
        return result if isinstance(result, Plan) else None

    def _record(self, outcome: HostOutcome) -> None:
        self.outcome = outcome
        calls = self.run.calls[self.connection.name]
        self.connection.count_as_failed(any(call.fails_host for call in calls))


def run_job(job: Job, keywords: Mapping[str, object]) -> engine.Operation:
    """Plan a job for the current host, and add the operation that carries it out."""
    connection = engine.Connection.current()
    run = connection.attached(Run)
    if engine.in_pyinfra_command() and not run.calls:
        engine.exit_on_interrupt()
        atexit.register(run.print_summary, connection)
    with run.memo.active():
        call = _Call(run, job, keywords)
    call.result = _perform(name=connection.title or job.title, call=call)
    return call.result


@operation()
def _perform(call: _Call) -> Generator[engine.Report, None, None]:
    yield from call.commands()


def _calling_file() -> str:
    """Name the user's file that calls the deploy. pyinfra's command line can call it too."""
    for frame, _ in traceback.walk_stack(None):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("gevent", "click"):
            break
        if package not in ("pyinfra", "pyinfra_cli", "pyinfra_ort_gpu"):
            return os.path.relpath(frame.f_code.co_filename)
    return "pyinfra's command line"
