"""Makes a job one pyinfra operation: planned when the deploy is read, carried out later.

One operation holds all of a host's work, so that no host waits for a slower one between steps.
"""

import atexit
import os
import traceback
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click
from pyinfra.api import deploy, operation

from ..apply.outcome import HostOutcome, forecast
from ..model.findings import error, findings_in
from ..model.host import Host
from ..plan.choose.model import Plan
from ..remote.connection import Remote, survey
from ..settings import HostSettings
from ..support.once import Memo
from ..support.secrets import learn
from ..support.text import shown
from . import engine
from .command_line import command_line, in_pyinfra_command
from .exit_status import exiting_on_failure, mend_exit_status
from .record import ReportFiles, report_path, run_json
from .report import error_lines, merged, plan_lines, summary

T = TypeVar("T")
Deploy = Callable[..., engine.Operation]
_NOT_RUN = error(
    "unfinished",
    "The run ended before this host's plan was carried out.",
    "Mend what pyinfra reported, and run again with -y.",
)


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
        self.reports = ReportFiles()
        self.fleet_reports: list[Path] | None = None
        with self.memo.active():
            learn(os.environ)

    def guarded(self, work: Callable[[], T]) -> T | HostOutcome:
        """Do one host's work. An exception that left here would stop the whole fleet."""
        try:
            with self.memo.active():
                return work()
        except Exception as fault:
            return HostOutcome(host_findings=findings_in(fault))

    def claim_reports(self, connection: engine.Connection, keywords: Mapping[str, object]) -> None:
        """Empty each `ort_report`: this call's, and those of all hosts, whether reached or not."""
        if self.fleet_reports is None:
            self.fleet_reports = engine.report_paths(connection.host.state)
        self.reports.claim(self.fleet_reports)
        if not command_line().names_function:  # otherwise it was typed, and is among those
            own = {**connection.host.data.override_datas, **keywords}.get("ort_report")
            self.reports.claim(report_path(own, connection.files.folder))

    def outcomes(self, connection: engine.Connection) -> dict[str, HostOutcome]:
        outcomes = {}
        for name, reached in connection.fleet():
            if made := [call.outcome for call in self.calls.get(name, ()) if not call.skipped]:
                outcomes[name] = merged(made)
            elif not reached:
                outcomes[name] = HostOutcome(host_findings=(engine.unreachable(),))
        return outcomes

    def write_reports(self, connection: engine.Connection) -> None:
        """Write `ort_report`. Unless the run is dry, a plan that was not carried out is no pass."""
        outcomes, dry = self.outcomes(connection), command_line().dry
        for name, outcome in outcomes.items():
            waiting = any(not (call.acted or call.skipped) for call in self.calls.get(name, ()))
            if waiting and outcome.ok and not dry:
                outcomes[name] = replace(outcome, host_findings=(*outcome.host_findings, _NOT_RUN))
        self.reports.write(run_json(outcomes, dry))

    def finish(self, connection: engine.Connection) -> None:
        """Print the summary and write the reports, as pyinfra's command exits."""
        with self.memo.active():
            if outcomes := self.outcomes(connection):
                lines = [f"    {line}".rstrip() for line in summary(outcomes)]
                click.echo("\n".join(["\n--> ONNX Runtime:", *lines]), err=True)
            with exiting_on_failure():
                self.write_reports(connection)


class _Call:
    """One call of a deploy, for one host."""

    def __init__(self, run: Run, job: Job, keywords: Mapping[str, object]) -> None:
        self.run, self.job, self.keywords = run, job, keywords
        self.connection = engine.Connection.current()
        self.deploy = _calling_file(self.connection.files.folder)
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
        if self.run.reports.paths and not in_pyinfra_command():  # no exit will write them
            with self.run.memo.active():
                self.run.write_reports(connection)
        if self.outcome.changed or not self.outcome.ok:
            with self.run.memo.active():
                lines = map(click.unstyle, summary({connection.name: self.outcome}))
                report = engine.Report(list(lines), error_lines(self.outcome))
            yield report

    def _planned(self) -> Plan | None:
        def plan() -> Plan:
            self.run.claim_reports(self.connection, self.keywords)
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


def fleet_deploy(name: str) -> Callable[[Deploy], Deploy]:
    """Do as pyinfra's `@deploy`, but first give the host its fleet's data, such as `_sudo`."""

    def decorate(function: Deploy) -> Deploy:
        decorated = deploy(name)(function)

        @wraps(decorated)
        def call(**keywords: Any) -> Any:
            engine.prepare_current_host()
            return decorated(**keywords)

        return call

    return decorate


def run_job(job: Job, keywords: Mapping[str, object]) -> engine.Operation:
    """Plan a job for the current host, and add the operation that carries it out."""
    connection = engine.Connection.current()
    run = connection.attached(Run)
    if in_pyinfra_command() and not run.calls:
        mend_exit_status()
        atexit.register(run.finish, connection)
    with run.memo.active():
        call = _Call(run, job, keywords)
    call.result = _perform(name=connection.title or job.title, call=call)
    return call.result


@operation()
def _perform(call: _Call) -> Generator[engine.Report, None, None]:
    yield from call.commands()


def _calling_file(fleet: Path) -> str:
    """Name the user's file that calls the deploy, from the fleet's folder. There may be none."""
    for frame, _ in traceback.walk_stack(None):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("gevent", "click"):
            break
        if package not in ("pyinfra", "pyinfra_cli", "pyinfra_ort_gpu"):
            return os.path.relpath(frame.f_code.co_filename, fleet)
    return ""
