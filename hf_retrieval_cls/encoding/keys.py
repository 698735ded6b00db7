"""From texts through any network to their keys. The torch encoder and that of an export share this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ..memory.rows import Chunks, Coverage, Encoded, Keyed
from .tokens import BATCH_SIZE, WINDOW, Input, Segment, Segmenter, Tokens, batches_by_length, fingerprints_of


class NetworkEncoder(ABC):
    """An `Encoder` whose subclass only has to run the network."""

    segmenter: Segmenter

    @property
    @abstractmethod
    def _width(self) -> int:
        """The width of the network's vectors."""

    @abstractmethod
    def _embed(self, segments: list[Segment]) -> np.ndarray:
        """Return the keys of segments, which come longest first."""

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        segmenter = self.segmenter
        windows = []
        for start in range(0, len(texts) or 1, WINDOW):
            first = tuple(texts[start : start + WINDOW])
            second = tuple(text_pairs[start : start + WINDOW])
            readings = segmenter.readings(first)
            tokens = segmenter.tokens([one.text for one in readings])
            inputs = segmenter.inputs(readings, tokens, second)
            keyed = self.keyed(inputs, batch_size, advance)
            chunks = tuple(map(_in_characters, keyed.chunks, tokens))
            coverage = []
            for found, text, (read, _), pair in zip(inputs, first, readings, second, strict=True):
                unknown = 0.0 if found.complete else segmenter.unknown_share(read, pair)
                coverage.append(Coverage(found.truncated, found.complete, unknown, None if read == text else read))
            windows.append(Encoded(keyed.arrays, chunks, first, second, tuple(coverage)))
        return Encoded.joined(windows)

    def keyed(
        self, inputs: list[Input], batch_size: int = BATCH_SIZE, advance: Callable[[int], object] | None = None
    ) -> Keyed:
        """A long input gets the plain mean of its chunks, until `pool_chunks` weighs them. Their spans count tokens."""
        views = self.segmenter.views
        segments = [chunk for found in inputs for chunk in found.chunks]
        bounds = [0, *accumulate(len(found.chunks) for found in inputs)]
        ends = set(bounds[1:])
        chunk_keys = np.empty((len(segments), sum(views.widths.values()) or self._width), np.float32)
        for rows in batches_by_length([len(first) + len(second) for first, second in segments], batch_size):
            chunk_keys[rows] = self._embed([segments[row] for row in rows])
            if advance:
                advance(sum(row + 1 in ends for row in rows))

        keys = chunk_keys[bounds[:-1]]
        chunks: list[Chunks | None] = [None] * len(inputs)
        for row, found in enumerate(inputs):
            if found.spans:
                own = chunk_keys[bounds[row] : bounds[row + 1]]
                keys[row] = own.mean(0)
                chunks[row] = Chunks(tuple(found.spans), (1 / len(own),) * len(own), own, found.priors)
        arrays = {
            "keys": keys,
            "static_keys": np.zeros((len(inputs), 0), np.float32),
            "fingerprints": fingerprints_of(inputs),
        }
        if "words" in views.weights:
            arrays["words"] = self.segmenter.words(inputs)
        return Keyed(arrays, tuple(chunks))


def _in_characters(chunks: Chunks | None, tokens: Tokens) -> Chunks | None:
    if chunks is None:
        return None
    offsets = tokens.offsets
    return replace(chunks, spans=tuple((offsets[start][0], offsets[end - 1][1]) for start, end in chunks.spans))
