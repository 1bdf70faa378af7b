"""How a run left a stack, and a host."""

from dataclasses import dataclass

from ..model.findings import Finding, HostFindings
from ..model.observed import CheckReport, RunningProcess
from ..model.stack import Spec
from ..model.statuses import Status
from ..onhost.checks.protocol import GpuRun
from ..plan.choose.model import Plan, StackPlan


@dataclass(frozen=True)
class StackOutcome:
    """One stack's state after a run: a row of the summary, with its findings."""

    name: str
    status: Status  # of the generation that is current now
    spec: Spec | None = None
    current: str = ""  # the path of the `current` link, if there is one
    gpus: tuple[str, ...] = ()
    note: str = ""
    changed: bool = False
    findings: tuple[Finding, ...] = ()
    runs: tuple[GpuRun, ...] = ()
    check: CheckReport | None = None  # None: `ort_check` did not run
    processes: list[RunningProcess] | None = None  # None: they were not looked at


@dataclass(frozen=True)
class HostOutcome(HostFindings):
    """The outcomes of a host's stacks, and what concerns the host as a whole."""

    stacks: tuple[StackOutcome, ...] = ()
    host_findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()  # what was changed outside the stacks

    @property
    def changed(self) -> bool:
        """Whether the run changed anything on the host."""
        return bool(self.notes) or any(stack.changed for stack in self.stacks)


def refused(stack: StackPlan) -> StackOutcome:
    """Return the outcome of a stack whose plan was refused, and which stays as it was."""
    installed = stack.installed
    if not installed or not installed.manifest:
        return StackOutcome(stack.name, "refused", findings=stack.findings)
    current = f"{installed.folder}/current"
    return StackOutcome(
        stack.name,
        "refused",
        installed.manifest.spec,
        current,
        note="left as it was",
        findings=stack.findings,
    )


def forecast(plan: Plan) -> HostOutcome:
    """Return what the summary shows if the plan is never carried out."""
    stacks = tuple(
        refused(stack)
        if stack.action == "refuse"
        else StackOutcome(
            stack.name, "planned", stack.spec, note=stack.action, findings=stack.findings
        )
        for stack in plan.stacks
    )
    return HostOutcome(stacks, plan.host_findings)
