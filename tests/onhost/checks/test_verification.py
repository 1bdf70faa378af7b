"""The models are valid ONNX with the right answers, and no bad observation passes."""

import numpy
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from pyinfra_ort_gpu.apply.checks.verdict import findings_of
from pyinfra_ort_gpu.model.findings import Finding
from pyinfra_ort_gpu.onhost.checks.judge import ProbeRun, judge
from pyinfra_ort_gpu.onhost.checks.models import CONV, FURTHER, MODELS, relative_error

CUDA = "CUDAExecutionProvider"
GPU = {"index": 0, "name": "H100", "uuid": "GPU-1", "instance": "GPU-1"}
LIBRARIES = {name: f"/stack/{name}" for name in (f"{model.library}so.9" for model in MODELS)}
JOB = {"libraries": LIBRARIES, "cuda_major": 13, "patience": 5}


@pytest.mark.parametrize(
    "model", [model for model in MODELS if model.on_cpu], ids=lambda m: m.operator
)
def test_each_answer_is_what_onnx_defines(model):
    given = model.random_input()
    (found,) = ReferenceEvaluator(onnx.load_from_string(model.encode())).run(None, given)
    assert relative_error(found, model.answer(*given.values())) < 1e-5
    assert not numpy.array_equal(given["x0"], model.random_input()["x0"])


@pytest.mark.parametrize("name", [name for name in FURTHER if name.startswith("Conv")])
def test_padded_and_strided_convolutions_are_what_onnx_defines(name):
    images, weights = FURTHER[name].shapes
    model = FURTHER[name]._replace(shapes=[(*images[:2], 15, 12), weights], dtype="float32")
    given = model.random_input()
    (found,) = ReferenceEvaluator(onnx.load_from_string(model.encode())).run(None, given)
    assert relative_error(found, model.answer(*given.values())) < 1e-5


def test_weights_can_be_constant_as_old_tensorrt_needs():
    given = CONV.random_input()
    model = onnx.load_from_string(CONV.encode({"x1": given["x1"]}))
    assert [each.name for each in (*model.graph.input, *model.graph.initializer)] == ["x0", "x1"]
    (found,) = ReferenceEvaluator(model).run(None, {"x0": given["x0"]})
    assert relative_error(found, CONV.answer(*given.values())) < 1e-5


@pytest.mark.parametrize("found", [[1, float("nan")], [1], [[1, 2]], [1, float("inf")]])
def test_what_is_not_the_answer_is_infinitely_wrong(found):
    assert relative_error(found, [1, 2]) == float("inf")


def codes(changed=None, loaded=None, status=0, until=None):
    """The findings for a healthy run with these steps changed, or cut off at a step."""
    steps = {"import": {"available": [CUDA]}, "driver": {"ordinal": 0, "free": 1 << 34}}
    steps |= {m.operator: {"provider": CUDA, "error": 3e-4, "library": m.library} for m in MODELS}
    steps |= {"cudnn": {"cuda_major": 13}}
    events = []
    for name, seen in steps.items():
        events.append({"step": name})
        if name == until:
            break
        change = (changed or {}).get(name, {})
        said = {"raised": change} if isinstance(change, str) else {"seen": seen | change}
        events.append({"step": name, "loaded": loaded or list(LIBRARIES.values()), **said})
    else:
        events.append({"result": None})
    return [Finding(**found).code for found in judge(ProbeRun(GPU, events, status, ""), JOB)]


def test_a_healthy_run_passes():
    assert codes() == []


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"changed": {"Conv": {"error": 0.18}}}, ["wrong-result"]),
        ({"changed": {"Rfft": {"error": float("nan")}}}, ["wrong-result"]),
        ({"changed": {"Sub": {"provider": "CPUExecutionProvider"}}}, ["cpu-fallback"]),
        ({"changed": {"Conv": "cuDNN is unavailable"}}, ["inference-failed"]),
        ({"changed": {"import": {"available": []}}}, ["cpu-wheel-shadow"]),
        ({"changed": {"driver": {"call": "cuInit", "status": 34}}}, ["driver-stub"]),
        ({"changed": {"driver": {"call": "cuDevicePrimaryCtxRetain", "status": 46}}}, ["gpu-busy"]),
        ({"changed": {"MatMul": "CUBLAS_STATUS_ALLOC_FAILED"}}, ["gpu-busy"]),
        (
            {"changed": {"Conv": {"error": 0.18}, "Rfft": "out of memory"}},
            ["gpu-busy", "wrong-result"],
        ),
        ({"changed": {"cudnn": {"cuda_major": 12}}}, ["cudnn-mixed"]),
        ({"status": -6, "until": "Conv"}, ["inference-failed"]),
        ({"status": 0, "until": "Conv"}, ["inference-failed"]),
        ({"status": -6}, ["inference-failed"]),
        ({"status": None}, ["timeout"]),
        ({"status": None, "until": "Conv"}, ["timeout"]),
        ({"loaded": list(LIBRARIES.values())[:-1]}, ["library-missing"]),
        ({"loaded": [*LIBRARIES.values(), "/usr/lib/libcublasLt.so.13"]}, ["library-stray"]),
        (
            {"loaded": [*LIBRARIES.values(), "/usr/lib/libcudnn_ops.so.9"]},
            ["cudnn-mixed", "library-stray"],
        ),
    ],
)
def test_nothing_else_does(fault, expected):
    assert codes(**fault) == expected


@pytest.mark.parametrize("folder", ["compat", "compat/lib.real", "compat-orin", "compat_orin"])
def test_a_forward_compatibility_driver_is_blamed_only_for_a_failure(folder):
    loaded = [*LIBRARIES.values(), f"/usr/local/cuda/{folder}/libcuda.so.580.65.06"]
    assert codes(loaded=loaded) == []
    assert codes({"Conv": {"error": 0.18}}, loaded) == ["wrong-result", "library-stray"]


def test_a_cause_in_a_stacks_log_gets_a_remedy_for_a_stack():
    fault = {"code": "inference-failed", "severity": "error", "message": "", "remedy": ""}
    answer = {"findings": [fault], "log": "cuDNN is unavailable"}
    assert "pip" in findings_of(answer, of_stack=False)[1].remedy
    assert "deploy" in findings_of(answer)[1].remedy
    assert "pip" not in findings_of(answer)[1].remedy
