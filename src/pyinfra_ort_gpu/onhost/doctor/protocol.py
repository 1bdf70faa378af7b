"""The requests and results of doctor's tasks. The controller uses these records as they are."""

from typing import Dict, List, Optional

from ...model.records import FileRecord, FindingRecord, ManifestRecord, TypedDict
from ..agent.protocol import Task
from ..checks.protocol import Binary as Binary
from ..checks.protocol import Outcome, Subject
from ..stack.protocol import WhichChecks
from .uses import Copies, Reading

REPLACED = "_ort_gpu_replaced.json"  # in site-packages, after a fix that will not last


class CudaCode(TypedDict):
    """The binaries of a package that use CUDA."""

    modules: List[str]  # the names by which the package is imported
    binaries: List[Reading]
    copies: Copies
    folders: List[str]  # the search paths in the binaries
    extends_torch: bool  # they link to torch's own libraries


class DistributionRecord(TypedDict):
    """An installed package, as its metadata and its files describe it."""

    name: str
    version: str
    site: str  # the folder on sys.path that holds it
    folder: str  # the name of its .dist-info or .egg-info
    installer: str
    requires: List[str]  # with the requirements of its extras
    files: Dict[str, int]  # the size of each essential file of ONNX Runtime's or NVIDIA's
    missing: List[str]  # those of `files` that are gone
    corrupt: List[str]  # those of `files` whose content differs from their hashes
    code: Optional[CudaCode]
    own_ort: List[str]  # what its own copy of ONNX Runtime can run on; empty if it has none


class PackageRecord(TypedDict):
    """The package that an import finds, whichever distribution wrote its files."""

    folder: str
    version: str  # "" if it does not say
    cuda: str  # the CUDA version that it was built for; "" for a CPU build


class OrtRecord(PackageRecord):
    module: Optional[Binary]  # its Python extension module
    provider: Optional[Binary]  # its CUDA provider
    opens: List[str]  # the libraries that its Python code opens
    preload_dlls: bool  # it has the function of that name
    numpy: Optional[int]  # the NumPy major version that it was built against


class SearchRecord(TypedDict):
    """Where the loader looks. Every folder is a real path."""

    # The libraries in each folder, by file name. This includes folders where it does not look.
    folders: Dict[str, Dict[str, Binary]]
    path: List[List[str]]  # each entry of LD_LIBRARY_PATH, and its folder
    cache: List[List[str]]  # each soname in ld.so.cache, and its folder
    defaults: List[str]


class InterpreterRecord(TypedDict):
    """What a running Python says about itself."""

    version: str
    prefix: str  # the folder below which packages and their scripts get installed
    site: str  # where packages get installed
    sites: List[str]  # sys.path
    kind: str  # "venv", "uv", "conda" or "system"
    writable: bool  # this user can write to `site`
    hooks: Dict[str, str]  # the text of each .pth file that `--fix` wrote, by its name
    replaced: str  # the text of the file REPLACED, or ""
    program: Binary
    search: SearchRecord
    ort: Optional[OrtRecord]
    torch: Optional[PackageRecord]
    loaded: List[Binary]  # the libraries in the process once onnxruntime is imported
    conda: Dict[str, str]  # the conda package of each of NVIDIA's libraries, by its path
    # The path of each installer. "project" is the folder of its uv project, and "managed" is its
    # EXTERNALLY-MANAGED file.
    tools: Dict[str, str]
    variables: Dict[str, str]  # the environment variables that affect imports, loading and installs


class InspectRequest(TypedDict):
    pythons: List[str]
    folders: List[str]  # further folders that may hold NVIDIA's libraries
    timeout: int  # seconds


class InspectResult(TypedDict, total=False):
    """What was found for one interpreter. It has `inside` only if the interpreter ran."""

    python: str
    absent: bool
    manifest: ManifestRecord  # if it belongs to a stack
    unsafe: str  # a file that root would run, and that `owner` can change
    owner: str
    inside: InterpreterRecord
    distributions: List[DistributionRecord]
    unfinished: bool  # `--fix` is running, or was interrupted
    hung: bool
    log: str


class TrialRequest(WhichChecks):
    """Asks for the verification of one interpreter."""

    python: str
    prelude: Optional[str]  # code that the application runs before it makes a session
    subject: Optional[Subject]  # None for a stack, since its manifest describes it


class CommandRequest(TypedDict):
    """Asks to run a shell command of the user's, and to observe it."""

    command: str
    folder: Optional[str]  # where it runs; None: in the home folder
    python: Optional[str]  # the interpreter whose folder goes first on its PATH
    timeout: int  # seconds
    needs_gpu: bool  # it is an error if the command keeps to the CPU


class Session(TypedDict):
    """One session of ONNX Runtime that the command made."""

    model: str
    asked: List[str]
    got: List[str]  # empty if making it raised an error
    place: str  # the "file:line" that made it
    reason: str  # why a provider is missing, in ONNX Runtime's words


class CommandResult(TypedDict):
    gpu: bool  # some process computed on a GPU
    summary: str  # what that proves, in words that follow "The command"
    sessions: List[Session]
    findings: List[FindingRecord]


class ProjectRequest(TypedDict):
    """Asks for the files from which the environment at `prefix` may have been installed."""

    prefix: str
    folder: Optional[str]  # the user's working folder, if that is on this host


ProjectFiles = Dict[str, str]  # the content of each file in base64, by its path


class ProjectEdit(TypedDict):
    """Asks for a change to a uv project."""

    folder: str
    pyproject: str  # in base64, as the controller saw it
    new_pyproject: Optional[str]  # text to write before the commands run
    commands: List[List[str]]


class FixRequest(TypedDict):
    """Asks for a change to the environment at `prefix`, and for a check of the result."""

    prefix: str
    backup: str  # the folder in `prefix` for the old files, if the change cannot be undone
    site: str
    installed: List[str]  # the .dist-info folders that the controller saw
    remove: List[str]  # those of them whose packages are removed
    packages: List[FileRecord]
    installer: Optional[FileRecord]
    files: Dict[str, str]  # this and the next two are as in the request that installs a stack
    indexes: Dict[str, str]
    proxy: Optional[str]
    alias: Optional[str]  # the version at which the CPU `onnxruntime` is recorded as installed
    hooks: Dict[str, str]  # the text of each .pth file to write, and of REPLACED, by its name
    edit: Optional[ProjectEdit]
    project: ProjectRequest
    inspect: InspectRequest
    trial: TrialRequest


class FixResult(TypedDict):
    """The changed environment, and the outcome of its verification."""

    seen: InspectResult
    outcome: Outcome
    project: ProjectFiles
    edit_failure: Optional[str]  # why the project was left as it was


class FinishRequest(TypedDict):
    """Asks to keep or to undo a change."""

    prefix: str
    backup: str
    keep: bool


class FinishResult(TypedDict):
    """What happened to a change. With neither `kept` nor `left`, it was undone."""

    kept: bool
    left: bool  # it was left as it is, because somebody has modified its files
    saved: Optional[str]  # the folder that then holds the old files, if there were any


INSPECT: Task[InspectRequest, List[InspectResult]] = Task("doctor.tasks.inspect")
INSPECT_INSIDE: Task[List[str], None] = Task("doctor.inside.observe")
TRY: Task[TrialRequest, Outcome] = Task("doctor.tasks.verify")
OBSERVE: Task[CommandRequest, CommandResult] = Task("doctor.command.observe")
READ_PROJECT: Task[ProjectRequest, ProjectFiles] = Task("doctor.project.read")
FIX: Task[FixRequest, FixResult] = Task("doctor.fix.fix")
FINISH: Task[FinishRequest, FinishResult] = Task("doctor.fix.finish")
RESTORE: Task[FinishRequest, FinishResult] = Task("doctor.fix.restore")
