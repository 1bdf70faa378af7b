"""The files in which hosts store a stack's state, and the readers that both sides share.

Later releases may add keys, and must still read these. tests/formats has samples.
"""

import re
from typing import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional

if TYPE_CHECKING:
    from typing import TypedDict as TypedDict

    from .findings import Kind, Severity
    from .observed import CheckReport
    from .statuses import Status
else:

    class TypedDict(dict):
        """Python 3.6 has no TypedDict. At run time, a typed dictionary is only a dictionary."""

        def __init_subclass__(cls, total: bool = True) -> None:
            pass


Json = Dict[str, Any]
ROOT_PREFIX = "/opt/ort-gpu"  # the defaults of `ort_prefix`, which survey.sh knows too
USER_PREFIX = "~/.local/share/ort-gpu"

PASSED = ("verified", "staged")  # the verdicts after which a generation may become current
# A stack has an extra .dist-info folder, which tells installers that `onnxruntime` is installed.
# Its name starts like this. Installers ignore the case, which tells it from the CPU wheel's.
ALIAS = "ONNXRuntime-"


class FileRecord(TypedDict):
    """A file that is pinned by its hash, as manifests and requests list it."""

    name: str
    version: str
    filename: str
    sha256: str
    size: int
    url: str


class _LaterSpec(TypedDict, total=False):
    pins: str
    strict: bool  # only in a manifest, and only when `ort_strict` is on
    release: Json  # only in a manifest; a `model.release.Release`
    files: List[Json]  # see `onhost.stack.listing`
    own_code: Dict[str, str]
    own_runtimes: Dict[str, List[str]]  # only in a manifest; see `model.stack.Lock`


class SpecRecord(_LaterSpec):
    """A `Spec`. Each of its parts has the fields of the class that `model.stack` gives it."""

    ort: Json
    python: Json
    cuda: Json
    cudnn: Json
    application: str
    system_site_packages: bool
    c_api: Optional[Json]
    tensorrt: Optional[Json]


class PlannedManifest(SpecRecord):
    """The part of `manifest.json` that the controller knows before the generation is built."""

    format: int
    stack: str
    packages: List[FileRecord]
    installer: FileRecord
    by_hand: List[str]
    extras: List[FileRecord]


class ManifestRecord(PlannedManifest):
    """`manifest.json`, which says what a generation is made of. `model.manifest` reads it."""

    generation: int
    created: str
    needs: List[str]  # the sonames that must load
    libraries: Dict[str, str]  # the path of each soname


class FindingRecord(TypedDict):
    """A `Finding` as JSON, the form in which hosts report and store it."""

    code: str
    severity: "Severity"
    message: str
    remedy: str
    kind: "Kind"


class _Measured(TypedDict, total=False):
    provider: str
    gpu_nodes: int
    cpu_nodes: int
    gpu_ms: float
    cpu_ms: float


class ModelReport(_Measured):
    """How one of the user's models ran. What was not measured is left out."""

    name: str
    compared: List[str]  # outputs, and inner tensors in place of those that cannot be compared
    not_compared: Dict[str, str]  # each such output, and why
    error: Optional[float]  # the largest; None if it is infinite


class _Details(TypedDict, total=False):
    findings: List[FindingRecord]
    models: List[ModelReport]
    check: Optional["CheckReport"]  # None if `ort_check` did not run
    corrupt: List[str]  # libraries whose content is wrong; the stack's own by relative path
    seconds: float  # how long the verification took
    check_failed: bool  # `ort_check` has failed, and no verification has passed since
    busy_at: str  # when a later check found the GPU busy, and so did not replace this verdict


class VerdictRecord(_Details):
    """`verdict.json`, the result of a generation's last verification."""

    status: "Status"
    circumstances: str
    at: str


class Watch(NamedTuple):
    """`watch.json`, which a stack has while `ort_watch` or `ort_metrics` is in force."""

    period: int = 0  # seconds between checks, or 0 for none
    metrics: Optional[str] = None
    timer: Optional[str] = None  # the name of its systemd units, without their endings
    ran: str = ""  # when `ort-verify --scheduled` last ran
    stopped: bool = False  # not stored: the survey found the timer inactive or disabled

    @classmethod
    def from_json(cls, record: Json) -> "Watch":
        """Read the file's content. A missing key gets its default."""
        return cls(
            period=record.get("period", 0),
            metrics=record.get("metrics"),
            timer=record.get("timer"),
            ran=str(record.get("ran", "")),
        )

    def to_json(self) -> Json:
        """Return the file's content. It has `ran` only after a scheduled check."""
        record: Json = {"period": self.period, "metrics": self.metrics, "timer": self.timer}
        if self.ran:
            record["ran"] = self.ran
        return record


class AttemptRecord(TypedDict):
    """A change to a stack that has not succeeded. With no findings, it has not ended either."""

    findings: List[FindingRecord]
    packages: List[FileRecord]  # what it may have left in the cache


class Pending(NamedTuple):
    """The `switched` file: a switch that has begun, and whose service has not yet followed it."""

    current: Optional[int]  # the switch has happened once this generation is current
    previous: Optional[int]
    undoable: bool  # a failure of `ort_health` undoes it
    earlier: Any = None  # the switch that was pending before it


def read_pending(data: Any, current: Optional[int]) -> Pending:
    """Read the parsed JSON of a `switched` file. `current` is the generation that is in use.

    >>> read_pending([3, 2, True, None], current=2)
    Pending(current=3, previous=2, undoable=True, earlier=None)

    The first release wrote only the number of the previous generation:

    >>> read_pending(2, current=3)
    Pending(current=3, previous=2, undoable=False, earlier=None)
    """
    if isinstance(data, list) and len(data) == len(Pending._fields):
        return Pending(*data)
    return Pending(current, data if isinstance(data, int) else None, False)


# A line of a `held` file, among its digests: the rollback was automatic, since the service failed.
AFTER_FAILURE = "after-failure"


def hold_text(digests: List[str], generations: List[int]) -> str:
    r"""Return the text of a `held` file, which is in force while one of the generations is current.

    >>> hold_text(["ab12"], [3])
    'ab12\ngeneration 3\n'
    """
    lines = [*digests, *("generation {}".format(number) for number in generations)]
    return "".join(line + "\n" for line in lines)


def held_digests(text: str, current: Optional[int]) -> Optional[List[str]]:
    """Return the settings' digests in a `held` file, or None if the hold is no longer in force.

    `current` is the generation that is in use. A damaged file is a hold with no digests. The first
    release named no generation in the file, and such a hold is always in force. So is one whose
    stack has lost its `current` link.
    """
    generations = [int(number) for number in re.findall(r"^generation (\d+)$", text, re.M)]
    ended = generations and current is not None and current not in generations
    if ended:
        return None
    digests: List[str] = re.findall("[0-9a-f]{64}", text)
    return [*digests, AFTER_FAILURE] if digests and AFTER_FAILURE in text else digests
