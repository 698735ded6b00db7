"""Which example is a row's own answer. Tickets with the same text may have different classes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...data.sources import Row
from ...inference.scorer import Parts
from ...memory.labels import Label, label_key
from ...memory.memory import Memory
from ...memory.rows import Example, ExampleId
from ...review.applying import Changes, changes_for, has_own_id
from ...review.pool import rows_by_digest
from .inbox import Inbox

NONE_OF_THESE = "None of these"


class Answers:
    """A table's rows beside one version of the memory. A row that shares its text is known by its id."""

    def __init__(self, inbox: Inbox, memory: Memory) -> None:
        self._inbox = inbox
        self._memory = memory

    def own(self, place: int) -> Example | None:
        """Return the example that was given for this very row."""
        examples = self._with_text_of(place)
        names = set(map(str, self._names(place)))
        named = [example for example in examples if str(example.id) in names]
        if named or self._shares_text(place):
            return named[-1] if named else None
        return examples[-1] if examples and (examples[-1].correction or examples[-1].source == "check") else None

    def inherited(self, place: int) -> Example | None:
        """Return the example whose label a row without an answer has from another with its text."""
        examples = self._with_text_of(place)
        return examples[-1] if examples and self.own(place) is None else None

    def made_up_id(self, place: int) -> str | None:
        """Return what tells a row from others with its text where its own id cannot."""
        return f"{self._inbox.id}-{self._inbox.numbers[place]}" if self._shares_text(place) else None

    def free_id(self, place: int) -> ExampleId | None:
        """Take an id by which a new example will be known as this row's."""
        name = next((name for name in self._names(place) if str(name) not in self._taken), None)
        self._taken.add(str(name))
        return name

    def changes(self, parts: Parts, rows: Sequence[tuple[int, Row]], where: Callable[[int], str]) -> Changes:
        """Work out what labelled rows ask for, given with their places. None relabels another row's answer."""
        apart = {}
        for place, row in rows:
            if row.origin.source == "person" and self._shares_text(place):
                own = self.own(place)
                apart[row.number] = replace(row, id=own.id if own else self.free_id(place))
        return changes_for(parts, [apart.get(row.number, row) for _, row in rows], where, apart)

    def _with_text_of(self, place: int) -> list[Example]:
        rows = rows_by_digest(self._memory).get(self._inbox.digests[place], ())
        return [self._memory.examples[row] for row in rows]

    def _shares_text(self, place: int) -> bool:
        """Say whether another ticket has this row's text: in the table, or in the memory under an id of its own."""
        row = self._inbox.rows[place]
        others = [one.id for one in self._with_text_of(place) if has_own_id(one)]
        is_known_as_another = row.id is not None and any(str(other) != str(row.id) for other in others)
        return bool(row.text) and (is_known_as_another or self._inbox.copies[self._inbox.digests[place]] > 1)

    def _names(self, place: int) -> Iterator[ExampleId]:
        if (own_id := self._inbox.rows[place].id) is not None:
            yield own_id
        if made_up := self.made_up_id(place):
            yield made_up

    @cached_property
    def _taken(self) -> set[str]:
        return set(map(str, self._memory.column("id")))


def class_for_none(labels: Sequence[Label]) -> Label | None:
    """Return the class that is spelled as the page's own button for a text that fits none."""
    return next((label for label in labels if label_key(label) == label_key(NONE_OF_THESE)), None)
