"""Comparing the inbox and the collected traffic with the checks, so that no promise outlasts its traffic."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from fastapi import HTTPException

from ..encoding.tokens import encode_missing
from ..evaluation.drift import unfinished_starts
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
    texts: object  # other texts or other rules call for a new comparison at once
    rules: object
    members: object  # other members of those texts, or another memory, once the rest is over
    memory: Memory
    rests_until: float
    standing: Standing | None


class _Comparison:
    """The last standing of some texts."""

    def __init__(self) -> None:
        self.kept: _Kept | None = None
        self._lock = threading.Lock()

    def get(self, model: Model, texts: object, members: object, compare: Callable[[Scorer], Standing | None]) -> _Kept:
        with self._lock:
            scorer = model._parts.scorer()
            memory = model._parts.store.memory
            rules = (model, memory.is_measured_on_checks, memory.has_threshold, wanted_precision(memory), memory.labels)
            kept = self.kept
            if kept and (kept.texts, kept.rules) == (texts, rules):
                # New checks must not bring a promise back before its figures are theirs too.
                awaits_figures = needs_measuring(memory) and bool(kept.standing and kept.standing["is_withdrawn"])
                is_current = kept.members == members and (kept.memory is memory or awaits_figures)
                if is_current or time.monotonic() < kept.rests_until:
                    return kept
            started = time.monotonic()
            standing = compare(scorer) if len(scorer.memory) else None
            rest = min(_MOST_REST_SECONDS, _REST_FACTOR * (time.monotonic() - started))
            self.kept = _Kept(texts, rules, members, memory, time.monotonic() + rest, standing)
            return self.kept


class Watcher:
    def __init__(self, served: ServedModel, inboxes: Inboxes, collected: Collected | None) -> None:
        self.latest: dict[Source, Standing | None] = {}  # for monitoring, which must not wait for a file
        self._served = served
        self._inboxes = inboxes
        self._collected = collected
        self._of_inbox = _Comparison()
        self._of_traffic = _Comparison()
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
        if (kept := self._of_traffic.kept) and kept.standing:
            found["traffic"] = kept.standing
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

    def differs_after(self, inbox: Inbox) -> str | None:
        """Return the day of the newest check if this inbox is of other traffic, so that its checks start afresh."""
        memory = self._served.model._parts.store.memory
        if day := unfinished_starts(memory, inbox.id)[0]:
            return day
        kept = (self._of_traffic if inbox.id == COLLECTED_INBOX else self._of_inbox).kept
        standing = kept.standing if kept else None
        if inbox.id != COLLECTED_INBOX and not (kept and kept.texts is inbox):
            standing = self._inbox_standing(inbox)
        is_withdrawn = standing is not None and standing["is_withdrawn"]
        return memory.report.get("estimate", {}).get("newest_check") if is_withdrawn else None

    def _inbox_standing(self, inbox: Inbox) -> Standing | None:
        model = self._served.model
        if (pool := inbox.pool(model)) is None:
            return None

        def compare(scorer: Scorer) -> Standing | None:
            places = [drawn.place for drawn in inbox.draw[:MOST_COUNTED]]
            standing = _standing(
                scorer, [inbox.digests[place] for place in places], pool.encoded.take(places), inbox.id
            )
            with muted():
                draws = {draw_name(scorer.memory.examples[row].origin) for row in counted_checks(scorer.memory)}
            if standing and draws == {inbox.id}:  # the checks are its own, so any difference is chance
                return {**standing, "is_withdrawn": False, "differences": []}
            return standing

        return self._of_inbox.get(model, inbox, None, compare).standing

    def _compare_traffic(self, collected: Collected, model: Model) -> None:
        """Ask the model as it is now, since the day's counts may be from before a new threshold."""
        memory = model._parts.store.memory
        since = memory.report.get("estimate", {}).get("newest_check")
        if since is None:
            self._of_traffic.kept = None
            return
        texts = collected.latest_sample(since, _MOST_COLLECTED)

        def compare(scorer: Scorer) -> Standing | None:
            if not texts:
                return None
            wanted = [(one.text, one.text_pair) for one in texts]
            known = self._keys[1] if self._keys and self._keys[0] is model else None
            self._keys = (model, encode_missing(known, wanted, model._parts.encoder.encode).of_texts(wanted))
            return _standing(scorer, [text_digest(*both) for both in wanted], self._keys[1], COLLECTED_INBOX)

        self._of_traffic.get(model, bool(texts), [one.id for one in texts], compare)


def _standing(scorer: Scorer, digests: Sequence[str], encoded: Encoded, name: str) -> Standing | None:
    traffic = Traffic(scorer)
    traffic.add(digests, scorer.predictions(encoded))
    standing = traffic.standing()
    # Each new check makes these texts more familiar, which alone is no reason to trust the older ones again.
    if standing and scorer.memory.is_measured_on_checks and unfinished_starts(scorer.memory, name)[0]:
        standing["is_withdrawn"] = True
    return standing
