"""The record of a memory's edits, each with what it takes to undo it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self, TypeVar

from .formats import JsonObject
from .labels import Label
from .memory import Example, ExampleId, LabelClass, Memory, Rows, Threshold

MAX_ENTRIES = 1_000
MAX_HELD_EXAMPLES = 20_000
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Edit:
    """The difference between two versions of a memory. The one that leads back takes any edit back."""

    removed: tuple[ExampleId, ...]
    inserted: Rows
    positions: tuple[int, ...]  # of the inserted rows, in the result
    relabelled: tuple[tuple[ExampleId, tuple[Label, ...], int], ...]  # id, labels and correction number
    removed_classes: tuple[Label, ...]
    inserted_classes: tuple[LabelClass, ...]
    class_positions: tuple[int, ...]
    threshold: Threshold | None
    revision: int

    @classmethod
    def between(cls, source: Memory, target: Memory) -> Self:
        """What both have must be in the same order, and an id must mean the same text in both."""
        unmatched = {example.id: example for example in source.examples}
        positions, relabelled = [], []
        for row, example in enumerate(target.examples):
            old = unmatched.pop(example.id, None)
            if old is None:
                positions.append(row)
            elif old is not example:
                relabelled.append((example.id, example.labels, example.correction))
        source_classes, target_classes = set(source.classes), set(target.classes)
        class_positions = [index for index, new in enumerate(target.classes) if new not in source_classes]
        return cls(
            removed=tuple(unmatched),
            inserted=target.rows.take(positions),
            positions=tuple(positions),
            relabelled=tuple(relabelled),
            removed_classes=tuple(old.name for old in source.classes if old not in target_classes),
            inserted_classes=tuple(target.classes[index] for index in class_positions),
            class_positions=tuple(class_positions),
            threshold=target.threshold,
            revision=target.revision,
        )

    def apply(self, memory: Memory) -> Memory:
        """The counters stay, so no id and no edit number is given out twice."""
        changes = {name: (labels, correction) for name, labels, correction in self.relabelled}
        examples = list(memory.examples)
        for row, example in enumerate(examples):
            if example.id in changes:
                labels, correction = changes[example.id]
                examples[row] = replace(example, labels=labels, correction=correction)
        rows = memory.with_examples(examples).rows
        if self.removed or self.positions:
            gone = set(self.removed)
            kept = [row for row, example in enumerate(examples) if example.id not in gone]
            new = range(len(rows), len(rows) + len(self.inserted))
            rows = (rows + self.inserted).take(_interleaved(kept, new, self.positions))
        kept_classes = [old for old in memory.classes if old.name not in self.removed_classes]
        classes = _interleaved(kept_classes, self.inserted_classes, self.class_positions)
        return replace(memory, rows=rows, classes=tuple(classes), threshold=self.threshold, revision=self.revision)


@dataclass(frozen=True)
class Entry:
    summary: JsonObject  # its time, its action and that action's arguments; never a text
    undo: Edit


History = tuple[Entry, ...]


def recorded(history: History, before: Memory, after: Memory, summary: JsonObject) -> History:
    """With one more entry, and without the oldest ones past the bounds. The newest stays whatever its size."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entries = (*history, Entry({"time": time, **summary}, Edit.between(after, before)))[-MAX_ENTRIES:]
    sizes = [len(entry.undo.inserted) + len(entry.undo.relabelled) for entry in entries]
    first, held = 0, sum(sizes)
    while held > MAX_HELD_EXAMPLES and first < len(entries) - 1:
        first, held = first + 1, held - sizes[first]
    return entries[first:]


def removed_examples(history: History) -> list[Example]:
    """Those that undoing would bring back."""
    return [example for entry in history for example in entry.undo.inserted.examples]


def purged(memory: Memory, history: History, is_doomed: Callable[[Example], bool]) -> tuple[Memory, History]:
    """The memory and its history, as if the doomed examples had never been there."""

    def cleaned(version: Memory) -> Memory:
        kept = [row for row, example in enumerate(version.examples) if not is_doomed(example)]
        # No undo leads back to a version that figures were measured on.
        return replace(version.with_rows(kept), revision=memory.revision)

    newest = later = cleaned(memory)
    version, entries = memory, []
    for entry in reversed(history):
        version = entry.undo.apply(version)
        earlier = cleaned(version)
        entries.append(replace(entry, undo=Edit.between(later, earlier)))
        later = earlier
    return newest, tuple(reversed(entries))


def _interleaved(kept: Sequence[Item], new: Sequence[Item], positions: Sequence[int]) -> list[Item]:
    placed, rest = dict(zip(positions, new, strict=True)), iter(kept)
    return [placed[index] if index in placed else next(rest) for index in range(len(kept) + len(new))]
