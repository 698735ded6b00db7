"""An encoder as an ONNX graph, which takes token ids and gives keys."""

import copy
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from ..encoding.encoder import TorchEncoder, keys_of
from ..encoding.networks import reads_token_types
from ..encoding.tokens import network_inputs
from ..support import UsageError

# The first to have Attention, which runs as one kernel.
_OPSET = 23
_MOST_WEIGHTS = 500_000_000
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
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    if int8:
        from .quantising import quantise

        quantise(graph)
    path.write_bytes(graph.SerializeToString())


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
        scores = queries @ key_value_states.mT
        scores = scores.masked_fill(~mask[:, 0], -torch.inf) if mask.dtype == torch.bool else scores + mask[:, 0]
        values = scores.softmax(-1) @ key_value_states @ self.value
        return (values * self.own_columns).sum(1, keepdim=True) @ self.output, None, None


def _matrix(attention: nn.Module, name: str) -> Tensor:
    return attention.get_submodule(name).weight.detach()  # type: ignore[operator]
