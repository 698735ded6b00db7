"""Edits to a memory, as functions from one state to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .errors import UsageError, listed, shown
from .labels import Label, check_classes, class_indices, label_key, required_label
from .memory import ROW_TENSORS, ExampleId, MemoryState


@dataclass(frozen=True)
class Encoded:
    """What the memory keeps of each text besides the text."""

    keys: Tensor
    static_keys: Tensor
    fingerprints: Tensor


def add(
    state: MemoryState,
    texts: Sequence[str],
    text_pairs: Sequence[str | None],
    labels: Sequence[Any],
    ids: Sequence[ExampleId | None],
    encoded: Encoded,
    *,
    correction: bool,
) -> MemoryState:
    new_ids, next_id = assign_ids(state, ids)
    state, indices = _with_classes(state, labels)
    edits = state.edits + correction
    return replace(
        state,
        ids=state.ids + new_ids,
        texts=[*state.texts, *texts],
        text_pairs=[*state.text_pairs, *text_pairs],
        labels=torch.cat([state.labels, indices]),
        keys=torch.cat([state.keys, encoded.keys]),
        static_keys=torch.cat([state.static_keys, encoded.static_keys]),
        fingerprints=torch.cat([state.fingerprints, encoded.fingerprints]),
        corrections=torch.cat([state.corrections, torch.full((len(texts),), edits if correction else 0)]),
        next_id=next_id,
        edits=edits,
    )


def relabel(state: MemoryState, ids: Sequence[ExampleId], labels: Sequence[Any]) -> MemoryState:
    rows = rows_of(state, ids)
    state, indices = _with_classes(state, labels)
    return replace(
        state,
        labels=state.labels.index_copy(0, rows, indices),
        corrections=state.corrections.index_fill(0, rows, state.edits + 1),
        edits=state.edits + 1,
    )


def remove(state: MemoryState, ids: Sequence[ExampleId]) -> MemoryState:
    gone = set(rows_of(state, ids).tolist())
    return replace(select(state, [row for row in range(len(state)) if row not in gone]), edits=state.edits + 1)


def rename_class(state: MemoryState, old: Any, new: Any) -> MemoryState:
    (index,) = class_indices([old], state.classes, "rename_class")
    classes = list(state.classes)
    classes[index] = required_label(new, "The new name")
    if any(label_key(new) == label_key(label) for label in classes[:index] + classes[index + 1 :]):
        raise UsageError(f"rename_class: the class {shown(new)} exists. Merge the two classes, or pick another name.")
    # The old name's key would go on describing the class.
    return replace(state, classes=classes, name_keys=state.name_keys.index_fill(0, torch.tensor(index), 0))


def merge_classes(state: MemoryState, sources: Sequence[Any], into: Any) -> MemoryState:
    merged = set(class_indices(sources, state.classes, "merge_classes"))
    if not merged:
        raise UsageError("merge_classes: no class was given. Name at least one.")
    state, indices = _with_classes(state, [into])
    target = int(indices)
    outputs = list(state.outputs)
    outputs[target] = sorted(output for index in merged | {target} for output in state.outputs[index])
    labels = state.labels.masked_fill(torch.isin(state.labels, torch.tensor(sorted(merged))), target)
    return _without_classes(replace(state, labels=labels, outputs=outputs), merged - {target}, "merge_classes")


def drop_class(state: MemoryState, label: Any) -> MemoryState:
    (index,) = class_indices([label], state.classes, "drop_class")
    kept = (state.labels != index).nonzero().flatten().tolist()
    return _without_classes(select(state, kept), {index}, "drop_class")


def without_texts(state: MemoryState) -> MemoryState:
    return replace(state, texts=[None] * len(state), text_pairs=[None] * len(state))


def rows_of(state: MemoryState, ids: Sequence[ExampleId]) -> Tensor:
    """Ids compare as text, because a command line cannot tell 7 from "7"."""
    row = {str(example_id): index for index, example_id in enumerate(state.ids)}
    if missing := [example_id for example_id in ids if str(example_id) not in row]:
        raise UsageError(
            f"The memory has no example with id {listed(missing)}. `examples()` and `memory list` show the ids."
        )
    rows = [row[str(example_id)] for example_id in ids]
    if len(set(rows)) < len(rows):
        raise UsageError(f"The ids {listed(ids)} name an example twice. Give each once.")
    return torch.tensor(rows, dtype=torch.long)


def assign_ids(state: MemoryState, given: Sequence[ExampleId | None]) -> tuple[list[ExampleId], int]:
    taken = {str(example_id) for example_id in state.ids}
    next_id = state.next_id
    for example_id in given:
        if example_id is None:
            continue
        name = str(example_id)
        if isinstance(example_id, bool) or not isinstance(example_id, str | int) or not name.strip():
            raise UsageError(f"The id {shown(example_id)} is not valid. Give a name or a whole number.")
        if name in taken:
            raise UsageError(f"The id {shown(example_id)} is taken. Give another, or relabel that example.")
        taken.add(name)
        # Generated ids stay above every number ever used, so an old id never comes to mean another example.
        if name.isascii() and name.isdigit() and len(name) < 100:
            next_id = max(next_id, int(name) + 1)
    ids: list[ExampleId] = []
    for example_id in given:
        ids.append(next_id if example_id is None else example_id)
        next_id += example_id is None
    return ids, next_id


def _with_classes(state: MemoryState, labels: Sequence[Any]) -> tuple[MemoryState, Tensor]:
    """The state with a class for each label, and the labels' indices."""
    cleaned: list[Label] = [required_label(label, f"labels[{index}]") for index, label in enumerate(labels)]
    classes = {label_key(label): label for label in state.classes}
    for label in cleaned:
        classes.setdefault(label_key(label), label)
    names = list(classes.values())
    check_classes(names, "labels")
    outputs = state.outputs + [[] for _ in names[len(state.classes) :]]
    indices = torch.tensor(class_indices(cleaned, names, "labels"), dtype=torch.long)
    name_keys = torch.nn.functional.pad(state.name_keys, (0, 0, 0, len(names) - len(state.classes)))
    return replace(state, classes=names, outputs=outputs, name_keys=name_keys), indices


def _without_classes(state: MemoryState, gone: set[int], place: str) -> MemoryState:
    kept = [index for index in range(len(state.classes)) if index not in gone]
    classes = [state.classes[index] for index in kept]
    check_classes(classes, place)
    return replace(
        state,
        labels=torch.searchsorted(torch.tensor(kept), state.labels),
        name_keys=state.name_keys[kept],
        classes=classes,
        outputs=[state.outputs[index] for index in kept],
        edits=state.edits + 1,
    )


def select(state: MemoryState, rows: list[int]) -> MemoryState:
    records: dict[str, Any] = {
        name: [getattr(state, name)[row] for row in rows] for name in ("ids", "texts", "text_pairs")
    }
    return replace(state, **records, **{name: getattr(state, name)[rows] for name in ROW_TENSORS})
