"""The requests that change a host's system. An answer that is a list of strings says what changed.

`Package` and `DriverPlan` are also part of the controller's plan. JSON turns them into lists, so a
task passes them through `decode_packages` or `decode_driver` first.
"""

from typing import Dict, Iterable, List, NamedTuple, Optional, Tuple

from ...model.records import TypedDict
from ..agent.protocol import Site, Task


class Package(NamedTuple):
    """A deb or rpm that a host must have."""

    name: str
    version: str = ""  # a pattern in Debian's notation, such as "10.*+cuda12.*"; the newest wins
    hold: bool = False  # keep it out of upgrades
    nvidia: bool = True  # from NVIDIA's or JetPack's repository; False: the distribution's
    locked: str = ""  # the version to take if it must be installed
    optional: bool = False  # it is skipped where no repository has such a version
    preferred: str = ""  # the version to take if a repository still has it
    remedy: str = ""  # what to tell the user if no repository has it


class DriverPlan(NamedTuple):
    """The driver to install. Its packages' names may hold fields that driver.toml describes."""

    branch: Optional[int] = None  # None: nothing is installed, and what is there is only loaded
    module: str = ""  # "open" or "proprietary"
    packages: Tuple[Package, ...] = ()  # the driver, with a module that DKMS builds
    signed: Tuple[Package, ...] = ()  # the same, with a module that the distribution signed
    headers: Tuple[Package, ...] = ()  # the kernel's, for DKMS
    follower: str = ""  # the metapackage that gives later kernels their headers
    signed_follower: str = ""  # the metapackage that gives them a signed module
    fabric: Optional[Package] = None  # Fabric Manager; `optional` if it has versions of its own
    nvswitch: bool = False  # Fabric Manager is needed, as NVSwitches are on the PCI bus
    bridged: Tuple[Package, ...] = ()  # what it also needs for NVSwitches behind bridges


def decode_packages(sent: Iterable[Package]) -> Tuple[Package, ...]:
    """Turn the lists that JSON made of packages back into packages."""
    return tuple(map(Package._make, sent))


def decode_driver(sent: DriverPlan) -> DriverPlan:
    """Turn the list that JSON made of a driver's plan back into that plan."""
    plan = DriverPlan._make(sent)
    return plan._replace(
        packages=decode_packages(plan.packages),
        signed=decode_packages(plan.signed),
        headers=decode_packages(plan.headers),
        fabric=Package._make(plan.fabric) if plan.fabric else None,
        bridged=decode_packages(plan.bridged),
    )


class RepositoryRequest(TypedDict):
    """How the host reaches NVIDIA's repository or its mirror, and which key to trust."""

    url: str
    suite: str
    key_url: str
    fingerprint: str
    suffix: str  # how the address of any copy of it ends; empty if only `url` will do
    login: Optional[List[str]]  # a user and a password
    jetson: bool


class SystemRequest(Site):
    """What every request of this module begins with."""

    manager: str  # empty on a distribution that the tool does not know
    source: Optional[RepositoryRequest]
    driver_packages: List[str]  # patterns for the names of the packages that make up a driver
    branch: Optional[int]  # only the driver's own deploy names a branch, and may touch the driver
    module: str


class PackagesRequest(SystemRequest):
    packages: List[Package]
    paths: List[str]  # an installed package that has lost one of these is reinstalled


class PythonRequest(SystemRequest):
    python: str  # its path
    repair: bool  # this tool installed it, and may upgrade a library that is too old for it


class LoaderChanges(TypedDict, total=False):
    """The keys of system.json to set. One that is left out stays as it is."""

    strict: bool
    registered: str


class LoaderRequest(SystemRequest):
    loader: LoaderChanges


class DriverRequest(SystemRequest):
    kernel: str  # the running kernel's release
    plan: DriverPlan
    oldest_branches: Dict[str, int]  # for each CUDA major, the oldest branch that runs it


class RestoreResult(TypedDict):
    notes: List[str]
    used_by: str  # the generations in other prefixes for which the packages stay, in words


class ActivationResult(TypedDict):
    notes: List[str]
    reboot: Optional[str]  # why the module cannot be loaded before a reboot


INSTALL_PACKAGES: Task[PackagesRequest, List[str]] = Task("system.tasks.install")
TRY_PYTHON: Task[PythonRequest, List[str]] = Task("system.interpreter.try_python")
CONFIGURE_LOADER: Task[LoaderRequest, List[str]] = Task("system.tasks.configure_loader")
RESTORE: Task[SystemRequest, RestoreResult] = Task("system.tasks.restore")
INSTALL_DRIVER: Task[DriverRequest, List[str]] = Task("system.driver.install")
ACTIVATE_DRIVER: Task[DriverRequest, ActivationResult] = Task("system.module.activate")
