"""The `ort-verify` command."""

import argparse
import contextlib
import json
import os
import sys
from typing import Iterator, List, Optional, Tuple, cast

from ...model.fingerprint import Fingerprint
from ...model.records import PASSED, Json, VerdictRecord
from ..agent import channel, files
from ..agent.channel import TaskError, describe, finding
from ..agent.protocol import FindingRecord
from ..checks.account import report_lines
from ..checks.protocol import Checks, GpuRecord, Outcome
from ..checks.sections import host_digest
from ..checks.served import find_misfit
from ..checks.user_check import CHECKING
from ..checks.verdict import as_verdict, errors_in, last_verdict, now
from ..checks.verify import failed, verify_generation
from ..service.serving import service_findings
from ..stack import hooks, model_files
from ..stack.generations import Stack, tools
from ..stack.saved import add_private_results
from . import look, metrics, processes, procfs
from .program import expect_gpus, saved_checks
from .timer import note_run

_LOCK_TIMEOUT = 3600  # seconds


def main() -> None:
    """Run `ort-verify`. Its launcher passes its own path, its stack's folder, and the arguments."""
    program = os.path.abspath(sys.argv[1])
    folder = sys.argv[2]
    options = _parser().parse_args(sys.argv[3:])
    if options.quick and (options.prometheus or options.scheduled):
        _parser().error("--quick reaches no verdict, so it takes no --prometheus or --scheduled")
    if CHECKING in os.environ:
        sys.exit("ort-verify runs ort_check, so ort_check cannot run ort-verify.")
    channel.stand_alone()
    try:
        report = _quick(program, folder) if options.quick else _run(program, folder, options)
    except Exception as error:
        failure = describe(error)
        report = {**failed(failure["finding"]), "ok": False, "log": failure["log"]}
    text = json.dumps(report, indent=1) if options.json else "\n".join(_lines(report))
    if text:
        print(text)
    sys.exit(0 if report["ok"] else 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ort-verify",
        description="Verify this stack as a deploy does, with no controller and no network. "
        "It exits 1 if the stack fails. If the stack's owner runs it, the verdict is recorded.",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--prometheus", metavar="FILE", type=os.path.abspath, help="write metrics to this file"
    )
    parser.add_argument(
        "--require-gpu", action="store_true", help="fail without a GPU, though the stack is staged"
    )
    parser.add_argument(
        "--scheduled",
        action="store_true",
        help="first wait for any deploy to end, and after a boot for the driver",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="only check that there is a GPU, and that the stack serves it and its driver",
    )
    return parser


def _quick(program: str, home: str) -> Json:
    """Report whether the generation serves this machine, as an image asks before it starts."""
    generation, checks = _locate(program, home)
    served = checks["standing"].get("serves") if checks else None
    if served is None:
        message = "{} has no record of the GPUs that it serves.".format(generation)
        raise TaskError("broken-install", message, "Run deploys/ort_gpu.py.")
    misfit = find_misfit(served)
    return {"ok": not misfit, "findings": [misfit] if misfit else [], "log": ""}


def _run(program: str, home: str, options: argparse.Namespace) -> Json:
    """Verify the generation that the program is in, and again if a deploy changes it meanwhile."""
    generation, checks = _locate(program, home)

    def follow_deploy() -> None:
        if _locate(program, home) != (generation, checks):
            # A relative path was meant for the folder that this process has left.
            metrics_file = ["--prometheus", options.prometheus] if options.prometheus else []
            os.execv("/bin/sh", ["sh", program, *sys.argv[3:], *metrics_file])

    folder = os.path.dirname(os.path.dirname(generation))
    stack = Stack(os.path.dirname(folder), os.path.basename(folder))
    owner = os.stat(generation).st_uid == os.geteuid()
    with contextlib.ExitStack() as held:
        # Other runs must not wait: a deploy may be waiting for them, through `ort_on_switch`.
        if options.scheduled and owner and checks:
            look.await_driver(stack.prefix, checks)
            held.enter_context(files.locked(tools(stack.prefix, "lock"), _LOCK_TIMEOUT))
            follow_deploy()
        current = os.path.realpath(stack.path("current")) == os.path.realpath(generation)
        recording = owner and current and os.access(generation, os.W_OK)
        outcome, gpus = _verify(stack, generation, checks, recording, options.require_gpu)
        follow_deploy()
        with contextlib.suppress(OSError):  # a full disk must not hide the verdict
            if recording and outcome["status"] == "verified":
                expect_gpus(generation, gpus)
            if recording and options.scheduled:
                note_run(stack, now())

    number = int(os.path.basename(generation))
    verdict = as_verdict(outcome, "", [])
    manifest = stack.manifest(number)
    if outcome["status"] == "busy":
        verdict = _despite_busy(outcome, verdict, last_verdict(generation))
    running = processes.processes_in_time(stack.prefix)
    own = None if running is None else running.get(stack.name, [])
    outcome["findings"] += _unless_starting(
        processes.fallback_findings(own or []), options.scheduled
    )
    if current and "ORT_GPU_CURRENT" not in os.environ:  # a hook runs in the middle of a switch
        outcome["findings"] += _unless_starting(service_findings(stack, own), options.scheduled)
    if recording:  # a failure is published even if a full disk has kept it from being recorded
        failure = (manifest, verdict) if verdict["status"] == "failed" else None
        outcome["findings"] += metrics.refresh(stack, failure, running)
    if options.prometheus:
        state = (manifest, verdict)
        outcome["findings"] += metrics.publish(stack, options.prometheus, state, running)
    errors = errors_in(outcome["findings"])
    return {
        **outcome,
        "check": outcome.get("check"),
        "processes": own,
        "stack": stack.name,
        "generation": number,
        "versions": metrics.versions(manifest),
        "at": now(),
        "ok": outcome["status"] != "failed" and not errors,
    }


def _unless_starting(findings: List[FindingRecord], scheduled: bool) -> List[FindingRecord]:
    """Return these errors of running programs, or warnings if this is a unit's `ExecStartPre=`.

    One program could otherwise keep another from starting.
    """
    if not scheduled and procfs.read(os.getppid(), "comm") == "systemd\n":
        return [{**found, "severity": "warning"} for found in findings]
    return findings


def _locate(program: str, home: str) -> Tuple[str, Optional[Checks]]:
    """Return the folder and the saved checks of the generation that the program is in.

    The folder is spelt as deploys spell it, under `home`, unless the stack has been copied.
    """
    generation = os.path.dirname(os.path.dirname(os.path.realpath(program)))
    if not os.path.basename(generation).isdigit():
        remedy = "Run it as current/bin/ort-verify, or through a link."
        raise TaskError("not-installed", program + " is not inside a stack.", remedy)
    named = os.path.join(home, "generations", os.path.basename(generation))
    return named if os.path.realpath(named) == generation else generation, saved_checks(generation)


def _verify(
    stack: Stack, generation: str, saved: Optional[Checks], recording: bool, require_gpu: bool
) -> Tuple[Outcome, List[GpuRecord]]:
    """Run the saved checks on the GPUs that the host has now. Return the outcome and the GPUs."""
    seen = look.survey(stack.prefix)
    if saved:
        gpus, fault = look.find_gpus(seen, saved, require_gpu)
    else:
        message = "The saved checks of {} are missing or damaged.".format(generation)
        gpus, fault = [], finding("broken-install", message, "Run deploys/ort_gpu.py.")
        saved = cast(Checks, {"circumstances": "", "partial": False, "content": True, "models": []})
    indexes = [gpu["index"] for gpu in gpus]
    code = channel.source("checks-digest")
    host = host_digest(seen.machine(), seen.replaced(stack.name), indexes, code)
    fingerprint = Fingerprint.parse(saved["circumstances"])._replace(host=host)
    checks: Checks = {**saved, "gpus": gpus, "visible_only": True}
    own = hooks.saved(stack)  # the stack's account serves every generation, however old
    if own:
        checks["user"] = own.get("user") or ""
        checks["services"] = own.get("services", [])
    checks["circumstances"] = str(fingerprint) if recording else ""
    checks.pop("standing", None)  # only a deploy saves checks
    closed = [m["name"] for m in saved["models"] if model_files.is_closed(m, generation)]
    checks["models"] = [model for model in saved["models"] if model["name"] not in closed]
    outcome = verify_generation(generation, checks, fault)
    add_private_results(outcome, last_verdict(generation), saved["partial"], closed)
    return outcome, gpus


def _despite_busy(outcome: Outcome, verdict: VerdictRecord, last: Json) -> VerdictRecord:
    """Return the verdict to report when the GPU was busy: the last one, if there is one.

    This also turns `gpu-busy` in `outcome` into a warning, and adds the last verdict's failure.
    """
    findings: List[FindingRecord] = [
        {**found, "severity": "warning"} if found["code"] == "gpu-busy" else found
        for found in outcome["findings"]
    ]
    outcome["findings"] = findings
    if last.get("status") == "failed":
        outcome["status"] = "failed"
        outcome["findings"] = last.get("findings", []) + findings
    if last.get("status") not in ("failed", *PASSED):
        return {**verdict, "findings": findings}
    return cast(VerdictRecord, {**last, "busy_at": verdict["at"]})


def _lines(report: Json) -> Iterator[str]:
    """Yield the report as text for a terminal."""
    yield from report["log"].strip().splitlines()[-20:]
    for found in report["findings"]:
        yield "{severity} [{code}] {message}\n  fix: {remedy}".format(**found)
    if "stack" not in report:
        return
    for run in report["runs"]:
        for model in run["models"]:
            places = (("gpu_ms", run["on"]), ("cpu_ms", "the CPU alone"))
            times = ("{:g} ms on {}".format(model[key], on) for key, on in places if key in model)
            yield "{}: {}".format(model["name"], "; ".join(times) or "not timed")
    if report["check"]:
        yield from report_lines(report["check"], "ort_check")
    yield from processes.process_lines(report["processes"] or [])
    made_of = "ORT {ort}, Python {python}, CUDA {cuda}, cuDNN {cudnn}".format(**report["versions"])
    tried = ", ".join(sorted({run["on"] for run in report["runs"]})) or "nothing"
    yield "{stack}  {status}  {0}; generation {generation}; ran on {1}".format(
        made_of, tried, **report
    )
