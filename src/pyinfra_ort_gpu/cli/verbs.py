"""`ort-gpu deploy`, `verify`, `rollback` and `remove`: the deploys' jobs, without a deploy file."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from ..apply.jobs import JOBS
from ..apply.outcome import HostOutcome, forecast
from ..fleet.json_report import ReportFiles, run_json
from ..fleet.plan_output import PlanPrinter, announce_errors
from ..fleet.summary import summary
from ..model.findings import FindingError, error
from ..model.records import PASSED
from ..plan.choose.model import Plan
from ..remote.connection import survey
from .fleet import FleetOptions, fleet_options
from .output import confirmed
from .plans import exit_status

if TYPE_CHECKING:
    from ..fleet.engine import Connection

_DECLINED = error(
    "unfinished",
    "The plan was not confirmed, so nothing was changed.",
    "Add -y to make the changes without being asked.",
)
_inventory = click.argument("inventory", type=click.Path(), required=False)
_yes = click.option("-y", "--yes", is_flag=True, help="Make the changes without asking.")


@click.command()
@_inventory
@_yes
@click.option("--dry", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--retry", is_flag=True, help="End a rollback's hold, and try the change again.")
@fleet_options
def deploy(inventory: str | None, yes: bool, dry: bool, retry: bool, fleet: FleetOptions) -> None:
    """Install the stack that fits, and prove it with an inference.

    Without INVENTORY, this gives the project in or above the working folder a stack on this
    machine, by the settings in [tool.ort-gpu] of its pyproject.toml.
    """
    if retry:
        fleet = replace(fleet, data=fleet.data | {"ort_retry": True})
    _run_job("deploy", inventory, fleet, yes, dry)


@click.command()
@_inventory
@fleet_options
def verify(inventory: str | None, fleet: FleetOptions) -> None:
    """Run the checks again: on this project's stack, or on the stacks of INVENTORY."""
    _run_job("verify", inventory, fleet, yes=True)


@click.command()
@_inventory
@_yes
@click.option(
    "--to",
    type=click.IntRange(1),
    metavar="GENERATION",
    help="The generation to go back to. Default: the previous one.",
)
@fleet_options
def rollback(inventory: str | None, yes: bool, to: int | None, fleet: FleetOptions) -> None:
    """Return this project's stack, or those of INVENTORY, to an earlier generation."""
    if to:
        fleet = replace(fleet, data=fleet.data | {"ort_rollback_to": to})
    _run_job("rollback", inventory, fleet, yes)


@click.command()
@_inventory
@_yes
@fleet_options
def remove(inventory: str | None, yes: bool, fleet: FleetOptions) -> None:
    """Remove this project's stack, or those of INVENTORY."""
    _run_job("remove", inventory, fleet, yes)


def _run_job(
    verb: str, inventory: str | None, fleet: FleetOptions, yes: bool, dry: bool = False
) -> None:
    """Plan a job on every host, ask, carry it out, print the summary and exit."""
    job = JOBS[verb]
    reports = ReportFiles()

    def make_plan(connection: Connection) -> Plan:
        settings = connection.settings()
        return job.plan(survey(connection, settings), settings)

    try:
        fleet.visit(inventory, lambda host: None, connect=False)
    finally:  # a mistyped option must not leave an earlier run's success
        reports.claim(fleet.report_paths(inventory))
    may_change = verb != "verify" and not dry
    results = fleet.visit(inventory, make_plan, doing="planning", changing=may_change)
    printer = PlanPrinter()
    for name, planned in results.items():
        printer.add(name, planned)
    printer.flush()
    plans = {name: plan for name, plan in results.items() if isinstance(plan, Plan)}
    outcomes = {
        name: forecast(result) if isinstance(result, Plan) else _failed(result)
        for name, result in results.items()
    }

    changing = [name for name, plan in plans.items() if plan.changes]
    asking = changing and not (dry or yes)
    if asking:
        for name, planned in results.items():
            announce_errors(name, planned.findings)
    if asking and not confirmed(len(changing)):
        for name in changing:
            findings = (*outcomes[name].host_findings, _DECLINED)
            outcomes[name] = replace(outcomes[name], host_findings=findings)
    elif plans and not dry:
        done = fleet.visit(
            inventory, lambda host: job.act(host, plans[host.name]), only=plans, doing=job.doing
        )
        for name, result in done.items():
            outcomes[name] = _failed(result) if isinstance(result, FindingError) else result

    reports.write(run_json(outcomes, dry))
    click.echo(err=True)
    click.echo("\n".join(summary(outcomes)))
    ok = all(outcome.ok for outcome in outcomes.values())
    ready = any(row.status in PASSED for each in outcomes.values() for row in each.stacks)
    if ok and ready and verb == "deploy" and not inventory and "ort_prefix" not in fleet.data:
        click.echo("To run a program in it: ort-gpu run COMMAND")
    sys.exit(0 if ok else exit_status(list(results.items())) or 1)


def _failed(failure: FindingError) -> HostOutcome:
    return HostOutcome(host_findings=failure.findings)
