"""The JSON records that hosts store. Later releases may add keys, and must read these."""

import re
from typing import TYPE_CHECKING, Any, Dict, List, Optional

if TYPE_CHECKING:
    from typing import TypedDict as TypedDict

    from .findings import Kind, Severity
    from .statuses import Status
else:

    class TypedDict(dict):
        """Python 3.6 has no TypedDict. At run time, a typed dictionary is only a dictionary."""

        def __init_subclass__(cls, total: bool = True) -> None:
            pass


Json = Dict[str, Any]
PASSED = ("verified", "staged")  # the verdicts after which a generation may become current
# Starts the name of the metadata that tells installers that the GPU wheel serves as `onnxruntime`.
# They ignore the case, which sets it apart from the CPU wheel's.
ALIAS = "ONNXRuntime-"


class FileRecord(TypedDict):
    name: str
    version: str
    filename: str
    sha256: str
    size: int
    url: str


class _LaterSpec(TypedDict, total=False):
    pins: str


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
    generation: int
    created: str
    needs: List[str]  # the sonames that must load
    libraries: Dict[str, str]  # the path of each soname


class OriginRecord(TypedDict):
    """`origin.json`, which a stack has if some of its settings did not come from the inventory."""

    deploy: str  # the file that passed the keyword arguments
    keywords: Dict[str, str]  # the settings given as keyword arguments, with digests of the values
    options: Dict[str, str]  # the same for `--data`
    digest: str  # of the settings that shaped the stack
    # Release 0.1.0 did not write these two.
    group_data: Dict[str, str]  # the same for `--group-data`
    overruled: Dict[str, str]  # for each keyword and option, the digest of the inventory's value


class Fault(TypedDict):
    """A `Finding` that a host made, or keeps."""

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
    findings: List[Fault]
    models: List[ModelReport]
    corrupt: List[str]  # libraries whose content is wrong; the stack's own by relative path
    seconds: float  # how long the verification took
    check_failed: bool  # `ort_check` has failed, and no verification has passed since
    busy_at: str  # when a later check met a busy GPU, and so left this verdict standing


class VerdictRecord(_Details):
    """`verdict.json`, the result of a generation's last verification."""

    status: "Status"
    circumstances: str
    at: str


class _Ran(TypedDict, total=False):
    ran: str  # when `ort-verify --scheduled` last did


class WatchRecord(_Ran):
    """`watch.json`, which a stack has while `ort_watch` or `ort_metrics` is in force."""

    period: int  # seconds, or 0
    metrics: Optional[str]
    timer: Optional[str]  # the name of its units, without their endings


class AttemptRecord(TypedDict):
    """A change to a stack that has not succeeded. With no findings, it has not ended either."""

    findings: List[Fault]
    packages: List[FileRecord]  # what it may have left in the cache


def hold_text(digests: List[str], generations: List[int]) -> str:
    """Write a `held` file. It is in force only while one of the generations is current."""
    return "".join("{}\n".format(x) for x in [*digests, *map("generation {}".format, generations)])


def held_digests(text: str, current: Optional[int]) -> Optional[List[str]]:
    """Read a `held` file, or return None if it is not in force. A damaged one has no digests.

    The first release named no generation in it, and such a file is always in force. Nor does
    losing the link `current` end a hold.
    """
    generations = [int(number) for number in re.findall(r"^generation (\d+)$", text, re.M)]
    ended = generations and current is not None and current not in generations
    return None if ended else re.findall("[0-9a-f]{64}", text)
