"""Makes a real systemd process 1 of a lab host, without the cost of a virtual machine.

The host shares this machine's kernel and network. So systemd gets a control group of its own, no
rights over the kernel, and none of the units that set up a machine or listen on a port.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab.cache import LabError, tool
from lab.host import LabHost

_INSTALL = """
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends systemd curl
rm -rf /etc/systemd/system/*.wants /lib/systemd/system/*.target.wants
mkdir /lib/systemd/system/sysinit.target.wants
ln -s ../systemd-journald.service /lib/systemd/system/sysinit.target.wants/
ln -sf /dev/null /etc/systemd/system/systemd-journald-audit.socket
ln -sf /dev/null /etc/systemd/system/systemd-remount-fs.service
"""


@contextlib.contextmanager
def running_systemd(host: LabHost) -> Iterator[LabHost]:
    """Install systemd and boot the host with it. The host is powered off when the block ends."""
    host.run(_INSTALL)
    group = Path(tempfile.mkdtemp(prefix="ort-gpu-lab-", dir=_own_control_group()))
    try:
        group.chmod(0o755)
        host.write("/var/lib/lab/control-group", str(group))  # boot.sh looks for this
        host.boot()
        host.run("timeout 60 sh -c 'until systemctl is-system-running -q; do sleep 0.1; done'")
        yield host
    finally:
        host.kill()
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


def _own_control_group() -> str:
    mounts = tool("findmnt", "--noheadings", "--types=cgroup2", "--output=TARGET").split()
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = [line.removeprefix("0::") for line in lines if line.startswith("0::")]
    if not own:
        raise LabError("systemd needs version 2 of control groups")
    return mounts[0] + own[0]
