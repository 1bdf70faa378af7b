"""Findings and lists as text, for the deploys and the commands alike."""

import os
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import click

from ..model.findings import Finding
from .text import printable, shown

SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}
_WIDTH = 100  # columns
_NARROWEST = 40
_GLUE = "\0"  # stands for a space at which no line may end; printable text never holds it


def line_width() -> int:
    """Return the columns that a plan or a summary may fill.

    That is what COLUMNS asks for. Otherwise it is 100, or fewer on a narrower terminal.
    """
    with suppress(KeyError, ValueError):
        return max(int(os.environ["COLUMNS"]), _NARROWEST)
    with suppress(OSError, ValueError):
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or _WIDTH
        return max(min(columns, _WIDTH), _NARROWEST)
    return _WIDTH


def wrapped(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    """Break text into lines that start with `first` and `later`. A width of 0 is no limit.

    Words, commands in backticks, and names with their versions stay whole, however long.

    >>> wrapped("Check it, and run `ort-gpu status`.", 25, "- ", "  ")
    ['- Check it, and run', '  `ort-gpu status`.']
    """
    if not width or len(click.unstyle(first + text)) <= width:
        return [first + text]
    glued = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", _GLUE), text)
    glued = re.sub(r"(?<=[A-Za-z]) (?=\d+\.\d)", _GLUE, glued)
    lines = textwrap.wrap(
        glued,
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]


def finding_lines(finding: Finding, width: int = 0, prefix: str = "") -> list[str]:
    """Format a finding, after `prefix`. With a `width`, its sentences are wrapped.

    A line of the remedy that is no sentence stays whole, so that it can be pasted.
    """
    label = f"{finding.severity}{_GLUE}[{finding.code}]"
    first, *rest = shown(finding.message).splitlines() or [""]
    lines = wrapped(f"{prefix}{label} {first}", width, later="    ")
    label = label.replace(_GLUE, " ")
    coloured = click.style(label, fg=SEVERITY_COLOURS[finding.severity])
    lines = [line.replace(_GLUE, " ").replace(label, coloured, 1) for line in lines]
    for line in rest:
        lines += wrapped(line, width, "    ", "      ")
    for number, line in enumerate(shown(finding.remedy).splitlines() or [""]):
        is_prose = re.fullmatch(r"(?!\w+=)\S*[A-Za-z].* .*[^ .][.:?]", line)
        indent = " " * 7
        lines += wrapped(line, width if is_prose else 0, indent if number else "  fix: ", indent)
    return lines


def hosts_heading(hosts: Sequence[str], width: int) -> list[str]:
    """Name the hosts that the lines below are about, and count them if they are many."""
    count = f"{len(hosts)} hosts: " if len(hosts) > 4 else ""
    lines = wrapped(count + printable(", ".join(hosts)), width)
    return [click.style(line, bold=True) for line in lines]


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
