"""How the controller asks a host to run a task, and how the host answers.

Both sides import these declarations, so mypy checks both. They travel as JSON. Each subject, such
as `stack` or `checks`, declares its own tasks in the `protocol.py` of its folder.
"""

from typing import TYPE_CHECKING, Any, Callable, Dict, Generic, List, Optional, TypeVar

from ...model.records import Fault as Fault
from ...model.records import Json, ModelReport, PlannedManifest, TypedDict

if TYPE_CHECKING:
    from ...model.statuses import Status

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class Task(Generic[Request, Answer]):
    """A function of this package, named as "module.function", that another process may call."""

    def __init__(self, name: str) -> None:
        self.name = name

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

    finding: Fault
    log: str  # the output of the program that failed, in which the controller looks for causes
    aftermath: List[Fault]  # the state that it left the host in, whatever its cause was


class TaskEvent(TypedDict, total=False):
    """One line from a running task. An empty one only shows that the task is still alive."""

    progress: str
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


FETCH: Task[FetchRequest, bool] = Task("agent.web.fetch")


# Import the rest from `checks.protocol`, `stack.protocol` and `watch.protocol` instead.


class Binary(TypedDict, total=False):
    """What an ELF file says of itself."""

    real: str
    machine: str
    soname: str
    needed: List[str]
    rpath: List[str]
    runpath: List[str]
    glibc: str
    glibcxx: str
    exec_stack: bool
    sass: List[str]
    ptx: List[str]
    size: int


class Gpu(TypedDict):
    index: int
    name: str
    uuid: str
    instance: str  # what CUDA_VISIBLE_DEVICES must hold to select it


class UserModel(TypedDict):
    name: str
    path: str
    weights: Dict[str, str]  # the path of each external file, by the name that the model uses
    inputs: Optional[str]
    tolerance: float
    min_speedup: Optional[float]


class Standing(TypedDict):
    """What `ort-verify` needs, to repeat a generation's checks by itself."""

    save: str  # when these become the generation's checks: "always", "passed" or "never"
    gpus: List[str]  # `ort_gpus`, which is empty for all
    private: List[str]  # the paths of the models' files that other users must not read


class _Unattended(TypedDict, total=False):
    standing: Standing  # only a request that has it gives the generation an `ort-verify`
    visible_only: bool  # a GPU that CUDA_VISIBLE_DEVICES hides is no failure, if another is seen


class Checks(_Unattended):
    """How to verify. With no GPUs, the stack is only staged."""

    gpus: List[Gpu]
    models: List[UserModel]
    command: Optional[str]  # `ort_check`
    content: bool  # whether to compare the files with their hashes
    patience: int  # seconds
    circumstances: str  # recorded with the verdict; empty where no verdict may be recorded
    partial: bool  # the stack has checks that are not known here, so only a failure is recorded


class Subject(TypedDict):
    """What is verified. A generation's manifest says this, and doctor works it out for others."""

    needs: List[str]
    libraries: Dict[str, str]
    cuda_major: Optional[int]
    c_api: bool
    tensorrt: bool
    torch: bool


class GpuRun(TypedDict):
    on: str
    errors: Dict[str, Optional[float]]  # the relative error of each model; None if it is infinite
    loaded: List[str]
    models: List[ModelReport]


class _OfStack(TypedDict, total=False):
    generation: Optional[int]  # the one that is current now
    seconds: float  # how long the verification took
    partial: bool  # some of the GPUs were passed over
    shared: bool  # other processes hold memory on one of the GPUs
    stragglers: Dict[str, List[str]]  # the processes that still run on each older generation
    overtaken: bool  # another run had made the very same switch
    undone: bool  # `ort_health` failed, so the switch was taken back
    idle: bool  # there was nothing that could be finished


class Outcome(_OfStack):
    status: "Status"
    findings: List[Fault]
    log: str
    runs: List[GpuRun]


class Named(Site):
    name: str


class Current(Named):
    generation: Optional[int]  # the one that was current when the controller planned


class Switch(Current):
    on_switch: Optional[str]
    health: Optional[str]
    health_timeout: int
    keep: int
    hold: List[str]  # the digests of the settings under which a rollback would hold


class Install(Site):
    manifest: PlannedManifest
    files: Dict[str, str]  # by hash, the path of each file that the controller has sent
    indexes: Dict[str, str]  # uv's variables, which may hold logins


class Watch(Named):
    period: int  # seconds, or 0
    metrics: Optional[str]


FINISH: Task[Switch, Outcome] = Task("stack.tasks.finish")
WATCH: Task[Watch, List[Fault]] = Task("watch.timer.configure")
