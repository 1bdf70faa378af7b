"""Decides whether an environment needs `--fix`, and whether `--fix` may change it."""

from collections.abc import Iterator
from dataclasses import replace

from ...model.findings import Finding, error, has_error
from ..checks.application import obstacles
from ..diagnosis import diagnose
from ..environment.case import Case
from ..environment.model import site_of
from ..report import Examined

# The findings whose cause may lie in the environment's packages, so that a repair may fix them.
_WORTH_A_REPAIR = {"cpu-wheel-shadow", "wheel-defect", "library-missing", "cudnn-mixed"}
_REPAIRABLE = _WORTH_A_REPAIR | {
    *("not-installed", "broken-install", "numpy-abi", "jetpack-mismatch", "exec-stack"),
    *("glibc-too-old", "libstdcxx-too-old", "driver-too-old", "no-kernel-image", "ptx-too-new"),
    *("library-corrupt", "cudnn-incomplete", "cudnn-unsupported-gpu"),
    *("wrong-result", "cpu-fallback", "inference-failed"),
}


def is_repairable(examined: Examined) -> bool:
    """Return whether `--fix` may help, and would agree to it, if need be with `--system`."""
    case = examined.case
    found = any(finding.code in _REPAIRABLE for finding in examined.own)
    return bool(case and found and not any(refusals(examined, case, system=True)))


def needs_repair(examined: Examined, case: Case) -> bool:
    """Return whether it has an error, or a problem that shows once LD_LIBRARY_PATH is unset."""
    findings = examined.own
    if not case.redeploy:
        findings += diagnose(replace(case, environment=case.environment.without_exports))
    return has_error(examined.own) or any(f.code in _WORTH_A_REPAIR for f in findings)


def refusals(examined: Examined, case: Case, system: bool) -> Iterator[Finding]:
    """Yield the reasons why `--fix` must not change this environment. `system` is the flag."""
    record = case.environment.record
    site = record["site"]
    ort = record["ort"]
    elsewhere = "name a virtual or conda environment with --python"
    if case.redeploy:
        yield refusal("It is a stack, which is never changed in place.", case.redeploy)
    elif record["kind"] == "system" and not system:
        remedy = f"In a container or a notebook, add --system. Otherwise {elsewhere}."
        yield refusal("It is a system Python, which --fix changes only on request.", remedy)
    elif "managed" in record["tools"] and not _may_break_system_packages(case):
        message = (
            f"The system's package manager owns this Python: see {record['tools']['managed']}."
        )
        remedy = f"In a container, export UV_BREAK_SYSTEM_PACKAGES=1. Otherwise {elsewhere}."
        yield refusal(message, remedy)
    elif site not in record["sites"] or not site.startswith(f"{record['prefix']}/"):
        message = f"It installs packages in {site}, which is outside it or not on its path."
        yield refusal(message, f"Deploy a stack, or {elsewhere}.")
    elif not record["writable"]:
        message = f"{case.host.user} cannot write to {site}."
        yield error("permission-denied", message, "Run this as the environment's owner.")
    else:
        ahead = record["sites"][: record["sites"].index(site)]
        outside = [f.code for f in examined.own if has_error([f]) and _is_outside(f)]
        outside += [finding.code for finding in obstacles(case)]
        outside += ["cpu-wheel-shadow"] if ort and site_of(ort) in ahead else []
        if outside:
            codes = ", ".join(sorted(set(outside)))
            message = f"Changing its ONNX Runtime or CUDA packages would not fix {codes}."
            yield refusal(message, "Apply the fix for that, above. Then run this again.")


def refusal(message: str, remedy: str) -> Finding:
    """Make the error with which `--fix` declines."""
    return error("unresolvable", message, remedy)


def _may_break_system_packages(case: Case) -> bool:
    """Say whether the login has told pip or uv to disregard an EXTERNALLY-MANAGED file."""
    variables = case.environment.record["variables"]
    values = (variables.get(f"{tool}_BREAK_SYSTEM_PACKAGES", "") for tool in ("PIP", "UV"))
    return any(value.lower() in ("1", "true", "yes", "on") for value in values)


def _is_outside(finding: Finding) -> bool:
    """Return whether a finding's cause lies outside the environment's packages."""
    return finding.code not in _REPAIRABLE or finding.kind == "hidden"
