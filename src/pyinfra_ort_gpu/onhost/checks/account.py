"""Judges what was observed of a command: which model ran where, and whether that is a fault.

Everything here is pure. `observer` gathers the observations.
"""

import os
import re
from typing import Dict, Iterator, List, Optional, Tuple

from ...model.observed import CheckReport, SessionReport
from ...model.records import FindingRecord, TypedDict
from ..agent.channel import finding
from .session_hook import GPU_PROVIDERS, prefers_gpu

_MOST_LISTED = 5  # of models, lines or reasons in one finding
_LOGGED_ERROR = re.compile(r"\[E:onnxruntime:[^\]]*\] ([^\x1b\n]*)")
_CUDA_FAILURE = re.compile(r"(CUDA failure \d+[^\x1b\n]*)")
_FIX_THE_CAUSE = "Remove the cause that is given. `ort-gpu doctor` checks the driver and libraries."
_ASK_FOR_CUDA = (
    'Have the program pass providers=["CUDAExecutionProvider"]; most libraries have a setting for '
    "it."
)
_ALLOW_CPU = ' For a check that is meant for the CPU, set ort_check={"command": ..., "gpu": False}.'


class ObservedSession(TypedDict):
    """One making of a session. `set_providers`, and a fallback during `run`, each add another."""

    pid: int
    model: str
    asked: List[str]
    got: List[str]  # empty if making the session raised an error
    place: str  # the "file:line" that made it
    reason: str  # why a provider is missing, in ONNX Runtime's words
    during_run: bool  # it fell back when a run failed
    ran: bool
    replaced: bool  # the session was later given other providers


class ObservedProcess(TypedDict):
    pid: int
    command: str
    reported: bool  # it is a Python that told us of its sessions
    loaded_runtime: bool  # it loaded ONNX Runtime itself, and did not get it through a fork
    loaded_provider: bool  # the same for a GPU provider
    made_session: bool  # its memory showed that it made one through the C library
    context: Optional[bool]  # it had a CUDA context; None where that cannot be seen
    context_before_sessions: bool  # it had one before any of its sessions got a GPU provider


class Observation(TypedDict):
    sessions: List[ObservedSession]
    processes: List[ObservedProcess]


def judge(
    observation: Observation, output: str, name: str, gpu_expected: bool
) -> Tuple[CheckReport, List[FindingRecord]]:
    """Return the report of a command, and its findings on a host that has a GPU.

    `output` is what the command printed, and `name` is what messages call it. With `gpu_expected`
    false it may keep to the CPU, but a session that asks for the GPU must still get it. On a host
    with no GPU, use the report and leave the findings.

    >>> judge({"sessions": [], "processes": []}, "", "ort_check", True)
    ({'gpu': False, 'sessions': []}, [])
    """
    sessions = in_effect(observation["sessions"])
    gpu = _computed_on_gpu(observation)
    reports: List[SessionReport] = []
    for session in sessions:
        report = SessionReport(model=session["model"], asked=session["asked"], got=session["got"])
        if report not in reports:
            reports.append(report)

    findings = list(_fallbacks(observation, output, name))
    on_gpu = gpu or any(prefers_gpu(session["got"]) for session in sessions)
    if gpu_expected and not on_gpu and not findings:
        findings += _never_asked(sessions, observation["processes"], output, name)
    findings += _second_choices(sessions, name)
    return CheckReport(gpu=gpu, sessions=reports), findings


def summary(report: CheckReport) -> str:
    """Say in a few words what a check proves, to follow its name.

    >>> summary({"gpu": False, "sessions": []})
    'ran no model that could be seen, so it proves nothing of the GPU'
    """
    on_gpu = sum(prefers_gpu(session["got"]) for session in report["sessions"])
    on_cpu = sum(bool(session["got"]) for session in report["sessions"]) - on_gpu
    if report["gpu"]:
        beside = ", with {} on the CPU".format(_count(on_cpu, "model")) if on_cpu else ""
        return "computed on the GPU" + beside
    if on_gpu:
        return "loaded a model on the GPU but never ran it, so it proves nothing of the GPU"
    if on_cpu:
        return "had {} on the CPU, and proves nothing of the GPU".format(_count(on_cpu, "model"))
    return "ran no model that could be seen, so it proves nothing of the GPU"


def report_lines(report: CheckReport, name: str) -> List[str]:
    """Say what a check proves, and then where each of its first few models was.

    >>> session = {"model": "/m/a.onnx", "asked": [], "got": ["CPUExecutionProvider"]}
    >>> report_lines({"gpu": True, "sessions": [session]}, "It")
    ['It computed on the GPU, with 1 model on the CPU', '  a.onnx asked for no provider, got CPU']
    """
    lines = ["{} {}".format(name, summary(report))]
    for session in report["sessions"][:_MOST_LISTED]:
        model = os.path.basename(session["model"])
        asked = _short_names(session["asked"]) or "no provider"
        got = _short_names(session["got"]) or "an error"
        lines.append("  {} asked for {}, got {}".format(model, asked, got))
    others = len(report["sessions"]) - _MOST_LISTED
    if others > 0:
        lines.append("  and {} more".format(others))
    return lines


def _short_names(providers: List[str]) -> str:
    return "+".join(name.replace("ExecutionProvider", "") for name in providers)


def in_effect(sessions: List[ObservedSession]) -> List[ObservedSession]:
    """Leave out providers that were replaced before they had computed anything."""
    return [session for session in sessions if session["ran"] or not session["replaced"]]


def _computed_on_gpu(observation: Observation) -> bool:
    """Say whether a session ran on the GPU, or something other than a session made a context."""
    sessions = observation["sessions"]
    if any(session["ran"] and prefers_gpu(session["got"]) for session in sessions):
        return True
    # A session makes a context as soon as it has a GPU provider, even if it never uses it.
    explained = {each["pid"] for each in sessions if set(each["got"]) & set(GPU_PROVIDERS)}
    return any(
        process["context_before_sessions"] or process["pid"] not in explained
        for process in observation["processes"]
        if process["context"]
    )


def _fallbacks(observation: Observation, output: str, name: str) -> Iterator[FindingRecord]:
    """Find the sessions, and the processes seen only from outside, that did not get their GPU."""
    asking = [session for session in observation["sessions"] if prefers_gpu(session["asked"])]
    # A session that could not be made is no fallback if the program then got the GPU another way.
    served = {session["model"] for session in asking if prefers_gpu(session["got"])}
    fallen = [
        session
        for session in asking
        if not prefers_gpu(session["got"]) and (session["got"] or session["model"] not in served)
    ]
    if fallen:
        when = " during a run" if all(session["during_run"] for session in fallen) else ""
        message = "{} asked for the GPU and fell back to the CPU{}: {}. {}".format(
            name, when, _listed(fallen), _reasons(fallen) or _logged_reason(output)
        )
        yield finding("cpu-fallback", message, _FIX_THE_CAUSE)

    known = {session["pid"] for session in observation["sessions"]}
    commands = {
        process["command"]
        for process in observation["processes"]
        if process["loaded_provider"] and process["context"] is False
        if process["pid"] not in known
    }
    if commands:
        message = "In {}, {} asked ONNX Runtime for the GPU and never got it. {}".format(
            name, ", ".join(sorted(commands)), _logged_reason(output)
        )
        yield finding("cpu-fallback", message, _FIX_THE_CAUSE)


def _never_asked(
    sessions: List[ObservedSession], processes: List[ObservedProcess], output: str, name: str
) -> Iterator[FindingRecord]:
    """Judge a command that was never seen on the GPU, and in which nothing fell back."""
    allow = _ALLOW_CPU if name == "ort_check" else ""
    ask = _ASK_FOR_CUDA + allow
    in_c = sorted({process["command"] for process in processes if process["made_session"]})
    uncertain = any(process["context"] is None for process in processes)
    if sessions and not uncertain:
        message = "{} never used the GPU, since the program did not ask for CUDA: {}.".format(
            name, _listed(sessions)
        )
        if any(set(session["asked"]) & set(GPU_PROVIDERS) for session in sessions):
            message += " A provider that is listed after the CPU's is given no work."
        yield finding("cpu-fallback", message, ask)
    elif sessions:
        message = (
            "{} did not ask for CUDA: {}. On this platform it cannot be seen whether another "
            "library used the GPU."
        )
        yield finding("unverified", message.format(name, _listed(sessions)), ask, "warning")
    elif in_c and not uncertain:
        message = (
            "In {}, {} made a session and never used the GPU. Either it did not ask for CUDA, or "
            "the CUDA provider's library did not load. {}"
        ).format(name, ", ".join(in_c), _logged_reason(output))
        remedy = "Have the program add the CUDA provider to its session's options."
        yield finding("cpu-fallback", message, remedy + allow)
    elif not uncertain:
        unseen = {
            process["command"]
            for process in processes
            if process["loaded_runtime"] and not process["reported"]
        }
        if unseen:
            message = (
                "In {}, {} loaded ONNX Runtime and never used the GPU. No session was seen from "
                "outside: if it ran a model, it did so on the CPU."
            ).format(name, ", ".join(sorted(unseen)))
            remedy = "Have the program add the CUDA provider, and run a model."
            yield finding("unverified", message, remedy, "warning")


def _second_choices(sessions: List[ObservedSession], name: str) -> Iterator[FindingRecord]:
    """Warn of sessions that are on the GPU without their first choice, which is TensorRT."""
    demoted = [
        session
        for session in sessions
        if prefers_gpu(session["asked"]) and prefers_gpu(session["got"])
        if _first_gpu_provider(session["asked"]) not in session["got"]
    ]
    if demoted:
        message = "{} asked for {} and got {}: {}. {}".format(
            name,
            _first_gpu_provider(demoted[0]["asked"]),
            _first_gpu_provider(demoted[0]["got"]),
            _listed(demoted),
            _reasons(demoted),
        )
        remedy = "Set ort_tensorrt for the stack, or have the program ask only for CUDA."
        yield finding("cpu-fallback", message.strip(), remedy, "warning")


def _first_gpu_provider(providers: List[str]) -> str:
    return next(name for name in providers if name in GPU_PROVIDERS)


def _listed(sessions: List[ObservedSession]) -> str:
    """Name the models by the line that made their sessions: "a.onnx, b.onnx (made at x.py:3)"."""
    models: Dict[str, List[str]] = {}
    for session in sessions:
        models.setdefault(session["place"], []).append(os.path.basename(session["model"]))
    groups = ["{} (made at {})".format(_joined(models[place], ", "), place) for place in models]
    return _joined(groups, "; ")


def _reasons(sessions: List[ObservedSession]) -> str:
    reasons = [line for session in sessions for line in session["reason"].splitlines()]
    return "The reason: " + _joined(reasons, " Also: ") if reasons else ""


def _logged_reason(output: str) -> str:
    match = _CUDA_FAILURE.search(output) or _LOGGED_ERROR.search(output)
    if not match:
        return "The output gives no reason."
    return "The reason: " + match.group(1).strip()


def _joined(texts: List[str], separator: str) -> str:
    """Join the first few distinct texts, and count the others."""
    distinct = list(dict.fromkeys(texts))
    others = len(distinct) - _MOST_LISTED
    rest = " and {} more".format(others) if others > 0 else ""
    return separator.join(distinct[:_MOST_LISTED]) + rest


def _count(number: int, noun: str) -> str:
    return "{} {}{}".format(number, noun, "" if number == 1 else "s")
