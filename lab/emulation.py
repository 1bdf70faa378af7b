"""Running an arm64 host under qemu-user, with no change to this machine's binfmt table."""

import os
import subprocess
import time
from pathlib import Path

from lab.cache import LabError

REGISTRATION = Path("/usr/lib/binfmt.d/qemu-aarch64.conf")
# Waits for `map_users`: only a program started after that is root in the new user namespace.
WRAPPER = ["unshare", "--user", "sh", "-c"]
WRAPPER += ['until grep -q . /proc/self/uid_map; do sleep 0.01; done; exec "$@"', "sh"]
# ONNX Runtime crashes on import when qemu 7.2 shows it an x86 processor.
CPU = """\
processor\t: {}
BogoMIPS\t: 243.75
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def environment() -> dict[str, str]:
    """What boot.sh needs to set emulation up."""
    if not REGISTRATION.exists():
        raise LabError("arm64 hosts need the package qemu-user-static")
    rule = REGISTRATION.read_text().strip().splitlines()[-1].rpartition(":")[0]
    # C lets sudo be setuid. F opens qemu at once, while it is still within reach.
    cpus = "".join(map(CPU.format, range(os.cpu_count() or 1)))
    return {"BINFMT": f"{rule}:OCPF", "CPUINFO": cpus}


def map_users(wrapper: subprocess.Popen) -> None:
    """Give the wrapper's namespace this machine's users, each under its own number."""
    proc = Path(f"/proc/{wrapper.pid}")
    while wrapper.poll() is None and os.path.samefile(proc / "ns/user", "/proc/self/ns/user"):
        time.sleep(0.005)
    if wrapper.poll() is None:
        (proc / "gid_map").write_text("0 0 65536")
        (proc / "uid_map").write_text("0 0 65536")
