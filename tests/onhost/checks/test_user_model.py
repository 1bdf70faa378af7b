"""The user's models against a "GPU" that is ONNX's reference with slightly different arithmetic."""

import tempfile

import numpy
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.checks import graph
from pyinfra_ort_gpu.onhost.checks.judge import ProbeRun, judge
from pyinfra_ort_gpu.onhost.checks.models import FURTHER, relative_error
from pyinfra_ort_gpu.onhost.checks.user_model import UnusableModelError, compare, try_model
from pyinfra_ort_gpu.settings import parse_settings

RANDOM = numpy.random.default_rng(0)
GIVEN = {"x": RANDOM.random((1, 2, 40, 40), "float32"), "w": RANDOM.random((4, 2, 3, 3), "float32")}
# Each follows `c = Conv(x, w)`, and turns a small difference in `c` into a large one in `y`.
AWKWARD = {
    "draws random numbers": "n = RandomNormalLike(c)  y = Mul(c, n)",
    "is quantised": "q, s, z = DynamicQuantizeLinear(c)  f = Cast<to=1>(q)  y = Sin(f)",
    "selects (TopK)": "k = Constant<value_ints=[38]>()  v, i = TopK(c, k)  y = Cast<to=1>(i)",
    "selects (Floor)": "k = Constant<value_float=999.0>()  m = Mul(c, k)  f = Floor(m)  y = Sin(f)",
    "draws random numbers (RandomUniformLike)": """t = Constant<value=bool {1}>()
        y = If(t) <then_branch = a () => (float[] r) { r = RandomUniformLike(c) },
                   else_branch = b () => (float[] r) { r = Identity(c) }>""",
}


def compared(tail, off, first="c = Conv(x, w)", sealed=False):
    """`off` is how far the GPU's convolution is from the right one."""
    head = '<ir_version: 8, opset_import: ["": 19]> m (float[] x, float[] w) => (float[] y)'
    model = onnx.parser.parse_model(f"{head} {{ {first}  {tail} }}").SerializeToString()
    noisy = GIVEN | {
        "x": GIVEN["x"] * (1 + off * RANDOM.standard_normal((1, 2, 40, 40), "float32"))
    }

    def both(names, precise):
        if names and sealed:
            raise MemoryError
        session = ReferenceEvaluator(onnx.load_from_string(graph.with_outputs(model, names)))
        return [
            dict(zip(session.output_names, session.run(None, given), strict=True))
            for given in (noisy, GIVEN)
        ]

    return compare(*both([], False), 0.02, lambda: graph.nodes_of(model), both)


@pytest.mark.parametrize("reason", AWKWARD)
def test_an_awkward_model_passes_on_what_leads_into_the_awkward_part(reason):
    errors, skipped = compared(AWKWARD[reason], off=0.01)
    assert reason in skipped["y"]
    assert 0 < max(errors.values()) < 0.02


@pytest.mark.parametrize(
    "tail", [*AWKWARD.values(), "y = Relu(c)", "h = Cast<to=10>(c)  y = Neg(h)"]
)
def test_a_wrong_convolution_still_fails(tail):
    assert max(compared(tail, off=0.7)[0].values()) > 0.1


def test_a_wrong_convolution_fails_in_a_model_that_quantises_its_input():
    first = """s = Constant<value_float=0.01>()  q = QuantizeLinear(x, s)
        d = DequantizeLinear(q, s)  c = Conv(d, w)"""
    tail = "k = Constant<value_float=99.0>()  m = Mul(c, k)  y = Sin(m)"
    assert 0 < max(compared(tail, 0.01, first)[0].values()) < 0.02
    assert max(compared(tail, 0.7, first)[0].values()) > 0.1


@pytest.mark.parametrize(
    ("tail", "off"),
    [("y = MaxPool<kernel_shape=[2, 2]>(c)", 0.7), (AWKWARD["draws random numbers"], numpy.nan)],
)
def test_a_model_that_cannot_be_looked_into_is_not_excused_everything(tail, off):
    assert compared(tail, off, sealed=True)[0]["y"] > 0.1


def test_a_step_that_came_out_the_same_excuses_nothing():
    tail = "s = Shape(x)  k = ArgMax(s)  f = Cast<to=1>(k)  y = Mul(c, f)"
    errors, skipped = compared(tail, off=0.7)
    assert (skipped, errors["y"] > 0.1) == ({}, True)


@pytest.mark.parametrize("name", [name for name in FURTHER if not FURTHER[name].domain])
def test_each_further_check_has_the_answer_that_onnx_defines(name):
    model = FURTHER[name]._replace(dtype="float32")
    given = model.random_input()
    found = ReferenceEvaluator(onnx.load_from_string(model.encode())).run(None, given)[0]
    assert relative_error(model.summary(found), model.answer(*given.values())) < 4e-3


@pytest.mark.parametrize("numbers", [numpy.zeros(999), numpy.ones(999), RANDOM.random(99999)])
def test_numbers_that_are_not_normal_fail(numbers):
    assert relative_error(FURTHER["Random"].summary(numbers), numpy.ones(4)) > 0.1


@pytest.mark.parametrize(
    ("seen", "least", "expected"),
    [
        ({"gpu_ms": 1.4}, None, []),
        ({"gpu_ms": 8.6}, None, [("no-speedup", "warning")]),
        ({"gpu_ms": 8.6}, 0, []),
        ({"gpu_ms": 1.4, "compared": []}, None, [("unverified", "warning")]),
        ({"gpu_ms": 1.4}, 10, [("no-speedup", "error")]),
        ({"gpu_ms": 1.4, "error": 0.18}, None, [("wrong-result", "error")]),
        ({"gpu_ms": 1.4, "error": float("nan")}, None, [("wrong-result", "error")]),
    ],
)
def test_the_judgement_of_a_model(seen, least, expected):
    report = {"name": "m", "error": 0.01, "cpu_ms": 8.3, "gpu_nodes": 340, "cpu_nodes": 62}
    report |= {"compared": ["y"], "not_compared": {}} | seen
    events = [{"step": "ort_model m", "seen": report}, {"result": None}]
    models = [{"name": "m", "tolerance": 0.02, "min_speedup": least}]
    job = {"libraries": {}, "cuda_major": 13, "models": models}
    found = judge(ProbeRun({"index": 0, "name": "H100"}, events, 0, ""), job)
    assert [(each["code"], each["severity"]) for each in found] == expected


@pytest.mark.parametrize(
    "entry",
    [
        {"path": __file__, "host_path": "/m.onnx"},
        {"host_path": "m.onnx"},
        {"path": __file__, "inputs": __file__},
        {"path": __file__, "tolerance": "2%"},
        {"path": __file__, "speedup": 2},
        [["/m.onnx"]],
    ],
)
def test_a_wrong_entry_is_refused(entry):
    with pytest.raises(FindingError, match="ort_model"):
        parse_settings({"ort_model": entry})


def test_weights_in_the_prefix_are_linked_there_and_not_copied(tmp_path):
    model, weights = (tmp_path / f".ort-gpu/files/{name}/{name}" for name in ("model", "weights"))
    for path in (model, weights):
        path.parent.mkdir(parents=True)
        path.touch()

    def opener(path, *_, **__):
        raise ValueError(f"{path} {weights.stat().st_nlink}")

    sent = {"name": "m", "path": str(model), "weights": {"w": str(weights)}, "inputs": None}
    with pytest.raises(UnusableModelError, match=f"^{model.parent}/.* 2$"):
        try_model(sent, None, opener)
    assert list(model.parent.iterdir()) == [model]


def test_the_check_of_a_whole_model_needs_no_room_on_a_disk(tmp_path, monkeypatch):
    def open_session(path, device, **_):
        raise ValueError("It was opened.")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "cannot be written"))
    model = {"name": "a", "path": str(tmp_path / "a.onnx"), "weights": {}, "inputs": None}
    with pytest.raises(UnusableModelError, match="It was opened"):
        try_model(model, None, open_session)
