"""Doctor on a real GPU: for a stack, for an environment on the host's libraries, and `--fix`.

ORT_GPU_TEST_TORCH names a Python with a torch for CUDA 13, which is copied and never changed.
"""

import json
import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from pyinfra_ort_gpu.onhost.checks.models import CONV
from tests.gpu.machine import FAULTS, Deployed

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=["stack", "venv"])
def doctor(request, deployed, tmp_path_factory):
    stack = deployed("existing")
    target = [stack.inventory]
    if request.param == "venv":
        venv = tmp_path_factory.mktemp("plain") / "venv"
        uv, python = find_uv_bin(), stack.manifest["python"]["path"]
        subprocess.run([uv, "venv", "--python", python, venv], check=True)
        subprocess.run([uv, "pip", "sync", "-p", venv, stack.current / "pylock.toml"], check=True)
        target = ["--python", venv / "bin/python"]

    def examine(fault=None):
        result = stack.run(
            "ort-gpu", "doctor", *target, "--json", fault=fault and stack.fault(fault)
        )
        (host,) = json.loads(result.stdout)["hosts"]
        codes = [finding["code"] for finding in host["findings"] if finding["severity"] == "error"]
        return result.returncode, host["status"], codes[:1]

    return examine


def test_a_healthy_host_has_no_error(doctor):
    assert doctor() == (0, "verified", [])


@pytest.mark.usefixtures("_root")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_comes_first(doctor, fault):
    assert doctor(fault) == (1, "failed", [FAULTS[fault]])


PROGRAM = """import sys, numpy, onnxruntime
for model, provider in zip(sys.argv[1::2], sys.argv[2::2]):
    session = onnxruntime.InferenceSession(model, providers=[provider + "ExecutionProvider"])
    session.run(None, {i.name: numpy.ones(i.shape, "float32") for i in session.get_inputs()})
"""


def test_check_says_where_a_programs_models_ran(deployed, tmp_path):
    stack = deployed("wheels")
    venv, uv = tmp_path / "venv", find_uv_bin()
    subprocess.run([uv, "venv", "--python", stack.manifest["python"]["path"], venv], check=True)
    subprocess.run([uv, "pip", "sync", "-p", venv, stack.current / "pylock.toml"], check=True)
    (tmp_path / "app.py").write_text(PROGRAM)
    for name in ("a.onnx", "b.onnx"):
        (tmp_path / name).write_bytes(CONV.encode())

    def check(environment, arguments, *options, variables=""):
        command = f"cd {tmp_path} && {variables} python app.py {arguments}"
        options += ("--python", environment, "--check", command, "--json")
        result = stack.run("ort-gpu", "doctor", *options)
        (checked,) = json.loads(result.stdout)["hosts"][0]["checks"]
        places = [each["got"][0].removesuffix("ExecutionProvider") for each in checked["sessions"]]
        said = " ".join(finding["message"] for finding in checked["findings"])
        return (result.returncode, checked["gpu"], places), said

    assert check(stack.current, "a.onnx CUDA b.onnx CPU") == ((0, True, ["CUDA", "CPU"]), "")
    result, said = check(stack.current, "a.onnx CPU")
    assert (result, "did not ask for CUDA" in said) == ((1, False, ["CPU"]), True)
    result, said = check(venv, "a.onnx CUDA", variables="CUDA_VISIBLE_DEVICES=")
    assert (result, "fell back to the CPU" in said) == ((1, False, ["CPU"]), True)
    # The wheels' libraries are found in a plain environment once --fix has added its hook.
    assert check(venv, "a.onnx CUDA", "--fix", "-y") == ((0, True, ["CUDA"]), "")


# Prints the files of torch, of all that it requires, and of NVIDIA's wheels.
TORCHS_FILES = """
import importlib.metadata, json, re
normal = lambda name: re.sub(r"[-_.]+", "-", name).lower()
installed = {normal(each.name): each for each in importlib.metadata.distributions()}
names = ["torch", *(name for name in installed if name.startswith("nvidia-"))]
for name in names:
    lines = (line for line in installed[name].requires or () if "extra ==" not in line)
    names += {normal(re.match(r"[\\w.-]+", line)[0]) for line in lines} & {*installed} - {*names}
import torch
assert torch.version.cuda.startswith("13.")
print(json.dumps({str(f): str(f.locate()) for name in names for f in installed[name].files}))
"""
APPLICATION = """
import importlib, re, sys
for name in sys.argv[2:]:
    importlib.import_module(name)
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
given = {i.name: numpy.random.rand(*i.shape).astype("float32") for i in session.get_inputs()}
(found,) = session.run(None, given)
import torch
expected = torch.conv2d(*(torch.from_numpy(array).cuda() for array in given.values())).cpu()
numpy.testing.assert_allclose(found, expected.numpy(), rtol=1e-2)
print(session.get_providers()[0])
print(*set(re.findall(r"/\\S*/lib(?:cudnn|cublas|cudart)\\S*", open("/proc/self/maps").read())))
"""


def copy_torch(python, venv):
    """Make an environment with a copy of another's torch, and return that copy's files."""
    listing = subprocess.run([python, "-B", "-c", TORCHS_FILES], capture_output=True, text=True)
    if listing.returncode:
        pytest.skip("ORT_GPU_TEST_TORCH names no Python with a torch for CUDA 13")
    subprocess.run([find_uv_bin(), "venv", "--python", python, venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    copies = []
    for name, source in json.loads(listing.stdout).items():
        if not name.startswith("..") and not name.endswith(".pyc") and os.path.exists(source):
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            copies.append(shutil.copy(source, site / name))
    return copies


def test_fix_takes_a_cuda_12_release_beside_a_cuda_13_torch_to_verified(tmp_path):
    venv, index = tmp_path / "venv", os.environ.get("ORT_GPU_TEST_INDEX")
    torch = copy_torch(os.environ.get("ORT_GPU_TEST_TORCH", "python3"), venv)
    install = [find_uv_bin(), "pip", "install", "--python", venv, "onnxruntime-gpu==1.26.0"]
    subprocess.run(install + ["--no-index", "--find-links", index] * bool(index), check=True)
    before = [(path.stat().st_ino, path.stat().st_mtime) for path in torch]

    def doctor(*options):
        options += ("--data", f"ort_index_url={index}") if index else ()
        result = Deployed(tmp_path, None).run("ort-gpu", "doctor", "--python", venv, *options)
        return result.returncode, json.loads(result.stdout)["hosts"][0]

    assert doctor("--json")[1]["findings"][0]["code"] in ("library-missing", "cudnn-mixed")
    status, host = doctor("--fix", "-y", "--json")
    assert (status, host["status"], host["fix"]["status"]) == (0, "verified", "mended")
    assert [change["name"] for change in host["fix"]["changes"]] == ["onnxruntime-gpu"]
    assert [(path.stat().st_ino, path.stat().st_mtime) for path in torch] == before
    assert "torch" in host["environments"][0]["runs"][0]["errors"]
    status, host = doctor("--fix", "-y", "--json")
    assert (status, host["findings"], host["fix"]["status"]) == (0, [], "needless")

    (tmp_path / "conv.onnx").write_bytes(CONV.encode())
    for first in ([], ["torch"]):
        script = [venv / "bin/python", "-c", APPLICATION, tmp_path / "conv.onnx", *first]
        provider, *loaded = subprocess.check_output(["env", "-i", *script], text=True).split()
        assert provider == "CUDAExecutionProvider"
        assert loaded
        assert all(path.startswith(str(venv)) for path in loaded), loaded
