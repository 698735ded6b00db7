"""The record of a memory's edits, and `MemoryStore`, which says which version is in force.

Read `Edit` first: each entry keeps the difference that leads back. The store is at the end.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import compress, count
from operator import is_not
from typing import TYPE_CHECKING, Self, TypeVar

from ..support import OwnLock, logger
from .edits import with_emptied_classes, with_threshold
from .labels import Label, LabelSet, label_key, label_keys
from .memory import Calibration, LabelClass, Memory, Threshold
from .rows import Example, ExampleId, Origin, Rows

if TYPE_CHECKING:
    from .report import Action, ActionName, HistoryEntry, Report

MAX_ENTRIES = 1_000
MAX_HELD_EXAMPLES = 20_000
PURGE_STAYS = "Erased texts cannot be brought back, so this changed nothing. Another undo goes further back."
# A command or a request sets this to the name that its entries get.
EDITOR: ContextVar[str | None] = ContextVar("editor", default=None)
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Edit:
    """The difference between two versions of a memory. The one that leads back takes any edit back."""

    removed: tuple[ExampleId, ...]
    inserted: Rows
    positions: tuple[int, ...]  # of the inserted rows, in the result
    relabelled: tuple[tuple[ExampleId, LabelSet, int], ...]  # id, labels and correction number
    removed_classes: tuple[Label, ...]
    inserted_classes: tuple[LabelClass, ...]
    class_positions: tuple[int, ...]
    threshold: Threshold | None
    revision: int
    by_machine: tuple[ExampleId, ...] = ()  # those of the relabelled rows that are a machine's
    calibration: Calibration | None = None  # format 2 has none
    report: "Report | None" = None  # only where it differs

    @classmethod
    def between(cls, source: Memory, target: Memory) -> Self:
        """Take the difference. What both have must be in the same order, and an id must mean the same text in both."""
        # An edit leaves most rows as they are, so only those between a shared start and end are looked at.
        start = _shared_start(source.examples, target.examples)
        end = _shared_start(source.examples[start:][::-1], target.examples[start:][::-1])
        unmatched = {example.id: example for example in source.examples[start : len(source) - end]}
        positions = []
        relabelled: list[Example] = []
        for row, example in enumerate(target.examples[start : len(target) - end], start):
            old = unmatched.pop(example.id, None)
            if old is None:
                positions.append(row)
            elif old is not example:
                relabelled.append(example)
        source_classes = set(source.classes)
        target_classes = set(target.classes)
        class_positions = [index for index, new in enumerate(target.classes) if new not in source_classes]
        return cls(
            removed=tuple(unmatched),
            inserted=target.rows.take(positions),
            positions=tuple(positions),
            relabelled=tuple((example.id, example.labels, example.correction) for example in relabelled),
            removed_classes=tuple(old.name for old in source.classes if old not in target_classes),
            inserted_classes=tuple(target.classes[index] for index in class_positions),
            class_positions=tuple(class_positions),
            threshold=target.threshold,
            revision=target.revision,
            by_machine=tuple(example.id for example in relabelled if example.source == "machine"),
            calibration=target.calibration,
            report=None if target.report == source.report else target.report,
        )

    @property
    def size(self) -> int:
        return len(self.inserted) + len(self.relabelled)

    def with_its_labels(self, examples: Mapping[ExampleId, Example]) -> Iterator[Example]:
        """Yield those of the examples that it relabels, as it leaves them."""
        origins = dict.fromkeys(self.by_machine, Origin("machine"))
        for name, labels, correction in self.relabelled:
            if example := examples.get(name):
                origin = origins.get(name, Origin() if example.source == "machine" else example.origin)
                yield replace(example, labels=labels, correction=correction, origin=origin)

    def applied_to(self, rows: Rows, *, relabels: bool = True) -> Rows:
        if relabels and self.relabelled:
            changed = {new.id: new for new in self.with_its_labels({example.id: example for example in rows.examples})}
            rows = replace(rows, examples=tuple(changed.get(example.id, example) for example in rows.examples))
        if not (self.removed or self.positions):
            return rows
        gone = set(self.removed)
        kept = [row for row, example in enumerate(rows.examples) if example.id not in gone]
        new = range(len(rows), len(rows) + len(self.inserted))
        return (rows + self.inserted if self.positions else rows).take(_interleaved(kept, new, self.positions))

    def apply(self, memory: Memory) -> Memory:
        """Make the change. The memory's counters stay, so no number is given out twice."""
        kept_classes = [old for old in memory.classes if old.name not in self.removed_classes]
        classes = _interleaved(kept_classes, self.inserted_classes, self.class_positions)
        calibration = self.calibration or memory.calibration
        if (self.threshold, calibration) != (memory.threshold, memory.calibration):
            memory = with_threshold(memory, self.threshold)  # what was measured since was under another rule
        memory = replace(
            memory,
            rows=self.applied_to(memory.rows),
            classes=tuple(classes),
            revision=self.revision,
            calibration=calibration,
            report=memory.report if self.report is None else self.report,
        )
        # An entry from before a retraining does not know the model's own rows.
        labels = set(memory.labels)
        return memory.filtered(lambda example: labels.issuperset(example.labels)) if self.removed_classes else memory


@dataclass(frozen=True, eq=False)
class Entry:
    summary: "HistoryEntry"
    undo: Edit

    @property
    def id(self) -> int:
        return self.summary["id"]

    @property
    def kind(self) -> "ActionName":
        """What it changes. A revert is of the kind that it takes back."""
        return self.summary.get("of", self.summary["action"])

    @property
    def classes_made(self) -> frozenset[str]:
        """The `label_key` of each class that it made. The next three go by such keys too."""
        return label_keys(set(self.undo.removed_classes) - {old.name for old in self.undo.inserted_classes})

    @property
    def classes_ended(self) -> frozenset[str]:
        return label_keys({old.name for old in self.undo.inserted_classes} - set(self.undo.removed_classes))

    @property
    def classes_named(self) -> frozenset[str]:
        """The class that it named, merged into, split, dropped or gave a threshold."""
        names = map(self.summary.get, ("new", "into", "out_of", "label"))
        return label_keys(name for name in names if name is not None)

    @property
    def class_moves(self) -> dict[str, Label | None]:
        """Where the examples went of each class that it renamed, merged or dropped."""
        if "old" in self.summary:
            return {label_key(self.summary["old"]): self.summary["new"]}
        if "into" in self.summary:
            return dict.fromkeys(label_keys(self.summary["labels"]), self.summary["into"])
        return dict.fromkeys(self.classes_ended & self.classes_named) if self.kind == "drop-class" else {}


History = tuple[Entry, ...]


def append_entry(history: History, before: Memory, after: Memory, action: "Action") -> tuple[Memory, History]:
    """Record an edit under the next id, and drop the oldest entries past the bounds. The newest always stays."""
    after = replace(after, last_entry_id=after.last_entry_id + 1)
    time = datetime.now(UTC).isoformat(timespec="seconds")
    summary: HistoryEntry = {"id": after.last_entry_id, "time": time, **action}
    if editor := EDITOR.get():
        summary["by"] = editor
    entries = [*history, Entry(summary, Edit.between(after, before))]
    # Going back must not push out the edits that it is heading for. There is room for a revert of each.
    if "reverted" in action and len(entries) <= 4 * MAX_ENTRIES:
        return after, tuple(entries)
    entries = _within_count(entries)
    held = sum(entry.undo.size for entry in entries)
    while held > MAX_HELD_EXAMPLES and len(entries) > 1:
        held -= entries.pop(0).undo.size
    return after, tuple(entries)


def _within_count(entries: list[Entry]) -> list[Entry]:
    """Count a machine's additions apart, so that they cannot push out people's edits. Its oldest become one entry."""
    if len(entries) <= MAX_ENTRIES:
        return entries
    reverted = {entry.summary.get("reverted") for entry in entries}
    by_machine = [
        entry.summary.get("source") == "machine" and not entry.undo.size and entry.id not in reverted
        for entry in entries
    ]
    by_people = [index for index, is_machine in enumerate(by_machine) if not is_machine]
    if len(by_people) > MAX_ENTRIES:
        return entries[by_people[-MAX_ENTRIES] :]
    if len(entries) - len(by_people) > MAX_ENTRIES:
        for index in range(len(entries) - 1):
            if by_machine[index] and by_machine[index + 1]:
                return [*entries[:index], _as_one(*entries[index : index + 2]), *entries[index + 2 :]]
    return entries


def _as_one(older: Entry, newer: Entry) -> Entry:
    """Join two additions that follow each other."""
    ids = older.undo.removed + newer.undo.removed
    labels = list(dict.fromkeys(older.summary["labels"] + newer.summary["labels"]))
    action: Action = {"action": "add", "ids": list(ids), "labels": labels, "source": "machine"}
    summary: HistoryEntry = {"id": newer.id, "time": newer.summary["time"], **action}
    classes = older.undo.removed_classes + newer.undo.removed_classes
    return Entry(summary, replace(older.undo, removed=ids, removed_classes=classes))


def removed_examples(history: History) -> list[Example]:
    """Return the examples that only the history holds."""
    return [example for entry in history for example in entry.undo.inserted.examples]


def retraining_ids(history: History) -> list[int]:
    return [entry.id for entry in history if entry.kind == "retrain"]


def stale_threshold(memory: Memory) -> str | None:
    """Return a note if the memory has been edited since its threshold was set."""
    if memory.threshold is None or not memory.threshold.score or memory.threshold.revision == memory.revision:
        return None
    edited = "The threshold was set before the memory was edited"
    if memory.threshold.target_precision is None:
        return (
            f"{edited}. `retrieval-cls memory estimate MODEL`, or `reestimate` in Python, measures what it now gives."
        )
    return (
        f"{edited}, so it may no longer give its precision. Set it again with `retrieval-cls memory threshold MODEL "
        f"--target-precision {memory.threshold.target_precision}`, or `reestimate` in Python."
    )


def _shared_start(first: Sequence[Example], second: Sequence[Example]) -> int:
    return next(compress(count(), map(is_not, first, second)), min(len(first), len(second)))


def _interleaved(kept: Sequence[Item], new: Sequence[Item], positions: Sequence[int]) -> list[Item]:
    # A retraining may have dropped rows that these positions counted.
    placed = {min(position, len(kept) + number): new[number] for number, position in enumerate(positions)}
    rest = iter(kept)
    return [placed[index] if index in placed else next(rest) for index in range(len(kept) + len(new))]


Change = Callable[[Memory], Memory]
Summarize = Callable[[Memory, Memory], "Action"]


class MemoryStore:
    """The one place that changes. Writers take turns, readers never wait, and a change that raises has no effect."""

    def __init__(self, memory: Memory) -> None:
        self.lock = OwnLock()  # whoever encodes texts for an edit holds it too, so that the encoder stays
        self._current: tuple[Memory, History] = (memory, ())

    @property
    def memory(self) -> Memory:
        return self._current[0]

    def snapshot(self) -> tuple[Memory, History]:
        """Return the memory and the history of one moment."""
        return self._current

    def edit(self, change: Change, summarize: Summarize) -> tuple[Memory, Memory]:
        """Apply and record a user's edit. `summarize` takes, and this returns, the versions before and after it."""
        with self.lock:
            before, history = self._current
            changed = with_emptied_classes(before, change(before))
            self.commit(*append_entry(history, before, changed, summarize(before, changed)))
            return before, self.memory

    def commit(self, memory: Memory, history: History) -> None:
        """Put the result of an edit in force. The caller has held the lock since it took its snapshot."""
        if (note := stale_threshold(memory)) and not stale_threshold(self.memory):
            logger.warning("%s", note)
        self.restore(memory, history)

    def annotate(self, change: Change) -> None:
        """Make a change that gets no entry, such as to the calibration. Undoing an earlier edit may take it back."""
        with self.lock:
            memory, history = self._current
            self._current = (change(memory), history)

    def rebuild(self, change: Change) -> None:
        """Make a change to the rows or keys that is no edit, as training does. The history would no longer fit."""
        with self.lock:
            before, history = self._current
            after = change(before)
            if after is before:
                return
            self._current = (after, ())
        if history:
            logger.warning(
                "The history starts anew. Its %d edits stay in force, and can no longer be undone.", len(history)
            )

    def restore(self, memory: Memory, history: History = ()) -> None:
        with self.lock:
            self._current = (memory, history)
