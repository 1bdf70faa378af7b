"""How the controller asks a host to run a task, and how the host answers.

Both sides import these declarations, so mypy checks both. They travel as JSON. Each subject, such
as `stack` or `checks`, declares its own tasks in the `protocol.py` of its folder.
"""

from typing import Any, Callable, Generic, List, Optional, TypeVar

from ...model.records import FindingRecord as FindingRecord
from ...model.records import Json, TypedDict

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class Task(Generic[Request, Answer]):
    """A function of this package, named as "module.function", that another process may call."""

    def __init__(self, name: str) -> None:
        self.name = name
        module, _, self.function = name.rpartition(".")
        self.module = "onhost." + module

    def served_by(self, function: Callable[[Request], Answer]) -> Callable[[Request], Answer]:
        """Decorate the function with this, so that mypy holds its signature to the declaration."""
        assert "{}.{}".format(function.__module__, function.__name__).endswith("." + self.name)
        return function


class Envelope(TypedDict):
    """A request, with the name of its task and the options for running it."""

    task: str
    request: Any
    token: str  # starts each line of the answer, since a login script may print too
    limit: int  # seconds; 0 for a child process, whose parent keeps the time
    verbosity: int  # 1 reports each command that the host runs, and 2 its output too


class Failure(TypedDict):
    """What a task sends in place of its result when it fails."""

    finding: FindingRecord
    log: str  # the output of the program that failed, in which the controller looks for causes
    aftermath: List[FindingRecord]  # the state that it left the host in, whatever its cause was


class TaskEvent(TypedDict, total=False):
    """One line from a running task. An empty one only shows that the task is still alive."""

    progress: str
    downloaded: List[int]  # the bytes so far and in all; both are 0 when the downloads have ended
    result: Any
    failure: Failure
    # A probe reports to its parent before and after each step.
    step: str
    seen: Json
    raised: str
    loaded: List[str]


class Site(TypedDict):
    """The fields that most requests share: the prefix to work in, the timeouts and the proxy."""

    prefix: str
    lock_timeout: int  # seconds to wait for another run on this host
    limit: int  # `ort_timeout`, in seconds
    proxy: Optional[str]
    owner: str  # the line that marks the prefix as this host's
    claimed: str  # the line that the survey found there


class FetchRequest(Site):
    """Download `url` to `path`, if its content has this hash."""

    url: str
    login: Optional[List[str]]  # a user and a password
    sha256: str
    path: str


class Upload(TypedDict):
    """A file whose bytes, from `offset` on, follow the request on standard input."""

    path: str
    sha256: str
    size: int
    offset: int  # this many bytes have arrived before


PARTIAL = ".partial"  # holds an upload until it is whole, in the folder of its `path`

FETCH: Task[FetchRequest, bool] = Task("agent.web.fetch")
RECEIVE: Task[List[Upload], List[str]] = Task("agent.receive.receive")
