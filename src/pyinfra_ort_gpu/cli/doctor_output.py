"""Prints the reports of `ort-gpu doctor`."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

import click

from ..doctor.report import Checked, Examined, Fix, PackageChange, Report
from ..onhost.checks.account import report_lines
from ..onhost.checks.session_hook import prefers_gpu
from ..onhost.watch.processes import process_lines
from ..support.text import printable, shown
from .output import print_findings

_SOURCES = {
    "command": "the Python that the command names",
    "active": "the active environment",
    "project-stack": "the project's stack",
    "project-venv": "the project's .venv",
    "stacks": "the deployed stacks",
    "path": "the python3 on the PATH",
}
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
    "temporary": "Repaired for now, but that will not last:",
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


def print_reports(reports: Mapping[str, Report], err: bool = False, only_fix: bool = False) -> None:
    """Print each host's report. `only_fix` is for one that follows a change."""
    for name, report in reports.items():
        click.secho(f"{printable(name)}: {report.status}", bold=True, err=err)
        # After a change that was undone, the findings are those that were just shown.
        if not (only_fix and report.fix and report.fix.status in ("undone", "unfinished")):
            _print_findings(report, err)
        if report.fix:
            _print_fix(report.fix, err)
        for checked in report.checks:
            _print_check(checked, err)
        if report.fix:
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
    if report.environments and report.source != "named":
        click.echo(f"  Examined {_SOURCES[report.source]}. --python names another.", err=err)
    for examined in report.environments:
        click.echo(f"  {printable(_heading(examined))}", err=err)
        lines = report_lines(examined.check, "ort_check") if examined.check else []
        for line in [*lines, *process_lines(examined.processes or [])]:
            click.echo(f"    {shown(line)}", err=err)
        for number, finding in enumerate(examined.own):
            if report.fix and report.fix.status == "planned" and finding.code != "own-runtime":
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
    if fix.status in ("planned", "mended", "temporary"):
        for change in fix.changes:
            click.echo(f"    {printable(_described(change))}", err=err)
        for package in fix.hooks:
            click.echo(f"    load the libraries when {printable(package)} is imported", err=err)
        if fix.project:
            click.echo(f"    and in the project {printable(fix.project)}:", err=err)
        for step in fix.project_changes:
            click.echo(f"      {shown(step)}", err=err)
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


def _print_check(checked: Checked, err: bool) -> None:
    where = f", with {checked.python}," if checked.python else ""
    click.echo(shown(f"  The command{where} {checked.summary}."), err=err)
    for line in _session_lines(checked):
        click.echo(f"    {shown(line)}", err=err)
    print_findings(checked.findings, "    ", err)


def _session_lines(checked: Checked) -> Iterator[str]:
    """Yield a line for each model, and below it the reason if it is not where it asked to be."""
    for session in checked.sessions:
        got = session["got"]
        where = _short(got[0]) if got else "no session"
        yield f"{posixpath.basename(session['model'])}: {where}, made at {session['place']}"
        if prefers_gpu(session["asked"]) and session["asked"][:1] != got[:1]:
            reason = " ".join(session["reason"].split()) or "ONNX Runtime gave no reason."
            yield f"  It asked for {_short(session['asked'][0])}. {reason}"
        elif got and not prefers_gpu(got):
            yield "  It did not ask for the GPU first."


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
