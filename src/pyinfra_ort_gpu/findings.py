"""A finding says what was found, what is needed and what to do. Every command reports in them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]

# Every code, causes before their effects: a stub driver explains a CPU fallback, never the reverse.
CODES = (
    # Set-up
    "bad-setting",
    "unreachable",
    "timeout",
    "unsupported-os",
    "disk-full",
    "permission-denied",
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
    "no-gpu",
    # Wheel
    "cpu-wheel-shadow",
    "glibc-too-old",
    "libstdcxx-too-old",
    "python-unavailable",
    "exec-stack",
    "numpy-abi",
    "wheel-defect",
    "jetpack-mismatch",
    "no-kernel-image",
    "ptx-too-new",
    # Libraries
    "cuda-unavailable",
    "cudnn-unsupported-gpu",
    "cudnn-incomplete",
    "library-missing",
    "cudnn-mixed",
    "library-stray",
    "cuda-older",
    # Stack
    "build-failed",
    "no-wheel",
    "unresolvable",
    "broken-install",
    "not-installed",
    "other-prefix",
    "drift",
    "added-by-hand",
    "unverified",
    "unmanaged",
    "lock-stale",
    "rolled-back",
    "old-generation",
    "hook-failed",
    "fleet-skew",
    # Result
    "wrong-result",
    "cpu-fallback",
    "inference-failed",
    "internal-error",
)
_SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    remedy: str

    def __post_init__(self) -> None:
        if self.code not in CODES:
            raise ValueError(f"{self.code!r} is not in findings.CODES")

    def to_json(self) -> dict[str, str]:
        return asdict(self)


def error(code: str, message: str, remedy: str) -> Finding:
    return Finding(code, "error", message, remedy)


def warning(code: str, message: str, remedy: str) -> Finding:
    return Finding(code, "warning", message, remedy)


def info(code: str, message: str, remedy: str) -> Finding:
    return Finding(code, "info", message, remedy)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def causes_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings without repeats: errors before warnings, and root causes before effects."""
    return tuple(
        sorted(
            dict.fromkeys(findings),
            key=lambda finding: (_SEVERITIES.index(finding.severity), CODES.index(finding.code)),
        )
    )


class FindingError(Exception):
    """Work that cannot go on. Users get its findings, never a traceback."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = findings
