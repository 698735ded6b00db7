"""What users call to predict, to explain and to look at a model. The Hugging Face classes and an export inherit it."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, overload

import numpy as np

from ..encoding.tokens import BATCH_SIZE, WINDOW
from ..memory.edits import pool_chunks
from ..memory.history import stale_threshold
from ..memory.inputs import Inputs, Records, Texts, plain_value
from ..memory.labels import Label
from ..memory.memory import example_records
from ..support import JsonObject, UsageError, logger, progress_bar, quote_value, quote_values
from .editable import Editable
from .frames import frame_columns, result_columns
from .prediction import Prediction
from .scorer import Scorer, word_effects

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..memory.report import Estimate


class Classifier(Editable):
    """A text classifier that decides from the nearest examples in its memory."""

    def predict(
        self,
        texts: Inputs,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
        at_least_one: bool | None = None,
    ) -> list[Prediction]:
        """Classify texts.

        Args:
            texts: One text, or a list, array or Series of them. A blank or missing one gets no label. Records work
                too, with the columns that the model was made from: dicts, a dict of lists, a DataFrame, a Dataset or an
                Arrow table.
            text_pairs: The second text of each.
            batch_size: Texts per pass through the encoder.
            progress: Show a bar on a terminal.
            at_least_one: Give a text its likeliest tag where none reaches the threshold. By default that is done if
                every example has a tag and no threshold was set.

        Returns:
            One prediction per text, in the order given.

        Example:
            >>> [prediction.label for prediction in model.predict(["I was charged twice", ""])]
            ['Billing', None]
        """
        records = self._records(texts, text_pairs)
        return self._predict(self._parts.scorer(), records, batch_size, progress, at_least_one, explain=False)

    def predict_frame(self, frame: "DataFrame", *, batch_size: int = BATCH_SIZE, progress: bool = False) -> "DataFrame":
        """Classify the rows of a DataFrame that has the columns that the model was made from.

        Args:
            frame: The rows. It is left as it is.
            batch_size: Texts per pass through the encoder.
            progress: Show a bar on a terminal.

        Returns:
            A copy on the same index, with `predicted_label` (for tags a list, `predicted_labels`), `predicted_score`,
            `best_label`, `abstain_reason`, `unfamiliar` and `truncated`. Labels in levels add `predicted_parent`.
            Their types depend on the model alone, and are the same for any rows or none.

        Example:
            >>> import pandas
            >>> model.predict_frame(pandas.DataFrame({"text": ["I was charged twice"]}, [7])).predicted_label[7]
            'Billing'
        """
        if not hasattr(frame, "assign"):
            raise UsageError(f"frame={quote_value(frame)} is no DataFrame. For other inputs, use `predict`.")
        # One version gives both the answers and their types, whatever is edited meanwhile.
        scorer = self._parts.scorer()
        predictions = self._predict(scorer, self._records(frame, None), batch_size, progress, None, explain=False)
        columns = frame_columns(result_columns(scorer.memory, predictions))
        if replaced := [name for name in columns if name in frame.columns]:
            logger.warning("The results replace the columns %s in the copy.", quote_values(replaced))
        return frame.assign(**columns)

    @overload
    def explain(  # type: ignore[overload-overlap]
        self,
        texts: str | Mapping[str, object],
        text_pairs: str | None = None,
        *,
        batch_size: int = ...,
        progress: bool = ...,
        at_least_one: bool | None = ...,
        words: bool = ...,
    ) -> Prediction: ...

    @overload
    def explain(
        self,
        texts: Iterable[str | Mapping[str, object] | None],
        text_pairs: Texts | None = None,
        *,
        batch_size: int = ...,
        progress: bool = ...,
        at_least_one: bool | None = ...,
        words: bool = ...,
    ) -> list[Prediction]: ...

    def explain(
        self,
        texts: Inputs,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
        at_least_one: bool | None = None,
        words: bool = False,
    ) -> Prediction | list[Prediction]:
        """Classify texts, and show the examples behind each score.

        Args:
            texts: As for `predict`.
            text_pairs: The second text of each.
            batch_size: Texts per pass through the encoder.
            progress: Show a bar on a terminal.
            at_least_one: As for `predict`.
            words: Also find each word's effect, by leaving it out. A long text's passage is taken alone. To bound the
                time, neighbors are left out together in a text of over about 25 words, or 50 with a small encoder.
                A question or a second text counts towards those.

        Returns:
            A prediction with its `neighbors`, or a list of them if `texts` is not one text or record.

        Example:
            >>> model.explain("I was charged twice").neighbors[0].text
            'I was charged twice'
        """
        records = self._records(texts, text_pairs)
        found = self._predict(self._parts.scorer(), records, batch_size, progress, at_least_one, explain=True)
        if words:
            found = [
                replace(one, words=word_effects(self._parts, one.best_label, one.passage or text, pair))
                for one, text, pair in zip(found, records.texts, records.pairs, strict=True)
            ]
        return found[0] if records.is_single else found

    def encode(self, texts: Inputs, text_pairs: Texts | None = None, *, batch_size: int = BATCH_SIZE) -> np.ndarray:
        """Compute the encoder's vectors of these texts. They are the first view of the keys that the memory holds.

        Args:
            texts: As for `predict`.
            text_pairs: The second text of each.
            batch_size: Texts per pass through the encoder.

        Returns:
            A float32 array with a row per text. They have length 1 only if the encoder normalises them.

        Example:
            >>> model.encode(["a text", "another"]).shape == (2, model.config.hidden_size)
            True
        """
        parts = self._parts
        records = self._records(texts, text_pairs)
        encoded = parts.encoder.encode(records.texts, records.pairs, checked_batch_size(batch_size))
        memory = parts.scorer().memory
        return np.ascontiguousarray(memory.kernel.views.part(pool_chunks(memory, encoded).keys))

    @property
    def labels(self) -> list[Label]:
        """The classes, in the order of the logits.

        Example:
            >>> model.labels
            ['Billing', 'Login']
        """
        return self._memory.labels

    @property
    def threshold(self) -> float | None:
        """The score under which `predict` abstains, or withholds a tag.

        Example:
            >>> model.threshold is None
            True
        """
        memory = self._memory
        return memory.least_score if memory.threshold or memory.multi_label else None

    @property
    def threshold_is_stale(self) -> bool:
        """Whether the memory has been edited since the threshold was set. `reestimate` sets it again.

        Example:
            >>> model.set_threshold(0.6)
            >>> model.relabel(0, "Login")
            >>> model.threshold_is_stale
            True
        """
        return stale_threshold(self._memory) is not None

    @property
    def estimate(self) -> "Estimate | None":
        """The accuracy to expect, or None if it was not measured.

        `on` says what it is about: "checks" are the real traffic, which is usually worse than "examples". It has
        `accuracy`, its 95% `accuracy_interval`, `macro_f1`, `ece` (None where these were not the calibrated scores),
        the `rows` and the `method` that it comes from, and whether edits have made it `stale`. For tags, `accuracy`
        is the share of texts with exactly their tags, and `micro_f1` has a `micro_f1_interval`. With checks it also
        has the day of the `newest_check`. docs/checks.md describes its `answers` and `with_machine`.

        Example:
            >>> low, high = model.estimate["accuracy_interval"]
            >>> low <= model.estimate["accuracy"] <= high
            True
        """
        memory = self._memory
        if "estimate" not in memory.report:
            return None
        estimate = copy.deepcopy(memory.report["estimate"])
        if "answers" in memory.report:
            estimate["answers"] = memory.report["answers"].copy()
            if estimate.get("on") != "checks":  # a saved model may have a bound that no checks stand behind
                estimate["answers"]["precision_lower_bound"] = None
        return {"on": "examples", "stale": estimate.pop("revision") != memory.revision, **estimate}

    def examples(self) -> list[JsonObject]:
        """List the memory.

        Returns:
            Rows that `fit` can train on, with `id`, `text`, `label` or `labels`, and any `text_pair`. With checks or
            machine labels, each also has its `source`, and the `draw` that a check is from.

        Example:
            >>> model.examples()[0]
            {'id': 0, 'text': 'I was charged twice', 'label': 'Billing'}
        """
        memory = self._memory
        return example_records(memory, memory.own_examples)

    def _predict(
        self,
        scorer: Scorer,
        records: Records,
        batch_size: int,
        progress: bool,
        at_least_one: bool | None,
        *,
        explain: bool,
    ) -> list[Prediction]:
        batch_size = checked_batch_size(batch_size)
        parts = self._parts
        predictions = []
        with progress_bar("Predicting", len(records.texts), progress) as advance:
            for start in range(0, len(records.texts), WINDOW):
                window = slice(start, start + WINDOW)
                encoded = parts.encoder.encode(records.texts[window], records.pairs[window], batch_size, advance)
                predictions += scorer.predictions(encoded, explain=explain, at_least_one=at_least_one)
        return predictions


def checked_batch_size(batch_size: object) -> int:
    size = plain_value(batch_size)
    if not isinstance(size, int) or size < 1:
        raise UsageError(f"batch_size={quote_value(batch_size)} is not valid. Give a whole number from 1.")
    return size
