"""Stand-ins for the driver's packages, and for the kernel's tools. No real module is touched.

The stand-in DKMS "builds" a module, which is a line of text, for each kernel that has its headers.
Loading it makes the files of `gpu.fake_gpu` appear, and a boot does the same.
"""

from collections.abc import Sequence

import lab.libraries as libraries
from lab.gpu import STATE
from lab.host import LabHost
from lab.kernel_packages import KERNEL
from lab.packages import Package, Target

CALLS = "/var/lib/lab/kernel-calls"
FAILS = "/var/lib/lab/dkms-fails"  # patterns for the "VERSION KERNEL" that DKMS cannot build
SHUTDOWN = "/run/shutdown-asked"
_RUNNING = "/var/lib/lab/kernel"
_SOURCE = "/usr/src/nvidia"
_LICENCES = {True: "Dual MIT/GPL", False: "NVIDIA"}
_TOOLS = {
    "modinfo": """[ "$3" = -k ] && kernel=$4 || kernel=$(uname -r)
        read -r version license <"/lib/modules/$kernel/nvidia.ko" || exit 1
        if [ "$2" = version ]; then echo "$version"; else echo "$license"; fi""",
    "modprobe": f"""[ "$1" = nvidia ] || exit 0
        read -r version license <"/lib/modules/$(uname -r)/nvidia.ko" || exit 1
        kind='Open Kernel Module for x86_64'
        [ "$license" != NVIDIA ] || kind='x86_64 Kernel Module'
        mkdir -p /proc/driver/nvidia
        echo "NVRM version: NVIDIA UNIX $kind  $version  Mon" >/proc/driver/nvidia/version
        sed -i "s/\\t[0-9]*\\.[0-9]*\\.[0-9]*\\t/\\t$version\\t/" {STATE}/table
        echo "$version 13.0" >{STATE}/driver""",
    "dkms": f"""read -r version license <{_SOURCE} || exit 0
        folder=/lib/modules/${{3:-$(uname -r)}}
        rm -f "$folder/nvidia.ko"
        [ -e "$folder/build/Makefile" ] || exit 0
        echo "$version ${{folder##*/}}" | grep -qsf {FAILS} || exec cp {_SOURCE} $folder/nvidia.ko
        build=/var/lib/dkms/nvidia/$version/build
        mkdir -p $build && echo 'nv.c:1:2: error: This kernel is not supported' >$build/make.log
        echo "Consult $build/make.log for more information."
        exit 10""",
    "systemctl": """[ "$1" = is-active ] && exec test -e /run/fabric
        [ "$2" != --now ] || : >/run/fabric""",
    "shutdown": f": >{SHUTDOWN}",
    "update-initramfs": "",
}


def give_gpus(host: LabHost, *gpus: str, nvswitches: int = 0, kernel: str = KERNEL) -> None:
    """Add GPUs without a driver to the host's PCI bus, and stand-ins for the kernel's tools."""
    host.fake_gpu(*gpus, failure="not-loaded", nvswitches=nvswitches)
    host.run(f"mv /usr/bin/nvidia-smi {STATE} && rm /usr/lib/*/libcuda.so* && ldconfig")
    for name, body in _TOOLS.items():
        host.write(f"/usr/sbin/{name}", f'#!/bin/sh\necho {name} "$@" >>{CALLS}\n{body}\n', 0o755)
    host.write(CALLS, "")
    # This machine's kernel may have a release that no package can be named after.
    host.run("mv /usr/bin/uname /usr/lib/uname")
    host.write(_RUNNING, kernel)
    uname = f'#!/bin/sh\n/usr/lib/uname "$@" | sed "s/$(/usr/lib/uname -r)/$(cat {_RUNNING})/"\n'
    host.write("/usr/bin/uname", uname, 0o755)


def give_bridge(host: LabHost) -> None:
    """Add the ConnectX bridge behind which an HGX B200 has its NVSwitches."""
    for name, text in (("vendor", "0x15b3\n"), ("vpd", b"\x82\x90\0VAMLX:MN=MLNX:SMDL=SW_MNG\xff")):
        host.write(f"/sys/bus/pci/devices/0000:05:00.0/{name}", text)


def modules(host: LabHost) -> dict[str, str | None]:
    """Each installed kernel, and the version of the module that it would load."""
    listing = host.run("""for image in /boot/vmlinuz-*; do
        echo "${image#*-} $(cut -d' ' -f1 "/lib/modules/${image#*-}/nvidia.ko")"; done""")
    rows = (line.partition(" ") for line in listing.stdout.splitlines())
    return {kernel: version or None for kernel, _, version in rows}


def reboot(host: LabHost) -> None:
    """Start the newest kernel. If nouveau is absent or blacklisted, NVIDIA's module is loaded."""
    host.run(f"""rm -rf /proc/driver/nvidia
        sed -i 's/ 13.0$/& not-loaded/' {STATE}/driver
        ls /boot | sed -n s/^vmlinuz-//p | sort -V | tail -1 >{_RUNNING}
        ! grep -rqs 'blacklist nouveau' /etc/modprobe.d || rm -rf /sys/module/nouveau
        [ -d /sys/module/nouveau ] || modprobe nvidia || true""")
    host.boot()


def ubuntu(version: str, kernels: Sequence[str] = (KERNEL,)) -> list[Package]:
    """One release of a branch, as Ubuntu's archive has it, with signed modules for `kernels`."""
    branch, full = version.split(".")[0], f"{version}-0ubuntu1"
    tail = f"{branch}-server"

    def exclusive(kind: str, *more: str) -> dict[str, list[str]]:
        return {"provides": [kind, *more], "conflicts": [kind], "replaces": [kind]}

    compute, common = f"libnvidia-compute-{tail}", f"nvidia-kernel-common-{tail}"
    exact = [f"{compute} (= {full})", f"{common} (= {full})"]
    packages = [
        Package(
            compute,
            full,
            _libcuda(version, Target("deb")),
            after_install="ldconfig",
            **exclusive("libnvidia-compute"),
        ),
        Package(common, full, **exclusive("nvidia-kernel-common", f"{common}-{version}")),
        Package(f"nvidia-utils-{tail}", full, _smi(), exact[:1], **exclusive("nvidia-utils")),
        Package(f"nvidia-fabricmanager-{branch}", full, depends=[f"{common}-{version}"]),
        *(Package(f"linux-signatures-nvidia-{kernel}") for kernel in kernels),
    ]
    for is_open, suffix in ((True, f"{tail}-open"), (False, tail)):
        base, dkms = f"nvidia-headless-no-dkms-{suffix}", f"nvidia-dkms-{suffix}"
        # Debian's helper for such packages makes a failed build a failed installation.
        built = _dkms(version, is_open) | {"after_install": "dkms autoinstall"}
        packages += [
            Package(base, full, depends=exact),
            Package(
                dkms, full, depends=["dkms", exact[1]], **built, **exclusive("nvidia-dkms-kernel")
            ),
            Package(f"nvidia-headless-{suffix}", full, depends=[base, dkms]),
        ]
        for kernel in kernels:
            name, own = f"linux-modules-nvidia-{suffix}", kernel.removesuffix("-lab")
            signed = {f"/usr/lib/modules/{kernel}/nvidia.ko": f"{version} {_LICENCES[is_open]}\n"}
            needs = [f"linux-signatures-nvidia-{kernel}", f"linux-image-{kernel}", exact[1]]
            packages += [
                Package(f"{name}-{kernel}", own, signed, needs),
                Package(f"{name}-lab-hwe", own, depends=[f"{name}-{kernel}"]),
            ]
    return packages


def ubuntu_stubs(version: str, successor: int) -> list[Package]:
    """Return the transitional packages of a driver branch that Ubuntu has retired."""
    names = (
        "nvidia-headless-{}-server-open",
        "nvidia-headless-{}-server",
        "nvidia-utils-{}-server",
    )
    return [
        Package(name.format(version[:3]), f"{version}-0ubuntu1", depends=[name.format(successor)])
        for name in names
    ]


def nvidia(version: str, target: Target, dkms: str = "3.0") -> list[Package]:
    """One release, as NVIDIA's repository has it: every branch under the same names.

    Its modules need that version of `dkms`, or a later one.
    """
    deb = target.kind == "deb"
    plain = f"{version}-1"
    full = plain if deb else f"3:{plain}"
    library = "libcuda1" if deb else "nvidia-driver-cuda-libs"
    common = "nvidia-kernel-support" if deb else "nvidia-kmod-common"
    control = "libxnvctrl0" if deb else "libXNVCtrl"
    older = f"nvidia-fabricmanager-{version[:3]}" if deb else "nvidia-fabric-manager"
    modules = {
        True: "nvidia-kernel-open-dkms" if deb else "kmod-nvidia-open-dkms",
        False: "nvidia-kernel-dkms" if deb else "kmod-nvidia-latest-dkms",
    }

    def tied(*names: str) -> list[str]:
        return [f"{name} (= {full})" for name in names]

    needs = [f"dkms (>= {dkms})", *tied(common)]
    fabric = {"/usr/bin/nv-fabricmanager": version}
    return [
        Package(library, full, _libcuda(version, target), after_install="ldconfig"),
        *(Package(name, full) for name in (common, "nvidia-persistenced", control)),
        Package("nvidia-driver-cuda", full, _smi(), tied(library, common, "nvidia-persistenced")),
        Package("nvidia-settings", full, depends=tied(control, library)),
        Package("nvidia-fabricmanager" if int(version[:3]) >= 580 else older, plain, fabric),
        *(
            Package(
                name,
                full,
                depends=needs,
                conflicts=[modules[not is_open]],
                **_dkms(version, is_open),
            )
            for is_open, name in modules.items()
        ),
    ]


def streams(packages: Sequence[Package]) -> str:
    """The modules.yaml by which RHEL 8 and 9 hide all but one stream of the driver's rpms."""
    documents = [
        "document: modulemd-defaults\nversion: 1\ndata: {module: nvidia-driver, stream: latest}"
    ]
    rpms = [f"{each.name}-{each.version}.x86_64" for each in packages if ":" in each.version]
    branches = sorted({rpm.partition(":")[2][:3] for rpm in rpms})
    for stream, branch in [
        *((f"{each}-open", each) for each in branches),
        ("latest", branches[-1]),
    ]:
        own = ", ".join(f"'{rpm}'" for rpm in rpms if f":{branch}." in rpm)
        documents.append(
            f"document: modulemd\nversion: 2\ndata: {{name: nvidia-driver, stream: {stream}, "
            "version: 1, context: abcd1234, arch: x86_64, summary: Driver, description: Driver, "
            f"license: {{module: [MIT]}}, artifacts: {{rpms: [{own}]}}}}"
        )
    return "".join(f"---\n{document}\n...\n" for document in documents)


def _libcuda(version: str, target: Target) -> dict:
    return {f"{target.libdir}/libcuda.so.{version}": libraries.driver("13.0").build()}


def _smi() -> dict:
    return {"/usr/bin/nvidia-smi": f'#!/bin/sh\nexec {STATE}/nvidia-smi "$@"\n'}


def _dkms(version: str, is_open: bool) -> dict:
    files = {_SOURCE: f"{version} {_LICENCES[is_open]}\n"}
    return {"files": files, "after_install": "dkms autoinstall || true"}
