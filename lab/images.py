"""Debian root filesystems for lab hosts, built by mmdebstrap from its default mirror.

`bullseye`, `bookworm` and `trixie` are Debian 11, 12 and 13 with the least that a stock server has:
sshd, sudo, apt and a Python without pip or distutils, and no gpg, curl or wget. Add nothing to
them, since a test would then pass where a real host fails.
`bookworm-dnf` adds dnf and rpm. A host moves to it when it becomes an rpm distribution.
`bookworm-arm64` is `bookworm` for Arm, and runs under qemu-user.
`bookworm-vm` has a kernel, systemd, dkms, curl and node_exporter.
"""

import os
from pathlib import Path

from lab.cache import LabError, cached, tool

ACCOUNTS = """
useradd -m -s /bin/bash -p '*' -u 1000 deploy
useradd -m -s /bin/bash -p '*' -u 1001 plain
echo 'deploy ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/deploy
echo 'Defaults env_file=/etc/environment' > /etc/sudoers.d/environment
rm -f /etc/ssh/ssh_host_*
sed -i '/pam_motd\\|pam_mail\\|pam_loginuid/d' /etc/pam.d/sshd
"""

LEAN = (
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=force-unsafe-io",
)
SERVER = (
    "--variant=apt",
    "--include=openssh-server,sudo,python3,ca-certificates,procps,mount",
    *LEAN,
)
RELEASES = ("bullseye", "bookworm", "trixie")
ADD_DNF = """
apt-get -q update
DEBIAN_FRONTEND=noninteractive apt-get -qy --no-install-recommends install dnf rpm
apt-get clean
rm -r /var/lib/apt/lists/*
"""

VM_SETUP = Path(__file__).with_name("vm_image.sh")
VM = (
    "--variant=apt",
    "--include=openssh-server,sudo,python3,ca-certificates,gpg,procps,mount,curl,nftables",
    "--include=systemd-sysv,dbus,udev,initramfs-tools,zstd,dkms,prometheus-node-exporter",
    "--include=grub-pc-bin",
    *LEAN,
)
# Debian keeps /vmlinuz pointing at the newest kernel, so a kernel update takes effect on a reboot.
GRUB = """
echo 'linux (hd0)/vmlinuz root=/dev/vda rw console=ttyS0 mitigations=off no_timer_check
initrd (hd0)/initrd.img
boot' > /tmp/grub.cfg
grub-mkimage -O i386-pc -p '(hd0)' -c /tmp/grub.cfg -o /boot/grub.img biosdisk ext2 linux
"""

# Installing under emulation takes minutes. So the packages are only unpacked, and this does the
# part of their install scripts that matters, borrowing from the native image.
ARM64 = (
    "--arch=arm64",
    "--variant=extract",
    "--include=?essential",
    "--include=apt,openssh-server,sudo,python3,procps,mount,mawk",
    "--skip=cleanup/apt/cache",
)
ARM64_SETUP = r"""
for file in passwd group shadow gshadow pam.d nsswitch.conf sudoers.d profile ssl; do
    cp -a "$NATIVE/etc/$file" etc/
done
cp -a "$NATIVE/home" .
cp "$NATIVE"/etc/dpkg/dpkg.cfg.d/* etc/dpkg/dpkg.cfg.d/
ln -s mawk usr/bin/awk
ln -s which.debianutils usr/bin/which
mkdir -p var/lib/dpkg/info
echo 1 > var/lib/dpkg/info/format
for deb in var/cache/apt/archives/*.deb; do
    { echo 'Status: install ok installed'; dpkg-deb -f "$deb"; echo; } >> var/lib/dpkg/status
    name=$(dpkg-deb -f "$deb" Package)
    [ "$(dpkg-deb -f "$deb" Multi-Arch)" != same ] || name=$name:arm64
    echo /. > "var/lib/dpkg/info/$name.list"
    rm "$deb"
done
rm -rf usr/share/doc/* usr/share/man/* usr/share/locale/*
# Python would otherwise compile its library under emulation, on every new host.
unshare --mount sh -ec 'mount --bind usr/lib/python3.11 "$NATIVE/mnt"
    chroot "$NATIVE" python3 -B -m compileall -q -d /usr/lib/python3.11 /mnt'
"""


def image(name: str) -> Path:
    """The unpacked root filesystem called `name`, built on first use."""
    if name in RELEASES:
        return cached(f"images/{name}", (SERVER, ACCOUNTS), lambda to: _server(to, name)) / "root"
    if name == "bookworm-dnf":
        return cached("images/dnf", (SERVER, ACCOUNTS, ADD_DNF), _with_dnf) / "root"
    if name == "bookworm-arm64":
        return cached("images/arm64", (ARM64, ARM64_SETUP, SERVER, ACCOUNTS), _arm64) / "root"
    if name == "bookworm-vm":
        return cached("images/vm", (VM, VM_SETUP.read_text(), GRUB, ACCOUNTS), _vm) / "root"
    raise LabError(f"no image is called {name!r}")


def arch(name: str) -> str:
    """Return the processor architecture of the image called `name`."""
    return "aarch64" if name.endswith("-arm64") else "x86_64"


def _server(folder: Path, suite: str) -> None:
    mmdebstrap(folder / "root", *SERVER, suite=suite)
    tool("chroot", folder / "root", "sh", "-ec", ACCOUNTS)


def _with_dnf(folder: Path) -> None:
    tool("cp", "--archive", image("bookworm"), folder / "root")
    tool("chroot", folder / "root", "sh", "-ec", ADD_DNF)


def _arm64(folder: Path) -> None:
    mmdebstrap(folder / "root", *ARM64)
    variables = {**os.environ, "NATIVE": str(image("bookworm"))}
    tool("sh", "-ec", ARM64_SETUP, cwd=folder / "root", env=variables)


def _vm(folder: Path) -> None:
    """Beside the root file system, `debs` gets the kernel's headers and a later kernel."""
    mmdebstrap(folder / "root", *VM, f"--chrooted-customize-hook={VM_SETUP.read_text()}")
    tool("chroot", folder / "root", "sh", "-ec", ACCOUNTS + GRUB)
    (folder / "root/debs").rename(folder / "debs")


def mmdebstrap(target: Path, *options: str, suite: str = "bookworm") -> None:
    """Build a Debian root file system at `target`, with these options of mmdebstrap."""
    # In its own mount namespace, an interrupted build leaves no /dev or /proc in the cache.
    tool("unshare", "--mount", "mmdebstrap", "--mode=root", *options, suite, target)
