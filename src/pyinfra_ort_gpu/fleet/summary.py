"""The summary of a run: what went wrong, and then the stacks of each group of alike hosts."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import click

from ..apply.outcome import HostOutcome, StackOutcome
from ..model.findings import Finding
from ..model.records import PASSED, ModelReport
from ..model.statuses import COLOURS, WORST_FIRST, Status
from ..onhost.checks.account import report_lines
from ..onhost.checks.served import in_words
from ..plan.served import served_gpus
from ..plan.skew import fleet_skew
from ..support.text import printable, shown
from ..support.wording import finding_lines, hosts_heading, line_width, some, tally, wrapped

_SEVERITIES = ("error", "warning", "info")
_MANY = 10  # hosts; above it, a line that is about most of them does not name them


class _Row(NamedTuple):
    """What the table says of a stack, but for its note. Hosts are alike if their rows are."""

    name: str
    status: Status
    spec: str
    device: str
    errors: str
    usage: str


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


def summary(outcomes: Mapping[str, HostOutcome], margin: str = "") -> list[str]:
    """Return a run's summary, whose lines start with `margin` and fit `line_width`.

    First come the hosts that failed and the findings, errors first. Then come notes, and a table.
    """
    width = line_width() - len(margin)
    lines = list(_remarks(outcomes, width))
    if lines:
        lines.append("")
    return [(margin + line).rstrip() for line in (*lines, *_table(outcomes, width))]


def _remarks(outcomes: Mapping[str, HostOutcome], width: int) -> Iterator[str]:
    """Yield each finding and each note once, with its hosts."""
    failed = [host for host, outcome in outcomes.items() if not outcome.ok]
    if failed and len(outcomes) > 1:
        headline = f"{len(failed)} of {len(outcomes)} hosts failed: {some(failed, _MANY)}"
        for line in wrapped(printable(headline), width, later="    "):
            yield click.style(line, fg="red", bold=True)

    findings: dict[Finding, list[str]] = {}
    notes: dict[str, list[str]] = {}
    for host, outcome in outcomes.items():
        for finding in outcome.findings:
            findings.setdefault(finding, []).append(host)
        for note in (*outcome.notes, *(line for s in outcome.stacks for line in _stack_notes(s))):
            notes.setdefault(shown(note), []).append(host)
    findings |= {finding: ["fleet"] for finding in skew_of(outcomes)}
    for finding in sorted(findings, key=lambda each: _SEVERITIES.index(each.severity)):
        yield from finding_lines(finding, width, _label(findings[finding], outcomes))
    for note, hosts in notes.items():
        yield from wrapped(_label(hosts, outcomes) + note, width, later="    ")


def _label(hosts: Sequence[str], among: Collection[str], all_of_them: str = "all hosts") -> str:
    """Return what starts a line about some hosts. If they are most of many, name the others.

    >>> _label("abcdefghijk", among="abcdefghijkl")
    '[all hosts but l] '
    """
    named = dict.fromkeys(hosts)
    others = [host for host in among if host not in named]
    if len(named) <= max(_MANY, len(others)):
        return f"[{printable(', '.join(named))}] "
    if others:
        return f"[{all_of_them} but {printable(', '.join(others))}] "
    return f"[all {len(named)} hosts] "


def _table(outcomes: Mapping[str, HostOutcome], width: int) -> Iterator[str]:
    """Yield each group of alike hosts with its stacks. Groups that failed come first."""
    groups: dict[tuple[_Row, ...], list[str]] = {}
    for host in sorted(outcomes, key=lambda host: _rank(outcomes[host])):
        groups.setdefault(tuple(map(_row, _rows(outcomes[host]))), []).append(host)
    name_width = max(len(row.name) for rows in groups for row in rows)
    indent = " " * (name_width + 14)
    room = max(width - len(indent), 20)
    for rows, hosts in groups.items():
        yield from hosts_heading(hosts, width)
        for number, row in enumerate(rows):
            notes = {host: _rows(outcomes[host])[number].note for host in hosts}
            first, *rest = [
                line
                for detail in _details(row, notes, room)
                for line in wrapped(shown(detail).replace("\n", " "), room)
            ] or [""]
            status = click.style(f"{row.status:8}", fg=COLOURS.get(row.status), bold=True)
            yield f"  {row.name:{name_width}}  {status}  {first}"
            yield from (indent + line for line in rest)


def _rank(outcome: HostOutcome) -> tuple[bool, int]:
    return outcome.ok, min(WORST_FIRST.index(stack.status) for stack in _rows(outcome))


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


def _row(stack: StackOutcome) -> _Row:
    if stack.status == "staged":
        device = "no GPU here, so it is checked on the CPU only"
    else:
        device = ", ".join(tally(stack.gpus))
    errors = dict.fromkeys(each.code for each in stack.findings if each.severity == "error")
    usage = f"use {shlex.quote(f'{stack.current}/bin/python')}" if stack.status in PASSED else ""
    return _Row(stack.name, stack.status, str(stack.spec or ""), device, ", ".join(errors), usage)


def _details(row: _Row, notes: Mapping[str, str], width: int) -> list[str]:
    """Return the lines of a row. `notes` has each host's note, such as its new generation."""
    hosts_by_note: dict[str, list[str]] = {}
    for host, note in notes.items():
        hosts_by_note.setdefault(note, []).append(host)
    shared = hosts_by_note.popitem()[0] if len(hosts_by_note) == 1 else ""
    own = [
        _label(hosts, notes, "all of these") + note for note, hosts in hosts_by_note.items() if note
    ]
    state = list(filter(None, (row.device, shared, row.errors)))
    if len("; ".join(state)) <= width:
        state = ["; ".join(state)]
    return list(filter(None, (row.spec, *state, *own, row.usage)))
