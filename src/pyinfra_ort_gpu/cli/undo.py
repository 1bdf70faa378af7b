"""What a rollout has switched, and the command that takes back just that."""

import glob
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..apply.outcome import HostOutcome
from ..model.findings import FindingError
from ..model.records import PASSED
from ..plan.choose.model import Plan
from ..plan.upkeep import switch_mark
from ..remote.connection import Remote, survey
from ..support.text import printable
from .fleet import Fleet, data_options


@dataclass
class Switched:
    marks: dict[str, dict[str, str]] = field(default_factory=dict)  # by host and stack
    exceptions: list[str] = field(default_factory=list)  # why a stack is not among them

    def note(self, remote: Remote, plan: Plan, outcome: HostOutcome) -> None:
        """Look at a host after its deploy, since a step that failed may have switched first."""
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
            self.exceptions.append(f"{remote.name} was lost, and may have switched: look at it.")
            return
        for name, generation in old.items():
            if not (now := prefix.stack(name)) or now.current == generation:
                continue
            if now.previous == generation and (mark := switch_mark(now)):
                self.marks.setdefault(remote.name, {})[name] = mark
            else:
                self.exceptions.append(
                    f"Stack {name} of {remote.name} cannot be taken back: it has not kept "
                    f"generation {generation}."
                )

    def advice(self, inventory: str, fleet: Fleet) -> Iterator[str]:
        """Yield the lines that end a halted rollout."""
        yield from map(printable, self.exceptions)
        if command := self.command(inventory, fleet):
            yield "To take back the stacks that this rollout switched, and no others:"
            yield f"  {command}"
        else:
            yield "There is no switch to take back."

    def command(self, inventory: str, fleet: Fleet) -> str | None:
        if not self.marks:
            return None
        words = ["pyinfra", "-y", inventory, "pyinfra_ort_gpu.deploys.rollback", *fleet.options]
        words += ["--parallel", str(fleet.parallel)] if fleet.parallel else []
        words += [word for host in sorted(self.marks) for word in ("--limit", glob.escape(host))]
        options = data_options(fleet.data | {"ort_undo": dict(sorted(self.marks.items()))})
        return f"{shlex.join(words)} {' '.join(options)}"
