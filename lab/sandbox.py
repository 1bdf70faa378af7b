"""The processes and namespaces of one running lab host."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import lab.emulation as emulation
from lab.cache import LabError, cached, tool

HERE = Path(__file__).parent
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TOOLS = ("unshare", "nsenter", "mmdebstrap", "gcc", "ip", "ssh-keygen")


def unavailable() -> str | None:
    """Why the lab cannot run on this machine, or None if it can."""
    if os.geteuid() != 0:
        return "the lab needs root"
    missing = [name for name in TOOLS if not shutil.which(name)]
    if missing:
        return f"the lab needs {', '.join(missing)}; .ci/run lists the packages"
    probe = subprocess.run(["unshare", "-mpuinf", "true"], capture_output=True, text=True)
    if probe.returncode:
        return f"the lab needs namespaces: {probe.stderr.strip()}"
    return None


def init_program() -> Path:
    """Return the compiled `init.c`, which is process 1 of each lab host."""
    source = HERE / "init.c"

    def build(folder: Path) -> None:
        tool("gcc", "-static", "-O1", "-o", folder / "init", source)

    return cached("init", source.read_text(), build) / "init"


class Sandbox:
    """Boots the host in `folder`, accepting SSH on `port` (0 for a free one).

    The host ends when the write end of the pipe `lifeline` closes, however that comes about.
    """

    def __init__(
        self,
        folder: Path,
        boot_args: Sequence[str],
        *,
        port: int,
        lifeline: int,
        offline: bool,
        emulated: bool,
    ):
        # A volatile overlay marks its work folder as spent.
        shutil.rmtree(folder / "work", ignore_errors=True)
        (folder / "work").mkdir()
        log = folder / "log"
        flags = ["--mount", "--pid", "--uts", "--ipc", *(["--net"] if offline else [])]
        self._flags = [*flags, "--user"] if emulated else flags
        command = ["unshare", *flags, "--fork", "--kill-child", "sh", HERE / "boot.sh", *boot_args]
        variables = {"PATH": PATH, "OFFLINE": "1" if offline else ""}
        if emulated:
            command = [*emulation.WRAPPER, *command]
            variables |= emulation.environment()
        with socket.create_server(("127.0.0.1", port)) as listener, log.open("ab") as stream:
            self.port = listener.getsockname()[1]
            start = stream.tell()
            self._process = subprocess.Popen(
                command,
                stdin=lifeline,
                stdout=listener.fileno(),
                stderr=stream,
                cwd=folder,
                env=variables,
                start_new_session=True,
            )
        if emulated:
            emulation.map_users(self._process)
        deadline = time.monotonic() + 60
        while b"lab host is up" not in (said := log.read_bytes()[start:]):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                raise LabError(f"the host did not boot:\n{said.decode(errors='replace')}")
            time.sleep(0.005)
        (self.pid,) = _children(self._process.pid)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def enter(self) -> list[str]:
        """The start of a command line that runs inside the host."""
        if not self.running:
            raise LabError("the host is not running")
        return ["nsenter", f"--target={self.pid}", *self._flags]

    def signal(self, number: int, *, named: str = "") -> None:
        """Signal process 1 and its descendants, or those whose name starts with `named`."""
        pending = [self.pid] if self.running else []
        while pending:
            pid = pending.pop()
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                before = _children(pid)
                if Path(f"/proc/{pid}/comm").read_text().startswith(named):
                    os.kill(pid, number)
                # A killed parent loses its children; one about to stop may gain some.
                pending += {*before, *_children(pid)}

    def kill(self) -> None:
        if self.running:
            # The kernel ends a whole pid namespace with its process 1.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self._process.wait()


def _children(pid: int) -> list[int]:
    children = []
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return children
