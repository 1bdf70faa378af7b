"""`ort-gpu doctor`: diagnose a Python environment, and repair it on request."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from ..doctor.report import Examined, Fix, PackageChange, Report
from ..model.findings import FindingError, has_error
from ..support.secrets import is_secret
from ..support.text import printable, shown
from .fleet import FleetOptions, fleet_options
from .output import print_findings, print_json

if TYPE_CHECKING:
    from ..doctor.fix.apply import Step
    from ..doctor.visit import DoctorOptions
    from ..fleet.engine import Connection

_MEANINGS = {
    "verified": "verified",
    "staged": "checked on the CPU only",
    "needs-preload": "passes only if its libraries are preloaded",
    "busy": "not checked, as the GPU is busy",
    "failed": "failed",
}
_OUTCOMES = {
    "needless": "There is nothing to repair.",
    "refused": "Nothing was changed.",
    "planned": "--fix would make these changes:",
    "mended": "Repaired, with these changes:",
    "undone": "The repair failed, so the environment was put back as it was.",
    "unfinished": "The repair did not finish, and may be partly applied.",
}
_EARLIER = {
    "keep": "keep the changes of the interrupted --fix, since the environment passes the checks",
    "undo": "undo the interrupted --fix, unless its files have been changed since",
    "kept": "The changes of the interrupted --fix were kept.",
    "undone": "The interrupted --fix was undone.",
    "left": "The interrupted --fix was not undone.",
}


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
@click.option("--python", metavar="PATH", help="The Python, or its environment, to examine.")
@click.option("--fix", is_flag=True, help="Repair that environment. A failed repair is undone.")
@click.option("-y", "--yes", is_flag=True, help="With --fix, do not ask first.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@fleet_options
def doctor(
    inventory: str | None,
    python: str | None,
    fix: bool,
    yes: bool,
    as_json: bool,
    fleet: FleetOptions,
) -> None:
    """Find what is wrong with ONNX Runtime on this machine, or on the hosts of INVENTORY.

    It changes nothing unless --fix is given. Without --python it examines the host's stacks, or the
    python3 on its PATH if there are none.
    """
    if python is not None and not (python and python.isprintable()):
        raise click.BadParameter(f"{python!r} is not a path", param_hint="--python")
    if fix and not python:
        raise click.UsageError("--fix needs --python, to name the environment.")
    if yes and not fix:
        raise click.UsageError("-y only confirms the changes of --fix. Add --fix, or drop -y.")
    plans: dict[str, Step] = {}
    questions: dict[str, DoctorOptions] = {}

    def visit(connection: Connection) -> Report:
        # It is imported late, because it imports `ssl`, which gevent must patch first.
        from ..doctor.visit import DoctorOptions, examine

        path = python
        if path and connection.is_local and not path.startswith("~"):
            path = os.path.abspath(path) if "/" in path or os.path.isdir(path) else path
        limit = ("--limit", connection.name) if inventory and not connection.is_local else ()
        data = {key: value for key, value in fleet.data.items() if not is_secret(key)}
        question = DoctorOptions(path, inventory, (*limit, *fleet.options), data)
        if not fix:
            return examine(connection, connection.settings(), question)
        from ..doctor.fix.apply import propose

        questions[connection.name] = question
        report, plan = propose(connection, connection.settings(), question)
        if plan:
            plans[connection.name] = plan
        return report

    def repair(connection: Connection) -> Report:
        from ..doctor.fix.apply import apply

        name = connection.name
        settings = connection.settings()
        report, plan = apply(connection, settings, questions[name], reports[name], agreed[name])
        if plan:
            plans[name] = plan
        return report

    reports = _reports(fleet.visit(inventory or "@local", visit))
    if not as_json or (plans and not yes):
        _print(reports, err=as_json)
    # A host on which an earlier run was interrupted takes two steps. Each is confirmed.
    agreed: dict[str, Step] = {}
    while plans and (yes or _confirmed(len(plans), again=bool(agreed))):
        agreed = dict(plans)
        plans.clear()
        repaired = _reports(fleet.visit(inventory or "@local", repair, only=agreed))
        reports |= repaired
        if not as_json or (plans and not yes):
            _print(repaired, err=as_json, only_fix=True)
    if as_json:
        print_json({"hosts": [{"name": name, **each.to_json()} for name, each in reports.items()]})
    findings = [finding for report in reports.values() for finding in report.findings]
    findings += [f for report in reports.values() if report.fix for f in report.fix.findings]
    if any(finding.code == "bad-setting" for finding in findings):
        sys.exit(2)
    sys.exit(1 if has_error(findings) else 0)


def _reports(results: Mapping[str, Report | FindingError]) -> dict[str, Report]:
    return {
        name: Report(trouble=result.findings) if isinstance(result, FindingError) else result
        for name, result in results.items()
    }


def _confirmed(hosts: int, again: bool) -> bool:
    """Ask whether to make the changes. `again` means that some have already been made."""
    question = "Make these changes" + (f" on {hosts} hosts?" if hosts > 1 else "?")
    with suppress(click.Abort):  # there is nobody to answer
        if click.confirm(question, err=True):
            return True
    result = "Nothing more was changed." if again else "Nothing was changed."
    click.echo(f"{result} Add -y to make the changes without being asked.", err=True)
    return False


def _print(reports: Mapping[str, Report], err: bool = False, only_fix: bool = False) -> None:
    for name, report in reports.items():
        click.secho(f"{printable(name)}: {report.status}", bold=True, err=err)
        # After a change that was undone, the findings are those that were just shown.
        if not (only_fix and report.fix and report.fix.status in ("undone", "unfinished")):
            _print_findings(report, err)
        if report.fix:
            _print_fix(report.fix, err)
            continue
        if report.offer:
            click.echo("  To repair it in place (a failed repair is undone):", err=err)
            click.echo(f"    {shown(report.offer)}", err=err)
        proposal = report.proposal
        if proposal:
            click.echo(f"  A stack that fits this host: {proposal.spec}", err=err)
            click.echo(f"    {shown(proposal.command)}", err=err)


def _print_findings(report: Report, err: bool) -> None:
    print_findings(report.host_findings, "  ", err)
    for examined in report.environments:
        click.echo(f"  {printable(_heading(examined))}", err=err)
        for number, finding in enumerate(examined.own):
            if report.fix and report.fix.status == "planned":
                finding = replace(finding, remedy="See the changes below.")
            elif any(finding.remedy == earlier.remedy for earlier in examined.own[:number]):
                finding = replace(finding, remedy="As above.")
            print_findings([finding], "    ", err)


def _print_fix(fix: Fix, err: bool) -> None:
    outcome = _OUTCOMES[fix.status]
    if fix.earlier in ("kept", "undone", "left"):
        click.echo(f"  {_EARLIER[fix.earlier]}", err=err)
        outcome = "Nothing more was changed." if fix.status == "refused" else outcome
    click.echo(f"  {outcome}", err=err)
    if fix.earlier in ("keep", "undo"):
        click.echo(f"    {_EARLIER[fix.earlier]}", err=err)
    if fix.status in ("planned", "mended"):
        for change in fix.changes:
            click.echo(f"    {printable(_described(change))}", err=err)
        for package in fix.hooks:
            click.echo(f"    load the libraries when {printable(package)} is imported", err=err)
    print_findings(fix.findings, "    ", err)


def _described(change: PackageChange) -> str:
    """Describe a change to one package, as in "replace numpy 1.26.4 with 2.1.0 (15 MB)"."""
    if not change.new:
        return f"remove {change.name} {change.old}"
    size = f" ({change.size >> 20} MB)" if change.size >> 20 else ""
    if change.old not in (None, change.new):
        return f"replace {change.name} {change.old} with {change.new}{size}"
    return f"{'reinstall' if change.old else 'install'} {change.name} {change.new}{size}"


def _heading(examined: Examined) -> str:
    """Return the line that names an environment, its ONNX Runtime and how its check went."""
    build = examined.case.build if examined.case else None
    about = [f"stack {examined.stack}"] if examined.stack else []
    if build:
        about.append(f"ORT {build.version} for CUDA {build.cuda}, cuDNN {build.cudnn_major}")
    result = _MEANINGS[examined.status]
    if examined.status == "verified" and examined.answer:
        result += " on " + ", ".join(run["on"] for run in examined.answer["runs"] if run["errors"])
    details = f" ({'; '.join(about)})" if about else ""
    return f"{examined.python}{details}: {result}"
