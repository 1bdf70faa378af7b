"""Findings as lines of text, for the deploys and the commands alike."""

from __future__ import annotations

import click

from .findings import Finding
from .text import printable, redact

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def finding_lines(finding: Finding) -> list[str]:
    """Not wrapped, so that a remedy can be pasted."""
    label = click.style(f"{finding.severity} [{finding.code}]", fg=_COLOURS[finding.severity])
    first, *rest = redact(printable(finding.message)).splitlines() or [""]
    fix, *more = redact(printable(finding.remedy)).splitlines() or [""]
    return [
        f"{label} {first}",
        *(f"    {line}" for line in rest),
        f"  fix: {fix}",
        *(f"       {line}" for line in more),
    ]
