"""What hosts observe of a check and of running processes. It runs on Python 3.6."""

from typing import List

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


class RunningProcess(TypedDict):
    """A process that runs from a stack."""

    pid: int
    command: str  # without its arguments, which may hold passwords
    generation: int
    gpu: str  # "gpu", "cpu-fallback" or "unknown"
    reason: str  # the likely cause of a fallback, or why it is unknown
    remedy: str
