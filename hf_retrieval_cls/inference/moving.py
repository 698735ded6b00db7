"""Moving a memory, with its history, to another encoder. The examples are the truth, and only their keys change."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..encoding.tokens import Encoder, encode_missing
from ..memory.edits import pool_chunks
from ..memory.history import Edit, History, append_entry, removed_examples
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

    def encode_ahead(self, live: Memory, history: History) -> None:
        """Encode the texts that are new in this version, which is the slow part of moving it."""

        def encode(texts: list[str], pairs: list[str | None]) -> Encoded:
            return pool_chunks(self._target, self._encoder.encode(texts, pairs), leave_out=True)

        examples = self._movable([*live.examples, *removed_examples(history)])
        wanted = [(example.text or "", example.text_pair) for example in examples]
        self._known = encode_missing(self._known, wanted, encode)

    def names(self, live: Memory, history: History) -> dict[Label, Label | None]:
        """Return what each of the encoder's classes is called in this version, or None for one that is gone."""
        return Timeline(live, history).present_names(self._target.labels, self._last_entry_id)

    def moved(self, live: Memory, history: History) -> tuple[Memory, History]:
        """Return the live examples, classes, thresholds and history, with the encoder's keys and settings."""
        self.encode_ahead(live, history)
        names = self.names(live, history)
        memory = replace(
            self._target.following(live),
            rows=self._keyed(self._movable(live.examples)) + self._derived_rows(live, names),
            classes=self._classes(live, names),
            threshold=live.threshold,
            fields=live.fields,
        )
        left_out = np.flatnonzero([example.kind not in self._kinds for example in live.examples])
        entries = []
        for entry in history:
            undo = replace(
                entry.undo,
                inserted=self._keyed(self._movable(entry.undo.inserted.examples)),
                positions=self._positions(entry.undo, left_out),
            )
            entries.append(replace(entry, undo=undo))
        return memory, tuple(entries)

    def _movable(self, examples: Sequence[Example]) -> list[Example]:
        return [example for example in examples if example.kind in self._kinds]

    def _keyed(self, examples: list[Example]) -> Rows:
        return self._known.of_texts((example.text or "", example.text_pair) for example in examples).as_rows(examples)

    def _positions(self, undo: Edit, left_out: np.ndarray) -> tuple[int, ...]:
        """Return where the removed examples go back to, now that the rows `left_out` are no longer before them."""
        positions: list[int] = []
        for position, example in zip(undo.positions, undo.inserted.examples, strict=True):
            if example.kind in self._kinds:
                shifted = position - int(np.searchsorted(left_out, position))
                positions.append(max(shifted, positions[-1] + 1 if positions else 0))  # no two share a place
        return tuple(positions)

    def _derived_rows(self, live: Memory, names: dict[Label, Label | None]) -> Rows:
        """Return the encoder's class names and pseudo-labels, less the names of classes that are described by now."""
        described = {example.labels for example in live.examples if example.kind == "description"}
        rows = []
        examples = []
        for row, example in enumerate(self._target.examples):
            name = names[example.labels[0]] if example.kind in DERIVED_KINDS else None
            if name is not None and not (example.kind == "name" and (name,) in described):
                rows.append(row)
                examples.append(replace(example, labels=(name,)))
        return replace(self._target.rows.take(rows), examples=tuple(examples))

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
    thresholds = {label_class.name: label_class.threshold for label_class in measured.classes}
    return replace(
        memory,
        classes=tuple(
            replace(label_class, threshold=thresholds.get(label_class.name)) for label_class in memory.classes
        ),
        calibration=measured.calibration,
        threshold=measured.threshold,
        report=measured.report,
    )


def with_swap_entry(live: Memory, swapped: Memory, history: History, action: Action) -> tuple[Memory, History]:
    """Record a swap as an edit that leaves the rows alone, and whose undo brings back all that was measured."""
    before = replace(with_measurements(swapped, live), classes=live.classes)
    return append_entry(history, before, swapped, action)
