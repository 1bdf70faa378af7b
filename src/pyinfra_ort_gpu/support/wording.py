"""Findings and lists as text, for the deploys and the commands alike."""

from collections import Counter
from collections.abc import Iterable, Sequence

import click

from ..model.findings import Finding
from .text import shown

SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def finding_lines(finding: Finding) -> list[str]:
    """Format a finding. The lines are not wrapped, so that a remedy can be pasted."""
    label = click.style(
        f"{finding.severity} [{finding.code}]", fg=SEVERITY_COLOURS[finding.severity]
    )
    first, *rest = shown(finding.message).splitlines() or [""]
    fix, *more = shown(finding.remedy).splitlines() or [""]
    return [
        f"{label} {first}",
        *(f"    {line}" for line in rest),
        f"  fix: {fix}",
        *(f"       {line}" for line in more),
    ]


def some(names: Sequence[str], most: int) -> str:
    """Join the first `most` names, and count the rest.

    >>> some(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def tally(names: Iterable[str]) -> list[str]:
    """List each name once, with its count if it repeats.

    >>> tally(["H100", "H100", "T4"])
    ['2 x H100', 'T4']
    """
    return [f"{n} x {name}" if n > 1 else name for name, n in Counter(names).items()]
