"""A stack: what it is made of (`Spec`), and what a host holds of it (`InstalledStack`)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from .findings import Finding, stored_findings
from .fingerprint import Fingerprint
from .observed import CheckReport, RunningProcess, read_check
from .records import Json, ModelReport, VerdictRecord
from .records import Watch as Watch
from .release import Release
from .statuses import Status
from .wheels import Wheel

CudaSource = Literal["packages", "jetpack", "wheels", "existing"]


@dataclass(frozen=True)
class PythonChoice:
    """The interpreter of a stack. A standalone one is installed into the prefix by this tool."""

    version: Version
    path: str
    standalone: bool = False


@dataclass(frozen=True)
class CudaChoice:
    """The CUDA version of a stack, and where its libraries come from."""

    version: Version  # major.minor
    source: CudaSource
    folders: tuple[str, ...] = ()  # on the host; none for wheels
    release: Version | None = None  # one release of the wheels, where a setting names it
    # More sonames, which the application needs. Older manifests do not list them.
    libraries: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class CudnnChoice:
    """The cuDNN version of a stack, and where its libraries are."""

    version: Version
    folder: str | None = None  # None: NVIDIA's wheel, inside the stack


@dataclass(frozen=True)
class CApiChoice:
    """Where a stack's libonnxruntime.so and C headers come from."""

    library: Literal["wheel", "archive", "build"]  # the last two include their own headers
    headers: str = ""  # a digest of the folder in `ort_c_api`; empty for the release's own


@dataclass(frozen=True)
class TensorRtChoice:
    """The TensorRT version of a stack, and where its libraries are on the host."""

    major: int
    releases: str  # a pattern for the start of its version, such as "10" or "10.[0-4]"
    source: Literal["packages", "jetpack", "existing"]
    folder: str


@dataclass(frozen=True)
class Spec:
    """What a generation is made of. A plan with a different spec needs a new generation."""

    wheel: Wheel  # with the one file for `python`
    python: PythonChoice
    cuda: CudaChoice
    cudnn: CudnnChoice
    application: str = ""  # a digest of `ort_requirements`
    system_site_packages: bool = False
    c_api: CApiChoice | None = None
    tensorrt: TensorRtChoice | None = None
    # The application's pins of ONNX Runtime. The release is kept while they are unchanged.
    pins: str = field(default="", compare=False)
    own_code: tuple[tuple[str, str], ...] = ()  # the name and a digest of each local project
    strict: bool = False  # `ort_strict`. Lock files leave it out, since it changes no package
    files: tuple[tuple[str, str], ...] = ()  # each name in `ort_files`, and its listing's hash

    def __str__(self) -> str:
        return (
            f"ORT {self.wheel.build.version}, Python {self.python.version}, "
            f"CUDA {self.cuda.version} ({self.cuda.source}), cuDNN {self.cudnn.version}"
            + (f", TensorRT {self.tensorrt.major}" if self.tensorrt else "")
            + (", C API" if self.c_api else "")
            + (", strict" if self.strict else "")
        )


@dataclass(frozen=True)
class Artifact:
    """One file to install, pinned by its hash."""

    name: str
    version: str
    filename: str
    sha256: str
    size: int
    url: str  # never with credentials; `file:` for one that the controller sends to the host

    @property
    def local(self) -> bool:
        """Whether the file is on the controller, so that a host cannot download it."""
        return self.url.startswith("file:")

    @property
    def path(self) -> Path:
        """The path of a local file on the controller."""
        return Path(unquote(urlsplit(self.url).path))


@dataclass(frozen=True)
class FileTree:
    """One entry of `ort_files`, as the controller has found it."""

    name: str
    digest: str  # the SHA-256 of `listing`
    listing: str = field(compare=False, repr=False)  # see `onhost.stack.listing`
    sources: Mapping[str, Path] = field(compare=False, repr=False)  # each file, by its hash


@dataclass(frozen=True)
class Lock:
    """Every file that is installed into a generation, pinned by its hash."""

    packages: tuple[Artifact, ...]
    uv: Artifact  # the installer
    by_hand: tuple[str, ...] = ()  # packages that someone installed into an earlier generation
    extras: tuple[Artifact, ...] = ()  # further files that the controller sends
    # Only lock files and bundles hold these.
    system: tuple[tuple[str, str], ...] = ()  # names and versions of system packages
    python: Artifact | None = None  # a standalone one
    build_tools: tuple[Artifact, ...] = ()  # what the controller needs to build local projects
    # The packages that were built from local projects. A lock file leaves them out.
    own: tuple[str, ...] = ()
    # The hash of each package that carries its own copy of ONNX Runtime, and that copy's providers.
    own_runtimes: tuple[tuple[str, tuple[str, ...]], ...] = field(default=(), compare=False)

    @property
    def hashes(self) -> frozenset[str]:
        """The SHA-256 of each package, except the application's own."""
        return frozenset(each.sha256 for each in self.packages if each.name not in self.own)

    def with_own(self, files: tuple[Artifact, ...]) -> "Lock":
        """Return the lock with these builds of local projects, in place of any that it has."""
        if not files:
            return self
        names = tuple(sorted(file.name for file in files))
        others = [each for each in self.packages if each.name not in (*names, *self.own)]
        packages = sorted([*others, *files], key=lambda package: package.name)
        return replace(self, packages=tuple(packages), own=names)


@dataclass(frozen=True)
class Manifest:
    """What a generation's `manifest.json` says: its number, its spec and its files."""

    generation: int
    spec: Spec
    lock: Lock
    release: Release | None = None


@dataclass(frozen=True)
class Verdict:
    """The stored result of a generation's last verification."""

    status: Status
    circumstances: Fingerprint
    at: str
    findings: tuple[Finding, ...] = ()
    models: tuple[ModelReport, ...] = field(default=(), hash=False)
    corrupt: tuple[str, ...] = ()  # libraries with the wrong content; its own by relative path
    seconds: float | None = None  # how long it took
    check: CheckReport | None = field(default=None, hash=False)  # where `ort_check` computed

    @classmethod
    def from_json(cls, record: VerdictRecord) -> "Verdict":
        """Read `verdict.json`. Raises KeyError or TypeError if it is damaged."""
        return cls(
            status=record["status"],
            circumstances=Fingerprint.parse(record["circumstances"]),
            at=record["at"],
            findings=stored_findings(record),
            models=tuple(record.get("models", ())),
            corrupt=tuple(record.get("corrupt", ())),
            seconds=record.get("seconds"),
            check=read_check(record.get("check")),
        )


@dataclass(frozen=True)
class SavedChecks:
    """The parts of `checks.json` that show whether a generation's `ort-verify` is up to date."""

    fingerprint: Fingerprint  # without the host's part
    gpus: tuple[str, ...]  # `ort_gpus`
    program: str  # a digest of the program's code; empty if an earlier release wrote it

    @classmethod
    def from_json(cls, record: Json) -> "SavedChecks":
        """Read `checks.json`. Raises KeyError or TypeError if it is damaged."""
        return cls(
            fingerprint=Fingerprint.parse(record["circumstances"]),
            gpus=tuple(record["standing"]["gpus"]),
            program=record["standing"].get("program", ""),
        )


@dataclass(frozen=True)
class Origin:
    """The settings of a run that did not come from its inventory, with digests of their values."""

    deploy: str = ""  # the file that passed the keyword arguments, from the fleet's folder
    keywords: tuple[tuple[str, str], ...] = ()
    options: tuple[tuple[str, str], ...] = ()  # typed on the command line, as with `--data`
    digest: str = ""  # of all the settings that the stack was built with; only hosts have it
    group_data: tuple[tuple[str, str], ...] = ()  # from a folder that `--group-data` named
    # For each keyword and option, the digest of the inventory's value then, or "" if it had none.
    overruled: tuple[tuple[str, str], ...] = ()

    @property
    def keys(self) -> list[str]:
        """The names of these settings, whatever their source."""
        return sorted(key for key, _ in (*self.keywords, *self.options, *self.group_data))

    def to_json(self) -> Json:
        """Return the content of `origin.json`, which a host stores without reading it."""
        values = vars(self).items()
        return {name: dict(value) if isinstance(value, tuple) else value for name, value in values}

    @classmethod
    def from_json(cls, record: Json) -> "Origin":
        """Read `origin.json`. Raises KeyError, TypeError or AttributeError if it is damaged."""
        return cls(
            deploy=str(record["deploy"]),
            keywords=tuple(record["keywords"].items()),
            options=tuple(record["options"].items()),
            digest=str(record["digest"]),
            # Release 0.1.0 did not write these two.
            group_data=tuple(record.get("group_data", {}).items()),
            overruled=tuple(record.get("overruled", {}).items()),
        )


@dataclass(frozen=True)
class InstalledStack:
    """A stack as the survey found it on a host."""

    name: str
    folder: str
    current: int | None = None  # the generation that `current` links to
    manifest: Manifest | None = None  # None: there is none, or it cannot be read
    newer_format: int | None = None  # the manifest's format, if this release does not know it
    verdict: Verdict | None = None
    previous: int | None = None
    previous_spec: Spec | None = None
    previous_hashes: frozenset[str] = frozenset()
    previous_lock: Lock | None = None
    generations: tuple[Manifest, ...] = ()  # all of them, if the run has `ort_rollback_to`
    damaged: tuple[str, ...] = ()  # the stack's own files that are missing or changed
    gone: tuple[str, ...] = ()  # the host's files that it uses and that are missing
    replaced: tuple[str, ...] = ()  # size, time and path of each file that has changed
    distributions: tuple[tuple[str, str], ...] = ()  # name and version of each installed package
    # For each package that was installed after the generation was built: its name and its RECORD.
    records: tuple[tuple[str, tuple[str, ...]], ...] = ()
    held: str | None = None  # after a rollback: digests of the settings that it overrules
    orphaned: bool = False  # it has generations, but its `current` link is lost
    origin: Origin | None = None
    watch: Watch = field(default_factory=Watch)
    saved_checks: SavedChecks | None = None
    hooks: str = ""  # a digest of its saved hooks; empty if it has saved none
    services: tuple[str, ...] = ()  # the units of `ort_service` among them
    # None unless the survey was asked for them, and could list them.
    processes: list[RunningProcess] | None = field(default=None, compare=False)
    # What is wrong with its `services` now. It is None in the same cases.
    service_findings: tuple[Finding, ...] | None = field(default=None, compare=False)
    unfinished: bool = False  # a run was interrupted, and left something to clean up or finish
