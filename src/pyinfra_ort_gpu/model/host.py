"""What is known about a host: the survey's result and the resolver's input."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from .findings import Finding
from .stack import InstalledStack

# How nvidia-smi answered. "mismatch" means that its library and the kernel module differ.
SmiState = Literal[
    "ok", "absent", "hung", "mismatch", "not-loaded", "no-devices", "denied", "failed"
]
Flavour = Literal["open", "proprietary"]  # of the kernel module


@dataclass(frozen=True)
class Os:
    """A Linux distribution, as /etc/os-release names it."""

    id: str
    version: str
    like: tuple[str, ...] = ()
    codename: str = ""  # of the Ubuntu or Debian release that it is, or derives from
    release: str = ""  # Amazon Linux's, such as 2023.6.20250107, which its version leaves out

    def __str__(self) -> str:
        return f"{self.id} {self.version}".strip()


@dataclass(frozen=True)
class Gpu:
    """One GPU. Its `capability` is the CUDA compute capability, such as 9.0."""

    index: int
    name: str
    capability: Version | None
    uuid: str = ""
    bus_id: str = ""  # as in sysfs: 0000:3b:00.0
    mig: tuple[str, ...] | None = None  # the instances' UUIDs; None when MIG is off
    lost: bool = False


@dataclass(frozen=True)
class Driver:
    """The state of NVIDIA's driver on a host."""

    version: str | None = None  # of the loaded module; text, since 535.183.01 keeps its zero
    flavour: Flavour | None = None
    smi: SmiState = "absent"
    smi_text: str = ""  # what nvidia-smi said when it failed
    libcuda: tuple[str, ...] = ()  # every copy of the driver's library


@dataclass(frozen=True)
class Jetson:
    """An NVIDIA Jetson board, and its release of Linux for Tegra (L4T)."""

    l4t: Version
    soc: str | None  # such as "tegra234"
    model: str = ""


@dataclass(frozen=True)
class DeviceFile:
    """A file in /dev, and the group that owns it."""

    path: str
    group: str


@dataclass(frozen=True)
class Python:
    """A Python interpreter on the host."""

    version: Version  # major.minor
    path: str
    default: bool = False  # what `python3` runs
    asked: str = ""  # the path in `ort_python` that leads to it, if any
    distutils: bool = True  # False: it needs that module, which Debian packages apart


@dataclass(frozen=True)
class Toolkit:
    """A CUDA toolkit on the host: the libraries of one major.minor version."""

    version: Version
    folders: tuple[str, ...]
    libraries: frozenset[str]  # sonames
    nvcc: bool = False
    asked: tuple[str, ...] = ()  # the `ort_cuda_home` paths that lead to it

    @property
    def home(self) -> str:
        """The toolkit's top folder, such as /usr/local/cuda-12.8."""
        folder = self.folders[0].partition("/targets/")[0]
        return folder.removesuffix("/lib64").removesuffix("/lib")


@dataclass(frozen=True)
class Cudnn:
    """A copy of cuDNN on the host, outside any stack."""

    version: Version  # only as exact as its file name: 9.14.0, or just 9
    folder: str
    cuda_major: int | None
    libraries: frozenset[str]


@dataclass(frozen=True)
class TensorRt:
    """A copy of TensorRT on the host."""

    version: Version
    folder: str
    libraries: frozenset[str]
    cuda_major: int | None = None  # known only if it came from a system package


@dataclass(frozen=True)
class Loader:
    """The dynamic loader's global configuration."""

    files: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each ld.so.conf file and its folders
    cached: tuple[tuple[str, str], ...] = ()  # soname and path of NVIDIA's libraries in the cache
    cuda_link: str | None = None  # where /usr/local/cuda leads


@dataclass(frozen=True)
class Prefix:
    """The folder that holds the stacks."""

    path: str
    free: int | None = None  # bytes
    writable: bool = True
    unsafe: str | None = None  # it, or a folder above it, if a user other than root can write there
    stacks: tuple[InstalledStack, ...] = ()
    elsewhere: tuple[str, ...] = ()  # folders of stacks under the other default prefix
    shipped: frozenset[str] = frozenset()  # hashes of the files that the controller sent earlier
    models: frozenset[str] = frozenset()  # those of the shipped files that belong to an `ort_model`
    unpacked: frozenset[str] = frozenset()  # hashes of the wheels in uv's cache
    standalone: tuple[str, ...] = ()  # the Pythons that this tool installed there
    selinux_type: str = ""  # its label's, or its nearest parent's, if SELinux is enforcing
    used: bool = False  # this tool keeps files there
    # Each stack whose last change did not succeed, and why. No findings means that it never ended.
    attempts: tuple[tuple[str, tuple[Finding, ...]], ...] = ()
    histories: tuple[tuple[str, str], ...] = ()  # each stack's history file, if it was requested
    # A claim is a host's name and machine id, then "shareable" if others could mount the prefix.
    claim: str = ""  # the `owner` file, which names the host that last changed the prefix
    own_claim: str = ""  # what this host would write there

    @property
    def shareable(self) -> bool:
        """Whether the prefix is on a file system that several hosts could mount."""
        return any(len(claim.split()) > 2 for claim in (self.claim, self.own_claim))

    @property
    def shared_with(self) -> str | None:
        """The name of another host that uses this same folder, as over NFS.

        A prefix that was copied with a machine image is not shared, though another host claimed it.
        """
        theirs = self.claim.split()
        ours = self.own_claim.split()
        claimed_by_another = bool(theirs) and theirs[:2] != ours[:2]
        return theirs[0] if claimed_by_another and self.shareable else None

    def stack(self, name: str) -> InstalledStack | None:
        """Return the installed stack of this name, if there is one."""
        return next((stack for stack in self.stacks if stack.name == name), None)


@dataclass(frozen=True)
class Host:
    """Everything that the survey found out about one host."""

    name: str
    os: Os
    arch: str
    glibc: Version | None  # None if the C library is not glibc
    prefix: Prefix
    glibcxx: Version | None = None  # None: not known
    root: bool = True
    user: str = "root"  # who logged in, before any sudo
    groups: tuple[str, ...] = ()  # that user's
    kernel: str = ""
    container: bool = False
    wsl: bool = False
    systemd: bool = False  # whether systemd is running
    jetson: Jetson | None = None
    tegra: bool = False  # it has the device files of a Jetson's GPU, even if `jetson` is None
    closed_devices: tuple[DeviceFile, ...] = ()  # those of them that `user` may not open
    system_numpy_1: bool = False  # the distribution's NumPy is a 1.x release
    pythons: tuple[Python, ...] = ()
    minimal_pythons: tuple[str, ...] = ()  # left out, as they lack most of their library
    unsafe_pythons: tuple[str, ...] = ()  # left out, because root must not run them
    python_packages: bool = True  # False once a deploy has found them unsafe to install
    driver: Driver = Driver()
    gpus: tuple[Gpu, ...] = ()  # the GPUs that the driver serves
    pci_gpus: tuple[Gpu, ...] = ()  # the GPUs on the PCI bus, with or without a driver
    nvswitch: bool = False
    toolkits: tuple[Toolkit, ...] = ()
    cudnns: tuple[Cudnn, ...] = ()
    tensorrts: tuple[TensorRt, ...] = ()
    loader: Loader = Loader()
    build_tools: frozenset[str] = frozenset()  # such as "git", "g++ 12", or a header's path
    fapolicyd: str | None = None  # its settings and rules, if it is running; only root reads them
    system_record: str = ""  # JSON: what this tool has changed outside the prefix
    circumstances: str = ""  # a digest of the boot, the driver, the GPUs and the loader's cache
    login: str = ""  # a digest of the user, and of the login's CUDA and loader variables

    def without_holds(self) -> Host:
        """Return the host as if no stack had been rolled back, for a plan that may move them."""
        stacks = tuple(replace(stack, held=None) for stack in self.prefix.stacks)
        return replace(self, prefix=replace(self.prefix, stacks=stacks))
