"""The status for a terminal. All of it is `Text`, so that Rich reads no markup in it."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..model.findings import Finding, causes_first
from ..model.statuses import COLOURS
from ..onhost.watch.processes import process_lines
from ..support.text import shown
from ..support.wording import SEVERITY_COLOURS, some
from . import phrases
from .model import FleetStatus, HostStatus, StackStatus

WIDTH = 80
_MOST_NAMES = 12
_STYLES = {**COLOURS, **SEVERITY_COLOURS, "ok": "green", "unreachable": "red"}


def print_table(fleet: FleetStatus) -> None:
    """Print a row for each host, and below it the blocked upgrades and the findings."""
    console = Console(width=WIDTH, height=25, highlight=False)  # Rich wants both, or neither
    table = Table(box=box.HORIZONTALS, show_edge=False, show_lines=True, padding=(0, 1, 0, 0))
    for heading, width in (("Host", 17), ("Machine", 21), ("Stacks", 37)):
        table.add_column(heading, width=width, overflow="fold")
    for host in fleet.hosts:
        table.add_row(*(Text("\n").join(cell(host)) for cell in (_host, _machine, _stacks)))
    console.print(table)
    _print_blockers(console, fleet)
    _print_findings(console, fleet)
    counts = ", ".join(f"{n} {health}" for health, n in fleet.counts.items() if n)
    console.print(Text(f"\n{phrases.count(len(fleet.hosts), 'host')}: {counts}"))


def _line(text: str, style: str = "") -> Text:
    return Text(" ".join(shown(text).split()), style)


def _host(status: HostStatus) -> Iterator[Text]:
    yield _line(status.name, "bold")
    yield _line(status.status, _STYLES[status.status])


def _machine(status: HostStatus) -> Iterator[Text]:
    host = status.host
    if host:
        yield _line(f"{host.os} {host.arch}")
        yield from map(_line, phrases.gpus(status) or ["no GPU"])
        driver = phrases.driver(status)
        if driver:
            yield _line(driver if host.jetson else f"driver {driver}")


def _stacks(status: HostStatus) -> Iterator[Text]:
    for stack in status.stacks:
        yield from _stack(stack)
    codes = dict.fromkeys(finding.code for finding in status.faults)
    if codes:
        yield _line(f"[{', '.join(codes)}]", _STYLES[status.status])


def _stack(stack: StackStatus) -> Iterator[Text]:
    name = _line(stack.name, "bold")
    state = Text.assemble((stack.status, _STYLES[stack.status]))
    if not stack.spec:
        yield Text.assemble(name, ": ", state)
        return
    yield Text.assemble(name, f": ORT {stack.ort_version}, CUDA {stack.spec.cuda.version}")
    if stack.release:
        yield _line(str(stack.release))
    yield Text.assemble(state, " ", _line(phrases.verdict(stack)))
    yield from map(_line, process_lines(stack.processes or [], most=3))
    marks = phrases.marks(stack)
    if marks:
        yield _line(", ".join(marks), "yellow")
    upgrade = phrases.upgrade(stack)
    if upgrade not in ("", "newest"):
        yield _line(f"upgrade: {upgrade}", "cyan")


def _print_blockers(console: Console, fleet: FleetStatus) -> None:
    """Print why newer releases do not fit, once for all the hosts that share the reasons."""
    held: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for host in fleet.hosts:
        for stack in host.stacks:
            if stack.upgrade and stack.upgrade.blockers:
                held.setdefault((stack.name, stack.upgrade.blockers), []).append(host.name)
    for (name, blockers), hosts in held.items():
        console.print()
        console.print(
            _line(f"Newer releases for stack {name} on {some(hosts, _MOST_NAMES)}", "cyan")
        )
        for blocker in blockers:
            _print_indented(console, blocker)


def _print_findings(console: Console, fleet: FleetStatus) -> None:
    """Print each finding once, for all the hosts that have it."""
    affected: dict[Finding, list[str]] = {finding: ["the fleet"] for finding in fleet.findings}
    for host in fleet.hosts:
        for finding in host.findings:
            affected.setdefault(finding, []).append(host.name)
    for finding in causes_first(affected):
        label = (f"{finding.severity} [{finding.code}]", _STYLES[finding.severity])
        console.print()
        console.print(Text.assemble(label, " on ", _line(some(affected[finding], _MOST_NAMES))))
        _print_indented(console, finding.message)
        if finding.remedy.endswith("."):
            _print_indented(console, f"fix: {finding.remedy}")
        else:  # a command stays whole, so that it can be pasted
            console.print(Text(f"  fix: {shown(finding.remedy)}"), soft_wrap=True)


def _print_indented(console: Console, text: str) -> None:
    console.print(Padding.indent(Text(shown(text)), 2))
