"""Lab hosts that share this machine's real GPU, and a repository of NVIDIA's real packages.

As in a container, a host gets the device files, the driver's libraries and nvidia-smi. It gets
nothing of a CUDA toolkit, and cannot change the driver's files.
"""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from lab.cache import LabError, tool
from lab.host import LabHost
from lab.identities import IDENTITIES
from lab.lab import Lab
from lab.packages import Target
from lab.repository import Repository

# The first cuInit after a boot also creates /dev/nvidia-uvm.
FIND_DRIVER = """
import ctypes
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
print(next(line.split()[-1] for line in open("/proc/self/maps") if "/libcuda.so." in line))
"""


def start(lab: Lab, name: str, image: str) -> LabHost:
    """Start a host that has this machine's GPUs and driver."""
    libcuda = Path(tool(sys.executable, "-c", FIND_DRIVER).strip())
    version = libcuda.name.removeprefix("libcuda.so.")
    binds: dict[str, str | Path] = {
        "/sys": "/sys",
        "/proc/driver/nvidia": "/proc/driver/nvidia",
        "/usr/bin/nvidia-smi": shutil.which("nvidia-smi"),
    }
    for library in libcuda.parent.glob(f"*.so.{version}"):
        binds[f"/usr/lib/x86_64-linux-gnu/{library.name}"] = library
    devices = {str(path): path for path in Path("/dev").glob("nvidia*")}
    host = lab.start(name, image, binds=binds, writable_binds=devices)
    host.run("ldconfig")
    return host


def cuda_repository(lab: Lab, debs: Path, identities: Sequence[str]) -> Repository:
    """Serve a folder's debs in NVIDIA's layout, the same ones for each of these distributions."""
    files = sorted(debs.glob("*.deb"))
    if not files:
        raise LabError(f"{debs} holds no debs")
    server = lab.serve()
    repository = Repository(server, "debs", Target("deb"), origin="NVIDIA", label="NVIDIA CUDA")
    repository.publish_debs(*files)
    for name in identities:
        distro = IDENTITIES[name]
        (server.folder / distro.repo).mkdir()
        (server.folder / distro.repo / "x86_64").symlink_to(repository.folder)
        (repository.folder / distro.key_file).write_text(repository.key.armored)
    return repository
