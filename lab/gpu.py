"""Everything by which a host shows a GPU: PCI, /proc/driver/nvidia, nvidia-smi and libcuda.

Nothing computes: `cuInit` answers that there is no device, so a real verification fails.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import lab.libraries as libraries
import lab.wheels as wheels
from lab.machine import Machine

STATE = "/var/lib/lab/gpu"
FAILURES = ("no-driver", "not-loaded", "mismatch", "no-library", "no-devices", "hang")
# The newest CUDA that each driver branch runs.
CUDA = {0: "10.2", 450: "11.0", 470: "11.4", 510: "11.6", 520: "11.8", 525: "12.0", 535: "12.2"}
CUDA |= {550: "12.4", 560: "12.6", 570: "12.8", 575: "12.9", 580: "13.0", 590: "13.1"}
CUDA |= {595: "13.2", 610: "13.3", 615: "13.4", 620: "13.5"}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str
    device_id: str
    memory: int = 16384
    used: int = 0
    mig: bool = False
    lost: bool = False
    compute_mode: str = "Default"


GPUS = {
    "K80": Gpu("Tesla K80", "3.7", "102d", 11441),
    "P100": Gpu("Tesla P100-PCIE-16GB", "6.0", "15f8"),
    "V100": Gpu("Tesla V100-SXM2-16GB", "7.0", "1db1"),
    "T4": Gpu("Tesla T4", "7.5", "1eb8", 15360),
    "T4G": Gpu("NVIDIA T4G", "7.5", "1eb4", 15360),
    "A100": Gpu("NVIDIA A100-SXM4-80GB", "8.0", "20b2", 81920),
    "A10G": Gpu("NVIDIA A10G", "8.6", "2237", 23028),
    "L4": Gpu("NVIDIA L4", "8.9", "27b8", 23034),
    "H100": Gpu("NVIDIA H100 80GB HBM3", "9.0", "2330", 81559),
    "GH200": Gpu("NVIDIA GH200 480GB", "9.0", "2342", 97871),
    "B200": Gpu("NVIDIA B200", "10.0", "2901", 183359),
    "RTX5090": Gpu("NVIDIA GeForce RTX 5090", "12.0", "2b85", 32607),
}


def fake_gpu(
    host: Machine,
    *gpus: str | Gpu,
    driver: str = "580.65.06",
    failure: str | None = None,
    open_module: bool = True,
    loaded: str | None = None,
    smi: str = "/usr/bin/nvidia-smi",
    nvswitches: int = 0,
    releases: Sequence[str] = (),
) -> None:
    """Replace the host's GPUs with these, each a key of GPUS or a Gpu; one T4 by default.

    `failure` is one of FAILURES; "no-driver" leaves only the PCI devices. `loaded` is the kernel
    module's version, where it differs from `driver`. Before R510 there is no `compute_cap`. The
    stand-in libcuda links with the onnxruntime-gpu `releases`. Each call of nvidia-smi adds a line
    to /var/lib/lab/gpu/calls.
    """
    if failure not in (None, *FAILURES):
        raise ValueError(f"no failure is called {failure!r}")
    cards = [GPUS[gpu] if isinstance(gpu, str) else gpu for gpu in gpus or ["T4"]]
    branch = int(driver.split(".")[0])
    cuda = CUDA[max(first for first in CUDA if first <= branch)]
    loaded = loaded or (f"{branch}.10.01" if failure == "mismatch" else driver)
    libdir = f"/usr/lib/{host.arch}-linux-gnu"
    host.run(
        f"rm -rf {STATE} /proc/driver/nvidia /sys/bus/pci/devices/* /sys/module/nvidia /dev/nvidia*"
        f" /var/lib/lab/dev/nvidia* {libdir}/libcuda.so* /usr/bin/nvidia-smi {shlex.quote(smi)}"
    )
    devices = [(card.device_id, "0x030200") for card in cards] + [("22a3", "0x068000")] * nvswitches
    for index, (device, kind) in enumerate(devices):
        for name, value in (("vendor", "0x10de"), ("device", f"0x{device}"), ("class", kind)):
            host.write(f"/sys/bus/pci/devices/{_address(index)}/{name}", f"{value}\n")
    if failure != "no-driver":
        rows = [_row(index, card, len(cards), driver) for index, card in enumerate(cards)]
        table = [rows[0].keys(), *(row.values() for row in rows)]
        host.write(f"{STATE}/table", "".join("\t".join(map(str, row)) + "\n" for row in table))
        host.write(f"{STATE}/driver", f"{driver} {cuda} {failure or ''}\n")
        host.write(f"{STATE}/calls", "", 0o666)
        host.write(smi, Path(__file__).with_name("nvidia-smi.sh").read_text(), 0o755)
        library = libraries.driver(cuda, status=803 if failure == "mismatch" else 100)
        built = library.build(wheels.imported_symbols(*releases, arch=host.arch), arch=host.arch)
        host.write(f"{libdir}/libcuda.so.{driver}", built.read_bytes())
    if failure not in ("no-driver", "not-loaded"):
        _load_module(host, cards, loaded, open_module)
    host.run("ldconfig")


def _address(index: int) -> str:
    return f"0000:{index + 0x1A:02x}:00.0"


def _uuid(index: int) -> str:
    return f"GPU-{index:08x}-1111-2222-3333-444444444444"


def _row(index: int, card: Gpu, count: int, driver: str) -> dict[str, object]:
    row = {
        "index": index,
        "count": count,
        "name": card.name,
        "gpu_name": card.name,
        "uuid": _uuid(index),
        "gpu_uuid": _uuid(index),
        "driver_version": driver,
        "pci.bus_id": f"0000{_address(index).upper()}",
        "pci.device_id": f"0x{card.device_id.upper()}10DE",
        "memory.total": card.memory,
        "memory.used": card.used,
        "memory.free": card.memory - card.used,
        "compute_mode": card.compute_mode,
        "persistence_mode": "Enabled",
        "mig.mode.current": "Enabled" if card.mig else "[N/A]",
        "lost": int(card.lost),
    }
    return row | ({"compute_cap": card.capability} if int(driver.split(".")[0]) >= 510 else {})


def _load_module(host: Machine, cards: list[Gpu], version: str, open_module: bool) -> None:
    flavour = f"Open Kernel Module for {host.arch}" if open_module else f"{host.arch} Kernel Module"
    build = "Release Build  (lab@localhost)  " if open_module else ""
    host.write(
        "/proc/driver/nvidia/version",
        f"NVRM version: NVIDIA UNIX {flavour}  {version}  {build}Mon Jan  1 00:00:00 UTC 2024\n"
        "GCC version:  gcc version 12.2.0\n",
    )
    host.write("/sys/module/nvidia/version", f"{version}\n")
    for index, card in enumerate(cards):
        host.write(
            f"/proc/driver/nvidia/gpus/{_address(index)}/information",
            f"Model: \t\t {card.name}\nGPU UUID: \t {_uuid(index)}\n"
            f"Bus Location: \t {_address(index)}\nDevice Minor: \t {index}\n",
        )
        host.run(f"ln -s ../../drivers/nvidia /sys/bus/pci/devices/{_address(index)}/driver")
    host.run("mkdir -p /sys/bus/pci/drivers/nvidia")
    host.add_devices("nvidiactl", "nvidia-uvm", *(f"nvidia{i}" for i in range(len(cards))))
