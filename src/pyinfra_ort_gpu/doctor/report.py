"""The result of examining one host."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from ..model.findings import Finding, causes_first, has_error
from ..model.host import Host
from ..model.observed import CheckReport, RunningProcess
from ..model.stack import Spec
from ..model.statuses import Status, worst
from ..onhost.checks.protocol import Outcome
from ..onhost.doctor.protocol import Session
from .choice import Source
from .environment.case import Case


@dataclass(frozen=True)
class Examined:
    """The result for one Python environment."""

    python: str
    stack: str | None  # its name, if it is one of ours
    hardware: tuple[Finding, ...] = ()  # about the driver and the GPUs that it must serve
    own: tuple[Finding, ...] = ()  # about the environment itself
    case: Case | None = None  # None: the interpreter was not run
    answer: Outcome | None = None  # from the verification
    processes: list[RunningProcess] | None = None  # those of a stack, if they could be listed

    @property
    def check(self) -> CheckReport | None:
        """Where a stack's `ort_check` computed, if it ran."""
        return self.answer.get("check") if self.answer else None

    @property
    def status(self) -> Status:
        """The overall result, such as "verified" or "failed"."""
        if not self.answer or not self.case:
            return "failed"
        if has_error(self.own):
            errors = {finding.code for finding in self.own if has_error([finding])}
            return "busy" if errors == {"gpu-busy"} else "failed"
        if self.case.prelude:
            return "needs-preload"
        return "verified" if self.case.target.real else "staged"

    def to_json(self) -> dict[str, Any]:
        case = self.case
        build = case.build if case else None
        return {
            "python": self.python,
            "stack": self.stack,
            "status": self.status,
            "ort": str(build.version) if build else None,
            "cuda": str(build.cuda) if build else None,
            "cudnn": build.cudnn_major if build else None,
            "libraries": {
                name: found.file["real"] if found else None
                for name, found in (case.libraries if case else {}).items()
            },
            "runs": self.answer["runs"] if self.answer else [],
            "check": self.check,
            "processes": self.processes,
            "findings": [finding.to_json() for finding in self.own],
        }


@dataclass(frozen=True)
class Checked:
    """What was observed of the command of `--check`, in one environment."""

    python: str | None  # None: it ran with the login's own PATH
    gpu: bool
    summary: str
    sessions: tuple[Session, ...]
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "findings": [finding.to_json() for finding in self.findings]}


@dataclass(frozen=True)
class Proposal:
    """A stack that fits the host, in place of an environment that is broken."""

    spec: Spec
    settings: dict[str, object]
    command: str


@dataclass(frozen=True)
class PackageChange:
    """A package that `--fix` installs (no `old`), removes (no `new`) or replaces."""

    name: str
    old: str | None
    new: str | None
    size: int  # of the download


@dataclass(frozen=True)
class Fix:
    """The outcome of `--fix`.

    With the status "unfinished", the change may be partly in place. With "temporary", it is in
    place and passed, but the project's next step would undo it.
    """

    status: Literal["needless", "refused", "planned", "mended", "temporary", "undone", "unfinished"]
    changes: tuple[PackageChange, ...] = ()
    hooks: tuple[str, ...] = ()  # the packages that are told where their libraries are
    findings: tuple[Finding, ...] = ()  # why it was refused or undone, or why it may not last
    # What will be done, or was done, with the change of an earlier run that was interrupted.
    earlier: Literal["keep", "undo", "kept", "undone", "left"] | None = None
    project: str | None = None  # the folder of the uv project that is changed as well
    project_changes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "findings": [finding.to_json() for finding in self.findings]}


@dataclass(frozen=True)
class Report:
    """The result for one host."""

    environments: tuple[Examined, ...] = ()
    trouble: tuple[Finding, ...] = ()  # findings that belong to no single environment
    proposal: Proposal | None = None
    offer: str | None = None  # a command with `--fix`, where that may help
    fix: Fix | None = None
    source: Source = "named"  # how the environments were chosen
    checks: tuple[Checked, ...] = ()
    host: Host | None = None

    @property
    def host_findings(self) -> tuple[Finding, ...]:
        """The findings about the host, its driver and its GPUs, the root cause first."""
        return causes_first([*self.trouble, *(f for e in self.environments for f in e.hardware)])

    @property
    def findings(self) -> tuple[Finding, ...]:
        """All findings, about the host, its environments and `--check`, the root cause first."""
        own = [finding for each in self.environments for finding in each.own]
        observed = [finding for each in self.checks for finding in each.findings]
        return causes_first([*self.host_findings, *own, *observed])

    @property
    def status(self) -> str:
        if any(finding.code == "unreachable" for finding in self.trouble):
            return "unreachable"
        if has_error(self.host_findings) or any(has_error(each.findings) for each in self.checks):
            return "failed"
        if self.checks and not self.environments:
            return "verified" if self.checks[0].gpu else "unverified"
        return worst(each.status for each in self.environments)

    def to_json(self) -> dict[str, Any]:
        proposal = self.proposal
        return {
            "status": self.status,
            "findings": [finding.to_json() for finding in self.findings],
            "environments": [each.to_json() for each in self.environments],
            "chosen": self.source,
            **({"checks": [each.to_json() for each in self.checks]} if self.checks else {}),
            **({"fix": self.fix.to_json()} if self.fix else {}),
            "fitting_stack": proposal
            and {
                "summary": str(proposal.spec),
                "settings": proposal.settings,
                "command": proposal.command,
            },
        }
