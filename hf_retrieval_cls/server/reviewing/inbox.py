"""The texts that the page reviews: where they come from, their ranking by doubt, and the random order of checks.

A row is done when the memory has its text, so progress needs no record of its own.
"""

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from fastapi import HTTPException

from ...data.columns import Column
from ...data.sources import Row, collected_table
from ...data.table import Table, read_options
from ...data.uploads import (
    UploadedInbox,
    added_columns,
    inbox_id,
    is_erased,
    stamp_of,
    uploaded_inbox,
    without_positions,
)
from ...encoding.tokens import encode_missing
from ...evaluation.counts import Count
from ...inference.classifier import Classifier
from ...inference.scorer import Scorer
from ...memory.draws import COLLECTED_INBOX
from ...memory.inputs import Fields
from ...memory.memory import Memory
from ...memory.rows import Encoded
from ...memory.timeline import EditConflict
from ...review.pool import Pool, read_pool, rows_by_digest
from ...review.suggestions import Ranking, by_doubt, suggestions
from ...review.topics import Topic
from ...storage.collected import Collected, State
from ...support import JsonObject, UsageError
from ..notes import notes_for_the_page
from ..served import ServedModel, SharedValue

REPLACED = "Nothing was saved, since the inbox has been replaced and no longer has the text that you saw."
# Figures on an inbox are of a random sample of at most so many texts.
MOST_COUNTED = 2000
# After an edit, so many of the most doubtful rows are ranked at once. All the rest follow in the background.
_FRONT = 100
_EDITS_BETWEEN_RANKINGS = 10
# A ranking of all rows waits this many times as long as the last one took, so that it leaves the cores to others.
_REST_FACTOR = 4
# So many more suggestions are kept, for this many times as long as they took. A quick reviewer then gets those.
_KEPT_AHEAD = 8
_NEXT_FACTOR = 10
_JOINING_SECONDS = 60
# The keys of the last inbox that each model has encoded. The next often has the same texts, and some more or fewer.
_LAST_KEYS: WeakKeyDictionary[Classifier, Encoded] = WeakKeyDictionary()


class Drawn(NamedTuple):
    """A row's place in the random order. A text that the inbox has several times is drawn as often."""

    key: str
    place: int
    copy: int  # how many times its text has come before


@dataclass
class _Preparation:
    """What one version of the weights has made of the inbox."""

    model: Classifier
    pool: Future[Pool] = field(default_factory=Future)
    encoded: int = 0
    ranking: Ranking | None = None  # None while the memory is empty
    ranked_at: int = 0  # the memory's count of edits
    rests_until: float = 0.0
    next: list[int] = field(default_factory=list)  # the rows that were last suggested
    next_lasts_until: float = 0.0


class _Dropped(Exception):
    """Nobody waits for this encoding any more."""


class Inbox:
    def __init__(self, name: str, table: Table, rows: list[Row], numbers: Sequence[int] | None = None) -> None:
        """`numbers` are what the routes call the rows, and by default their places."""
        self.name = name
        self.table = table
        self.rows = rows
        self.numbers = range(len(rows)) if numbers is None else numbers
        self.places = {number: place for place, number in enumerate(self.numbers)}
        self.digests = [row.digest for row in rows]
        self.place_of = {digest: place for place, digest in reversed(list(enumerate(self.digests))) if rows[place].text}
        self.added_columns = added_columns(table.columns)
        self.copies = Counter(self.digests)
        self.id = inbox_id(self.digests)
        self.sample: Collection[int] = self.numbers  # the rows that stand for the traffic
        self.other_columns: list[Column] = []  # those that the model does not read
        self.has_id_column = False
        self.topics = SharedValue[list[Topic]]()
        self.counts = SharedValue[list[Count]]()
        self._preparation: _Preparation | None = None
        self._lock = threading.Lock()
        self._ranking = threading.Lock()
        self._is_closed = False
        self._lacks: frozenset[str] = frozenset()  # the marks that `without` has found in no row

    @classmethod
    def of_file(cls, path: str, reading: JsonObject, fields: Fields | None, name: str | None = None) -> "Inbox":
        table, columns, rows = read_pool(path, read_options(reading, fields))
        inbox = cls(name or Path(path).name, table, rows)
        inbox.other_columns = [column for column in columns.others if column.position not in inbox.added_columns]
        inbox.has_id_column = columns.id is not None
        return inbox

    @classmethod
    def of_collected(cls, collected: Collected) -> "Inbox":
        """Take the texts that a server has collected so far. Each keeps its number, in every worker."""
        kept = collected.texts("sample", "abstained")
        table = collected_table("The collected texts", kept)
        rows = [
            Row(number, one.text, one.text_pair, (), None, cells)
            for one, (number, cells) in zip(kept, table.rows, strict=True)
        ]
        inbox = cls(table.name, table, rows, [one.id for one in kept])
        inbox.id = COLLECTED_INBOX  # it grows, and stays one inbox
        inbox.sample = {one.id for one in collected.latest_sample()}
        return inbox

    def without(self, marks: frozenset[str]) -> "Inbox":
        """Return the same inbox, in which the rows of erased texts are blank."""
        if marks == self._lacks:
            return self
        rows = [
            Row(row.number, "", None, (), None) if row.text and is_erased(row, digest, marks) else row
            for row, digest in zip(self.rows, self.digests, strict=True)
        ]
        if rows == self.rows:
            self._lacks = marks
            return self
        inbox = Inbox(self.name, self.table, rows)
        inbox.id = self.id
        inbox.other_columns = self.other_columns
        inbox.has_id_column = self.has_id_column
        self.close()
        return inbox

    @cached_property
    def draw(self) -> list[Drawn]:
        """The sample in a random order that every worker agrees on. Any start of it is a random sample too."""

        def lot(place: int) -> bytes:
            return hashlib.blake2b(f"{self.id} {self.numbers[place]}".encode(), digest_size=8).digest()

        places = [place for place, row in enumerate(self.rows) if row.text and self.numbers[place] in self.sample]
        copies: Counter[str] = Counter()
        drawn = []
        for place in sorted(places, key=lot):
            digest = self.digests[place]
            drawn.append(Drawn(f"{digest}:{self.id}:{copies[digest]}", place, copies[digest]))
            copies[digest] += 1
        return drawn

    @cached_property
    def drawn_by_key(self) -> dict[str, Drawn]:
        return {drawn.key: drawn for drawn in self.draw}

    @cached_property
    def drawn_copies(self) -> Counter[str | None]:
        return Counter(self.digests[drawn.place] for drawn in self.draw)

    def own_cells(self) -> list[list[object]]:
        """Return each row's cells, without those that we have added."""
        return [without_positions(row.cells, self.added_columns) for row in self.rows]

    def pool(self, model: Classifier) -> Pool | None:
        """Return the encoded texts, or None while they are being encoded. A failure is raised once."""
        prepared = self._prepared(model)
        if not prepared.pool.done():
            return None
        if prepared.pool.exception():
            self._preparation = None
        return prepared.pool.result()

    def progress(self, model: Classifier, skipped: Collection[str]) -> JsonObject:
        known = rows_by_digest(model._parts.store.memory)
        digests = [digest for digest, row in zip(self.digests, self.rows, strict=True) if row.text]
        passed = {key.partition(":")[0] for key in skipped}.difference(known)
        return {
            "name": self.name,
            "id": self.id,
            "rows": len(self.rows),
            "is_ready": self.pool(model) is not None,
            "encoded": self._prepared(model).encoded,
            "blank": len(self.rows) - len(digests),
            "labelled": sum(map(known.__contains__, digests)),
            "skipped": sum(map(passed.__contains__, digests)),
        }

    def open_places(self, memory: Memory, without: Collection[str]) -> np.ndarray:
        """Return the rows whose texts are no examples yet, and have none of these digests."""
        closed = {*rows_by_digest(memory), *without}
        return np.flatnonzero([digest in self.place_of and digest not in closed for digest in self.digests])

    def most_doubtful(
        self, model: Classifier, pool: Pool, count: int, without: Collection[str], after: Sequence[int] = ()
    ) -> list[int]:
        """Suggest rows, by their places. None is a near-copy of those that it comes `after`, which a person holds."""
        prepared = self._prepared(model)
        scorer = model._parts.scorer()
        memory = scorer.memory
        known = rows_by_digest(memory)
        left = [place for place in prepared.next if self.digests[place] not in known]
        left = [place for place in left if self.digests[place] not in without]
        started = time.monotonic()
        if len(left) >= count and started < prepared.next_lasts_until:
            return left[:count]

        rows = self.open_places(memory, without)
        ranking = prepared.ranking or _rank(prepared, scorer, pool)
        is_due = memory.edits - prepared.ranked_at >= _EDITS_BETWEEN_RANKINGS
        if is_due and started > prepared.rests_until and self._ranking.acquire(blocking=False):
            threading.Thread(target=self._rank_again, args=(prepared, scorer, pool), daemon=True).start()
        # An undo or a removal opens rows that the last ranking did not have.
        order, considered, bands = ranking
        front = np.concatenate([np.setdiff1d(rows, considered), order[np.isin(order, rows)][: max(_FRONT, 3 * count)]])
        ranked = by_doubt(scorer, pool, front, bands if len(front) < len(rows) else None).rows
        wanted = len(after) + count + _KEPT_AHEAD
        found = suggestions(scorer, pool, np.concatenate([np.array(after, int), ranked]), wanted)
        held = {self.digests[place] for place in after}
        prepared.next = [one["row"] for one in found if self.digests[one["row"]] not in held]
        prepared.next_lasts_until = time.monotonic() + _NEXT_FACTOR * (time.monotonic() - started)
        return prepared.next[:count]

    def chosen(self, numbers: Sequence[int], digests: Sequence[str] | None) -> list[int]:
        """Return the places of these rows, which must have the texts that the person saw, if `digests` name those."""
        if digests is not None:
            if len(digests) != len(numbers):
                raise UsageError(f"There are {len(digests)} digests for {len(numbers)} rows. Give one each.")
            present = [self.digests[self.places[number]] if number in self.places else None for number in numbers]
            if present != list(digests):
                raise EditConflict(REPLACED)
        for index, number in enumerate(numbers):
            if not (number in self.places and self.rows[self.places[number]].text):
                raise UsageError(f"rows[{index}]: the inbox has no text in the row {number}. Give one that it lists.")
        return [self.places[number] for number in numbers]

    def close(self) -> None:
        self._is_closed = True

    def _prepared(self, model: Classifier) -> _Preparation:
        with self._lock:
            if self._preparation is None or self._preparation.model is not model:
                self._preparation = _Preparation(model)
                threading.Thread(target=self._prepare, args=(self._preparation,)).start()
            return self._preparation

    def _prepare(self, prepared: _Preparation) -> None:
        model = prepared.model
        parts = model._parts

        def advance(count: int) -> None:
            if self._is_closed or self._preparation is not prepared:
                raise _Dropped
            prepared.encoded += count

        try:
            wanted = [(row.text, row.text_pair) for row in self.rows]
            encode = partial(parts.encoder.encode, advance=advance)
            encoded = encode_missing(_LAST_KEYS.get(model), wanted, encode).of_texts(wanted)
            _LAST_KEYS[model] = encoded
            pool = Pool(self.rows, encoded, self.digests)
            prepared.encoded = len(self.rows)
            if len((scorer := parts.scorer()).memory):
                _rank(prepared, scorer, pool)
            prepared.pool.set_result(pool)
        except _Dropped:
            return
        except Exception as error:  # whoever asks for the pool reports it
            prepared.pool.set_exception(error)

    def _rank_again(self, prepared: _Preparation, scorer: Scorer, pool: Pool) -> None:
        try:
            _rank(prepared, scorer, pool)
        finally:
            self._ranking.release()


def _rank(prepared: _Preparation, scorer: Scorer, pool: Pool) -> Ranking:
    started = time.monotonic()
    ranking = prepared.ranking = by_doubt(scorer, pool, pool.open_rows(scorer.memory))
    prepared.ranked_at = scorer.memory.edits
    prepared.rests_until = time.monotonic() + _REST_FACTOR * (time.monotonic() - started)
    return ranking


class Inboxes:
    """Says which inbox is in force: an upload, the file that the server was started with, or the collected texts."""

    def __init__(self, served: ServedModel, of_file: Inbox | None, collected: Collected | None) -> None:
        self.of_file = of_file
        self._served = served
        self._collected = collected
        self._lock = threading.Lock()  # an edit takes it under the folder's lock, so its holder must not wait for that
        self._uploaded: tuple[UploadedInbox, Inbox] | None = None
        self._read_for: str | None = None  # the model whose columns the upload was read by
        self._of_collected: Inbox | None = None
        self._state = State(None, (0, ""))
        self._read_at = 0.0

    def upload(self) -> UploadedInbox | None:
        """Return the upload that is in force. A server that is started with another --inbox than before means that."""
        upload = uploaded_inbox(self._served.desk)
        if upload is None or (self.of_file and self.of_file.id != upload["instead_of"]):
            return None
        return upload if Path(self._served.name, upload["file"]).is_file() else None

    def stamp(self) -> str | None:
        """Return what names the inbox in force without reading it, or None if there is none."""
        if upload := self.upload():
            return stamp_of(upload)
        if self.of_file:
            return self.of_file.id
        return COLLECTED_INBOX if self._collected else None

    def current(self, holding: Sequence[int] = ()) -> Inbox:
        with self._lock:
            upload = self.upload()
            origin = None if self._served.is_empty else self._served.model.provenance.origin
            if self._uploaded and (self._uploaded[0], self._read_for) != (upload, origin):
                self._uploaded[1].close()
                self._uploaded = None
            self._read_for = origin
            if upload:
                inbox = self._uploaded[1] if self._uploaded else self._read(upload)
                self._uploaded = (upload, inbox.without(self._served.purged))
                return self._uploaded[1]
            if self.of_file:
                self.of_file = self.of_file.without(self._served.purged)
                return self.of_file
            if self._collected:
                return self._caught_up(self._collected, holding)
        raise HTTPException(404, "There is no inbox. Upload one first.")

    def start_encoding(self, model: Classifier) -> None:
        """Get a file's texts ready before anyone asks. A file that cannot be read must not keep a server down."""
        with suppress(UsageError):
            if self.of_file or self.upload():
                self.current().pool(model)

    def close(self) -> None:
        for inbox in (self.of_file, self._of_collected, self._uploaded[1] if self._uploaded else None):
            if inbox:
                inbox.close()

    def _read(self, upload: UploadedInbox) -> Inbox:
        path = str(Path(self._served.name, upload["file"]))
        with notes_for_the_page({path: upload["name"]}):  # whoever uploaded it has seen them
            inbox = Inbox.of_file(path, upload["reading"], self._served.fields, upload["name"])
        inbox.id = upload.get("id", inbox.id)
        inbox.table.separator = inbox.table.separator or upload.get("separator")
        return inbox

    def _caught_up(self, collected: Collected, holding: Sequence[int]) -> Inbox:
        """New texts join once a minute, or at once if `holding` names one. An erased text leaves at once."""
        inbox = self._of_collected
        state = collected.state()
        is_due = time.monotonic() - self._read_at > _JOINING_SECONDS
        needs_more = inbox is None or not inbox.rows or is_due or not inbox.places.keys() >= set(holding)
        has_more = state.newest_id != self._state.newest_id
        if inbox is None or state.erasures != self._state.erasures or (needs_more and has_more):
            inbox = self._of_collected = Inbox.of_collected(collected)
            self._state = state
            self._read_at = time.monotonic()
        return inbox
