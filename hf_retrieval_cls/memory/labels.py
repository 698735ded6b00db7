"""Labels: when two spellings are one class, their levels and groups, and one label against tags."""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ..support import UsageError, quote_value, quote_values, spelling_hint
from .inputs import INVISIBLE, as_list, check_characters, checked_text, is_blank, is_single, one_each, plain_value

Label = str | int
LabelSet = tuple[Label, ...]
MAX_CLASSES = 5_000
MAX_LABEL_LENGTH = 1_000
# pandas writes a column of whole numbers this way as soon as one cell is blank.
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0")
Descriptions = Mapping[Label, str | Sequence[str]]
STEP = " > "
# Whatever the threshold, a parent must be likelier than not. The parents of one text then lie on one path.
LEAST_PARENT_SCORE = 0.5
# The class numbers of each group's tags.
Groups = tuple[tuple[int, ...], ...]


def label_key(label: object) -> str:
    """Return what two spellings of one class share. That is not case, width, spacing, unseen marks or a ".0"."""
    key = " ".join(unicodedata.normalize("NFKC", INVISIBLE.sub("", str(label))).split()).casefold()
    whole = _WHOLE_FLOAT.fullmatch(key)
    return whole[1] if whole else key


def label_keys(labels: Iterable[object]) -> frozenset[str]:
    return frozenset(map(label_key, labels))


def clean_label(value: object, place: str) -> Label | None:
    """Return the label as it is stored, or None when it is blank."""
    value = plain_value(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, numbers.Real):
        number = float(value)
        return int(number) if number.is_integer() else str(number)
    if not isinstance(value, str):
        raise UsageError(
            f"{place}: the label {quote_value(value)} is not a name or a number. Give one label per example."
        )
    if len(value) > MAX_LABEL_LENGTH:
        raise UsageError(
            f"{place}: the label {quote_value(value)} is over the limit of {MAX_LABEL_LENGTH:,} characters. "
            "Check that the label column is the right one."
        )
    check_characters(value, f"{place}: the label {quote_value(value)}")
    return " ".join(unicodedata.normalize("NFC", value).split()) or None


def required_label(value: object, place: str) -> Label:
    label = clean_label(value, place)
    if label is None:
        raise UsageError(f"{place} is blank. Give a class name.")
    return label


def distinct_label(label: Label, others: Sequence[Label]) -> Label:
    """Turn the later of 1 and True into a string, since Python takes the two for one key."""
    return str(label) if isinstance(label, int) and label in others else label


def distinct_labels(labels: Sequence[Label]) -> list[Label]:
    return [distinct_label(label, labels[:index]) for index, label in enumerate(labels)]


def check_class_count(labels: Sequence[Label], place: str) -> None:
    if len(labels) < 2:
        present = f"only {quote_values(labels)}" if labels else "none"
        raise UsageError(f"{place}: a classifier needs at least two classes, and has {present}. Add more.")
    if len(labels) > MAX_CLASSES:
        raise UsageError(f"{place}: {len(labels):,} classes are over the limit of {MAX_CLASSES:,}. Merge some.")


def check_classes(labels: Sequence[Label], place: str) -> None:
    check_class_count(labels, place)
    seen: dict[str, Label] = {}
    for label in labels:
        if label_key(label) in seen:
            raise UsageError(f"{place}: {seen[label_key(label)]!r} and {label!r} name the same class. Keep one.")
        seen[label_key(label)] = label


def label_maps(classes: Sequence[Label]) -> dict[str, dict]:
    """Return the classes as a transformers config has them."""
    names = list(map(str, classes))
    return {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}


class ClassIndex:
    """Finds a class by any spelling of its name. The exact one wins, since a model may have both "1" and "1.0"."""

    def __init__(self, classes: Sequence[Label]) -> None:
        self._exact = {str(label): index for index, label in enumerate(classes)}
        self._loose = {label_key(label): index for index, label in enumerate(classes)}

    def find(self, label: object) -> int | None:
        return self._exact.get(str(label), self._loose.get(label_key(label)))


def class_indices(labels: Sequence[object], classes: Sequence[Label], place: str) -> list[int]:
    index = ClassIndex(classes)
    found = []
    for label in labels:
        position = index.find(label)
        if position is None:
            raise UsageError(
                f"{place}: the model has no class {quote_value(label)}.{spelling_hint(label, classes)} "
                f"Use one of: {quote_values(classes)}."
            )
        found.append(position)
    return found


def name_in_words(label: Label) -> str:
    """Turn "card_lost" or "CardLost" into "card lost"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).casefold()))


def described_classes(given: object, classes: Sequence[Label]) -> dict[Label, list[str]]:
    """Return each class's texts, under its spelling in `classes`. An empty text stands for the name."""
    if not isinstance(given, Mapping):
        raise UsageError(
            f"label_descriptions={quote_value(given)} is not valid. Give a dict from each class to its meaning."
        )
    index = ClassIndex(classes)
    found = {}
    labels = [required_label(label, "A class of label_descriptions") for label in given]
    if len(labels) > 1:
        check_classes(labels, "label_descriptions")
    for label, texts in zip(labels, given.values(), strict=True):
        place = f"label_descriptions[{label!r}]"
        written = [checked_text(text, place) for text in ([] if texts is None else as_list(texts, place))]
        position = index.find(label)
        name = label if position is None else classes[position]
        found[name] = list(dict.fromkeys(text or name_in_words(name) or str(name) for text in written or [""]))
    return found


# What the names of classes say about their order: paths such as "Billing > Refund", and groups such as "type/".


def path_of(cells: Sequence[object], place: str) -> Label | None:
    """Join a row's levels, the highest first, into its label. The path may end early."""
    filled = [cell for cell in cells if not is_blank(cell)]
    if any(map(is_blank, cells[: len(filled)])):
        raise UsageError(f"{place}: a level above {quote_value(filled[-1])} is blank. Fill it in on every row.")
    return STEP.join(str(required_label(cell, place)) for cell in filled) or None


def steps_of(label: Label) -> list[str]:
    return str(label).split(STEP)


def is_sure(parent_scores: np.ndarray, least: float) -> np.ndarray:
    return (parent_scores >= least) & (parent_scores > LEAST_PARENT_SCORE)


@dataclass(frozen=True)
class Parents:
    """Every path that has classes below it. A class that has such a path as its own name belongs to it too."""

    names: list[str]
    above: list[list[int]]  # for each class, the parents that it belongs to, the highest first
    members: list[list[int]]  # for each parent, its classes

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        paths = [[STEP.join(steps[: end + 1]) for end in range(len(steps))] for steps in map(steps_of, labels)]
        spellings: dict[str, str] = {}
        for path in paths:
            for name in path[:-1]:
                spellings.setdefault(label_key(name), name)
        numbers = {key: number for number, key in enumerate(spellings)}
        above = [[numbers[key] for key in map(label_key, path) if key in numbers] for path in paths]
        members: list[list[int]] = [[] for _ in numbers]
        for index, parents in enumerate(above):
            for parent in parents:
                members[parent].append(index)
        return cls(list(spellings.values()), above, members)

    def scores(self, probabilities: np.ndarray) -> np.ndarray:
        """Sum [..., classes] probabilities into [..., parents]."""
        sums = np.zeros((*probabilities.shape[:-1], len(self.names)))
        for parent, classes in enumerate(self.members):
            sums[..., parent] = probabilities[..., classes].sum(-1)
        return sums.clip(max=1.0)

    def lowest_sure(self, scores: np.ndarray, least: float) -> str | None:
        """Return the lowest parent whose score, among one text's, is high enough."""
        sure = [self.names[parent] for parent in np.flatnonzero(is_sure(scores, least))]
        return max(sure, key=len, default=None)

    def belonging(self, classes: np.ndarray) -> np.ndarray:
        """Mark, in [rows, parents], the parents of each row's class."""
        marks = np.zeros((len(classes), len(self.names)), bool)
        for row, index in enumerate(classes.tolist()):
            marks[row, self.above[index]] = True
        return marks


def groups_of(prefixes: Sequence[str], labels: Sequence[Label]) -> Groups:
    """Find the tags that start with each prefix. A group that has lost all its tags is left out."""
    keys = list(map(label_key, labels))
    starts = [f"{label_key(prefix)} " if prefix.endswith(" ") else label_key(prefix) for prefix in prefixes]
    groups = (tuple(index for index, key in enumerate(keys) if key.startswith(start)) for start in starts)
    return tuple(filter(None, groups))


def check_groups(prefixes: Sequence[object], labels: Sequence[Label]) -> None:
    taken: set[int] = set()
    for prefix in prefixes:
        group = next(iter(groups_of([prefix], labels)), ()) if isinstance(prefix, str) and prefix.strip() else ()
        if len(group) < 2:
            raise UsageError(
                f"exactly_one: fewer than two tags start with {quote_value(prefix)}. Give how the names of a group "
                f"start, as in 'type/'. The tags are {quote_values(labels)}."
            )
        if not taken.isdisjoint(group):
            raise UsageError(f"exactly_one: {quote_value(prefix)} shares tags with an earlier group. Keep one of them.")
        taken.update(group)


def one_per_group(given: np.ndarray, probabilities: np.ndarray, groups: Groups, *, is_forced: bool) -> np.ndarray:
    """Keep, of each group, only the likeliest tag in [texts, classes]. Unless `is_forced`, it must have been given."""
    kept = given.copy()
    texts = np.arange(len(given))
    for group in map(np.array, groups):
        best = group[probabilities[:, group].argmax(1)]
        kept[:, group] = False
        kept[texts, best] = given[texts, best] | is_forced
    return kept


# The two kinds of task: each text has exactly one label, or it has any number of tags.
#
# Inside the package a row always has a tuple of labels, and its label space does what differs between the two.


class OneLabel:
    multi_label = False
    field = "label"  # the name of a row's labels in what users read and write
    problem_type: str | None = None  # transformers' name for it
    figure: Literal["accuracy", "micro_f1"] = "accuracy"  # what an estimate is quoted in
    figure_title = "accuracy"
    retrieved = 64  # how many examples the kernel weighs
    balance = 0.5  # the kernel's default for the power of a class's size that divides its score
    even_odds = 0.0  # the kernel's score at which a class is as likely as not, before calibration

    def checked(self, labels: Sequence[Label], place: str) -> LabelSet:
        if len(labels) != 1:
            raise UsageError(f"{place} has {len(labels)} labels: [{quote_values(labels)}]. This model takes one.")
        return tuple(labels)

    def as_field(self, labels: Sequence[Label]) -> Label:
        """Return a row's labels as users see them under `field`."""
        return labels[0]

    def label_sets(self, labels: object, count: int, is_one_example: bool) -> list[LabelSet]:
        """Read a caller's `labels` argument for `count` examples."""
        each = one_each(labels, count, "labels")
        return [(required_label(label, f"labels[{index}]"),) for index, label in enumerate(each)]

    def from_record(self, cells: Sequence[object], place: str) -> object:
        """Turn the values of a record's label fields into what `label_sets` takes for one example."""
        return cells[0] if len(cells) == 1 else path_of(cells, place)

    def parents(self, labels: Sequence[Label]) -> Parents:
        return Parents.of(labels)

    def targets(self, rows: np.ndarray, classes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Turn (row, class) pairs into what a loss takes: [rows] class numbers, or for tags [rows, classes] marks."""
        return classes

    def class_sums(self, weights: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
        """Add up [texts, m] weights by the `targets` of their examples, into [texts, classes]."""
        sums = np.zeros((len(weights), classes))
        np.add.at(sums, (np.arange(len(weights))[:, None], targets), weights)
        return sums

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def given(self, probabilities: np.ndarray, least_score: float, at_least_one: bool) -> np.ndarray:
        """Mark, in [texts, classes], the labels that each text gets."""
        return is_likeliest(probabilities) & (probabilities >= least_score)

    def margins(self, probabilities: np.ndarray, least_score: float) -> np.ndarray:
        """Return, for each text, how far it is from getting another answer."""
        second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return best - second


class Tags:
    """It has the members of `OneLabel`, which says what each means."""

    multi_label = True
    field = "labels"
    problem_type = "multi_label_classification"
    figure: Literal["accuracy", "micro_f1"] = "micro_f1"
    figure_title = "micro F1"
    retrieved = 256  # a text with several tags lies between as many neighborhoods
    balance = 0.25  # tags do not compete, so a rare one needs less help
    even_odds = 0.4

    def checked(self, labels: Sequence[Label], place: str) -> LabelSet:
        return tuple(labels)

    def as_field(self, labels: Sequence[Label]) -> list[Label]:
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

    def given(self, probabilities: np.ndarray, least_score: float, at_least_one: bool) -> np.ndarray:
        return (probabilities >= least_score) | (is_likeliest(probabilities) & at_least_one)

    def margins(self, probabilities: np.ndarray, least_score: float) -> np.ndarray:
        return np.abs(probabilities - least_score).min(1)


LabelSpace = OneLabel | Tags


def label_space(multi_label: bool) -> LabelSpace:
    return Tags() if multi_label else OneLabel()


def is_likeliest(probabilities: np.ndarray) -> np.ndarray:
    return np.arange(probabilities.shape[1]) == probabilities.argmax(1)[:, None]
