"""`packages` on a host that already has NVIDIA's. All changes stay in a private mount namespace."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.gpu.machine import Deployed, last_line

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_root")]


@pytest.mark.parametrize("mode", ["isolated", "strict"])
def test_they_are_reused_and_the_stack_is_verified(tmp_path, mode):
    if not list(Path("/var/lib/dpkg/info").glob("libcublas-1[23]-*.list")):
        pytest.skip("this machine does not have NVIDIA's debs")
    stack = Deployed(tmp_path, "packages")
    pyinfra = Path(sys.executable).with_name("pyinfra")
    deploy = [pyinfra, "-y", f"--data=ort_ld_so={mode}", stack.inventory, "deploys/ort_gpu.py"]
    look = "dpkg -l | cksum; readlink -f /usr/local/cuda; ldconfig -p | grep -c 'libcuda.so.1'"
    first = [
        stack.overlaid("/etc", "/var"),
        f"({look}) > {tmp_path}/before",
        f"{shlex.join(map(str, deploy))} 2> {tmp_path}/first || cat {tmp_path}/first",
        f"({look}) > {tmp_path}/after; ldconfig -p > {tmp_path}/cache",
    ]
    again = stack.pyinfra("deploys/ort_gpu.py", fault="\n".join(first), ort_ld_so=mode)

    assert "default  verified" in (tmp_path / "first").read_text()
    assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
    assert ("libcublas.so" in (tmp_path / "cache").read_text()) == (mode == "isolated")
    assert stack.manifest["libraries"]["libcurand.so.10"].startswith("/usr/local/cuda-")
    assert (again.returncode, last_line(again).split()[2]) == (0, "verified")
    assert "No changes" in again.stderr
