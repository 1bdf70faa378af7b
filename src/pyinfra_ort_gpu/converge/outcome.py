"""How a run left a stack, and a host."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..findings import Finding, causes_first, has_error
from ..stack import Spec

Status = Literal[
    "verified", "staged", "failed", "busy", "refused", "planned", "removed", "absent", "done"
]


@dataclass(frozen=True)
class StackOutcome:
    name: str
    status: Status  # of the generation that is current now
    spec: Spec | None = None
    current: str = ""  # the path of the `current` link, if there is one
    gpus: tuple[str, ...] = ()
    note: str = ""
    changed: bool = False
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class HostOutcome:
    stacks: tuple[StackOutcome, ...] = ()
    host_findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()  # what was changed outside the stacks

    @property
    def findings(self) -> tuple[Finding, ...]:
        return causes_first([*self.host_findings, *(f for s in self.stacks for f in s.findings)])

    @property
    def ok(self) -> bool:
        return not has_error(self.findings)

    @property
    def changed(self) -> bool:
        return bool(self.notes) or any(stack.changed for stack in self.stacks)
