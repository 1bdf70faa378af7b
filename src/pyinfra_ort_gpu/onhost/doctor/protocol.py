"""Doctor's requests and answers. The classes of `doctor.environment` explain the fields."""

from typing import Dict, List, Optional

from ...model.records import FileRecord, ManifestRecord, TypedDict
from ..agent.protocol import Task
from ..checks.protocol import Binary as Binary
from ..checks.protocol import Checks, Outcome, Subject
from .uses import Copies, Reading


class Code(TypedDict):
    """Those of a package's binaries that have to do with CUDA."""

    modules: List[str]  # the names by which it is imported
    binaries: List[Reading]
    copies: Copies
    folders: List[str]  # the search paths in the binaries
    extends_torch: bool


class Distribution(TypedDict):
    name: str
    version: str
    site: str
    folder: str
    installer: str
    requires: List[str]
    files: Dict[str, int]
    missing: List[str]
    corrupt: List[str]
    code: Optional[Code]


class Imported(TypedDict):
    folder: str
    version: str
    cuda: str


class Ort(Imported):
    binaries: Dict[str, Binary]
    opens: List[str]
    preload_dlls: bool
    numpy: Optional[int]


class Search(TypedDict):
    folders: Dict[str, Dict[str, Binary]]
    path: List[List[str]]
    cache: List[List[str]]
    defaults: List[str]


class Inside(TypedDict):
    version: str
    prefix: str
    site: str
    sites: List[str]
    kind: str
    writable: bool
    hooks: Dict[str, str]
    program: Binary
    search: Search
    ort: Optional[Ort]
    torch: Optional[Imported]
    loaded: List[Binary]
    conda: Dict[str, str]
    tools: Dict[str, str]
    variables: Dict[str, str]


class Look(TypedDict):
    pythons: List[str]
    folders: List[str]  # further places in which libraries may lie
    patience: int


class Seen(TypedDict, total=False):
    """What became of the look at one interpreter. Only one that ran has `inside`."""

    python: str
    absent: bool
    manifest: ManifestRecord
    unsafe: str  # a file that root would run, and that `owner` can change
    owner: str
    inside: Inside
    distributions: List[Distribution]
    unfinished: bool  # `--fix` is at work, or was cut off
    hung: bool
    log: str


class Trial(TypedDict):
    python: str
    prelude: Optional[str]  # what the application runs before it makes a session
    verify: Checks
    subject: Optional[Subject]  # None for one of our generations, whose manifest says it


class Mend(TypedDict):
    prefix: str
    backup: str  # the folder in it for the old files, if the change cannot be taken back
    site: str
    installed: List[str]  # the folders of metadata that the controller saw
    remove: List[str]  # some of those
    packages: List[FileRecord]
    installer: Optional[FileRecord]
    files: Dict[str, str]  # these three are as for a stack
    indexes: Dict[str, str]
    proxy: Optional[str]
    alias: Optional[str]  # the release that installers must take for the CPU `onnxruntime`
    hooks: Dict[str, str]  # the text of each file, by its name
    look: Look
    trial: Trial


class Mended(TypedDict):
    seen: Seen
    outcome: Outcome


class Settle(TypedDict):
    prefix: str
    backup: str
    keep: bool


class Settled(TypedDict):
    """What became of a change. With neither `kept` nor `left`, it was taken back."""

    kept: bool
    left: bool  # it stays where it stood, since somebody has changed its files
    saved: Optional[str]  # the folder that then holds the old files, if there were any


LOOK: Task[Look, List[Seen]] = Task("doctor.tasks.look")
LOOK_INSIDE: Task[List[str], None] = Task("doctor.inside.observe")
TRY: Task[Trial, Outcome] = Task("doctor.tasks.verify")
MEND: Task[Mend, Mended] = Task("doctor.mend.mend")
SETTLE: Task[Settle, Settled] = Task("doctor.mend.settle")
RESTORE: Task[Settle, Settled] = Task("doctor.mend.restore")
