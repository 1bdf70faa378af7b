"""What a host has for a build: room, memory and tools."""

import contextlib
import glob
import os
import re
import shutil
from typing import Dict, List, Optional

from ..agent import process
from ..agent.channel import TaskError
from . import protocol

_GB = 1 << 30
_COMPILERS = ("/usr/bin/g++-*", "/usr/bin/gcc*-g++", "/opt/rh/*/root/usr/bin/g++")


def check_room(folder: str, job: protocol.BuildRequest) -> None:
    """Fail unless the host has the disk and memory to build. A resumed build needs little disk."""
    needed = 1 if os.path.isdir(os.path.join(folder, "build")) else job["disk_gb"]
    existing = folder
    while not os.path.isdir(existing):
        existing = os.path.dirname(existing)
    free = shutil.disk_usage(existing).free / _GB
    if free < needed:
        message = "The build needs {} GB in {}, which has {:.1f} GB.".format(needed, existing, free)
        raise TaskError("disk-full", message, "Free some space, or move ort_prefix.")
    free = sum(_memory().values()) / _GB
    if not job["jobs"] and free < job["least_memory_gb"]:
        message = "The build needs {} GB of memory and swap, and {:.1f} GB is free."
        remedy = "Add swap or stop other programs. To try all the same, set ort_build_jobs=1."
        raise TaskError("build-failed", message.format(job["least_memory_gb"], free), remedy)


def parallelism(job: protocol.BuildRequest) -> int:
    """Return how many compilers to run at once: `ort_build_jobs`, or what memory and CPUs allow."""
    affordable = _memory()["MemAvailable"] // (job["job_memory_gb"] * _GB)
    return int(job["jobs"] or max(1, min(affordable, len(os.sched_getaffinity(0)))))


def _memory() -> Dict[str, int]:
    """Return the free memory and swap in bytes, by their names in /proc/meminfo."""
    with open("/proc/meminfo", encoding="ascii") as stream:
        rows = re.findall(r"^(MemAvailable|SwapFree): +(\d+) kB", stream.read(), re.M)
    free = {name: int(size) << 10 for name, size in rows}
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(limit, encoding="ascii") as stream:
            free["MemAvailable"] = min(free["MemAvailable"], int(stream.read()))  # a container's
    return free


def missing(job: protocol.BuildRequest) -> List[str]:
    """Name each tool that the build needs and the host lacks."""
    nvcc = job["cuda_home"] + "/bin/nvcc"
    cudnn = job["cudnn_folder"]
    tensorrt = job["tensorrt_folder"]
    there = {
        "a GCC from {} to {}".format(min(job["gcc"]), max(job["gcc"])): compiler(job["gcc"]),
        "nvcc in " + job["cuda_home"]: os.access(nvcc, os.X_OK),
        "Python's headers": _has_python_headers(job["python"]),
        "git": shutil.which("git"),  # the dependencies are fetched and patched with these
        "patch": shutil.which("patch"),
        "cuDNN's headers": not cudnn or header_home(cudnn, "cudnn.h"),
        "TensorRT's headers": not tensorrt or header_home(tensorrt, "NvOnnxParser.h"),
    }
    return [name for name in there if not there[name]]


def compiler(wanted: List[int]) -> Optional[str]:
    """Return the g++ of the first of these majors that the host has."""
    paths = [shutil.which("g++") or "g++", *(p for each in _COMPILERS for p in glob.glob(each))]
    majors = {
        process.run([path, "-dumpversion"], 30).output.strip().partition(".")[0]: path
        for path in reversed(paths)
    }
    return next((majors[str(major)] for major in wanted if str(major) in majors), None)


def header_home(libraries: str, header: str) -> Optional[str]:
    """Return the folder whose `include` has the header that goes with a folder of libraries."""
    home = "/usr" if libraries.startswith("/usr/lib") else os.path.dirname(libraries)
    patterns = (os.path.join(glob.escape(home), "include", part, header) for part in ("", "*-gnu"))
    return home if any(map(glob.glob, patterns)) else None


def _has_python_headers(python: str) -> bool:
    ask = "import sysconfig; print(sysconfig.get_paths()['include'])"
    folder = process.run([python, "-I", "-c", ask], 30).output.strip()
    return os.path.exists(os.path.join(folder, "Python.h"))
