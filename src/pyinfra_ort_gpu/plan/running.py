"""What is wrong with the programs that run from a stack, as `status` and doctor report it."""

from ..model.findings import Finding, warning
from ..model.stack import InstalledStack
from ..onhost.watch.processes import fallback_findings


def running_findings(installed: InstalledStack | None) -> list[Finding]:
    """Return an error for each program that fell back, and for each unit that is not serving."""
    if not installed:
        return []
    findings = [Finding(**found) for found in fallback_findings(installed.processes or [])]
    if installed.services and installed.service_findings is None:
        message = f"It is not known whether {', '.join(installed.services)} is running."
        findings.append(warning("unverified", message, "Run deploys/verify.py."))
    return [*findings, *(installed.service_findings or ())]
