"""Runs the user's own command, `ort_check`, in a generation, and observes where it computes."""

import os
from typing import List, Sequence, Tuple

from ...model.observed import CheckReport
from ..agent import process
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from . import account
from .judge import OUT_OF_MEMORY
from .observer import Observer
from .protocol import Checks
from .verdict import errors_in

CHECKING = "_ORT_GPU_CHECKING"  # a variable that is set while `ort_check` runs


def run_user_check(
    generation: str, stack: str, checks: Checks, shared: bool, as_user: Sequence[str] = ()
) -> Tuple[CheckReport, List[FindingRecord]]:
    """Run `ort_check`. Return where it computed, and its findings. Any error means that it failed.

    `shared` says that other processes use the GPU. Running out of memory then means only "busy".
    `as_user` starts a command line that runs as the application's account.
    """
    assert checks["command"]
    launcher = [*as_user, os.path.join(generation, "bin", "ort-run")]
    variables = {"ORT_GPU_STACK": stack, CHECKING: "1"}
    if not checks["gpus"]:
        variables["ORT_GPU_STRICT"] = "0"  # a staged stack has only the CPU
    with Observer() as observer:
        variables.update(observer.variables)
        result = process.run_shell(checks["command"], checks["patience"], variables, launcher)

    # A command that failed may have stopped before its work on the GPU.
    gpu_expected = result.status == 0 and not checks.get("cpu_allowed")
    report, seen = account.judge(observer.observation, result.output, "ort_check", gpu_expected)
    findings: List[FindingRecord] = []
    if checks["gpus"]:
        findings += [{**found, "kind": "check"} for found in seen]
    if result.status != 0:
        findings.append(_failure(result))

    errors = [found["message"] for found in errors_in(findings)]
    if shared and errors and OUT_OF_MEMORY.search("\n".join([result.output, *errors])):
        message = "Other processes are using the GPU, so ort_check ran out of memory and "
        busy = finding("gpu-busy", message + result.ending, "Try again when the GPU has room.")
        return report, [busy]
    return report, findings


def _failure(result: process.Result) -> FindingRecord:
    remedy = "Fix the application or its requirements. On a fleet's hosts, the check runs in /."
    if result.status is None:
        remedy = "Raise ort_verify_timeout, or shorten the check."
    return finding("check-failed", "ort_check " + result.ending, remedy)
