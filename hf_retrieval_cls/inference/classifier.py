"""Predicting, explaining and editing, over any encoder and readout. The model's own methods document the arguments."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Protocol

import numpy as np

from ..memory.chunk_weights import pool_chunks
from ..memory.edits import (
    add,
    describe,
    drop_class,
    merge_classes,
    relabel,
    remove,
    rename_class,
    rows_of,
    set_threshold,
    with_next_revision,
)
from ..memory.history import Change, MemoryStore
from ..memory.inputs import Texts, as_list, is_single, one_each, plain_value, tags_each, text_lists
from ..memory.labels import Descriptions, Label, class_indices, described_classes, required_label
from ..memory.memory import ExampleId, Memory
from ..storage.manifest import Provenance
from ..support.errors import UsageError, logger, quote_value, quote_values, spelling_hint
from ..support.formats import JsonObject
from ..support.progress import progress_bar
from .explanation import word_effects
from .kernel import Kernel
from .prediction import Prediction
from .readout import BATCH_SIZE, Encoded, Encoder, Reading, Readout
from .scorer import answers

Ids = ExampleId | Iterable[ExampleId | None]
Labels = Label | Iterable[Label | Iterable[Label]]
# Texts are encoded this many at a time, and searched in blocks of at most so many rows and cells, to bound memory use.
_WINDOW = 4096
_SEARCH_ROWS = 64
_SEARCH_CELLS = 1 << 23
_NEW_CLASSES_NAMED = 12
_BLIND = "This model's predictions do not read the memory's labels (objective='none' or use_memory_labels=False)"


@dataclass(frozen=True)
class Classifier:
    encoder: Encoder
    readout: Readout
    store: MemoryStore
    after_edit: Callable[[], object] = lambda: None

    @property
    def labels(self) -> list[Label]:
        return self.store.memory.labels

    @property
    def threshold(self) -> float | None:
        memory = self.store.memory
        return None if memory.threshold is None and not memory.multi_label else memory.least_score

    @property
    def threshold_is_stale(self) -> bool:
        return stale_threshold(self.store.memory) is not None

    @property
    def estimate(self) -> JsonObject | None:
        memory = self.store.memory
        estimate = copy.deepcopy(memory.report.get("estimate"))
        return estimate and {"stale": estimate.pop("revision") != memory.revision, **estimate}

    def predict(
        self,
        texts: Texts,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
        at_least_one: bool | None = None,
    ) -> list[Prediction]:
        return self._predict(texts, text_pairs, batch_size, progress, at_least_one, explain=False)

    def explain(
        self,
        texts: Texts,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
        at_least_one: bool | None = None,
        words: bool = False,
    ) -> Prediction | list[Prediction]:
        first, second = text_lists(texts, text_pairs)
        found = self._predict(first, second, batch_size, progress, at_least_one, explain=True)
        if words:
            found = list(map(self.with_words, found, first, second))
        return found[0] if isinstance(texts, str) else found

    def encode(self, texts: Texts, text_pairs: Texts | None = None, *, batch_size: int = BATCH_SIZE) -> np.ndarray:
        encoded = self.encoder.encode(*text_lists(texts, text_pairs), _checked_batch_size(batch_size))
        return pool_chunks(self.store.memory, encoded).keys

    def over(self, memory: Memory) -> "Classifier":
        """Another classifier, which no edit of this one reaches, and whose edits stay with it."""
        return Classifier(self.encoder, self.readout, MemoryStore(memory))

    def answer(self, encoded: Encoded, *, explain: bool = False, at_least_one: bool | None = None) -> list[Prediction]:
        """For texts that are encoded already, as when the same ones are asked about after each edit."""
        memory = self.store.memory
        corrects = self.readout.reads_labels
        return [
            prediction
            for block, reading in self.readings(memory, encoded, explain=explain)
            for prediction in answers(memory, block, reading, apply_corrections=corrects, at_least_one=at_least_one)
        ]

    def readings(self, memory: Memory, encoded: Encoded, *, explain: bool = False) -> Iterator[tuple[Encoded, Reading]]:
        size = max(1, min(_SEARCH_ROWS, _SEARCH_CELLS // max(1, len(memory))))
        for start in range(0, len(encoded.texts), size):
            block = pool_chunks(memory, encoded[start : start + size])
            yield block, self.readout.read(memory, block, explain=explain)

    def scores_without_own(self, memory: Memory, encoded: Encoded) -> np.ndarray:
        """[texts, classes] probabilities, where no text sees itself or a copy of itself."""
        scores = [np.zeros((0, len(memory.classes)))]
        for start in range(0, len(encoded.texts), _SEARCH_ROWS):
            found = self.readout.logits_without_own(
                memory, pool_chunks(memory, encoded[start : start + _SEARCH_ROWS], without_own=True)
            )
            scores.append(np.einsum("nm,nmc->nc", np.exp(found.log_weights), memory.probabilities(found.logits)))
        return np.concatenate(scores)

    def with_words(self, prediction: Prediction, text: str, text_pair: str | None) -> Prediction:
        memory = self.store.memory
        if prediction.best_label not in memory.labels:  # another thread has dropped it since
            return prediction

        def scores_of(texts: list[str]) -> np.ndarray:
            readings = self.readings(memory, self.encoder.encode(texts, [text_pair] * len(texts)))
            return np.concatenate(
                [found.probabilities[:, memory.labels.index(prediction.best_label)] for _, found in readings]
            )

        return replace(prediction, words=word_effects(prediction.passage or text, scores_of))

    def examples(self) -> list[JsonObject]:
        memory = self.store.memory
        has_pairs = any(memory.text_pairs)
        return [
            {
                "id": example.id,
                "text": example.text,
                **({"text_pair": example.text_pair} if has_pairs else {}),
                **({"labels": list(example.labels)} if memory.multi_label else {"label": example.labels[0]}),
            }
            for example in memory.own_examples
        ]

    def add_examples(
        self, texts: Texts, labels: Labels, text_pairs: Texts | None = None, *, ids: Ids | None = None
    ) -> list[ExampleId]:
        first, second = text_lists(texts, text_pairs)
        names = self._labels_each(labels, len(first), texts)
        given = [None] * len(first) if ids is None else one_each(as_list(ids, "ids"), len(first), "ids")
        if "" in first:
            raise UsageError(f"texts[{first.index('')}] is blank. Give a text, or leave the example out.")
        if not self.readout.reads_labels:
            flat = [label for own in names for label in as_list(own, "labels")]
            class_indices(flat, self.labels, f"{_BLIND}, so it cannot gain a class")
            logger.warning("%s, so the labels of these examples correct nothing.", _BLIND)
        if not first:
            return []
        encoded = self.encoder.encode(first, second)
        after = self.edit(
            lambda memory: add(memory, encoded, names, given, correction=True),
            lambda before, after: _about_rows("add", after, range(len(before), len(after))),
        )
        return [example.id for example in after.examples[-len(first) :]]

    def relabel(self, ids: Ids, labels: Labels) -> None:
        self.check_reads_labels()
        given = as_list(ids, "ids")
        names = self._labels_each(labels, len(given), ids)
        if given:
            self.edit(
                lambda memory: relabel(memory, given, names),
                lambda _, after: _about_rows("relabel", after, rows_of(after, given)),
            )

    def check_reads_labels(self) -> None:
        if not self.readout.reads_labels:
            raise UsageError(f"{_BLIND}, so relabelling would change nothing. Train again with the defaults.")

    def remove_examples(self, ids: Ids, *, purge: bool = False) -> None:
        given = as_list(ids, "ids")
        if not given:
            return
        if not purge:
            self.edit(
                lambda memory: remove(memory, given),
                lambda before, _: _about_rows("remove", before, rows_of(before, given)),
            )
        elif copies := self.store.purge(given):
            logger.warning("The memory has the same text under the id %s too.", quote_values(old.id for old in copies))

    def rename_class(self, old: Label, new: Label) -> None:
        names = {"old": plain_value(old), "new": required_label(new, "The new name")}
        self.edit(lambda memory: rename_class(memory, old, new), lambda *_: {"action": "rename-class", **names})

    def merge_classes(self, labels: Labels, into: Label) -> None:
        sources = as_list(labels, "labels")
        target = required_label(into, "into")
        self.edit(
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

        self.edit(lambda memory: drop_class(memory, label), summarize)

    def describe_classes(self, label_descriptions: Descriptions) -> None:
        if not isinstance(self.readout, Kernel):
            raise UsageError("Descriptions need readout='kernel'. Load the model with it, or add examples instead.")
        described = described_classes(label_descriptions, self.store.memory.labels)
        labels = [label for label, texts in described.items() for _ in texts]
        if labels:
            encoded = self.encoder.encode(
                [text for texts in described.values() for text in texts], [None] * len(labels)
            )
            self.edit(
                lambda memory: describe(with_next_revision(memory), encoded, labels),
                lambda *_: {"action": "describe", "labels": list(described)},
            )

    def set_threshold(self, threshold: float | None, *, abstain_unfamiliar: bool = False) -> None:
        self.edit(
            lambda memory: set_threshold(memory, threshold, abstain_unfamiliar),
            lambda _, after: {"action": "threshold", "threshold": after.threshold and after.threshold.score},
        )

    def history(self) -> list[JsonObject]:
        return [copy.deepcopy(entry.summary) for entry in self.store.snapshot()[1]]

    def undo(self) -> JsonObject:
        summary = self.store.undo()
        self.after_edit()
        if summary["action"] == "purge":
            logger.warning("Purged examples cannot be brought back, so only the purge's entry left the history.")
        return copy.deepcopy(summary)

    def edit(
        self, change: Change, summarize: Callable[[Memory, Memory], JsonObject], *, note_classes: bool = True
    ) -> Memory:
        before, after = self.store.edit(change, summarize)
        self.after_edit()
        if note_classes:
            _note_new_classes(before.labels, after.labels[len(before.labels) :])
        if stale_threshold(after) and not stale_threshold(before):
            logger.warning("%s", stale_threshold(after))
        return after

    def _predict(
        self,
        texts: Texts,
        pairs: Texts | None,
        batch_size: int,
        progress: bool,
        at_least_one: bool | None,
        *,
        explain: bool,
    ) -> list[Prediction]:
        first, second = text_lists(texts, pairs)
        batch_size = _checked_batch_size(batch_size)
        predictions = []
        now = self.over(self.store.memory)
        with progress_bar("Predicting", len(first), progress) as advance:
            for start in range(0, len(first), _WINDOW):
                window = slice(start, start + _WINDOW)
                encoded = self.encoder.encode(first[window], second[window], batch_size, advance)
                predictions += now.answer(encoded, explain=explain, at_least_one=at_least_one)
        return predictions

    def _labels_each(self, labels: Labels, count: int, examples: object) -> list[object]:
        if self.store.memory.multi_label:
            return tags_each(labels, count, is_single(examples))
        return one_each(labels, count, "labels")


class Model(Protocol):
    """What the Hugging Face classes and an exported model have in common."""

    @property
    def classifier(self) -> Classifier: ...

    @property
    def provenance(self) -> Provenance: ...

    def save_pretrained(self, save_directory: str | PathLike[str]) -> None: ...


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
        if hint := spelling_hint(label, [*known, *new[:index]], cutoff=0.8):
            logger.warning("New class: %s.%s If so, undo this edit.", quote_value(label), hint)
        else:
            logger.info("New class: %s.", quote_value(label))
    if len(new) > _NEW_CLASSES_NAMED:
        logger.info("And %d more new classes.", len(new) - _NEW_CLASSES_NAMED)


def _checked_batch_size(batch_size: object) -> int:
    size = plain_value(batch_size)
    if not isinstance(size, int) or size < 1:
        raise UsageError(f"batch_size={quote_value(batch_size)} is not valid. Give a whole number from 1.")
    return size
