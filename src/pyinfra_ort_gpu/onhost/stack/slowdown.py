"""Warns when a new generation runs one of the user's models much slower than the one in use."""

from typing import Dict, List, Tuple

from ...model.records import Json
from ..agent.channel import finding, progress
from ..agent.protocol import FindingRecord
from ..checks.protocol import Checks, Outcome
from ..checks.verify import verify_generation
from .generations import Stack

_RUNTIME_WHEELS = ("onnxruntime-gpu", "nvidia-", "tensorrt")
_FACTOR = 1.5
_LEAST = 0.25  # milliseconds; a smaller difference is noise

Timings = Dict[Tuple[str, str], float]  # milliseconds, by model and by where it ran


def slower_models(
    stack: Stack, old: int, new: int, checks: Checks, outcome: Outcome
) -> List[FindingRecord]:
    """Warn of each model that is much slower in generation `new` than in `old`.

    `outcome` is the new one's verification. The old one is timed now, since its verdict may be of
    another model, driver or load. Between generations with the same ONNX Runtime and libraries, a
    difference could only come from the host's load.
    """
    after = _timings(outcome)
    if not after or _runtime(stack.manifest(old)) == _runtime(stack.manifest(new)):
        return []
    timing: Checks = {**checks, "command": None, "content": False, "circumstances": ""}

    def measure(number: int) -> Timings:
        return _timings(verify_generation(stack.generation(number), timing))

    progress("timing the models on the generation in use")
    before = measure(old)
    if _slower(before, after):  # other work may have disturbed the first measurement
        again = measure(new)
        after = {key: min(after[key], again.get(key, after[key])) for key in after}
    if _slower(before, after):  # or it may have begun since the old generation was timed
        again = measure(old)
        before = {key: max(before[key], again.get(key, before[key])) for key in before}
    message = "{} takes {:g} ms on {} in the new generation, and took {:g} ms in the one before."
    remedy = "If that matters, run deploys/rollback.py. ort-gpu history lists what changed."
    return [
        finding(
            "model-slower",
            message.format(name, after[name, place], place, before[name, place]),
            remedy,
            "warning",
        )
        for name, place in _slower(before, after)
    ]


def _runtime(manifest: Json) -> List[object]:
    """Return the parts of a generation that decide how fast a model runs."""
    packages = manifest.get("packages", [])
    wheels = {each["sha256"] for each in packages if each["name"].startswith(_RUNTIME_WHEELS)}
    return [wheels, *(manifest.get(part) for part in ("cuda", "cudnn", "tensorrt"))]


def _timings(outcome: Outcome) -> Timings:
    times = {
        (model["name"], run["on"]): model.get("gpu_ms", model.get("cpu_ms"))
        for run in outcome["runs"]
        for model in run["models"]
    }
    return {key: ms for key, ms in times.items() if ms is not None}


def _slower(before: Timings, after: Timings) -> List[Tuple[str, str]]:
    both = (key for key in after if key in before)
    return [key for key in both if after[key] > max(before[key] * _FACTOR, before[key] + _LEAST)]
