"""Debian root filesystems for lab hosts, built by mmdebstrap from its default mirror."""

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

BOOKWORM = (
    "--variant=apt",
    "--include=openssh-server,sudo,python3,ca-certificates,gpg,dnf,rpm,procps,mount",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=force-unsafe-io",
)


def image(name: str) -> Path:
    """The unpacked root filesystem called `name`, built on first use."""
    if name == "bookworm":
        return cached("images/bookworm", (BOOKWORM, ACCOUNTS), _bookworm) / "root"
    raise LabError(f"no image is called {name!r}")


def _bookworm(folder: Path) -> None:
    _mmdebstrap(folder / "root", *BOOKWORM)
    tool("chroot", folder / "root", "sh", "-ec", ACCOUNTS)


def _mmdebstrap(target: Path, *options: str) -> None:
    # In its own mount namespace, an interrupted build leaves no /dev or /proc in the cache.
    tool("unshare", "--mount", "mmdebstrap", "--mode=root", *options, "bookworm", target)
