"""How the commands print."""

from __future__ import annotations

import json
from collections.abc import Iterable

import click

from ..findings import Finding
from ..text import printable

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def finding_lines(finding: Finding) -> list[str]:
    """Not wrapped, so that a remedy can be pasted."""
    label = click.style(f"{finding.severity} [{finding.code}]", fg=_COLOURS[finding.severity])
    first, *rest = printable(finding.message).splitlines() or [""]
    fix, *more = printable(finding.remedy).splitlines() or [""]
    return [
        f"{label} {first}",
        *(f"    {line}" for line in rest),
        f"  fix: {fix}",
        *(f"       {line}" for line in more),
    ]


def print_findings(findings: Iterable[Finding], indent: str = "", err: bool = False) -> None:
    for finding in findings:
        for line in finding_lines(finding):
            click.echo(indent + line, err=err)
