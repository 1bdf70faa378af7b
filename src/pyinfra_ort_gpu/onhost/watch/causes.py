"""Finds the likely reason why a running process could not use the GPU, by looking from outside."""

import glob
import os
import re
import stat
from typing import Dict, List, NamedTuple, Optional

from ..agent import process
from . import procfs

_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm")  # CUDA needs these, and one numbered device
_UNIT_SETTINGS = ("PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock")


class Cause(NamedTuple):
    text: str  # a whole sentence
    remedy: str


NO_DEVICE = Cause(
    "This host has no /dev/nvidia0 or other GPU device.",
    "Load the driver or attach a GPU, and restart the process.",
)


def likely_cause(pid: int, maps: procfs.Maps) -> Optional[Cause]:
    """Return the first thing found that keeps a process from the GPU, if there is one."""
    gpus = gpu_devices()
    unit = unit_of(procfs.read(pid, "cgroup") or "")
    return (
        variables_cause(procfs.environment(pid), len(gpus))
        or _stub_cause(maps.driver)
        or (sandbox_cause(unit, _unit_settings(unit)) if unit else None)
        or _devices_cause(pid, gpus)
    )


def gpu_devices() -> List[str]:
    """List the device file of each GPU."""
    return glob.glob("/dev/nvidia[0-9]*")


def variables_cause(variables: Dict[str, str], gpu_count: int) -> Optional[Cause]:
    """Blame CUDA_VISIBLE_DEVICES if it hides every GPU. CUDA reads it up to its first bad entry.

    >>> variables_cause({"CUDA_VISIBLE_DEVICES": "1"}, gpu_count=1).text
    "It was started with CUDA_VISIBLE_DEVICES='1', which names none of this host's GPUs."
    >>> variables_cause({"CUDA_VISIBLE_DEVICES": "1"}, gpu_count=2)
    """
    value = variables.get("CUDA_VISIBLE_DEVICES")
    if value is None:
        return None
    first = value.partition(",")[0].strip()
    if first.startswith(("GPU-", "MIG-")) or (first.isdecimal() and int(first) < gpu_count):
        return None
    text = "It was started with CUDA_VISIBLE_DEVICES={!r}, which names none of this host's GPUs."
    return Cause(text.format(value), "Unset or correct the variable, and restart the process.")


def unit_of(cgroups: str) -> Optional[str]:
    """Return the system service that the text of /proc/PID/cgroup names.

    >>> unit_of("0::/system.slice/ocr.service")
    'ocr.service'
    """
    match = re.search(
        r"(?m)^\d+:(?:name=systemd)?:(?:/[^/\n]+\.slice)+/([^/\n]+\.service)", cgroups
    )
    return match.group(1) if match and not match.group(1).startswith("user@") else None


def sandbox_cause(unit: str, settings: List[str]) -> Optional[Cause]:
    """Blame a unit's sandbox, given the "Name=value" lines of `systemctl show`."""
    if "PrivateDevices=yes" in settings:
        text = "Its unit, {}, has PrivateDevices=yes, which hides the GPU's devices.".format(unit)
        return Cause(text, "Set PrivateDevices=no in the unit, and restart it.")
    allowed = [line for line in settings if re.match(r"DeviceAllow=\S", line)]
    policies = [line for line in settings if re.match("DevicePolicy=(closed|strict)", line)]
    if not policies and not allowed:
        return None
    needed = {
        "/dev/nvidiactl": r"/dev/nvidiactl|char-nvidia(ctl|-frontend|\*)?\s",
        "/dev/nvidia-uvm": r"/dev/nvidia-uvm\s|char-nvidia(-uvm|\*)\s",
        "/dev/nvidia0": r"/dev/nvidia\d|char-nvidia(-frontend|\*)?\s",
    }
    missing = [path for path in needed if not re.search(needed[path], "\n".join(allowed))]
    if not missing:
        return None
    # ProtectClock=yes adds a DeviceAllow for the clock, and any DeviceAllow shuts out the rest.
    setting = (policies or [line for line in settings if line == "ProtectClock=yes"] or allowed)[0]
    text = "Its unit, {}, has {}, and does not allow {}.".format(unit, setting, ", ".join(missing))
    lines = ", ".join("`DeviceAllow={} rw`".format(path) for path in missing)
    return Cause(text, "Add {} to the unit, and restart it.".format(lines))


def _unit_settings(unit: str) -> List[str]:
    command = ["systemctl", "show", "--property=" + ",".join(_UNIT_SETTINGS), "--", unit]
    return process.run(command, 10).output.splitlines()


def _stub_cause(driver: str) -> Optional[Cause]:
    if "/stubs/" not in driver:
        return None
    text = "It loaded {}, which is the toolkit's stub and not the driver.".format(driver)
    return Cause(text, "Take the stub's folder out of LD_LIBRARY_PATH, and restart the process.")


def _devices_cause(pid: int, gpus: List[str]) -> Optional[Cause]:
    needed = [[path] for path in _DEVICES if os.path.exists(path)] + ([gpus] if gpus else [])
    for alternatives in needed:
        causes = [device_cause(pid, path) for path in sorted(alternatives)]
        if all(causes):
            return causes[0]
    return None


def device_cause(pid: int, path: str) -> Optional[Cause]:
    """Blame a device file that the process does not see, or that its user may not open."""
    seen_by_process = "/proc/{}/root{}".format(pid, path)
    try:
        device = os.stat(seen_by_process)
        has_acl = "system.posix_acl_access" in os.listxattr(seen_by_process)
    except FileNotFoundError:
        text = "It runs in a sandbox or container that lacks {}.".format(path)
        return Cause(text, "Give it the GPU's devices, and restart it.")
    except OSError:
        return None
    status = procfs.status(pid)
    if has_acl or "Uid" not in status:
        return None
    user = int(status["Uid"][-1])
    groups = {int(group) for group in [status["Gid"][-1], *status.get("Groups", [])]}
    if user == device.st_uid:
        access = stat.S_IRUSR | stat.S_IWUSR
    elif device.st_gid in groups:
        access = stat.S_IRGRP | stat.S_IWGRP
    else:
        access = stat.S_IROTH | stat.S_IWOTH
    if user == 0 or device.st_mode & access == access:
        return None
    text = "Its user, {}, may not open {}, which has mode {:o} and group {}.".format(
        user, path, stat.S_IMODE(device.st_mode), device.st_gid
    )
    return Cause(text, "Add the user to the device's group, and restart the process.")
