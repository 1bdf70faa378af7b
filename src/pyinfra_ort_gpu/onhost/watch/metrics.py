"""Verdicts as Prometheus text, for node_exporter's textfile collector."""

import calendar
import json
import os
import re
import time
from typing import Any, Dict, Iterator, List, Mapping, Optional, Tuple

from ...model.observed import RunningProcess
from ...model.records import Json, Watch
from ..agent import files
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..checks import smi
from ..checks.verdict import last_verdict
from ..service.serving import is_up
from ..stack import hooks
from ..stack.generations import Stack, stacks_in
from . import processes

State = Tuple[Json, Mapping[str, Any]]  # a generation's manifest and its verdict
Running = Optional[Dict[str, List[RunningProcess]]]  # by stack; None if they are not known
Sample = Tuple[str, Dict[str, object], float]

_SIGNATURE = "# Written for the prefix "
_STATUSES = ("verified", "staged", "failed", "busy", "unverified")
_HELP = {
    "stack_status": "1 for the stack's present status, and 0 for the others.",
    "stack_info": "The versions in the stack's current generation.",
    "check_timestamp_seconds": "When the last check ended.",
    "check_duration_seconds": "How long the last check that came to a verdict took.",
    "verdict_timestamp_seconds": "When a check last came to a verdict. On a busy GPU none does.",
    "watch_period_seconds": "How often the host verifies the stack by itself.",
    "finding": "1 for each code among the findings of the last verdict.",
    "processes": "The processes that run from the stack, by where they compute.",
    "service_up": "1 if a unit of ort_service is running, and 0 if it is down or keeps exiting.",
    "model_latency_seconds": "How long one run of an ort_model takes.",
    "model_gpu_nodes_ratio": "The share of an ort_model's nodes that run on the GPU.",
}


def watch_of(stack: Stack) -> Watch:
    """Read a stack's `watch.json`. If it is missing or damaged, every field has its default."""
    return Watch.from_json(files.read_record(stack.path("watch.json")))


def refresh(
    stack: Stack, state: Optional[State] = None, running: Running = None
) -> List[FindingRecord]:
    """Bring a stack's `ort_metrics` up to date, if it has one.

    A failure is only a warning, so that it neither stops a service nor undoes a switch.
    """
    path = watch_of(stack).metrics
    faults = publish(stack, os.path.expanduser(path), state, running) if path else []
    return [{**fault, "severity": "warning"} for fault in faults]


def publish(
    stack: Stack, path: str, state: Optional[State] = None, running: Running = None
) -> List[FindingRecord]:
    """Write the metrics of all stacks whose `ort_metrics` is this file, or delete it if none is.

    `state` gives this stack's manifest and verdict in place of the stored ones. The stack is then
    included whatever its `ort_metrics` is. `running` saves looking at the processes again.
    """
    if running is None:
        running = processes.processes_in_time(stack.prefix)
    try:
        if os.path.exists(path) and not _is_ours(path):
            message = "{} holds something other than these metrics, and is left alone.".format(path)
            return [finding("bad-setting", message, "Name a file of its own.")]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with files.taking_turns(os.path.dirname(path)):  # or one stack could undo another's write
            other = _other_prefix(stack, path)
            if other:
                message = "{} holds the metrics of the stacks in {}, and is left alone."
                return [finding("bad-setting", message.format(path, other), "Name another file.")]
            samples = _gather(stack, path, state, running)
            if samples:
                files.update(path, _text(samples) + _SIGNATURE + json.dumps(stack.prefix) + "\n")
            else:
                files.remove(path)
    except OSError as error:
        message = "The metrics cannot be written to {}: {}.".format(path, error.strerror)
        return [finding("unwatched", message, "Choose a folder that this user can write to.")]
    return []


def versions(manifest: Json) -> Dict[str, object]:
    """Return the versions of ORT, Python, CUDA and cuDNN in a manifest."""
    parts = ("ort", "python", "cuda", "cudnn")
    return {part: manifest.get(part, {}).get("version", "") for part in parts}


def _is_ours(path: str) -> bool:
    return os.path.isfile(path) and (files.read_text(path) or "")[:15] in ("", "# HELP ort_gpu_")


def _other_prefix(own: Stack, path: str) -> Optional[str]:
    """Return the other prefix that wrote this file, if one of its stacks still names the file."""
    signed = re.search("^" + _SIGNATURE + '(".*")$', files.read_text(path) or "", re.M)
    prefix: str = json.loads(signed.group(1)) if signed else own.prefix
    if os.path.realpath(prefix) == os.path.realpath(own.prefix):
        return None
    named = [watch_of(stack).metrics or "" for stack in stacks_in(prefix)]
    return prefix if path in map(os.path.expanduser, named) else None


def _gather(own: Stack, path: str, state: Optional[State], running: Running) -> List[Sample]:
    """Collect the samples of each stack that writes to `path`. `state` replaces that of `own`."""
    samples = []
    for stack in sorted(stacks_in(own.prefix), key=lambda each: each.name):
        watch = watch_of(stack)
        if state and stack.name == own.name:
            manifest, verdict = state
        elif os.path.expanduser(watch.metrics or "") == path:
            manifest = stack.manifest(stack.linked("current") or 0)
            verdict = last_verdict(stack.path("current"))
        else:
            continue
        for name, labels, value in _samples(manifest, verdict, watch.period):
            samples.append((name, {"stack": stack.name, **labels}, value))
        for unit in hooks.saved_units(stack):
            up = is_up(stack, unit)
            if up is not None:
                samples.append(("service_up", {"stack": stack.name, "unit": unit}, int(up)))
        if running is not None:
            devices = [each["gpu"] for each in running.get(stack.name, [])]
            for device in (processes.GPU, processes.CPU_FALLBACK, processes.UNKNOWN):
                labels = {"stack": stack.name, "device": device}
                samples.append(("processes", labels, devices.count(device)))
    return samples


def _samples(manifest: Json, verdict: Mapping[str, Any], period: int) -> Iterator[Sample]:
    """Yield the name, the labels and the value of each metric of one stack."""
    for status in _STATUSES:
        yield "stack_status", {"status": status}, int(status == verdict.get("status", "unverified"))
    driver = smi.parse_module(files.read_text("/proc/driver/nvidia/version") or "")[0]
    more = {"driver": driver or "", "generation": manifest.get("generation", "")}
    yield "stack_info", {**versions(manifest), **more}, 1
    if period:
        yield "watch_period_seconds", {}, period
    if "at" in verdict:
        yield "check_timestamp_seconds", {}, _epoch(verdict.get("busy_at", verdict["at"]))
        yield "verdict_timestamp_seconds", {}, _epoch(verdict["at"])
    if "seconds" in verdict:
        yield "check_duration_seconds", {}, verdict["seconds"]
    codes = {(found["code"], found["severity"]) for found in verdict.get("findings", [])}
    if "busy_at" in verdict:
        codes.add(("gpu-busy", "warning"))
    for code, severity in sorted(codes):
        yield "finding", {"code": code, "severity": severity}, 1
    for model in verdict.get("models", []):
        named = {"model": model["name"]}
        for device in ("gpu", "cpu"):
            if device + "_ms" in model:
                latency = round(model[device + "_ms"] / 1000, 9)
                yield "model_latency_seconds", {**named, "device": device}, latency
        nodes = model.get("gpu_nodes", 0) + model.get("cpu_nodes", 0)
        if nodes:
            yield "model_gpu_nodes_ratio", named, model.get("gpu_nodes", 0) / nodes


def _epoch(moment: str) -> int:
    return calendar.timegm(time.strptime(moment, "%Y-%m-%dT%H:%M:%SZ"))


def _text(samples: List[Sample]) -> str:
    """Format samples in Prometheus's text format."""
    lines = []
    for name, meaning in _HELP.items():
        family = [(labels, value) for each, labels, value in samples if each == name]
        name = "ort_gpu_" + name
        if family:
            lines += ["# HELP {} {}".format(name, meaning), "# TYPE {} gauge".format(name)]
        for labels, value in family:
            pairs = ('{}="{}"'.format(key, _escaped(label)) for key, label in labels.items())
            lines.append("{}{{{}}} {}".format(name, ",".join(pairs), value))
    return "\n".join(lines) + "\n"


def _escaped(label: object) -> str:
    text = str(label).encode("utf-8", "replace").decode()  # a file's name need not be UTF-8
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
