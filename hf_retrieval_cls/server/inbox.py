"""The texts that the page reviews.

A row is done when the memory has its text, so progress needs no record of its own. Only skips have one, by digest.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..data.sources import Row
from ..data.table import read_options
from ..inference.classifier import Classifier, Parts
from ..inference.scorer import Scorer
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..review.pool import Pool, read_pool, rows_by_digest
from ..review.suggestions import Ranking, Suggestion, by_doubt, suggestions
from ..review.topics import Topic, topics
from ..storage.files import atomic_file
from ..storage.reader import Source
from ..support.caching import LastValue
from ..support.errors import UsageError
from ..support.formats import JsonObject

SKIPS = "review_skips.txt"
_ENCODED_AT_ONCE = 256
# After an edit, so many of the most doubtful rows are ranked at once. All the rest follow in the background.
_FRONT = 300
_EDITS_BETWEEN_RANKINGS = 10


@dataclass
class _Preparation:
    """What one version of the weights has made of the inbox."""

    pool: Future[Pool] = field(default_factory=Future)
    encoded: int = 0
    ranking: Ranking = field(init=False)  # set before the pool is
    ordered_at: int = 0  # the memory's count of edits


class Inbox:
    def __init__(self, path: str, reading: JsonObject, folder: Path) -> None:
        self.name = Path(path).name
        self.table, self.rows = read_pool(path, read_options(reading, Source(folder).fields()))
        self.digests = [row.digest for row in self.rows]
        self._skips = folder / SKIPS
        self._preparation = LastValue[_Preparation]()
        self._topics = LastValue[list[Topic]]()
        self._lock = threading.Lock()
        self._ranking = threading.Lock()
        self._is_closed = False

    def pool(self, model: Classifier) -> Pool | None:
        """Return the encoded texts, or None while they are being encoded."""
        pool = self._prepared(model).pool
        return pool.result() if pool.done() else None

    def progress(self, model: Classifier) -> JsonObject:
        known = rows_by_digest(model.parts.store.memory)
        skipped = self._skipped()
        digests = [digest for digest, row in zip(self.digests, self.rows, strict=True) if row.text]
        return {
            "name": self.name,
            "rows": len(self.rows),
            "encoded": self._prepared(model).encoded,
            "blank": len(self.rows) - len(digests),
            "labelled": sum(digest in known for digest in digests),
            "skipped": sum(digest in skipped and digest not in known for digest in digests),
        }

    def next_rows(self, model: Classifier, pool: Pool, count: int) -> list[Suggestion]:
        prepared = self._prepared(model)
        skipped = self._skipped()
        scorer = model.parts.scorer()
        memory = scorer.memory
        rows = np.array([row for row in pool.open_rows(memory) if self.digests[row] not in skipped], int)
        if memory.edits - prepared.ordered_at >= _EDITS_BETWEEN_RANKINGS and self._ranking.acquire(blocking=False):
            threading.Thread(target=self._rank_again, args=(prepared, scorer, pool)).start()
        # An undo or a removal opens rows that the last ranking did not have.
        order, considered, bands = prepared.ranking
        front = np.concatenate([np.setdiff1d(rows, considered), order[np.isin(order, rows)][:_FRONT]])
        ranking = by_doubt(scorer, pool, front, bands if len(front) < len(rows) else None)
        return suggestions(scorer, pool, ranking.rows, count)

    def topics(self, memory: Memory, pool: Pool) -> list[Topic]:
        return self._topics.get(memory, lambda: topics(memory, pool))

    def chosen(self, numbers: Sequence[int]) -> list[Row]:
        for index, number in enumerate(numbers):
            if not (0 <= number < len(self.rows) and self.rows[number].text):
                raise UsageError(f"rows[{index}]: the inbox has no text in that row. GET /inbox shows rows.")
        return [self.rows[number] for number in numbers]

    def skip(self, numbers: Sequence[int]) -> None:
        """Note that rows are skipped. The caller holds the lock of the model's folder."""
        self._save_skips(self._skipped() | {row.digest for row in self.chosen(numbers)})

    def unskip(self, number: int | None) -> None:
        """Bring back one skipped row, or all."""
        self._save_skips(self._skipped().difference(self.digests if number is None else self.digests[number:][:1]))

    def close(self) -> None:
        self._is_closed = True

    def _skipped(self) -> set[str]:
        return set(self._skips.read_text("ascii", "replace").split()) if self._skips.exists() else set()

    def _save_skips(self, digests: set[str]) -> None:
        with atomic_file(self._skips) as file:
            file.write("".join(f"{digest}\n" for digest in sorted(digests)).encode())

    def _prepared(self, model: Classifier) -> _Preparation:
        def start() -> _Preparation:
            prepared = _Preparation()
            threading.Thread(target=self._prepare, args=(prepared, model.parts)).start()
            return prepared

        with self._lock:
            return self._preparation.get(model, start)

    def _prepare(self, prepared: _Preparation, parts: Parts) -> None:
        try:
            blocks = [parts.encoder.encode([], [])]
            for start in range(0, len(self.rows), _ENCODED_AT_ONCE):
                if self._is_closed:
                    return
                rows = self.rows[start : start + _ENCODED_AT_ONCE]
                blocks.append(parts.encoder.encode([row.text for row in rows], [row.text_pair for row in rows]))
                prepared.encoded += len(rows)
            pool = Pool(self.rows, Encoded.joined(blocks), self.digests)
            _rank(prepared, parts.scorer(), pool)
            prepared.pool.set_result(pool)
        except Exception as error:  # whoever asks for the pool reports it
            prepared.pool.set_exception(error)

    def _rank_again(self, prepared: _Preparation, scorer: Scorer, pool: Pool) -> None:
        try:
            _rank(prepared, scorer, pool)
        finally:
            self._ranking.release()


def _rank(prepared: _Preparation, scorer: Scorer, pool: Pool) -> None:
    memory = scorer.memory
    prepared.ranking = by_doubt(scorer, pool, pool.open_rows(memory))
    prepared.ordered_at = memory.edits
