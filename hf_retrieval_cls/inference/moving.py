"""Moving a memory, with its history, to another encoder. The examples are the truth, and only their keys change."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from ..encoding.tokens import Encoder, encode_missing
from ..memory.edits import pool_chunks
from ..memory.history import Entry, History, append_entry
from ..memory.labels import Label
from ..memory.memory import LabelClass, Memory
from ..memory.report import Action
from ..memory.rows import DERIVED_KINDS, Encoded, Example, Rows
from ..memory.timeline import Timeline


class Mover:
    """Puts any later version of a memory under one encoder. No text is encoded twice, so catching up is quick."""

    def __init__(self, encoder: Encoder, target: Memory, last_entry_id: int, *, takes_descriptions: bool) -> None:
        """`target` is the memory that the encoder came with. Its class names are those as of `last_entry_id`."""
        self._encoder = encoder
        self._target = target
        self._last_entry_id = last_entry_id
        self._kinds = ("example", "description") if takes_descriptions else ("example",)
        self._known = Encoded.of_rows(target.without_kinds(*DERIVED_KINDS).rows)

    def encode_ahead(self, timeline: Timeline) -> None:
        """Encode the texts that are new in this version, which is the slow part of moving it."""

        def encode(texts: list[str], pairs: list[str | None]) -> Encoded:
            return pool_chunks(self._target, self._encoder.encode(texts, pairs), leave_out=True)

        examples = self._staying(timeline)
        examples += [example for entry in timeline.history for _, example in self._held_by(timeline, entry)]
        wanted = [(example.text or "", example.text_pair) for example in examples]
        self._known = encode_missing(self._known, wanted, encode)

    def names(self, timeline: Timeline) -> dict[Label, Label | None]:
        """Return what each of the encoder's classes is called in this version, or None for one that is gone."""
        return timeline.present_names(self._target.labels, self._last_entry_id)

    def moved(self, timeline: Timeline) -> tuple[Memory, History]:
        """Return the live examples, classes, thresholds and history, with the encoder's keys and settings."""
        self.encode_ahead(timeline)
        live = timeline.memory
        names = self.names(timeline)
        own_rows = self._own_rows(timeline, names)
        memory = replace(
            self._target.following(live),
            rows=self._keyed(self._staying(timeline)) + own_rows[None],
            classes=self._classes(live, names),
            threshold=live.threshold,
            fields=live.fields,
        )
        left_out = np.flatnonzero([example.kind not in self._kinds for example in live.examples])
        entries = []
        for entry in timeline.history:
            held = self._held_by(timeline, entry)
            inserted = self._keyed([example for _, example in held])
            if entry.id in own_rows:
                inserted += own_rows[entry.id]
            # Each goes back to its place among the rows that stay, and the encoder's own go to the end.
            places = [position - int(np.searchsorted(left_out, position)) for position, _ in held]
            places += [len(memory)] * (len(inserted) - len(held))
            positions = tuple(accumulate(places, lambda previous, place: max(previous + 1, place)))
            entries.append(replace(entry, undo=replace(entry.undo, inserted=inserted, positions=positions)))
        return memory, tuple(entries)

    def _held_by(self, timeline: Timeline, entry: Entry) -> list[tuple[int, Example]]:
        """Return the rows that reverting the entry can bring back, each after its position."""
        kinds = set(self._kinds)
        # The encoder has no row for the name of a class that was dropped or described before its time.
        if "description" in kinds and timeline.chain(entry)[0].id <= self._last_entry_id:
            kinds.add("name")
        rows = zip(entry.undo.positions, entry.undo.inserted.examples, strict=True)
        return [(position, example) for position, example in rows if example.kind in kinds]

    def _staying(self, timeline: Timeline) -> list[Example]:
        """Return the user's rows, and those of class names that a revert has brought back since the encoder's time."""
        reverts = [entry for entry in timeline.since(self._last_entry_id) if not timeline.is_in_force(entry)]
        returned = {one.id for entry in reverts for _, one in self._held_by(timeline, timeline.chain(entry)[0])}
        return [one for one in timeline.memory.examples if one.kind in self._kinds or one.id in returned]

    def _keyed(self, examples: list[Example]) -> Rows:
        return self._known.of_texts((example.text or "", example.text_pair) for example in examples).as_rows(examples)

    def _own_rows(self, timeline: Timeline, names: dict[Label, Label | None]) -> dict[int | None, Rows]:
        """Sort the encoder's class names and pseudo-labels by the later edit that takes them away, or None."""
        describers: dict[object, tuple[int, Label]] = {}
        for entry in timeline.since(self._last_entry_id):
            if entry.kind == "describe" and timeline.is_in_force(entry):
                for (label,) in (change.after.labels for change in timeline.changes(entry) if change.after):
                    describers.setdefault(timeline.followed(label, entry.id), (entry.id, label))

        fates = {label: timeline.followed(label, self._last_entry_id) for label in names}
        groups: dict[int | None, dict[int, Example]] = {None: {}}
        for row, example in enumerate(self._target.examples):
            if example.kind not in DERIVED_KINDS:
                continue
            fate = fates[example.labels[0]]
            holder = None
            name = names[example.labels[0]]
            if example.kind == "name" and fate in describers:
                holder, name = describers[fate]
            elif isinstance(fate, Entry):
                holder, name = fate.id, fate.summary["label"]
            if name is not None:
                groups.setdefault(holder, {})[row] = replace(example, labels=(name,))
        return {
            holder: replace(self._target.rows.take(list(rows)), examples=tuple(rows.values()))
            for holder, rows in groups.items()
        }

    def _classes(self, live: Memory, names: dict[Label, Label | None]) -> tuple[LabelClass, ...]:
        """Give each live class the head outputs of the encoder's classes that have become it."""
        no_key = np.zeros_like(self._target.classes[0].name_key)
        classes = {label_class.name: replace(label_class, outputs=(), name_key=no_key) for label_class in live.classes}
        for label_class in self._target.classes:
            if (name := names[label_class.name]) is not None:
                outputs = tuple(sorted(classes[name].outputs + label_class.outputs))
                classes[name] = replace(classes[name], outputs=outputs, name_key=label_class.name_key)
        return tuple(classes.values())


def with_measurements(memory: Memory, measured: Memory) -> Memory:
    """Take the calibration, the thresholds and the figures of another version of the same model."""
    return replace(
        memory.with_class_thresholds({label_class.name: label_class.threshold for label_class in measured.classes}),
        calibration=measured.calibration,
        threshold=measured.threshold,
        report=measured.report,
    )


def with_swap_entry(live: Memory, swapped: Memory, history: History, action: Action) -> tuple[Memory, History]:
    """Record a swap as an edit that leaves the rows alone, and whose undo brings back all that was measured."""
    before = replace(with_measurements(swapped, live), classes=live.classes)
    return append_entry(history, before, swapped, action)
