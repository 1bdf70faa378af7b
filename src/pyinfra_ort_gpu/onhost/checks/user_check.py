"""Runs the user's own command, `ort_check`, in a generation."""

import os
from typing import List

from ..agent import process
from ..agent.channel import finding
from ..agent.protocol import Fault
from .judge import OUT_OF_MEMORY
from .protocol import Checks

CHECKING = "_ORT_GPU_CHECKING"  # a variable that is set while `ort_check` runs


def run_user_check(generation: str, stack: str, checks: Checks, shared: bool) -> List[Fault]:
    """Run `ort_check` if there is one, and return a finding if it fails.

    `shared` says that other processes use the GPU. Running out of memory then means only "busy".
    """
    if not checks["command"]:
        return []
    launcher = os.path.join(generation, "bin", "ort-run")
    variables = {"ORT_GPU_STACK": stack, CHECKING: "1"}
    result = process.run_shell(checks["command"], checks["patience"], variables, [launcher])
    if result.status == 0:
        return []
    if shared and OUT_OF_MEMORY.search(result.output):
        message = "Other processes are using the GPU, so ort_check ran out of memory and "
        return [finding("gpu-busy", message + result.ending, "Try again when the GPU has room.")]
    remedy = "Fix the application or its requirements. The command runs in /, through bin/ort-run."
    if result.status is None:
        remedy = "Raise ort_verify_timeout, or shorten the check."
    return [finding("check-failed", "ort_check " + result.ending, remedy)]
