"""A run's outcome as JSON, for `ort_report` and `rollout --json`."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..apply.outcome import HostOutcome, StackOutcome
from ..model.findings import Finding, FindingError, error
from ..model.stack import Spec
from ..settings.values import controller_path
from ..support.local import write_atomically
from ..support.text import without_secrets
from .summary import skew_of


def run_json(outcomes: Mapping[str, HostOutcome], dry: bool) -> dict[str, Any]:
    """Return the report of a run as JSON data. `outcomes` holds each host's by its name."""
    hosts = [
        {
            "name": name,
            "ok": outcome.ok,
            "changed": outcome.changed,
            "findings": [finding.to_json() for finding in outcome.findings],
            "system": list(outcome.notes),
            "stacks": list(map(_stack_json, outcome.stacks)),
        }
        for name, outcome in outcomes.items()
    ]
    return {
        "ok": bool(hosts) and all(host["ok"] for host in hosts),
        "dry": dry,
        "hosts": hosts,
        "findings": [finding.to_json() for finding in skew_of(outcomes)],
    }


def spec_json(spec: Spec | None) -> dict[str, str | None]:
    """Return a stack's versions of ORT, Python, CUDA and cuDNN. Without a spec, each is None."""
    return {
        "ort": str(spec.wheel.build.version) if spec else None,
        "python": str(spec.python.version) if spec else None,
        "cuda": str(spec.cuda.version) if spec else None,
        "cuda_source": spec.cuda.source if spec else None,
        "cudnn": str(spec.cudnn.version) if spec else None,
    }


def _stack_json(stack: StackOutcome) -> dict[str, Any]:
    return {
        "name": stack.name,
        "status": stack.status,
        "changed": stack.changed,
        **spec_json(stack.spec),
        "path": stack.current or None,
        "note": stack.note,
        "models": [{**model, "on": run["on"]} for run in stack.runs for model in run["models"]],
        "check": stack.check,
        "processes": stack.processes,
    }


def report_path(value: object, folder: Path) -> list[Path]:
    """Return a list of the one file that a value of `ort_report` names, relative to `folder`.

    The list is empty for None or an invalid value.
    """
    try:
        return [controller_path(value, folder)]
    except ValueError:
        return []


class ReportFiles:
    """The files that a run's hosts name in `ort_report`. Each gets the report of all hosts."""

    def __init__(self) -> None:
        self.paths: list[Path] = []

    def claim(self, paths: Iterable[Path]) -> None:
        """Write an empty, failed report to each path, and remember the paths for `write`.

        A run that is interrupted thus cannot leave an earlier run's success behind. Raises
        FindingError for a file that cannot be written or is not a report, after emptying the
        others.
        """
        findings: list[Finding] = []
        for path in paths:
            if path in self.paths:
                continue
            try:
                _require_report(path)
                _write(path, run_json({}, dry=False))
                self.paths.append(path)
            except FindingError as refusal:
                findings += refusal.findings
        if findings:
            raise FindingError(*findings)

    def write(self, report: Mapping[str, Any]) -> None:
        """Write the report to every file that was claimed."""
        for path in self.paths:
            _write(path, report)


def _require_report(path: Path) -> None:
    """Raise FindingError unless the file is missing, empty or an earlier report."""
    if not os.path.exists(path):
        return
    if path.is_file():
        with suppress(OSError, ValueError, RecursionError), path.open("rb") as stream:
            if not stream.peek() or _is_report(json.load(stream)):
                return
    message = f"ort_report names {path}, which exists and is not a report. It was not changed."
    raise FindingError(error("bad-setting", message, "Name another file, or delete that one."))


def _is_report(content: object) -> bool:
    """Say whether JSON has just the fields of a deploy's report, or of a rollout's."""
    fields = {"ok", "dry", "hosts", "findings"}
    rollout_fields = fields | {"batches", "halted", "untouched", "undo"}
    return isinstance(content, dict) and set(content) in (fields, rollout_fields)


def _write(path: Path, report: Mapping[str, Any]) -> None:
    text = json.dumps(without_secrets(report), indent=2)
    try:
        write_atomically(Path(os.path.realpath(path)), f"{text}\n")
    except OSError as failure:
        message = f"ort_report names {path}, which cannot be written: {failure.strerror}."
        raise FindingError(error("bad-setting", message, "Name another file.")) from None
