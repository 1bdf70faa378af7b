"""The part of a plan that lies outside the prefix."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Package:
    name: str
    version: str = ""  # a pattern in Debian's notation, such as "10.*+cuda12.*"; the newest wins
    hold: bool = False  # keep it out of upgrades
    nvidia: bool = True  # from NVIDIA's or JetPack's repository; False: the distribution's
    locked: str = ""  # the version to take if it must be installed
    optional: bool = False  # it is passed over where no repository has such a version
    preferred: str = ""  # the version to take if a repository still has it
    remedy: str = ""  # what to do where no repository can give it


@dataclass(frozen=True)
class Need:
    """What the host lacks for one stack."""

    stack: str
    packages: tuple[Package, ...]
    paths: tuple[str, ...] = ()  # missing files; an installed package that owns one is reinstalled
    for_build: bool = False  # only the one host of its kind that compiles the wheel gets these


@dataclass(frozen=True)
class DriverPlan:
    branch: int | None = None  # None: nothing is installed, and what is there is only loaded
    module: str = ""
    packages: tuple[Package, ...] = ()  # with a module that DKMS builds
    signed: tuple[Package, ...] = ()  # the same with a module that the distribution signed
    headers: tuple[Package, ...] = ()
    follower: str = ""  # the name of what gives later kernels their headers; see driver.toml
    signed_follower: str = ""  # and of what gives them a signed module
    fabric: Package | None = None  # Fabric Manager; `optional` if its version may be its own
    nvswitch: bool = False  # Fabric Manager is needed, as NVSwitches are on the PCI bus
    bridged: tuple[Package, ...] = ()  # what it needs where the host finds them behind bridges


@dataclass(frozen=True)
class SystemPlan:
    steps: tuple[str, ...] = ()  # in words, for --dry and `ort-gpu plan`; none if nothing changes
    needs: tuple[Need, ...] = ()
    strict: bool | None = None  # what to set, before any verification; None: all is in order
    registered: str | None = None  # the folder to register, after any switch; "": none; None: as is
    restore: bool = False  # undo everything, once the last stack is gone
    driver: DriverPlan | None = None
