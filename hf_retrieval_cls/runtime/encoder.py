"""The ONNX `Encoder`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ..core.errors import require
from ..core.interfaces import BATCH_SIZE, Encoded
from ..core.layout import Layout, Segment, network_inputs
from ..core.segmenter import Segmenter

# More tokens than this in one pass no longer fit a CPU's cache, and take memory for nothing.
_PASS_TOKENS = 512


class OnnxEncoder:
    def __init__(self, graph: Path, tokenizer: Path, layout: Layout, width: int, *, int8: bool) -> None:
        onnxruntime = require("onnxruntime", "onnxruntime", "An exported model")
        options = onnxruntime.SessionOptions()
        # torch and NumPy take their number of threads from here, and onnxruntime does not.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        # Between passes, NumPy and a server's own threads need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
        self._inputs = [graph_input.name for graph_input in self._session.get_inputs()]
        self._width, self._int8 = width, int8
        backend = Tokenizer.from_file(str(tokenizer))
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self.segmenter = Segmenter(
            layout, lambda texts: backend.encode_batch(texts, add_special_tokens=False), backend.decode_batch
        )

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        return self.segmenter.encode(texts, text_pairs, self._embed, self._width, batch_size, advance)

    def fingerprints(self, texts: Sequence[str], text_pairs: Sequence[str | None]) -> np.ndarray:
        return self.segmenter.fingerprints(texts, text_pairs)

    def _embed(self, segments: list[Segment]) -> np.ndarray:
        """`segments` come longest first."""
        layout = self.segmenter.layout
        rows, keys = list(map(layout.assemble, segments)), []
        while rows:
            # Under int8 even padding can tip a rounding, so each text goes alone and no other can change its answer.
            width = len(rows[0].ids)
            alike = sum(len(row.ids) >= 0.9 * width for row in rows)
            size = 1 if self._int8 else max(1, min(alike, _PASS_TOKENS // max(1, width)))
            arrays = network_inputs(rows[:size], layout.special["pad"])
            keys += self._session.run(None, {name: arrays[name] for name in self._inputs})
            rows = rows[size:]
        return np.concatenate(keys)
