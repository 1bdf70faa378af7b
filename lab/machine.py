"""What a test can ask of any host of the lab, be it a set of namespaces or a virtual machine."""

import os
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from lab.cache import LabError
from lab.packages import Package, Target
from lab.result import Result, finish
from lab.sandbox import PATH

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


class Machine(ABC):
    """A host with sshd on a loopback `port`. In its `folder`, `lab` holds the SSH keys."""

    def __init__(self, name: str, folder: Path, arch: str):
        self.name = name
        self.folder = folder
        self.arch = arch
        self.port = 0
        self._environment = {"SSL_CERT_FILE": CA_BUNDLE}
        self._environment |= {key: os.environ[key] for key in PROXIES if key in os.environ}

    @abstractmethod
    def kill(self) -> None:
        """Cut the power: every process ends, and the port refuses connections."""

    @abstractmethod
    def _inside(self, argv: list[str]) -> list[str]:
        """The command line that runs `argv` in the host, as root."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} on port {self.port}>"

    def spawn(
        self, command: str, user: str = "root", env: Mapping[str, str] | None = None, **options
    ) -> subprocess.Popen:
        """Start a shell command in the user's home folder, and do not wait for it."""
        home = "/root" if user == "root" else f"/home/{user}"
        variables = {"PATH": PATH, "HOME": home, "USER": user, "LOGNAME": user, "LANG": "C.UTF-8"}
        variables |= {**self._environment, **(env or {})}
        argv = []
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
        argv = self._inside([*argv, "/bin/sh", "-c", command])
        return subprocess.Popen(argv, env={"PATH": PATH}, **defaults | options)

    def run(
        self,
        command: str,
        user: str = "root",
        check: bool = True,
        env: Mapping[str, str] | None = None,
        timeout: float = 300,
    ) -> Result:
        """Run a shell command in the host. With `check`, raise LabError unless it exits 0."""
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
        """Return the host's log, which has sshd's messages."""
        return (self.folder / "log").read_text(errors="replace")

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

    def remove(self) -> None:
        """Power the host off and delete its files."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _pipe(self, command: str, data: bytes, user: str) -> bytes:
        process = self.spawn(command, user, stdin=subprocess.PIPE, text=False)
        stdout, stderr = process.communicate(data)
        if process.returncode:
            raise LabError(f"{self.name}: {command}\n{stderr.decode(errors='replace')}")
        return stdout

    def _write_client_files(self) -> None:
        key = (self.folder / "lab" / "host.pub").read_text()
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {key}")
        (self.folder / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {self.port}\nIdentityFile {self.folder}/lab/client\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {self.folder}/known_hosts\n"
            "StrictHostKeyChecking yes\nBatchMode yes\nKexAlgorithms curve25519-sha256\n"
        )
