"""Taking back one entry of the history, wherever it stands, and leaving the later ones in force.

`plan_revert` refuses where a later entry depends on it. Two entries of which one takes back the other count as neither.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..support.errors import UsageError, quote_value, quote_values
from .changes import (
    MOVES_CLASSES,
    Changed,
    changes_by_entry,
    cite_entry,
    class_moves,
    classes_ended,
    classes_made,
    keys_ended,
    present_names,
    without_cancelled_pairs,
)
from .edits import rename_class, with_emptied_classes, with_next_revision, with_threshold
from .history import Edit, Entry, History, kind_of
from .inputs import plain_value
from .labels import LabelSet, label_keys
from .memory import LabelClass, Memory
from .report import Action, ActionName, HistoryEntry


class EditConflict(UsageError):
    """An edit is refused because of another, which the message names."""

    def __init__(self, message: str, entry: HistoryEntry | None = None) -> None:
        super().__init__(message)
        self.entry = entry


@dataclass(frozen=True)
class Revert:
    """An entry that is to be taken back, with all that came after it."""

    memory: Memory
    entry: Entry
    later: History
    changes: dict[int, list[Changed]]  # of that entry and the later ones, by id

    @property
    def kind(self) -> ActionName:
        return kind_of(self.entry.summary)

    @property
    def own_changes(self) -> list[Changed]:
        return self.changes[self.entry.summary["id"]]

    @cached_property
    def later_in_force(self) -> list[Entry]:
        return without_cancelled_pairs(self.later)

    def action(self) -> Action:
        """Describe the new entry. A change of classes is spelled out, so that it can be followed like any other."""
        old = self.entry.summary
        action: Action = {"action": "revert", "reverted": old["id"], "of": self.kind}
        if self.kind == "rename-class":
            action |= {"old": old["new"], "new": old["old"]}
        elif self.kind == "merge-classes" and "into" in old:
            action |= {"labels": old["labels"], "out_of": old["into"]}
        elif self.kind == "merge-classes":
            action |= {"labels": old["labels"], "into": old["out_of"]}
        elif "label" in old:  # a dropped class, or the threshold of one
            action["label"] = old["label"]
        elif self.own_changes:
            action["ids"] = [change.example.id for change in self.own_changes]
        return action

    def result(self) -> Memory:
        """Return the memory without the entry's work. Taking back a retraining is not done here."""
        if not self.later:
            return self.entry.taken_back(self.memory)
        summary = self.entry.summary
        if self.kind == "rename-class":
            return rename_class(self.memory, summary["new"], summary["old"])
        if self.kind == "threshold":
            return self._with_earlier_threshold()
        memory = self._row_edit().apply(with_next_revision(self.memory))
        return with_emptied_classes(self.memory, self._with_earlier_classes(memory))

    def _with_earlier_threshold(self) -> Memory:
        undo = self.entry.undo
        if "label" not in self.entry.summary:
            return with_threshold(self.memory, undo.threshold)
        label = self.entry.summary["label"]
        index = self.memory.labels.index(label)
        earlier = next(own.threshold for own in undo.inserted_classes if own.name == label)
        memory = with_next_revision(with_threshold(self.memory, self.memory.threshold))
        return memory.with_class(index, replace(memory.classes[index], threshold=earlier))

    def _row_edit(self) -> Edit:
        """Return the entry's own undo, for the rows and the classes that it ended, under today's class names."""
        undo = self.entry.undo
        ended = classes_ended(self.entry)
        returning = [
            (position, self._under_present_encoder(own))
            for position, own in zip(undo.class_positions, undo.inserted_classes, strict=True)
            if own.name in ended and own.name not in self.memory.labels  # others' examples may have kept it
        ]
        used = [*(labels for _, labels, _ in undo.relabelled), *(example.labels for example in undo.inserted.examples)]
        names = present_names(list({label for labels in used for label in labels} - ended), self.later, self.memory)
        if gone := [old for old, new in names.items() if new is None]:
            raise EditConflict(f"That edit cannot be taken back, since the class {quote_values(gone)} is gone.")

        def renamed(labels: LabelSet) -> LabelSet:
            present = (names.get(label) for label in labels)
            return tuple(dict.fromkeys(old if new is None else new for old, new in zip(labels, present, strict=True)))

        inserted = tuple(replace(example, labels=renamed(example.labels)) for example in undo.inserted.examples)
        return replace(
            undo,
            inserted=replace(undo.inserted, examples=inserted),
            relabelled=tuple((name, renamed(labels), correction) for name, labels, correction in undo.relabelled),
            removed_classes=(),
            inserted_classes=tuple(own for _, own in returning),
            class_positions=tuple(position for position, _ in returning),
            threshold=self.memory.threshold,
            revision=self.memory.edits + 1,
            calibration=None,
            report=None,
        )

    def _under_present_encoder(self, own: LabelClass) -> LabelClass:
        """Drop what only the encoder of that time knew of a class, and a role that another class has taken since."""
        own = replace(own, is_none=own.is_none and (self.kind == "merge-classes" or self.memory.none_label is None))
        if not any(kind_of(entry.summary) == "retrain" for entry in self.later_in_force):
            return own
        return replace(own, outputs=(), name_key=np.zeros_like(self.memory.classes[0].name_key), threshold=None)

    def _with_earlier_classes(self, memory: Memory) -> Memory:
        """Remove the classes that the entry made, unless others have filled them since, and undo a merge's target."""
        unused = classes_made(self.entry) & memory.classes_lacking("example", "description")
        if len(memory.classes) - len(unused) < 2:
            unused = set()
        earlier = {own.name: own for own in self.entry.undo.inserted_classes} if self.kind == "merge-classes" else {}
        classes = tuple(earlier.get(own.name, own) for own in memory.classes if own.name not in unused)
        return replace(memory.filtered(lambda example: unused.isdisjoint(example.labels)), classes=classes)


def plan_revert(memory: Memory, history: History, entry_id: object) -> Revert:
    """Find the entry, and refuse it where it cannot be taken back alone."""
    ids = [str(entry.summary["id"]) for entry in history]
    if (wanted := str(plain_value(entry_id))) not in ids:
        raise UsageError(
            f"The history has no edit {quote_value(entry_id)}. It may have been undone, or be too old to be kept. "
            "Give an id that the history lists."
        )
    entries = history[ids.index(wanted) :]
    changes = {entry.summary["id"]: own for entry, own in changes_by_entry(memory, entries)}
    revert = Revert(memory, entries[0], entries[1:], changes)
    if revert.kind == "purge":
        raise UsageError(f"Edit {wanted} erased texts for good, so it cannot be taken back. Add them again instead.")
    for later in revert.later_in_force:
        if later.summary.get("reverted") == revert.entry.summary["id"]:
            raise EditConflict(
                f"Edit {wanted} has been taken back already, by {cite_entry(later.summary)}.", later.summary
            )
    if dependents := _dependents(revert):
        last = dependents[-1].summary
        advice = "" if kind_of(last) == "purge" else " Take that one back first."
        raise EditConflict(f"Edit {wanted} cannot be taken back, since {cite_entry(last)} depends on it.{advice}", last)
    return revert


def _dependents(revert: Revert) -> list[Entry]:
    """Return the later entries that build on this one's work, or have ended a class that its examples would need."""
    ended = label_keys(classes_ended(revert.entry))
    needed = label_keys(label for change in revert.own_changes if change.before for label in change.before.labels)
    needed -= ended
    found = []
    for later in revert.later_in_force:
        moves = class_moves(later.summary)
        needed = frozenset(moves.get(key, key) for key in needed)
        lacking = needed & keys_ended(later)
        if lacking or _shares_examples(revert, later) or _builds_on_classes(revert, later) or _rescores(revert, later):
            found.append(later)
    return found


def _shares_examples(revert: Revert, later: Entry) -> bool:
    """Say whether it changed one of the same examples, or labelled anew a text that would come back."""
    own = revert.own_changes
    if kind_of(later.summary) == "purge":
        # A purge rewrites the history without its texts, which may leave an entry with nothing but their ids.
        summary = revert.entry.summary
        return not own and bool(summary.get("ids") or summary.get("added") or summary.get("relabelled"))
    if revert.kind == "rename-class" or kind_of(later.summary) in MOVES_CLASSES:
        return False
    theirs = revert.changes[later.summary["id"]]
    if revert.kind == "merge-classes":
        theirs = [change for change in theirs if change.after]  # a split passes over an example that is gone
    ids = {change.example.id for change in own}
    returning = {change.example.digest for change in own if not change.after and change.example.source == "person"}
    return any(
        change.example.id in ids or (not change.before and change.example.digest in returning) for change in theirs
    )


def _builds_on_classes(revert: Revert, later: Entry) -> bool:
    """Say whether it reshaped one of the same classes, or has examples that would end up in the wrong one."""
    if not _reshaped(revert.entry).isdisjoint(_reshaped(later)):
        return True
    if "out_of" in later.summary:
        # A label from the time of the merge does not say which of the split classes it means.
        return any(later.summary["out_of"] in change.before.labels for change in revert.own_changes if change.before)
    if revert.kind not in ("merge-classes", "drop-class"):
        return False
    ending = label_keys(classes_made(revert.entry))
    if "reverted" in later.summary and "into" in revert.entry.summary:
        ending |= label_keys([revert.entry.summary["into"]])  # an older example has come back under the merged name
    rows = [change.after for change in revert.changes[later.summary["id"]] if change.after]
    return any(not ending.isdisjoint(label_keys(row.labels)) for row in rows)


def _reshaped(entry: Entry) -> frozenset[str]:
    """Return the classes that an entry made, ended, merged into or gave a threshold."""
    summary = entry.summary
    named = [summary.get("into"), summary.get("out_of"), summary.get("label")]
    return label_keys([*classes_made(entry), *classes_ended(entry), *(name for name in named if name is not None)])


def _rescores(revert: Revert, later: Entry) -> bool:
    """Say whether one of the two was made for the scores, or under the threshold, that the other left."""
    kinds = (revert.kind, kind_of(later.summary))
    if kinds == ("threshold", "threshold"):
        return revert.entry.summary.get("label") == later.summary.get("label")
    return kinds in (
        ("threshold", "retrain"),
        ("retrain", "threshold"),
        ("retrain", "retrain"),
        ("merge-classes", "retrain"),
    )
