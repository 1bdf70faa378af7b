"""Makes a job one pyinfra operation: planned when the deploy is read, carried out later.

One operation holds all of a host's work, so that no host waits for a slower one between steps.
"""

from __future__ import annotations

import atexit
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import click
from pyinfra.api import operation
from pyinfra.api.command import PyinfraCommand

from ..converge.outcome import HostOutcome, forecast
from ..converge.remote import Remote, survey
from ..findings import findings_in
from ..host import Host
from ..resolve import Plan
from ..settings import HostSettings, parse_settings
from . import engine
from .report import plan_lines, summary

T = TypeVar("T")

_outcomes: dict[str, HostOutcome] = {}


@dataclass(frozen=True)
class Job:
    title: str
    plan: Callable[[Host, HostSettings], Plan]
    act: Callable[[Remote, Plan], HostOutcome]


class _HostRun:
    def __init__(self, job: Job, overrides: Mapping[str, object]) -> None:
        self.job = job
        self.connection = engine.Connection.current()
        self.data = {**self.connection.data(), **overrides}
        # What earlier operations do, such as installing a driver, the survey has not seen.
        self.stale = self.connection.has_operations
        self.plan = self._planned()

    def commands(self) -> Generator[PyinfraCommand, None, None]:
        """Yields nothing where nothing changes, which pyinfra shows as "No changes"."""
        if not self.connection.executing:
            if isinstance(self.plan, Plan) and self.plan.changes:
                yield engine.verdict_command(True)
            return
        if self.stale:
            self.plan = self._planned()
        self.stale = True  # for --retry
        outcome = self.plan
        if isinstance(plan := self.plan, Plan):
            outcome = _guarded(lambda: self.job.act(self.connection, plan))
        assert isinstance(outcome, HostOutcome)
        self._record(outcome)
        if outcome.changed or not outcome.ok:
            yield engine.verdict_command(outcome.ok)

    def _planned(self) -> Plan | HostOutcome:
        def plan() -> Plan:
            settings = parse_settings(self.data)
            return self.job.plan(survey(self.connection, settings), settings)

        result = _guarded(plan)
        for line in plan_lines(result) if isinstance(result, Plan) else ():
            self.connection.log(line)
        for finding in result.findings:
            if finding.severity == "error":
                self.connection.log(f"{finding.code}: {finding.message.splitlines()[0]}")
        self._record(forecast(result) if isinstance(result, Plan) else result)
        return result

    def _record(self, outcome: HostOutcome) -> None:
        if not _outcomes and engine.in_pyinfra_command():
            atexit.register(_print_summary, self.connection)
        _outcomes[self.connection.name] = outcome
        self.connection.count_as_failed(not outcome.ok)


def run_job(job: Job, overrides: Mapping[str, object]) -> None:
    if engine.in_pyinfra_command():
        engine.exit_on_interrupt()
    _perform(name=job.title, run=_HostRun(job, overrides))


@operation()
def _perform(run: _HostRun) -> Generator[PyinfraCommand, None, None]:
    yield from run.commands()


def _guarded(work: Callable[[], T]) -> T | HostOutcome:
    """An exception that left here would stop the whole fleet."""
    try:
        return work()
    except Exception as fault:
        return HostOutcome(host_findings=findings_in(fault))


def _print_summary(connection: engine.Connection) -> None:
    lost = HostOutcome(host_findings=(engine.unreachable(),))
    outcomes = {
        name: _outcomes.get(name, lost)
        for name, reached in connection.fleet()
        if name in _outcomes or not reached
    }
    click.echo("\n--> ONNX Runtime:", err=True)
    for line in summary(outcomes):
        click.echo(f"    {line}".rstrip(), err=True)
