"""Describes the Python that runs this module. Files are read first, since an import may crash."""

import glob
import importlib
import importlib.machinery
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from typing import Dict, List, Optional

from ...model.loader import WATCHED
from ..agent import files
from ..agent.channel import send
from ..checks import elf
from . import libraries, protocol
from .packages import text
from .uses import numpy_major

_VARIABLES = (
    "LD_PRELOAD",
    "PYTHONPATH",
    "GLIBC_TUNABLES",
    "PIP_BREAK_SYSTEM_PACKAGES",
    "UV_BREAK_SYSTEM_PACKAGES",
)
_PROGRAMS = "uv pip3 apt-get dnf yum microdnf tdnf zypper pacman"
_CONDAS = ("conda", "mamba", "micromamba")


@protocol.INSPECT_INSIDE.served_by
def observe(more_folders: List[str]) -> None:
    """Send a description of this Python: once before it imports onnxruntime, and once after.

    `more_folders` are searched for NVIDIA's libraries as well as the usual places.
    """
    sites = [os.path.realpath(path) for path in sys.path if path and os.path.isdir(path)]
    sites = sorted(set(sites), key=sites.index)
    ort = _onnxruntime()
    torch = _torch()
    program = elf.read(os.path.realpath("/proc/self/exe"))
    folders = [
        folder
        for site in sites
        for folder in sorted(glob.glob(os.path.join(glob.escape(site), "nvidia", "*", "lib")))
    ]
    folders += [os.path.join(torch["folder"], "lib")] if torch else []
    binaries = [program, ort["module"], ort["provider"]] if ort else [program]
    for binary in filter(None, binaries):
        folders += binary.get("rpath", []) + binary.get("runpath", [])
    folders += [os.path.join(sys.prefix, "lib"), *more_folders]
    loaded = libraries.loaded()
    folders += [os.path.dirname(binary["real"]) for binary in loaded]
    site = os.path.realpath(sysconfig.get_path("platlib"))
    hooks = glob.glob(os.path.join(glob.escape(site), "_ort_gpu_*.pth"))
    seen: protocol.InterpreterRecord = {
        "version": "{}.{}".format(*sys.version_info),
        # A distribution's Python lies in /usr, and installs into /usr/local.
        "prefix": os.path.realpath(
            sysconfig.get_path("data") if _kind() == "system" else sys.prefix
        ),
        "site": site,
        "sites": sites,
        "kind": _kind(),
        "writable": os.access(site, os.W_OK),
        "hooks": {os.path.basename(path): text(path) for path in hooks},
        "replaced": text(site, protocol.REPLACED),
        "program": program,
        "tools": _tools(),
        "variables": {name: libraries.started_with(name) for name in _VARIABLES},
        "conda": _conda_packages(),
        "ort": ort,
        "torch": torch,
        "search": libraries.search_paths(folders),
        "loaded": loaded,
    }
    send({"seen": dict(seen)})
    if ort:
        try:
            importlib.import_module("onnxruntime")  # start-up hooks may load libraries for it
        finally:
            send({"seen": {**seen, "loaded": libraries.loaded()}})


def _package(name: str) -> Optional[str]:
    """Return the real path from which a package would be imported, without importing it."""
    # The path is asked first, as a hook among the other finders would load libraries.
    spec = importlib.machinery.PathFinder.find_spec(name) or importlib.util.find_spec(name)
    if not spec:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return os.path.realpath(place) if place else None


def _kind() -> str:
    """Name the type of this environment: "conda", "system", "uv" or "venv"."""
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        return "conda"
    if sys.prefix == sys.base_prefix and not hasattr(sys, "real_prefix"):  # old virtualenvs set it
        return "system"
    return "uv" if re.search("^uv =", text(sys.prefix, "pyvenv.cfg"), re.M) else "venv"


def _assigned(name: str, source: str) -> str:
    """Return the version that Python source code assigns to a variable, or "".

    >>> _assigned("cuda", "cuda: Optional[str] = '12.4'")
    '12.4'
    """
    match = re.search(r"^{}(?::[^=\n]*)? *= *[\"'](\d[\w.+]*)".format(name), source, re.M)
    return match.group(1) if match else ""


def _onnxruntime() -> Optional[protocol.OrtRecord]:
    """Describe the package that `import onnxruntime` would find, from its files alone."""
    folder = _package("onnxruntime")
    if not folder:
        return None
    capi = os.path.join(folder, "capi")
    patterns = {"module": "onnxruntime_pybind11_state*.so", "provider": "*_providers_cuda.so"}
    binaries: Dict[str, protocol.Binary] = {
        role: {**elf.read(path, fully=True), "size": os.path.getsize(path)}
        for role, pattern in patterns.items()
        for path in glob.glob(os.path.join(glob.escape(capi), pattern))
        if os.path.exists(path)
    }
    start = text(folder, "__init__.py")
    about = text(capi, "build_and_package_info.py") + text(capi, "version_info.py")
    return {
        "folder": folder,
        "version": _assigned("__version__", start),
        "cuda": _assigned("cuda_version", about),
        "module": binaries.get("module"),
        "provider": binaries.get("provider"),
        "opens": re.findall(r"CDLL\(\s*[\"']([^\"']+)", text(capi, "_ld_preload.py")),
        "preload_dlls": "def preload_dlls" in start,
        "numpy": _numpy_major(binaries["module"]) if "module" in binaries else None,
    }


def _numpy_major(module: protocol.Binary) -> Optional[int]:
    if "machine" not in module:
        return None
    with open(module["real"], "rb") as stream:
        return numpy_major(stream.read())


def _torch() -> Optional[protocol.PackageRecord]:
    folder = _package("torch")
    if not folder:
        return None
    about = text(folder, "version.py")
    return {
        "folder": folder,
        "version": _assigned("__version__", about),
        "cuda": _assigned("cuda", about),
    }


def _conda_packages() -> Dict[str, str]:
    """Map each of NVIDIA's libraries to its conda package, since channels name them differently."""
    owners = {}
    for pattern in ("cud*.json", "libcu*.json", "libnv*.json"):
        for path in glob.glob(os.path.join(glob.escape(sys.prefix), "conda-meta", pattern)):
            record = files.read_record(path)
            for file in record.get("files", ()):
                if re.match(WATCHED + r"\.", os.path.basename(file)):
                    owners[os.path.join(os.path.realpath(sys.prefix), file)] = record["name"]
    return owners


def _tools() -> Dict[str, str]:
    """Find the installers that could repair this environment."""
    places: List[str] = [os.environ.get("PATH", ""), os.path.dirname(sys.executable)]
    search = ":".join([*places, os.path.expanduser("~/.local/bin"), "/usr/bin"])
    tools = {name: shutil.which(name, path=search) for name in _PROGRAMS.split()}
    if _kind() == "conda":
        # The one that made the environment comes first. It is seldom on a login's PATH.
        history = text(sys.prefix, "conda-meta", "history")
        used = re.findall(r"^# cmd: (\S*(?:conda|mamba)) ", history, re.M)
        names = [*used, *_CONDAS, *(os.environ.get(n, "") for n in ("CONDA_EXE", "MAMBA_EXE"))]
        found = (shutil.which(name, path=search) for name in names)
        tools["conda"] = next(filter(None, found), None) or next(iter(used), None)
    project = os.path.dirname(sys.prefix)
    locked = sys.prefix.endswith("/.venv") and os.path.exists(os.path.join(project, "uv.lock"))
    tools["project"] = project if locked else None
    tools.update({name: _package(name) for name in ("pip", "ensurepip")})
    marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    tools["managed"] = marker if sys.prefix == sys.base_prefix and os.path.exists(marker) else None
    return {name: path for name, path in tools.items() if path}
