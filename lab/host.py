"""One lab host: a Debian root filesystem in its own namespaces, with a real sshd."""

import os
import shlex
import shutil
import signal
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import gpu, identities
from lab.cache import LabError, tool
from lab.images import ARCHES
from lab.packages import Package, Target
from lab.repository import Repository
from lab.result import Result, finish
from lab.sandbox import PATH, Sandbox

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")

# procfs takes no new entries, so /proc becomes a folder of links into the real one.
DEVICE_TREE = """
[ ! -L /proc/device-tree ] || exit 0
mkdir -p /sys/firmware/devicetree/base /run/proc /run/proc-links
mount -n --rbind /proc /run/proc
mount -n -t tmpfs -o mode=755 tmpfs /run/proc-links
cd /run/proc-links
ln -s /run/proc/[a-z]* .
seq -f /run/proc/%g 16384 | xargs ln -s -t .
ln -s /sys/firmware/devicetree/base device-tree
mount -n --bind /run/proc-links /proc
"""


@dataclass(frozen=True)
class Snapshot:
    """A host's disk at one moment: an image, and the changes that lie over it, newest first."""

    image: str
    layers: tuple[Path, ...] = ()


class LabHost:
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
        self.name = name
        self.folder = folder
        self.image = disk.image
        self.arch = ARCHES[disk.image]
        self.port = 0
        self._disk = disk
        self._offline = offline
        self._lifeline = lifeline
        lower = ":".join(map(str, [*disk.layers, root]))
        overlay = f"lowerdir={lower},upperdir=upper,workdir=work,volatile"
        if self.arch != "x86_64":
            overlay += ",userxattr"
        elif disk.layers:
            # Without these, linking a layer's file copies its data and breaks its other links.
            overlay += ",index=on,metacopy=on,redirect_dir=on"
        self._boot_args = [name, overlay, *mounts]
        self._environment = {"SSL_CERT_FILE": CA_BUNDLE}
        self._environment |= {key: os.environ[key] for key in PROXIES if key in os.environ}
        self._sandbox: Sandbox | None = None
        self._write_network_files()
        self.boot()

    def __repr__(self) -> str:
        return f"<LabHost {self.name} on port {self.port}>"

    def spawn(
        self, command: str, user: str = "root", env: Mapping[str, str] | None = None, **options
    ) -> subprocess.Popen:
        """Start a shell command in the user's home folder, and do not wait for it."""
        home = "/root" if user == "root" else f"/home/{user}"
        variables = {"PATH": PATH, "HOME": home, "USER": user, "LOGNAME": user, "LANG": "C.UTF-8"}
        variables |= {**self._environment, **(env or {})}
        argv = self._sandbox.enter()
        if user != "root":
            argv += ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        argv += ["env", "-i", f"--chdir={home}"]
        argv += [f"{key}={value}" for key, value in variables.items()]
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        if options.get("text", True):
            defaults |= {"text": True, "errors": "replace"}
        return subprocess.Popen(
            [*argv, "/bin/sh", "-c", command], env={"PATH": PATH}, **defaults | options
        )

    def run(
        self,
        command: str,
        user: str = "root",
        check: bool = True,
        env: Mapping[str, str] | None = None,
        timeout: float = 300,
    ) -> Result:
        __tracebackhide__ = True
        result = finish(self.spawn(command, user, env), timeout)
        if check and result.returncode:
            raise LabError(f"{self.name}: {command}\n{result!r}")
        return result

    def write(self, path: str, content: str | bytes, mode: int = 0o644, user: str = "root") -> None:
        """Write a file as `user`, making its folder. An existing file is overwritten in place."""
        file, folder = shlex.quote(str(path)), shlex.quote(os.path.dirname(path) or ".")
        data = content.encode() if isinstance(content, str) else content
        self._pipe(f"mkdir -p {folder} && cat > {file} && chmod {mode:o} {file}", data, user)

    def read(self, path: str) -> str:
        return self.read_bytes(path).decode()

    def read_bytes(self, path: str) -> bytes:
        return self._pipe(f"cat {shlex.quote(str(path))}", b"", "root")

    def exists(self, path: str) -> bool:
        return self.run(f"test -e {shlex.quote(str(path))}", check=False).returncode == 0

    def data(self, user: str = "root", sudo: bool = False) -> dict[str, object]:
        """The pyinfra host data that connects to this host, with its key checked."""
        return {
            "ssh_hostname": "127.0.0.1",
            "ssh_port": self.port,
            "ssh_user": user,
            "ssh_key": str(self.folder / "lab" / "client"),
            "ssh_known_hosts_file": str(self.folder / "known_hosts"),
            "ssh_strict_host_key_checking": "yes",
            "ssh_config_file": os.devnull,
            "ssh_allow_agent": False,
            "ssh_look_for_keys": False,
            **({"_sudo": True} if sudo else {}),
        }

    def ssh(self, user: str = "root") -> list[str]:
        """The start of an OpenSSH command line that logs in to this host."""
        return ["ssh", "-F", str(self.folder / "ssh_config"), f"{user}@{self.name}"]

    def infra(self, user: str = "root"):
        """A pytest-testinfra host. It goes over SSH, so `commands` counts what it runs."""
        import testinfra

        config = str(self.folder / "ssh_config")
        return testinfra.get_host(f"ssh://{user}@{self.name}?controlpersist=0", ssh_config=config)

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def commands(self) -> int:
        """How many SSH exec and SFTP sessions have started so far."""
        return self.log().count("Starting session: ")

    def freeze(self) -> None:
        """Stop SSH and all that it started. Connections hang; `run` and `spawn` carry on."""
        self._sandbox.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._sandbox.signal(signal.SIGCONT)

    def drop_connections(self) -> None:
        """Cut every SSH connection. As on a real host, their commands keep running."""
        self._sandbox.signal(signal.SIGKILL, named="sshd")

    def kill(self) -> None:
        """Cut the power: every process ends, and the port refuses connections."""
        if self._sandbox:
            self._sandbox.kill()

    def boot(self) -> None:
        """Power on, or reboot, with the same disk and port."""
        self.kill()
        self._sandbox = Sandbox(
            self.folder,
            self._boot_args,
            port=self.port,
            lifeline=self._lifeline,
            offline=self._offline,
            emulated=self.arch != "x86_64",
        )
        self.port = self._sandbox.port
        self._write_client_files()
        if os.path.isdir(f"/proc/{self._sandbox.pid}/root/sys/firmware/devicetree/base"):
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

    def device_tree(self, **properties: str) -> None:
        """Give the host a writable /proc/device-tree, and files in it."""
        self.run(f"set -e\n{DEVICE_TREE}")
        for name, value in properties.items():
            self.write(f"/proc/device-tree/{name}", value)

    def add_devices(self, *names: str, mode: int = 0o666, group: str = "root") -> None:
        """Add files to /dev that outlast a reboot. They are null devices, or plain under qemu."""
        self.run(
            f"""set -e
            cd /var/lib/lab/dev
            for name in {" ".join(names)}; do
                rm -f $name /dev/$name
                mknod $name c 1 3 || touch $name
                chmod {mode:o} $name
                chgrp {group} $name
                cp -a $name /dev
            done"""
        )

    @property
    def target(self) -> Target:
        """What to build packages for, given this host's architecture and identity."""
        return Target("deb" if self.exists("/usr/bin/dpkg") else "rpm", self.arch)

    def install(self, *packages: Package) -> None:
        """Install packages straight through dpkg or rpm, with no repository."""
        target = self.target
        for file in (package.build(target) for package in packages):
            self.write(f"/run/packages/{file.name}", file.read_bytes())
        manager = "dpkg -i" if target.kind == "deb" else "rpm -U --oldpackage --replacepkgs"
        self.run(f"{manager} /run/packages/* && rm -r /run/packages")

    def become(self, identity: str) -> "LabHost":
        """Pass for one of `identities.IDENTITIES`, such as "ubuntu-22.04" or "rocky-9"."""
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
        """Pass for a Jetson, whose apt lists `sources`. The architecture stays the image's."""
        identities.become_jetson(self, l4t, board, container, sources)
        return self

    fake_gpu = gpu.fake_gpu

    def remove_python(self) -> None:
        """Make this a bare host: dpkg purges Python and dnf, which is written in it."""
        self.run(
            "dpkg --purge $(dpkg-query -W -f '${db:Status-Status} ${Package}\\n' "
            "'*python3*' 'dnf' | sed -n 's/^installed //p')",
            env={"PATH": f"{PATH}:{identities.HIDDEN}"},
        )

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _pipe(self, command: str, data: bytes, user: str) -> bytes:
        process = self.spawn(command, user, stdin=subprocess.PIPE, text=False)
        stdout, stderr = process.communicate(data)
        if process.returncode:
            raise LabError(f"{self.name}: {command}\n{stderr.decode(errors='replace')}")
        return stdout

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

    def _write_client_files(self) -> None:
        key = (self.folder / "lab" / "host.pub").read_text()
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {key}")
        (self.folder / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {self.port}\nIdentityFile {self.folder}/lab/client\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {self.folder}/known_hosts\n"
            "StrictHostKeyChecking yes\nBatchMode yes\nKexAlgorithms curve25519-sha256\n"
        )


def copy_layer(source: Path, target: Path) -> None:
    tool("cp", "--archive", "--reflink=auto", "--no-target-directory", source, target)
