"""The part of a plan that lies outside the prefix."""

from dataclasses import dataclass

from ..onhost.system.protocol import DriverPlan as DriverPlan
from ..onhost.system.protocol import Package as Package


@dataclass(frozen=True)
class Need:
    """The system packages that a host must install for one stack."""

    stack: str
    packages: tuple[Package, ...]
    paths: tuple[str, ...] = ()  # missing files; an installed package that owns one is reinstalled
    for_build: bool = False  # only the one host of its kind that compiles the wheel gets these


@dataclass(frozen=True)
class SystemPlan:
    """All that one run changes outside the prefix."""

    steps: tuple[str, ...] = ()  # in words, for --dry and `ort-gpu plan`; none if nothing changes
    needs: tuple[Need, ...] = ()
    strict: bool | None = None  # the strict mode to set, before any verification; None: as it is
    registered: str | None = None  # the folder to register, after any switch; "": none; None: as is
    restore: bool = False  # undo everything, once the last stack is gone
    driver: DriverPlan | None = None
