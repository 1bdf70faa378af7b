"""One lab host: a Debian root filesystem in its own namespaces, with a real sshd."""

import os
import signal
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import lab.gpu as gpu
import lab.identities as identities
import lab.images as images
from lab.cache import LabError, tool
from lab.machine import CA_BUNDLE, Machine
from lab.repository import Repository
from lab.sandbox import PATH, Sandbox


@dataclass(frozen=True)
class Snapshot:
    """A host's disk at one moment: an image, and the changes that lie over it, newest first."""

    image: str
    layers: tuple[Path, ...] = ()


class LabHost(Machine):
    """Made by `Lab.start`. `run`, `read` and `write` bypass SSH, so they are never counted."""

    def __init__(
        self,
        name: str,
        folder: Path,
        *,
        disk: Snapshot,
        root: Path,
        mounts: Sequence[str],
        offline: bool,
        lifeline: int,
    ):
        super().__init__(name, folder, images.arch(disk.image))
        self.image = disk.image
        self._disk = disk
        self._offline = offline
        self._lifeline = lifeline
        self._root = root
        self._mounts = mounts
        self._sandbox: Sandbox | None = None
        self._write_network_files()
        self.boot()

    @property
    def pid(self) -> int:
        """The host's process 1, as this machine numbers it."""
        return self._sandbox.pid

    def commands(self) -> int:
        """How many SSH exec and SFTP sessions have started so far."""
        return self.log().count("Starting session: ")

    def freeze(self) -> None:
        """Stop SSH and all that it started. Connections hang; `run` and `spawn` carry on."""
        self._sandbox.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        """Resume the processes that `freeze` stopped."""
        self._sandbox.signal(signal.SIGCONT)

    def drop_connections(self) -> None:
        """Cut every SSH connection. As on a real host, their commands keep running."""
        self._sandbox.signal(signal.SIGKILL, named="sshd")

    def kill(self) -> None:
        if self._sandbox:
            self._sandbox.kill()

    def boot(self) -> None:
        """Power on, or reboot, with the same disk and port."""
        self.kill()
        self._sandbox = Sandbox(
            self.folder,
            [self.name, self._overlay_options(), *self._mounts],
            port=self.port,
            lifeline=self._lifeline,
            offline=self._offline,
            emulated=self.arch != "x86_64",
        )
        self.port = self._sandbox.port
        self._write_client_files()
        if os.path.isdir(f"/proc/{self.pid}/root/sys/firmware/devicetree/base"):
            self.device_tree()

    def snapshot(self) -> Snapshot:
        """Copy what this host has changed, hard links kept, for `Lab.start(image=...)`.

        It lasts as long as the lab, and leaves out tmpfs and bind mounts.
        """
        if self._disk.layers:
            raise LabError("a layered host cannot be snapshotted; start it without layered=True")
        layer = self.folder.parent / f"snapshot-{os.urandom(4).hex()}"
        copy_layer(self.folder / "upper", layer)
        return Snapshot(self.image, (layer,))

    def become(self, identity: str) -> "LabHost":
        """Imitate one of `identities.IDENTITIES`, such as "ubuntu-22.04" or "rocky-9".

        For an rpm distribution, the host first reboots with dnf added to its image.
        """
        if identities.IDENTITIES[identity].kind == "rpm" and self.image == "bookworm":
            self.image = "bookworm-dnf"
            self._root = images.image(self.image)
            self.boot()
        identities.become(self, identity)
        return self

    def become_jetson(
        self,
        l4t: str,
        board: str = "orin",
        *,
        container: bool = False,
        sources: Sequence[Repository] = (),
    ) -> "LabHost":
        """Imitate a Jetson, whose apt lists `sources`. The architecture stays the image's."""
        identities.become_jetson(self, l4t, board, container, sources)
        return self

    fake_gpu = gpu.fake_gpu

    def remove_python(self) -> None:
        """Make this a bare host: dpkg purges Python."""
        self.run(
            "dpkg --purge $(dpkg-query -W -f '${db:Status-Status} ${Package}\\n' "
            "'*python3*' | sed -n 's/^installed //p')",
            env={"PATH": f"{PATH}:{identities.HIDDEN}"},
        )

    def _overlay_options(self) -> str:
        lower = ":".join(map(str, [*self._disk.layers, self._root]))
        options = f"lowerdir={lower},upperdir=upper,workdir=work,volatile"
        if self.arch != "x86_64":
            options += ",userxattr"
        elif self._disk.layers:
            # Without these, linking a layer's file copies its data and breaks its other links.
            options += ",index=on,metacopy=on,redirect_dir=on"
        return options

    def _inside(self, argv: list[str]) -> list[str]:
        return [*self._sandbox.enter(), *argv]

    def _write_network_files(self) -> None:
        """Let the host reach the package index in the way that this machine does."""
        files = {"/etc/hosts": f"127.0.0.1 localhost {self.name}\n"}
        if not self._disk.layers:
            files |= {
                "/etc/environment": "".join(f"{k}={v}\n" for k, v in self._environment.items()),
                "/etc/resolv.conf": Path("/etc/resolv.conf").read_text(),
                CA_BUNDLE: Path(ssl.get_default_verify_paths().cafile or CA_BUNDLE).read_text(),
            }
        for path, text in files.items():
            file = self.folder / "upper" / path.lstrip("/")
            # What a snapshot brought along stays, but for the host's name.
            if path == "/etc/hosts" or not os.path.lexists(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.unlink(missing_ok=True)
                file.write_text(text)


def copy_layer(source: Path, target: Path) -> None:
    """Copy a layer of an overlay file system, with its owners, attributes and hard links."""
    tool("cp", "--archive", "--reflink=auto", "--no-target-directory", source, target)
