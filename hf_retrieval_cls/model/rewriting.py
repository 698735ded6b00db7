"""Rewrites an encoder's ONNX graph to spend next to nothing on padding, and to multiply in int8.

Whatever works on each token alone gets the real tokens of all texts as one `flat` matrix. Only attention and pooling
see them `padded`, as [texts, tokens, width].
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import count

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_TOKEN_BY_TOKEN = ("Add", "Mul", "Pow", "Gelu", "Relu", "Sigmoid", "Tanh", "LayerNormalization", "RMSNormalization")
_MASK = "attention_mask"
_RUNTIME_DOMAIN = "com.microsoft"
_LARGEST = 127
# x86 multiplies unsigned by signed bytes, so a token's zero lies in the middle of the unsigned range.
_ZERO = np.array([128], np.uint8)
# A table of positions or token types is small, and its error would be in every token.
_LEAST_TABLE_ROWS = 1024
_Scaling = Callable[[np.ndarray], np.ndarray]


def rewrite(model: ModelProto, *, int8: bool, reads_one_token: bool = False) -> None:
    """Change the model in place. With `reads_one_token`, its key is one token's state, and no mean evens errors out."""
    graph = model.graph
    rewriter = _Int8Rewriter(graph, reads_one_token) if int8 else _Rewriter(graph)
    for node in graph.node:
        rewriter.take(node)
    used = {name for node in rewriter.nodes for name in node.input}
    tensors = [tensor for tensor in rewriter.tensors.values() if tensor.name in used]
    graph.CopyFrom(helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, tensors))
    if int8:
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))


class _Rewriter:
    """Builds the new graph, node by node. Values go by their names."""

    def __init__(self, graph: GraphProto) -> None:
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes: list[NodeProto] = []
        self._names: Iterator[str] = (f"added_{number}" for number in count())
        batches = list(map(_shape, graph.input))
        shapes = {value.name: _shape(value) for value in graph.value_info}
        # One number a token is a mask, whose product must be zero where the padding is.
        self._of_tokens = {name for name, shape in shapes.items() if shape[:-1] in batches and shape[-1] != 1}
        self._flat: dict[str, str] = {}
        self._not_padded: set[str] = set()
        self._real_places = self._node("Transpose", self._node("NonZero", _MASK))
        counts = self._node("CumSum", self._node("Reshape", _MASK, self._constant([-1])), self._constant(0))
        # Padding repeats a text's own last token, so nothing of another text is in its row.
        places = self._node("Sub", counts, self._constant(1))
        self._flat_places = self._node("Reshape", places, self._node("Shape", _MASK))

    def take(self, node: NodeProto) -> None:
        if not self._goes_flat(node):
            self._copy(node, list(map(self._padded_form, node.input)), list(node.output))
            return
        inputs = list(map(self._flat_form, node.input))
        self._flat |= {name: next(self._names) for name in node.output}
        self._not_padded.update(node.output)
        self._copy(node, inputs, [self._flat[name] for name in node.output])

    def _goes_flat(self, node: NodeProto) -> bool:
        """Say whether a node is a product of tokens and weights, or works on each token alone and follows one."""
        if self._is_product(node):
            return node.input[0] in self._of_tokens
        others = [self.tensors.get(name) for name in node.input if name not in self._of_tokens]
        is_by_token = node.op_type in _TOKEN_BY_TOKEN and all(other and len(other.dims) <= 1 for other in others)
        return is_by_token and not self._not_padded.isdisjoint(node.input)

    def _flat_form(self, name: str) -> str:
        if name in self._of_tokens and name not in self._flat:
            self._flat[name] = self._node("GatherND", name, self._real_places)
        return self._flat.get(name, name)

    def _padded_form(self, name: str) -> str:
        if name in self._not_padded:
            self._not_padded.remove(name)
            self.nodes.append(helper.make_node("Gather", [self._flat[name], self._flat_places], [name]))
        return name

    def _is_product(self, node: NodeProto) -> bool:
        return node.op_type == "MatMul" and self._matrix_rows(node.input[1]) > 0

    def _matrix_rows(self, name: str) -> int:
        tensor = self.tensors.get(name)
        return tensor.dims[0] if tensor and len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT else 0

    def _copy(self, node: NodeProto, inputs: list[str], outputs: list[str]) -> None:
        # Its metadata stays behind: stack traces, with the paths of this machine.
        self.nodes.append(helper.make_node(node.op_type, inputs, outputs, domain=node.domain))
        self.nodes[-1].attribute.extend(node.attribute)

    def _node(self, operator: str, *inputs: str, domain: str = "", **attributes: object) -> str:
        name = next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [name], None, None, domain, None, **attributes))
        return name

    def _constant(self, value: object) -> str:
        name = next(self._names)
        self.tensors[name] = numpy_helper.from_array(np.asarray(value), name)
        return name


def _shape(value: ValueInfoProto) -> list[str | int]:
    return [dimension.dim_param or dimension.dim_value for dimension in value.type.tensor_type.shape.dim]


class _Int8Rewriter(_Rewriter):
    """Gives each column of a weight matrix its own scale, and each token's vector too, which is found as it passes.

    One scale for a whole pass would save some time. But it errs several times as much, and one text would change
    another's key.

    The state of a mask, or of an answer's first position, has a few huge values, beside which a byte keeps little of
    the others. So there a second product makes up for what the rounding has lost. In T5 only the decoder needs that,
    which has one vector a text.
    """

    def __init__(self, graph: GraphProto, reads_one_token: bool) -> None:
        super().__init__(graph)
        self._rounded_once = set() if reads_one_token else self._of_tokens
        # Layers may share their weights, and query, key and value read the same tokens.
        self._weights = cache(self._rounded_weights)
        self._tokens = cache(self._rounded_tokens)
        self._lost = cache(self._lost_in_rounding)

    def _copy(self, node: NodeProto, inputs: list[str], outputs: list[str]) -> None:
        if self._is_product(node) and node.input[0] in self._rounded_once:
            self.nodes.append(helper.make_node("Mul", self._product_and_scales(*inputs), outputs))
        elif self._is_product(node):
            vectors, matrix = inputs
            parts = (vectors, self._lost(vectors, self._matrix_rows(matrix)))
            products = [self._node("Mul", *self._product_and_scales(part, matrix)) for part in parts]
            self.nodes.append(helper.make_node("Add", products, outputs))
        elif node.op_type == "Gather" and self._matrix_rows(inputs[0]) >= _LEAST_TABLE_ROWS:
            self.nodes.append(helper.make_node("Mul", self._rows_and_scales(*inputs), outputs))
        else:
            super()._copy(node, inputs, outputs)

    def _product_and_scales(self, vectors: str, matrix: str) -> list[str]:
        tokens, token_scales = self._tokens(vectors, self._matrix_rows(matrix))
        weights, weight_scales = self._weights(matrix, _column_scales)
        inputs = (tokens, weights, self._constant(np.float32(1)), weight_scales, self._constant(_ZERO))
        return [self._node("MatMulIntegerToFloat", *inputs, domain=_RUNTIME_DOMAIN), token_scales]

    def _lost_in_rounding(self, vectors: str, width: int) -> str:
        tokens, scales = self._tokens(vectors, width)
        steps = self._node("Sub", self._node("Cast", tokens, to=TensorProto.FLOAT), self._constant(np.float32(_ZERO)))
        return self._node("Sub", vectors, self._node("Mul", steps, scales))

    def _rows_and_scales(self, table: str, ids: str) -> list[str]:
        rows, scales = (self._node("Gather", part, ids) for part in self._weights(table, _row_scales))
        return [self._node("Cast", rows, to=TensorProto.FLOAT), scales]

    def _rounded_weights(self, name: str, scales_of: _Scaling) -> tuple[str, str]:
        matrix = numpy_helper.to_array(self.tensors[name])
        scales = scales_of(matrix)
        rounded = np.rint(matrix / np.where(scales > 0, scales, 1)).astype(np.int8)
        return self._constant(rounded), self._constant(scales)

    def _rounded_tokens(self, vectors: str, width: int) -> tuple[str, str]:
        largest = self._node("ReduceMax", self._node("Abs", vectors), self._constant([-1]))
        scales = self._node("Mul", largest, self._constant(np.float32(1 / _LARGEST)))
        zeros = self._node("ConstantOfShape", self._node("Shape", scales), value=numpy_helper.from_array(_ZERO))
        # A block that is as wide as the vector divides and rounds in one step.
        return self._node("QuantizeLinear", vectors, scales, zeros, axis=-1, block_size=width), scales


def _column_scales(matrix: np.ndarray) -> np.ndarray:
    """Return the smallest scales under which no processor overflows.

    An x86 without VNNI adds the products of two neighboring rows in 16 bits. A token's byte is at most 255, so two
    such weights may add up to 128.
    """
    pairs = np.add.reduceat(matrix, np.arange(0, len(matrix), 2))
    return np.maximum(np.abs(matrix).max(0), np.abs(pairs).max(0)) / _LARGEST


def _row_scales(table: np.ndarray) -> np.ndarray:
    return np.abs(table).max(1, keepdims=True) / _LARGEST
