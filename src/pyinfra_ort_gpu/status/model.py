"""What the status says of a stack, a host and a fleet."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from packaging.version import Version

from ..fleet.json_report import spec_json
from ..model.findings import LOST, Finding, HostFindings
from ..model.host import Gpu, Host
from ..model.observed import CheckReport, RunningProcess
from ..model.records import ModelReport
from ..model.release import Release
from ..model.stack import Spec, Verdict
from ..model.statuses import Status
from ..plan.skew import fleet_skew
from .history import HistoryEntry

HEALTH = ("unreachable", "error", "warning", "ok")  # the worst first


@dataclass(frozen=True)
class Upgrade:
    """The newer release that a stack could have."""

    spec: Spec | None = None  # what `ort_upgrade` would install, if its release is newer
    blockers: tuple[str, ...] = ()  # why not a still newer one


@dataclass(frozen=True)
class StackStatus:
    """What is installed in one stack, its last verdict, and what a deploy would do to it."""

    name: str
    status: Status
    managed: bool = True  # the settings name it
    spec: Spec | None = None
    generation: int | None = None
    verdict: Verdict | None = None
    changed: bool = False  # since the verdict
    rolled_back: bool = False
    drift: tuple[str, ...] = ()  # how it differs from what was built
    pending: str | None = None  # what the next deploy would do to it
    upgrade: Upgrade | None = None  # None: it cannot be told
    findings: tuple[Finding, ...] = ()
    release: Release | None = None  # the project's name, version and commit
    last_change: HistoryEntry | None = None  # its last switch or rollback
    processes: list[RunningProcess] | None = None  # None: they could not be listed

    @property
    def ort_version(self) -> Version | None:
        return self.spec.wheel.build.version if self.spec else None

    @property
    def models(self) -> tuple[ModelReport, ...]:
        return self.verdict.models if self.verdict else ()

    @property
    def check(self) -> CheckReport | None:
        """Where `ort_check` computed, as of the verdict."""
        return self.verdict.check if self.verdict else None

    def to_json(self) -> dict[str, Any]:
        verdict, upgrade = self.verdict, self.upgrade
        return {
            "name": self.name,
            "status": self.status,
            "managed": self.managed,
            **spec_json(self.spec),
            "generation": self.generation,
            "release": self.release and self.release.to_json(),
            "verdict": verdict
            and {"status": verdict.status, "at": verdict.at, "changed_since": self.changed},
            "models": list(self.models),
            "check": self.check,
            "processes": self.processes,
            "rolled_back": self.rolled_back,
            "drift": list(self.drift),
            "pending": self.pending,
            "last_change": self.last_change and self.last_change.to_json(),
            "upgrade": upgrade
            and {
                "to": upgrade.spec and spec_json(upgrade.spec),
                "blockers": list(upgrade.blockers),
            },
        }


@dataclass(frozen=True)
class HostStatus(HostFindings):
    """The status of one host and of its stacks."""

    name: str
    host: Host | None = None  # None: it was not surveyed
    stacks: tuple[StackStatus, ...] = ()
    host_findings: tuple[Finding, ...] = ()

    @cached_property
    def faults(self) -> tuple[Finding, ...]:
        """The errors and warnings, without the notes."""
        return tuple(finding for finding in self.findings if finding.severity != "info")

    @property
    def status(self) -> str:
        if any(finding.code in LOST for finding in self.faults):
            return "unreachable"
        return self.faults[0].severity if self.faults else "ok"

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The host's GPUs. Without a working driver, they are read from the PCI bus."""
        return (self.host.gpus or self.host.pci_gpus) if self.host else ()

    def to_json(self) -> dict[str, Any]:
        host = self.host
        return {
            "name": self.name,
            "status": self.status,
            "findings": [finding.to_json() for finding in self.findings],
            "os": host and host.os.id,
            "os_version": host and host.os.version,
            "arch": host and host.arch,
            "l4t": host and host.jetson and str(host.jetson.l4t),
            "driver": host and host.driver.version,
            "gpus": [
                {"name": gpu.name, "capability": gpu.capability and str(gpu.capability)}
                for gpu in self.gpus
            ],
            "prefix": host and host.prefix.path,
            "stacks": [stack.to_json() for stack in self.stacks],
        }


@dataclass(frozen=True)
class FleetStatus:
    """The status of all the hosts that were asked."""

    hosts: tuple[HostStatus, ...]

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings that belong to the fleet, and to no one host."""
        return fleet_skew(
            {h.name: {s.name: s.ort_version for s in h.stacks if s.ort_version} for h in self.hosts}
        )

    @property
    def ok(self) -> bool:
        return all(host.ok for host in self.hosts)

    @property
    def warns(self) -> bool:
        findings = (*self.findings, *(finding for host in self.hosts for finding in host.findings))
        return any(finding.severity == "warning" for finding in findings)

    @property
    def counts(self) -> dict[str, int]:
        """The number of hosts with each status in `HEALTH`."""
        return {health: sum(host.status == health for host in self.hosts) for health in HEALTH}

    def to_json(self) -> dict[str, Any]:
        return {
            "hosts": [host.to_json() for host in self.hosts],
            "findings": [finding.to_json() for finding in self.findings],
        }
