"""Writing a folder that runs without torch, and checking it against the model."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import tokenizers

from ..core.checksums import file_checksum
from ..core.classifier import Classifier
from ..core.errors import UsageError, logger
from ..core.folder import check_destination, folder_manifest
from ..core.formats import FORMAT_VERSION, JsonObject
from ..core.kernel import Kernel
from ..core.store import MemoryStore
from ..runtime.exported import FIXED_FILES, GRAPH, REQUIREMENTS, TOKENIZER, classifier_from
from .card import public_name
from .network import RetrievalPreTrainedModel
from .onnx_graph import write_graph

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


def export(model: RetrievalPreTrainedModel, folder: Path, *, int8: bool) -> JsonObject:
    parts, config, memory = model.parts, model.config, model.parts.store.memory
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
    texts, pairs = [example.text or "" for example in sample], [example.text_pair for example in sample]
    if not sample:
        logger.warning("This copy has no texts, so its class names stand in for them in the check.")
        texts, pairs = list(map(str, memory.labels[:_CHECKED_TEXTS])), [None for _ in memory.labels[:_CHECKED_TEXTS]]
    ours, theirs = (one.encoder.encode(texts, pairs) for one in (original, exported))
    first, second = original.scores_without_own(memory, ours), exported.scores_without_own(memory, theirs)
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
