"""One-node ONNX models, one for each library, and their answers by NumPy.

The models are encoded here, so that hosts need no `onnx` package. The field numbers are those of
https://github.com/onnx/onnx/blob/main/onnx/onnx.proto.
"""

from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Tuple, Union

import numpy


class Model(NamedTuple):
    operator: str
    library: str  # what it proves, as the start of a soname
    shapes: List[Tuple[int, ...]]
    answer: Callable[..., Any]
    domain: str = ""
    attributes: Dict[str, int] = {}  # noqa: RUF012
    on_cpu: bool = True

    def random_input(self) -> Dict[str, Any]:
        generator = numpy.random.default_rng()
        return {
            "x{}".format(number): generator.standard_normal(shape).astype("float32")
            for number, shape in enumerate(self.shapes)
        }

    def encode(self) -> bytes:
        names = ["x{}".format(number) for number in range(len(self.shapes))]
        node = b"".join(_field(1, name) for name in names) + _field(2, "y")
        node += _field(4, self.operator) + _field(7, self.domain)
        for name, value in self.attributes.items():
            node += _field(5, _field(1, name) + _field(3, value) + _field(20, 2))
        graph = _field(1, node) + _field(2, self.operator) + _field(12, _tensor("y", ()))
        graph += b"".join(_field(11, _tensor(*pair)) for pair in zip(names, self.shapes))
        opsets = [("", 13)] + [(self.domain, 1)] * bool(self.domain)
        imports = b"".join(_field(8, _field(1, domain) + _field(2, n)) for domain, n in opsets)
        return _field(1, 7) + _field(7, graph) + imports


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: Union[int, str, bytes]) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _tensor(name: str, shape: Sequence[int]) -> bytes:
    """Encode a tensor's declaration. Without a shape, ONNX Runtime works it out."""
    dimensions = _field(2, b"".join(_field(1, _field(1, size)) for size in shape)) if shape else b""
    return _field(1, name) + _field(2, _field(1, _field(1, 1) + dimensions))


def _convolve(image: Any, weights: Any) -> Any:
    rows, columns = (image.shape[axis] - weights.shape[axis] + 1 for axis in (2, 3))
    return sum(
        numpy.einsum(
            "nchw,mc->nmhw", image[:, :, i : i + rows, j : j + columns], weights[:, :, i, j]
        )
        for i in range(weights.shape[2])
        for j in range(weights.shape[3])
    )


def _transform(signal: Any) -> Any:
    spectrum = numpy.fft.rfft(signal)
    return numpy.stack([spectrum.real, spectrum.imag], axis=-1)


def relative_error(found: Any, expected: Any) -> float:
    """Measure how far off a result is. Another shape, or a stray NaN, is infinitely far off."""
    found, expected = (numpy.asarray(array, dtype="float64") for array in (found, expected))
    finite = numpy.isfinite(expected)
    if found.shape != expected.shape or (numpy.isfinite(found) != finite).any():
        return float("inf")
    scale = numpy.linalg.norm(expected[finite]) or 1.0
    return float(numpy.linalg.norm(found[finite] - expected[finite]) / scale)


CONV = Model("Conv", "libcudnn.", [(1, 3, 32, 32), (8, 3, 3, 3)], _convolve)
MODELS = [
    Model("Sub", "libcudart.", [(64, 64), (64, 64)], numpy.subtract),
    Model("MatMul", "libcublas.", [(64, 64), (64, 64)], numpy.matmul),
    CONV,
    Model(
        "Rfft",
        "libcufft.",
        [(4, 64)],
        _transform,
        "com.microsoft",
        {"signal_ndim": 1, "normalized": 0, "onesided": 1},
        on_cpu=False,
    ),
]
