"""Make a Debian lab host pass for another distribution, or for a Jetson.

An identity changes the release files and which package manager there is. The host keeps Debian
12's glibc, Python and update-alternatives, and its `yum` is dnf 4.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

import lab.cuda_packages as cuda_packages
from lab.machine import Machine
from lab.packages import Package, Target
from lab.repository import Repository

HIDDEN = "/usr/lib/lab/hidden"
MANAGERS = {"deb": "apt apt-* dpkg dpkg-*", "rpm": "dnf dnf-* rpm rpm[a-z2]*"}


@dataclass(frozen=True)
class Identity:
    """`repo` and `key_file` are NVIDIA's names for the distribution's folder and key."""

    release: dict[str, str]
    kind: str | None
    repo: str | None = None
    key_file: str | None = None


def _release(name: str, distro: str, version: str, **more: str) -> dict[str, str]:
    pretty = f"{name} {version}"
    return {"NAME": name, "PRETTY_NAME": pretty, "ID": distro, "VERSION_ID": version, **more}


def _identities() -> dict[str, Identity]:
    found = {}
    codenames = ("bionic", "focal", "jammy", "noble", "resolute")
    for year, codename in zip(range(18, 27, 2), codenames, strict=True):
        more = {"ID_LIKE": "debian", "VERSION_CODENAME": codename, "UBUNTU_CODENAME": codename}
        release = _release("Ubuntu", "ubuntu", f"{year}.04", **more)
        key = "60DF8A40.pub" if year == 26 else "3bf863cc.pub"
        found[f"ubuntu-{year}.04"] = Identity(release, "deb", f"ubuntu{year}04", key)
    for number, codename in (("11", "bullseye"), ("12", "bookworm"), ("13", "trixie")):
        release = _release("Debian GNU/Linux", "debian", number, VERSION_CODENAME=codename)
        key = "8793F200.pub" if number == "13" else "3bf863cc.pub"
        found[f"debian-{number}"] = Identity(release, "deb", f"debian{number}", key)
    for distro, name, like in (
        ("rhel", "Red Hat Enterprise Linux", "fedora"),
        ("rocky", "Rocky Linux", "rhel centos fedora"),
        ("almalinux", "AlmaLinux", "rhel centos fedora"),
    ):
        for major, version in ((8, "8.10"), (9, "9.6"), (10, "10.0")):
            release = _release(
                name, distro, version, ID_LIKE=like, PLATFORM_ID=f"platform:el{major}"
            )
            key = "CDF6BA43.pub" if major == 10 else "D42D0685.pub"
            found[f"{distro}-{major}"] = Identity(release, "rpm", f"rhel{major}", key)
    for version, repo, more in (
        ("2", "rhel7", {"ID_LIKE": "centos rhel fedora"}),
        ("2023", "amzn2023", {"ID_LIKE": "fedora", "PLATFORM_ID": "platform:al2023"}),
    ):
        release = _release("Amazon Linux", "amzn", version, **more)
        found[f"amzn-{version}"] = Identity(release, "rpm", repo, "D42D0685.pub")
    found["alpine"] = Identity(_release("Alpine Linux", "alpine", "3.22.1"), None)
    found["opensuse"] = Identity(_release("openSUSE Leap", "opensuse-leap", "15.6"), None)
    return found


IDENTITIES = _identities()


@dataclass(frozen=True)
class Board:
    model: str
    chip: str
    soc: str


@dataclass(frozen=True)
class JetPack:
    version: str
    ubuntu: str
    cuda: str
    cudnn: str


BOARDS = {
    "nano": Board("NVIDIA Jetson Nano Developer Kit", "tegra210", "t210"),
    "tx2": Board("quill", "tegra186", "t186"),
    "xavier": Board("NVIDIA Jetson Xavier NX Developer Kit", "tegra194", "t194"),
    "orin": Board("NVIDIA Jetson AGX Orin Developer Kit", "tegra234", "t234"),
    "thor": Board("NVIDIA Jetson AGX Thor Developer Kit", "tegra264", "som"),
}
# Each row holds from its L4T release until the next row's.
JETPACKS = {
    "32.4": JetPack("4.4", "18.04", "10.2", "8.0.0.180"),
    "32.6": JetPack("4.6", "18.04", "10.2", "8.2.1.32"),
    "35.1": JetPack("5.0.2", "20.04", "11.4", "8.4.1.50"),
    "35.2": JetPack("5.1", "20.04", "11.4", "8.6.0.166"),
    "36.2": JetPack("6.0", "22.04", "12.2", "8.9.4.25"),
    "36.4": JetPack("6.1", "22.04", "12.6", "9.3.0.75"),
    "38.2": JetPack("7.0", "24.04", "13.0", "9.12.0.46"),
    "39.2": JetPack("7.2", "24.04", "13.2", "9.20.0.46"),
}


def jetpack_of(l4t: str) -> JetPack:
    """Return the JetPack that ships with an L4T release such as "36.4.3"."""
    return [row for first, row in JETPACKS.items() if Version(first) <= Version(l4t)][-1]


def become(host: Machine, name: str) -> None:
    """Make a host imitate one of IDENTITIES. Debian's own package sources are removed."""
    identity = IDENTITIES[name]
    hide = " ".join(names for kind, names in MANAGERS.items() if kind != identity.kind)
    host.run(f"""set -e
        mkdir -p {HIDDEN}
        find {HIDDEN} -mindepth 1 -exec mv -t /usr/bin {{}} +
        cd /usr/bin
        for file in {hide}; do [ ! -e $file -a ! -L $file ] || mv $file {HIDDEN}; done
        rm -f yum /etc/apt/sources.list {"" if identity.kind == "deb" else "/etc/debian_version"}
    """)
    lines = [f'{key}="{value}"\n' for key, value in identity.release.items()]
    host.write("/usr/lib/os-release", "".join(lines))
    if identity.kind == "rpm":
        _set_up_rpm(host, identity)
    if name == "amzn-2":
        host.run(f"mv /usr/bin/dnf {HIDDEN}")
    if name == "alpine":
        host.write(f"/lib/ld-musl-{host.arch}.so.1", "", 0o755)
        banner = f"musl libc ({host.arch})\\nVersion 1.2.5"
        host.write("/usr/bin/ldd", f"#!/bin/sh\nprintf '{banner}\\n' >&2\nexit 1\n", 0o755)
        host.write(
            "/usr/bin/getconf", '#!/bin/sh\necho "$1: unknown variable" >&2\nexit 1\n', 0o755
        )


def become_jetson(
    host: Machine, l4t: str, board: str, container: bool, sources: Sequence[Repository]
) -> None:
    """Make a host imitate a Jetson without CUDA or cuDNN, or an l4t-base container on one."""
    jetpack = jetpack_of(l4t)
    become(host, f"ubuntu-{jetpack.ubuntu}")
    major, revision = l4t.split(".", 1)
    host.write(
        "/etc/nv_tegra_release",
        f"# R{major} (release), REVISION: {revision}, GCID: 10000000, BOARD: generic, "
        "EABI: aarch64, DATE: Mon Jan  1 00:00:00 UTC 2024\n",
    )
    if container:
        host.write("/.dockerenv", "")
    else:
        about = BOARDS[board]
        compatible = f"nvidia,{board}-devkit\0nvidia,{about.chip}\0"
        host.device_tree(model=f"{about.model}\0", compatible=compatible)
    packages = cuda_packages.board(l4t, jetpack.cuda, Target("deb", host.arch))
    if container:
        # The runtime mounts the driver in, so dpkg does not know of it.
        for path, content in packages[-1].files.items():
            host.write(path, content if isinstance(content, str) else content.read_bytes())
        host.run("ldconfig")
    else:
        host.install(*packages)
    host.add_devices("nvmap", "nvhost-ctrl-gpu", mode=0o660, group="video")
    if sources:
        host.write("/etc/apt/trusted.gpg.d/jetson-ota-public.asc", sources[0].key.armored)
        lines = "".join(source.source_line(None) for source in sources)
        host.write("/etc/apt/sources.list.d/nvidia-l4t-apt-source.list", lines)


def _set_up_rpm(host: Machine, identity: Identity) -> None:
    """Give Debian's rpm a system database, and in it a package that stands for the base system."""
    version = identity.release["VERSION_ID"]
    base = ["/bin/sh", "/sbin/ldconfig", "/usr/sbin/update-alternatives", "glibc", "zlib"]
    release = Package(
        "system-release",
        f"{version}-1",
        {"/etc/system-release": f"{identity.release['NAME']} release {version}\n"},
        provides=[f"system-release(releasever) (= {version.split('.')[0]})", *base],
        any_arch=True,
    )
    host.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    host.run("""set -e
        mkdir -p /etc/yum.repos.d /var/lib/rpm
        ln -s dnf-3 /usr/bin/yum
        ln -sf /usr/bin/update-alternatives /usr/sbin/alternatives
        ln -sf /usr/bin/update-alternatives /usr/sbin/update-alternatives
        echo /usr/lib64 >> /etc/ld.so.conf
    """)
    host.install(release)
