"""The kernels that need NVIDIA's module: the running one, the next boot's, and those to come."""

import glob
import os
import re
from typing import Dict, List, Sequence

from ..agent import process
from .managers.base import Manager
from .names import version_key
from .protocol import Package

_IMAGE = "/boot/vmlinuz-"
# The names of packages that put a kernel in /boot, or that follow new kernels.
KERNEL = re.compile(r"linux-image-.*|kernel([\d.]*|-(uek|64k|rt|debug|ml|lt))(-core|-uki-virt)?")


def releases(running: str) -> List[str]:
    """Return the running kernel's release, and then the next boot's if that is another."""
    default = process.run(["grubby", "--default-kernel"], 60).output.rpartition("\n")[2]
    # Where there is no grubby to ask, as on Debian and Ubuntu, GRUB starts the newest kernel.
    images = [default] if _IMAGE in default else [*glob.glob(_IMAGE + "*"), _IMAGE + running]
    found = [image.partition(_IMAGE)[2] for image in images]
    installed = [each for each in found if os.path.isdir("/lib/modules/" + each)]
    next_boot = max(installed, key=version_key, default=running)
    return [running] if next_boot == running else [running, next_boot]


def for_each_kernel(
    manager: Manager, packages: Sequence[Package], kernels: Sequence[str]
) -> List[Package]:
    """Return the packages once for each kernel, with {kernel} and {kernel_package} filled in."""
    filled: Dict[str, Package] = {}
    for kernel in kernels:
        owner = manager.owner(_IMAGE + kernel) or "kernel"
        release = manager.kernel_in_names(kernel)
        for package in packages:
            name = _kernel_package(manager, package.name, re.sub("-core$", "", owner), release)
            filled[name] = package._replace(name=name)
    return list(filled.values())


def _kernel_package(manager: Manager, pattern: str, owner: str, release: str) -> str:
    """Fill in one name for the kernel `release`, which is in the package `owner`.

    Amazon's first builds of kernel6.12 had their headers and modules under the plain name "kernel".
    """
    own = pattern.format(kernel=release, kernel_package=owner)
    plain = pattern.format(kernel=release, kernel_package="kernel")
    if own == plain or not re.fullmatch(r"kernel[\d.]+", owner):
        return own
    if not _exists(manager, own, release) and _exists(manager, plain, release):
        return plain
    return own


def _exists(manager: Manager, name: str, release: str) -> bool:
    """Say whether an rpm, whose `name` ends in a kernel's release, is installed or on offer."""
    version = release.rpartition(".")[0]  # without the architecture
    return bool(manager.installed([name])) or version in manager.offered(name[: -len(release) - 1])


def matched_headers(installed: Dict[str, str]) -> List[Package]:
    """List the "devel-matched" rpms that dkms depends on, in the installed kernels' versions.

    Left to itself, dnf would take the newest, which brings a new kernel.
    """
    return [
        Package(name[: -len("core")] + "devel-matched", nvidia=False, locked=version, optional=True)
        for name, version in installed.items()
        if name.endswith("-core") and KERNEL.fullmatch(name)
    ]


def followers(manager: Manager, pattern: str) -> Dict[str, Package]:
    """Map each metapackage that brings new kernels to the one that brings their headers or module.

    `pattern` is the name of the latter, such as "linux-headers-{flavour}".
    """
    found = {}
    for flavour, version in manager.kernel_metapackages().items():
        name = pattern.format(flavour=flavour.replace("virtual", "generic"))
        found["linux-image-" + flavour] = Package(name, nvidia=False, preferred=version)
    return found
