"""Comparing the inbox and the collected traffic with the checks, so that no promise outlasts its traffic."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from fastapi import HTTPException

from ..encoding.tokens import encode_missing
from ..evaluation.estimate import counted_checks, wanted_precision, what_figures_are_about
from ..evaluation.restarts import Restart
from ..evaluation.traffic import Standing, Traffic, describe_withdrawal
from ..inference.scorer import Scorer
from ..loading import Model
from ..memory.draws import COLLECTED_INBOX, draw_name
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..storage.collected import Collected
from ..support import JsonObject, UsageError, logger, muted
from .figures import needs_measuring
from .reviewing.inbox import MOST_COUNTED, Inbox, Inboxes
from .served import ServedModel

Watched = Literal["inbox", "traffic"]
_NAMES: dict[Watched, str] = {"inbox": "the inbox", "traffic": "the collected traffic"}
_LOOK_SECONDS = 1.0
# A comparison is kept for this many times as long as it took, so that it leaves the cores to others.
_REST_FACTOR = 20
_MOST_REST_SECONDS = 60.0


class _Subject(NamedTuple):
    """What a standing is of. Where any of this changes, the texts must be compared again at once."""

    texts: object
    model: Model
    has_checks: bool
    restart_in_force: int
    has_threshold: bool
    wanted_precision: float | None

    @classmethod
    def of(cls, model: Model, texts: object) -> "_Subject":
        memory = model._parts.store.memory
        restart = Restart.latest(memory)
        in_force = restart.number if restart.is_measured else restart.number - 1
        return cls(texts, model, memory.is_measured_on_checks, in_force, memory.has_threshold, wanted_precision(memory))


class _Kept(NamedTuple):
    standing: Standing | None
    subject: _Subject
    memory: Memory  # another version of this, or other `members` of the texts, can wait until the rest is over
    members: object
    rests_until: float


class _LastKeys:
    """Encodes texts, most of which the last call has encoded already."""

    def __init__(self) -> None:
        self._kept: tuple[Model, Encoded] | None = None

    def encode(self, model: Model, texts: list[str], pairs: list[str | None]) -> Encoded:
        wanted = list(zip(texts, pairs, strict=True))
        known = self._kept[1] if self._kept and self._kept[0] is model else None
        encoded = encode_missing(known, wanted, model._parts.encoder.encode).of_texts(wanted)
        self._kept = (model, encoded)
        return encoded


class _Comparison:
    """The last standing of some texts, which is worked out again only as often as its cost allows."""

    def __init__(self) -> None:
        self.fault: str | None = None  # why the last one could not be worked out
        self._kept: _Kept | None = None
        self._keys_of_checks = _LastKeys()
        self._lock = threading.Lock()

    def last(self, model: Model, texts: object) -> Standing | None:
        """Return the standing without waiting, unless it is of other texts or other rules."""
        kept = self._kept
        return kept.standing if kept and kept.subject == _Subject.of(model, texts) else None

    def has_seen(self, texts: object) -> bool:
        return self._kept is not None and self._kept.subject.texts is texts

    def current(
        self, model: Model, texts: object, name: str, encode: Callable[[], Encoded], members: object = None
    ) -> Standing | None:
        """`name` is that of the draw which checks of these texts belong to."""
        with self._lock:
            subject = _Subject.of(model, texts)
            memory = model._parts.store.memory
            kept = self._kept
            if kept and kept.subject == subject:
                # New checks must not bring a promise back before its figures are theirs too.
                awaits_figures = bool(kept.standing and kept.standing["is_withdrawn"]) and needs_measuring(memory)
                is_current = kept.members == members and (kept.memory is memory or awaits_figures)
                if is_current or time.monotonic() < kept.rests_until:
                    return kept.standing
            started = time.monotonic()
            try:
                standing = self._compared(model, memory, encode(), name)
                self.fault = None
            except UsageError as error:
                standing = None
                self.fault = str(error)
            rest = min(_MOST_REST_SECONDS, _REST_FACTOR * (time.monotonic() - started))
            self._kept = _Kept(standing, subject, memory, members, time.monotonic() + rest)
            return standing

    def _compared(self, model: Model, memory: Memory, encoded: Encoded, name: str) -> Standing | None:
        scorer = Scorer(model._parts.readout, memory)
        if not len(scorer.memory):
            return None
        traffic = Traffic(scorer, model._parts.encoder.segmenter)
        traffic.add(encoded, scorer.predictions(encoded))
        standing = traffic.standing(partial(self._keys_of_checks.encode, model))
        if standing is None or not memory.is_measured_on_checks:
            return standing
        with muted():
            draws = {draw_name(memory.examples[row].origin) for row in counted_checks(memory)}
        # Where the checks are of these very texts, any difference is chance. Collected texts come and go.
        if draws == {name} and name != COLLECTED_INBOX:
            return {**standing, "is_withdrawn": False, "differences": []}
        # Each new check makes these texts more familiar, which alone is no reason to trust the older ones again.
        standing["is_withdrawn"] |= Restart.latest(memory).waits_for(name)
        return standing


class Watcher:
    def __init__(self, served: ServedModel, inboxes: Inboxes, collected: Collected | None) -> None:
        self.latest: dict[Watched, Standing | None] = {}  # for monitoring, which must not wait for a file
        self._served = served
        self._inboxes = inboxes
        self._collected = collected
        self._comparisons = {source: _Comparison() for source in _NAMES}
        self._keys_of_traffic = _LastKeys()
        self._has_traffic = collected is not None  # until a look shows that there is none

    async def run(self) -> None:
        """Keep `latest` up to date. The collected texts must be encoded first, which no request should wait for."""
        last_fault = None
        while True:
            try:
                if not self._served.is_empty:
                    await asyncio.to_thread(self._compare_traffic)
                    await asyncio.to_thread(self.standings)
                last_fault = None
            except Exception as error:  # whatever it is, a later change of the traffic must still be noticed
                if str(error) != last_fault:
                    logger.warning("The texts could not be compared with the checks. %s", error)
                last_fault = str(error)
            await asyncio.sleep(_LOOK_SECONDS)

    def standings(self) -> dict[Watched, Standing | None]:
        """Return how each source of texts stands. One that has not been compared yet has None."""
        found: dict[Watched, Standing | None] = {}
        with suppress(UsageError, OSError, HTTPException):  # an inbox that cannot be read is no traffic
            if self._inboxes.stamp() not in (None, COLLECTED_INBOX) and (inbox := self._inboxes.current()).place_of:
                found["inbox"] = None
                found["inbox"] = self._inbox_standing(inbox)
        if self._has_traffic:
            found["traffic"] = self._comparisons["traffic"].last(self._served.model, COLLECTED_INBOX)
        self.latest = found
        return found

    def status(self, memory: Memory) -> JsonObject:
        """Say whether the checks' promise stands, and what the figures are about."""
        standings = self.standings()
        withdrawn = {source: found for source, found in standings.items() if found and found["is_withdrawn"]}
        pending = next((source for source, found in standings.items() if found is None), None)
        promise = None
        about = what_figures_are_about(memory) if "estimate" in memory.report or memory.threshold else None
        if withdrawn:
            promise = "withdrawn"
            about = " ".join(describe_withdrawal(found, _NAMES[source]) for source, found in withdrawn.items())
        elif memory.is_measured_on_checks and pending:
            promise = "pending"
            reason = self._comparisons[pending].fault or "It is still being read."
            about = f"It is not known whether the checks can speak for {_NAMES[pending]}. {reason}"
        elif memory.is_measured_on_checks:
            promise = "holds"
        return {"promise": promise, "about": about, "standings": standings}

    def restart_for(self, inbox: Inbox) -> int:
        """Return the number of the restart that a new check of this inbox belongs to, or 0 for none."""
        model = self._served.model
        if inbox.id == COLLECTED_INBOX:
            standing = self._comparisons["traffic"].last(model, COLLECTED_INBOX)
        elif self._comparisons["inbox"].has_seen(inbox):  # an answer waits only for an inbox's first comparison
            standing = self._comparisons["inbox"].last(model, inbox)
        else:
            standing = self._inbox_standing(inbox)
        is_withdrawn = standing is not None and standing["is_withdrawn"]
        return Restart.latest(model._parts.store.memory).number_for(inbox.id, inbox.place_of, is_withdrawn)

    def _inbox_standing(self, inbox: Inbox) -> Standing | None:
        model = self._served.model
        if (pool := inbox.pool(model)) is None:
            return None

        def sample() -> Encoded:
            return pool.encoded.take([drawn.place for drawn in inbox.draw[:MOST_COUNTED]])

        return self._comparisons["inbox"].current(model, inbox, inbox.id, sample)

    def _compare_traffic(self) -> None:
        """Ask the model as it is now, since the day's counts may be from before a new threshold."""
        kept = []
        with suppress(UsageError):  # the collector has it in the log
            kept = self._collected.latest_sample() if self._collected else []
        self._has_traffic = bool(kept)
        if kept:
            model = self._served.model
            texts = [one.text for one in kept]
            encode = partial(self._keys_of_traffic.encode, model, texts, [one.text_pair for one in kept])
            ids = [one.id for one in kept]
            self._comparisons["traffic"].current(model, COLLECTED_INBOX, COLLECTED_INBOX, encode, ids)
