"""Combines the checks of an environment's files with its verification: one finding per cause."""

from collections.abc import Iterator
from dataclasses import replace

from ..apply.checks.verdict import findings_of
from ..model.findings import CODES, Finding, causes_first, has_error
from ..onhost.checks.protocol import Outcome, Subject
from .checks.application import check_application
from .checks.cudnn import check_cudnn
from .checks.libraries import check_libraries
from .checks.packages import check_installation, check_numpy, ort_distributions
from .checks.remedies import REPAIR, pip
from .checks.system import check_cxx, check_driver_library, check_fit, check_jetson
from .environment.case import Case
from .environment.model import folder_of
from .repair.commands import repair_command

# CUDA also calls the driver too old when its own libraries are the wrong ones.
_DRIVER = {*CODES[CODES.index("secure-boot") : CODES.index("no-gpu")]} - {"driver-too-old"}
_RESULTS = ("library-corrupt", "wrong-result", "cpu-fallback", "inference-failed", "timeout")


def subject_of(case: Case) -> Subject:
    """Tell the verification what to expect of an environment that has no manifest."""
    needs = []
    for name in case.build.libraries if case.build else ():
        found = case.libraries.get(name)
        # The probe loads it from Python, where the RPATH or RUNPATH of ORT's files does not apply.
        needs.append(found.file["real"] if found and found.route in ("rpath", "runpath") else name)
    return {
        "needs": needs,
        "libraries": {},
        "cuda_major": case.build.cuda.major if case.build else None,
        "c_api": False,
        "tensorrt": False,
        "torch": any(
            n.distribution.name == "torch" and n.distribution.record["code"]
            for n in case.cuda_packages
        ),
    }


def diagnose(case: Case, answer: Outcome | None = None) -> tuple[Finding, ...]:
    """Return an environment's findings, the root cause first, each with its remedy.

    `answer` is the outcome of the verification, if that has run.
    """
    observed = findings_of(answer, bool(case.redeploy)) if answer else []
    causes = list(_from_files(case, any(f.code == "driver-stub" for f in observed)))
    some_gpu_ran = bool(answer and any(run["errors"] for run in answer["runs"]))
    effects = [
        _reworded(case, finding, causes, some_gpu_ran)
        for finding in observed
        # One of our stacks fails here whenever it would fail deploys/verify.py.
        if (case.redeploy and not has_error(causes))
        or (_adds_to(causes, finding) and not _harmless_mixture(case, finding, answer))
    ]
    findings = causes_first([*causes, *effects])
    command = repair_command(case) if any(f.remedy == REPAIR for f in findings) else ""
    return tuple(replace(f, remedy=command) if f.remedy == REPAIR else f for f in findings)


def _from_files(case: Case, said_stub: bool) -> Iterator[Finding]:
    """Run every check that needs only the environment's files."""
    installation = list(check_installation(case))
    yield from installation
    yield from check_application(case)
    if has_error(installation) or not case.build:
        return
    yield from check_driver_library(case, said_stub)
    for check in (check_numpy, check_cxx, check_fit, check_cudnn):
        yield from check(case)
    jetson = list(check_jetson(case))
    yield from jetson or check_libraries(case)


def _adds_to(causes: list[Finding], finding: Finding) -> bool:
    """Return whether a finding of the verification says more than these known causes do."""
    errors = {cause.code for cause in causes if cause.severity == "error"}
    if finding.kind == "compat" and any(c.code == "compat-unsupported" for c in causes):
        return False
    return not errors or (finding.code in (*_DRIVER, *_RESULTS) and finding.code not in errors)


def _harmless_mixture(case: Case, finding: Finding, answer: Outcome | None) -> bool:
    """Say whether cuDNN came from several folders that all hold the same release."""
    if case.redeploy or not answer or finding.kind != "scattered":
        return False
    foreseen = {folder_of(f.file) for name, f in case.libraries.items() if f and "libcudnn" in name}
    loaded = (path for run in answer["runs"] for path in run["loaded"] if "/libcudnn" in path)
    return {path.rpartition("/")[0] for path in loaded} <= foreseen


def _reworded(case: Case, finding: Finding, causes: list[Finding], some_gpu_ran: bool) -> Finding:
    """Replace the remedy of a finding of the verification by one that suits this environment."""
    if finding.kind == "hidden":
        # To hide some of the GPUs is what the variable is for.
        severity = "info" if some_gpu_ran and not case.redeploy else finding.severity
        return replace(finding, severity=severity, remedy="unset CUDA_VISIBLE_DEVICES")
    if finding.code == "library-corrupt" and case.redeploy:  # a deploy compares no hashes itself
        then = case.redeploy if finding.kind == "stack" else finding.remedy
        return replace(finding, remedy=f"Run deploys/verify.py, which records this. Then: {then}")
    if finding.kind not in ("stack", "scattered", "no-module"):
        return finding
    if has_error(causes) or finding.code == "cpu-fallback":
        return replace(finding, remedy="Fix the causes above, then run this again.")
    if case.redeploy:
        stray = finding.code == "library-stray" and case.environment.record["variables"].get(
            "LD_PRELOAD"
        )
        return replace(finding, remedy="unset LD_PRELOAD" if stray else case.redeploy)
    installed = ort_distributions(case)
    if finding.kind == "no-module" and installed:  # installing it again brings what it requires
        pin = f"{installed[0].name}=={installed[0].version}"
        return replace(finding, remedy=pip(case, (), [pin]))
    return replace(finding, remedy="No repair in place is known. Deploy a stack instead.")
