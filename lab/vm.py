"""A virtual machine with a real kernel and systemd, booted from a copy of a lab host's disk.

    host = lab.start("gpu-1", "bookworm-vm")
    ...                        # whatever needs no kernel and no systemd, at full speed
    vm = lab.start_vm(host)

QEMU emulates one CPU in software, so it needs no KVM and is some twenty times as slow. The
machine reaches the lab's servers at their usual addresses, and has no route to anything else.
"""

import shlex
import socket
import subprocess
import time
from pathlib import Path

import lab.images as images
from lab.cache import LabError, tool
from lab.host import LabHost
from lab.machine import Machine
from lab.result import Result

BOOT_LIMIT = 900  # seconds
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
# Binding the host's root without its submounts hides its /proc, /dev and /run from mke2fs.
MAKE_DISK = """
nsenter --target="$1" --mount sh -ec 'mount -n --bind / /mnt'
mke2fs -q -t ext4 -d "/proc/$1/root/mnt/" disk 8G
"""
QEMU = """
qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 1 -m 1280 -nodefaults -display none
-chardev file,id=console,path=log,append=on -serial chardev:console -device virtio-rng-pci
-drive file=disk,format=raw,if=virtio,cache=unsafe -device virtio-net-pci,netdev=net,romfile=
"""


class VirtualMachine(Machine):
    """Made by `Lab.start_vm`. `run`, `read` and `write` go over SSH, and `log` is the console."""

    def __init__(self, host: LabHost, folder: Path):
        super().__init__(host.name, folder, host.arch)
        self._qemu: subprocess.Popen | None = None
        host.write("/etc/hostname", f"{host.name}\n")
        host.run("cp -p /run/lab/host /run/lab/client.pub /etc/ssh")
        tool("sh", "-ec", MAKE_DISK, "sh", host.pid, cwd=folder)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._write_client_files()

    def boot(self) -> None:
        """Power on, or reset, and wait until systemd has started all that it starts."""
        self.kill()
        grub = images.image("bookworm-vm") / "boot/grub.img"
        network = f"user,id=net,ipv6=off,hostfwd=tcp:127.0.0.1:{self.port}-:22"
        # The signal ends QEMU with this process, even if that is killed.
        command = ["setpriv", "--pdeathsig=KILL", *QEMU.split()]
        with (self.folder / "log").open("ab") as log:
            self._qemu = subprocess.Popen(
                [*command, "-kernel", grub, "-netdev", network],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._await_boot(after="")

    def reboot(self) -> None:
        """Shut down in good order, and wait for the next boot."""
        before = self.run(BOOT_ID).stdout
        self.run("systemctl reboot", check=False)
        self._await_boot(after=before)

    def kill(self) -> None:
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def run(self, *args, timeout: float = 1800, **options) -> Result:
        __tracebackhide__ = True
        return super().run(*args, timeout=timeout, **options)

    def data(self, user: str = "root", sudo: bool = False) -> dict[str, object]:
        """The host data of any lab host, with time limits that suit emulation."""
        limits = {"ort_response_timeout": 600, "ort_verify_timeout": 900}
        return super().data(user, sudo) | limits

    def _inside(self, argv: list[str]) -> list[str]:
        # A login takes seconds here, so commands share a connection.
        shared = ["-oControlMaster=auto", "-oControlPersist=600"]
        # These probes end a connection that a reboot has left open.
        shared += ["-oServerAliveInterval=3", "-oServerAliveCountMax=200"]
        program, *rest = self.ssh()
        return [program, *shared, f"-oControlPath={self.folder}/ssh", *rest, shlex.join(argv)]

    def _await_boot(self, after: str) -> None:
        """Wait for a boot whose id is not `after`."""
        deadline = time.monotonic() + BOOT_LIMIT
        while self._qemu.poll() is None and time.monotonic() < deadline:
            if self.run(BOOT_ID, check=False, timeout=BOOT_LIMIT).stdout not in ("", after):
                # It exits 1 if a unit has failed, which is for the test to judge.
                self.run("systemctl is-system-running --wait", check=False)
                return
            time.sleep(2)
        raise LabError(f"{self.name} did not boot:\n{self.log()[-4000:]}")
