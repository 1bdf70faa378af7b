"""`ort-gpu doctor`: diagnose a Python environment, and repair it on request."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import click

from ..doctor.choice import ChosenPython, choose_locally, python_of, python_on_path
from ..doctor.report import Report
from ..model.findings import FindingError, has_error
from ..support.secrets import is_secret
from .doctor_output import print_reports
from .fleet import FleetOptions, fleet_options
from .output import confirmed, print_json

if TYPE_CHECKING:
    from ..doctor.fix.apply import Step
    from ..doctor.visit import DoctorOptions
    from ..fleet.engine import Connection


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
@click.option("--python", metavar="PATH", help="The Python, or its environment, to examine.")
@click.option("--check", metavar="COMMAND", help="Run this, and say where its models ran, and why.")
@click.option("--fix", is_flag=True, help="Repair that environment. A failed repair is undone.")
@click.option("--system", is_flag=True, help="Take the system's Python, and let --fix change it.")
@click.option("-y", "--yes", is_flag=True, help="With --fix, do not ask first.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@fleet_options
def doctor(
    inventory: str | None,
    python: str | None,
    check: str | None,
    fix: bool,
    system: bool,
    yes: bool,
    as_json: bool,
    fleet: FleetOptions,
) -> None:
    """Find what is wrong with ONNX Runtime on this machine, or on the hosts of INVENTORY.

    It changes nothing unless --fix is given. Without --python it examines the first that there is
    of: the active environment, the project's stack, its .venv, the deployed stacks, and python3.
    With an INVENTORY, only the last two count.
    """
    if python is not None and not (python and python.isprintable()):
        raise click.BadParameter(f"{python!r} is not a path", param_hint="--python")
    if check is not None and not check.strip():
        raise click.BadParameter("it is empty", param_hint="--check")
    if fix and inventory and not (python or system):
        raise click.UsageError("With an inventory, --fix needs --python or --system.")
    if yes and not fix:
        raise click.UsageError("-y only confirms the changes of --fix. Add --fix, or drop -y.")
    names_stacks = bool({"ort_stack", "ort_prefix"} & set(fleet.data))
    choice = _choice(python, check, system, is_local=not (inventory or names_stacks))
    plans: dict[str, Step] = {}
    options_by_host: dict[str, DoctorOptions] = {}

    def visit(connection: Connection) -> Report:
        # It is imported late, because it imports `ssl`, which gevent must patch first.
        from ..doctor.command import with_check
        from ..doctor.visit import DoctorOptions, examine

        path = choice.python
        if path and connection.is_local and not path.startswith("~"):
            path = os.path.abspath(path) if "/" in path or os.path.isdir(path) else path
        limit = ("--limit", connection.name) if inventory and not connection.is_local else ()
        data = {key: value for key, value in fleet.data.items() if not is_secret(key)}
        options = DoctorOptions(
            python=path,
            inventory=inventory,
            options=(*limit, *fleet.options),
            data=data,
            system=system,
            folder=os.path.realpath(".") if connection.is_local else None,
            check=check,
            source=choice.source,
            last_resort=python_on_path(system) if connection.is_local else "python3",
        )
        settings = connection.settings()
        if not fix:
            report = examine(connection, settings, options)
            return with_check(connection, settings, options, report)
        from ..doctor.fix.apply import propose

        options_by_host[connection.name] = options
        return concluded(connection, *propose(connection, settings, options))

    def repair(connection: Connection) -> Report:
        from ..doctor.fix.apply import apply

        name = connection.name
        settings = connection.settings()
        report, plan = apply(
            connection, settings, options_by_host[name], reports[name], agreed[name]
        )
        return concluded(connection, report, plan)

    def concluded(connection: Connection, report: Report, plan: Step | None) -> Report:
        """Note the next step of a fix. After its last, run the command of --check."""
        from ..doctor.command import with_check

        if plan:
            plans[connection.name] = plan
            return report
        return with_check(
            connection, connection.settings(), options_by_host[connection.name], report
        )

    # Without an inventory, a config.py in the working folder may be the application's own code.
    visit_hosts = partial(
        fleet.visit,
        "@local" if inventory is None else inventory,
        changing=fix,
        read_config=inventory is not None,
    )
    reports = _reports(visit_hosts(visit))
    if not as_json or (plans and not yes):
        print_reports(reports, err=as_json)
    # A host on which an earlier run was interrupted takes two steps. Each is confirmed.
    agreed: dict[str, Step] = {}
    while plans and (yes or _confirmed(len(plans), again=bool(agreed))):
        agreed = dict(plans)
        plans.clear()
        repaired = _reports(visit_hosts(repair, only=agreed, doing="repairing"))
        reports |= repaired
        if not as_json or (plans and not yes):
            print_reports(repaired, err=as_json, only_fix=True)
    if as_json:
        print_json({"hosts": [{"name": name, **each.to_json()} for name, each in reports.items()]})
    findings = [finding for report in reports.values() for finding in report.findings]
    findings += [f for report in reports.values() if report.fix for f in report.fix.findings]
    if any(finding.code == "bad-setting" for finding in findings):
        sys.exit(2)
    sys.exit(1 if has_error(findings) else 0)


def _choice(python: str | None, check: str | None, system: bool, is_local: bool) -> ChosenPython:
    """Decide what to examine, as far as that can be told before a host is surveyed."""
    if python:
        return ChosenPython(python, "named")
    if system:
        return ChosenPython(python_on_path(system) if is_local else "python3", "path")
    in_command = python_of(check) if check else None
    if in_command:
        return ChosenPython(in_command, "command")
    return choose_locally() if is_local else ChosenPython(None, "stacks")


def _reports(results: Mapping[str, Report | FindingError]) -> dict[str, Report]:
    return {
        name: Report(trouble=result.findings) if isinstance(result, FindingError) else result
        for name, result in results.items()
    }


def _confirmed(hosts: int, again: bool) -> bool:
    """Ask whether to make the changes. `again` means that some have already been made."""
    if confirmed(hosts):
        return True
    result = "Nothing more was changed." if again else "Nothing was changed."
    click.echo(f"{result} Add -y to make the changes without being asked.", err=True)
    return False
