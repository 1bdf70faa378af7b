"""The built-in test models. Each has one node that uses one library, and an answer by NumPy."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple, Union

import numpy

from .graph import field

_ELEMENT_TYPES = {"float32": 1, "float16": 10}


class Model(NamedTuple):
    """A test model, which can encode itself as ONNX and compute its expected answer."""

    operator: str
    library: str  # the library that it tests, as the start of a soname
    shapes: List[Tuple[int, ...]]
    answer: Callable[..., Any]
    domain: str = ""
    attributes: Dict[str, Union[int, List[int]]] = {}  # noqa: RUF012
    on_cpu: bool = True
    dtype: str = "float32"
    scale: float = 1.0  # of the inputs
    since: int = 0  # the first minor release of ONNX Runtime that has it on the GPU
    summary: Callable[[Any], Any] = numpy.asarray  # what is compared of the first output

    def random_input(self) -> Dict[str, Any]:
        """Return fresh random values for each input, by name."""
        generator = numpy.random.default_rng()
        return {
            "x{}".format(number): (generator.standard_normal(shape) * self.scale).astype(self.dtype)
            for number, shape in enumerate(self.shapes)
        }

    def encode(self, constants: Optional[Dict[str, Any]] = None) -> bytes:
        """Return the ONNX file. The inputs that `constants` names are stored in it."""
        constants = constants or {}
        names = ["x{}".format(number) for number in range(len(self.shapes))]
        node = b"".join(field(1, name) for name in names) + field(2, "y")
        node += field(4, self.operator) + field(7, self.domain)
        for name, value in self.attributes.items():
            if isinstance(value, int):
                node += field(5, field(1, name) + field(3, value) + field(20, 2))
            else:
                node += field(
                    5, field(1, name) + b"".join(field(8, n) for n in value) + field(20, 7)
                )
        graph = field(1, node) + field(2, self.operator) + field(12, self._tensor("y", ()))
        for name, shape in zip(names, self.shapes):
            if name in constants:
                tensor = b"".join(field(1, size) for size in shape) + field(8, name)
                tensor += field(2, _ELEMENT_TYPES[self.dtype]) + field(9, constants[name].tobytes())
                graph += field(5, tensor)
            else:
                graph += field(11, self._tensor(name, shape))
        opsets = [("", 13)] + [(self.domain, 1)] * bool(self.domain)
        imports = b"".join(field(8, field(1, domain) + field(2, n)) for domain, n in opsets)
        return field(1, 7) + field(7, graph) + imports

    def _tensor(self, name: str, shape: Sequence[int]) -> bytes:
        """Encode a tensor's declaration. Without a shape, ONNX Runtime works it out."""
        sizes = field(2, b"".join(field(1, field(1, size)) for size in shape)) if shape else b""
        return field(1, name) + field(2, field(1, field(1, _ELEMENT_TYPES[self.dtype]) + sizes))


def _convolve(image: Any, weights: Any, pad: int = 0, stride: int = 1) -> Any:
    """Compute what Conv should return."""
    image = numpy.pad(image, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    rows, columns = (image.shape[axis] - weights.shape[axis] + 1 for axis in (2, 3))
    shifted = [
        image[:, :, i : i + rows : stride, j : j + columns : stride]
        for i, j in numpy.ndindex(*weights.shape[2:])
    ]
    # One matrix product, since a sum over the shifts takes longer than all the GPU's work.
    patches = numpy.stack(shifted, axis=2).reshape(len(image), weights[0].size, -1)
    product = weights.reshape(len(weights), -1) @ patches
    return product.reshape(*product.shape[:2], *shifted[0].shape[2:])


def _half_convolution(channels: int, size: int, filters: int, kernel: int, stride: int) -> Model:
    """Describe a padded fp16 convolution over two square images."""
    return Model(
        "Conv",
        "libcudnn.",
        [(2, channels, size, size), (filters, channels, kernel, kernel)],
        lambda image, weights: _convolve(image, weights, kernel // 2, stride),
        attributes={"pads": [kernel // 2] * 4, "strides": [stride] * 2},
        dtype="float16",
        scale=0.25,
    )


def _transform(signal: Any) -> Any:
    """Compute what Rfft should return."""
    spectrum = numpy.fft.rfft(signal)
    return numpy.stack([spectrum.real, spectrum.imag], axis=-1)


def _recur(steps: Any, weights: Any, recurrence: Any) -> Any:
    """Compute what an LSTM without biases should return."""
    hidden = cell = numpy.zeros((steps.shape[1], recurrence.shape[2]))
    outputs = []
    for step in steps:
        *gates, update = numpy.split(step @ weights[0].T + hidden @ recurrence[0].T, 4, axis=1)
        let_in, let_out, keep = (1 / (1 + numpy.exp(-gate)) for gate in gates)
        cell = keep * cell + let_in * numpy.tanh(update)
        hidden = let_out * numpy.tanh(cell)
        outputs.append([hidden])
    return numpy.array(outputs)


def _attend(*inputs: Any) -> Any:
    """Compute what MultiHeadAttention with four heads should return."""
    query, key, value = (x.reshape(*x.shape[:2], 4, -1).swapaxes(1, 2) for x in inputs)
    weights = numpy.exp(query @ key.swapaxes(2, 3) / query.shape[3] ** 0.5)
    mixed = weights / weights.sum(axis=3, keepdims=True) @ value
    return mixed.swapaxes(1, 2).reshape(inputs[0].shape)


def _moments(numbers: Any) -> Any:
    """Sum up normal random numbers in four values, each of which should be near 1."""
    neighbours = (numbers[1:] * numbers[:-1]).mean()
    fourth = numpy.square(numpy.square(numbers)).mean()
    return numpy.array([1 + numbers.mean(), numbers.std(), 1 + neighbours, (fourth / 3) ** 0.25])


def relative_error(found: Any, expected: Any, least: float = 0.0) -> float:
    """Return the size of the difference between two arrays, relative to the expected one.

    Another shape, or an unexpected NaN, gives infinity. Expected values count as at least `least`
    in size, so that noise near 0 is no error.

    >>> relative_error([3, 5], [3, 4])
    0.2
    """
    found, expected = (numpy.asarray(array, dtype="float64") for array in (found, expected))
    finite = numpy.isfinite(expected)
    if found.shape != expected.shape or (numpy.isfinite(found) != finite).any():
        return float("inf")
    scale = max(float(numpy.linalg.norm(expected[finite])), least * expected.size**0.5) or 1.0
    return float(numpy.linalg.norm(found[finite] - expected[finite]) / scale)


CONV = Model("Conv", "libcudnn.", [(1, 3, 32, 32), (8, 3, 3, 3)], _convolve)
# Every release must run these on every GPU.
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
# These run where the release and the GPU have them. The convolutions are layers of ResNet-50.
FURTHER = {
    "Conv fp16 7x7": _half_convolution(3, 224, 64, 7, 2),
    "Conv fp16 3x3": _half_convolution(64, 56, 64, 3, 1),
    "Conv fp16 1x1": _half_convolution(512, 28, 1024, 1, 2),
    "MatMul fp16": Model(
        "MatMul", "libcublas.", [(128, 768), (768, 768)], numpy.matmul, dtype="float16"
    ),
    "LSTM": Model(
        "LSTM",
        "libcudnn.",
        [(16, 4, 64), (1, 512, 64), (1, 512, 128)],
        _recur,
        attributes={"hidden_size": 128},
        scale=0.1,
    ),
    "Attention": Model(
        "MultiHeadAttention",
        "libcudart.",
        [(2, 128, 256)] * 3,
        _attend,
        "com.microsoft",
        {"num_heads": 4},
        dtype="float16",
        since=16,
    ),
    "Random": Model(
        "RandomNormalLike",
        "libcudart.",
        [(1 << 20,)],
        lambda _: numpy.ones(4),
        since=11,
        summary=_moments,
    ),
}
