"""Texts without labels, read and encoded once."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions, Table
from ..inference.classifier import Classifier
from ..inference.readout import Encoded
from ..memory.chunk_weights import pool_chunks
from ..memory.memory import Memory, text_digest, unit_vectors
from ..support.errors import UsageError, logger
from ..support.formats import JsonObject
from ..support.progress import progress_bar

MOST_ROWS = 50_000


@dataclass(frozen=True)
class Pool:
    rows: list[Row]
    encoded: Encoded
    digests: list[str]

    @staticmethod
    def of(rows: list[Row], encoded: Encoded) -> "Pool":
        return Pool(rows, encoded, [text_digest(row.text, row.text_pair) for row in rows])

    def open_rows(self, memory: Memory) -> np.ndarray:
        """Those that have a text, and are no example yet."""
        known = memory.by_digest
        return np.array([n for n, row in enumerate(self.rows) if row.text and self.digests[n] not in known], int)

    def units(self, memory: Memory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of these rows and of the memory, about their common mean, so that cosines are alike for any encoder."""
        keys = pool_chunks(memory, self.encoded.take(rows)).keys
        known = memory.without_kinds("unlabelled", "name").rows.keys
        center = np.concatenate([keys, known]).mean(0)
        return unit_vectors(keys - center), unit_vectors(known - center)

    def described(self, number: int) -> JsonObject:
        row = self.rows[number]
        optional = {"id": row.id, "text_pair": row.text_pair}
        return {"row": number, "text": row.text} | {
            name: value for name, value in optional.items() if value is not None
        }


def read_pool(data: DataSource, options: ReadOptions) -> tuple[Table, list[Row]]:
    table, _, stream = open_rows(data, options, labelled=False, split="test")
    rows = list(islice(stream, MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise UsageError(f"{table.name} has over {MOST_ROWS:,} rows. Give a sample of them, or the latest.")
    if blank := sum(not row.text for row in rows):
        logger.warning("%s: %d rows have a blank text, and are passed over.", table.name, blank)
    return table, rows


def encoded_pool(classifier: Classifier, rows: list[Row], progress: bool) -> Pool:
    with progress_bar("Encoding", len(rows), progress) as advance:
        return Pool.of(
            rows, classifier.encoder.encode([r.text for r in rows], [r.text_pair for r in rows], advance=advance)
        )
