"""A model's encoder, with its pooling, as an ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..core.errors import UsageError, require
from ..core.layout import network_inputs
from ..encoders.families import reads_token_types
from .encoder import TorchEncoder, keys_of

if TYPE_CHECKING:
    from onnx import ModelProto

# The first to have Attention, which runs as one kernel.
_OPSET = 23
_BLOCK = 128
_IN_INT8, _FLOAT = 4, 1  # onnxruntime's code for how to multiply, and ONNX's for a type
_EXTRA = "'hf-retrieval-cls[export]'"


class _KeyNetwork(nn.Module):
    def __init__(self, encoder: TorchEncoder) -> None:
        super().__init__()
        self.config = encoder.config
        self.backbone, self.projection = copy.deepcopy((encoder.backbone.base_model, encoder.projection))
        for module in self.to("cpu", torch.float32).eval().modules():
            if hasattr(module, "lora_A"):
                module.merge()  # type: ignore[operator]

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor, pooled: Tensor) -> Tensor:
        more = {"token_type_ids": token_type_ids} if reads_token_types(self.backbone.config) else {}
        if hasattr(self.backbone, "rotary_emb"):  # ONNX's fused rotation takes no positions that rows share
            more["position_ids"] = torch.ones_like(input_ids).cumsum(1) - 1
        hidden = self.backbone(input_ids=input_ids, attention_mask=attention_mask, **more)[0]
        return keys_of(hidden, pooled, self.config, self.projection)


def write_graph(encoder: TorchEncoder, path: Path, *, int8: bool) -> None:
    for module in ("onnxscript", "onnxruntime"):
        require(module, _EXTRA, "Exporting")
    layout, network = encoder.segmenter.layout, _KeyNetwork(encoder)
    if sum(weight.numel() for weight in network.parameters()) >= 500_000_000:
        raise UsageError("This encoder is over ONNX's limit of 2 GB for one file. Train on a smaller one.")
    rows = list(map(layout.assemble, encoder.segmenter.segments(["a", "a b", "a b c d"], [None] * 3)))
    inputs = {name: torch.from_numpy(array) for name, array in network_inputs(rows, layout.special["pad"]).items()}
    shapes = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in inputs}
    with _quietly(), torch.no_grad():
        try:
            program = torch.onnx.export(
                network,
                kwargs=inputs,
                dynamic_shapes=shapes,
                output_names=["keys"],
                opset_version=_OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            kind = encoder.config.encoder_config.model_type
            raise UsageError(f"torch cannot export an encoder of type {kind!r}. Train on another one.") from error
        assert program is not None
        graph = program.model_proto
        for node in graph.graph.node:
            del node.metadata_props[:]  # stack traces, with the paths of this machine
        if int8:
            _write_quantised(graph, path)
        else:
            path.write_bytes(graph.SerializeToString())


def _write_quantised(graph: "ModelProto", path: Path) -> None:
    """Weights and activations get a scale per block. One scale for a whole pass is faster, at twice the error."""
    quantization = require("onnxruntime.quantization", _EXTRA, "Exporting")
    blockwise = require("onnxruntime.quantization.matmul_nbits_quantizer", _EXTRA, "Exporting")
    del graph.graph.value_info[:]  # the quantiser infers the shapes again, and stops at any that differ
    settings = blockwise.DefaultWeightOnlyQuantConfig(_BLOCK, is_symmetric=True, accuracy_level=_IN_INT8, bits=8)
    products = blockwise.MatMulNBitsQuantizer(graph, bits=8, algo_config=settings)
    products.process()
    quantization.quantize_dynamic(products.model.model, path, ["Gather"], extra_options={"DefaultTensorType": _FLOAT})


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals. What matters is checked on the result."""
    level, handler = logging.root.manager.disable, logging.NullHandler()
    logging.root.addHandler(handler)  # or the quantiser's `logging.warning` would install one that stays
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        logging.root.removeHandler(handler)
