"""Exporting a model: its encoder becomes an ONNX graph, which is checked against the model before it is saved."""

import io
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import tokenizers

from ..inference.exported import (
    FIXED_FILES,
    REQUIREMENTS,
    TOKENIZER,
    ExportedClassifier,
    FixedFiles,
    import_onnxruntime,
)
from ..inference.scorer import Parts
from ..storage.manifest import GRAPH, Provenance, file_checksum
from ..storage.memory_files import version_stamp
from ..storage.writer import check_destination
from ..support import FORMAT_VERSION, UsageError, logger, require
from .card import public_name
from .network import RetrievalPreTrainedModel, readout_name

_REQUIREMENTS = Path(__file__).with_name("light_requirements.txt")
_CHECKED_TEXTS = 500
# How far a key may be off, relative to its length: in float32, and where either side has fewer bits.
_MOST_KEY_ERROR = 1e-3
# In int8 most keys are off by a tenth, and that of a stock phrase such as "Thank you!" by a quarter.
_MOST_ROUNDED_KEY_ERROR = 0.4
# In int8 even the amount of padding can tip a rounding. So a text is always padded to the next multiple of a step, and
# shares a pass with texts of that width. In float32 a further pass costs more, and attention counts for less.
_WIDTH_STEPS = {True: 16, False: 32}
_EXTRA = "'hf-retrieval-cls[export]'"


class Agreement(TypedDict):
    """How an export compares with its model."""

    texts: int
    same_answers: float
    largest_difference: float
    largest_key_error: float


def export(model: RetrievalPreTrainedModel, folder: Path, *, int8: bool) -> Agreement:
    check_destination(folder, FIXED_FILES)
    with tempfile.TemporaryDirectory() as scratch:
        exported, agreement = exported_copy(model, Path(scratch), int8=int8)
        exported.save_pretrained(folder)
    logger.info(
        f"On {agreement['texts']} texts of the memory, each scored without itself, the export gives the same answer "
        f"for {agreement['same_answers']:.1%}. Scores differ by {agreement['largest_difference']:.2g} at most."
    )
    return agreement


def exported_copy(
    model: RetrievalPreTrainedModel, scratch: Path, *, int8: bool
) -> tuple[ExportedClassifier, Agreement]:
    """Make the export and check it. Its encoder's files are written to `scratch`, and its memory is not saved."""
    if model.config.fusion != "none":
        raise UsageError(
            f"fusion={model.config.fusion!r} searches a corpus inside the encoder, which cannot be exported. "
            "Train with fusion='none'."
        )
    parts = model._parts
    if parts.readout.needs_weights:
        raise UsageError(
            "The mixture readout runs only in torch. Train with readout='kernel' (--readout kernel), or load this "
            "model with readout='kernel' and export that, which drops its calibration."
        )
    import_onnxruntime(_EXTRA, "Exporting")
    require("onnxscript", _EXTRA, "Exporting")

    memory = parts.store.memory
    config = {
        "format_version": FORMAT_VERSION,
        "runtime": "onnx",
        "int8": int8,
        "width_step": _WIDTH_STEPS[int8],
        "readout": readout_name(model, memory),
        "encoder_name": public_name(model.config.encoder_name),
        **{name: getattr(model.config, name) for name in ("hidden_size", "num_neighbors", "multi_label")},
        "layout": asdict(parts.encoder.segmenter.layout),
    }
    # Only the mixture reads static keys.
    rows = memory.rows.with_arrays(static_keys=np.zeros((len(memory), 0), np.float32))
    made_with = memory.made_with
    if made_with and (encoder := made_with.get("encoder")) and public_name(encoder) != encoder:
        made_with = made_with | {"encoder": None}  # it is a path on this machine
    with _one_message(model.config.encoder_config.model_type):
        files = _write_fixed_files(model, scratch, int8)
        exported = ExportedClassifier(config, files, replace(memory, rows=rows, made_with=made_with))
    agreement = _agreement(parts, exported._parts)
    # The keys decide, since rounding picks between two examples that tie for the last place among those retrieved.
    bound = _MOST_ROUNDED_KEY_ERROR if int8 or model.dtype.itemsize < 4 else _MOST_KEY_ERROR
    if not agreement["largest_key_error"] <= bound:
        fix = "Export it without int8." if int8 else "Train on another encoder."
        raise UsageError(
            f"The export's keys differ from the model's by up to {agreement['largest_key_error']:.1%}, and the "
            f"limit is {bound:.1%}. Nothing was written. {fix}"
        )
    # The export is a version of this model, so exporting again over it loses no edit.
    model.provenance.versions = model.provenance.versions_up_to(version_stamp(memory))
    exported.provenance = Provenance(model.provenance.origin, list(model.provenance.versions))
    return exported, agreement


def _write_fixed_files(model: RetrievalPreTrainedModel, folder: Path, int8: bool) -> FixedFiles:
    from .graph import write_graph

    write_graph(model._parts.encoder, folder / GRAPH, int8=int8)
    model.tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))
    # The version of tokenizers is the one that made the memory's tokens.
    pin = f"tokenizers~={tokenizers.__version__}"
    requirements = re.sub(r"(?m)^tokenizers.*", pin, _REQUIREMENTS.read_text(encoding="utf-8"))
    (folder / REQUIREMENTS).write_text(requirements, encoding="utf-8")
    checksums = {name: file_checksum(folder / name) for name in (GRAPH, TOKENIZER)}
    return FixedFiles(folder, {**checksums, REQUIREMENTS: None})


def _agreement(original: Parts, exported: Parts) -> Agreement:
    """Compare the two on the memory's texts. No text sees itself, or any encoder would agree."""
    scorer = exported.scorer()
    examples = [example for example in scorer.memory.examples if example.text]
    sample = examples[:: 1 + len(examples) // _CHECKED_TEXTS]
    texts = [example.text or "" for example in sample]
    pairs = [example.text_pair for example in sample]
    if not sample:
        logger.warning("This copy has no texts, so its class names stand in for them in the check.")
        texts = [str(label) for label in scorer.memory.labels[:_CHECKED_TEXTS]]
        pairs = [None] * len(texts)
    ours = original.encoder.encode(texts, pairs)
    theirs = exported.encoder.encode(texts, pairs)
    views = scorer.memory.kernel.views
    key_errors = [
        np.linalg.norm(views.part(ours.keys - theirs.keys, name), axis=1)
        / np.linalg.norm(views.part(ours.keys, name), axis=1).clip(1e-9)
        for name in views.widths or ["vector"]
    ]
    blocks = list(zip(scorer.answers(ours, leave_out=True), scorer.answers(theirs, leave_out=True), strict=True))
    same = np.concatenate([(first.given == second.given).all(1) for first, second in blocks])
    differences = [np.abs(first.probabilities - second.probabilities).max() for first, second in blocks]
    return {
        "texts": len(texts),
        "same_answers": float(same.mean()),
        "largest_difference": float(max(differences)),
        "largest_key_error": float(np.max(key_errors)),
    }


@contextmanager
def _one_message(model_type: str) -> Iterator[None]:
    """Silence the exporter, which warns of its own internals and prints whole graphs, and word its failure."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except (UsageError, OSError):
        raise
    except Exception as error:  # the exporter and the runtime share no base class
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0][:200]
        raise UsageError(
            f"torch cannot export an encoder of type {model_type!r} ({type(cause).__name__}: {reason}). "
            "Nothing was written. Train on another encoder."
        ) from None
    finally:
        logging.disable(level)
