"""An encoder as an ONNX graph, which takes token ids and gives keys."""

import copy
from pathlib import Path
from typing import Any, cast

import torch
from onnxscript import ir, rewriter
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ..encoding.encoder import TorchEncoder, keys_of
from ..encoding.networks import reads_token_types
from ..encoding.tokens import network_inputs
from ..support import UsageError
from .rewriting import rewrite

# The first to have Attention, which runs as one kernel.
_OPSET = 23
_MOST_WEIGHTS = 500_000_000
_HEADS_FIRST = [0, 2, 1, 3]
# What T5's attention returns: its output, the positions' bias and the weights.
_Attended = tuple[Tensor, None, None]


def write_graph(encoder: TorchEncoder, path: Path, *, int8: bool) -> None:
    layout = encoder.segmenter.layout
    network = _KeyNetwork(encoder)
    if sum(weight.numel() for weight in network.parameters()) >= _MOST_WEIGHTS:
        raise UsageError("This encoder is over ONNX's limit of 2 GB for one file. Train on a smaller one.")
    rows = list(map(layout.assemble, encoder.segmenter.segments(["a", "a b", "a b c d"], [None] * 3)))
    inputs = {name: torch.from_numpy(array) for name, array in network_inputs(rows, layout.special["pad"]).items()}
    shapes = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in inputs}
    with torch.no_grad():
        program = torch.onnx.export(
            network,
            kwargs=inputs,
            dynamic_shapes=shapes,
            output_names=["keys"],
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    rewriter.rewrite(
        program.model, [rewriter.RewriteRule(_transposed_attention, _attention_in_place, _has_joined_heads)]
    )
    graph = program.model_proto
    is_chat_model = encoder.config.question is not None and not encoder.config.has_decoder
    rewrite(graph, int8=int8, reads_one_token=layout.pools_mask or is_chat_model)
    path.write_bytes(graph.SerializeToString())


# Attention can split the heads by itself, which saves four copies a layer. `op` is onnxscript's builder of nodes.


def _transposed_attention(op: Any, query: ir.Value, key: ir.Value, value: ir.Value, mask: ir.Value) -> ir.Value:
    split = [op.Reshape(part, _allow_other_inputs=True) for part in (query, key, value)]
    attended = op.Attention(*(op.Transpose(part, perm=_HEADS_FIRST) for part in split), mask, _outputs=["attended"])
    return op.Reshape(op.Transpose(attended, perm=_HEADS_FIRST), _allow_other_inputs=True, _outputs=["joined"])


def _has_joined_heads(
    _: object, query: ir.Value, key: ir.Value, value: ir.Value, joined: ir.Value, **__: object
) -> bool:
    return all(part.shape is not None and len(part.shape) == 3 for part in (query, key, value, joined))


def _attention_in_place(
    op: Any, query: ir.Value, key: ir.Value, value: ir.Value, mask: ir.Value, attended: Any, **_: object
) -> Any:
    node = attended.producer()
    heads = {"q_num_heads": node.inputs[0].shape[1], "kv_num_heads": node.inputs[1].shape[1]}
    return op.Attention(query, key, value, mask, **node.attributes, **heads)


class _KeyNetwork(nn.Module):
    def __init__(self, encoder: TorchEncoder) -> None:
        super().__init__()
        self.config = encoder.config
        self.layers = encoder.segmenter.views.layers
        self.backbone, self.projection = copy.deepcopy((encoder.backbone.base_model, encoder.projection))
        for module in self.to("cpu", torch.float32).eval().modules():
            if hasattr(module, "lora_A"):
                module.merge()  # type: ignore[operator]
        if self.config.has_decoder and self.backbone.config.model_type == "t5":
            for block in self.backbone.decoder.block:
                block.layer[0].SelfAttention = _AttentionToItself(block.layer[0].SelfAttention)
                block.layer[1].EncDecAttention = _AttentionToText(block.layer[1].EncDecAttention)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor, pooled: Tensor) -> Tensor:
        tokens = {"input_ids": input_ids, "attention_mask": attention_mask}
        if reads_token_types(self.backbone.config):
            tokens["token_type_ids"] = token_type_ids
        if hasattr(self.backbone, "rotary_emb"):  # ONNX's fused rotation takes no positions that rows share
            tokens["position_ids"] = torch.ones_like(input_ids).cumsum(1) - 1
        return keys_of(self.backbone, tokens, pooled, self.config, self.projection, self.layers)


# An asked encoder's key is the first position of its answer, for which T5's decoder needs far less than it has.


class _AttentionToItself(nn.Module):
    """One position gives itself all the weight. So query and key go, and value and output become one matrix."""

    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.matrix = nn.Parameter(_matrix(attention, "v").T @ _matrix(attention, "o").T)

    def forward(self, states: Tensor, **_: object) -> _Attended:
        return states @ self.matrix, None, None


class _AttentionToText(nn.Module):
    """The matrices for keys and values act on one vector a head, in place of on every token of the text."""

    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.query = nn.Parameter(_matrix(attention, "q").T)
        self.key = nn.Parameter(_matrix(attention, "k"))
        self.value = nn.Parameter(_matrix(attention, "v").T)
        self.output = nn.Parameter(_matrix(attention, "o").T)
        heads = cast(int, attention.n_heads)
        # [heads, width] marks the columns of each head
        self.own_columns = nn.Parameter(torch.eye(heads).repeat_interleave(len(self.key) // heads, 1))

    def forward(self, states: Tensor, mask: Tensor, key_value_states: Tensor, **_: object) -> _Attended:
        queries = (states @ self.query * self.own_columns) @ self.key
        # Attention adds up in the same order for any batch and any number of threads, which a plain product does not.
        text = key_value_states[:, None]
        attended = scaled_dot_product_attention(
            queries[:, None], text, text, mask.expand(-1, 1, queries.shape[1], -1), scale=1.0
        )
        values = attended[:, 0] @ self.value
        return (values * self.own_columns).sum(1, keepdim=True) @ self.output, None, None


def _matrix(attention: nn.Module, name: str) -> Tensor:
    return attention.get_submodule(name).weight.detach()  # type: ignore[operator]
