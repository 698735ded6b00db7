"""Texts without labels, read and encoded once."""

from dataclasses import dataclass
from itertools import islice
from typing import NotRequired, TypedDict
from weakref import WeakKeyDictionary

import numpy as np

from ..data.columns import Columns
from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions, Table
from ..encoding.tokens import Encoder
from ..memory.edits import pool_chunks
from ..memory.memory import Memory
from ..memory.rows import Encoded, ExampleId, unit_vectors
from ..support import UsageError, logger, progress_bar

MOST_ROWS = 50_000
_ROWS_BY_DIGEST: WeakKeyDictionary[Memory, dict[str | None, list[int]]] = WeakKeyDictionary()


class PoolRow(TypedDict):
    row: int
    text: str
    id: NotRequired[ExampleId]
    text_pair: NotRequired[str]


@dataclass(frozen=True)
class Pool:
    rows: list[Row]
    encoded: Encoded
    digests: list[str]

    @staticmethod
    def of(rows: list[Row], encoded: Encoded) -> "Pool":
        return Pool(rows, encoded, [row.digest for row in rows])

    def open_rows(self, memory: Memory) -> np.ndarray:
        """Return the rows that have a text, and are no example yet."""
        known = rows_by_digest(memory)
        return np.array([n for n, row in enumerate(self.rows) if row.text and self.digests[n] not in known], int)

    def units(self, memory: Memory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the topics of these rows and of the examples about their common mean, so any encoder's are alike."""
        views = memory.kernel.views
        keys = views.part(pool_chunks(memory, self.encoded.take(rows)).keys, views.topic)
        known = views.part(memory.rows.keys, views.topic)[(memory.kinds != "unlabelled") & (memory.kinds != "name")]
        center = np.concatenate([keys, known]).mean(0)
        return unit_vectors(keys - center), unit_vectors(known - center)


def described_row(number: int, row: Row) -> PoolRow:
    described: PoolRow = {"row": number, "text": row.text}
    if row.id is not None:
        described["id"] = row.id
    if row.text_pair is not None:
        described["text_pair"] = row.text_pair
    return described


def rows_by_digest(memory: Memory) -> dict[str | None, list[int]]:
    """Return the rows of people's examples of each text, with the one that was corrected last at the end."""
    if memory not in _ROWS_BY_DIGEST:
        found: dict[str | None, list[int]] = {}
        for row in sorted(range(len(memory)), key=lambda row: memory.examples[row].correction):
            if memory.examples[row].is_by_people:
                found.setdefault(memory.examples[row].digest, []).append(row)
        _ROWS_BY_DIGEST[memory] = found
    return _ROWS_BY_DIGEST[memory]


def read_pool(data: DataSource, options: ReadOptions) -> tuple[Table, Columns, list[Row]]:
    table, columns, stream = open_rows(data, options, labelled=False, split="test")
    rows = list(islice(stream, MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise UsageError(f"{table.name} has over {MOST_ROWS:,} rows. Give a sample of them, or the latest.")
    if blank := sum(not row.text for row in rows):
        logger.warning("%s: passed over %d with a blank text.", table.name, blank)
    return table, columns, rows


def encoded_pool(encoder: Encoder, rows: list[Row], progress: bool) -> Pool:
    with progress_bar("Encoding", len(rows), progress) as advance:
        encoded = encoder.encode([row.text for row in rows], [row.text_pair for row in rows], advance=advance)
    return Pool.of(rows, encoded)
