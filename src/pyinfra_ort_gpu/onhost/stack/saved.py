"""Turns a request for a generation's saved checks into those checks."""

from typing import List, Optional

from ...model.fingerprint import Fingerprint
from ...model.records import Json
from ..agent.channel import finding
from ..checks.protocol import Checks, Outcome
from ..checks.verdict import check_has_failed, errors_in, is_of_check, last_verdict
from ..watch.program import saved_checks
from . import hooks, model_files
from .generations import Stack
from .protocol import WhichChecks

# The findings with which one of the user's models can fail.
_MODEL_FAILURES = {
    "bad-setting",
    "cpu-fallback",
    "inference-failed",
    "no-speedup",
    "timeout",
    "wrong-result",
}


def resolved(stack: Stack, request: WhichChecks) -> Checks:
    """Return the checks to run: those of the request, or the saved ones if it asks for them.

    What is to be recorded, and the host's part of the fingerprint, always come from the request.
    """
    wanted = request["saved"]
    if not wanted:
        return request["verify"]
    checks = request["verify"].copy()
    overruled = wanted["overruled"]
    generation = stack.generation(wanted["generation"])
    saved = saved_checks(generation)
    checks["standing"] = checks["standing"].copy()
    digest = Fingerprint.parse(saved["circumstances"]).user_checks if saved else ""
    if "check" in overruled or "model" in overruled:
        checks["standing"]["save"] = "never"
    else:
        fingerprint = Fingerprint.parse(checks["circumstances"])._replace(user_checks=digest)
        checks["circumstances"] = str(fingerprint)
    _take_account(checks, hooks.saved(stack), overruled)
    if not saved:
        if checks["content"]:  # only the main job puts the built-in checks in their place
            checks["standing"]["save"] = "never"
        checks["command"] = checks["command"] if "check" in overruled else None
        checks["partial"] = wanted["required"]
        return checks

    checks["patience"] = wanted["timeout"] or max(checks["patience"], saved["patience"])
    if "check" not in overruled:
        # Release 0.1 could not say that a command is meant for the CPU, and the settings can.
        allowed = checks["command"] == saved["command"] and checks.get("cpu_allowed", False)
        checks["cpu_allowed"] = saved.get("cpu_allowed", allowed)
        checks["command"] = saved["command"]
        checks["partial"] = saved["partial"]
    if "model" not in overruled:
        checks["models"] = [m for m in saved["models"] if not model_files.is_closed(m, generation)]
        checks["partial"] = checks["partial"] or checks["models"] != saved["models"]
        # Release 0.1 did not note which models were private.
        paths = [path for model in saved["models"] for path in model_files.paths_of(model)]
        checks["standing"]["private"] = saved["standing"].get("private", paths)
    if "gpus" not in overruled and not checks["standing"]["gpus"]:
        chosen = checks["standing"]["gpus"] = saved["standing"]["gpus"]
        gpus = [g for g in checks["gpus"] if str(g["index"]) in chosen or g["uuid"] in chosen]
        checks["gpus"] = gpus or checks["gpus"]
    return checks


def _take_account(checks: Checks, saved: Json, overruled: List[str]) -> None:
    """Have the checks run as the stack's saved hooks say. Its account serves every generation."""
    if saved.get("user") and "user" not in overruled:
        checks["user"] = saved["user"]
    if saved.get("services") and "service" not in overruled:
        checks["services"] = saved["services"]


def add_left_out(stack: Stack, request: WhichChecks, outcome: Outcome) -> None:
    """Add to an outcome what is known of the saved checks that were asked for and could not run."""
    if not request["saved"]:
        return
    generation = stack.generation(request["saved"]["generation"])
    saved: Optional[Checks] = saved_checks(generation)
    if saved:
        closed = [m["name"] for m in saved["models"] if model_files.is_closed(m, generation)]
        add_private_results(outcome, last_verdict(generation), saved["partial"], closed)
        return
    message = "The saved checks of {} are missing or damaged, so only the built-in ones ran."
    found = finding("broken-install", message.format(generation), "Run deploys/ort_gpu.py.")
    if request["saved"]["required"]:
        outcome["status"] = "failed"
        outcome["findings"].append(found)
    else:
        outcome["findings"].append({**found, "severity": "warning"})


def add_private_results(outcome: Outcome, last: Json, check: bool, models: List[str]) -> None:
    """Add the owner's last results for `ort_check` and the `models` that this user cannot read."""
    left_out = (["ort_check"] if check else []) + models
    if not left_out:
        return
    remedy = "Run ort-verify as the stack's owner, which shows more and records a new verdict."
    errors = errors_in(last.get("findings", []))
    failures = []
    if check and check_has_failed(last):
        message = "ort_check failed when the stack's owner last ran it."
        failures.append(finding("check-failed", message, remedy))
    for found in errors:
        if models and found["code"] in _MODEL_FAILURES and not is_of_check(found):
            message = "When the stack's owner last verified it: " + found["message"]
            failures.append(finding(found["code"], message, remedy))
    if check and last.get("check"):
        outcome["check"] = last["check"]
    if failures:
        outcome["status"] = "failed"
        outcome["findings"] += failures
    else:
        message = "Only the stack's owner can read {}, so this run did not repeat that."
        message = message.format(" and ".join(left_out))
        if check and last.get("check"):
            message += " What is said of ort_check is from the owner's last run."
        outcome["findings"].append(finding("unverified", message, remedy, "warning"))
