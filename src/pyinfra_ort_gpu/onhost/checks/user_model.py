"""Tries one of the user's models: compares the GPU with the CPU, and times both.

It runs inside the Python under test. A healthy GPU may differ from the CPU after a node that draws
random numbers, quantises or selects. Then the tensors that lead into that part are compared.
"""

import json
import os
import re
import sys
import tempfile
import time
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

import numpy

from ...model.records import ModelReport
from ..stack import model_files
from . import graph
from .models import relative_error
from .protocol import ModelRecord

Arrays = Dict[str, Any]
# Runs the model with further outputs, and returns all outputs of the GPU and of the CPU. The flag
# asks for the GPU's full precision.
Both = Callable[[List[str], bool], Tuple[Arrays, Arrays]]
Opener = Callable[..., Any]  # `probe.open_session`

_LEAST = 1e-4  # outputs smaller than this are noise
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_TIMED_RUNS, _TIMED_SECONDS = 10, 1.0
_THREADS = min(8, len(os.sched_getaffinity(0)))  # the host may be serving meanwhile


class UnusableModelError(Exception):
    """The model or its inputs are wrong, since it does not run on the CPU either."""


def try_model(model: ModelRecord, device: Optional[int], open_session: Opener) -> ModelReport:
    """Run a model on the CPU and on GPU number `device`, and report its timings and its error.

    With None for `device`, only the CPU runs it. Raises UnusableModelError if the CPU cannot.
    """
    report = ModelReport(name=model["name"], compared=[], not_compared={}, error=0.0)
    near = model_files.scratch_parent(model, sys.prefix)
    with tempfile.TemporaryDirectory(prefix=".ort-gpu-", dir=near) as scratch:
        try:
            path = model_files.loadable_path(model, sys.prefix, scratch)
            cpu = open_session(path, None, threads=_THREADS)
            given, expected = _first_run(cpu, model["inputs"])
            report["cpu_ms"] = _latency(cpu, given)
        except Exception as error:
            if type(error).__name__ != "NotImplemented":  # ONNX Runtime's word for a missing kernel
                raise UnusableModelError(" ".join(str(error).split())) from None
            cpu = None
            report["not_compared"] = {"all outputs": "the CPU has no kernel for one of its nodes"}
        if device is None:
            return report
        gpu = open_session(path, device, threads=_THREADS, profile=os.path.join(scratch, "profile"))
        if cpu is None:
            given, found = _first_run(gpu, model["inputs"])
        else:
            found = _run(gpu, given)
        report["provider"] = gpu.get_providers()[0]
        report["gpu_nodes"], report["cpu_nodes"] = _placement(gpu.end_profiling())
        report["gpu_ms"] = _latency(gpu, given)
        if cpu is not None:
            del cpu, gpu  # the GPU may have room for only one copy
            inside = _inner_view(path, device, open_session, given, list(expected))
            errors, report["not_compared"] = compare(found, expected, model["tolerance"], *inside)
            report["compared"] = list(errors)
            report["error"] = max(errors.values(), default=0.0)
    return report


def compare(
    found: Arrays,
    expected: Arrays,
    tolerance: float,
    read_nodes: Callable[[], List[graph.Node]],
    both: Both,
) -> Tuple[Dict[str, float], Dict[str, str]]:
    """Compare the GPU's outputs (`found`) with the CPU's (`expected`).

    Returns the error of each tensor that can be compared, and why each other output cannot be. If
    an output is beyond `tolerance`, the graph from `read_nodes` shows whether it may differ on a
    healthy GPU. If so, `both` runs the model again to compare the tensors before that point.
    """
    errors = _errors(found, expected)
    others = {name: "it is no array of numbers" for name in expected if name not in errors}
    if all(error <= tolerance for error in errors.values()):
        return errors, others

    nodes = read_nodes()
    steps = [name for node in nodes if node.may_jump for name in node.outputs]
    gpu, cpu = _attempt(both, steps, False)

    def cause(node: graph.Node) -> Optional[str]:
        if node.may_jump and any(_jumped(node, gpu.get(n), cpu.get(n)) for n in node.outputs):
            return "the model selects ({})".format(node.operator)
        return node.inexact

    unstable = graph.downstream(nodes, cause)
    again = _errors(gpu, cpu)  # the further outputs can change how nodes are fused
    # An output that may differ still counts as compared where it agrees.
    excused = (n for n in errors if n in unstable and not _has_new_nans(found[n], expected[n]))
    others.update({n: unstable[n] for n in excused if not errors[n] <= tolerance})
    errors = {n: min(error, again.get(n, error)) for n, error in errors.items() if n not in others}
    made = {name for node in nodes if node.operator != "Constant" for name in node.outputs}
    leading = {name for node in nodes if set(node.outputs) & set(unstable) for name in node.inputs}
    inner = sorted((leading & made - set(unstable) - set(errors)) | _first_layer(nodes, cause))
    gpu, cpu = _attempt(both, inner, True)
    floats = {name: cpu[name] for name in inner if _kind(cpu.get(name)) == "f"}
    return {**errors, **_errors(gpu, floats)}, others


def _has_new_nans(found: Any, expected: Any) -> bool:
    """Say whether the GPU gave NaN or infinity where the CPU has only finite numbers."""
    return bool(numpy.isfinite(expected).all() and not numpy.isfinite(found).all())


def _first_layer(nodes: List[graph.Node], cause: Callable[[graph.Node], Optional[str]]) -> Set[str]:
    """Name the results of a quantised model's first layer, before rounding errors have piled up.

    Such a model may quantise its very input, so that nothing at all leads into that part.
    """
    apart = graph.downstream(nodes, lambda n: None if "Quantize" in n.operator else cause(n))
    restored = {name for n in nodes if n.operator == "DequantizeLinear" for name in n.outputs}
    layers = (n for n in nodes if n.operator in ("Conv", "ConvTranspose", "Gemm", "MatMul"))
    return next((set(n.outputs) - set(apart) for n in layers if restored & set(n.inputs)), set())


def _attempt(both: Both, names: List[str], precise: bool) -> Tuple[Arrays, Arrays]:
    """Run the model with these inner tensors as outputs. If that fails, return no tensors."""
    try:
        return both(names, precise) if names else ({}, {})
    except Exception:
        return {}, {}


def _jumped(node: graph.Node, found: Any, expected: Any) -> bool:
    """Say whether a selecting node, such as TopK, chose differently on the GPU and the CPU.

    Floats that it only passes on do not count, since they differ by rounding anyway.
    """
    if expected is None:  # it could not be seen, and nearly every model has these two
        return node.operator not in ("Cast", "MaxPool")
    if _kind(expected) == "f" and node.operator in ("Cast", "TopK", "MaxPool"):
        return False
    return not numpy.array_equal(found, expected)


def _kind(value: Any) -> str:
    """Return NumPy's letter for an array's type, such as "f", or "O" for what is no array."""
    return str(value.dtype.kind) if isinstance(value, numpy.ndarray) else "O"


def _errors(found: Arrays, expected: Arrays) -> Dict[str, float]:
    numeric = (name for name in expected if _kind(expected[name]) in "fiub")
    return {name: relative_error(found[name], expected[name], _LEAST) for name in numeric}


def _inner_view(
    path: str, device: int, open_session: Opener, given: Arrays, outputs: List[str]
) -> Tuple[Callable[[], List[graph.Node]], Both]:
    """Return the two functions with which `compare` reads the graph and runs the model again."""

    def read() -> bytes:
        with open(path, "rb") as stream:
            return stream.read()

    def both(names: List[str], precise: bool) -> Tuple[Arrays, Arrays]:
        model = graph.with_outputs(read(), (name for name in names if name not in outputs))
        config = {_WEIGHTS_FOLDER: os.path.dirname(path)}
        gpu, cpu = (
            _run(
                open_session(model, place, threads=_THREADS, config=config, precise=precise), given
            )
            for place in (device, None)
        )
        return gpu, cpu

    # A model in ONNX Runtime's own format, which has this mark, cannot be looked into.
    return lambda: [] if read()[4:8] == b"ORTM" else graph.nodes_of(read()), both


def _run(session: Any, given: Arrays) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, given)))


def _first_run(session: Any, samples: Optional[str]) -> Tuple[Arrays, Arrays]:
    """Find inputs that the model accepts, from `samples` or made up. Return inputs and outputs."""
    for size in (32, 224, 1):  # for dimensions that the model leaves open
        given = _inputs(session, size, dict(numpy.load(samples)) if samples else {})
        try:
            return given, _run(session, given)
        except Exception:
            if size == 1 or samples:
                raise
    raise AssertionError


def _inputs(session: Any, size: int, samples: Arrays) -> Arrays:
    """Build the model's inputs from the samples, by name or in order, and make up any others."""
    tensors = session.get_inputs()
    names = {"arr_{}".format(number): tensor.name for number, tensor in enumerate(tensors)}
    given = {names.get(name, name): array for name, array in samples.items()}
    for tensor in tensors:
        kind = re.sub(r"^tensor\((.*)\)$", r"\1", tensor.type)
        dtype = numpy.dtype(
            {"float": "float32", "double": "float64", "string": "O"}.get(kind, kind)
        )
        shape = [
            n if isinstance(n, int) else size if axis else 1 for axis, n in enumerate(tensor.shape)
        ]
        # Ones are valid as token ids, masks and counts alike.
        made_up = numpy.random.default_rng(0).random(shape) if dtype.kind == "f" else 1
        given[tensor.name] = numpy.asarray(
            given.get(tensor.name, numpy.full(shape, made_up)), dtype
        )
    return given


def _latency(session: Any, given: Arrays) -> float:
    """Return the fastest of a few runs in milliseconds, which other work disturbs the least."""
    times: List[float] = []
    while len(times) < _TIMED_RUNS and sum(times) < _TIMED_SECONDS:
        started = time.perf_counter()
        session.run(None, given)
        times.append(time.perf_counter() - started)
    return round(min(times) * 1000, 3)


def _placement(profile: str) -> Tuple[int, int]:
    """Count the nodes that ran on the GPU and on the CPU, leaving out the copies between them."""
    with open(profile, encoding="utf-8", errors="replace") as stream:
        events = [(event["name"], event.get("args", {})) for event in json.load(stream)]
    on_cpu = {
        name: about["provider"] == "CPUExecutionProvider"
        for name, about in events
        if about.get("provider") and not about.get("op_name", "").startswith("Memcpy")
    }
    return len(on_cpu) - sum(on_cpu.values()), sum(on_cpu.values())
