"""The verification: one probe for each GPU, each in a process of its own, with a time limit."""

import contextlib
import os
import threading
import time
from typing import List, Optional, Sequence

from . import files, process
from .channel import Json, finding
from .judge import Run, check_files, judge


def verify_python(python: Sequence[str], job: Json) -> Json:
    """`python` is the command that starts the interpreter. With no GPUs in the job, it stages."""
    runs: List[Run] = []
    gpus = job["gpus"] or [None]
    threads = [
        threading.Thread(target=lambda gpu=gpu: runs.extend(_probes(python, gpu, job)), daemon=True)
        for gpu in gpus
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        for group in list(process.running):
            process.kill(group)
    if len(runs) != len(gpus) * (2 if job.get("c_api") else 1):
        raise RuntimeError("a probe could not be started")
    runs.sort(key=lambda run: run.gpu["index"] if run.gpu else 0)
    findings = check_files(job["libraries"]) + [found for run in runs for found in judge(run, job)]
    if not findings:
        status = "verified" if job["gpus"] else "staged"
    else:
        status = "busy" if all(found["code"] == "gpu-busy" for found in findings) else "failed"
    return {
        "status": status,
        "findings": findings,
        "log": "\n".join(run.log for run in runs)[-20000:] if findings else "",
        "runs": [
            {"on": run.where, "errors": _finite(run.errors()), "loaded": run.loaded} for run in runs
        ],
    }


def verify_generation(generation: str, job: Json) -> Json:
    """Verify a generation against its manifest, and keep the verdict in it."""
    manifest = files.read_json(os.path.join(generation, "manifest.json"))
    libraries = manifest["libraries"]
    unsafe = files.unsafe_within(generation)
    for path in (generation, manifest["python"]["path"], *libraries.values()):
        unsafe = unsafe or files.unsafe_above(path)
    if unsafe:
        message = "Another user can change {}, so root does not run this stack.".format(unsafe)
        remedy = "Give it back to root: chown -R root: and chmod -R go-w."
        return {"status": "failed", "findings": [finding("permission-denied", message, remedy)]}

    # -I keeps out PYTHONPATH and the user's own packages, which are not the stack's.
    outcome = verify_python(
        [os.path.join(generation, "bin", "python"), "-I"],
        dict(
            job,
            libraries=libraries,
            needs=manifest["needs"],
            cuda_major=int(manifest["cuda"]["version"].partition(".")[0]),
            c_api=bool(manifest.get("c_api")),
            tensorrt=bool(manifest.get("tensorrt")),
            torch=any(package["name"] == "torch" for package in manifest["packages"]),
        ),
    )
    path = os.path.join(generation, "verdict.json")
    verdict = {"status": outcome["status"], "circumstances": job["circumstances"]}
    last = files.read_json(path) or {}
    if outcome["status"] != "busy" and any(last.get(key) != verdict[key] for key in verdict):
        with contextlib.suppress(OSError):  # anyone may verify; only the owner can write
            files.write_json(path, dict(verdict, at=now()))
    return outcome


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _probes(python: Sequence[str], gpu: Optional[Json], job: Json) -> List[Run]:
    """One after the other, since a GPU may admit only one process."""
    functions = ["observe", "observe_c_api"] if job.get("c_api") else ["observe"]
    return [_probe(python, gpu, job, function) for function in functions]


def _probe(python: Sequence[str], gpu: Optional[Json], job: Json, function: str) -> Run:
    environment = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    # One that is already set stays, since it would hide the GPU from the application too.
    if gpu and gpu["instance"] and "CUDA_VISIBLE_DEVICES" not in os.environ:
        environment["CUDA_VISIBLE_DEVICES"] = gpu["instance"]
    task = {key: job[key] for key in ("needs", "model", "torch")}
    task.update(task="probe." + function, gpu=gpu, tensorrt=job.get("tensorrt"))
    events, result = process.run_task(python, task, job["patience"], environment)
    return Run(gpu, events, result.status, result.output)


def _finite(errors: Json) -> Json:
    """JSON has no infinity."""
    return {name: error if error < float("inf") else None for name, error in errors.items()}
