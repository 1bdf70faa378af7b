"""The resolver's inputs and results."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar, cast

from packaging.version import Version

from ...catalog.jetpack import JetPack, find_jetpack
from ...catalog.platforms import Platform, find_platform
from ...model.findings import Finding, HostFindings
from ...model.host import Gpu, Host
from ...model.stack import Artifact, FileTree, InstalledStack, Lock, Spec
from ...model.wheels import Catalog, Uses, Wheel
from ...settings import HostSettings, StackSettings
from ...support.versions import Wanted
from ...system.model import SystemPlan

T = TypeVar("T")
Kernels = Literal["native", "jit"]


@dataclass(frozen=True)
class OrtRequirement:
    """One requirement of the application on ONNX Runtime, and where it is written."""

    package: str  # "onnxruntime" or "onnxruntime-gpu"
    wanted: Wanted
    file: str  # its path, or "ort_requirements" for a line of a list
    locked: bool = False  # a lock chose this version; nobody wrote it

    @property
    def is_gpu(self) -> bool:
        return self.package == "onnxruntime-gpu"

    def __str__(self) -> str:
        return f"{self.package}{self.wanted} in {self.file}"


@dataclass(frozen=True)
class Application:
    """The user's packages, as read from `ort_requirements`."""

    lines: tuple[str, ...] = ()  # in the format of a requirements file, without ORT
    digest: str = ""  # of all that decides the dependencies, which own code does not
    ort: Wanted = Wanted()  # its own pin of onnxruntime
    constraints: tuple[str, ...] = ()
    # The name of a package or a file, and a hash that it may have: a SHA-256, or "sha512:...".
    hashes: tuple[tuple[str, str], ...] = ()
    cpu: Wanted = Wanted()  # the part of `ort` that pins the CPU package
    gpu: Wanted = Wanted()  # the part that pins the GPU package
    pins: str = ""  # a digest of the lines that `ort` was read from
    equal_pins: frozenset[str] = frozenset()  # that, and other digests of the same lines
    python: Wanted = Wanted()  # the Pythons that a project allows
    config: str = ""  # a pyproject.toml that holds the project's settings for uv
    notes: tuple[Finding, ...] = ()  # on what was left out
    require_hashes: bool = False
    from_lock: bool = False  # it was read from another tool's lock
    sources_locked: bool = False  # that lock says where every package comes from
    locked_wheels: frozenset[tuple[str, str, str]] = frozenset()  # name, version and URL
    ort_index: str = ""  # the index that the project names as the source of onnxruntime-gpu
    # Each line on ONNX Runtime. With a lock, `ort`, `cpu` and `gpu` hold only the lock's pins.
    ort_requirements: tuple[OrtRequirement, ...] = ()
    declared: tuple[str, ...] = ()  # beside a lock: what the project itself asks for, by name
    own_files: tuple[Artifact, ...] = ()  # the packages that were built from local projects
    own_code: tuple[tuple[str, str], ...] = ()  # the name of each, and a digest of its content
    build_requires: tuple[tuple[str, ...], ...] = ()  # what each needs in order to be built

    @property
    def declared_ort(self) -> Wanted:
        """The releases of ONNX Runtime that the project allows, whatever its lock has chosen."""
        return _joined(each for each in self.ort_requirements if not each.locked)

    @property
    def required_ort(self) -> Wanted:
        """The part of that which is about the GPU package. It never gives way."""
        return _joined(each for each in self.ort_requirements if each.is_gpu and not each.locked)

    @property
    def has_soft_pin(self) -> bool:
        """Whether a lock or a pin of the CPU package narrows that further. Those may give way."""
        return bool(self.cpu or self.locked_ort)

    @property
    def locked_ort(self) -> Version | None:
        """The release in the project's lock: of the GPU package, or else of the CPU package."""
        locked = {each.package: each.wanted.named for each in self.ort_requirements if each.locked}
        return locked.get("onnxruntime-gpu") or locked.get("onnxruntime")


def _joined(requirements: Iterable[OrtRequirement]) -> Wanted:
    return Wanted(",".join(dict.fromkeys(str(each.wanted) for each in requirements if each.wanted)))


@dataclass(frozen=True)
class GpuPackage:
    """One of the application's packages, with the CUDA libraries and GPU code in its binaries."""

    name: str
    version: str
    uses: Uses

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class NvidiaDependencies:
    """NVIDIA's wheels that a requirement such as torch depends on. ORT must use the same ones."""

    by: str  # who depends on them, for messages: "torch 2.8.0"
    major: int  # of CUDA
    cuda: Version | None  # the minor, if the CUDA runtime is among them
    cudnn: Version | None
    wheels: frozenset[str] = frozenset()  # their names
    pins: tuple[tuple[str, Wanted], ...] = ()  # those that a requirement names with a version


@dataclass(frozen=True)
class Lookups:
    """What the planner has learned over the network. It is empty in a plan made offline."""

    inspected_wheels: tuple[Wheel, ...] = ()  # wheels outside the catalogue, now measured
    missing_wheels: tuple[Wheel, ...] = ()  # wheels whose files cannot be had
    # What NVIDIA's apt or dnf repository carries. None: it has not been read.
    cuda_minors: tuple[Version, ...] | None = None
    tensorrt_versions: tuple[str, ...] | None = None
    release_without_pin: Version | None = None  # what a search found without a pin that is refused


@dataclass(frozen=True)
class PackageLimits:
    """How the application's packages, once uv has resolved them, narrow the choice of a stack."""

    python: Version | None = None  # the Python for which they were resolved
    newest_ort: Version | None = None  # the newest release that those which need ORT allow
    nvidia_wheels: NvidiaDependencies | None = None
    gpu_packages: tuple[GpuPackage, ...] | None = None  # None: their wheels have not been read
    ruled_out: tuple[Version, ...] = ()  # releases whose limits, such as numpy<2, they break
    # The release that a lock or a pin of the CPU package names cannot share their CUDA.
    ignore_soft_pin: bool = False
    ignore_gpu_pin: bool = False  # only to learn which release a refusal should suggest


@dataclass(frozen=True)
class ResolverInputs:
    """All that the resolver knows besides the host and the settings.

    The resolver does no I/O. To try something else, the planner calls it again with other inputs.
    """

    # Read from the controller's disk.
    catalog: Catalog
    application: Application = Application()
    own_wheel: Wheel | None = None  # `ort_wheel`, inspected
    files: tuple[FileTree, ...] = ()  # `ort_files`, listed and hashed
    source_digest: str = ""  # of the files in `ort_build_source`, if that is a folder

    # Learned while planning.
    lookups: Lookups = Lookups()
    packages: PackageLimits = PackageLimits()

    # Decided earlier.
    locked: Spec | None = None  # a lock file's stack, which overrides what is installed
    held: Spec | None = None  # after a rollback: its C API and TensorRT override the settings

    @property
    def file_digests(self) -> tuple[tuple[str, str], ...]:
        """The name and the digest of each entry of `ort_files`, as a `Spec` has them."""
        return tuple((tree.name, tree.digest) for tree in self.files)

    def with_lookups(self, **changes: Any) -> "ResolverInputs":
        """Return a copy in which these fields of `lookups` are changed."""
        return replace(self, lookups=replace(self.lookups, **changes))

    def with_packages(self, **changes: Any) -> "ResolverInputs":
        """Return a copy in which these fields of `packages` are changed."""
        return replace(self, packages=replace(self.packages, **changes))


@dataclass(frozen=True)
class Target:
    """The driver and the GPUs that a stack must serve."""

    driver: str | None = None
    gpus: tuple[Gpu, ...] = ()
    real: bool = True  # False: the host has none, and a stack can only be staged

    @cached_property
    def capabilities(self) -> tuple[Version, ...]:
        """The GPUs' compute capabilities, lowest first."""
        return tuple(sorted({gpu.capability for gpu in self.gpus if gpu.capability}))


@dataclass(frozen=True)
class StackRequest:
    """One call of the resolver: all that decides the choice of one stack."""

    host: Host
    settings: StackSettings
    inputs: ResolverInputs
    target: Target
    kept: Spec | None  # the installed or locked stack, whose parts stay where they still fit
    allow_defects: bool = False  # no release without a known defect fits

    @cached_property
    def platform(self) -> Platform | None:
        return platform_of(self.host)

    @cached_property
    def jetpack(self) -> JetPack | None:
        return find_jetpack(self.host.jetson.l4t) if self.host.jetson else None

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key`, since dozens of releases need the same results.

        `key` must hold all that the result depends on, besides this request.
        """
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(T, self._cache[key])

    @cached_property
    def _cache(self) -> dict[Hashable, object]:
        return {}


@dataclass(frozen=True)
class Blocker:
    """Why a release does not fit. It reads "1.28.0 needs X" or "1.24 and later need X"."""

    code: str  # "no-wheel" when only the settings stand in the way
    verb: Literal["need", "lack", "have"]
    what: str
    remedy: str = ""
    found: str = ""  # what the host has instead
    by_package: bool = False  # one of the application's packages objects, and not the host


@dataclass(frozen=True)
class Fit:
    """A stack that a wheel can make on this host, with notes and warnings about it."""

    spec: Spec
    kernels: Kernels
    notes: tuple[str, ...] = ()
    warnings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class StackPlan:
    """What a run will do to one stack, and why."""

    settings: StackSettings
    action: Literal["keep", "install", "repair", "rollback", "remove", "refuse"]
    spec: Spec | None = None
    kernels: Kernels = "native"
    reasons: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    target: Target = Target()
    installed: InstalledStack | None = None
    application: Application = Application()
    settled: bool = False  # it is refused for a reason that no other wheel could remove
    digest: str = ""  # of the settings that shape the stack
    held: bool = False  # it was rolled back
    lock: Lock | None = None  # added after the resolver, which downloads nothing
    files: tuple[FileTree, ...] = ()  # what `ort_files` names now, even if the stack is held
    lock_file: str = ""  # the name of the lock file that it follows

    @property
    def name(self) -> str:
        return self.settings.name


@dataclass(frozen=True)
class Plan(HostFindings):
    """What a run will do on one host: to each of its stacks, and to its system."""

    host: Host
    settings: HostSettings
    stacks: tuple[StackPlan, ...] = ()
    host_findings: tuple[Finding, ...] = ()
    system: SystemPlan = SystemPlan()
    watches: tuple[str, ...] = ()  # in words, each `ort_watch` that would be put into force

    @property
    def changes(self) -> bool:
        """Whether carrying out the plan would change anything on the host."""
        acts = any(stack.action not in ("keep", "refuse") for stack in self.stacks)
        return acts or bool(self.system.steps or self.watches)


def platform_of(host: Host) -> Platform | None:
    """Return the catalogue's entry for the host's distribution, or None if it has none."""
    os = host.os
    return find_platform(os.id, os.version, os.like, os.codename, host.arch, os.release)
