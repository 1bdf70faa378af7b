"""Verifies a generation or any other Python environment. Start here to follow the checks."""

import contextlib
import os
import time
from typing import TYPE_CHECKING, Callable, List, Optional, Sequence, Tuple

from ...model.records import PASSED, ManifestRecord
from ..agent import files
from ..agent.channel import TaskError, describe
from ..agent.protocol import FindingRecord
from ..service.units import NotSetUpError
from ..stack.generations import site_packages
from . import integrity, startup, verdict
from .as_user import prepare_user
from .judge import check_files, judge
from .launch import run_probes
from .protocol import Checks, Outcome, Subject, Verification
from .user_check import run_user_check

if TYPE_CHECKING:
    from ...model.statuses import Status

_OWN_MEMORY = 1 << 30  # bytes; a probe that has only opened a GPU takes less of it


def verify_python(python: Sequence[str], checks: Checks, subject: Subject) -> Outcome:
    """Check ONNX Runtime on each GPU, in the interpreter that the command `python` starts."""
    job: Verification = {**checks, **subject}
    every_run = run_probes(python, job)
    runs = every_run
    if job.get("visible_only") and "CUDA_VISIBLE_DEVICES" in os.environ:
        hidden = [run.gpu for run in every_run if run.seen("driver").get("hidden")]
        runs = [run for run in every_run if run.gpu not in hidden] or every_run
    findings = check_files(job["libraries"])
    for run in runs:
        findings += judge(run, job)
    return Outcome(
        status=_status(findings, checks),
        findings=findings,
        log="\n".join(run.log for run in runs)[-20000:] if findings else "",
        runs=[run.report() for run in runs],
        partial=len(runs) < len(every_run),
        shared=any(run.seen("driver").get("used", 0) > _OWN_MEMORY for run in runs),
    )


def verify_generation(
    generation: str,
    checks: Checks,
    fault: Optional[FindingRecord] = None,
    after_recording: Optional[Callable[[str, ManifestRecord, Checks, bool], None]] = None,
) -> Outcome:
    """Verify the generation in this folder, and record the verdict if `checks` has a fingerprint.

    `fault` is a known problem of the host's, which fails the generation without running it.
    `after_recording` gets the folder, the manifest, the checks, and whether they passed. It is
    not called for a generation that is too damaged or too unsafe to run.
    """
    started = time.monotonic()
    # A file that was found corrupt stays a failure until its content is right again.
    corrupt: List[str] = verdict.last_verdict(generation).get("corrupt", [])
    manifest: ManifestRecord = files.read_json(os.path.join(generation, "manifest.json"))
    try:
        obstacle = integrity.reason_not_to_run(generation, manifest)
        if obstacle or fault:
            outcome = failed(*filter(None, [obstacle, fault]))
        else:
            outcome, corrupt = _examine(generation, manifest, checks, corrupt)
    except NotSetUpError as error:
        obstacle = error.finding
        outcome = failed(obstacle)
    except TaskError:  # it was told to stop, which says nothing about the stack
        raise
    except Exception as error:  # an unreadable disk must not leave the last pass valid
        failure = describe(error)
        obstacle = failure["finding"]
        outcome = {**failed(obstacle), "log": failure["log"]}
    outcome["seconds"] = round(time.monotonic() - started, 3)

    if checks["circumstances"]:
        with contextlib.suppress(OSError):  # anyone may verify; only the owner can write
            verdict.record(generation, checks, outcome, corrupt)
            if after_recording and not obstacle:
                after_recording(generation, manifest, checks, outcome["status"] in PASSED)
    return outcome


def failed(*findings: FindingRecord) -> Outcome:
    """Return the outcome of a verification that failed before any probe ran."""
    return {"status": "failed", "findings": list(findings), "log": "", "runs": []}


def _examine(
    generation: str, manifest: ManifestRecord, checks: Checks, corrupt: List[str]
) -> Tuple[Outcome, List[str]]:
    """Run the checks and compare hashes. Return the outcome, and the files that are corrupt now.

    `corrupt` lists the files that the last verification found corrupt.
    """
    outcome = _run_checks(generation, manifest, checks)
    # Hashing takes seconds, which is worth it when a check has failed.
    hash_all = checks["content"] or _status(outcome["findings"], checks) == "failed"
    if hash_all or corrupt:
        corrupt = integrity.corrupt_files(
            generation, manifest, checks, None if hash_all else corrupt
        )

    codes_before = verdict.codes_of(verdict.last_verdict(generation))
    if checks["models"] and (hash_all or "model-corrupt" in codes_before):
        damaged = integrity.damaged_models(checks["models"])
        if damaged:
            # A damaged model does not load, which the probe took for a mistake in `ort_model`.
            others = [found for found in outcome["findings"] if found["code"] != "bad-setting"]
            outcome["findings"] = damaged + others
            outcome["log"] = ""
    if corrupt:
        outcome["log"] = ""  # the cause is known, and guesses from the log would mislead
    outcome["findings"] += integrity.corruption_findings(corrupt)
    outcome["findings"] += integrity.access_warnings(generation, manifest)
    outcome["status"] = _status(outcome["findings"], checks)
    return outcome, corrupt


def _run_checks(generation: str, manifest: ManifestRecord, checks: Checks) -> Outcome:
    """Check ONNX Runtime, and if that works, the application."""
    subject = Subject(
        libraries=manifest["libraries"],
        needs=manifest["needs"],
        cuda_major=int(manifest["cuda"]["version"].partition(".")[0]),
        c_api=bool(manifest.get("c_api")),
        tensorrt=bool(manifest.get("tensorrt")),
        torch=any(package["name"] == "torch" for package in manifest["packages"]),
    )
    user = prepare_user(generation, manifest, checks)
    # -I keeps out PYTHONPATH and the user's own packages, which are not the stack's.
    python = [*user.launcher, os.path.join(generation, "bin", "python"), "-I"]
    if not checks["circumstances"]:  # a run that records nothing writes no bytecode either
        python.append("-B")
    outcome = verify_python(python, {**checks, "models": user.models}, subject)
    outcome["findings"] += user.findings
    if outcome["status"] not in PASSED:
        return outcome

    _add_missing_hooks(generation, checks)
    of_check: List[FindingRecord] = []
    if checks["command"]:
        shared = outcome.get("shared", False)
        outcome["check"], of_check = run_user_check(
            generation, manifest["stack"], checks, shared, user.launcher
        )
    crashed = any(found["code"] == "check-failed" for found in of_check)
    # A check that passes knows better than we do which packages the application imports.
    if manifest["application"] and (crashed or not checks["command"]):
        from .linkage import check_linkage

        libs = os.path.join(generation, "libs")
        outcome["findings"] += check_linkage(python, site_packages(generation), libs, checks)
    outcome["findings"] += of_check
    return outcome


def _add_missing_hooks(generation: str, checks: Checks) -> None:
    """Let the sessions of a generation of release 0.1 be observed, also under `python -I`.

    Only a deploy adds the files. They do nothing in a program that has not asked for them.
    """
    site = site_packages(generation)
    if "standing" in checks and not startup.has_hooks(site):
        with contextlib.suppress(OSError):  # anyone may verify; only the owner can write
            startup.add_hooks(site, strict=False)


def _status(findings: List[FindingRecord], checks: Checks) -> "Status":
    codes = {found["code"] for found in verdict.errors_in(findings)}
    if not codes:
        return "verified" if checks["gpus"] else "staged"
    return "busy" if codes == {"gpu-busy"} else "failed"
