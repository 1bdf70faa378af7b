"""Finds the host's GPUs anew, since `ort-verify` may run long after a deploy, or in a clone."""

import base64
import os
import time
from typing import List, Optional, Tuple

from ..agent import channel, process
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..checks import smi
from ..checks.protocol import Checks, GpuRecord
from ..checks.sections import WATCHED, Sections

_BOOTING = 300  # seconds after a boot within which a driver may still come up
_LOST = "sudo dmesg | grep NVRM  # then reboot"
_TROUBLE = {
    "mismatch": ("driver-mismatch", "sudo reboot"),
    "denied": ("gpu-permission", "Give this user access to /dev/nvidia*."),
    "not-loaded": (
        "driver-not-loaded",
        "sudo modprobe nvidia  # if that fails: dkms status; mokutil --sb-state",
    ),
    "no-devices": ("gpu-lost", _LOST),
}


def survey(prefix: str) -> Sections:
    """Run the survey's script on this host, and return its sections."""
    mark = "@@" + os.urandom(8).hex()
    variables = {"MARK": mark, "PREFIX": prefix, "TIMEOUT": "20", "WATCHED": WATCHED}
    unused = ("PYTHONS", "HOMES", "BUILDING", "HISTORY", "ALL", "LISTER")
    variables.update(dict.fromkeys(unused, ""))  # or the script would take the caller's
    output = process.run(["/bin/sh"], 300, variables, channel.source("survey").encode()).output
    # A line with a space is no base64, but a warning of the loader's or the shell's.
    encoded = "".join(line for line in output.splitlines() if " " not in line)
    return Sections(base64.b64decode(encoded + "==").decode("utf-8", "replace"), mark)


def await_driver(prefix: str, checks: Checks) -> None:
    """Soon after a boot, give the driver time to come up. DKMS may be building its module."""
    while time.monotonic() < _BOOTING:  # on Linux, it counts from the boot
        if not find_gpus(survey(prefix), checks, False)[1]:
            return
        time.sleep(5)


def find_gpus(
    seen: Sections, checks: Checks, required: bool
) -> Tuple[List[GpuRecord], Optional[FindingRecord]]:
    """Return the GPUs to check, and a finding if the driver's state rules out checking them.

    A GPU is needed if `required` is set, or if the deploy found one on this host.
    """
    output = seen.text("smi")
    state = smi.smi_state(output)
    wanted = set(checks["standing"]["gpus"])
    needed = required or bool(checks["gpus"])
    if "tegra" in seen:
        state = "absent"  # a Jetson's nvidia-smi says little, and its GPU cannot be changed
    if state in _TROUBLE and (needed or state in ("mismatch", "denied")):
        code, remedy = _TROUBLE[state]
        return [], finding(code, "nvidia-smi says: " + output, remedy)
    if state != "ok":  # CUDA itself will tell
        unknown = [GpuRecord(index=0, name="NVIDIA GPU", uuid="", instance="")] if needed else []
        return checks["gpus"] or unknown, None

    instances = smi.parse_mig_instances(seen.text("smi-list"))
    gpus = []
    lost = bool(smi.lost_bus_ids(output)) and not wanted
    for place, row in enumerate(smi.parse_query(output)):
        index = int(row.get("index", place))
        uuid = row.get("uuid", "")
        uuid = uuid if uuid.startswith("GPU-") else ""
        if not wanted or wanted & {str(index), uuid}:
            lost = lost or "name" not in row
            instance = next(iter(instances.get(index, ())), uuid)
            gpus.append(
                GpuRecord(index=index, name=row.get("name", ""), uuid=uuid, instance=instance)
            )
    absent = wanted - {name for gpu in gpus for name in (str(gpu["index"]), gpu["uuid"])}
    if lost or absent:
        which = "GPU " + ", ".join(sorted(absent)) if absent else "A GPU"
        return gpus, finding("gpu-lost", which + " no longer answers the driver.", _LOST)
    return gpus, None
