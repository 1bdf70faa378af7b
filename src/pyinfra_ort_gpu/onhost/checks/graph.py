"""Just enough of ONNX's file format to write small models, and to follow a model's data flow.

Hosts thus need no `onnx` package. The field numbers are those of
https://github.com/onnx/onnx/blob/main/onnx/onnx.proto.
"""

import re
from typing import Callable, Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple, Union

# After these, a healthy GPU and the CPU need not agree.
_INEXACT = {
    "draws random numbers": r"Random\w+|Multinomial|Bernoulli|Sampling",
    "is quantised": r"\w*Quantize\w*|QLinear\w+|QAttention|QGemm|\w+Integer\w*|MatMul(NBits|Bnb4)",
    "selects": r"BeamSearch|WhisperBeamSearch|GreedySearch|TreeEnsemble\w*|Q?MoE",
}
# These can turn a rounding error into another answer, though mostly they do not.
_STEPS = (
    "NonMaxSuppression|TopK|ArgM(ax|in)|Hardmax|NonZero|Unique|Round|Floor|Ceil|Sign|Cast"
    "|(Greater|Less)(OrEqual)?|Equal|ThresholdedRelu|Shrink|MaxPool"
)


class Node(NamedTuple):
    """One operator of a model's graph, with the names of its tensors."""

    operator: str
    inputs: List[str]  # with all that its subgraphs read
    outputs: List[str]
    inner: List[str]  # the operators of its subgraphs, or of the function that it calls

    @property
    def inexact(self) -> Optional[str]:
        """Why its results can never be compared, if they cannot."""
        for operator in (self.operator, *self.inner):
            for reason, pattern in _INEXACT.items():
                if re.fullmatch(pattern, operator):
                    return "the model {} ({})".format(reason, operator)
        steps = [
            op for op in self.inner if re.fullmatch(_STEPS, op) and op not in ("Cast", "MaxPool")
        ]
        return "the model selects ({})".format(steps[0]) if steps else None

    @property
    def may_jump(self) -> bool:
        """Whether a rounding error in its input can change its result by a whole step."""
        return bool(re.fullmatch(_STEPS, self.operator))


def field(number: int, value: Union[int, str, bytes]) -> bytes:
    r"""Encode one field of a protocol buffer.

    >>> field(1, 7), field(2, "y")
    (b'\x08\x07', b'\x12\x01y')
    """
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def with_outputs(model: bytes, names: Iterable[str]) -> bytes:
    """Add outputs to a model. Protocol buffers merge a second graph into the first."""
    return model + field(7, b"".join(field(12, field(1, name)) for name in names))


def nodes_of(model: bytes) -> List[Node]:
    """List the nodes of the main graph of an ONNX file."""
    functions: Dict[str, List[str]] = {}
    for function in _values(memoryview(model), 25):
        body = [_node(each, functions) for each in _values(function, 7)]
        functions["".join(_texts(function, 1))] = _operators(body)
    graphs = _values(memoryview(model), 7)
    return [_node(node, functions) for graph in graphs for node in _values(graph, 1)]


def downstream(nodes: List[Node], cause: Callable[[Node], Optional[str]]) -> Dict[str, str]:
    """Find the nodes for which `cause` gives a reason, and map each tensor after them to it."""
    reached: Dict[str, str] = {}
    count = -1
    while count != len(reached):  # nodes are usually in order, but need not be
        count = len(reached)
        for node in nodes:
            reason = next((reached[name] for name in node.inputs if name in reached), cause(node))
            for name in node.outputs:
                if reason:
                    reached.setdefault(name, reason)
    return reached


def _node(data: memoryview, functions: Dict[str, List[str]]) -> Node:
    attributes = list(_values(data, 5))
    graphs = [graph for each in attributes for number in (6, 11) for graph in _values(each, number)]
    inner = [_node(node, functions) for graph in graphs for node in _values(graph, 1)]
    operator = "".join(_texts(data, 4))
    inputs = _texts(data, 1) + [name for node in inner for name in node.inputs]
    return Node(operator, inputs, _texts(data, 2), _operators(inner) + functions.get(operator, []))


def _operators(nodes: List[Node]) -> List[str]:
    return sorted({operator for node in nodes for operator in (node.operator, *node.inner)})


def _texts(data: memoryview, number: int) -> List[str]:
    return [str(value, "utf-8") for value in _values(data, number) if value]


def _values(data: memoryview, wanted: int) -> Iterator[memoryview]:
    """Yield the values of one length-delimited field of a message."""
    position = 0
    while position < len(data):
        key, position = _read_varint(data, position)
        size = {1: 8, 5: 4}.get(key & 7, 0)
        if key & 7 in (0, 2):
            number, position = _read_varint(data, position)
            size = number if key & 7 == 2 else 0
        if key == wanted << 3 | 2:
            yield data[position : position + size]
        position += size


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: memoryview, start: int) -> Tuple[int, int]:
    end = next(place for place in range(start, start + 10) if data[place] < 128) + 1
    return sum((byte & 127) << 7 * place for place, byte in enumerate(data[start:end])), end
