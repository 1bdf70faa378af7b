"""Starts a probe for each GPU, each in a process of its own and with a time limit."""

import os
import threading
from typing import List, Optional, Sequence, Set

from ..agent import process
from . import protocol
from .judge import ProbeRun


def run_probes(python: Sequence[str], job: protocol.Verification) -> List[ProbeRun]:
    """Probe all of the job's GPUs at once, or the CPU if it has none. Return the runs by GPU."""
    runs: List[ProbeRun] = []
    running: Set[int] = set()
    gpus: List[Optional[protocol.GpuRecord]] = [*job["gpus"]] or [None]
    tasks = [protocol.OBSERVE]
    if job["c_api"]:
        tasks.append(protocol.OBSERVE_C_API)

    def probe(gpu: Optional[protocol.GpuRecord]) -> None:
        environment = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        environment["ORT_GPU_STRICT"] = "0"  # a probe reports a fallback itself, with its cause
        # A value that is already set stays, since it would hide the GPU from the application too.
        if gpu and gpu["instance"] and "CUDA_VISIBLE_DEVICES" not in os.environ:
            environment["CUDA_VISIBLE_DEVICES"] = gpu["instance"]
        request: protocol.ProbeRequest = {**job, "gpu": gpu}
        for task in tasks:  # one after the other, since a GPU may admit only one process
            events, result = process.run_task(
                python, task, request, job["patience"], environment, running
            )
            runs.append(ProbeRun(gpu, events, result.status, result.output))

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
    return sorted(runs, key=lambda run: run.gpu["index"] if run.gpu else 0)
