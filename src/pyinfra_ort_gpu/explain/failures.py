"""Turns the output of a command that failed during a deploy into findings."""

import re
from dataclasses import replace

from ..model.findings import Finding
from ..support.text import redact, shown
from . import explain_text

_FRAMES = re.compile(r"^( *)Traceback \(most recent call last\):\n(?:\1 .*\n)*", re.M)


def explain_failure(fallback: Finding, output: str, trust: tuple[str, ...] = ()) -> list[Finding]:
    """Return the errors that are recognised in `output`, or `fallback` if there are none.

    The first finding quotes the end of the output. `trust` limits the errors to those codes.
    """
    causes = [
        finding
        for finding in explain_text(output, "stack")
        if finding.severity == "error" and (not trust or finding.code in trust)
    ]
    # The frames add nothing to a known cause, and look like a crash of this tool.
    if causes or fallback.kind == "no-module":
        output = _FRAMES.sub("", output)
    first, *rest = causes or [fallback]
    return [replace(first, message=redact(first.message) + evidence(output)), *rest]


def evidence(output: str) -> str:
    """Return the end of a program's output, as further lines for a finding's message."""
    lines = [line.rstrip() for line in shown(output).splitlines() if line.strip()]
    # uv names what failed, prints the tool's output, and ends with hints. Only the middle is cut.
    error_lines = [number for number, line in enumerate(lines) if line.startswith("error: ")]
    last_error = max(error_lines, default=len(lines))
    hint_lines = (n for n in range(last_error, len(lines)) if lines[n].startswith("hint: "))
    first_hint = next(hint_lines, len(lines))
    start = max(first_hint - 12, 0)
    heading = [lines[last_error]] if last_error < start else []
    body = [line[:400] for line in heading + lines[start:first_hint]]
    hints = [line[:2000] for line in lines[first_hint:][:24]]
    return "".join(f"\n{line}" for line in body + hints)
