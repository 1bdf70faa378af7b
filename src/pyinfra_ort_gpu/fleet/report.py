"""What a run prints: each host's plan, and at the end one line for each host and stack."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping

import click

from ..converge.outcome import HostOutcome, StackOutcome
from ..findings import Finding
from ..resolve import Plan
from ..resolve.skew import fleet_skew
from ..text import printable, shown
from ..wording import finding_lines, tally

_COLOURS = {
    "verified": "green",
    "staged": "yellow",
    "busy": "yellow",
    "failed": "red",
    "refused": "red",
}


def plan_lines(plan: Plan) -> Iterator[str]:
    yield from (f"system: {step}" for step in plan.system.steps)
    for stack in plan.stacks:
        if stack.action == "refuse":
            yield f"{stack.name}: refused"
        elif stack.spec:
            yield f"{stack.name}: {stack.action} {stack.spec}"
            if stack.action != "keep":
                yield from (f"  {reason}" for reason in stack.reasons)


def summary(outcomes: Mapping[str, HostOutcome]) -> Iterator[str]:
    """Findings come first, each once for all the hosts that have it, so that the run ends with
    its results."""
    sufferers: dict[Finding, list[str]] = {}
    for host, outcome in outcomes.items():
        for finding in outcome.findings:
            sufferers.setdefault(finding, []).append(host)
    releases = {
        host: {
            s.name: s.spec.wheel.build.version
            for s in outcome.stacks
            if s.spec and (s.current or s.status == "planned")
        }
        for host, outcome in outcomes.items()
    }
    sufferers |= {finding: ["fleet"] for finding in fleet_skew(releases)}
    for finding, hosts in sufferers.items():
        first, *rest = finding_lines(finding)
        yield f"[{printable(', '.join(hosts))}] {first}"
        yield from rest
    notes = [(host, note) for host, outcome in outcomes.items() for note in outcome.notes]
    yield from (printable(f"[{host}] {note}") for host, note in notes)
    if sufferers or notes:
        yield ""

    rows = [(host, stack) for host, outcome in outcomes.items() for stack in _rows(outcome)]
    host_width = max(len(host) for host, _ in rows)
    name_width = max(len(stack.name) for _, stack in rows)
    for host, stack in rows:
        status = click.style(f"{stack.status:8}", fg=_COLOURS.get(stack.status), bold=True)
        details = shown("; ".join(_details(stack))).replace("\n", " ")
        yield f"{printable(host):{host_width}}  {stack.name:{name_width}}  {status}  {details}"


def _rows(outcome: HostOutcome) -> tuple[StackOutcome, ...]:
    if outcome.stacks:
        return outcome.stacks
    if outcome.ok:
        return (StackOutcome("-", "done", note="changed" if outcome.notes else "unchanged"),)
    return (StackOutcome("-", "failed", findings=outcome.findings),)


def _details(stack: StackOutcome) -> Iterator[str]:
    if stack.spec:
        yield str(stack.spec)
    if stack.status == "staged":
        yield "no GPU here, so it is checked on the CPU only"
    elif stack.gpus:
        yield ", ".join(tally(stack.gpus))
    if stack.note:
        yield stack.note
    if errors := [finding.code for finding in stack.findings if finding.severity == "error"]:
        yield ", ".join(dict.fromkeys(errors))
    if stack.status in ("verified", "staged"):
        yield f"use {shlex.quote(f'{stack.current}/bin/python')}"
