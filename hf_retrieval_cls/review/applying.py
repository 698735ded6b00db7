"""Many corrections as one edit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..data.sources import Row
from ..inference.classifier import Classifier
from ..inference.readout import Encoded
from ..memory.edits import add, relabel
from ..memory.labels import Label, label_key
from ..memory.memory import Example, ExampleId, Memory, text_digest
from ..support.errors import UsageError, quote_values
from ..support.formats import JsonObject

# Enough to show the effect, and quick with any memory.
_MOST_COMPARED = 5000


@dataclass
class Changes:
    added: list[Row] = field(default_factory=list)
    relabelled: dict[ExampleId, tuple[Label, ...]] = field(default_factory=dict)
    unchanged: int = 0
    taken_ids: list[ExampleId] = field(default_factory=list)  # they name other texts, so their rows get new ones


def changes_for(memory: Memory, rows: Sequence[Row], place: Callable[[int], str]) -> Changes:
    """A row means the examples that have its text, or else the one that has its id if it gives no text."""
    by_id = {str(example.id): example for example in memory.examples}
    changes = Changes()
    decided = dict[str | None, Row]()
    new_ids = set[str]()
    for row in rows:
        named = None if row.id is None else by_id.get(str(row.id))
        if not row.text and named is None:
            raise UsageError(f"{place(row.number)} has a label, but no text and no known id. Give one, or clear it.")
        is_named = named is not None and (not row.text or _is_same_text(named, row))
        digest = named.digest if named and is_named else text_digest(row.text, row.text_pair)
        if (first := decided.setdefault(digest, row)) is not row:
            if _keys(first.labels) != _keys(row.labels):
                raise UsageError(
                    f"{place(row.number)} gives the label {quote_values(row.labels)} to the text that {place(first.number)} "
                    f"labels {quote_values(first.labels)}. Make them agree."
                )
            changes.unchanged += 1
        elif copies := memory.by_digest.get(digest):
            differing = {one.id: row.labels for one in copies if _keys(one.labels) != _keys(row.labels)}
            changes.relabelled |= differing
            changes.unchanged += not differing
        elif row.id is not None and (named or str(row.id) in new_ids):
            changes.taken_ids.append(row.id)
            changes.added.append(replace(row, id=None))
        else:
            new_ids.add(str(row.id))
            changes.added.append(row)
    return changes


def apply_changes(classifier: Classifier, changes: Changes) -> None:
    if not (changes.added or changes.relabelled):
        return
    classifier.check_reads_labels()
    rows = changes.added
    multi_label = classifier.store.memory.multi_label
    encoded = classifier.encoder.encode([row.text for row in rows], [row.text_pair for row in rows])

    def given(label_sets: Sequence[tuple[Label, ...]]) -> list[object]:
        return [labels if multi_label else labels[0] for labels in label_sets]

    def change(memory: Memory) -> Memory:
        memory = relabel(memory, list(changes.relabelled), given(list(changes.relabelled.values())))
        return add(memory, encoded, given([row.labels for row in rows]), [row.id for row in rows], correction=True)

    def summarize(before: Memory, after: Memory) -> JsonObject:
        labels = [label for own in (*(row.labels for row in rows), *changes.relabelled.values()) for label in own]
        added = [example.id for example in after.examples[len(before) :]]
        return {
            "action": "apply",
            "added": added,
            "relabelled": list(changes.relabelled),
            "labels": list(dict.fromkeys(labels)),
        }

    classifier.edit(change, summarize, note_classes=False)


def side_effects(
    classifier: Classifier, before: Memory, after: Memory, changes: Changes
) -> tuple[int, list[JsonObject]]:
    """How many other examples were scored, each without itself, and those whose answer the changes turn."""
    others = [
        row for row, one in enumerate(before.examples) if one.kind == "example" and one.id not in changes.relabelled
    ]
    rows = before.rows.take(others[:: 1 + len(others) // _MOST_COMPARED])
    old, new = (
        _answers(memory, classifier.scores_without_own(memory, Encoded.of_rows(rows))) for memory in (before, after)
    )
    return len(rows), [
        {"id": example.id, "text": example.text, "labels": list(example.labels), "before": first, "after": second}
        for example, first, second in zip(rows.examples, old, new, strict=True)
        if first != second
    ]


def _answers(memory: Memory, scores: np.ndarray) -> list[list[Label]]:
    labels = memory.labels
    if memory.multi_label:
        return [[labels[tag] for tag in np.flatnonzero(line >= memory.least_score)] for line in scores]
    return [[labels[best]] for best in scores.argmax(1)]


def _is_same_text(example: Example, row: Row) -> bool:
    """A spreadsheet may have changed its spacing."""
    if example.text is None:
        return example.digest == text_digest(row.text, row.text_pair)
    return example.kind == "example" and label_key(example.text) == label_key(row.text)


def _keys(labels: Sequence[Label]) -> set[str]:
    return set(map(label_key, labels))
