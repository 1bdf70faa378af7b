"""The main job and its verification, on a real GPU."""

import json
import subprocess
import sys

import pytest

from lab import wheels
from pyinfra_ort_gpu.onhost.checks.models import FURTHER
from tests.gpu.machine import FAULTS, errors, last_line

pytestmark = pytest.mark.gpu
SOURCES = ["existing", "wheels"]


@pytest.mark.parametrize("source", SOURCES)
def test_a_deploy_ends_verified_and_a_second_changes_nothing(deployed, source):
    stack = deployed(source)
    assert stack.first_run.returncode == 0
    assert last_line(stack.first_run).split()[:3] == ["@local", "default", "verified"]
    assert stack.manifest["cuda"]["source"] == source

    again = stack.pyinfra("deploys/ort_gpu.py")
    assert again.returncode == 0
    assert "No changes" in again.stderr
    assert " verified " in last_line(again)
    assert stack.manifest["generation"] == 1


@pytest.mark.parametrize("source", SOURCES)
def test_the_fact_shows_that_every_library_ran_from_its_place(deployed, source):
    stack = deployed(source)
    result = stack.pyinfra("--json", "fact", "facts.GpuInference")
    (fact,) = next(iter(json.loads(result.stdout).values())).values()
    assert fact["status"] == "verified"
    for run in fact["stacks"][0]["runs"]:
        assert set(run["errors"]) == {"Sub", "MatMul", "Conv", "Rfft", *FURTHER}
        assert max(error for name, error in run["errors"].items() if name != "Random") < 1e-3
        for library in ("libcudart.", "libcublas.", "libcudnn.", "libcufft."):
            (path,) = (path for path in run["loaded"] if f"/{library}" in path)
            assert path.startswith(str(stack.folder)) == (source == "wheels") or "cudnn" in library


@pytest.mark.usefixtures("_root")
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("fault", FAULTS)
def test_verify_fails_with_the_cause(deployed, source, fault):
    stack = deployed(source)
    result = stack.pyinfra("deploys/verify.py", fault=stack.fault(fault))
    assert result.returncode == 1
    assert last_line(result).split()[2] == "failed"
    assert errors(result)[0] == FAULTS[fault]
    if fault == "stub driver":
        assert "cpu-fallback" in errors(result)


@pytest.mark.usefixtures("_root")
@pytest.mark.parametrize("part", ["engines_precompiled", "heuristic"])
def test_the_numbers_show_a_convolution_that_is_silently_wrong(deployed, part):
    stack = deployed("existing")
    if not stack.manifest["cudnn"]["version"].startswith("9.14"):
        pytest.skip("this is known of the host's own cuDNN 9.14; others may raise instead")
    result = stack.pyinfra("deploys/verify.py", fault=stack.fault(f"libcudnn_{part} absent"))
    assert "wrong-result" in errors(result)
    assert "Conv gave wrong numbers" in result.stderr


def test_wheels_win_over_the_systems_copies_on_the_path(deployed, monkeypatch):
    stack = deployed("wheels")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/lib64:/usr/lib/x86_64-linux-gnu")
    result = stack.pyinfra("deploys/verify.py")
    assert result.returncode == 0
    assert " verified " in last_line(result)


def test_an_upgrade_that_fails_leaves_the_old_generation_current_and_verified(deployed, tmp_path):
    stack = deployed("wheels")
    hiding = {"hide.pth": "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"}
    wheel = wheels.build(tmp_path, "hides-the-gpu", "1.0", hiding)
    result = stack.pyinfra("deploys/ort_gpu.py", ort_requirements=[str(wheel)])
    assert result.returncode == 1
    assert "cpu-fallback" in errors(result)
    assert last_line(result).split()[2] == "verified"
    assert "generation 1 stays current" in last_line(result)
    assert [path.name for path in (stack.current.parent / "generations").iterdir()] == ["1"]


FILL = """
import ctypes, sys
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
cuda.cuCtxSetCurrent(context)
for size in (1 << 30, 1 << 24):
    while cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0:
        pass
print("full", flush=True)
sys.stdin.read()
"""


def test_a_full_gpu_keeps_its_verdict_and_nothing_is_switched(deployed):
    stack = deployed("existing")
    assert stack.pyinfra("deploys/verify.py").returncode == 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FILL], **pipes) as service:
        assert service.stdout.readline() == "full\n"
        kept = stack.pyinfra("deploys/ort_gpu.py")
        changed = stack.pyinfra("deploys/ort_gpu.py", ort_system_site_packages=True)
    assert kept.returncode == 0
    assert "warning [gpu-busy]" in kept.stderr
    assert " verified " in last_line(kept)
    assert errors(changed) == ["gpu-busy"]
    assert stack.manifest["generation"] == 1
