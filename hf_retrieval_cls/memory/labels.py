"""What counts as a label, when two spellings are one class, and what a class means in words."""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from ..support.errors import UsageError, quote_value, quote_values, spelling_hint
from .inputs import INVISIBLE, as_list, check_characters, checked_text, plain_value

Label = str | int
LabelSet = tuple[Label, ...]
MAX_CLASSES = 5_000
MAX_LABEL_LENGTH = 1_000
# pandas writes a column of whole numbers this way as soon as one cell is blank.
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0")
Descriptions = Mapping[Label, str | Sequence[str]]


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
        raise UsageError(
            f"{place}: a classifier needs at least two classes, not only [{quote_values(labels)}]. Add another."
        )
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
