"""The record of a memory's edits, each with what it takes to undo it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self, TypeVar

from ..support.caching import OwnLock
from ..support.errors import UsageError, quote_values
from ..support.formats import JsonObject
from .edits import with_next_revision
from .labels import Label
from .memory import Example, ExampleId, LabelClass, Memory, Rows, Threshold

MAX_ENTRIES = 1_000
MAX_HELD_EXAMPLES = 20_000
Item = TypeVar("Item")
Change = Callable[[Memory], Memory]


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
        positions = []
        relabelled = []
        for row, example in enumerate(target.examples):
            old = unmatched.pop(example.id, None)
            if old is None:
                positions.append(row)
            elif old is not example:
                relabelled.append((example.id, example.labels, example.correction))
        source_classes = set(source.classes)
        target_classes = set(target.classes)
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


def append_entry(history: History, before: Memory, after: Memory, summary: JsonObject) -> History:
    """With one more entry, and without the oldest ones past the bounds. The newest stays whatever its size."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entries = (*history, Entry({"time": time, **summary}, Edit.between(after, before)))[-MAX_ENTRIES:]
    sizes = [len(entry.undo.inserted) + len(entry.undo.relabelled) for entry in entries]
    first = 0
    held = sum(sizes)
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
    version = memory
    entries = []
    for entry in reversed(history):
        version = entry.undo.apply(version)
        earlier = cleaned(version)
        entries.append(replace(entry, undo=Edit.between(later, earlier)))
        later = earlier
    return newest, tuple(reversed(entries))


def _interleaved(kept: Sequence[Item], new: Sequence[Item], positions: Sequence[int]) -> list[Item]:
    placed = dict(zip(positions, new, strict=True))
    rest = iter(kept)
    return [placed[index] if index in placed else next(rest) for index in range(len(kept) + len(new))]


class MemoryStore:
    """Writers take turns, and readers never wait. A change that raises leaves everything as it was."""

    def __init__(self, memory: Memory) -> None:
        self._lock = OwnLock()
        self._current: tuple[Memory, History] = (memory, ())

    @property
    def memory(self) -> Memory:
        return self._current[0]

    def snapshot(self) -> tuple[Memory, History]:
        """The memory and the history of one moment."""
        return self._current

    def edit(self, change: Change, summarize: Callable[[Memory, Memory], JsonObject]) -> tuple[Memory, Memory]:
        """Apply and record a user's edit. `summarize` takes, and this returns, the versions before and after it."""
        with self._lock:
            before, history = self._current
            after = change(before)
            self._current = (after, append_entry(history, before, after, summarize(before, after)))
            return before, after

    def undo(self) -> JsonObject:
        with self._lock:
            memory, history = self._current
            if not history:
                raise UsageError("There is no edit to undo: the history is empty.")
            self._current = (history[-1].undo.apply(memory), history[:-1])
            return history[-1].summary

    def purge(self, ids: Sequence[object]) -> list[Example]:
        """Erase examples from the memory and the history. Returns those that stay and have one of the same texts."""
        with self._lock:
            memory, history = self._current
            names = {str(example_id) for example_id in ids}
            found = [old for old in (*memory.examples, *removed_examples(history)) if str(old.id) in names]
            if missing := names - {str(example.id) for example in found}:
                raise UsageError(f"Neither the memory nor its history has the id {quote_values(sorted(missing))}.")
            texts = {example.text for example in found} - {None}
            copies = [old for old in memory.examples if old.text in texts and str(old.id) not in names]
            spared = {(example.id, example.text) for example in copies}

            def is_doomed(example: Example) -> bool:
                return str(example.id) in names or (example.text in texts and (example.id, example.text) not in spared)

            memory, history = purged(with_next_revision(memory), history, is_doomed)
            summary = {"action": "purge", "ids": list(dict.fromkeys(example.id for example in found))}
            self._current = (memory, append_entry(history, memory, memory, summary))
            return copies

    def annotate(self, change: Change) -> None:
        """For a change that no undo depends on, such as the calibration or the report."""
        with self._lock:
            memory, history = self._current
            self._current = (change(memory), history)

    def rebuild(self, change: Change) -> None:
        """For a change to the rows or keys that is no edit, as in training. The history would no longer fit."""
        with self._lock:
            before = self.memory
            after = change(self.memory)
            if after is not before:
                self._current = (after, ())

    def restore(self, memory: Memory, history: History = ()) -> None:
        with self._lock:
            self._current = (memory, history)
