"""ort-gpu plan."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..findings import Finding, FindingError
from ..host import Host
from ..planning import plan_host
from ..resolve import Plan, StackPlan
from ..resolve.skew import fleet_skew
from ..settings import parse_settings
from ..survey.described import read_hosts
from ..text import printable
from .fleet import Fleet, fleet_options
from .output import print_findings, print_json

if TYPE_CHECKING:
    from ..fleet.engine import Connection

Plans = list[tuple[str, Plan | FindingError]]


@click.command()
@click.argument("inventory", required=False)
@click.option("--hosts", type=click.Path(path_type=Path), help="A JSON file that describes hosts.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@fleet_options
def plan(inventory: str | None, hosts: Path | None, as_json: bool, fleet: Fleet) -> None:
    """Show the stack that each host would get, and why. Changes nothing."""
    plans = plan_fleet(inventory, hosts, fleet)
    skew = fleet_skew(
        {
            name: {
                stack.name: stack.spec.wheel.build.version
                for stack in _stacks(result)
                if stack.spec
            }
            for name, result in plans
        }
    )
    if as_json:
        rows = [_host_json(name, result) for name, result in plans]
        print_json({"hosts": rows, "findings": [finding.to_json() for finding in skew]})
    else:
        for name, result in plans:
            _print_host(name, result)
        print_findings(skew)
    sys.exit(exit_status(plans))


def plan_fleet(
    inventory: str | None, hosts: Path | None, fleet: Fleet, thorough: bool = False
) -> Plans:
    """Real hosts are always planned as a deploy would plan them."""
    if bool(inventory) == bool(hosts):
        raise click.UsageError("Give either an INVENTORY or --hosts FILE.")
    if inventory:
        return list(fleet.visit(inventory, _plan_connected).items())
    try:
        described = read_hosts(hosts or Path())
    except ValueError as fault:
        raise click.BadParameter(str(fault), param_hint="--hosts") from None
    try:
        settings = parse_settings(fleet.data)
    except FindingError as refusal:
        return [(host.name, refusal) for host in described]
    kinds: dict[Host, Plan] = {}
    for host in described:
        if (kind := replace(host, name="")) not in kinds:
            kinds[kind] = plan_host(host, settings, thorough)
    return [(host.name, kinds[replace(host, name="")]) for host in described]


def exit_status(plans: Plans) -> int:
    if any(isinstance(r, FindingError) and r.findings[0].code == "bad-setting" for _, r in plans):
        return 2
    return 0 if all(isinstance(result, Plan) and result.ok for _, result in plans) else 1


def _plan_connected(connection: Connection) -> Plan:
    from ..converge.remote import survey

    settings = parse_settings(connection.data())
    return plan_host(survey(connection, settings), settings)


def _stacks(result: Plan | FindingError) -> list[StackPlan]:
    stacks = result.stacks if isinstance(result, Plan) else ()
    return [stack for stack in stacks if stack.action != "refuse"]


def _host_json(name: str, result: Plan | FindingError) -> dict[str, Any]:
    return {
        "name": name,
        "ok": isinstance(result, Plan) and result.ok,
        "findings": list(map(Finding.to_json, result.findings)),
        "stacks": list(map(_stack_json, _stacks(result))),
    }


def _stack_json(stack: StackPlan) -> dict[str, Any]:
    spec = stack.spec
    assert spec
    return {
        "name": stack.name,
        "ort": str(spec.wheel.build.version),
        "ort_source": spec.wheel.source,
        "python": str(spec.python.version),
        "cuda": str(spec.cuda.version),
        "cuda_source": spec.cuda.source,
        "cudnn": str(spec.cudnn.version),
        "kernels": stack.kernels,
        "action": stack.action,
        "reasons": list(stack.reasons),
    }


def _print_host(name: str, result: Plan | FindingError) -> None:
    click.secho(printable(name), bold=True)
    for stack in _stacks(result):
        click.echo(f"  {stack.name}: {stack.action} {stack.spec}")
        for reason in stack.reasons:
            click.echo(f"    {printable(reason)}")
    print_findings(result.findings, indent="  ")
