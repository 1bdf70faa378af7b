"""Errors that a log gives only by number: CUDA's, and the Xids of the kernel module."""

from collections.abc import Mapping

from ..model import Lookup, Rule
from .common import DOCTOR, RUN_FAULTS
from .tables import RULES, named

# https://docs.nvidia.com/deploy/xid-errors/
_XIDS_OF_PROGRAMS = (13, 31, 43)
_XIDS_OF_HARDWARE = (48, 62, 64, 74, 95, 119, 120, 140)


def _xid(values: Mapping[str, str]) -> Rule | None:
    number = int(values["number"])
    if number == 79:
        return named("lost")
    if number in _XIDS_OF_HARDWARE:
        return Rule(
            code="driver-fault",
            message="The kernel logged Xid {number}, a fault in the GPU's memory, links or "
            "firmware.",
            remedy="Run `sudo nvidia-bug-report.sh`, then `sudo reboot`. Replace the GPU if it "
            "recurs.",
        )
    if number in _XIDS_OF_PROGRAMS:
        return Rule(
            code="inference-failed",
            severity="warning",
            message="The kernel logged Xid {number}: a program crashed on the GPU.",
            remedy=f"The line names the process. {DOCTOR} shows whether the stack is sound.",
            effect_of=RUN_FAULTS,
        )
    return None


XID = Lookup(("NVRM: Xid ({address}): {number}",), _xid)

_OTHER = Rule(
    code="inference-failed",
    message="A CUDA call failed with error {number}, which points to no one fault of the set-up.",
    remedy=f"Run {DOCTOR} to tell a fault of the stack from one of the program.",
    effect_of=(*RUN_FAULTS, "inference-failed"),
    weak=True,
)


def _by_number(values: Mapping[str, str]) -> Rule | None:
    number = int(values["number"])
    if number == 0:
        return None
    return next((rule for rule in RULES if number in rule.numbers), _OTHER)


BY_NUMBER = Lookup(
    (
        "CUDA failure {number}",
        "CUDA error {number}",
        "CUDA runtime error {number}",
        "CUDA driver error {number}",
        "CUDA initialization failure with error {number}",
        "cudaGetDeviceCount returned {number}",
        "cuInit returned {number}",
        "cuInit failed {number}",
        "cuInit failed with {number}",
        "cuInit failed with error {number}",
    ),
    _by_number,
)
