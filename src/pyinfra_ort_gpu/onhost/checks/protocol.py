"""What a verification is asked to check, and what it reports."""

from typing import TYPE_CHECKING, Dict, List, Optional

from ...model.observed import CheckReport, RunningProcess
from ...model.records import FindingRecord, ModelReport, TypedDict
from ..agent.protocol import Task

if TYPE_CHECKING:
    from ...model.statuses import Status


class Binary(TypedDict, total=False):
    """What the headers of an ELF file say about it."""

    real: str  # its path, with links resolved
    machine: str
    soname: str
    needed: List[str]
    rpath: List[str]
    runpath: List[str]
    glibc: str
    glibcxx: str
    exec_stack: bool
    sass: List[str]  # the GPU architectures for which it has compiled code
    ptx: List[str]  # those for which it has code that the driver compiles
    size: int


class GpuRecord(TypedDict):
    """A GPU to run the checks on."""

    index: int
    name: str
    uuid: str
    instance: str  # what CUDA_VISIBLE_DEVICES must hold to select it


class ModelRecord(TypedDict):
    """One model of `ort_model`, with the paths that its files have on the host."""

    name: str
    path: str
    weights: Dict[str, str]  # the path of each external file, by the name that the model uses
    inputs: Optional[str]
    tolerance: float
    min_speedup: Optional[float]


class ServedGpus(TypedDict):
    """A range of compute capabilities, where 86 means 8.6, and the oldest driver for them."""

    first: int
    last: int
    driver: str  # empty on a Jetson
    cuda: str  # the newest CUDA that this driver runs


class RepeatOptions(TypedDict):
    """What `ort-verify` needs in order to repeat a generation's checks by itself."""

    save: str  # when these become the generation's checks: "passed" or "never"
    gpus: List[str]  # `ort_gpus`, which is empty for all
    private: List[str]  # the paths of the models' files that other users must not read
    program: str  # a digest of the code of `ort-verify`; earlier releases did not store it
    serves: List[ServedGpus]  # nor did they store this


class AccountOptions(TypedDict, total=False):
    """Who runs the checks. Without these, it is the user who asks for them."""

    user: str  # `ort_user`
    services: List[str]  # `ort_service`, whose `User=` counts if there is no `user`


class _OptionalChecks(AccountOptions, total=False):
    standing: RepeatOptions  # only a request that has it gives the generation an `ort-verify`
    cpu_allowed: bool  # `command` is meant to compute on the CPU
    visible_only: bool  # a GPU that CUDA_VISIBLE_DEVICES hides is no failure, if another is seen


class Checks(_OptionalChecks):
    """What to check. With no GPUs, the stack is only staged.

    Hosts store this as `checks.json`. So its keys keep their names, and a new key is optional.
    """

    gpus: List[GpuRecord]
    models: List[ModelRecord]
    command: Optional[str]  # `ort_check`
    content: bool  # whether to compare the files with their hashes
    patience: int  # the timeout of each probe and of `command`, in seconds
    circumstances: str  # the verdict's `Fingerprint`, as text; empty if no verdict may be recorded
    partial: bool  # the stack has checks that are not known here, so only a failure is recorded


class Subject(TypedDict):
    """What the environment under test holds. It comes from a manifest, or from doctor."""

    needs: List[str]  # the sonames that must load
    libraries: Dict[str, str]  # the path of each soname
    cuda_major: Optional[int]
    c_api: bool
    tensorrt: bool
    torch: bool


class Verification(Checks, Subject):
    """The checks, together with the environment that they run in."""


class ProbeRequest(Verification):
    """A verification on one device."""

    gpu: Optional[GpuRecord]  # None stands for the CPU


class GpuRun(TypedDict):
    """What one probe measured."""

    on: str  # the device, in words
    errors: Dict[str, Optional[float]]  # the relative error of each model; None if it is infinite
    loaded: List[str]  # the paths of the NVIDIA libraries that it loaded
    models: List[ModelReport]


class _OptionalOutcome(TypedDict, total=False):
    generation: Optional[int]  # the one that is current now
    seconds: float  # how long the verification took
    check: CheckReport  # where `ort_check` computed, if it ran
    processes: List[RunningProcess]  # those that run from the stack
    partial: bool  # some of the GPUs were skipped
    shared: bool  # other processes hold memory on one of the GPUs
    crowded: bool  # the GPU is too full, and stopping `ort_service` would make room
    ticket: str  # names the new generation that waits for that room
    stragglers: Dict[str, List[str]]  # the processes that still run on each older generation
    overtaken: bool  # another run had made the very same switch
    undone: bool  # the service was not healthy, so the switch was taken back
    idle: bool  # there was nothing that could be finished


class Outcome(_OptionalOutcome):
    """The result of a verification, or of a task that includes one."""

    status: "Status"
    findings: List[FindingRecord]
    log: str  # what the probes printed, if there are findings
    runs: List[GpuRun]


OBSERVE: Task[ProbeRequest, None] = Task("checks.probe.observe")
OBSERVE_C_API: Task[ProbeRequest, None] = Task("checks.probe.observe_c_api")
OBSERVE_IMPORTS: Task[List[str], None] = Task("checks.probe.observe_imports")
