"""The texts that the page reviews.

A row is done when the memory has its text, so progress needs no record of its own. Only skips have one, by digest.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from fastapi import HTTPException

from ..data.sources import Row, collected_table
from ..data.table import Table, read_options
from ..inference.classifier import Classifier
from ..inference.scorer import Scorer
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..review.pool import Pool, read_pool, rows_by_digest
from ..review.suggestions import Ranking, Suggestion, by_doubt, suggestions
from ..review.topics import Topic, topics
from ..storage.collected import Collected, State
from ..storage.files import atomic_file
from ..storage.reader import Source
from ..support.caching import LastValue
from ..support.errors import UsageError
from ..support.formats import JsonObject
from ..tokens.segmenter import encode_missing

SKIPS = "review_skips.txt"
_ENCODED_AT_ONCE = 256
# After an edit, so many of the most doubtful rows are ranked at once. All the rest follow in the background.
_FRONT = 300
_EDITS_BETWEEN_RANKINGS = 10
_JOINING_SECONDS = 60


@dataclass
class _Preparation:
    """What one version of the weights has made of the inbox."""

    pool: Future[Pool] = field(default_factory=Future)
    encoded: int = 0
    ranking: Ranking = field(init=False)  # set before the pool is
    ordered_at: int = 0  # the memory's count of edits


class Inbox:
    def __init__(self, name: str, table: Table, rows: list[Row], numbers: Sequence[int], folder: Path) -> None:
        """`numbers` are what the routes call the rows."""
        self.name = name
        self.table = table
        self.rows = rows
        self.places = {number: place for place, number in enumerate(numbers)}
        self.numbers = numbers
        self.known_keys: tuple[Classifier, Encoded] | None = None  # the last that a model made, for a later inbox
        self.digests = [row.digest for row in self.rows]
        self._skips = folder / SKIPS
        self._preparation = LastValue[_Preparation]()
        self._topics = LastValue[list[Topic]]()
        self._lock = threading.Lock()
        self._ranking = threading.Lock()
        self._is_closed = False

    @classmethod
    def of_file(cls, path: str, reading: JsonObject, folder: Path) -> "Inbox":
        table, rows = read_pool(path, read_options(reading, Source(folder).fields()))
        return cls(Path(path).name, table, rows, range(len(rows)), folder)

    @classmethod
    def of_collected(cls, collected: Collected, earlier: "Inbox | None") -> "Inbox":
        """Take the texts that a server has collected so far. Each keeps its number, in every worker."""
        kept = collected.texts("sample", "abstained")
        table = collected_table("The collected texts", kept)
        rows = [
            Row(number, one.text, one.text_pair, (), None, cells)
            for one, (number, cells) in zip(kept, table.rows, strict=True)
        ]
        inbox = cls(table.name, table, rows, [one.id for one in kept], collected.path.parent)
        inbox.known_keys = earlier.known_keys if earlier else None
        return inbox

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
        return [{**one, "row": self.numbers[one["row"]]} for one in suggestions(scorer, pool, ranking.rows, count)]

    def topics(self, memory: Memory, pool: Pool) -> list[Topic]:
        return self._topics.get(memory, lambda: topics(memory, pool))

    def chosen(self, numbers: Sequence[int]) -> list[Row]:
        for index, number in enumerate(numbers):
            if not (number in self.places and self.rows[self.places[number]].text):
                raise UsageError(f"rows[{index}]: the inbox has no text in that row. GET /inbox shows rows.")
        return [self.rows[self.places[number]] for number in numbers]

    def skip(self, numbers: Sequence[int]) -> None:
        """Note that rows are skipped. The caller holds the lock of the model's folder."""
        self._save_skips(self._skipped() | {row.digest for row in self.chosen(numbers)})

    def unskip(self, number: int | None) -> None:
        """Bring back one skipped row, or all."""
        places = [place for own, place in self.places.items() if number in (None, own)]
        self._save_skips(self._skipped().difference(self.digests[place] for place in places))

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
            threading.Thread(target=self._prepare, args=(prepared, model)).start()
            return prepared

        with self._lock:
            return self._preparation.get(model, start)

    def _prepare(self, prepared: _Preparation, model: Classifier) -> None:
        parts = model.parts

        def encode(texts: list[str], pairs: list[str | None]) -> Encoded:
            blocks = [parts.encoder.encode([], [])]
            for start in range(0, len(texts), _ENCODED_AT_ONCE):
                if self._is_closed:
                    raise CancelledError
                block = slice(start, start + _ENCODED_AT_ONCE)
                blocks.append(parts.encoder.encode(texts[block], pairs[block]))
                prepared.encoded += len(blocks[-1])
            return Encoded.joined(blocks)

        try:
            known = self.known_keys[1] if self.known_keys and self.known_keys[0] is model else None
            wanted = [(row.text, row.text_pair) for row in self.rows]
            pool = Pool(self.rows, encode_missing(known, wanted, encode).of_texts(wanted), self.digests)
            self.known_keys = (model, pool.encoded)
            prepared.encoded = len(self.rows)
            _rank(prepared, parts.scorer(), pool)
            prepared.pool.set_result(pool)
        except Exception as error:  # whoever asks for the pool reports it
            prepared.pool.set_exception(error)

    def _rank_again(self, prepared: _Preparation, scorer: Scorer, pool: Pool) -> None:
        try:
            _rank(prepared, scorer, pool)
        finally:
            self._ranking.release()


class Inboxes:
    """The inbox of the moment: a file that never changes, or else the collected texts, which do."""

    def __init__(self, of_file: Inbox | None, collected: Collected | None) -> None:
        self.exist = of_file is not None or collected is not None
        self._inbox = of_file
        self._collected = None if of_file else collected
        self._lock = threading.Lock()
        self._state = State(None, (0, ""))
        self._read_at = 0.0

    def current(self, holding: Sequence[int] = ()) -> Inbox:
        if self._collected is not None:
            self._catch_up(self._collected, holding)
        if self._inbox is None:
            raise HTTPException(404, "This server has no inbox. Start it with --inbox FILE, or with --collect.")
        return self._inbox

    def _catch_up(self, collected: Collected, holding: Sequence[int]) -> None:
        """New texts join once a minute, or at once if `holding` names one. An erased text leaves at once."""
        with self._lock:
            inbox = self._inbox
            state = collected.state()
            is_due = time.monotonic() - self._read_at > _JOINING_SECONDS
            needs_more = inbox is None or not inbox.rows or is_due or not inbox.places.keys() >= set(holding)
            has_more = state.newest_id != self._state.newest_id
            if inbox is None or state.erasures != self._state.erasures or (needs_more and has_more):
                self._inbox = Inbox.of_collected(collected, inbox)
                self._state = state
                self._read_at = time.monotonic()

    def close(self) -> None:
        if self._inbox:
            self._inbox.close()


def _rank(prepared: _Preparation, scorer: Scorer, pool: Pool) -> None:
    memory = scorer.memory
    prepared.ranking = by_doubt(scorer, pool, pool.open_rows(memory))
    prepared.ordered_at = memory.edits
