"""Which driver and GPUs each CUDA release needs, and the known defects of ORT and cuDNN."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from packaging.version import Version

from ..model.wheels import OrtBuild
from ..support.versions import Wanted
from .tables import table


@dataclass(frozen=True)
class GpuFamily:
    """A generation of GPUs, such as Pascal, and the software that supports it."""

    name: str
    cuda: Wanted
    cudnn: Wanted
    module: Literal["open", "proprietary", "either"]
    last_driver: int | None  # the last driver branch that supports it, if that has ended


@dataclass(frozen=True)
class Defect:
    """A known bug in a release of ONNX Runtime."""

    reason: str
    constraint: str | None  # the requirement that works around it


@cache
def gpu_family(capability: Version) -> GpuFamily:
    """Return the generation that a compute capability belongs to.

    >>> gpu_family(Version("6.1")).name
    'Pascal'
    """
    rows = table("cuda")["gpu"]
    row = next((row for row in reversed(rows) if Version(row["from"]) <= capability), rows[0])
    return GpuFamily(
        row["name"],
        Wanted(row["cuda"]),
        Wanted(row.get("cudnn", "")),
        row["module"],
        row.get("last_driver"),
    )


def pci_capability(device_id: int) -> Version | None:
    """Return the compute capability of the GPU with this PCI device ID, or None if unknown."""
    for first, last, capability in table("cuda")["pci"]["ranges"]:
        if first <= device_id <= last:
            return Version(capability)
    return None


@cache
def driver_floor(cuda_major: int) -> str | None:
    """Return the oldest driver that runs this major; None for a major that the table lacks."""
    floor: str | None = table("cuda")["driver"].get(str(cuda_major))
    return floor


@cache
def ptx_driver(cuda: Version) -> str:
    """Return the oldest driver that compiles this minor's PTX."""
    drivers: dict[str, str] = table("cuda")["ptx_driver"]
    later = [driver for known, driver in drivers.items() if Version(known) >= cuda]
    return later[0] if later else str(max(map(int, drivers.values())) + 1)


def cuda_of_ptx(isa: str) -> str:
    """Return the CUDA minor that introduced a version of PTX. As a rule, x.y came with (x + 4).y.

    >>> cuda_of_ptx("8.4"), cuda_of_ptx("8.7")
    ('12.4', '12.8')
    """
    odd = {"6.3": "10.0", "6.4": "10.1", "6.5": "10.2", "8.7": "12.8", "8.8": "12.9"}
    return odd.get(isa, f"{Version(isa).major + 4}.{Version(isa).minor}")


@cache
def cuda_minors() -> tuple[Version, ...]:
    """List every known CUDA minor."""
    return tuple(map(Version, table("cuda")["ptx_driver"]))


def defects(build: OrtBuild) -> tuple[Defect, ...]:
    """List the known bugs of a build."""
    return _defects(build.version, build.arch, build.numpy)


@cache
def _defects(version: Version, arch: str, numpy: int) -> tuple[Defect, ...]:
    return tuple(
        Defect(row["reason"], row.get("constraint"))
        for row in table("defects")["ort"]
        if Wanted(row.get("versions", "")).allows(version)
        and (row.get("arch", arch), row.get("numpy", numpy)) == (arch, numpy)
    )


@cache
def cudnn_objection(cudnn: Version, capability: Version) -> str | None:
    """Say why this cuDNN fails on a GPU of this compute capability, or return None if it runs."""
    for row in table("defects")["cudnn"]:
        if Wanted(row["versions"]).allows(cudnn) and capability < Version(row["below"]):
            return str(row["reason"])
    family = gpu_family(capability)
    if not family.cudnn.allows(cudnn):
        return f"{family.name} GPUs need cuDNN {family.cudnn}"
    return None
