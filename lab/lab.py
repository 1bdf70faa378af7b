"""The lab: starts hosts and servers, runs the real command lines against them, and cleans up."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import lab.cache as cache
import lab.images as images
import lab.nvidia as nvidia
import lab.wheels as wheels
from lab.cache import LabError, tool
from lab.host import LabHost, Snapshot, copy_layer
from lab.machine import Machine
from lab.packages import Package, Target
from lab.repository import Repository
from lab.result import Result, finish
from lab.sandbox import init_program, unavailable
from lab.server import FileServer
from lab.summary import UNWRAPPED
from lab.vm import VirtualMachine

CHECKOUT = Path(__file__).parent.parent
SSHD_CONFIG = """\
HostKey /run/lab/host
AuthorizedKeysFile /run/lab/client.pub
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM yes
PrintMotd no
LogLevel VERBOSE
Subsystem sftp internal-sftp
"""

Hosts = Machine | Sequence[Machine] | Mapping[Machine, Mapping[str, object]]


class Lab:
    """Use it in a `with` block. Hosts end with this process even when it is killed."""

    wheels = wheels

    def __enter__(self) -> "Lab":
        reason = unavailable()
        if reason:
            raise LabError(reason)
        self._scopes = [contextlib.ExitStack()]
        cleanup = self._scopes[0]
        self.folder = cleanup.enter_context(_run_folder())
        self.cache = self.folder / "ort-gpu-cache"
        self._lifeline, write_end = os.pipe()
        cleanup.callback(os.close, self._lifeline)
        cleanup.callback(os.close, write_end)
        self._shared = self.folder / "lab"
        self._shared.mkdir()
        for key in ("host", "client"):
            tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._shared / key)
        (self._shared / "sshd_config").write_text(SSHD_CONFIG)
        shutil.copy(init_program(), self._shared)
        return self

    def __exit__(self, *_) -> None:
        self._scopes[0].close()

    @contextlib.contextmanager
    def scope(self) -> Iterator["Lab"]:
        """Remove, on leaving the block, the hosts, servers and processes started in it."""
        with contextlib.ExitStack() as cleanup:
            self._scopes.append(cleanup)
            try:
                yield self
            finally:
                self._scopes.remove(cleanup)

    def start(
        self,
        name: str = "host",
        image: str | Snapshot = "bookworm",
        *,
        tmpfs: Mapping[str, str] | None = None,
        binds: Mapping[str, str | Path] | None = None,
        writable_binds: Mapping[str, str | Path] | None = None,
        offline: bool = False,
        layered: bool = False,
    ) -> LabHost:
        """Start a host from a snapshot, an image's name or the path of a root file system.

        `tmpfs` maps a path to a size, as in {"/opt": "20m"}. `binds` maps a path in the host to
        one here, read-only. An `offline` host answers SSH but reaches nothing, not even the lab's
        servers. A snapshot is copied, unless `layered`: then any number of hosts share it at no
        cost, but they cannot be snapshotted in turn.
        """
        disk = image if isinstance(image, Snapshot) else Snapshot(image)
        root = Path(disk.image) if os.path.isabs(disk.image) else images.image(disk.image)
        folder = self._host_folder(name)
        (folder / "root").mkdir()
        (folder / "upper").mkdir()
        if disk.layers and not layered:
            copy_layer(disk.layers[0], folder / "upper")
            disk = Snapshot(disk.image)
        mounts = []
        for kind, table in (("tmpfs", tmpfs), ("robind", binds), ("bind", writable_binds)):
            for path, source in (table or {}).items():
                mounts += [kind, source if kind == "tmpfs" else os.path.abspath(source), path]
        host = LabHost(
            name,
            folder,
            disk=disk,
            root=root,
            mounts=mounts,
            offline=offline,
            lifeline=self._lifeline,
        )
        self._scopes[-1].callback(host.remove)
        return host

    def start_vm(self, host: LabHost) -> VirtualMachine:
        """Boot a copy of the host's disk under QEMU. The host itself is powered off.

        Emulation is slow, so do what you can on the host first. Its image must be "bookworm-vm".
        """
        if host.image != "bookworm-vm":
            raise LabError(f"the image {host.image} has no kernel; start from bookworm-vm")
        machine = VirtualMachine(host, self._host_folder(host.name))
        self._scopes[-1].callback(machine.remove)
        host.kill()
        machine.boot()
        return machine

    def _host_folder(self, name: str) -> Path:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
        (folder / "lab").symlink_to(self._shared)
        return folder

    def serve(
        self, folder: Path | None = None, *, auth: tuple[str, str] | None = None
    ) -> FileServer:
        """Serve a folder (a new one by default); its wheels are also an index at `.index_url`."""
        if folder is None:
            folder = self._scopes[-1].enter_context(tempfile.TemporaryDirectory(dir=self.folder))
        return self._scopes[-1].enter_context(FileServer(folder, auth=auth))

    def repository(self, target: Target, *packages: Package, path: str = "distro") -> Repository:
        """A signed repository of any packages, such as the distribution's own."""
        repository = Repository(self.serve(), path, target)
        repository.publish(*packages)
        return repository

    def cuda_repository(self, *args, server: FileServer | None = None, **options) -> Repository:
        """See `nvidia.cuda_repository`. A mixed fleet's repositories share one `server`."""
        return nvidia.cuda_repository(server or self.serve(), *args, **options)

    def jetson_repositories(
        self, *args, server: FileServer | None = None, **options
    ) -> tuple[Repository, Repository]:
        """See `nvidia.jetson_repositories`."""
        return nvidia.jetson_repositories(server or self.serve(), *args, **options)

    def inventory(
        self,
        hosts: Hosts,
        data: Mapping[str, object] | None = None,
        user: str = "root",
        sudo: bool = False,
    ) -> Path:
        """Write an inventory in a folder of its own. A mapping gives each host further data."""
        if isinstance(hosts, Machine):
            hosts = [hosts]
        if not isinstance(hosts, Mapping):
            hosts = {host: {} for host in hosts}
        rows = [
            (host.name, {**host.data(user, sudo), **(data or {}), **own})
            for host, own in hosts.items()
        ]
        if len(dict(rows)) < len(rows):
            raise LabError("two hosts of one inventory have the same name")
        path = Path(tempfile.mkdtemp(prefix="inventory-", dir=self.folder)) / "inventory.py"
        path.write_text(f"hosts = {_plain(rows)!r}\n")
        return path

    def pyinfra_process(
        self,
        hosts: Hosts | Path,
        *args: object,
        data: Mapping[str, object] | None = None,
        user: str = "root",
        sudo: bool = False,
        yes: bool = True,
        **options,
    ) -> subprocess.Popen:
        """Start `pyinfra INVENTORY *args`. Options are those of `process`."""
        inventory = hosts if isinstance(hosts, Path) else self.inventory(hosts, data, user, sudo)
        return self.process("pyinfra", *(["-y"] if yes else []), inventory, *args, **options)

    def pyinfra(
        self, hosts: Hosts | Path, *args: object, timeout: float = 300, **options
    ) -> Result:
        """Run `pyinfra_process` to its end. The exit status is for the test to check."""
        return finish(self.pyinfra_process(hosts, *args, **options), timeout)

    def ort_gpu(self, *args: object, timeout: float = 300, **options) -> Result:
        """Run `ort-gpu` to its end. The exit status is for the test to check."""
        return finish(self.process("ort-gpu", *args, **options), timeout)

    def process(
        self, program: str, *args: object, env: Mapping[str, str] | None = None, **options
    ) -> subprocess.Popen:
        """Start a program of this Python environment in the checkout; options go to Popen."""
        programs = Path(sys.executable).parent
        defaults = {
            "cwd": CHECKOUT,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "errors": "replace",
        }
        variables = {
            **os.environ,
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "ORT_GPU_CACHE": str(self.cache),
            "PYINFRA_PROGRESS": "off",
            **UNWRAPPED,
            **(env or {}),
        }
        argv = [programs / program, *map(str, args)]
        process = subprocess.Popen(argv, env=variables, **defaults | options)
        self._scopes[-1].enter_context(process)
        self._scopes[-1].callback(process.kill)
        return process


def _plain(value):
    """The same value with paths as text, so that its repr needs no imports."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return str(value) if isinstance(value, Path) else value


@contextlib.contextmanager
def _run_folder() -> Iterator[Path]:
    """A folder that stays locked while in use. Unlocked ones were left by killed runs."""
    runs = cache.root() / "runs"
    runs.mkdir(exist_ok=True)
    with open(runs / ".lock", "w") as sweeping:
        fcntl.flock(sweeping, fcntl.LOCK_EX)
        for lock in runs.glob("*/lock"):
            with contextlib.suppress(OSError), lock.open() as other:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(lock.parent)
        folder = Path(tempfile.mkdtemp(dir=runs))
        held = (folder / "lock").open("w")
        fcntl.flock(held, fcntl.LOCK_EX)
    with held:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
