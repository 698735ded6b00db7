"""From texts to batches of the tokens that the model reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from .sequences import Layout, Segments, by_length, pad

# Inputs are tokenized and sorted this many at a time, which bounds memory use.
_WINDOW = 4096


@dataclass(frozen=True)
class Batch:
    rows: list[int]  # which of the texts it holds
    segments: Segments
    truncated: list[bool]


@dataclass(frozen=True)
class Segmenter:
    tokenizer: PreTrainedTokenizerBase
    layout: Layout
    device: torch.device

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        # Never with padding or truncation: switching those on a shared tokenizer is not thread-safe.
        return self.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if texts else []

    def decode(self, rows: list[list[int]]) -> list[str]:
        return self.tokenizer.backend_tokenizer.decode_batch(rows)

    def input_ids(self, texts: Sequence[str], pairs: Sequence[str | None]) -> tuple[list[list[int]], list[bool]]:
        """What `forward` takes for each input, and whether the input is longer than the model reads."""
        first = self.token_ids(texts)
        second = self.token_ids([pair or "" for pair in pairs]) if any(pairs) else [[] for _ in first]
        both = list(zip(first, second, strict=True))
        return [self.layout.wrap(*tokens) for tokens in both], [self.layout.cuts(*tokens) for tokens in both]

    def segments(self, texts: Sequence[str], pairs: Sequence[str | None]) -> Segments:
        return self._split(self.input_ids(texts, pairs)[0])

    def batches(self, texts: Sequence[str], pairs: Sequence[str | None], batch_size: int) -> Iterator[Batch]:
        """Batches of similar length."""
        for start in range(0, len(texts), _WINDOW):
            ids, cut = self.input_ids(texts[start : start + _WINDOW], pairs[start : start + _WINDOW])
            for rows in by_length(ids, batch_size):
                segments = self._split([ids[row] for row in rows])
                yield Batch([start + row for row in rows], segments, [cut[row] for row in rows])

    def fingerprints(self, texts: Sequence[str], pairs: Sequence[str | None]) -> np.ndarray:
        result = np.empty(len(texts), np.int64)
        for batch in self.batches(texts, pairs, 256):
            result[batch.rows] = batch.segments.fingerprints().cpu().numpy()
        return result

    def unknown_share(self, text: str) -> float:
        """By tokens or by characters, whichever is more: one unknown token can stand for a whole Thai sentence."""
        tokens = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        if not tokens["input_ids"]:
            return float(bool(text))
        lengths = np.array([end - start for start, end in tokens["offset_mapping"]])
        unknown = np.array(tokens["input_ids"]) == self.layout.special["unknown"]
        return float(max(unknown.mean(), lengths[unknown].sum() / max(1, lengths.sum())))

    def _split(self, rows: Sequence[list[int]]) -> Segments:
        return self.layout.split(*pad(rows, self.layout.special["pad"], self.device))
