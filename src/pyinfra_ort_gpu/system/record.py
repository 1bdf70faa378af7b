"""Reads a host's record of changes outside the prefix. `onhost.system.record` writes it."""

import json
from dataclasses import dataclass

from ..model.findings import Finding, error, newer_format
from ..model.host import Host

FORMAT = 1
_PATH = "/var/lib/ort-gpu/system.json"


@dataclass(frozen=True)
class SystemRecord:
    prefixes: tuple[str, ...] = ()
    toolkits: tuple[str, ...] = ()  # the homes of those that this tool installed
    packages: tuple[str, ...] = ()  # the names of those that it installed for stacks
    strict: bool = False
    registered: str = ""
    cuda_link: str = ""
    installing: bool = False
    driver: tuple[int, str] | None = None  # the branch and module that this tool installed
    driver_pending: bool = False  # its deploy has not come to its end
    driver_cut_off: bool = False  # nor has the installation of its packages
    driver_proven: tuple[str, str] = ("", "")  # the kernel and release with which it last loaded
    driver_held: tuple[str, ...] = ()  # the packages that it holds
    kernels_held: tuple[tuple[str, str], ...] = ()  # each with the package that brings its module
    undoable: bool = False  # something was changed for the stacks
    fault: Finding | None = None  # with one, nothing else is known


def read_record(host: Host) -> SystemRecord:
    if not host.system_record.strip():
        return SystemRecord()
    try:
        data = json.loads(host.system_record)
        if data["format"] > FORMAT:
            return SystemRecord(fault=newer_format(_PATH, data["format"]))
        driver = data.get("driver") or {}
        lasting = {"format", "cuda_link", "driver"}
        if driver.get("repository"):
            lasting |= {"sources", "keys"}
        return SystemRecord(
            prefixes=tuple(map(str, data.get("prefixes", ()))),
            toolkits=tuple(map(str, data.get("toolkits", ()))),
            packages=tuple(map(str, data.get("packages", ()))),
            strict=bool(data.get("strict")),
            registered=str(data.get("registered", "")),
            cuda_link=str(data.get("cuda_link", "")),
            installing=bool(data.get("installing")),
            driver=(int(driver["branch"]), str(driver["module"])) if driver else None,
            driver_pending=bool(driver.get("pending")),
            driver_cut_off=data.get("installing") == "driver",
            driver_proven=(driver.get("kernel", ""), driver.get("version", "")),
            driver_held=tuple(map(str, driver.get("held", ()))),
            kernels_held=tuple(driver.get("kernels_held", {}).items()),
            undoable=bool(set(data) - lasting),
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        remedy = "Restore it from a backup, or delete it to give up undoing what it lists."
        return SystemRecord(fault=error("broken-install", f"{_PATH} cannot be read.", remedy))
