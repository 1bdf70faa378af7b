"""A stand-in GPU for a virtual machine, a driver for it that DKMS compiles, and kernel updates.

The kernel, its headers, DKMS, udev and modprobe are Debian's own. The GPU is a PCI device that
computes nothing, and the modules in `vm_modules` only bind to it.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import lab.driver_packages as driver_packages
import lab.images as images
from lab.cache import cached, link_or_copy
from lab.gpu import STATE
from lab.host import LabHost
from lab.lab import Lab
from lab.packages import Package, Target
from lab.repository import Repository

DEB = Target("deb")
CARD, DRIVER = (
    (Path(__file__).with_name("vm_modules") / name).read_text() for name in ("card.c", "driver.c")
)
# Tells the lab's nvidia-smi what the kernel has loaded, and which library is installed.
SMI = rf"""#!/bin/sh
library=$(readlink {DEB.libdir}/libcuda.so.1) && library=${{library#*.so.}}
case $(cat /sys/module/nvidia/version 2>/dev/null) in
"$library") failure= ;;
'') failure=not-loaded ;;
*) failure=mismatch ;;
esac
echo "$library 13.0 $failure" >{STATE}/driver
sed -i "s/\t[0-9]*\.[0-9]*\.[0-9]*\t/\t$library\t/" {STATE}/table
exec {STATE}/answer "$@"
"""


def kernels() -> list[str]:
    """The release of the image's kernel, and that of its update."""
    return (_debs() / "kernels").read_text().split()


def give_gpu(lab: Lab, host: LabHost) -> None:
    """Add an L4 that appears once the host boots as a virtual machine. nouveau binds to it."""
    host.fake_gpu("L4", failure="not-loaded", smi=f"{STATE}/answer")
    host.run(f"rm {DEB.libdir}/libcuda.so* && ldconfig")
    host.write(f"{STATE}/nvidia-smi", SMI, 0o755)
    built = cached("vm-modules", (CARD, DRIVER, kernels()), lambda to: _build_modules(lab, to))
    for file in built.glob("*/*.ko"):
        host.write(f"/lib/modules/{file.parent.name}/kernel/{file.name}", file.read_bytes())
    host.write("/etc/modules-load.d/card.conf", "card\n")
    host.run(f"depmod {kernels()[0]}")
    # Emulation would take minutes to unpack this half of the headers, which alone builds nothing.
    for file in _debs().glob("linux-headers-*-common_*"):
        host.write(f"/run/{file.name}", file.read_bytes())
    host.run("dpkg -i /run/*.deb")


def driver(version: str, *, compiles: bool = True) -> list[Package]:
    """One branch as NVIDIA's repository has it, with an open module that is really compiled."""
    source = f"/usr/src/nvidia-{version}"
    module = {
        "files": {
            f"{source}/driver.c": DRIVER if compiles else "#error This kernel is not supported\n",
            f"{source}/Makefile": "obj-m := nvidia.o\nnvidia-y := driver.o\n"
            f"ccflags-y := -DVERSION='\"{version}\"'\n",
            f"{source}/dkms.conf": f"PACKAGE_NAME=nvidia\nPACKAGE_VERSION={version}\n"
            "AUTOINSTALL=yes\nBUILT_MODULE_NAME[0]=nvidia\nDEST_MODULE_LOCATION[0]=/updates/dkms\n",
        },
        # These are the two calls that Debian's dh_dkms writes into a module's package.
        "after_install": f"/usr/lib/dkms/common.postinst nvidia {version}",
        "before_remove": f"dkms remove -m nvidia -v {version} --all || true",
    }
    return [
        replace(package, **module) if package.name == "nvidia-kernel-open-dkms" else package
        for package in driver_packages.nvidia(version, DEB, dkms="3.1.8")
    ]


def publish_dkms(repository: Repository) -> None:
    """Add a DKMS that is newer than Debian 12's, as NVIDIA does. This one is Debian 13's."""

    def fetch(folder: Path) -> None:
        options = ("--variant=extract", "--include=dkms", "--skip=cleanup/apt/cache")
        images.mmdebstrap(folder / "root", *options, suite="trixie")
        shutil.move(*folder.glob("root/var/cache/apt/archives/dkms_*.deb"), folder)
        shutil.rmtree(folder / "root")

    (file,) = cached("downloads/dkms", "trixie", fetch).iterdir()
    link_or_copy(file, repository.folder / file.name)
    repository.publish()


def publish_kernel(archive: Repository, release: str) -> None:
    """Add a kernel's real packages, and the versions of the metapackages that lead to it."""
    number = release.removesuffix("-cloud-amd64")
    for file in _debs().glob(f"*-{number}-*.deb"):
        link_or_copy(file, archive.folder / file.name)
    archive.publish(
        *(
            Package(f"linux-{part}-cloud-amd64", number, depends=[f"linux-{part}-{release}"])
            for part in ("image", "headers")
        )
    )


def _debs() -> Path:
    return images.image("bookworm-vm").with_name("debs")


def _build_modules(lab: Lab, folder: Path) -> None:
    with lab.scope():
        shared = {"binds": {"/debs": _debs()}, "writable_binds": {"/built": folder}}
        builder = lab.start("builder", "bookworm-vm", **shared)
        builder.run("dpkg -i /debs/linux-headers-*")
        for release in kernels():
            builder.write(f"/built/{release}/card.c", CARD)
            builder.write(f"/built/{release}/nouveau.c", DRIVER)
            builder.write(f"/built/{release}/Makefile", "obj-m := card.o nouveau.o\n")
            builder.run(f"make -C /lib/modules/{release}/build M=/built/{release}")
