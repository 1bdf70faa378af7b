"""`ort_service` and `ort_user` on a real GPU, under a stand-in for systemctl."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from tests.gpu.machine import Deployed, errors, last_line
from tests.systemctl import Manager

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_root")]

# It runs a model. It then takes all but 600 MB of the GPU, and writes which release it is.
SERVICE = """
import ctypes, os, sys, time
import numpy, onnxruntime
from onnxruntime.datasets import get_example

folder = sys.argv[1]
release = open(f"{sys.prefix}/files/release").read()
if release == "blind":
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
    mark.write(release)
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
            "ort_files": {"release": str(folder / "release")},
            "ort_health": f"test -s {folder}/serving-{pid}",
            "ort_check": 'test "$(id -un)" = nobody',
        }

    def job(self, name):
        return self.pyinfra(f"deploys/{name}.py", **self.data)

    def release(self, name):
        """Deploy a release, which differs from the others in its one file."""
        (self.folder / "release").write_text(name)
        (self.folder / "release").chmod(0o644)
        return self.job("ort_gpu")

    def serving(self):
        """The release that the running service came from."""
        return (self.folder / f"serving-{self.manager.pid('app.service')}").read_text()


@pytest.fixture(scope="module")
def stack():
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))  # pytest's own are closed to other users
    folder.chmod(0o755)
    manager = Manager(folder / "manager").install()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{manager.folder}:{os.environ['PATH']}")
        try:
            served = Served(folder, manager)
            assert served.release("first").returncode == 0
            yield served
        finally:
            manager.stop_all()
            shutil.rmtree(folder)


def test_a_service_that_holds_all_but_600_mb_is_upgraded_and_rolled_back(stack):
    assert stack.serving() == "first"
    verified = stack.job("verify")
    assert (verified.returncode, "warning [gpu-busy]" in verified.stderr) == (0, True)
    assert stack.manager.calls("stop") == []

    began = time.monotonic()
    upgraded = stack.release("second")
    print(f"The upgrade took {time.monotonic() - began:.1f} s.")
    assert (upgraded.returncode, last_line(upgraded).split()[2]) == (0, "verified")
    assert "one host at a time" in upgraded.stderr
    assert (stack.serving(), stack.manager.calls("stop")) == ("second", ["stop app.service"])

    assert stack.job("rollback").returncode == 0
    assert stack.serving() == "first"
    history = (stack.folder / "prefix/.ort-gpu/history/default.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in history] == ["switch", "switch", "rollback"]


def test_a_release_whose_service_falls_back_to_the_cpu_is_taken_back(stack):
    before = stack.serving()
    result = stack.release("blind")
    assert errors(result) == ["unhealthy"]
    assert "app.service fell back to the CPU" in result.stderr
    assert stack.serving() == before
