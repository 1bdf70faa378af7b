"""`ort_service` and `ort_user` on a real GPU, under a stand-in for systemctl."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from tests.gpu.machine import Deployed, errors, last_line
from tests.systemctl import Manager

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_root")]

# It runs a model. It then takes all but 600 MB of the GPU, and writes where it runs from.
SERVICE = """
import ctypes, os, sys, time
import numpy, onnxruntime
from onnxruntime.datasets import get_example

folder = sys.argv[1]
if os.path.exists(f"{folder}/blind-{os.path.basename(sys.prefix)}"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
session = onnxruntime.InferenceSession(get_example("mul_1.onnx"), providers=providers)
session.run(None, {"X": numpy.ones((3, 2), "float32")})
if session.get_providers() == providers:
    cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    size = ctypes.c_size_t(free.value - (600 << 20))
    assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), size) == 0
with open(f"{folder}/serving-{os.getpid()}", "w") as mark:
    mark.write(sys.prefix)
time.sleep(3600)
"""


class Served(Deployed):
    """A stack whose service and checks belong to the account `nobody`."""

    def __init__(self, folder, manager):
        super().__init__(folder, "wheels")
        self.manager = manager
        (folder / "service.py").write_text(SERVICE)
        command = f"{self.current}/bin/python {folder}/service.py {folder}"
        manager.define("app.service", command, User="nobody")
        pid = "$(systemctl show -- app.service | sed -n s/^MainPID=//p)"
        self.data = {
            "ort_service": "app",
            "ort_health": f"test -s {folder}/serving-{pid}",
            "ort_check": 'test "$(id -un)" = nobody',
        }

    def job(self, name="ort_gpu", **more):
        return self.pyinfra(f"deploys/{name}.py", **self.data, **more)

    def serving(self):
        """The generation that the running service came from."""
        return Path((self.folder / f"serving-{self.manager.pid('app.service')}").read_text()).name


@pytest.fixture(scope="module")
def stack():
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))  # pytest's own are closed to other users
    folder.chmod(0o755)
    manager = Manager(folder / "manager").install()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{manager.folder}:{os.environ['PATH']}")
        try:
            served = Served(folder, manager)
            assert served.job().returncode == 0
            yield served
        finally:
            manager.stop_all()
            shutil.rmtree(folder)


def test_a_service_that_holds_all_but_600_mb_is_upgraded_and_rolled_back(stack):
    assert stack.serving() == "1"
    verified = stack.job("verify")
    assert (verified.returncode, "warning [gpu-busy]" in verified.stderr) == (0, True)
    assert stack.manager.calls("stop") == []

    began = time.monotonic()
    upgraded = stack.job(ort_system_site_packages=True)
    print(f"The upgrade took {time.monotonic() - began:.1f} s.")
    assert (upgraded.returncode, last_line(upgraded).split()[2]) == (0, "verified")
    assert "on one host at a time" in upgraded.stderr
    assert (stack.serving(), stack.manager.calls("stop")) == ("2", ["stop app.service"])

    assert stack.job("rollback", ort_system_site_packages=True).returncode == 0
    assert stack.serving() == "1"


def test_a_release_whose_service_falls_back_to_the_cpu_is_taken_back(stack):
    before = stack.serving()
    for number in range(int(before) + 1, 6):
        (stack.folder / f"blind-{number}").touch()
    result = stack.job(ort_system_site_packages=False, ort_requirements=["packaging"])
    assert errors(result) == ["unhealthy"]
    assert "app.service fell back to the CPU" in result.stderr
    assert stack.serving() == before
