"""Which ticket each reviewer gets, and what their answer does.

A ticket is a doubtful text, or a check: the next of the inbox's random order, shown without the model's guess. Its key
starts with its text's digest, so an answer cannot land on another text.
"""

from collections import Counter
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from itertools import islice

from ...data.sources import Row
from ...evaluation.restarts import unseen_checks
from ...inference.classifier import Classifier
from ...memory.draws import draw_day, draw_name, draw_of
from ...memory.inputs import is_blank
from ...memory.labels import LabelSet
from ...memory.memory import Memory
from ...memory.rows import Encoded, Origin
from ...memory.timeline import EditConflict, cite_entry
from ...review.applying import Changes
from ...review.pool import described_row, rows_by_digest
from ...storage.collected import today
from ...storage.desk import Claims, Desk
from ...support import JsonObject
from .answers import NONE_OF_THESE, Answers
from .inbox import REPLACED, Drawn, Inbox

# So many checks make a good measure, while they are no older than so many days.
ENOUGH_CHECKS = 150
FRESH_DAYS = 30
# One ticket in so many is a check, until there are enough and after that.
_EVERY_WHILE_LACKING = 2
_EVERY_LATER = 5
# Undoing opens a reviewer's earlier tickets again, of which so many are held beside the others.
_MOST_REOPENED = 2
_SPARE = 4  # candidates, for when other reviewers claim some meanwhile


def fresh_checks(memory: Memory) -> int:
    oldest = (date.fromisoformat(today()) - timedelta(FRESH_DAYS)).isoformat()
    return sum(draw_day(memory.examples[row].origin) >= oldest for row in unseen_checks(memory))


class Tickets:
    """An inbox's tickets, as one version of the memory and the skips leave them."""

    def __init__(self, inbox: Inbox, model: Classifier, desk: Desk) -> None:
        self.inbox = inbox
        self.model = model
        self.memory = model._parts.store.memory
        self.skipped = desk.marked("skip")
        self._desk = desk

    def handed_to(self, reviewer: str | None, *, only_checks: bool, count: int) -> list[JsonObject]:
        """Return so many tickets for a reviewer, which nobody else then gets. Without a reviewer, none is reserved."""
        claims = self._desk.claims(reviewer or "")
        held = self._held(claims, only_checks, count)
        doubtful = [] if only_checks or len(held) >= count else self._doubtful(claims, held, count)
        checks = self.inbox.draw if only_checks else self._mixed_in_checks
        every = _EVERY_WHILE_LACKING if fresh_checks(self.memory) < ENOUGH_CHECKS else _EVERY_LATER

        def choose(claims: Claims) -> list[str]:
            keys = self._held(claims, only_checks, count)
            taken = claims.others.union(keys)
            by_doubt = (key for key in doubtful if key not in taken)
            by_lot = (drawn.key for drawn in filter(self._is_open_check, checks) if drawn.key not in taken)
            for turn in range(claims.turn, claims.turn + count - len(keys)):
                first, second = (by_lot, by_doubt) if turn % every == 1 else (by_doubt, by_lot)
                if key := next(first, None) or next(second, None):
                    keys.append(key)
            return keys

        keys = self._desk.claim(reviewer, choose) if reviewer else choose(claims)
        return list(map(self._described, keys))

    def progress(self) -> JsonObject:
        """Count the inbox's rows. Those that have only `inherited` a label are among the `labelled` ones."""
        answers = Answers(self.inbox, self.memory)
        known = rows_by_digest(self.memory)
        labelled = [place for place, digest in enumerate(self.inbox.digests) if digest in known]
        inherited = sum(answers.own(place) is None for place in labelled if self.inbox.rows[place].text)
        return self.inbox.progress(self.model, self.skipped) | {"inherited": inherited}

    def with_colleagues(self, reviewer: str | None) -> int:
        return sum(map(self.is_open, self._desk.claims(reviewer or "").others))

    @property
    def skipped_checks(self) -> int:
        return sum(map(len, self._skipped_copies.values()))

    def checks_left(self) -> int:
        # Collected texts leave the draw as newer ones come, also those that have been checked.
        copies = self.inbox.drawn_copies
        answered = sum(min(times, copies[digest]) for digest, times in self._answered.items())
        return len(self.inbox.draw) - answered - self.skipped_checks

    def is_open(self, key: str) -> bool:
        if drawn := self.inbox.drawn_by_key.get(key):
            return self._is_open_check(drawn)
        return key in self.inbox.place_of and key not in self.skipped and key not in rows_by_digest(self.memory)

    def skip(self, key: str) -> None:
        row = self.inbox.rows[self._place_of(key)]
        if (drawn := self.inbox.drawn_by_key.get(key)) and key not in self.skipped and self._copies_ahead(drawn) < 0:
            raise self._answered_already(row)
        self._desk.mark("skip", [key], self.memory.last_entry_id, is_set=True)

    def changes(self, key: str, labels: LabelSet | None, restart: int) -> Changes:
        """Work out what an answer asks for. No labels at all mean "none of these", which may be a new class.

        A check belongs to the `restart` with that number, if any.
        """
        memory = self.memory
        none_label = None
        if labels is None and memory.multi_label:
            labels = ()
        elif labels is None:
            none_label = NONE_OF_THESE if memory.none_label is None else memory.none_label
            labels = (none_label,)
        place = self._place_of(key)
        row = replace(self.inbox.rows[place], labels=labels, origin=Origin())
        answers = Answers(self.inbox, memory)
        drawn = self.inbox.drawn_by_key.get(key)
        if drawn is None:
            return replace(
                answers.changes(self.model._parts, [(place, row)], lambda _: "The ticket"), none_label=none_label
            )
        if key in self.skipped:
            raise EditConflict("Nothing was saved, since someone has skipped this check. Bring it back to answer it.")
        if self._copies_ahead(drawn) < 0:
            raise self._answered_already(row)
        size = self._answered.total() + self.skipped_checks + 1 if self.skipped_checks else None
        origin = draw_of(today(), restart, self.inbox.id, size)
        return Changes(added=[replace(row, id=answers.free_id(place), origin=origin)], none_label=none_label)

    def known_keys(self, key: str) -> Encoded | None:
        """Return what the encoder has made of a ticket's text, unless the inbox is still being encoded."""
        pool = self.inbox.pool(self.model)
        return pool.encoded.take([self._place_of(key)]) if pool else None

    def _place_of(self, key: str) -> int:
        drawn = self.inbox.drawn_by_key.get(key)
        place = drawn.place if drawn else self.inbox.place_of.get(key)
        if place is None:
            raise EditConflict(REPLACED)
        return place

    def _answered_already(self, row: Row) -> EditConflict:
        ids = {example.id for example in self.memory.examples if example.digest == row.digest}
        for entry in reversed(self.model.history()):
            if not ids.isdisjoint([*entry.get("added", []), *entry.get("ids", [])]):
                return EditConflict(f"Nothing was saved. This ticket has been answered by {cite_entry(entry)}.", entry)
        return EditConflict("Nothing was saved. This ticket has been answered already.")

    @cached_property
    def _answered(self) -> Counter[str | None]:
        """How many checks of each text the memory has from this inbox."""
        checks = (example for example in self.memory.examples if example.source == "check")
        return Counter(check.digest for check in checks if draw_name(check.origin) == self.inbox.id)

    @cached_property
    def _skipped_copies(self) -> dict[str, list[int]]:
        copies: dict[str, list[int]] = {}
        for drawn in filter(None, map(self.inbox.drawn_by_key.get, self.skipped)):
            copies.setdefault(self.inbox.digests[drawn.place], []).append(drawn.copy)
        return copies

    @cached_property
    def _mixed_in_checks(self) -> list[Drawn]:
        """These never come as doubtful texts, so the page has shown no guess for them."""
        return self.inbox.draw[: min(ENOUGH_CHECKS, len(self.inbox.draw) // 2)]

    def _copies_ahead(self, drawn: Drawn) -> int:
        """Count the copies of its text that wait before it. Under 0, it has been answered.

        The memory says only how many checks a text has, so its copies are handed out one after another.
        """
        digest = self.inbox.digests[drawn.place]
        skipped = sum(copy < drawn.copy for copy in self._skipped_copies.get(digest, ()))
        return drawn.copy - skipped - self._answered[digest]

    def _is_open_check(self, drawn: Drawn) -> bool:
        return drawn.key not in self.skipped and self._copies_ahead(drawn) == 0

    def _held(self, claims: Claims, only_checks: bool, count: int) -> list[str]:
        keys = (key for key in claims.own if self.is_open(key) and (key in self.inbox.drawn_by_key or not only_checks))
        return list(islice(keys, count + _MOST_REOPENED))

    def _doubtful(self, claims: Claims, held: list[str], count: int) -> list[str]:
        inbox = self.inbox
        pool = inbox.pool(self.model)
        if pool is None:
            return []
        without = {key.partition(":")[0] for key in (*self.skipped, *claims.others, *held)}
        without.update(inbox.digests[drawn.place] for drawn in self._mixed_in_checks)
        wanted = count - len(held) + _SPARE
        places = []
        if len(self.memory.for_scoring()):
            after = [inbox.place_of[key] for key in held if key in inbox.place_of]
            places = inbox.most_doubtful(self.model, pool, wanted, without, after)
        # Without examples there is no ranking, and it leaves out the texts that look like none of the classes.
        places = places or inbox.open_places(self.memory, without)[:wanted].tolist()
        return list(dict.fromkeys(inbox.digests[place] for place in places))

    def _described(self, key: str) -> JsonObject:
        inbox = self.inbox
        place = self._place_of(key)
        row = inbox.rows[place]
        encoded = self.known_keys(key) or self.model._parts.encoder.encode([row.text], [row.text_pair])
        scorer = self.model._parts.scorer()
        is_check = key in inbox.drawn_by_key
        has_guess = not is_check and len(scorer.memory) > 0
        # A table may have several columns of one name, so these are pairs.
        cells = [(column.name, row.cell(column)) for column in inbox.other_columns]
        return {
            **described_row(inbox.numbers[place], row),
            "ticket": key,
            "is_check": is_check,
            "read": encoded.coverage[0].read,
            "columns": [(name, str(value)) for name, value in cells if not is_blank(value)],
            "prediction": scorer.predictions(encoded, explain=True)[0].to_dict() if has_guess else None,
        }
