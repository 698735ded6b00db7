"""Predicting, explaining and editing, over any encoder and readout. The model's own methods document the arguments."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from tqdm.auto import tqdm

from .answers import answers
from .descriptions import Descriptions, described_classes
from .edits import (
    add,
    describe,
    drop_class,
    merge_classes,
    relabel,
    remove,
    rename_class,
    revised,
    rows_of,
    set_threshold,
)
from .errors import UsageError, listed, logger, shown, suggestion
from .formats import JsonObject
from .inputs import Texts, as_list, one_each, plain_value, text_lists
from .interfaces import Encoder, Readout
from .labels import Label, class_indices, required_label
from .memory import ExampleId, Memory
from .prediction import Prediction
from .store import Change, MemoryStore

Ids = ExampleId | Iterable[ExampleId | None]
Labels = Label | Iterable[Label]
# Texts are encoded this many at a time, and searched in blocks of at most so many rows and cells, to bound memory use.
_WINDOW = 4096
_SEARCH_ROWS, _SEARCH_CELLS = 256, 1 << 23
_NEW_CLASSES_NAMED = 12
_BLIND = "This model's predictions do not read the memory's labels (objective='none' or use_memory_labels=False)"


@dataclass(frozen=True)
class Classifier:
    encoder: Encoder
    readout: Readout
    store: MemoryStore
    after_edit: Callable[[], object] = lambda: None

    def predict(
        self, texts: Texts, text_pairs: Texts | None, batch_size: int, *, explain: bool, progress: bool
    ) -> list[Prediction]:
        first, second = text_lists(texts, text_pairs)
        batch_size = _checked_batch_size(batch_size)
        memory, predictions = self.store.memory, []
        block_size = max(1, min(_SEARCH_ROWS, _SEARCH_CELLS // max(1, len(memory))))
        with tqdm(
            total=len(first), desc="Predicting", unit="text", disable=None if progress else True, leave=False
        ) as bar:
            for start in range(0, len(first), _WINDOW):
                window = slice(start, start + _WINDOW)
                encoded = self.encoder.encode(first[window], second[window], batch_size, bar.update)
                for offset in range(0, len(encoded.texts), block_size):
                    block = encoded[offset : offset + block_size]
                    reading = self.readout.read(memory, block, explain=explain)
                    predictions += answers(memory, block, reading, apply_corrections=self.readout.reads_labels)
        return predictions

    def encode(self, texts: Texts, text_pairs: Texts | None, batch_size: int) -> np.ndarray:
        return self.encoder.encode(*text_lists(texts, text_pairs), _checked_batch_size(batch_size)).keys

    def examples(self) -> list[JsonObject]:
        memory = self.store.memory
        has_pairs = any(memory.text_pairs)
        return [
            {
                "id": example.id,
                "text": example.text,
                **({"text_pair": example.text_pair} if has_pairs else {}),
                "label": memory.classes[label].name,
            }
            for example, label in zip(memory.examples, memory.label_indices.tolist(), strict=True)
            if example.kind == "example"
        ]

    def add_examples(self, texts: Texts, labels: Labels, text_pairs: Texts | None, ids: Ids | None) -> list[ExampleId]:
        first, second = text_lists(texts, text_pairs)
        names = one_each(labels, len(first), "labels")
        given = [None] * len(first) if ids is None else one_each(as_list(ids, "ids"), len(first), "ids")
        if "" in first:
            raise UsageError(f"texts[{first.index('')}] is blank. Give a text, or leave the example out.")
        if not self.readout.reads_labels:
            class_indices(names, self.store.memory.labels, f"{_BLIND}, so it cannot gain a class")
            logger.warning("%s, so the labels of these examples correct nothing.", _BLIND)
        if not first:
            return []
        encoded = self.encoder.encode(first, second)
        after = self._edit(
            lambda memory: add(memory, encoded, names, given, correction=True),
            lambda before, after: _about_rows("add", after, range(len(before), len(after))),
        )
        return [example.id for example in after.examples[-len(first) :]]

    def relabel(self, ids: Ids, labels: Labels) -> None:
        if not self.readout.reads_labels:
            raise UsageError(f"{_BLIND}, so relabelling would change nothing. Train again with the defaults.")
        given = as_list(ids, "ids")
        names = one_each(labels, len(given), "labels")
        if given:
            self._edit(
                lambda memory: relabel(memory, given, names),
                lambda _, after: _about_rows("relabel", after, rows_of(after, given)),
            )

    def remove_examples(self, ids: Ids, *, purge: bool) -> None:
        given = as_list(ids, "ids")
        if not given:
            return
        if not purge:
            self._edit(
                lambda memory: remove(memory, given),
                lambda before, _: _about_rows("remove", before, rows_of(before, given)),
            )
        elif copies := self.store.purge(given):
            logger.warning("The memory has the same text under the id %s too.", listed(old.id for old in copies))

    def rename_class(self, old: Label, new: Label) -> None:
        names = {"old": plain_value(old), "new": required_label(new, "The new name")}
        self._edit(lambda memory: rename_class(memory, old, new), lambda *_: {"action": "rename-class", **names})

    def merge_classes(self, labels: Labels, into: Label) -> None:
        sources, target = as_list(labels, "labels"), required_label(into, "into")
        self._edit(
            lambda memory: merge_classes(memory, sources, target),
            lambda *_: {"action": "merge-classes", "labels": sources, "into": target},
        )

    def drop_class(self, label: Label) -> None:
        def summarize(before: Memory, after: Memory) -> JsonObject:
            (name,) = set(before.labels) - set(after.labels)
            return {
                "action": "drop-class",
                "label": name,
                "examples": len(before.own_examples) - len(after.own_examples),
            }

        self._edit(lambda memory: drop_class(memory, label), summarize)

    def describe_classes(self, descriptions: Descriptions) -> None:
        described = described_classes(descriptions, self.store.memory.labels)
        labels = [label for label, texts in described.items() for _ in texts]
        if labels:
            encoded = self.encoder.encode(
                [text for texts in described.values() for text in texts], [None] * len(labels)
            )
            self._edit(
                lambda memory: describe(revised(memory), encoded, labels),
                lambda *_: {"action": "describe", "labels": list(described)},
            )

    def set_threshold(self, threshold: float | None, abstain_unfamiliar: bool = False) -> None:
        self._edit(
            lambda memory: set_threshold(memory, threshold, abstain_unfamiliar),
            lambda _, after: {"action": "threshold", "threshold": after.threshold and after.threshold.score},
        )

    def estimate(self) -> JsonObject | None:
        memory = self.store.memory
        estimate = copy.deepcopy(memory.report.get("estimate"))
        return estimate and {"stale": estimate.pop("revision") != memory.revision, **estimate}

    def history(self) -> list[JsonObject]:
        return [copy.deepcopy(entry.summary) for entry in self.store.snapshot()[1]]

    def undo(self) -> JsonObject:
        summary = self.store.undo()
        self.after_edit()
        if summary["action"] == "purge":
            logger.warning("Purged examples cannot be brought back, so only the purge's entry left the history.")
        return copy.deepcopy(summary)

    def _edit(self, change: Change, summarize: Callable[[Memory, Memory], JsonObject]) -> Memory:
        before, after = self.store.edit(change, summarize)
        self.after_edit()
        _note_new_classes(before.labels, after.labels[len(before.labels) :])
        if stale_threshold(after) and not stale_threshold(before):
            logger.warning("%s", stale_threshold(after))
        return after


def stale_threshold(memory: Memory) -> str | None:
    """A note, if the memory has been edited since its threshold was set."""
    if memory.threshold is None or not memory.threshold.score or memory.threshold.revision == memory.revision:
        return None
    return (
        "The threshold was set before the memory was edited, so it may no longer give its precision. Set it again with "
        f"`retrieval-cls memory threshold MODEL --target-precision {memory.threshold.target_precision or 'P'}`, or "
        "`reestimate` in Python."
    )


def _about_rows(action: str, memory: Memory, rows: Iterable[int]) -> JsonObject:
    examples = [memory.examples[row] for row in rows]
    labels = dict.fromkeys(label for example in examples for label in example.labels)
    return {"action": action, "ids": [example.id for example in examples], "labels": list(labels)}


def _note_new_classes(known: list[Label], new: list[Label]) -> None:
    """A typing slip makes a class too."""
    for index, label in enumerate(new[:_NEW_CLASSES_NAMED]):
        if hint := suggestion(label, [*known, *new[:index]], cutoff=0.8):
            logger.warning("New class: %s.%s If so, undo this edit.", shown(label), hint)
        else:
            logger.info("New class: %s.", shown(label))
    if len(new) > _NEW_CLASSES_NAMED:
        logger.info("And %d more new classes.", len(new) - _NEW_CLASSES_NAMED)


def _checked_batch_size(batch_size: object) -> int:
    size = plain_value(batch_size)
    if not isinstance(size, int) or size < 1:
        raise UsageError(f"batch_size={shown(batch_size)} is not valid. Give a whole number from 1.")
    return size
