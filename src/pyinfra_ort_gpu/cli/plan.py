"""`ort-gpu plan`: show what a deploy would do."""

import sys
from pathlib import Path
from typing import Any

import click

from ..fleet.json_report import spec_json
from ..fleet.plan_output import PlanPrinter
from ..model.findings import Finding, FindingError
from ..plan.changes import planned_changes
from ..plan.choose.model import Plan, StackPlan
from ..plan.skew import fleet_skew
from ..support.wording import finding_lines, line_width
from .fleet import FleetOptions, fleet_options
from .output import print_json
from .plans import exit_status, hosts_option, plan_fleet


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
@hosts_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@fleet_options
def plan(inventory: str | None, hosts: Path | None, as_json: bool, fleet: FleetOptions) -> None:
    """Show the stack that each host would get, and why. Changes nothing.

    Without INVENTORY, it is about this machine and the project in or above the working folder.
    """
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
        printer = PlanPrinter(brief=False)
        for name, result in plans:
            printer.add(name, result)
        printer.flush()
        for finding in skew:
            click.echo("\n".join(finding_lines(finding, line_width())))
    sys.exit(exit_status(plans))


def _stacks(result: Plan | FindingError) -> list[StackPlan]:
    """Return the stacks of a host's plan that were not refused."""
    stacks = result.stacks if isinstance(result, Plan) else ()
    return [stack for stack in stacks if stack.action != "refuse"]


def _host_json(name: str, result: Plan | FindingError) -> dict[str, Any]:
    return {
        "name": name,
        "ok": isinstance(result, Plan) and result.ok,
        "findings": list(map(Finding.to_json, result.findings)),
        "system": [*result.system.steps, *result.watches] if isinstance(result, Plan) else [],
        "stacks": list(map(_stack_json, _stacks(result))),
    }


def _stack_json(stack: StackPlan) -> dict[str, Any]:
    spec = stack.spec
    assert spec
    recipe = spec.wheel.recipe
    parts, packages = planned_changes(stack) or (None, None)
    return {
        "name": stack.name,
        **spec_json(spec),
        "ort_source": spec.wheel.source,
        "kernels": stack.kernels,
        **({"cuda_architectures": list(recipe.architectures)} if recipe else {}),
        "c_api": bool(spec.c_api),
        "tensorrt": spec.tensorrt and spec.tensorrt.major,
        "action": stack.action,
        "reasons": list(stack.reasons),
        "parts": parts,
        "packages": packages,
    }
