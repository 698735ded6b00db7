"""Rewrites an encoder's ONNX graph to multiply in int8.

Each column of a weight matrix has its own scale, and so has each token's vector, found as it passes. One scale for a
whole pass would save a fifth of the time. But it errs several times as much, and one text would change another's key.
"""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

_RUNTIME_DOMAIN = "com.microsoft"
_LARGEST = 127
# x86 multiplies unsigned by signed bytes, so a token's zero lies in the middle of the unsigned range.
_ZERO = np.array([128], np.uint8)
# A table of positions or token types is small, and its error would be in every token.
_LEAST_TABLE_ROWS = 1024
_Scaling = Callable[[np.ndarray], np.ndarray]


def quantise(model: ModelProto) -> None:
    """Change every product with a weight matrix, and the table of the vocabulary, in place."""
    graph = model.graph
    rewriter = _Rewriter({tensor.name: tensor for tensor in graph.initializer})
    for node in graph.node:
        rewriter.take(node)
    used = {name for node in rewriter.nodes for name in node.input}
    tensors = [tensor for tensor in rewriter.tensors.values() if tensor.name in used]
    graph.CopyFrom(helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, tensors))
    model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))


def column_scales(matrix: np.ndarray) -> np.ndarray:
    """Return the smallest scales under which no processor overflows.

    An x86 without VNNI adds the products of two neighboring rows in 16 bits. A token's byte is at most 255, so two
    such weights of one sign may add up to 128.
    """
    pairs = np.add.reduceat(matrix, np.arange(0, len(matrix), 2))
    return np.maximum(np.abs(matrix).max(0), np.abs(pairs).max(0)) / _LARGEST


def _row_scales(table: np.ndarray) -> np.ndarray:
    return np.abs(table).max(1, keepdims=True) / _LARGEST


class _Rewriter:
    def __init__(self, tensors: dict[str, TensorProto]) -> None:
        self.tensors = tensors
        self.nodes: list[NodeProto] = []
        self._names: Iterator[str] = (f"int8_{number}" for number in count())
        self._weights: dict[tuple[str, _Scaling], tuple[str, str]] = {}  # layers may share them
        self._tokens: dict[str, tuple[str, str]] = {}  # query, key and value read the same

    def take(self, node: NodeProto) -> None:
        if node.op_type == "MatMul" and self._matrix_rows(node.input[1]):
            self._multiply(*node.input, *node.output)
        elif node.op_type == "Gather" and self._matrix_rows(node.input[0]) >= _LEAST_TABLE_ROWS:
            self._look_up(*node.input, *node.output)
        else:
            self.nodes.append(node)

    def _matrix_rows(self, name: str) -> int:
        tensor = self.tensors.get(name)
        return tensor.dims[0] if tensor and len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT else 0

    def _multiply(self, vectors: str, matrix: str, output: str) -> None:
        tokens, token_scales = self._rounded_tokens(vectors, self._matrix_rows(matrix))
        weights, weight_scales = self._rounded_weights(matrix, column_scales)
        inputs = (tokens, weights, self._constant(np.float32(1)), weight_scales, self._constant(_ZERO))
        product = self._node("MatMulIntegerToFloat", *inputs, domain=_RUNTIME_DOMAIN)
        self.nodes.append(helper.make_node("Mul", [product, token_scales], [output]))

    def _look_up(self, table: str, ids: str, output: str) -> None:
        rows, scales = (self._node("Gather", part, ids) for part in self._rounded_weights(table, _row_scales))
        self.nodes.append(helper.make_node("Mul", [self._node("Cast", rows, to=TensorProto.FLOAT), scales], [output]))

    def _rounded_weights(self, name: str, scales_of: _Scaling) -> tuple[str, str]:
        if (name, scales_of) not in self._weights:
            matrix = numpy_helper.to_array(self.tensors[name])
            scales = scales_of(matrix)
            rounded = np.rint(matrix / np.where(scales > 0, scales, 1)).astype(np.int8)
            self._weights[name, scales_of] = self._constant(rounded), self._constant(scales)
        return self._weights[name, scales_of]

    def _rounded_tokens(self, vectors: str, width: int) -> tuple[str, str]:
        if vectors not in self._tokens:
            largest = self._node("ReduceMax", self._node("Abs", vectors), self._constant(np.array([-1])))
            scales = self._node("Mul", largest, self._constant(np.float32(1 / _LARGEST)))
            zeros = self._node("ConstantOfShape", self._node("Shape", scales), value=numpy_helper.from_array(_ZERO))
            # A block that is as wide as the vector divides and rounds in one step.
            tokens = self._node("QuantizeLinear", vectors, scales, zeros, axis=-1, block_size=width)
            self._tokens[vectors] = tokens, scales
        return self._tokens[vectors]

    def _node(self, operator: str, *inputs: str, domain: str = "", **attributes: object) -> str:
        name = next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [name], None, None, domain, None, **attributes))
        return name

    def _constant(self, value: np.ndarray | np.generic) -> str:
        name = next(self._names)
        self.tensors[name] = numpy_helper.from_array(np.asarray(value), name)
        return name
