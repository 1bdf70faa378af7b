"""Checks that NVIDIA's kernel module was built for each kernel, and loads it."""

import glob
import os
import re
from typing import List, NamedTuple, Optional, Sequence

from ..agent import files, process
from ..agent.channel import TaskError, uninterrupted
from ..checks import smi
from . import kernels, protocol
from .guard import PATH, read_text
from .managers.base import Manager
from .record import opened

_BLACKLIST = "/etc/modprobe.d/ort-gpu-nouveau.conf"
_AT_BOOT = "/etc/modules-load.d/ort-gpu-fabric.conf"
_FABRIC = "nvidia-fabricmanager"
_TIMEOUT = 600  # seconds, for a command that builds nothing


class Module(NamedTuple):
    """A build of NVIDIA's kernel module."""

    version: str
    flavour: str  # "open" or "proprietary"

    @property
    def branch(self) -> int:
        return int(self.version.partition(".")[0])


def on_disk(kernel: str) -> Optional[Module]:
    """Find the module that a kernel would load, under any name that distributions give it."""
    for name in ("nvidia", "nvidia-current-open", "nvidia-current"):
        version = re.search(r"^\d+\.[\d.]+$", _modinfo("version", kernel, name), re.M)
        if version:
            is_open = re.search("MIT|GPL", _modinfo("license", kernel, name))
            return Module(version.group(), "open" if is_open else "proprietary")
    return None


def ensure_built(manager: Manager, releases: Sequence[str]) -> str:
    """Fail unless each of these kernels has the planned module, and return the module's version.

    Packages install without an error even if DKMS fails, so it is given one more try.
    """
    wanted = manager.job["branch"], manager.job["module"]
    versions = []
    for kernel in releases:
        found = on_disk(kernel)
        if not found or (found.branch, found.flavour) != wanted:
            manager.attempt("dkms", "autoinstall", "-k", kernel)
            found = on_disk(kernel)
        if not found or (found.branch, found.flavour) != wanted:
            which = "the running kernel" if kernel == releases[0] else "the next boot's kernel"
            message = "No {1} module of driver {0} was built for {2}, {3}."
            raise not_built(message.format(*wanted, which, kernel))
        versions.append(found.version)
    return versions[0]


def has_nvlink_bridge() -> bool:
    """Say whether NVSwitches lie behind ConnectX bridges, as on HGX B200, and so off the bus."""
    return any(
        read_text(device + "/vendor").strip() == "0x15b3" and "SW_MNG" in read_text(device + "/vpd")
        for device in glob.glob("/sys/bus/pci/devices/*")
    )


@protocol.ACTIVATE_DRIVER.served_by
def activate(job: protocol.DriverRequest) -> protocol.ActivationResult:
    """Load the module, or say why that must wait for a reboot."""
    os.environ["PATH"] += ":" + PATH
    plan = protocol.decode_driver(job["plan"])
    notes: List[str] = []
    releases = kernels.releases(job["kernel"])
    found = on_disk(job["kernel"])
    bridged = bool(plan.fabric) and has_nvlink_bridge()
    fabric = bridged or plan.nvswitch
    if bridged:  # Fabric Manager reaches the switches through this module
        os.makedirs(os.path.dirname(_AT_BOOT), exist_ok=True)
        files.write(_AT_BOOT, "ib_umad\n")
    loaded = read_text("/proc/driver/nvidia/version").partition("\n")[0]
    reboot = _why_reboot(found, loaded)
    if reboot:
        if not on_disk(releases[-1]):
            message = "The driver needs a reboot, but the kernel {} would start without a module."
            raise not_built(message.format(releases[-1]))
        if fabric:
            _run("fabric-manager", "Reinstall it.", "systemctl", "enable", _FABRIC)
        return {"notes": [] if loaded else _blacklist_nouveau(releases), "reboot": reboot}
    if not found:
        raise not_built("The kernel {} has no NVIDIA module.".format(job["kernel"]))
    if not loaded:
        _run("driver-not-loaded", "sudo dmesg | grep NVRM", "modprobe", "nvidia")
        notes.append("loaded driver " + found.version)
    if fabric and process.run(["systemctl", "is-active", _FABRIC], _TIMEOUT).status != 0:
        if bridged:
            _run("fabric-manager", "Install the kernel's extra modules.", "modprobe", "ib_umad")
        _run("fabric-manager", "journalctl -u " + _FABRIC, "systemctl", "enable", "--now", _FABRIC)
        notes.append("started Fabric Manager")
    with opened(job) as record:
        if record.driver:
            record.update_driver(pending=False, kernel=job["kernel"], version=found.version)
    return {"notes": notes, "reboot": None}


def _why_reboot(found: Optional[Module], loaded: str) -> Optional[str]:
    """Say why `found` cannot be loaded now. `loaded` is from /proc/driver/nvidia/version."""
    if loaded:
        return None if found == smi.parse_module(loaded) else "the old module is still loaded"
    return "nouveau holds the GPU" if os.path.isdir("/sys/module/nouveau") else None


def not_built(message: str) -> TaskError:
    """Make the error for a missing module, with DKMS's latest log."""
    logs = sorted(glob.glob("/var/lib/dkms/nvidia*/*/build/make.log"), key=os.path.getmtime)
    remedy = "See `dkms status`. A newer kernel often needs a newer branch, in ort_driver."
    return TaskError("module-build-failed", message, remedy, read_text(logs[-1]) if logs else "")


def _modinfo(field: str, kernel: str, name: str) -> str:
    result = process.run(["modinfo", "-F", field, "-k", kernel, name], _TIMEOUT)
    return result.output if result.status == 0 else ""


def _blacklist_nouveau(releases: Sequence[str]) -> List[str]:
    """Keep nouveau from loading at the next boot, and return a note if that is a change."""
    if os.path.exists(_BLACKLIST):
        return []
    os.makedirs(os.path.dirname(_BLACKLIST), exist_ok=True)
    tools = (["/usr/sbin/update-initramfs", "-u", "-k"], ["/usr/bin/dracut", "--force", "--kver"])
    tool = next((each for each in tools if os.path.exists(each[0])), None)
    with uninterrupted():  # with the file alone, a later run would take the work for done
        files.write(_BLACKLIST, "blacklist nouveau\noptions nouveau modeset=0\n")
        try:
            if tool:
                remedy = "Check the space in /boot, and run again."
                _run("driver-not-loaded", remedy, *tool, releases[-1])
        except TaskError:
            files.remove(_BLACKLIST)
            raise
    return ["blacklisted nouveau"]


def _run(code: str, remedy: str, *command: str) -> None:
    """Run a command. If it fails, raise a finding with this code and remedy."""
    with uninterrupted():
        result = process.run(command, _TIMEOUT)
    if result.status != 0:
        raise TaskError(code, "`{}` failed.".format(" ".join(command)), remedy, result.output)
