"""The verification: one probe for each GPU, each in a process of its own, with a time limit."""

import contextlib
import os
import threading
import time
from typing import TYPE_CHECKING, Any, Iterator, List, Mapping, Optional, Sequence, Set, Tuple

from ...model.records import PASSED, Json, ManifestRecord, ModelReport, VerdictRecord
from ..agent import files, process
from ..agent.channel import TaskError, describe, finding
from ..agent.protocol import Fault
from ..stack.generations import made_elsewhere, site_packages
from ..watch.program import equip
from . import protocol
from .judge import OUT_OF_MEMORY, Run, check_files, judge
from .protocol import Checks, GpuRecord, GpuRun, Outcome, Subject, Verification

if TYPE_CHECKING:
    from ...model.statuses import Status

CHECKING = "_ORT_GPU_CHECKING"  # a variable that is set while `ort_check` runs
_OWN_MEMORY = 1 << 30  # bytes; a probe that has only opened a GPU takes less of it
_MOST_NAMED = 8  # corrupt files in one finding
_REPAIR = "deploys/ort_gpu.py repairs it, in a new generation."


def verify_python(python: Sequence[str], checks: Checks, subject: Subject) -> Outcome:
    """Verify the interpreter that the command `python` starts."""
    job: Verification = {**checks, **subject}
    runs: List[Run] = []
    running: Set[int] = set()
    gpus: List[Optional[GpuRecord]] = [*job["gpus"]] or [None]
    tasks = [protocol.OBSERVE, *([protocol.OBSERVE_C_API] if job["c_api"] else [])]

    def probe(gpu: Optional[GpuRecord]) -> None:
        environment = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        # One that is already set stays, since it would hide the GPU from the application too.
        if gpu and gpu["instance"] and "CUDA_VISIBLE_DEVICES" not in os.environ:
            environment["CUDA_VISIBLE_DEVICES"] = gpu["instance"]
        request: protocol.ProbeRequest = {**job, "gpu": gpu}
        for task in tasks:  # one after the other, since a GPU may admit only one process
            events, result = process.run_task(
                python, task, request, job["patience"], environment, running
            )
            runs.append(Run(gpu, events, result.status, result.output))

    threads = [threading.Thread(target=probe, args=[gpu], daemon=True) for gpu in gpus]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        for group in list(running):
            process.kill(group)
    if len(runs) != len(gpus) * len(tasks):
        raise RuntimeError("a probe could not be started")
    runs.sort(key=lambda run: run.gpu["index"] if run.gpu else 0)
    hidden = [run.gpu for run in runs if run.seen("driver").get("hidden")]
    seen = [run for run in runs if run.gpu not in hidden]
    if job.get("visible_only") and "CUDA_VISIBLE_DEVICES" in os.environ:
        runs = seen or runs
    findings = check_files(job["libraries"]) + [found for run in runs for found in judge(run, job)]
    log = "\n".join(run.log for run in runs)[-20000:] if findings else ""
    return Outcome(
        status=_status(findings, checks),
        findings=findings,
        log=log,
        runs=list(map(_report, runs)),
        partial=len(runs) < len(gpus) * len(tasks),
        shared=any(run.seen("driver").get("used", 0) > _OWN_MEMORY for run in runs),
    )


def verify_generation(generation: str, checks: Checks, fault: Optional[Fault] = None) -> Outcome:
    """Verify a generation against its manifest, and record the verdict in it if that is asked.

    A `fault` of the host's fails it without a try.
    """
    started = time.monotonic()
    # A file that was found corrupt stays a failure until its content is right again.
    corrupt: List[str] = last_verdict(generation).get("corrupt", [])
    manifest: ManifestRecord = files.read_json(os.path.join(generation, "manifest.json"))
    try:
        obstacle = _obstacle(generation, manifest)
        if obstacle or fault:
            outcome = failed(*filter(None, [obstacle, fault]))
        else:
            outcome, corrupt = _examine(generation, manifest, checks, corrupt)
    except TaskError:  # it was told to stop, which says nothing of the stack
        raise
    except Exception as error:  # or the last pass would stand, though the disk cannot be read
        obstacle = describe(error)["finding"]
        outcome = {**failed(obstacle), "log": describe(error)["log"]}
    outcome["seconds"] = round(time.monotonic() - started, 3)

    if checks["circumstances"]:
        with contextlib.suppress(OSError):  # anyone may verify; only the owner can write
            _record(generation, checks, outcome, corrupt)
            if "standing" in checks and not obstacle:
                equip(generation, manifest, checks, outcome["status"] in PASSED)
    return outcome


def _examine(
    generation: str, manifest: ManifestRecord, checks: Checks, corrupt: List[str]
) -> Tuple[Outcome, List[str]]:
    """Run the checks and compare hashes. Return also the files that are `corrupt` now."""
    outcome = _run_checks(generation, manifest, checks)
    # Hashing takes seconds, which is worth it when a check has failed.
    every = checks["content"] or _status(outcome["findings"], checks) == "failed"
    if every or corrupt:
        from ..stack import content

        only, record = None if every else corrupt, bool(checks["circumstances"])
        corrupt = content.corrupt(generation, site_packages(generation), manifest, only, record)
    found_before = [found["code"] for found in last_verdict(generation).get("findings", [])]
    if checks["models"] and (every or "model-corrupt" in found_before):
        _examine_models(checks, outcome)
    if corrupt:
        outcome["log"] = ""  # the cause is known, and guesses from the log would mislead
    outcome["findings"] += [*_corruption(corrupt), *_closed(generation, manifest)]
    outcome["status"] = _status(outcome["findings"], checks)
    return outcome, corrupt


def _examine_models(checks: Checks, outcome: Outcome) -> None:
    """Add a finding for each model whose files have changed since the controller sent them."""
    from ..stack.content import find_damaged
    from ..stack.model_files import paths_of

    faults = []
    for model in checks["models"]:
        damaged = find_damaged(paths_of(model))
        if damaged:
            message = "The host's copy of {} is damaged: {} is missing or differs from its hash."
            remedy = "deploys/ort_gpu.py sends it again."
            faults.append(
                finding("model-corrupt", message.format(model["name"], damaged[0]), remedy)
            )
    if faults:
        # A model that does not load was taken for a mistake in `ort_model`.
        others = [found for found in outcome["findings"] if found["code"] != "bad-setting"]
        outcome["findings"] = faults + others
        outcome["log"] = ""


def last_verdict(generation: str) -> Json:
    """Return a generation's `VerdictRecord`, which is empty if it has none."""
    return files.read_record(os.path.join(generation, "verdict.json"))


def check_has_failed(verdict: Json) -> bool:
    codes = [found["code"] for found in verdict.get("findings", [])]
    return "check-failed" in codes or bool(verdict.get("check_failed"))


def as_verdict(outcome: Outcome, circumstances: str, corrupt: List[str]) -> VerdictRecord:
    return VerdictRecord(
        status=outcome["status"],
        circumstances=circumstances,
        at=now(),
        seconds=outcome["seconds"],
        findings=list(map(brief, outcome["findings"])),
        models=[report for run in outcome["runs"][:1] for report in run["models"]],
        corrupt=corrupt,
    )


def _record(generation: str, checks: Checks, outcome: Outcome, corrupt: List[str]) -> None:
    """Write a verdict down. The main job, which skips the content, does so only if it is news."""
    path, last = os.path.join(generation, "verdict.json"), last_verdict(generation)
    verdict = as_verdict(outcome, checks["circumstances"], corrupt)
    if outcome["status"] == "failed" and check_has_failed(last):
        verdict["check_failed"] = True  # this failure may have kept the check from running
    whole = not (checks["partial"] or outcome.get("partial"))
    if outcome["status"] == "busy":
        if last and checks["content"]:
            files.write_json(path, {**last, "busy_at": verdict["at"]})
    elif (whole or outcome["status"] == "failed") and (
        checks["content"] or _gist(last) != _gist(verdict)
    ):
        files.write_json(path, verdict)


def is_sound(generation: str, checks: Checks) -> bool:
    """Say whether a generation works. The user's checks may be meant for another one."""
    own: Checks = {**checks, "models": [], "command": None, "content": True, "circumstances": ""}
    return verify_generation(generation, own)["status"] != "failed"


def _obstacle(generation: str, manifest: Optional[ManifestRecord]) -> Optional[Fault]:
    """Find a reason not to run the generation at all."""
    if not isinstance(manifest, dict) or not {"libraries", "needs", "python"} <= set(manifest):
        return finding("broken-install", generation + "/manifest.json is damaged.", _REPAIR)
    if made_elsewhere(generation):
        message = "{} was copied or moved here, and works only where it was made."
        return finding("broken-install", message.format(generation), _REPAIR)
    unsafe = files.unsafe_within(generation)
    for path in (generation, manifest["python"]["path"], *manifest["libraries"].values()):
        unsafe = unsafe or files.unsafe_above(path)
    if not unsafe:
        return None
    message = "Another user can change {}, so root does not run this stack.".format(unsafe)
    remedy = "Give it back to root: chown -R root: and chmod -R go-w."
    return finding("permission-denied", message, remedy)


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
    # -I keeps out PYTHONPATH and the user's own packages, which are not the stack's.
    python = [os.path.join(generation, "bin", "python"), "-I"]
    python += [] if checks["circumstances"] else ["-B"]
    outcome = verify_python(python, checks, subject)
    if outcome["status"] not in PASSED:
        return outcome
    failure = _run_command(generation, manifest, checks, outcome.get("shared", False))
    # A check that passes knows better than we do which packages the application imports.
    if manifest["application"] and (failure or not checks["command"]):
        from .linkage import check_linkage

        site, libs = site_packages(generation), os.path.join(generation, "libs")
        outcome["findings"] += check_linkage(python, site, libs, checks)
    outcome["findings"] += failure
    return outcome


def _run_command(
    generation: str, manifest: ManifestRecord, checks: Checks, shared: bool
) -> List[Fault]:
    if not checks["command"]:
        return []
    launcher = os.path.join(generation, "bin", "ort-run")
    variables = {"ORT_GPU_STACK": manifest["stack"], CHECKING: "1"}
    result = process.run_shell(checks["command"], checks["patience"], variables, [launcher])
    if result.status == 0:
        return []
    if shared and OUT_OF_MEMORY.search(result.output):
        message = "Beside the GPU's other work, ort_check ran out of memory and " + result.ending
        return [finding("gpu-busy", message, "Try again when the GPU has room.")]
    remedy = "Mend the application or its requirements. The command runs in /, through bin/ort-run."
    if result.status is None:
        remedy = "Raise ort_verify_timeout, or shorten the check."
    return [finding("check-failed", "ort_check " + result.ending, remedy)]


def _corruption(corrupt: List[str]) -> Iterator[Fault]:
    own = [path.rpartition("site-packages/")[2] for path in corrupt if not os.path.isabs(path)]
    if len(own) > _MOST_NAMED:
        own[_MOST_NAMED:] = ["and {} more".format(len(own) - _MOST_NAMED)]
    others = list(filter(os.path.isabs, corrupt))
    message = "The content of {} differs from its hash."
    if own:
        yield finding("library-corrupt", message.format(", ".join(own)), _REPAIR, kind="stack")
    if others:
        remedy = (
            "Reinstall the package that holds it. With ort_cuda_source=packages or jetpack, "
            "the next run of deploys/ort_gpu.py does that."
        )
        yield finding("library-corrupt", message.format(", ".join(others)), remedy, kind="system")


def _closed(generation: str, manifest: ManifestRecord) -> Iterator[Fault]:
    """Warn if only root could use a stack that root owns."""
    paths = (generation, manifest["python"]["path"], *manifest["libraries"].values())
    closed = next(filter(None, map(files.closed_to_others, paths)), None)
    if closed and os.stat(generation).st_uid == 0:
        message = "Only root can run this stack, since {} is closed to other users.".format(closed)
        remedy = "Open it with chmod o+rX, or move ort_python or ort_prefix out of it."
        yield finding("permission-denied", message, remedy, "warning")


def _status(findings: List[Fault], checks: Checks) -> "Status":
    codes = {found["code"] for found in findings if found["severity"] == "error"}
    if not codes:
        return "verified" if checks["gpus"] else "staged"
    return "busy" if codes == {"gpu-busy"} else "failed"


def _gist(verdict: Mapping[str, Any]) -> object:
    """Return what must change for a verdict to be written again. Timings alone do not count."""
    codes = [found["code"] for found in verdict.get("findings", [])]
    parts = [verdict.get(key) for key in ("status", "circumstances", "busy_at")]
    return parts, verdict.get("corrupt", []), codes


def brief(found: Fault) -> Fault:
    """Drop a program's output from a finding that every user of the host will be able to read."""
    return {**found, "message": found["message"].partition("\n")[0]}


def failed(*findings: Fault) -> Outcome:
    return {"status": "failed", "findings": list(findings), "log": "", "runs": []}


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _report(run: Run) -> GpuRun:
    errors = {name: _finite(error) for name, error in run.errors().items()}
    models: List[ModelReport] = [{**each, "error": _finite(each["error"])} for each in run.models()]
    return {"on": run.where, "errors": errors, "loaded": run.loaded, "models": models}


def _finite(error: Optional[float]) -> Optional[float]:
    """JSON has no infinity."""
    return error if error is not None and error < float("inf") else None
