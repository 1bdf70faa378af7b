"""What hosts observe of a check and of running processes. It runs on Python 3.6."""

from typing import Any, List, Optional

from .records import TypedDict


class SessionReport(TypedDict):
    """An ONNX Runtime session of a check: its model, and the providers it asked for and got."""

    model: str
    asked: List[str]
    got: List[str]  # empty if making the session raised an error


class CheckReport(TypedDict):
    """Where `ort_check` computed."""

    gpu: bool  # one of its processes computed on a GPU
    sessions: List[SessionReport]


def read_check(stored: Any) -> Optional[CheckReport]:
    """Return the report in a verdict, or None if it has none or it is damaged.

    >>> read_check({"gpu": True, "sessions": [{"model": "a.onnx"}]})
    """
    try:
        sessions = [
            SessionReport(
                model=str(each["model"]),
                asked=list(map(str, each["asked"])),
                got=list(map(str, each["got"])),
            )
            for each in stored["sessions"]
        ]
        return CheckReport(gpu=bool(stored["gpu"]), sessions=sessions)
    except (KeyError, TypeError):
        return None


class RunningProcess(TypedDict):
    """A process that runs from a stack."""

    pid: int
    command: str  # without its arguments, which may hold passwords
    generation: int
    gpu: str  # "gpu", "cpu-fallback" or "unknown"
    reason: str  # the likely cause of a fallback, or why it is unknown
    remedy: str
