"""Finds the system libraries that a stack's packages link and the host lacks, such as libGL.

Wheels are full of optional plugins whose libraries nobody has. So a missing library is an error
only if the package then fails to import.
"""

import os
import re
from typing import Dict, Iterator, List, Sequence, Set

from ...model import nvidia
from ...model.loader import default_folders
from ..agent import process
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..stack.content import recorded
from . import elf, protocol

_MANAGERS = ("apt-get", "zypper", "pacman", "dnf", "yum", "microdnf", "tdnf")
_RPM_PROVIDES = "'{}()(64bit)'"  # names whichever rpm has a library
# A pattern for the stem of each common library, and its packages on Debian and on Red Hat.
_PACKAGES = {
    "libGL": ("libgl1", "mesa-libGL"),
    "libEGL": ("libegl1", "mesa-libEGL"),
    "libOpenGL": ("libopengl0", "libglvnd-opengl"),
    "libGLU": ("libglu1-mesa", "mesa-libGLU"),
    r"libg(lib|thread|object|io|module)-2\.0": ("libglib2.0-0", "glib2"),
    "libxcb": ("libxcb1", "libxcb"),
    "libX11": ("libx11-6", "libX11"),
    "libXext": ("libxext6", "libXext"),
    "libXrender": ("libxrender1", "libXrender"),
    "libSM": ("libsm6", "libSM"),
    "libICE": ("libice6", "libICE"),
    "libxkbcommon": ("libxkbcommon0", "libxkbcommon"),
    "libfontconfig": ("libfontconfig1", "fontconfig"),
    "libfreetype": ("libfreetype6", "freetype"),
    "libdbus-1": ("libdbus-1-3", "dbus-libs"),
    "libexpat": ("libexpat1", "expat"),
    "libgomp": ("libgomp1", "libgomp"),
    "libatomic": ("libatomic1", "libatomic"),
    "libnuma": ("libnuma1", "numactl-libs"),
    "libsndfile": ("libsndfile1", "libsndfile"),
    "libasound": ("libasound2", "alsa-lib"),
    "libportaudio": ("libportaudio2", "portaudio"),
    r"libusb-1\.0": ("libusb-1.0-0", "libusbx"),
    "libz": ("zlib1g", "zlib"),
}
_DRIVERS = re.compile(r"libnvidia-|libnvcuvid|libnvoptix")
_SHARED_OBJECT = re.compile(r"\.so(\.[\d.]+)?$")
_MODULE = re.compile(r"([A-Za-z]\w*)(/__init__\.py|\.py|(\.[\w-]+)?\.so)$")
_EXTENSION = re.compile(r"\.(abi3|cpython-[\w-]+)\.so$")


def check_linkage(
    python: Sequence[str], site: str, libs: str, checks: protocol.Checks
) -> Iterator[FindingRecord]:
    """Yield a finding for each package in `site` that links a library which the host lacks.

    `libs` is the generation's folder of links. The driver's libraries count only on a host with
    GPUs.
    """
    listed = {name: [row[0] for row in rows] for name, rows in recorded(site).items()}
    present = _on_host(libs) | {os.path.basename(path) for each in listed.values() for path in each}
    for folder, paths in sorted(listed.items()):
        if folder.startswith(("onnxruntime", "nvidia_")):
            continue
        missing = _missing(site, paths, present)
        missing = {n: missing[n] for n in missing if checks["gpus"] or not _DRIVERS.match(n)}
        if not missing:
            continue
        modules = sorted({match.group(1) for match in map(_MODULE.match, paths) if match})
        events, _ = process.run_task(python, protocol.OBSERVE_IMPORTS, modules, checks["patience"])
        raised = "".join(event.get("raised", "") for event in events)
        fatal = any(name + ": " in raised for name in missing)
        # What only a plugin needs is worth naming where it is well known and the import has failed.
        names = [
            name
            for name, users in sorted(missing.items())
            if name + ": " in raised
            or (
                _package(name)
                and any(_EXTENSION.search(u) or (fatal and ".libs/" in u) for u in users)
            )
        ]
        if names:
            message = "{} links {}, which the host lacks, so {} cannot be imported.".format(
                folder.partition("-")[0], ", ".join(names), "it" if fatal else "a part of it"
            )
            remedy = _remedy(names)
            yield finding(
                "library-missing", message, remedy, "error" if fatal else "warning", "system"
            )


def _on_host(libs: str) -> Set[str]:
    """Return the names of all libraries that the stack's loader could find."""
    names = {name for name, _ in process.loader_cache()}
    folders = [libs, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    for folder in filter(os.path.isdir, folders + default_folders(os.uname().machine)):
        names.update(os.listdir(folder))
    return names | {nvidia.DRIVER, "libnvidia-ml.so.1"}


def _missing(site: str, paths: List[str], present: Set[str]) -> Dict[str, List[str]]:
    """Map each library that is nowhere to be found to the files that link it."""
    missing: Dict[str, List[str]] = {}
    for path in filter(_SHARED_OBJECT.search, paths):
        for name in set(elf.read(os.path.join(site, path)).get("needed", ())) - present:
            missing.setdefault(name, []).append(path)
    return missing


def _package(soname: str) -> Sequence[str]:
    """Return the packages that hold a library on Debian and on Red Hat, if they are known."""
    known = (names for stem, names in _PACKAGES.items() if re.fullmatch(stem, nvidia.stem(soname)))
    return next(known, ())


def _remedy(sonames: List[str]) -> str:
    """Return the command that installs these libraries, or finds their packages."""
    sonames = [name for name in sonames if re.fullmatch(r"[\w.+-]+", name)]
    manager = next((name for name in _MANAGERS if os.path.exists("/usr/bin/" + name)), None)
    if manager == "pacman":
        return "sudo pacman -Fy {}  # then install the packages that it names".format(
            " ".join(sonames)
        )
    if manager == "zypper":  # its packages' names differ from Red Hat's
        return " ".join(["sudo zypper install", *map(_RPM_PROVIDES.format, sonames)])
    if not manager:
        return "Install the packages that have {}.".format(", ".join(sonames))
    debian = manager == "apt-get"
    known = sorted({_package(name)[0 if debian else 1] for name in sonames if _package(name)})
    others = [name for name in sonames if not _package(name)]
    if not debian:
        return " ".join(["sudo", manager, "install", *known, *map(_RPM_PROVIDES.format, others)])
    steps = ["sudo apt-get install " + " ".join(known)] if known else []
    return " && ".join(steps + ["apt-file search " + name for name in others])
