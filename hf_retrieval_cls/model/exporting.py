"""Writing a folder that runs without torch, and checking it against the model."""

import copy
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tokenizers
import torch
from torch import Tensor, nn

from ..encoders.families import reads_token_types
from ..inference.classifier import Classifier
from ..inference.kernel import Kernel
from ..memory.history import MemoryStore
from ..runtime.exported import FIXED_FILES, GRAPH, REQUIREMENTS, TOKENIZER, classifier_from
from ..storage.manifest import file_checksum
from ..storage.writer import check_destination, folder_manifest
from ..support.errors import UsageError, logger, require
from ..support.formats import FORMAT_VERSION, JsonObject
from ..tokens.layout import network_inputs
from .card import public_name
from .encoder import TorchEncoder, keys_of
from .network import RetrievalPreTrainedModel

_REQUIREMENTS = """\
# With `pip install --no-deps` of hf_retrieval_cls itself, this is a complete install.
filelock>=3.16
numpy>=2
onnxruntime>=1.24,<2
safetensors>=0.8
tokenizers~={tokenizers}
wrapt>=1.17
# For the commands, which read and write tables.
boltons>=26
chardet>=7.8,<8
openpyxl>=3.1
python-calamine>=0.11
tqdm
# For `retrieval-cls serve`.
fastapi>=0.132
jinja2>=3.1
prometheus-client>=0.21
uvicorn>=0.58
"""
_CHECKED_TEXTS = 500
_MOST_KEY_ERROR = 1e-3
if TYPE_CHECKING:
    from onnx import ModelProto
# The first to have Attention, which runs as one kernel.
_OPSET = 23
_BLOCK = 128
_IN_INT8 = 4
_FLOAT = 1  # onnxruntime's code for how to multiply, and ONNX's for a type
_EXTRA = "'hf-retrieval-cls[export]'"


def export(model: RetrievalPreTrainedModel, folder: Path, *, int8: bool) -> JsonObject:
    parts = model.parts
    config = model.config
    memory = model.parts.store.memory
    if config.fusion != "none":
        raise UsageError(
            f"fusion={config.fusion!r} searches a corpus inside the encoder, which cannot be exported. "
            "Train with fusion='none'."
        )
    if not isinstance(parts.readout, Kernel):
        raise UsageError(
            "The mixture readout runs only in torch. Train with readout='kernel' (--readout kernel), or load this "
            "model with readout='kernel' and export that, which drops its calibration."
        )
    check_destination(folder, FIXED_FILES)
    if (previous := folder_manifest(folder)) and GRAPH not in previous.files:
        raise UsageError(f"{folder} holds a torch model, which the export would replace. Give another folder.")
    settings = {
        "format_version": FORMAT_VERSION,
        "runtime": "onnx",
        "int8": int8,
        "encoder_name": public_name(config.encoder_name),
        **{name: getattr(config, name) for name in ("hidden_size", "num_neighbors", "multi_label")},
        "layout": asdict(parts.encoder.segmenter.layout),
    }
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_graph(parts.encoder, scratch / GRAPH, int8=int8)
        model.tokenizer.backend_tokenizer.save(str(scratch / TOKENIZER))
        # The version that made the memory's tokens.
        requirements = _REQUIREMENTS.format(tokenizers=tokenizers.__version__)
        (scratch / REQUIREMENTS).write_text(requirements, encoding="utf-8")
        fixed = {
            GRAPH: file_checksum(scratch / GRAPH),
            TOKENIZER: file_checksum(scratch / TOKENIZER),
            REQUIREMENTS: None,
        }
        memory = replace(memory, rows=replace(memory.rows, static_keys=memory.rows.static_keys[:, :0]))
        exported = classifier_from(scratch, settings, MemoryStore(memory), fixed)
        agreement, key_error = _agreement(model.classifier, exported)
        # Not by the scores: where two examples tie for the last place among those retrieved, rounding picks one.
        if not int8 and model.dtype.itemsize >= 4 and not key_error <= _MOST_KEY_ERROR:
            raise UsageError(
                f"The export's keys differ from the model's by up to {key_error:.1%}. "
                "Nothing was written. Train on another encoder."
            )
        exported.save_pretrained(folder)
    logger.warning(
        "On %d texts of the memory, each scored without itself, the export gives the same answer for %.1f%%. "
        "Scores differ by %.2g at most.",
        *(agreement["texts"], 100 * agreement["same_answers"], agreement["largest_difference"]),
    )
    return agreement


def _agreement(original: Classifier, exported: Classifier) -> tuple[JsonObject, float]:
    """Of the answers, and the largest relative error of a key. No text sees itself, or any encoder would agree."""
    memory = original.store.memory
    examples = [example for example in memory.examples if example.text]
    sample = examples[:: 1 + len(examples) // _CHECKED_TEXTS]
    texts = [example.text or "" for example in sample]
    pairs = [example.text_pair for example in sample]
    if not sample:
        logger.warning("This copy has no texts, so its class names stand in for them in the check.")
        texts = list(map(str, memory.labels[:_CHECKED_TEXTS]))
        pairs = [None for _ in memory.labels[:_CHECKED_TEXTS]]
    ours, theirs = (one.encoder.encode(texts, pairs) for one in (original, exported))
    first = original.scores_without_own(memory, ours)
    second = exported.scores_without_own(memory, theirs)
    key_errors = np.linalg.norm(ours.keys - theirs.keys, axis=1) / np.linalg.norm(ours.keys, axis=1).clip(1e-9)
    if memory.multi_label:
        same = ((first >= memory.least_score) == (second >= memory.least_score)).all(1)
    else:
        same = first.argmax(1) == second.argmax(1)
    agreement = {
        "texts": len(texts),
        "same_answers": float(same.mean()),
        "largest_difference": float(np.abs(first - second).max()),
    }
    return agreement, float(key_errors.max())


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
    layout = encoder.segmenter.layout
    network = _KeyNetwork(encoder)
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
    level = logging.root.manager.disable
    handler = logging.NullHandler()
    logging.root.addHandler(handler)  # or the quantiser's `logging.warning` would install one that stays
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        logging.root.removeHandler(handler)
