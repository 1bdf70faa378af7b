"""`ort-gpu rollout`: deploy to a few hosts at a time, and stop at a failure."""

from __future__ import annotations

import math
import re
import sys
import time
from contextlib import redirect_stdout
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..apply.outcome import HostOutcome, forecast
from ..fleet.record import ReportFiles, run_json
from ..fleet.report import plan_lines, summary
from ..model.findings import FindingError
from .fleet import FleetOptions, fleet_options
from .output import print_json
from .undo import SwitchedStacks

if TYPE_CHECKING:
    from ..fleet.engine import Connection


@click.command()
@click.argument("inventory", type=click.Path())
@click.option("--canary", metavar="GLOB", help="The hosts that go first. Default: the first host.")
@click.option("--batch", default="25%", show_default=True, help="Hosts at a time: N or N%.")
@click.option("--pause", default=0, type=click.IntRange(0), help="Seconds between the batches.")
@click.option("--upgrade", is_flag=True, help="Upgrade to the newest versions that fit each host.")
@click.option("--dry", is_flag=True, help="Show the batches and their plans, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Other output goes to stderr.")
@fleet_options
def rollout(
    inventory: str,
    canary: str | None,
    batch: str,
    pause: int,
    upgrade: bool,
    dry: bool,
    as_json: bool,
    fleet: FleetOptions,
) -> None:
    """Deploy ONNX Runtime to the canary hosts first, and then to the others in batches.

    If a host fails, the rollout stops after that batch, and prints the command that rolls back the
    stacks that it has switched.
    """
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        reports = ReportFiles()
        switched = SwitchedStacks()
        try:
            named = fleet.visit(inventory, lambda host: None, connect=False)
        finally:  # a mistyped option must not leave an earlier run's success
            reports.claim(_report_paths(inventory, fleet))
        batches = _batches(list(named), canary, batch)
        run = replace(fleet, data=fleet.data | ({"ort_upgrade": True} if upgrade else {}))
        deploy = partial(_deploy, dry=dry, switched=switched)

        outcomes: dict[str, HostOutcome] = {}
        for number, hosts in enumerate(batches):
            time.sleep(pause if number and not dry else 0)
            title = f"Batch {number}" if number else "Canary"
            click.secho(f"--> {title}: {', '.join(hosts)}", bold=True)
            for name, result in run.visit(inventory, deploy, only=hosts).items():
                if isinstance(result, FindingError):
                    result = HostOutcome(host_findings=result.findings)
                outcomes[name] = result
            if not dry and not all(outcome.ok for outcome in outcomes.values()):
                break

        click.echo("\n".join(["", *summary(outcomes)]))
        untouched = [name for name in named if name not in outcomes]
        if untouched:
            click.echo(f"Halted. Not touched: {', '.join(untouched)}")
        report = run_json(outcomes, dry)
        halted = not (report["ok"] or dry)
        if halted:
            click.echo("\n".join(switched.advice(inventory, fleet)))
    undo = switched.command(inventory, fleet) if halted else None
    report |= {"batches": batches, "halted": halted, "untouched": untouched, "undo": undo}
    reports.write(report)
    if as_json:
        print_json(report)
    sys.exit(0 if report["ok"] else 1)


def _report_paths(inventory: str, fleet: FleetOptions) -> list[Path]:
    from ..fleet.exit_status import named_reports

    return named_reports(inventory, fleet.data)


def _batches(names: list[str], canary: str | None, batch: str) -> list[list[str]]:
    """Split the hosts into batches. The first batch holds the canaries.

    >>> _batches(["a", "b", "c", "d"], canary="c", batch="50%")
    [['c'], ['a', 'b'], ['d']]
    """
    if not re.fullmatch(r"[1-9]\d*%?", batch):
        raise click.BadParameter("give a number such as 5, or 25%", param_hint="--batch")
    first = [name for name in names if fnmatch(name, canary)] if canary else names[:1]
    if not first:
        raise click.BadParameter(f"no host matches {canary}", param_hint="--canary")
    rest = [name for name in names if name not in first]
    size = math.ceil(len(names) * int(batch[:-1]) / 100) if batch.endswith("%") else int(batch)
    return [first, *(rest[start : start + size] for start in range(0, len(rest), size))]


def _deploy(connection: Connection, dry: bool, switched: SwitchedStacks) -> HostOutcome:
    """Plan and deploy one host, and record in `switched` which of its stacks were switched."""
    from ..apply.host import converge
    from ..plan.host import plan_host
    from ..remote.connection import survey

    settings = connection.settings()
    plan = plan_host(survey(connection, settings), settings)
    for line in plan_lines(plan, brief=True):
        connection.log(line)
    if dry:
        return forecast(plan)
    outcome = HostOutcome()
    try:
        outcome = converge(connection, plan)
    finally:
        switched.record(connection, plan, outcome)
    return outcome
