"""The real probe, against stand-ins with the awkward parts of a Jetson's driver and wheels."""

import sys

import pytest

from pyinfra_ort_gpu.onhost.agent import channel, process
from pyinfra_ort_gpu.onhost.checks import protocol
from pyinfra_ort_gpu.onhost.checks.judge import ProbeRun, judge
from tests.catalog.standins import library

GPU = {"index": 0, "name": "Orin", "uuid": "", "instance": ""}
JOB = {"libraries": {}, "cuda_major": 12, "patience": 60, "needs": [], "models": []}
JOB |= {"tensorrt": False, "torch": False}
# A driver that has 100 MB free, as a Jetson's says once the page cache has filled the memory.
DRIVER = """
#include <stddef.h>
int cuInit() { return 0; }
int cuDeviceGet() { return 0; }
int cuDeviceGetUuid() { return 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceComputeCapability(int *major, int *minor) { *major = 8; *minor = 7; return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 18 && INTEGRATED; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *all) { *free = 100 << 20; *all = 1UL << 40; return 0; }
"""
BROKEN_ORT = """
__version__ = "1.24.0"
def get_available_providers(): return ["CUDAExecutionProvider"]
def SessionOptions(): raise RuntimeError("no kernel image is available")
"""


@pytest.fixture
def findings(tmp_path, monkeypatch):
    """Run the probe with this text as its `onnxruntime`, and return its findings."""
    skip_code = "import sys; sys.stdin.buffer.readline()"
    serve = f"from {channel.__name__} import boot, serve; boot.ROOT = 'pyinfra_ort_gpu'; serve()"
    monkeypatch.setattr(channel, "child_arguments", lambda: ["-c", f"{skip_code}; {serve}"])
    monkeypatch.setattr(channel, "packed_code", lambda *_: "")

    def run(ort, gpu):
        (tmp_path / "onnxruntime.py").write_text(ort)
        variables = dict.fromkeys(("PYTHONPATH", "LD_LIBRARY_PATH"), str(tmp_path))
        request = JOB | {"gpu": gpu}
        events, end = process.run_task([sys.executable], protocol.OBSERVE, request, 60, variables)
        return judge(ProbeRun(gpu, events, end.status, end.output), JOB)

    return run


@pytest.mark.parametrize(("integrated", "code"), [(1, "inference-failed"), (0, "gpu-busy")])
def test_a_full_page_cache_is_no_full_gpu(tmp_path, findings, integrated, code):
    driver = library(source=DRIVER, flags=(f"-DINTEGRATED={integrated}",))
    (tmp_path / "libcuda.so.1").write_bytes(driver)
    assert {found["code"] for found in findings(BROKEN_ORT, GPU)} == {code}


def test_a_build_that_aborts_at_exit_is_noticed(findings):
    aborting = BROKEN_ORT + "import atexit, os; atexit.register(os.abort)"
    assert "signal 6 as it exited" in findings(aborting, None)[-1]["message"]
    assert "exited" not in findings(BROKEN_ORT, None)[-1]["message"]
