"""The verification: one probe for each GPU, each in a process of its own, with a time limit."""

import contextlib
import os
import threading
import time
from typing import List, Optional, Sequence, Set

from ..model.records import ManifestRecord
from . import files, process, protocol
from .channel import finding
from .judge import Run, check_files, judge
from .protocol import Checks, Fault, Gpu, GpuRun, Outcome, Subject, Verification


def verify_python(python: Sequence[str], checks: Checks, subject: Subject) -> Outcome:
    """Verify the interpreter that the command `python` starts."""
    job: Verification = {**checks, **subject}
    runs: List[Run] = []
    running: Set[int] = set()
    gpus: List[Optional[Gpu]] = [*job["gpus"]] or [None]
    tasks = [protocol.OBSERVE, *([protocol.OBSERVE_C_API] if job["c_api"] else [])]

    def probe(gpu: Optional[Gpu]) -> None:
        environment = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        # One that is already set stays, since it would hide the GPU from the application too.
        if gpu and gpu["instance"] and "CUDA_VISIBLE_DEVICES" not in os.environ:
            environment["CUDA_VISIBLE_DEVICES"] = gpu["instance"]
        request: protocol.Probe = {**job, "gpu": gpu}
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
    findings = check_files(job["libraries"]) + [found for run in runs for found in judge(run, job)]
    outcome = failed(*findings)
    outcome["runs"] = list(map(_report, runs))
    if findings:
        outcome["log"] = "\n".join(run.log for run in runs)[-20000:]
    if not findings:
        outcome["status"] = "verified" if job["gpus"] else "staged"
    elif all(found["code"] == "gpu-busy" for found in findings):
        outcome["status"] = "busy"
    return outcome


def verify_generation(generation: str, checks: Checks) -> Outcome:
    """Verify a generation against its manifest, and record the verdict in it if that is asked."""
    manifest: ManifestRecord = files.read_json(os.path.join(generation, "manifest.json"))
    libraries = manifest["libraries"]
    unsafe = files.unsafe_within(generation)
    for path in (generation, manifest["python"]["path"], *libraries.values()):
        unsafe = unsafe or files.unsafe_above(path)
    if unsafe:
        message = "Another user can change {}, so root does not run this stack.".format(unsafe)
        remedy = "Give it back to root: chown -R root: and chmod -R go-w."
        return failed(finding("permission-denied", message, remedy))

    subject = Subject(
        libraries=libraries,
        needs=manifest["needs"],
        cuda_major=int(manifest["cuda"]["version"].partition(".")[0]),
        c_api=bool(manifest.get("c_api")),
        tensorrt=bool(manifest.get("tensorrt")),
        torch=any(package["name"] == "torch" for package in manifest["packages"]),
    )
    # -I keeps out PYTHONPATH and the user's own packages, which are not the stack's.
    python = [os.path.join(generation, "bin", "python"), "-I"]
    if not checks["circumstances"]:
        return verify_python([*python, "-B"], checks, subject)
    outcome = verify_python(python, checks, subject)
    path = os.path.join(generation, "verdict.json")
    verdict = {"status": outcome["status"], "circumstances": checks["circumstances"]}
    last = files.read_json(path) or {}
    if outcome["status"] != "busy" and any(last.get(key) != verdict[key] for key in verdict):
        with contextlib.suppress(OSError):  # anyone may verify; only the owner can write
            files.write_json(path, dict(verdict, at=now()))
    return outcome


def failed(*findings: Fault) -> Outcome:
    return {"status": "failed", "findings": list(findings), "log": "", "runs": []}


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _report(run: Run) -> GpuRun:
    errors = {name: error if error < float("inf") else None for name, error in run.errors().items()}
    return {"on": run.where, "errors": errors, "loaded": run.loaded}
