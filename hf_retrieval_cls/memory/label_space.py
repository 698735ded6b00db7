"""The two kinds of task: each text has exactly one label, or it has any number of tags.

Inside the package a row always has a tuple of labels, and whatever depends on the kind is asked of its label space.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import numpy as np

from ..support.errors import UsageError, quote_values
from .inputs import as_list, is_single, one_each
from .labels import Label, LabelSet, required_label
from .levels import Parents, path_of


class LabelSpace(Protocol):
    field: str  # the name of a row's labels in what users read and write
    explanation_fields: tuple[str, ...]  # the fields of an explanation that only this kind fills
    problem_type: str | None  # transformers' name for it
    figure: Literal["accuracy", "micro_f1"]  # what an estimate is quoted in
    figure_title: str
    retrieved: int  # how many examples the kernel weighs
    balance: float  # the kernel's default for the power of a class's size that divides its score
    even_odds: float  # the kernel's score at which a class is as likely as not, before calibration

    def allows(self, labels: Sequence[Label]) -> bool:
        """Say whether one text may have these labels."""

    def as_field(self, labels: Sequence[Label]) -> Label | list[Label]:
        """Return a row's labels as users see them under `field`."""

    def tags_among(self, labels: Sequence[Label]) -> list[Label]:
        """Return those of a text's labels that can stay when it gains another."""

    def label_sets(self, labels: object, count: int, is_one_example: bool) -> list[LabelSet]:
        """Read a caller's `labels` argument for `count` examples."""

    def from_record(self, cells: Sequence[object], place: str) -> object:
        """Turn the values of a record's label fields into what `label_sets` takes for one example."""

    def parents(self, labels: Sequence[Label]) -> Parents:
        """Find the paths above these classes whose scores can be added up."""

    def targets(self, rows: np.ndarray, classes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Turn (row, class) pairs into what a loss takes: [rows] class numbers, or a [rows, classes] matrix."""

    def class_sums(self, weights: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
        """Add up [texts, m] weights by the `targets` of their examples, into [texts, classes]."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    def default_threshold(self, tag_threshold: float) -> float | None: ...

    def given(self, probabilities: np.ndarray, least_score: float, at_least_one: bool) -> np.ndarray:
        """Mark, in [texts, classes], the labels that each text gets."""

    def margins(self, probabilities: np.ndarray, least_score: float) -> np.ndarray:
        """Return, for each text, how far it is from getting another answer."""

    def describe_margin(self, scores: Mapping[Label, float], least_score: float) -> str: ...

    def describe_rule(self, least_score: float) -> str:
        """Finish the model card's sentence "It gives ..."."""

    def checked(self, labels: Sequence[Label], place: str) -> LabelSet:
        if not self.allows(labels):
            raise UsageError(f"{place} has {len(labels)} labels: [{quote_values(labels)}]. This model takes one.")
        return tuple(labels)


class OneLabel(LabelSpace):
    field = "label"
    explanation_fields = ()
    problem_type = None
    figure = "accuracy"
    figure_title = "accuracy"
    retrieved = 64
    balance = 0.5
    even_odds = 0.0

    def allows(self, labels: Sequence[Label]) -> bool:
        return len(labels) == 1

    def as_field(self, labels: Sequence[Label]) -> Label:
        return labels[0]

    def tags_among(self, labels: Sequence[Label]) -> list[Label]:
        return []

    def label_sets(self, labels: object, count: int, is_one_example: bool) -> list[LabelSet]:
        each = one_each(labels, count, "labels")
        return [(required_label(label, f"labels[{index}]"),) for index, label in enumerate(each)]

    def from_record(self, cells: Sequence[object], place: str) -> object:
        return cells[0] if len(cells) == 1 else path_of(cells, place)

    def parents(self, labels: Sequence[Label]) -> Parents:
        return Parents.of(labels)

    def targets(self, rows: np.ndarray, classes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return classes

    def class_sums(self, weights: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
        sums = np.zeros((len(weights), classes))
        np.add.at(sums, (np.arange(len(weights))[:, None], targets), weights)
        return sums

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def default_threshold(self, tag_threshold: float) -> None:
        return None

    def given(self, probabilities: np.ndarray, least_score: float, at_least_one: bool) -> np.ndarray:
        return is_likeliest(probabilities) & (probabilities >= least_score)

    def margins(self, probabilities: np.ndarray, least_score: float) -> np.ndarray:
        second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return best - second

    def describe_margin(self, scores: Mapping[Label, float], least_score: float) -> str:
        best, second = sorted(scores, key=lambda label: -scores[label])[:2]
        wording = "Close between {} and {}." if scores[best] - scores[second] < 0.25 else "{} leads {}."
        return wording.format(f"{best} ({scores[best]:.0%})", f"{second} ({scores[second]:.0%})")

    def describe_rule(self, least_score: float) -> str:
        return "exactly one of its classes."


class Tags(LabelSpace):
    field = "labels"
    explanation_fields = ("tag_neighbors",)
    problem_type = "multi_label_classification"
    figure = "micro_f1"
    figure_title = "micro F1"
    retrieved = 256  # a text with several tags lies between as many neighborhoods
    balance = 0.25  # tags do not compete, so a rare one needs less help
    even_odds = 0.4

    def allows(self, labels: Sequence[Label]) -> bool:
        return True

    def as_field(self, labels: Sequence[Label]) -> list[Label]:
        return list(labels)

    def tags_among(self, labels: Sequence[Label]) -> list[Label]:
        return list(labels)

    def label_sets(self, labels: object, count: int, is_one_example: bool) -> list[LabelSet]:
        if not is_single(labels):
            labels = as_list(labels, "labels")
            if is_one_example and all(map(is_single, labels)):
                labels = [labels]  # a flat list for a lone text is its tags
        return [
            tuple(required_label(tag, f"labels[{index}]") for tag in as_list(tags, "labels"))
            for index, tags in enumerate(one_each(labels, count, "labels"))
        ]

    def from_record(self, cells: Sequence[object], place: str) -> object:
        if len(cells) > 1 or is_single(cells[0]):
            raise UsageError(f"{place} has the tags {quote_values(cells)}, and no list of them. Give `labels`.")
        return cells[0]

    def parents(self, labels: Sequence[Label]) -> Parents:
        return Parents.of([])  # tags do not exclude each other

    def targets(self, rows: np.ndarray, classes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        matrix = np.zeros(shape, bool)
        matrix[rows, classes] = True
        return matrix

    def class_sums(self, weights: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
        return np.einsum("tm,tmc->tc", weights, targets)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def default_threshold(self, tag_threshold: float) -> float:
        return tag_threshold

    def given(self, probabilities: np.ndarray, least_score: float, at_least_one: bool) -> np.ndarray:
        return (probabilities >= least_score) | (is_likeliest(probabilities) & at_least_one)

    def margins(self, probabilities: np.ndarray, least_score: float) -> np.ndarray:
        return np.abs(probabilities - least_score).min(1)

    def describe_margin(self, scores: Mapping[Label, float], least_score: float) -> str:
        tag = min(scores, key=lambda tag: abs(scores[tag] - least_score))
        return f"{tag} scores {scores[tag]:.0%}, and a tag needs {least_score:.0%}."

    def describe_rule(self, least_score: float) -> str:
        return f"the tags that score {least_score:.3f} or more. The pipeline lists them in `labels`."


def label_space(multi_label: bool) -> LabelSpace:
    return Tags() if multi_label else OneLabel()


def is_likeliest(probabilities: np.ndarray) -> np.ndarray:
    return np.arange(probabilities.shape[1]) == probabilities.argmax(1)[:, None]
