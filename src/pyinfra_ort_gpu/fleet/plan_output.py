"""Prints the plans of a fleet: once for all hosts whose plans are alike, and a package a line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from ..model.findings import Finding, FindingError
from ..plan.changes import change_line, planned_changes
from ..plan.choose.model import Plan, StackPlan
from ..support.progress import display, say
from ..support.text import printable, shown
from ..support.wording import finding_lines, hosts_heading, line_width, wrapped

_SHORT = 3  # a list of this many changes is repeated rather than referred to


class _Block(NamedTuple):
    """Some lines of a plan."""

    lines: tuple[str, ...]
    lists_changes: bool = False


class PlanPrinter:
    """Collects hosts' plans, and prints them in groups.

    A `brief` plan is part of a run. It goes to standard error, and leaves out the findings, which
    the summary gives, and the reasons why a stack is kept.
    """

    def __init__(self, brief: bool = True, margin: str = "", title: str = "") -> None:
        self.brief = brief
        self.margin = margin
        self.title = title
        self.waiting: dict[str, tuple[_Block, ...]] = {}
        self.first_host: dict[_Block, str] = {}  # for each list of changes that was printed
        self.printed: dict[tuple[_Block, ...], str] = {}  # a host, for each plan that was printed

    def add(self, host: str, plan: Plan | FindingError, instead_of: Plan | None = None) -> None:
        """Note a host's plan, or why it has none, for the next `flush`.

        A plan that is made `instead_of` an earlier one is printed only if it reads differently.
        """
        width = line_width() - len(self.margin) - 2
        if isinstance(plan, Plan):
            blocks = tuple(_blocks(plan, self.brief, width))
        else:
            blocks = () if self.brief else tuple(_findings(plan.findings, "", width))
        earlier = tuple(_blocks(instead_of, self.brief, width)) if instead_of else ()
        if blocks and blocks != earlier:
            self.waiting[host] = self.waiting.get(host, ()) + blocks

    def flush(self, order: Sequence[str] = ()) -> None:
        """Print the plans that wait, with their hosts in this order, or else as they were added."""
        groups: dict[tuple[_Block, ...], list[str]] = {}
        for host in dict.fromkeys([*order, *self.waiting]):
            if host in self.waiting:
                groups.setdefault(self.waiting.pop(host), []).append(host)
        lines = []
        for blocks, hosts in groups.items():
            first = self.printed.get(blocks)
            if first:
                for host in hosts:
                    say(f"the same plan as {first}", host)
                continue
            self.printed[blocks] = hosts[0]
            lines += hosts_heading(hosts, line_width() - len(self.margin))
            lines += [f"  {line}" for block in blocks for line in self._lines_of(block, hosts[0])]
        if lines:
            display.erase()
            title = [self.title] if self.title else []
            click.echo("\n".join([*title, *(self.margin + line for line in lines)]), err=self.brief)

    def _lines_of(self, block: _Block, host: str) -> Sequence[str]:
        """Return a block's lines. For a long list that another group has, refer to that."""
        if not block.lists_changes or len(block.lines) <= _SHORT:
            return block.lines
        first = self.first_host.setdefault(block, host)
        if first == host:
            return block.lines
        return [f"  the same {len(block.lines)} changes as on {printable(first)}"]


def announce_errors(host: str, findings: Sequence[Finding]) -> None:
    """Print the first line of each error of a plan, so that it is seen before any question."""
    for finding in findings:
        if finding.severity == "error":
            first_line = shown(finding.message).partition("\n")[0]
            say(f"{finding.code}: {first_line}", host)


def _blocks(plan: Plan, brief: bool, width: int) -> Iterator[_Block]:
    def text(line: str, indent: str = "") -> _Block:
        return _Block(tuple(wrapped(shown(line), width, indent, "    ")))

    yield from (text(f"system: {step}") for step in plan.system.steps)
    for stack in plan.stacks:
        if stack.action == "refuse":
            yield text(f"{stack.name}: refused")
        elif stack.spec:
            yield text(f"{stack.name}: {stack.action} {stack.spec}")
            if not (brief and stack.action == "keep"):
                yield from (text(reason, "  ") for reason in stack.reasons)
            yield _Block(tuple(f"  {shown(line)}" for line in _changes(stack)), lists_changes=True)
        elif stack.action == "remove":  # it is damaged, or was never completed
            yield text(f"{stack.name}: remove")
        yield from _findings(() if brief else stack.findings, "  ", width)
    yield from map(text, plan.watches)
    yield from _findings(() if brief else plan.host_findings, "", width)


def _findings(findings: Sequence[Finding], indent: str, width: int) -> Iterator[_Block]:
    for finding in findings:
        yield _Block(tuple(indent + line for line in finding_lines(finding, width - len(indent))))


def _changes(stack: StackPlan) -> list[str]:
    """List each package that would change, and for an installed stack each other part too."""
    parts, packages = planned_changes(stack) or ([], [])
    is_installed = stack.installed and stack.installed.current
    return list(map(change_line, [*parts, *packages] if is_installed else packages))
