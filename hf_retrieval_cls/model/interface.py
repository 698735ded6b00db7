"""The methods that users call on a model: predict, explain, and edit its memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from .editing import add, drop_class, merge_classes, relabel, remove, rename_class
from .errors import UsageError, logger, shown
from .inference import BATCH_SIZE, Prediction, as_list, encode, predict, text_lists
from .labels import Label, class_indices
from .memory import ExampleId, MemoryState

Texts = str | Sequence[str]
Ids = ExampleId | Sequence[ExampleId]
Labels = Label | Sequence[Label]
_BLIND = "This model's predictions do not read the memory's labels (objective='none' or use_memory_labels=False)"


class ClassifierMixin:
    def predict(
        self: Any,
        texts: Texts,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
    ) -> list[Prediction]:
        """One prediction per text, in the order given."""
        return predict(self, texts, text_pairs, batch_size, explain=False, progress=progress)

    def explain(
        self: Any,
        texts: Texts,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
    ) -> Any:
        """A prediction with its neighbors; a list of them if `texts` is a list.

        The score is the sum of `weight * score` over the neighbors.
        """
        predictions = predict(self, texts, text_pairs, batch_size, explain=True, progress=progress)
        return predictions[0] if isinstance(texts, str) else predictions

    @property
    def labels(self: Any) -> list[Label]:
        """The classes, in the order of the logits."""
        return list(self._state().classes)

    def examples(self: Any) -> list[dict[str, Any]]:
        """The memory as rows that `fit` can train on: id, text, text_pair where there are pairs, and label."""
        state = self._state()
        has_pairs = any(state.text_pairs)
        rows = zip(state.ids, state.texts, state.text_pairs, state.labels.tolist(), strict=True)
        return [
            {"id": name, "text": text, **({"text_pair": pair} if has_pairs else {}), "label": state.classes[label]}
            for name, text, pair, label in rows
        ]

    def add_examples(
        self: Any, texts: Texts, labels: Labels, text_pairs: Texts | None = None, *, ids: Ids | None = None
    ) -> list[ExampleId]:
        """Remember examples and return their ids. A new label is a new class, and one label may serve all texts."""
        first, second = text_lists(texts, text_pairs)
        names = _one_each(labels, len(first), "labels")
        given = [None] * len(first) if ids is None else _one_each(as_list(ids, "ids"), len(first), "ids")
        for index, text in enumerate(first):
            if not text.strip():
                raise UsageError(f"texts[{index}] is blank. Give a text, or leave the example out.")
        if not self.config.reads_labels:
            class_indices(names, self.labels, f"{_BLIND}, so it cannot gain a class")
            logger.warning("%s, so the labels of these examples correct nothing.", _BLIND)
        if not first:
            return []
        encoded = encode(self, first, second)
        state = self._edit(lambda state: add(state, first, second, names, given, encoded, correction=True))
        return state.ids[-len(first) :]

    def relabel(self: Any, ids: Ids, labels: Labels) -> None:
        """Give examples other labels. A new label is a new class, and one label may serve all ids."""
        if not self.config.reads_labels:
            raise UsageError(f"{_BLIND}, so relabelling would change nothing. Train again with the defaults.")
        ids = as_list(ids, "ids")
        self._edit(lambda state: relabel(state, ids, _one_each(labels, len(ids), "labels")))

    def remove_examples(self: Any, ids: Ids) -> None:
        """Forget examples. What the encoder learned from them stays in its weights."""
        self._edit(lambda state: remove(state, as_list(ids, "ids")))

    def rename_class(self: Any, old: Label, new: Label) -> None:
        self._edit(lambda state: rename_class(state, old, new))

    def merge_classes(self: Any, labels: Labels, into: Label) -> None:
        """Fold classes into `into`, which may be one of them, another class, or a new name."""
        self._edit(lambda state: merge_classes(state, as_list(labels, "labels"), into))

    def drop_class(self: Any, label: Label) -> None:
        """Remove a class with all its examples."""
        self._edit(lambda state: drop_class(state, label))

    @property
    def threshold(self: Any) -> float | None:
        """The score under which `predict` abstains."""
        return self._state().calibration.get("threshold")

    def set_threshold(self: Any, threshold: float | None) -> None:
        """Make `predict` abstain under this score, or never with None."""
        if threshold is not None and not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise UsageError(f"threshold={shown(threshold)} is not valid. Give a number from 0 to 1, or None.")

        def change(state: MemoryState) -> MemoryState:
            kept = {name: value for name, value in state.calibration.items() if name != "threshold"}
            return replace(state, calibration=kept if threshold is None else {**kept, "threshold": float(threshold)})

        self._edit(change)

    def set_corpus(self: Any, corpus: str | PathLike | Sequence[str]) -> None:
        """Give fusion its corpus: a folder from `retrieval-cls index`, or a list of texts to search exactly."""
        if self.config.fusion == "none":
            raise UsageError("A corpus has no use with fusion='none'. Choose a fusion, or leave the corpus out.")
        self._state().required_texts("Changing the corpus")
        if isinstance(corpus, str | PathLike):
            self.corpus.attach(Path(corpus))
        else:
            texts = list(dict.fromkeys(text for text in text_lists(corpus, None)[0] if text.strip()))
            if not texts:
                raise UsageError("The corpus has no text. Give at least one that is not blank.")
            self.corpus.fill(texts, self.query_encoder(texts).cpu().numpy())
        # Keys depend on the corpus, through the neighbors that were fused into them.
        self._edit(lambda old: replace(old, keys=encode(self, old.required_texts("This"), old.text_pairs).keys))

    def _edit(self: Any, change: Callable[[MemoryState], MemoryState]) -> MemoryState:
        self._state()
        state = self.memory.edit(change)
        self._state()  # carries new class names over to the config
        return state


def _one_each(values: Any, count: int, name: str) -> list[Any]:
    if isinstance(values, str | int):
        return [values] * count
    values = as_list(values, name)
    if len(values) != count:
        raise UsageError(f"There are {len(values)} {name} for {count} examples. Give one each.")
    return values
