"""`ort-gpu history`: list what has happened to each stack."""

import sys
from dataclasses import replace
from typing import Any

import click

from ..local.project import find_project
from ..local.table import settings_table
from ..model.findings import Finding, FindingError
from ..status.history import HistoryEntry, visit_histories
from ..support.text import printable, shown
from .fleet import FleetOptions, fleet_options
from .output import print_findings, print_json

Histories = dict[str, tuple[HistoryEntry, ...]]


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only a stack's last N events.")
@fleet_options
def history(inventory: str | None, as_json: bool, last: int | None, fleet: FleetOptions) -> None:
    """List each stack's switches, rollbacks and failed attempts, oldest first. Changes nothing.

    Without INVENTORY, it lists those of the project in or above the working folder.
    """
    if inventory is None:
        project = find_project()
        prefix = settings_table(project.folder).get("prefix")
        own = {"ort_stack": project.stack, "ort_prefix": prefix}
        fleet = replace(fleet, data=own | fleet.data)
    results = fleet.visit(inventory, lambda host: visit_histories(host, host.data(), last))
    if as_json:
        print_json({"hosts": [_host_json(name, result) for name, result in results.items()]})
    else:
        for name, result in results.items():
            _print_host(name, result)
    sys.exit(any(isinstance(result, FindingError) for result in results.values()))


def _host_json(name: str, result: Histories | FindingError) -> dict[str, Any]:
    failed = isinstance(result, FindingError)
    findings = result.findings if isinstance(result, FindingError) else ()
    stacks = {} if isinstance(result, FindingError) else result
    return {
        "name": name,
        "ok": not failed,
        "findings": list(map(Finding.to_json, findings)),
        "stacks": [
            {"name": stack, "events": [event.to_json() for event in events]}
            for stack, events in stacks.items()
        ],
    }


def _print_host(name: str, result: Histories | FindingError) -> None:
    click.secho(printable(name), bold=True)
    if isinstance(result, FindingError):
        print_findings(result.findings, "  ")
        return
    if not result:
        click.echo("  It has no stack.")
    for stack, events in result.items():
        click.echo(f"  {shown(stack)}" + ("" if events else ": no events are recorded"))
        for event in events:
            click.echo(f"    {shown(event.at)}  {shown(event.headline)}")
            for line in event.details:
                click.echo(f"      {shown(line)}")
