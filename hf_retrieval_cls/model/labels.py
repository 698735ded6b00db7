"""What counts as a label, and when two spellings are one class."""

import math
import numbers
import unicodedata
from collections.abc import Sequence
from typing import Any

from .errors import UsageError, listed, shown, suggestion

Label = str | int
MAX_CLASSES = 5_000
MAX_LABEL_LENGTH = 1_000


def label_key(label: Any) -> str:
    """Case, width and spacing do not tell classes apart; anything else does, so "01" is not "1"."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()


def clean_label(value: Any, place: str) -> Label | None:
    """The label as it is stored, or None when it is blank."""
    if hasattr(value, "item") and getattr(value, "ndim", 0) == 0:
        value = value.item()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, numbers.Real):
        number = float(value)
        if math.isnan(number):
            return None
        return int(number) if number.is_integer() else str(number)
    if not isinstance(value, str):
        raise UsageError(f"{place}: the label {shown(value)} is not a name or a number. Give one label per example.")
    if len(value) > MAX_LABEL_LENGTH:
        raise UsageError(
            f"{place}: the label {shown(value)} is over the limit of {MAX_LABEL_LENGTH:,} characters. "
            "Check that the label column is the right one."
        )
    return " ".join(unicodedata.normalize("NFC", value).split()) or None


def required_label(value: Any, place: str) -> Label:
    label = clean_label(value, place)
    if label is None:
        raise UsageError(f"{place} is blank. Give a class name.")
    return label


def check_classes(labels: Sequence[Label], place: str) -> None:
    if len(labels) < 2:
        raise UsageError(f"{place}: a classifier needs at least two classes, not only [{listed(labels)}]. Add another.")
    if len(labels) > MAX_CLASSES:
        raise UsageError(f"{place}: {len(labels):,} classes are over the limit of {MAX_CLASSES:,}. Merge some.")
    seen: dict[str, Label] = {}
    for label in labels:
        if label_key(label) in seen:
            raise UsageError(f"{place}: {seen[label_key(label)]!r} and {label!r} name the same class. Keep one.")
        seen[label_key(label)] = label


def class_indices(labels: Sequence[Any], classes: Sequence[Label], place: str) -> list[int]:
    index = {label_key(label): i for i, label in enumerate(classes)}
    for label in labels:
        if label_key(label) not in index:
            raise UsageError(
                f"{place}: the model has no class {shown(label)}.{suggestion(label, classes)} "
                f"Use one of: {listed(classes)}."
            )
    return [index[label_key(label)] for label in labels]
