"""Words remedies for a project on this machine, which has verbs in place of deploy files."""

from dataclasses import replace
from typing import Any, TypeVar

from ..model.findings import Finding, FindingError, HostFindings

T = TypeVar("T")
_VERBS = {
    "deploys/ort_gpu.py": "`ort-gpu deploy`",
    "deploys/verify.py": "`ort-gpu verify`",
    "deploys/rollback.py": "`ort-gpu rollback`",
    "deploys/remove.py": "`ort-gpu remove`",
    "INVENTORY deploys/driver.py": "--sudo @local pyinfra_ort_gpu.deploys.driver",
    " INVENTORY`": "`",
    "into the inventory": "into [tool.ort-gpu]",
    "the inventory's": "the project's",
}


def for_project(result: T) -> T:
    """Reword the findings of an error, or of a host's plan, outcome or status."""
    reworded: Any = result
    if isinstance(result, FindingError):
        reworded = FindingError(*map(_reworded, result.findings))
    elif isinstance(result, HostFindings):
        stacks = tuple(
            replace(stack, findings=tuple(map(_reworded, stack.findings)))
            for stack in reworded.stacks
        )
        findings = tuple(map(_reworded, reworded.host_findings))
        reworded = replace(reworded, stacks=stacks, host_findings=findings)
    same_type: T = reworded
    return same_type


def _reworded(finding: Finding) -> Finding:
    remedy = finding.remedy
    for in_fleet, in_project in _VERBS.items():
        remedy = remedy.replace(in_fleet, in_project)
    return replace(finding, remedy=remedy)
