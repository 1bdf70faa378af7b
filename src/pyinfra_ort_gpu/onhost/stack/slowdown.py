"""Warns when a new generation runs one of the user's models much slower than the one in use."""

from typing import Dict, List, Tuple

from ..agent.channel import finding, progress
from ..agent.protocol import Fault
from ..checks.protocol import Checks, Outcome
from ..checks.verify import verify_generation

_FACTOR = 1.5
_LEAST = 0.25  # milliseconds; a smaller difference is noise

Timings = Dict[Tuple[str, str], float]  # milliseconds, by model and by where it ran


def slower_models(old: str, new: str, checks: Checks, outcome: Outcome) -> List[Fault]:
    """Warn of each model that is much slower in generation `new` than in `old`.

    `outcome` is the new one's verification. The old one is timed now, since its verdict may be of
    another model, driver or load.
    """
    after = _timings(outcome)
    if not after:
        return []
    timing: Checks = {**checks, "command": None, "content": False, "circumstances": ""}
    progress("timing the models on the generation in use")
    before = _timings(verify_generation(old, timing))
    if _slower(before, after):  # other work may have disturbed the first measurement
        again = _timings(verify_generation(new, timing))
        after = {key: min(after[key], again.get(key, after[key])) for key in after}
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
