"""Real SSH hosts, package servers and stand-in NVIDIA parts, for tests and benchmarks.

    with Lab() as lab:
        host = lab.start("a")
        index = lab.serve(lab.wheels.wheelhouse("1.26.0"))
        result = lab.pyinfra(host, "deploys/ort_gpu.py", data={"ort_index_url": index.index_url})

The lab needs root. It keeps what it builds and downloads in ~/.cache/pyinfra-ort-gpu-lab.

The names below are for tests. The lab's own modules import one another, never this file.
"""

from lab.cache import LabError
from lab.gpu import GPUS, Gpu
from lab.host import LabHost, Snapshot
from lab.lab import Lab
from lab.packages import Link, Package, Target
from lab.repository import Repository
from lab.result import Result, finish
from lab.sandbox import unavailable
from lab.server import FileServer

__all__ = [
    "GPUS",
    "FileServer",
    "Gpu",
    "Lab",
    "LabError",
    "LabHost",
    "Link",
    "Package",
    "Repository",
    "Result",
    "Snapshot",
    "Target",
    "finish",
    "unavailable",
]
