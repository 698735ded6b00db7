"""The one way back. `undo` and `revert` differ only in which entry they hand to `Revert`.

Where the same edits have been in force before, the memory returns to that very version. Otherwise the entry's own
difference is applied, and the labels are worked out anew from the edits that stay.
"""

from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import TYPE_CHECKING, Self

from ..support import UsageError, quote_value
from .edits import (
    drop_class,
    merge_classes,
    rename_class,
    with_emptied_classes,
    with_label_sets,
    with_next_revision,
    with_threshold,
)
from .history import Entry
from .inputs import plain_value
from .labels import Label, LabelSet, class_indices, label_key
from .memory import Memory
from .rows import Example, ExampleId
from .timeline import CLASS_EDITS, EditConflict, Timeline, cite_entry

if TYPE_CHECKING:
    from .report import Action


@dataclass(frozen=True)
class Revert:
    """An entry that may be taken back."""

    timeline: Timeline
    entry: Entry

    @classmethod
    def of_newest(cls, timeline: Timeline) -> Self:
        """Take the newest edit in force. No later one can depend on it."""
        edits = [timeline.chain(entry)[0] for entry in timeline.since()]
        edits = [entry for entry in edits if "reverted" not in entry.summary]
        if not edits:
            raise UsageError("There is no edit to undo: the history has none that is in force.")
        return cls(timeline, edits[-1])

    @classmethod
    def of_id(cls, timeline: Timeline, entry_id: object) -> Self:
        """Find the entry, and refuse it where it cannot be taken back alone."""
        entry = next((entry for entry in timeline.history if str(entry.id) == str(plain_value(entry_id))), None)
        if entry is None:
            raise UsageError(
                f"The history has no edit {quote_value(entry_id)}. It may be too old to be kept. "
                "Give an id that the history lists."
            )
        if entry.kind == "purge":
            raise UsageError(f"Edit {entry.id} is about texts that were erased for good. Add them again instead.")
        if later := timeline.taken_back_by(entry):
            raise EditConflict(
                f"Edit {entry.id} has been taken back already, by {cite_entry(later.summary)}.", later.summary
            )
        revert = cls(timeline, entry)
        others = timeline.since(revert.last.id)
        if timeline.is_in_force(entry):  # an older edit that has gone meanwhile did not depend on this one
            others = list(filter(timeline.is_in_force, others))
        if found := timeline.conflict(timeline.footprint(revert.last).rests_on, others):
            raise _conflict(entry, found[0])
        return revert

    @property
    def last(self) -> Entry:
        """The end of the entry's chain, which has made the same change most recently."""
        return self.timeline.chain(self.entry)[-1]

    def action(self) -> "Action":
        """Describe the new entry. A change of classes is spelled out, so that it can be followed like any other."""
        old = self.entry.summary
        action: Action = {"action": "revert", "reverted": old["id"], "of": self.entry.kind}
        if "by" in old:
            action["made_by"] = old["by"]
        if "old" in old:
            action |= {"old": old["new"], "new": old["old"]}
        elif "into" in old:
            action |= {"labels": old["labels"], "out_of": old["into"]}
        elif "out_of" in old:
            action |= {"labels": old["labels"], "into": old["out_of"]}
        elif "label" in old:  # a dropped class, or the threshold of one
            action["label"] = old["label"]
        elif changes := self.timeline.changes(self.last):
            action["ids"] = [change.example.id for change in changes]
        return action

    def earlier_version(self) -> Memory | None:
        """Return the latest version that had the very edits which stay, with its figures, if there was one."""
        differing = frozenset([self.last.id])  # the chains whose edits are not yet as they are to be
        ways_back: dict[frozenset[int], tuple[Entry, ...]] = {differing: ()}
        for entry in reversed(self.timeline.history):
            way = (*ways_back[differing], entry)
            differing ^= {self.timeline.chain(entry)[-1].id}
            ways_back.setdefault(differing, way)  # a known one is shorter: the entries in between cancel out
            if not differing:
                break
        # The entries of another encoder's time know nothing of this one's own rows.
        if differing or (len(way) > 1 and any(step.kind == "retrain" for step in way)):
            return None
        return reduce(lambda memory, step: step.undo.apply(memory), way, self.timeline.memory)

    def new_version(self) -> Memory:
        """Return the memory without the entry's work, and with that of all others."""
        memory = self.timeline.memory
        undo = self.last.undo
        action = self.action()
        if "old" in action:
            changed = rename_class(memory, action["old"], action["new"])
        elif "into" in action:
            changed = merge_classes(memory, action["labels"], action["into"])
        elif self.last.kind == "drop-class" and not self.last.class_moves:
            changed = drop_class(memory, action["label"])
        elif self.last.kind == "threshold" and "label" in action:
            (index,) = class_indices([action["label"]], memory.labels, "The threshold's label")
            earlier = next(old.threshold for old in undo.inserted_classes if old.name == action["label"])
            changed = with_next_revision(with_threshold(memory, memory.threshold))
            changed = changed.with_class(index, replace(memory.classes[index], threshold=earlier))
        elif self.last.kind == "threshold":
            changed = with_threshold(memory, undo.threshold)
        elif self.last.kind == "retrain":
            names = self.timeline.present_names([old.name for old in undo.inserted_classes], self.last.id)
            changed = replace(
                memory.with_class_thresholds({names[old.name]: old.threshold for old in undo.inserted_classes}),
                calibration=undo.calibration or memory.calibration,
                threshold=undo.threshold,
                report=undo.report or memory.report,
            )
        else:
            changed = self._with_given_labels(self._with_earlier_rows())
        return self._without_idle_classes(with_emptied_classes(memory, changed))

    def _with_earlier_rows(self) -> Memory:
        """Apply the entry's own difference to the rows, and bring back the classes that a merge or a drop ended."""
        memory = with_next_revision(self.timeline.memory)
        undo = self.last.undo
        memory = replace(memory, rows=undo.applied_to(memory.rows, relabels=self.last.kind not in CLASS_EDITS))
        if self.last.kind not in CLASS_EDITS:
            return memory

        # What another encoder knew of a class is of no use to this one.
        is_same_encoder = not any(entry.kind == "retrain" for entry in self.timeline.since(self.last.id))
        earlier = {old.name: old for old in undo.inserted_classes}
        classes = list(memory.classes)
        for index, present in enumerate(classes):
            if is_same_encoder and label_key(present.name) in self.last.classes_named:  # the merge's target
                classes[index] = earlier.get(present.name, memory.blank_class(present.name))
        for position, old in zip(undo.class_positions, undo.inserted_classes, strict=True):
            if label_key(old.name) in self.last.classes_ended:
                blank = replace(memory.blank_class(old.name), is_none=old.is_none)
                classes.insert(position, old if is_same_encoder else blank)
        return replace(memory, classes=tuple(classes))

    def _with_given_labels(self, memory: Memory) -> Memory:
        """Give the rows that this touches the labels of their last edit in force, under today's class names."""
        given = self._last_given()
        if self.last.kind not in CLASS_EDITS:
            touched = {change.example.id for change in self.timeline.changes(self.last, with_derived=True)}
            given = {name: labels for name, labels in given.items() if name in touched}

        @cache
        def followed(label: Label, entry_id: int) -> Label | Entry:
            return self.timeline.followed(label, entry_id, passing_over=self.last)

        def labels_of(example: Example) -> LabelSet:
            entry_id, labels = given[example.id]
            names = [followed(label, entry_id) for label in labels]
            drops = [name for name in names if isinstance(name, Entry)]
            if drops and not (memory.multi_label and example.kind == "example"):  # which only loses the tag
                raise _conflict(self.entry, drops[0])
            return tuple(name for name in names if not isinstance(name, Entry))

        rows = [row for row, example in enumerate(memory.examples) if example.id in given]
        examples = list(memory.examples)
        memory, label_sets = with_label_sets(memory, [labels_of(examples[row]) for row in rows])
        for row, labels in zip(rows, label_sets, strict=True):
            if labels != examples[row].labels:
                examples[row] = replace(examples[row], labels=labels)
        return memory.with_examples(examples)

    def _last_given(self) -> dict[ExampleId, tuple[int, LabelSet]]:
        """Return the labels that each row of the history was last given, with the id of the entry of that time."""
        staying = {entry.id for entry in self._edits_that_stay() if not entry.class_moves}
        given: dict[ExampleId, tuple[int, LabelSet]] = {}
        for entry in self.timeline.history:
            for before, after in self.timeline.changes(entry, with_derived=True):
                if before:
                    given.setdefault(before.id, (entry.id - 1, before.labels))
                if after and entry.id in staying:
                    given[after.id] = (entry.id, after.labels)
        return given

    def _without_idle_classes(self, memory: Memory) -> Memory:
        """Remove the classes that have no example, and that only edits which are no longer in force have made."""
        wanted = set(map(label_key, self.timeline.memory.labels))
        for entry in reversed(self.timeline.history):
            wanted -= entry.classes_made
            wanted |= entry.classes_ended
        for entry in self._edits_that_stay():
            wanted |= entry.classes_named
            wanted -= entry.classes_ended
            wanted |= entry.classes_made
        idle = {name for name in memory.classes_lacking("example", "description") if label_key(name) not in wanted}
        if not idle or len(memory.classes) - len(idle) < 2:
            return memory
        classes = tuple(present for present in memory.classes if present.name not in idle)
        return replace(memory.filtered(lambda example: idle.isdisjoint(example.labels)), classes=classes)

    def _edits_that_stay(self) -> list[Entry]:
        """Return the first entry of each chain that is in force afterwards."""
        others = [entry for entry in self.timeline.since() if entry is not self.last]
        staying = others if self.timeline.is_in_force(self.last) else [*others, self.last]
        return [self.timeline.chain(entry)[0] for entry in staying]


def _conflict(entry: Entry, later: Entry) -> EditConflict:
    advice = "" if later.kind == "purge" else " Take that one back first."
    reason = "stands in the way" if "reverted" in entry.summary else "depends on it"
    return EditConflict(
        f"Edit {entry.id} cannot be taken back, since {cite_entry(later.summary)} {reason}.{advice}", later.summary
    )
