"""A stack: what it is made of (`Spec`), and what a host holds of it (`InstalledStack`)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from .findings import Finding
from .records import ModelReport
from .statuses import Status
from .wheels import Wheel

CudaSource = Literal["packages", "jetpack", "wheels", "existing"]


@dataclass(frozen=True)
class PythonChoice:
    version: Version
    path: str
    standalone: bool = False


@dataclass(frozen=True)
class CudaChoice:
    version: Version  # major.minor
    source: CudaSource
    folders: tuple[str, ...] = ()  # on the host; none for wheels
    release: Version | None = None  # one release of the wheels, where a setting names it
    # Further sonames, which follow from the application. Older manifests do not list them.
    libraries: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class CudnnChoice:
    version: Version
    folder: str | None = None  # None: NVIDIA's wheel, inside the stack


@dataclass(frozen=True)
class CApiChoice:
    library: Literal["wheel", "archive", "build"]  # the last two bring their own headers
    headers: str = ""  # a digest of the folder in `ort_c_api`; empty for those of the tag


@dataclass(frozen=True)
class TensorRtChoice:
    major: int
    releases: str  # a pattern for the start of its version, such as "10" or "10.[0-4]"
    source: Literal["packages", "jetpack", "existing"]
    folder: str


@dataclass(frozen=True)
class Spec:
    """All that makes one generation differ from another."""

    wheel: Wheel  # with the one file for `python`
    python: PythonChoice
    cuda: CudaChoice
    cudnn: CudnnChoice
    application: str = ""  # a digest of `ort_requirements`
    system_site_packages: bool = False
    c_api: CApiChoice | None = None
    tensorrt: TensorRtChoice | None = None
    # The application's pins of ONNX Runtime. While they stay, so does the release that met them.
    pins: str = field(default="", compare=False)

    def __str__(self) -> str:
        return (
            f"ORT {self.wheel.build.version}, Python {self.python.version}, "
            f"CUDA {self.cuda.version} ({self.cuda.source}), cuDNN {self.cudnn.version}"
            + (f", TensorRT {self.tensorrt.major}" if self.tensorrt else "")
            + (", C API" if self.c_api else "")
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
        return self.url.startswith("file:")

    @property
    def path(self) -> Path:
        """Where a local file lies on the controller."""
        return Path(unquote(urlsplit(self.url).path))


@dataclass(frozen=True)
class Lock:
    packages: tuple[Artifact, ...]
    uv: Artifact  # the installer
    by_hand: tuple[str, ...] = ()  # names that someone added to an earlier generation
    extras: tuple[Artifact, ...] = ()  # further files that the controller sends
    # Only lock files and bundles hold these.
    system: tuple[tuple[str, str], ...] = ()  # names and versions of system packages
    python: Artifact | None = None  # a standalone one

    @property
    def hashes(self) -> frozenset[str]:
        return frozenset(package.sha256 for package in self.packages)


@dataclass(frozen=True)
class Manifest:
    generation: int
    spec: Spec
    lock: Lock


@dataclass(frozen=True)
class Verdict:
    """The last verification that came to a result."""

    status: Status
    circumstances: str
    at: str
    findings: tuple[Finding, ...] = ()
    models: tuple[ModelReport, ...] = field(default=(), hash=False)
    corrupt: tuple[str, ...] = ()  # libraries with the wrong content; its own by relative path
    seconds: float | None = None  # how long it took


@dataclass(frozen=True)
class Watch:
    """The `ort_watch` and `ort_metrics` that are in force on a host."""

    period: int = 0
    metrics: str | None = None
    stopped: bool = False  # the host runs systemd, and the timer is not both active and enabled
    ran: str = ""  # when a scheduled check last did


@dataclass(frozen=True)
class Origin:
    """The settings of a run that did not come from its inventory, with digests of their values."""

    deploy: str = ""  # the file that passed the keyword arguments, from the fleet's folder
    keywords: tuple[tuple[str, str], ...] = ()
    options: tuple[tuple[str, str], ...] = ()  # typed on the command line, as with `--data`
    digest: str = ""  # on a host: of all the settings that shaped the stack
    group_data: tuple[tuple[str, str], ...] = ()  # from a folder that `--group-data` named
    # For each keyword and option, what the inventory said of it then: a digest, or "" for nothing.
    overruled: tuple[tuple[str, str], ...] = ()

    @property
    def keys(self) -> list[str]:
        return sorted(key for key, _ in (*self.keywords, *self.options, *self.group_data))


@dataclass(frozen=True)
class InstalledStack:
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
    damaged: tuple[str, ...] = ()  # the stack's own files that are missing or changed
    gone: tuple[str, ...] = ()  # the host's files that it uses and that are missing
    replaced: tuple[str, ...] = ()  # size, time and path of each file that has changed
    distributions: tuple[tuple[str, str], ...] = ()  # name and version, as found
    # The name and the RECORD's lines of each that was installed after the generation was made.
    records: tuple[tuple[str, tuple[str, ...]], ...] = ()
    held: str | None = None  # after a rollback: digests of the settings that it overrules
    orphaned: bool = False  # it has generations, but its `current` link is lost
    origin: Origin | None = None
    watch: Watch = Watch()
    # What its `ort-verify` repeats: the last deploy's part of the circumstances, and `ort_gpus`.
    saved_checks: tuple[str, tuple[str, ...]] | None = None
    unfinished: bool = False  # a run was cut off, and left something to clear up or to do
