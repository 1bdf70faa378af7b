"""Stand-ins for the driver's packages, and for the kernel's tools. No real module is touched.

The stand-in DKMS "builds" a module, which is a line of text, if the kernel's headers are there.
Loading it makes the files of `gpu.fake_gpu` appear, and a boot does the same.
"""

from typing import TYPE_CHECKING

from lab import libraries
from lab.gpu import STATE
from lab.packages import Package, Target

if TYPE_CHECKING:
    from lab.host import LabHost

KERNEL = "6.8.0-138-lab"  # its three digits look like a driver's branch
MODULE = f"/lib/modules/{KERNEL}/nvidia.ko"
CALLS = "/var/lib/lab/kernel-calls"
SHUTDOWN = "/run/shutdown-asked"
_SOURCE = "/usr/src/nvidia"
_LICENCES = {True: "Dual MIT/GPL", False: "NVIDIA"}
_TOOLS = {
    "modinfo": f"""read -r version license <{MODULE} || exit 1
        if [ "$2" = version ]; then echo "$version"; else echo "$license"; fi""",
    "modprobe": f"""read -r version license <{MODULE} || exit 1
        kind='Open Kernel Module for x86_64'
        [ "$license" != NVIDIA ] || kind='x86_64 Kernel Module'
        mkdir -p /proc/driver/nvidia
        echo "NVRM version: NVIDIA UNIX $kind  $version  Mon" >/proc/driver/nvidia/version
        sed -i "s/\\t[0-9]*\\.[0-9]*\\.[0-9]*\\t/\\t$version\\t/" {STATE}/table
        echo "$version 13.0" >{STATE}/driver""",
    "dkms": f"""rm -f {MODULE}
        [ -e /lib/modules/{KERNEL}/build/Makefile ] && [ ! -e /var/lib/lab/dkms-fails ] || exit 1
        cp {_SOURCE} {MODULE}""",
    "systemctl": '[ "$1" = is-active ] && exec test -e /run/fabric\n: >/run/fabric',
    "shutdown": f": >{SHUTDOWN}",
    "update-initramfs": "",
}


def give_gpus(host: "LabHost", *gpus: str, nvswitches: int = 0) -> None:
    """GPUs on the PCI bus that have no driver yet, and the tools that would load one."""
    host.fake_gpu(*gpus, failure="not-loaded", nvswitches=nvswitches)
    host.run(f"mv /usr/bin/nvidia-smi {STATE} && rm /usr/lib/*/libcuda.so* && ldconfig")
    for name, body in _TOOLS.items():
        host.write(f"/usr/sbin/{name}", f'#!/bin/sh\necho {name} "$@" >>{CALLS}\n{body}\n', 0o755)
    host.write(CALLS, "")
    # This machine's kernel may have a release that no package can be named after.
    host.run("mv /usr/bin/uname /usr/lib/uname")
    uname = f'#!/bin/sh\n/usr/lib/uname "$@" | sed "s/$(/usr/lib/uname -r)/{KERNEL}/"\n'
    host.write("/usr/bin/uname", uname, 0o755)


def reboot(host: "LabHost") -> None:
    """nouveau stays away if it is blacklisted, and then the module on the disk is loaded."""
    host.run("""rm -rf /proc/driver/nvidia
        ! grep -rqs 'blacklist nouveau' /etc/modprobe.d || rm -rf /sys/module/nouveau
        [ -d /sys/module/nouveau ] || modprobe nvidia""")
    host.boot()


def headers(target: Target) -> Package:
    files = {f"/lib/modules/{KERNEL}/build/Makefile": ""}
    if target.kind == "deb":
        return Package(f"linux-headers-{KERNEL}", files=files)
    return Package(f"kernel-devel-{KERNEL}", files=files)


def ubuntu(version: str) -> list[Package]:
    """One branch, as Ubuntu's own archive has it."""
    branch, full = version.split(".")[0], f"{version}-0ubuntu1"
    tail = f"{branch}-server"

    def exclusive(kind: str) -> dict[str, list[str]]:
        return {relation: [kind] for relation in ("provides", "conflicts", "replaces")}

    compute = f"libnvidia-compute-{tail}"
    packages = [
        Package(
            compute,
            full,
            _libcuda(version, Target("deb")),
            after_install="ldconfig",
            **exclusive("libnvidia-compute"),
        ),
        Package(f"nvidia-utils-{tail}", full, _smi(), [compute], **exclusive("nvidia-utils")),
        Package(f"nvidia-fabricmanager-{branch}", full),
        Package(signatures := f"linux-signatures-nvidia-{KERNEL}"),
    ]
    for is_open, suffix in ((True, f"{tail}-open"), (False, tail)):
        base, dkms = f"nvidia-headless-no-dkms-{suffix}", f"nvidia-dkms-{suffix}"
        signed = {MODULE: f"{version} {_LICENCES[is_open]}\n"}
        packages += [
            Package(base, full, depends=[compute]),
            Package(dkms, full, **_dkms(version, is_open), **exclusive("nvidia-dkms-kernel")),
            Package(f"nvidia-headless-{suffix}", full, depends=[base, dkms]),
            Package(f"linux-modules-nvidia-{suffix}-{KERNEL}", full, signed, [signatures]),
        ]
    return packages


def nvidia(version: str, target: Target) -> list[Package]:
    """One branch, as NVIDIA's repository has it: every branch under the same names."""
    full = f"{version}-1"
    deb = target.kind == "deb"
    library = "libcuda1" if deb else "nvidia-driver-cuda-libs"
    older = f"nvidia-fabricmanager-{version[:3]}" if deb else "nvidia-fabric-manager"
    modules = {
        True: "nvidia-kernel-open-dkms" if deb else "kmod-nvidia-open-dkms",
        False: "nvidia-kernel-dkms" if deb else "kmod-nvidia-latest-dkms",
    }
    return [
        Package(library, full, _libcuda(version, target), after_install="ldconfig"),
        Package("nvidia-driver-cuda", full, _smi(), [f"{library} (= {full})"]),
        Package("nvidia-fabricmanager" if int(version[:3]) >= 580 else older, full),
        *(
            Package(name, full, conflicts=[modules[not is_open]], **_dkms(version, is_open))
            for is_open, name in modules.items()
        ),
    ]


def _libcuda(version: str, target: Target) -> dict:
    return {f"{target.libdir}/libcuda.so.{version}": libraries.driver("13.0").build()}


def _smi() -> dict:
    return {"/usr/bin/nvidia-smi": f'#!/bin/sh\nexec {STATE}/nvidia-smi "$@"\n'}


def _dkms(version: str, is_open: bool) -> dict:
    files = {_SOURCE: f"{version} {_LICENCES[is_open]}\n"}
    return {"files": files, "after_install": "dkms autoinstall || true"}
