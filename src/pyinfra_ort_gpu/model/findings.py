"""A finding says what was found, what is needed and what to do. Every command reports in them."""

import errno
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

Severity = Literal["error", "warning", "info"]
# Tells apart findings that code must treat differently, so that no code depends on their wording.
Kind = Literal[
    "",
    "stack",  # its remedy applies only inside a stack, as do those of the next two
    "scattered",  # cuDNN's parts came from several folders
    "no-module",  # a Python module is not installed
    "hidden",  # CUDA_VISIBLE_DEVICES hides the GPU
    "compat",  # the forward-compatibility libcuda may be at fault
    "system",  # a library of the host's own is missing or corrupt
    "temporary",  # a download failed in a way that may go away, as with HTTP 503
    "check",  # it was seen in `ort_check`, and is no fault of the stack's own
    "memory",  # the compiler ran out of memory
    "lockout",  # packages were refused for the sake of sshd or sudo
]

# Every code, causes before their effects: a stub driver explains a CPU fallback, never the reverse.
CODES = (
    # Set-up
    "bad-setting",
    "unreachable",
    "timeout",
    "unsupported-os",
    "disk-full",
    "permission-denied",
    "controller-fault",
    "shared-prefix",
    "host-locked",
    "newer-format",
    "repo-conflict",
    "repo-untrusted",
    "package-failed",
    "download-failed",
    # Driver
    "secure-boot",
    "module-build-failed",
    "module-flavour",
    "driver-mismatch",
    "driver-not-loaded",
    "driver-stub",
    "compat-unsupported",
    "driver-too-old",
    "driver-fault",
    "fabric-manager",
    "gpu-permission",
    "gpu-lost",
    "gpu-busy",
    "gpu-unknown",
    "container-runtime",
    "no-gpu",
    "kernel-held",
    # Wheel
    "cpu-wheel-shadow",
    "cpu-build",
    "own-runtime",
    "glibc-too-old",
    "libstdcxx-too-old",
    "python-unavailable",
    "exec-stack",
    "numpy-abi",
    "api-mismatch",
    "wheel-defect",
    "jetpack-mismatch",
    "no-kernel-image",
    "ptx-too-new",
    # Libraries
    "cuda-unavailable",
    "cudnn-unsupported-gpu",
    "library-corrupt",
    "model-corrupt",
    "cudnn-incomplete",
    "library-missing",
    "cudnn-mixed",
    "library-stray",
    "cuda-older",
    "engine-cache",
    # Stack
    "build-failed",
    "no-wheel",
    "unresolvable",
    "requirement-adapted",
    "broken-install",
    "not-installed",
    "other-prefix",
    "other-settings",
    "drift",
    "added-by-hand",
    "unverified",
    "unwatched",
    "unmanaged",
    "lock-stale",
    "not-lasting",
    "old-generation",
    "hook-failed",
    "unhealthy",
    "rolled-back",
    "unfinished",
    "fleet-skew",
    # Result
    "wrong-result",
    "cpu-fallback",
    "inference-failed",
    "check-failed",
    "no-speedup",
    "cpu-affinity",
    "harmless",
    "unknown-error",
    "model-slower",
    "internal-error",
)
LOST = frozenset({"unreachable", "timeout"})  # after these, the host no longer answers
_SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    """One problem or note for the user: a code from `CODES`, a message, and what to do."""

    code: str
    severity: Severity
    message: str
    remedy: str  # either sentences, or a command that can be pasted
    kind: Kind = field(default="", compare=False)
    unbuildable: str = field(default="", compare=False)  # an index's package that does not build

    def __post_init__(self) -> None:
        if self.code not in CODES:
            raise ValueError(f"{self.code!r} is not in findings.CODES")

    def to_json(self) -> dict[str, str]:
        """Return the fields that reports and `--json` show."""
        return {name: getattr(self, name) for name in ("code", "severity", "message", "remedy")}


def error(code: str, message: str, remedy: str) -> Finding:
    """Make a finding that fails the host or the stack."""
    return Finding(code, "error", message, remedy)


def warning(code: str, message: str, remedy: str) -> Finding:
    """Make a finding that needs attention, but fails nothing."""
    return Finding(code, "warning", message, remedy)


def info(code: str, message: str, remedy: str) -> Finding:
    """Make a finding that only informs."""
    return Finding(code, "info", message, remedy)


def stored_findings(record: Mapping[str, Any]) -> tuple[Finding, ...]:
    """Return the findings in a stored verdict or attempt, or none if they cannot be read."""
    try:
        return tuple(Finding(**stored) for stored in record["findings"])
    except (KeyError, TypeError, ValueError):
        return ()


def newer_format(what: object, number: int) -> Finding:
    """Make the error for a stored file, named by `what`, whose format number is too new to read."""
    message = f"{what} has format {number}, which a newer pyinfra-ort-gpu wrote. It is left alone."
    return error("newer-format", message, "Upgrade pyinfra-ort-gpu on the controller.")


def findings_in(cause: Exception) -> tuple[Finding, ...]:
    """Turn any exception into findings, so that an error on one host does not stop the others."""
    if isinstance(cause, FindingError):
        return cause.findings
    if isinstance(cause, OSError):
        message = f"A step failed on the controller: {cause}."
        if cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space there. ORT_GPU_CACHE moves the cache."
            return (error("disk-full", message, remedy),)
        denied = cause.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        remedy = "Check the path and its permissions. ORT_GPU_CACHE moves the cache."
        return (error("permission-denied" if denied else "controller-fault", message, remedy),)
    if isinstance(cause, RecursionError):
        message = "A setting, or a file that one names, is nested too deeply to be read."
        return (error("bad-setting", message, "Check the inputs that have changed."),)
    place = traceback.extract_tb(cause.__traceback__)[-1]
    message = f"Unexpected error on the controller: {cause!r}, at {place.filename}:{place.lineno}."
    return (error("internal-error", message, "Please report it."),)


def has_error(findings: Iterable[Finding]) -> bool:
    """Say whether any of the findings has the severity "error"."""
    return any(finding.severity == "error" for finding in findings)


def causes_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Drop repeats, and put errors before warnings and root causes before their effects."""
    return tuple(
        sorted(
            dict.fromkeys(findings),
            key=lambda finding: (_SEVERITIES.index(finding.severity), CODES.index(finding.code)),
        )
    )


class _HasFindings(Protocol):
    @property
    def findings(self) -> tuple[Finding, ...]: ...


class HostFindings:
    """Joins a host's own findings with those of its stacks, in a plan, an outcome or a status."""

    host_findings: tuple[Finding, ...]
    stacks: tuple[_HasFindings, ...]

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of the host and of all its stacks, the most important first."""
        of_stacks = [finding for stack in self.stacks for finding in stack.findings]
        return causes_first([*self.host_findings, *of_stacks])

    @property
    def ok(self) -> bool:
        """Whether neither the host nor any of its stacks has an error."""
        return not has_error(self.findings)


class FindingError(Exception):
    """Stops work that cannot go on. Users get its findings, never a traceback."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = findings
