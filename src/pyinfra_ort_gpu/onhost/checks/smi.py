"""Parsers of what nvidia-smi and the kernel module say, for the survey and for `ort-verify`."""

import csv
import re
from typing import TYPE_CHECKING, Dict, List, Optional, Set, Tuple

if TYPE_CHECKING:
    from ...model.host import Flavour, SmiState

BUS_ID = r"([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)"
_FAILURES: Tuple[Tuple[str, "SmiState"], ...] = (
    ("did not answer", "hung"),
    ("version mismatch", "mismatch"),
    ("couldn't communicate with the NVIDIA driver", "not-loaded"),
    ("Driver Not Loaded", "not-loaded"),
    ("couldn't find libnvidia-ml", "absent"),
    ("No devices were found", "no-devices"),
    ("Insufficient Permissions", "denied"),
    ("access blocked by the operating system", "denied"),
)


def parse_module(text: str) -> Tuple[Optional[str], Optional["Flavour"]]:
    """Return the version and flavour in /proc/driver/nvidia/version.

    >>> parse_module("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release")
    ('570.86.15', 'open')
    """
    line = text.partition("\n")[0]
    if "Kernel Module" not in line:
        return None, None
    version = re.search(r"Kernel Module(?: for \S+)?\s+(\d+(?:\.\d+)+)", line)
    return version[1] if version else None, "open" if "Open Kernel" in line else "proprietary"


def parse_query(text: str) -> List[Dict[str, str]]:
    r"""Return the rows of `nvidia-smi --query-gpu --format=csv`, leaving out unknown values.

    >>> parse_query("name, memory.total [MiB], compute_cap\nTesla T4, 15360 MiB, [N/A]")
    [{'name': 'Tesla T4', 'memory.total': '15360 MiB'}]
    """
    header: List[str] = []
    rows = []
    for cells in csv.reader(text.replace("\0", "").splitlines(), skipinitialspace=True):
        if not header and {"name", "compute_cap"} & set(cells):
            header = [cell.partition(" [")[0] for cell in cells]
        elif header and len(cells) == len(header) and not cells[0].startswith("Unable"):
            pairs = zip(header, map(str.strip, cells))
            rows.append({key: cell for key, cell in pairs if not re.match(r"\[|N/A$|ERR!|$", cell)})
    return rows


def parse_mig_instances(text: str) -> Dict[int, Tuple[str, ...]]:
    r"""Return each GPU's MIG instances in `nvidia-smi -L`.

    >>> parse_mig_instances("GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb Device 0: (UUID: MIG-b)")
    {0: ('MIG-b',)}
    """
    return {
        int(index): tuple(re.findall(r"UUID: (MIG-[^)]+)", block))
        for index, block in re.findall(r"^GPU (\d+):.*((?:\n\s+MIG.*)*)", text, re.M)
    }


def smi_state(text: str) -> "SmiState":
    """Say whether nvidia-smi's output lists GPUs, or else how it failed.

    >>> smi_state("Failed to initialize NVML: Driver/library version mismatch")
    'mismatch'
    """
    if parse_query(text):
        return "ok"
    return next((state for sign, state in _FAILURES if sign in text), "failed")


def lost_bus_ids(text: str) -> Set[str]:
    """Return the PCI addresses of the GPUs that nvidia-smi says it cannot reach."""
    return set(map(bus_id, re.findall(rf"device handle for (?:GPU|gpu).*?{BUS_ID}", text)))


def bus_id(text: str) -> str:
    """Write a PCI address as the kernel does. nvidia-smi gives the domain four more digits."""
    return text.lower()[-12:]
