"""Writes and reads `verdict.json`, the stored result of a generation's last verification.

To add a field, declare it as an optional key of `VerdictRecord` in `model/records.py`, and fill it
in `as_verdict`. If the controller needs it, add it to `Verdict` in `model/stack.py` too.
"""

import os
import time
from typing import Any, Iterable, List, Mapping

from ...model.records import Json, VerdictRecord
from ..agent import files
from ..agent.protocol import FindingRecord
from .protocol import Checks, Outcome

_FILE = "verdict.json"
# The fields that differ from run to run. A verdict in which any other field differs has changed.
_MEASUREMENTS = ("at", "seconds", "models")


def as_verdict(outcome: Outcome, fingerprint: str, corrupt: List[str]) -> VerdictRecord:
    """Turn a verification's outcome into the record that is stored."""
    return VerdictRecord(
        status=outcome["status"],
        circumstances=fingerprint,
        at=now(),
        seconds=outcome["seconds"],
        findings=[brief(found) for found in outcome["findings"]],
        models=outcome["runs"][0]["models"] if outcome["runs"] else [],
        check=outcome.get("check"),
        corrupt=corrupt,
    )


def record(generation: str, checks: Checks, outcome: Outcome, corrupt: List[str]) -> None:
    """Store the verdict of a verification.

    A busy GPU leaves the last verdict in place, and so does a pass that skipped some checks. The
    main job, which compares no hashes, writes only if the verdict has changed.
    """
    path = os.path.join(generation, _FILE)
    last = last_verdict(generation)
    verdict = as_verdict(outcome, checks["circumstances"], corrupt)
    if outcome["status"] == "busy":
        if last and checks["content"]:
            files.write_json(path, {**last, "busy_at": verdict["at"]})
        return
    if outcome["status"] != "failed" and (checks["partial"] or outcome.get("partial")):
        return
    if outcome["status"] == "failed" and check_has_failed(last):
        verdict["check_failed"] = True  # this failure may have kept the check from running
    if checks["content"] or _comparable(last) != _comparable(verdict):
        files.write_json(path, verdict)


def last_verdict(generation: str) -> Json:
    """Return a generation's `VerdictRecord`, which is empty if it has none."""
    return files.read_record(os.path.join(generation, _FILE))


def codes_of(verdict: Mapping[str, Any]) -> List[str]:
    """List the codes of a verdict's findings."""
    return [found["code"] for found in verdict.get("findings", [])]


def check_has_failed(verdict: Json) -> bool:
    """Say whether `ort_check` has failed, with no passing verification since."""
    errors = errors_in(verdict.get("findings", []))
    return any(map(is_of_check, errors)) or bool(verdict.get("check_failed"))


def errors_in(findings: Iterable[FindingRecord]) -> List[FindingRecord]:
    """Return the findings whose severity is "error"."""
    return [found for found in findings if found["severity"] == "error"]


def is_of_check(found: FindingRecord) -> bool:
    """Say whether a finding is about `ort_check`: how it ended, or where it computed."""
    return found["code"] == "check-failed" or found.get("kind") == "check"


def brief(found: FindingRecord) -> FindingRecord:
    """Keep only a finding's first line. Programs' output follows it, and may hold secrets."""
    return {**found, "message": found["message"].partition("\n")[0]}


def now() -> str:
    """Return the time in UTC as records store it, such as "2026-01-31T12:00:00Z"."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _comparable(verdict: Mapping[str, Any]) -> Json:
    """Reduce a verdict to what counts as a change: no timings, and only the findings' codes."""
    fields = {**verdict, "findings": codes_of(verdict)}
    if verdict.get("check"):  # its models may be temporary files, and may load in any order
        places = {str((each["asked"], each["got"])) for each in verdict["check"]["sessions"]}
        fields["check"] = (verdict["check"]["gpu"], places)
    fields.pop("check_failed", None)  # it only carries over what the last verdict said
    return {key: value for key, value in fields.items() if value and key not in _MEASUREMENTS}
