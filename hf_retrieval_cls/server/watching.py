"""Comparing the inbox and the collected traffic with the checks, so that no promise outlasts its traffic."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from fastapi import HTTPException

from ..encoding.tokens import encode_missing
from ..evaluation.drift import Restart
from ..evaluation.estimate import counted_checks, wanted_precision, what_figures_are_about
from ..evaluation.traffic import Standing, Traffic, describe_withdrawal
from ..inference.scorer import Scorer
from ..loading import Model
from ..memory.draws import draw_name
from ..memory.inputs import text_digest
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..storage.collected import Collected
from ..support import JsonObject, UsageError, muted
from .figures import needs_measuring
from .reviewing.inbox import COLLECTED_INBOX, MOST_COUNTED, Inbox, Inboxes
from .served import ServedModel

Source = Literal["inbox", "traffic"]
_NAMES: dict[Source, str] = {"inbox": "the inbox", "traffic": "the collected traffic"}
_MOST_COLLECTED = 1000
_LOOK_SECONDS = 1.0
# A comparison is kept for this many times as long as it took, so that it leaves the cores to others.
_REST_FACTOR = 20
_MOST_REST_SECONDS = 60.0


class _Kept(NamedTuple):
    standing: Standing | None
    subject: tuple  # the texts, and the rules that they are routed by. Another calls for a new comparison at once.
    memory: Memory  # another version of this, or other `members` of the texts, can wait until the rest is over
    members: object
    rests_until: float


class _Comparison:
    """The last standing of some texts, which is worked out again only as often as its cost allows."""

    def __init__(self) -> None:
        self._kept: _Kept | None = None
        self._lock = threading.Lock()

    def last(self, model: Model, texts: object) -> Standing | None:
        """Return the standing without waiting, unless it is of other texts or other rules."""
        kept = self._kept
        return kept.standing if kept and kept.subject == _subject(model, texts) else None

    def has_seen(self, texts: object) -> bool:
        return self._kept is not None and self._kept.subject[0] is texts

    def current(
        self, model: Model, texts: object, compare: Callable[[Scorer], Standing | None], members: object = None
    ) -> Standing | None:
        with self._lock:
            subject = _subject(model, texts)
            memory = model._parts.store.memory
            kept = self._kept
            if kept and kept.subject == subject:
                # New checks must not bring a promise back before its figures are theirs too.
                awaits_figures = bool(kept.standing and kept.standing["is_withdrawn"]) and needs_measuring(memory)
                is_current = kept.members == members and (kept.memory is memory or awaits_figures)
                if is_current or time.monotonic() < kept.rests_until:
                    return kept.standing
            started = time.monotonic()
            scorer = Scorer(model._parts.readout, memory)
            standing = compare(scorer) if len(scorer.memory) else None
            rest = min(_MOST_REST_SECONDS, _REST_FACTOR * (time.monotonic() - started))
            self._kept = _Kept(standing, subject, memory, members, time.monotonic() + rest)
            return standing


def _subject(model: Model, texts: object) -> tuple:
    memory = model._parts.store.memory
    restart = Restart.latest(memory)
    checks_in_force = (memory.is_measured_on_checks, restart.number - (not restart.is_measured))
    return texts, model, checks_in_force, memory.has_threshold, wanted_precision(memory)


class Watcher:
    def __init__(self, served: ServedModel, inboxes: Inboxes, collected: Collected | None) -> None:
        self.latest: dict[Source, Standing | None] = {}  # for monitoring, which must not wait for a file
        self._served = served
        self._inboxes = inboxes
        self._collected = collected
        self._of_inbox = _Comparison()
        self._of_traffic = _Comparison()
        self._traffic: Standing | None = None
        self._keys: tuple[Model, Encoded] | None = None  # of the collected texts that were last compared

    async def run(self) -> None:
        """Keep `latest` up to date. The collected texts must be encoded first, which no request should wait for."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._served.is_empty:
                continue
            if self._collected:
                with suppress(UsageError):  # the collector has it in the log
                    await asyncio.to_thread(self._compare_traffic, self._collected, self._served.model)
            await asyncio.to_thread(self.standings)

    def standings(self) -> dict[Source, Standing | None]:
        """Return how each source of texts stands. An inbox that is still being read has None."""
        found: dict[Source, Standing | None] = {}
        with suppress(UsageError, OSError, HTTPException):  # an inbox that cannot be read is no traffic
            if self._inboxes.stamp() not in (None, COLLECTED_INBOX) and (inbox := self._inboxes.current()).place_of:
                found["inbox"] = self._inbox_standing(inbox)
        if self._traffic:
            found["traffic"] = self._traffic
        self.latest = found
        return found

    def status(self, memory: Memory) -> JsonObject:
        """Say whether the checks' promise stands, and what the figures are about."""
        standings = self.standings()
        withdrawn = {source: found for source, found in standings.items() if found and found["is_withdrawn"]}
        promise = None
        about = what_figures_are_about(memory) if "estimate" in memory.report or memory.threshold else None
        if withdrawn:
            promise = "withdrawn"
            about = " ".join(describe_withdrawal(found, _NAMES[source]) for source, found in withdrawn.items())
        elif memory.is_measured_on_checks and None in standings.values():
            promise = "pending"
            about = "The inbox is still being read, so it is not known whether the checks can speak for it."
        elif memory.is_measured_on_checks:
            promise = "holds"
        return {"promise": promise, "about": about, "standings": standings}

    def restart_for(self, inbox: Inbox) -> int:
        """Return the number of the restart that a new check of this inbox belongs to, or 0 for none."""
        model = self._served.model
        if inbox.id == COLLECTED_INBOX:
            standing = self._of_traffic.last(model, COLLECTED_INBOX)
        elif self._of_inbox.has_seen(inbox):  # an answer waits only for an inbox's first comparison
            standing = self._of_inbox.last(model, inbox)
        else:
            standing = self._inbox_standing(inbox)
        is_withdrawn = standing is not None and standing["is_withdrawn"]
        return Restart.latest(model._parts.store.memory).number_for(inbox.id, is_withdrawn)

    def _inbox_standing(self, inbox: Inbox) -> Standing | None:
        model = self._served.model
        if (pool := inbox.pool(model)) is None:
            return None

        def compare(scorer: Scorer) -> Standing | None:
            places = [drawn.place for drawn in inbox.draw[:MOST_COUNTED]]
            standing = _standing(
                model, scorer, [inbox.digests[place] for place in places], pool.encoded.take(places), inbox.id
            )
            with muted():
                draws = {draw_name(scorer.memory.examples[row].origin) for row in counted_checks(scorer.memory)}
            if standing and draws == {inbox.id}:  # the checks are its own, so any difference is chance
                return {**standing, "is_withdrawn": False, "differences": []}
            return standing

        return self._of_inbox.current(model, inbox, compare)

    def _compare_traffic(self, collected: Collected, model: Model) -> None:
        """Ask the model as it is now, since the day's counts may be from before a new threshold."""
        memory = model._parts.store.memory
        since = memory.report.get("estimate", {}).get("newest_check")
        texts = collected.latest_sample(since, _MOST_COLLECTED) if since else []

        def compare(scorer: Scorer) -> Standing | None:
            wanted = [(one.text, one.text_pair) for one in texts]
            known = self._keys[1] if self._keys and self._keys[0] is model else None
            self._keys = (model, encode_missing(known, wanted, model._parts.encoder.encode).of_texts(wanted))
            return _standing(model, scorer, [text_digest(*both) for both in wanted], self._keys[1], COLLECTED_INBOX)

        ids = [one.id for one in texts]
        self._traffic = self._of_traffic.current(model, COLLECTED_INBOX, compare, ids) if texts else None


def _standing(model: Model, scorer: Scorer, digests: Sequence[str], encoded: Encoded, name: str) -> Standing | None:
    traffic = Traffic(scorer, model._parts.encoder.segmenter)
    traffic.add(digests, scorer.predictions(encoded))
    standing = traffic.standing()
    # Each new check makes these texts more familiar, which alone is no reason to trust the older ones again.
    restart = Restart.latest(scorer.memory)
    if standing and scorer.memory.is_measured_on_checks and not restart.is_measured and restart.name == name:
        standing["is_withdrawn"] = True
    return standing
