"""Makes a job one pyinfra operation: planned when the deploy is read, carried out later.

One operation holds all of a host's work, so that no host waits for a slower one between steps.
"""

import atexit
import logging
import os
import traceback
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click
from pyinfra.api import deploy, operation

from ..apply.jobs import Job
from ..apply.outcome import HostOutcome, forecast
from ..model.findings import error, findings_in
from ..plan.choose.model import Plan
from ..remote.connection import survey
from ..support.once import Memo
from ..support.progress import step
from ..support.secrets import learn
from . import engine
from .command_line import command_line, in_pyinfra_command
from .exit_status import exiting_on_failure, mend_exit_status
from .json_report import ReportFiles, report_path, run_json
from .plan_output import PlanPrinter, announce_errors
from .summary import error_lines, merged, summary

T = TypeVar("T")
Deploy = Callable[..., engine.Operation]
_NOT_RUN = error(
    "unfinished",
    "The run ended before this host's plan was carried out.",
    "Fix what pyinfra reported, and run again with -y.",
)


class DeployRun(engine.RunScoped):
    """The state of one pyinfra run: each host's calls of our deploys, and the work they share."""

    def __init__(self) -> None:
        self.calls: dict[str, list[_DeployCall]] = {}
        self.memo = Memo()
        self.reports = ReportFiles()
        self.plans = PlanPrinter(margin="    ", title="\n--> ONNX Runtime plan:")
        self.fleet_reports: list[Path] | None = None
        with self.memo.active():
            learn(os.environ)

    def guarded(self, work: Callable[[], T]) -> T | HostOutcome:
        """Call `work` and return its result. If it raises, return a failed outcome instead.

        An exception that reached pyinfra would stop every host, not only this one.
        """
        try:
            with self.memo.active():
                return work()
        except Exception as failure:
            return HostOutcome(host_findings=findings_in(failure))

    def claim_reports(self, connection: engine.Connection, keywords: Mapping[str, object]) -> None:
        """Empty each `ort_report`: this call's, and those of all hosts, whether reached or not."""
        if self.fleet_reports is None:
            self.fleet_reports = engine.report_paths(connection.host.state)
        self.reports.claim(self.fleet_reports)
        if not command_line().names_function:  # otherwise it is already in fleet_reports
            own = {**connection.host.data.override_datas, **keywords}.get("ort_report")
            self.reports.claim(report_path(own, connection.files.folder))

    def print_plans(self, connection: engine.Connection) -> None:
        """Print the plans that have been made since the last call."""
        if self.plans.waiting:
            with self.memo.active():
                self.plans.flush([name for name, _ in connection.fleet()])

    def print_plans_before_next_heading(self, connection: engine.Connection) -> None:
        """Have the plans printed when all hosts have one, before pyinfra asks whether to go on.

        pyinfra has no hook for that moment, but it logs a heading then.
        """

        def on_record(record: logging.LogRecord) -> bool:
            if str(record.msg).startswith("-->"):
                self.print_plans(connection)
            return True

        logging.getLogger("pyinfra").addFilter(on_record)

    def outcomes(self, connection: engine.Connection) -> dict[str, HostOutcome]:
        """Return the outcome so far of each host that called a deploy or could not be reached."""
        outcomes = {}
        for name, reached in connection.fleet():
            made = [call.outcome for call in self.calls.get(name, ()) if not call.skipped]
            if made:
                outcomes[name] = merged(made)
            elif not reached:
                outcomes[name] = HostOutcome(host_findings=(engine.unreachable(),))
        return outcomes

    def write_reports(self, connection: engine.Connection) -> None:
        """Write `ort_report`. Unless the run is dry, a plan that never ran counts as a failure."""
        outcomes = self.outcomes(connection)
        dry = command_line().dry
        for name, outcome in outcomes.items():
            calls = self.calls.get(name, ())
            waiting = any(not (call.executed or call.skipped) for call in calls)
            if waiting and outcome.ok and not dry:
                outcomes[name] = replace(outcome, host_findings=(*outcome.host_findings, _NOT_RUN))
        self.reports.write(run_json(outcomes, dry))

    def finish(self, connection: engine.Connection) -> None:
        """Print the summary and write the reports, as pyinfra's command exits."""
        self.print_plans(connection)
        with self.memo.active():
            outcomes = self.outcomes(connection)
            if outcomes:
                lines = summary(outcomes, margin="    ")
                click.echo("\n".join(["\n--> ONNX Runtime:", *lines]), err=True)
            with exiting_on_failure():
                self.write_reports(connection)


class _DeployCall:
    """One call of a deploy, for one host."""

    def __init__(self, run: DeployRun, job: Job, keywords: Mapping[str, object]) -> None:
        self.run = run
        self.job = job
        self.keywords = keywords
        self.connection = engine.Connection.current()
        self.deploy = _calling_file(self.connection.files.folder)
        self.result: engine.Operation | None = None
        self.outcome = HostOutcome()
        self.executed = False
        self.plan: Plan | None = None
        run.calls.setdefault(self.connection.name, []).append(self)
        # Earlier operations may change the host after this survey, as by installing a driver.
        self.needs_new_plan = self.connection.has_operations
        self.plan = self._make_plan()

    @property
    def skipped(self) -> bool:
        """Whether pyinfra has skipped this call, because its `_if` was false."""
        return not self.executed and self.result is not None and self.result.is_complete()

    @property
    def fails_host(self) -> bool:
        """Whether this call fails its host. A refusal counts at once, unless there is an `_if`."""
        counts = self.executed or not self.connection.conditional
        return counts and not self.outcome.ok and not self.connection.ignores_errors

    def commands(self) -> Generator[engine.CompletedWork, None, None]:
        """Yield the operation's pyinfra commands, or nothing if the host does not change.

        pyinfra calls this once to detect changes, and again to execute. The second call does the
        work.
        """
        if not self.connection.executing:
            if self.plan and self.plan.changes:
                yield engine.CompletedWork()
            return
        self.executed = True
        if self.needs_new_plan:
            self.plan = self._make_plan()
        self.run.print_plans(self.connection)
        self.needs_new_plan = True  # for --retry
        plan = self.plan
        connection = self.connection
        outcome = self.outcome  # without a plan, this says why planning failed
        if plan:
            with step(self.job.doing, connection.name):
                outcome = self.run.guarded(lambda: self.job.act(connection, plan))
        self._record(outcome)
        if self.run.reports.paths and not in_pyinfra_command():  # `finish` will not be called
            with self.run.memo.active():
                self.run.write_reports(connection)
        if self.outcome.changed or not self.outcome.ok:
            with self.run.memo.active():
                lines = map(click.unstyle, summary({connection.name: self.outcome}))
                report = engine.CompletedWork(list(lines), error_lines(self.outcome))
            yield report

    def _make_plan(self) -> Plan | None:
        """Survey the host, and return its plan. On error, record it and return None."""

        def plan() -> Plan:
            self.run.claim_reports(self.connection, self.keywords)
            settings = self.connection.settings(self.keywords, self.deploy)
            return self.job.plan(survey(self.connection, settings), settings)

        name = self.connection.name
        with step("planning", name):
            result = self.run.guarded(plan)
        with self.run.memo.active():
            if isinstance(result, Plan):
                self.run.plans.add(name, result, instead_of=self.plan)
            announce_errors(name, result.findings)
        self._record(forecast(result) if isinstance(result, Plan) else result)
        return result if isinstance(result, Plan) else None

    def _record(self, outcome: HostOutcome) -> None:
        """Store this call's outcome, and tell pyinfra whether the host has now failed."""
        self.outcome = outcome
        calls = self.run.calls[self.connection.name]
        self.connection.count_as_failed(any(call.fails_host for call in calls))


def fleet_deploy(name: str) -> Callable[[Deploy], Deploy]:
    """Decorate like pyinfra's `@deploy`, but first load the fleet's data, such as `_sudo`."""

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
    run = connection.attached(DeployRun)
    if in_pyinfra_command() and not run.calls:
        mend_exit_status()
        atexit.register(run.finish, connection)
        run.print_plans_before_next_heading(connection)
    with run.memo.active():
        call = _DeployCall(run, job, keywords)
    if not in_pyinfra_command():  # a program may never execute, and then `finish` is not called
        run.print_plans(connection)
    call.result = _perform(name=connection.title or job.title, call=call)
    return call.result


@operation()
def _perform(call: _DeployCall) -> Generator[engine.CompletedWork, None, None]:
    yield from call.commands()


def _calling_file(fleet: Path) -> str:
    """Return the user's file that called the deploy, relative to `fleet`, or "" if none did."""
    for frame, _ in traceback.walk_stack(None):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("gevent", "click"):
            break
        if package not in ("pyinfra", "pyinfra_cli", "pyinfra_ort_gpu"):
            return os.path.relpath(frame.f_code.co_filename, fleet)
    return ""
