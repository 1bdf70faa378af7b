"""Parsers of the driver and the GPUs: nvidia-smi where it answers, else /proc and the PCI bus."""

import re
from dataclasses import replace

from packaging.version import Version

from ..catalog.cuda import pci_capability
from ..catalog.jetpack import find_board
from ..model.host import Driver, Gpu, Jetson
from ..onhost.checks import smi
from ..onhost.checks.sections import Sections


def parse_pci(lines: list[str]) -> tuple[Gpu, ...]:
    """Return the GPUs among NVIDIA's PCI devices. Each line has an address, a device and a class.

    >>> [gpu.bus_id for gpu in parse_pci(["0000:3b:00.0 0x2330 0x030200"])]
    ['0000:3b:00.0']
    """
    displays = [line.split() for line in lines if re.fullmatch(r"\S+ 0x\w+ 0x03\w+", line)]
    return tuple(
        Gpu(index, f"NVIDIA GPU {device[2:]}", pci_capability(int(device, 16)), bus_id=bus_id)
        for index, (bus_id, device, _) in enumerate(sorted(displays))
    )


def has_nvswitch(pci_lines: list[str]) -> bool:
    """Say whether the PCI devices include an NVSwitch, which needs NVIDIA's fabric manager."""
    return any(line.split()[1:2] in (["0x1af1"], ["0x22a3"]) for line in pci_lines)


def read_gpus(
    sections: Sections, jetson: Jetson | None
) -> tuple[Driver, tuple[Gpu, ...], tuple[Gpu, ...]]:
    """Return the driver, the GPUs that it serves, and the GPUs on the bus."""
    smi_output = sections.text("smi")
    rows = smi.parse_query(smi_output)
    version, flavour = smi.parse_module(sections.text("module"))
    driver = Driver(
        version=version or _reported_version(rows),
        flavour=flavour,
        smi=smi.smi_state(smi_output) if "smi" in sections else "absent",
        smi_text="" if rows else smi_output,
        libcuda=_libcuda(sections),
    )
    if jetson:
        board = find_board(jetson.soc)
        name = jetson.model or (board.name if board else "Jetson")
        return driver, (Gpu(0, name, board.capability if board else None),), ()

    on_bus = parse_pci(sections.lines("pci"))
    known = _module_gpus(sections.text("module-gpus"), on_bus) or on_bus
    lost = smi.lost_bus_ids(smi_output)
    if rows:
        mig = smi.parse_mig_instances(sections.text("smi-list"))
        served = [_from_row(row, place, known, mig) for place, row in enumerate(rows)]
    elif flavour and driver.smi != "no-devices":
        served = list(known)
    else:
        served = []
    return driver, _with_lost(served, known, lost), on_bus


def _reported_version(rows: list[dict[str, str]]) -> str | None:
    reported = rows[0].get("driver_version", "") if rows else ""
    return reported if re.fullmatch(r"\d+(\.\d+)*", reported) else None


def _libcuda(sections: Sections) -> tuple[str, ...]:
    """List the copies of libcuda, each by its longest file name, which holds its version."""
    paths = re.findall(r"libcuda\.so\.1 \(.*64.*\) => (.*)/", sections.text("ld.so.cache"))
    found = []
    for folder, files in sections.each("folder"):
        names = [name for name in files if name.startswith("libcuda.so.")]
        if names:
            found.append(f"{folder}/{max(names, key=len)}")
    return tuple(found) or tuple(f"{path}/libcuda.so.1" for path in paths)


def _from_row(
    row: dict[str, str], place: int, known: tuple[Gpu, ...], mig: dict[int, tuple[str, ...]]
) -> Gpu:
    """Make a `Gpu` from a row of nvidia-smi. `known` supplies what older drivers do not report."""
    index = int(row["index"]) if row.get("index", "").isdigit() else place
    bus_id = smi.bus_id(row.get("pci.bus_id", ""))
    device = re.fullmatch(r"0x([0-9A-F]{4})10DE", row.get("pci.device_id", ""), re.I)
    capability = None
    if re.fullmatch(r"\d+\.\d", row.get("compute_cap", "")):
        capability = Version(row["compute_cap"])
    elif device:
        capability = pci_capability(int(device[1], 16))
    return Gpu(
        index=index,
        name=row.get("name", "NVIDIA GPU"),
        capability=capability or next((g.capability for g in known if g.bus_id == bus_id), None),
        uuid=row.get("uuid", ""),
        bus_id=bus_id,
        mig=mig.get(index, ()) if row.get("mig.mode.current") == "Enabled" else None,
        lost="name" not in row,
    )


def _module_gpus(text: str, on_bus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Return the GPUs in /proc/driver/nvidia/gpus/*/information."""
    capabilities = {gpu.bus_id: gpu.capability for gpu in on_bus}
    gpus = []
    for index, block in enumerate(text.split("Model:")[1:]):
        uuid = re.search(r"GPU UUID:\s*(GPU-[0-9a-f-]+)$", block, re.M)
        location = re.search(rf"Bus Location:\s*{smi.BUS_ID}", block)
        bus_id = smi.bus_id(location[1]) if location else ""
        name = block.partition("\n")[0].strip()
        gpus.append(Gpu(index, name, capabilities.get(bus_id), uuid[1] if uuid else "", bus_id))
    return tuple(gpus)


def _with_lost(served: list[Gpu], known: tuple[Gpu, ...], lost: set[str]) -> tuple[Gpu, ...]:
    """Mark the GPUs whose bus ids are in `lost`, and add those that nvidia-smi left out."""
    for bus_id in sorted(lost - {gpu.bus_id for gpu in served}):
        index = min(set(range(len(served) + 1)) - {gpu.index for gpu in served})
        unknown = Gpu(index, "NVIDIA GPU", None, bus_id=bus_id)
        missing = next((gpu for gpu in known if gpu.bus_id == bus_id), unknown)
        served.append(replace(missing, index=index))
    marked = (replace(gpu, lost=True) if gpu.bus_id in lost else gpu for gpu in served)
    return tuple(sorted(marked, key=lambda gpu: gpu.index))
