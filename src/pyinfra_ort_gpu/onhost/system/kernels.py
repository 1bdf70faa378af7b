"""The kernels that need NVIDIA's module: the running one, the next boot's, and those to come."""

import glob
import os
import re
from typing import Dict, List, Sequence

from ..agent import process
from . import protocol
from .managers.base import Manager, numbers, package

_IMAGE = "/boot/vmlinuz-"
# The names of packages that put a kernel in /boot, or that follow new kernels.
KERNEL = re.compile(r"linux-image-.*|kernel([\d.]*|-(uek|64k|rt|debug|ml|lt))(-core|-uki-virt)?")


def releases(running: str) -> List[str]:
    """Return the running kernel's release, and then the next boot's if that is another."""
    default = process.run(["grubby", "--default-kernel"], 60).output.rpartition("\n")[2]
    # Where there is no grubby to ask, as on Debian and Ubuntu, GRUB starts the newest kernel.
    images = [default] if _IMAGE in default else [*glob.glob(_IMAGE + "*"), _IMAGE + running]
    found = [image.partition(_IMAGE)[2] for image in images]
    whole = [each for each in found if os.path.isdir("/lib/modules/" + each)]
    coming = max(whole, key=numbers, default=running)
    return [running] if coming == running else [running, coming]


def for_each_kernel(
    manager: Manager, packages: Sequence[protocol.Package], kernels: Sequence[str]
) -> List[protocol.Package]:
    """Fill in the names that driver.toml leaves open, once for each kernel."""
    filled: Dict[str, protocol.Package] = {}
    for kernel in kernels:
        owner = manager.owner(_IMAGE + kernel) or "kernel"
        # Unlike a deb's name, an rpm's version lacks the variant, such as "+64k".
        release = kernel if manager.program == "apt" else kernel.partition("+")[0]
        for each in packages:
            name = each["name"].format(kernel=release, kernel_package=re.sub("-core$", "", owner))
            filled[name] = {**each, "name": name}
    return list(filled.values())


def matched_headers(installed: Dict[str, str]) -> List[protocol.Package]:
    """Name the rpms that dkms needs for each kind of kernel. Their newest would bring a kernel."""
    return [
        package(name[: -len("core")] + "devel-matched", locked=version, optional=True)
        for name, version in installed.items()
        if name.endswith("-core") and KERNEL.fullmatch(name)
    ]


def followers(manager: Manager, pattern: str) -> Dict[str, protocol.Package]:
    """Map each installed deb that follows new kernels to the one that keeps the module in step.

    `uname -r` cannot tell these: a "generic" kernel may come from linux-image-generic-hwe-24.04.
    """
    fields = "${db:Status-Status} ${Package} ${Version} ${Depends}\\n"
    listing = manager.ask("dpkg-query", "-W", "-f", fields, "linux-image-*").output
    rows = re.findall(r"^installed linux-image-(\S+) (\S+) .*\blinux-image-\d", listing, re.M)
    return {
        "linux-image-" + flavour: package(
            pattern.format(flavour=flavour.replace("virtual", "generic")), preferred=version
        )
        for flavour, version in rows
        if not re.search(r"\d\.\d+\.\d|-dbg", flavour)
    }
