"""What a run prints: each host's plan, and at the end one line for each host and stack."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

import click

from ..apply.outcome import HostOutcome, StackOutcome
from ..model.findings import Finding
from ..model.records import PASSED, ModelReport
from ..model.statuses import COLOURS
from ..onhost.checks.account import report_lines
from ..onhost.checks.served import in_words
from ..plan.changes import change_line, planned_changes
from ..plan.choose.model import Plan, StackPlan
from ..plan.served import served_gpus
from ..plan.skew import fleet_skew
from ..support.text import printable, shown
from ..support.wording import finding_lines, some, tally


def plan_lines(plan: Plan, brief: bool = False) -> Iterator[str]:
    """Yield the lines that describe a host's plan.

    A `brief` description leaves out the findings, and the reasons why a stack is kept.
    """
    yield from (shown(f"system: {step}") for step in plan.system.steps)
    for stack in plan.stacks:
        if stack.action == "refuse":
            yield f"{stack.name}: refused"
        elif stack.spec:
            yield f"{stack.name}: {stack.action} {stack.spec}"
            if not (brief and stack.action == "keep"):
                yield from (f"  {shown(reason)}" for reason in stack.reasons)
            yield from (f"  {shown(line)}" for line in _change_lines(stack, brief))
        for finding in () if brief else stack.findings:
            yield from (f"  {line}" for line in finding_lines(finding))
    yield from map(shown, plan.watches)
    for finding in () if brief else plan.host_findings:
        yield from finding_lines(finding)


def _change_lines(stack: StackPlan, brief: bool) -> list[str]:
    """List each package that would change. For a first install, a `brief` list is one line."""
    parts, packages = planned_changes(stack) or ([], [])
    if stack.installed and stack.installed.current:
        return list(map(change_line, [*parts, *packages]))
    lines = list(map(change_line, packages))
    return [" ".join(lines)] if brief and lines else lines


def skew_of(outcomes: Mapping[str, HostOutcome]) -> list[Finding]:
    """Return findings for stacks of one name whose ORT version differs between hosts."""
    return fleet_skew(
        {
            host: {
                s.name: s.spec.wheel.build.version
                for s in outcome.stacks
                if s.spec and (s.current or s.status == "planned")
            }
            for host, outcome in outcomes.items()
        }
    )


def error_lines(outcome: HostOutcome) -> list[str]:
    """Return the code, message and fix of each error in an outcome, as plain lines."""
    errors = (finding for finding in outcome.findings if finding.severity == "error")
    return shown("".join(f"{f.code}: {f.message}\nfix: {f.remedy}\n" for f in errors)).splitlines()


def merged(outcomes: Sequence[HostOutcome]) -> HostOutcome:
    """Merge the outcomes of several deploy calls on one host.

    A stack's later result replaces an earlier one, unless that had a change or a finding.
    """
    if len(outcomes) == 1:
        return outcomes[0]
    rows = [row for each in outcomes if each.stacks or not each.ok for row in _rows(each)]
    shown_rows = tuple(
        row
        for number, row in enumerate(rows, 1)
        if row.changed or row.findings or all(later.name != row.name for later in rows[number:])
    )
    findings = tuple(finding for each in outcomes for finding in each.host_findings)
    return HostOutcome(shown_rows, findings, tuple(n for each in outcomes for n in each.notes))


def summary(outcomes: Mapping[str, HostOutcome]) -> Iterator[str]:
    """Yield a run's summary: each finding once with its hosts, then a line per host and stack."""
    hosts_by_finding: dict[Finding, list[str]] = {}
    for host, outcome in outcomes.items():
        for finding in outcome.findings:
            hosts_by_finding.setdefault(finding, []).append(host)
    hosts_by_finding |= {finding: ["fleet"] for finding in skew_of(outcomes)}
    for finding, hosts in hosts_by_finding.items():
        first, *rest = finding_lines(finding)
        yield f"[{printable(', '.join(hosts))}] {first}"
        yield from rest
    notes = [
        (host, note)
        for host, outcome in outcomes.items()
        for note in (*outcome.notes, *(line for s in outcome.stacks for line in _stack_notes(s)))
    ]
    yield from (f"[{printable(host)}] {shown(note)}" for host, note in notes)
    if hosts_by_finding or notes:
        yield ""

    rows = [(host, stack) for host, outcome in outcomes.items() for stack in _rows(outcome)]
    host_width = max(len(host) for host, _ in rows)
    name_width = max(len(stack.name) for _, stack in rows)
    for host, stack in rows:
        status = click.style(f"{stack.status:8}", fg=COLOURS.get(stack.status), bold=True)
        details = shown("; ".join(_details(stack))).replace("\n", " ")
        yield f"{printable(host):{host_width}}  {stack.name:{name_width}}  {status}  {details}"


def _stack_notes(stack: StackOutcome) -> Iterator[str]:
    for run in stack.runs:
        for model in run["models"]:
            yield f"{stack.name}: {model['name']}: {model_figures(model, run['on'])}"
    if stack.status == "staged" and stack.spec:
        yield f"{stack.name}: it serves {in_words(served_gpus(stack.spec))}"
    if stack.check:
        yield from (f"{stack.name}: {line}" for line in report_lines(stack.check, "ort_check"))


def model_figures(model: ModelReport, place: str = "the GPU") -> str:
    """Describe a run of a user's model: where it ran, how fast, and how closely it matched.

    >>> model_figures({"name": "a.onnx", "compared": ["564"], "not_compared": {}, "error": 0.0004})
    "GPU and CPU differ by at most 0.04% on output '564'"
    """
    parts = []
    if "gpu_ms" in model:
        parts.append(f"{model['gpu_nodes']} nodes on the GPU, {model['cpu_nodes']} on the CPU")
        parts.append(f"{model['gpu_ms']:g} ms on {place}")
    if "cpu_ms" in model:
        parts.append(f"{model['cpu_ms']:g} ms on the CPU alone")
    if model["compared"] and model["error"] is not None:
        names = some([f"'{name}'" for name in model["compared"]], 3)
        results = f"output {names}" if len(model["compared"]) == 1 else f"outputs {names}"
        parts.append(f"GPU and CPU differ by at most {model['error']:.2%} on {results}")
    for name, reason in model["not_compared"].items():
        parts.append(f"output '{name}' was not compared, as {reason}")
    return "; ".join(parts)


def _rows(outcome: HostOutcome) -> tuple[StackOutcome, ...]:
    """Return a host's rows of the summary: one per stack, or a placeholder if it has none."""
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
    errors = [finding.code for finding in stack.findings if finding.severity == "error"]
    if errors:
        yield ", ".join(dict.fromkeys(errors))
    if stack.status in PASSED:
        yield f"use {shlex.quote(f'{stack.current}/bin/python')}"
