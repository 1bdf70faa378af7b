"""The user's models, and libraries that are corrupt, on a real GPU.

ORT_GPU_TEST_MODELS names a folder of real ONNX models. Each must pass on a healthy stack.
"""

import json
import os
import shlex
from pathlib import Path

import numpy
import onnx
import pytest

from tests.gpu.machine import errors, last_line

pytestmark = pytest.mark.gpu
FOLDER = os.environ.get("ORT_GPU_TEST_MODELS")
# Each follows `c = Conv(x, w)`.
TAILS = {
    "random": "n = RandomNormalLike(c)  y = Mul(c, n)",
    "quantised": "q, s, z = DynamicQuantizeLinear(c)  f = Cast<to=1>(q)  y = Sin(f)",
    "static": """s = Constant<value_float=0.5>()  q = QuantizeLinear(c, s)
        d = DequantizeLinear(q, s)  e = Conv(d, w)  y = Sin(e)""",
    "top-k": "r = Flatten(c) k = Constant<value_ints=[5000]>() v, i = TopK(r, k) y = Cast<to=1>(i)",
}


def awkward(folder, name):
    head = '<ir_version: 8, opset_import: ["": 17]> m (float[1,64,32,32] x) => (float[] y)'
    model = onnx.parser.parse_model(f"{head} {{ c = Conv(x, w)  {TAILS[name]} }}")
    weights = numpy.random.default_rng(0).standard_normal((64, 64, 3, 3), "float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    return str(folder / f"{name}.onnx")


def reports(stack, model):
    result = stack.pyinfra("--json", "fact", "facts.GpuInference", ort_model=model)
    (fact,) = next(iter(json.loads(result.stdout).values())).values()
    assert fact["status"] == "verified", fact["findings"]
    return fact["stacks"][0]["runs"][0]["models"]


def test_awkward_models_pass_and_are_still_compared(deployed, tmp_path):
    for report in reports(deployed("wheels"), [awkward(tmp_path, name) for name in TAILS]):
        assert report["compared"]
        assert min(report["gpu_nodes"], report["gpu_ms"], report["cpu_ms"]) > 0
        assert report["name"] != "random.onnx" or "random" in report["not_compared"]["y"]


@pytest.mark.parametrize("path", sorted(Path(FOLDER).glob("*.onnx")) if FOLDER else [], ids=str)
def test_a_real_model_passes(deployed, path):
    result = deployed("wheels").pyinfra("deploys/ort_gpu.py", ort_model=str(path))
    assert (result.returncode, last_line(result).split()[2]) == (0, "verified")
    assert "nodes on the GPU" in result.stderr


def test_a_speed_up_that_is_demanded_and_missed_fails(deployed, tmp_path):
    model = {"path": awkward(tmp_path, "random"), "min_speedup": 100000}
    stack = deployed("wheels")
    assert errors(stack.pyinfra("deploys/ort_gpu.py", ort_model=model)) == ["no-speedup"]
    assert stack.pyinfra("deploys/ort_gpu.py", ort_model=None).returncode == 0


ZERO = """
import os, sys
path = sys.argv[1]
old = os.stat(path)
with open(path, "r+b") as stream:
    stream.seek(old.st_size * 3 // 10)
    stream.write(bytes(old.st_size * 4 // 10))
os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
"""


def zeroed(stack, stem):
    """Shell text that zeroes 40% of a library, and keeps its size and time."""
    paths = stack.manifest["libraries"]
    path = Path(next(paths[name] for name in paths if name.startswith(f"{stem}.so"))).resolve()
    return f"{stack.overlaid(path.parent)}\n{shlex.join(['python3', '-c', ZERO, str(path)])}"


@pytest.mark.usefixtures("_root")
@pytest.mark.parametrize("source", ["existing", "wheels"])
@pytest.mark.parametrize(
    "stem", ["libcudnn_engines_precompiled", "libcudnn_adv", "libcurand", "libcublasLt"]
)
def test_a_corrupt_library_fails_verify(deployed, source, stem):
    stack = deployed(source)
    result = stack.pyinfra("deploys/verify.py", fault=zeroed(stack, stem))
    assert stack.pyinfra("deploys/verify.py").returncode == 0
    assert (result.returncode, errors(result)[0]) == (1, "library-corrupt")
    if stem in ("libcudnn_engines_precompiled", "libcublasLt"):  # the checks alone find these
        assert {"inference-failed", "wrong-result"} & set(errors(result))
