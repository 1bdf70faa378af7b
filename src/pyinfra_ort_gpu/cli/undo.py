"""Tracks the stacks that a rollout has switched, and writes the command that rolls them back."""

import glob
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..apply.outcome import HostOutcome
from ..model.findings import FindingError
from ..model.records import PASSED
from ..plan.choose.model import Plan
from ..plan.upkeep import switch_id
from ..remote.connection import Remote, survey
from ..support.text import printable
from .fleet import FleetOptions, data_options


@dataclass
class SwitchedStacks:
    """The stacks that one rollout has switched to a new generation."""

    # By host and stack, the id by which `ort_undo` names the switch.
    switch_ids: dict[str, dict[str, str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # switches that cannot be rolled back

    def record(self, remote: Remote, plan: Plan, outcome: HostOutcome) -> None:
        """Survey a host after its deploy, and record which of its stacks have switched.

        The outcome alone does not say so, since a deploy can fail after the switch.
        """
        # A first install has nothing to return to, and a repair has changed no version.
        old = {
            stack.name: stack.installed.current
            for stack in plan.stacks
            if stack.action == "install" and stack.installed and stack.installed.current
        }
        for row in outcome.stacks:
            if row.status in PASSED and not row.changed and outcome.ok:
                old.pop(row.name, None)  # another run got there first
        if not old:
            return
        try:
            prefix = survey(remote, plan.settings).prefix
        except FindingError:
            self.problems.append(
                f"The connection to {remote.name} was lost, so its stacks may have switched. "
                "Check it with `ort-gpu status`."
            )
            return
        for name, generation in old.items():
            now = prefix.stack(name)
            if not now or now.current == generation:
                continue
            identifier = switch_id(now) if now.previous == generation else None
            if identifier:
                self.switch_ids.setdefault(remote.name, {})[name] = identifier
            else:
                self.problems.append(
                    f"Stack {name} of {remote.name} cannot be rolled back: it has not kept "
                    f"generation {generation}."
                )

    def advice(self, inventory: str, fleet: FleetOptions) -> Iterator[str]:
        """Yield the lines that tell the user how to roll back a rollout that has stopped."""
        yield from map(printable, self.problems)
        command = self.command(inventory, fleet)
        if command:
            yield "To roll back the stacks that this rollout switched, and no others:"
            yield f"  {command}"
        elif not self.problems:
            yield "No stack is left for you to roll back."

    def command(self, inventory: str, fleet: FleetOptions) -> str | None:
        """Return the shell command that rolls back just these stacks, or None if there are none."""
        if not self.switch_ids:
            return None
        words = ["pyinfra", "-y", inventory, "pyinfra_ort_gpu.deploys.rollback", *fleet.options]
        words += ["--parallel", str(fleet.parallel)] if fleet.parallel else []
        words += [
            word for host in sorted(self.switch_ids) for word in ("--limit", glob.escape(host))
        ]
        options = data_options(fleet.data | {"ort_undo": dict(sorted(self.switch_ids.items()))})
        return f"{shlex.join(words)} {' '.join(options)}"
