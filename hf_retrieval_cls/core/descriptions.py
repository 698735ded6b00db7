"""What classes mean, in words."""

import re
from collections.abc import Mapping, Sequence

from .errors import UsageError, shown
from .inputs import as_list, checked_text
from .labels import ClassIndex, Label, check_classes, required_label

Descriptions = Mapping[Label, str | Sequence[str]]


def name_in_words(label: Label) -> str:
    """ "card_lost" and "CardLost" give "card lost"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).casefold()))


def described_classes(given: object, classes: Sequence[Label]) -> dict[Label, list[str]]:
    """By class, spelled as in `classes` if it is one of them, its texts. An empty one stands for the name."""
    if not isinstance(given, Mapping):
        raise UsageError(f"label_descriptions={shown(given)} is not valid. Give a dict from each class to its meaning.")
    index, found = ClassIndex(classes), {}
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
