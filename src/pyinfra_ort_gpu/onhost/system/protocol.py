"""The requests that change a host's system. A list of strings answers with what was changed."""

from typing import Dict, List, Optional

from ...model.records import TypedDict
from ..agent.protocol import Site, Task


class Package(TypedDict):
    """The fields of `system.model.Package`."""

    name: str
    version: str
    hold: bool
    nvidia: bool
    locked: str
    optional: bool
    preferred: str
    remedy: str


class Source(TypedDict):
    """NVIDIA's repository, or its mirror."""

    url: str
    suite: str
    key_url: str
    fingerprint: str
    suffix: str  # how the address of any copy of it ends; empty if only `url` will do
    login: Optional[List[str]]
    jetson: bool


class System(Site):
    manager: str  # empty on a distribution that the tool does not know
    source: Optional[Source]
    driver_packages: List[str]  # patterns for the names of the packages that make up a driver
    branch: Optional[int]  # only the driver's own deploy names a branch, and may touch the driver
    module: str


class Packages(System):
    packages: List[Package]
    paths: List[str]  # an installed package that has lost one of these is reinstalled


class Loader(TypedDict, total=False):
    strict: bool
    registered: str


class Arrange(System):
    loader: Loader


class Driver(System):
    """The running kernel, and the fields of `system.model.DriverPlan`."""

    kernel: str
    packages: List[Package]
    signed: List[Package]
    headers: List[Package]
    follower: str
    signed_follower: str
    fabric: Optional[Package]
    nvswitch: bool
    bridged: List[Package]
    oldest_branches: Dict[str, int]  # for each CUDA major, the oldest branch that runs it


class Restored(TypedDict):
    notes: List[str]
    used_by: str  # the generations elsewhere for which the packages stay, in words


class Activation(TypedDict):
    notes: List[str]
    reboot: Optional[str]  # why the module cannot be loaded before a reboot


INSTALL_PACKAGES: Task[Packages, List[str]] = Task("system.tasks.install")
ARRANGE: Task[Arrange, List[str]] = Task("system.tasks.arrange")
RESTORE: Task[System, Restored] = Task("system.tasks.restore")
INSTALL_DRIVER: Task[Driver, List[str]] = Task("system.driver.install")
ACTIVATE_DRIVER: Task[Driver, Activation] = Task("system.module.activate")
