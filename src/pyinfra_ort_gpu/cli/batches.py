"""Deploys a rollout's batches one after the other, and says how far it got."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import click

from ..apply.outcome import HostOutcome, forecast
from ..fleet.json_report import run_json
from ..fleet.plan_output import PlanPrinter
from ..fleet.summary import summary
from ..model.findings import FindingError, error
from ..plan.choose.drift import RETRY
from ..plan.choose.model import Plan
from ..remote.connection import Remote
from ..settings import HostSettings
from ..support.progress import step
from ..support.text import shown
from .fleet import FleetOptions
from .undo import SwitchedStacks


@dataclass
class Rollout:
    """One rollout, and what has become of its hosts so far. The first batch is the canaries."""

    inventory: str
    fleet: FleetOptions
    batches: list[list[str]]
    dry: bool
    outcomes: dict[str, HostOutcome] = field(default_factory=dict)
    switched: SwitchedStacks = field(default_factory=SwitchedStacks)
    started: set[str] = field(default_factory=set)  # the hosts that have been visited
    held_canaries: dict[str, str] = field(default_factory=dict)  # a host, by the stack's name
    plans: PlanPrinter = field(default_factory=lambda: PlanPrinter(margin="    "))

    def run(self, data: dict[str, bool], pause: int) -> None:
        """Deploy each batch with this further host data, until one has a host that fails."""
        options = replace(self.fleet, data=self.fleet.data | data)
        for number, hosts in enumerate(self.batches):
            time.sleep(pause if number and not self.dry else 0)
            title = f"Batch {number}" if number else "Canary"
            click.secho(f"--> {title}: {', '.join(hosts)}", bold=True)
            self.started.update(hosts)
            for name, result in self._visit(options, hosts).items():
                if isinstance(result, FindingError):
                    self.outcomes[name] = HostOutcome(host_findings=result.findings)
            if not self.dry and not all(outcome.ok for outcome in self.outcomes.values()):
                break

    def conclude(self, interrupted: bool) -> dict[str, Any]:
        """Print the summary and, after a halt, the command that undoes it. Return the report."""
        names = [name for hosts in self.batches for name in hosts]
        untouched = [name for name in names if name not in self.started]
        outcomes = {}
        for name in names:
            if name in self.started:
                outcomes[name] = self.outcomes.get(name) or _interrupted()
        click.echo("\n".join(["", *summary(outcomes)]))
        if untouched:
            click.echo(f"Halted. Not touched: {', '.join(untouched)}")

        report = run_json(outcomes, self.dry)
        report["ok"] = report["ok"] and not interrupted
        halted = not (report["ok"] or self.dry)
        undo = None
        if halted:
            click.echo("\n".join(self.switched.advice(self.inventory, self.fleet)))
            undo = self.switched.command(self.inventory, self.fleet)
        more = {"batches": self.batches, "halted": halted, "untouched": untouched, "undo": undo}
        return report | more

    def _visit(self, options: FleetOptions, hosts: list[str]) -> dict[str, FindingError | None]:
        """Deploy one batch. An inventory that can no longer be read fails each of its hosts."""
        try:
            return options.visit(
                self.inventory,
                lambda host: self._deploy(host, host.settings()),
                only=hosts,
                doing="planning",
                changing=not self.dry,
            )
        except click.UsageError as failure:
            remedy = "Correct the inventory, and run again."
            finding = error("bad-setting", shown(failure.format_message()), remedy)
            return dict.fromkeys(hosts, FindingError(finding))

    def _deploy(self, remote: Remote, settings: HostSettings) -> None:
        """Plan and deploy one host, and record its outcome and which of its stacks switched."""
        from ..apply.host import converge
        from ..plan.host import plan_host
        from ..remote.connection import survey

        plan = plan_host(survey(remote, settings), settings)
        if remote.name in self.batches[0]:
            self.held_canaries |= {stack.name: remote.name for stack in plan.stacks if stack.held}
        else:
            self._refuse_untried(plan)
        self.plans.add(remote.name, plan)
        self.plans.flush()  # at once, since no host waits for another's plan
        if self.dry:
            self.outcomes[remote.name] = forecast(plan)
            return
        outcome = HostOutcome()
        try:
            with step("deploying", remote.name):
                outcome = converge(remote, plan)
        finally:
            self.switched.record(remote, plan, outcome)
        self.outcomes[remote.name] = outcome

    def _refuse_untried(self, plan: Plan) -> None:
        """Refuse a change that a canary has passed only because a rollback holds it."""
        for stack in plan.stacks:
            canary = self.held_canaries.get(stack.name)
            if canary and stack.action == "install":
                message = (
                    f"Stack {stack.name} was rolled back on the canary {canary}, so this change is "
                    "not in use there, and goes to no other host."
                )
                raise FindingError(error("rolled-back", message, f"{RETRY} Or use another canary."))


def _interrupted() -> HostOutcome:
    message = "The rollout was interrupted while this host was at work, so it may have switched."
    return HostOutcome(host_findings=(error("unreachable", message, "Run `ort-gpu status`."),))
