"""The classifier as a scikit-learn estimator."""

from collections.abc import Sequence
from os import PathLike
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from .data.examples import read_descriptions
from .data.sources import DataSource
from .data.table import ReadOptions
from .inference.prediction import Prediction
from .memory.inputs import text_lists
from .memory.labels import ClassIndex, Descriptions, Label, clean_label, label_key
from .support import JsonObject, UsageError, quote_value
from .training.fit import fit


class RetrievalClassifier(ClassifierMixin, BaseEstimator):
    """`fit` as a scikit-learn estimator. After fitting, `model_` is the model and `classes_` its classes.

    Args:
        quality: As for `fit`: "instant", "fast", "best" or None.
        encoder: A Hub name or folder; by default one is chosen from the data.
        label_descriptions: By class, what it means. For an indicator matrix, the classes are the column numbers.
        random_state: The seed, or a `RandomState` to draw one from.
        options: More keywords for `fit`, such as `{"max_steps": 50}`.

    Example:
        >>> texts, y = [row["text"] for row in rows], [row["label"] for row in rows]
        >>> RetrievalClassifier(quality="instant", encoder=encoder).fit(texts, y).predict_proba(texts).shape
        (5, 2)
    """

    def __init__(
        self,
        quality: str | None = None,
        *,
        encoder: str | PathLike[str] | None = None,
        label_descriptions: "Descriptions | DataSource | None" = None,
        random_state: int | np.random.RandomState | None = None,
        options: JsonObject | None = None,
    ) -> None:
        self.quality = quality
        self.encoder = encoder
        self.label_descriptions = label_descriptions
        self.random_state = random_state
        self.options = options

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Make the model.

        Args:
            X: A list, array or Series of texts, or a table of one column of them, or of two for pairs.
            y: A label each, or for tags an indicator matrix.

        Returns:
            This estimator.

        Example:
            >>> tags = [[1, 0], [1, 1], [0, 1]]
            >>> RetrievalClassifier("instant", encoder=encoder).fit(["soup", "soup ball", "ball"], tags).classes_
            array([0, 1])
        """
        if y is None:
            raise UsageError("RetrievalClassifier requires y to be passed, but the target y is None.")
        texts, pairs = _columns(X)
        check_consistent_length(texts, y)
        check_classification_targets(y)
        is_matrix = type_of_target(y) == "multilabel-indicator"
        if is_matrix:
            y = matrix = y.toarray() if issparse(y) else np.asarray(y)  # type: ignore[union-attr]
            classes = np.arange(matrix.shape[1])
            numbers = [np.flatnonzero(line).tolist() for line in matrix]
        else:
            classes, inverse = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            numbers = inverse[:, None].tolist()
        names = _names(classes)
        rows = [
            {"text": text, "text_pair": pair, "label": [names[number] for number in row_classes]}
            for text, pair, row_classes in zip(texts, pairs, numbers, strict=True)
        ]
        seed = 42 if self.random_state is None else self.random_state
        options: JsonObject = {"disable_tqdm": True, "seed": seed, **(self.options or {})}
        self.model_ = fit(
            rows,
            quality=self.quality,
            encoder=self.encoder,
            label_descriptions=self._descriptions(classes, names),
            multi_label=is_matrix,
            **options,
        )
        self.classes_ = classes
        self._binarizer = LabelBinarizer().fit(y)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Score texts.

        Args:
            X: As for `fit`.

        Returns:
            A row per text and a column per class of `classes_`. The rows sum to 1, except for tags.

        Example:
            >>> estimator = RetrievalClassifier("instant", encoder=encoder).fit(["soup", "ball"], ["food", "sport"])
            >>> estimator.predict_proba(["soup"]).sum().round(3)
            np.float64(1.0)
        """
        return self._in_class_order([list(found.scores.values()) for found in self._predictions(X)], float)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Classify texts. It never abstains.

        Args:
            X: As for `fit`.

        Returns:
            A class per text, or for tags an indicator matrix.

        Example:
            >>> RetrievalClassifier("instant", encoder=encoder).fit(["soup", "ball"], [7, 9]).predict(["ball"])
            array([9])
        """
        given = []
        for found in self._predictions(X):
            labels = found.labels if found.labels or self.model_.config.multi_label else [found.best_label]
            given.append([label in labels for label in found.scores])
        return self._binarizer.inverse_transform(self._in_class_order(given, int))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags

    def _descriptions(self, classes: np.ndarray, names: list[Label]) -> dict[Label, str | Sequence[str]] | None:
        if self.label_descriptions is None:
            return None
        described = read_descriptions(self.label_descriptions, ReadOptions())
        # A file has its labels as text, whatever their type in y.
        name_of = dict(zip([*map(str, classes.tolist()), *classes.tolist()], names * 2, strict=True))
        for label in described:
            if label not in name_of:
                raise UsageError(f"label_descriptions has the class {quote_value(label)}, and y does not. Add it to y.")
        return {name_of[label]: texts for label, texts in described.items()} or None

    def _predictions(self, X: ArrayLike) -> list[Prediction]:
        check_is_fitted(self)
        return self.model_.predict(*_columns(X))

    def _in_class_order(self, rows: Sequence[Sequence[float]], dtype: type) -> np.ndarray:
        """Reorder the columns. A class that had no example, such as a tag in a small fold, gets zeros."""
        shape = (len(rows), len(self.model_.labels) + 1)
        values: np.ndarray = np.array([[*row, 0] for row in rows], dtype).reshape(shape)
        places = map(ClassIndex(self.model_.labels).find, _names(self.classes_))
        return values[:, [-1 if place is None else place for place in places]]


def _columns(X: ArrayLike) -> tuple[list[str], list[str | None]]:
    table = np.asarray(X, dtype=object)
    if table.ndim == 1:
        return text_lists(table, None)
    if table.ndim != 2 or table.shape[1] not in (1, 2):
        raise UsageError(f"X has the shape {table.shape}. Give a list of texts, or two columns of them for pairs.")
    return text_lists(table[:, 0], table[:, 1] if table.shape[1] == 2 else None)


def _names(classes: np.ndarray) -> list[Label]:
    """Keep the classes' own names, which say what they mean, unless the model would take two of them for one."""
    names = [name for label in classes.tolist() if (name := clean_label(str(label), "y")) is not None]
    return names if len(set(map(label_key, names))) == len(classes) else list(range(len(classes)))
