"""Class names as extra examples. They help a sentence encoder when they say what the class is."""

import re
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import normalize

from ..data.examples import Examples, Row
from ..model.editing import select
from ..model.errors import logger
from ..model.inference import encode
from ..model.labels import Label

_EMPTY_WORDS = {"label", "class", "cluster", "category", "cat", "group", "type", "topic", "queue", "true", "false"}
_ID_PREFIX = "class name: "


def descriptive_names(classes: list[Label]) -> dict[int, str]:
    """By class index, the names that say something: "card_lost" gives "card lost", and "LABEL_3" nothing."""
    phrases = {}
    for index, label in enumerate(classes):
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).casefold())
        if any(word not in _EMPTY_WORDS and (len(word) > 2 or not word.isascii()) for word in words):
            phrases[index] = " ".join(words)
    spelled = list(phrases.values())
    return {index: phrase for index, phrase in phrases.items() if spelled.count(phrase) == 1}


def helpful_names(model: Any) -> Examples:
    """The descriptive names, if the memory's examples lie nearer to their own class's name than to the others."""
    state, none = model._state(), Examples("The class names", "name", [])
    names = descriptive_names(state.classes)
    if model.config.head != "prototype" or any(state.text_pairs) or len(names) < 2:
        return none
    keys = encode(model, list(names.values()), [None] * len(names)).keys
    cosines = normalize(state.keys, dim=1) @ normalize(keys, dim=1).T
    own = state.labels[:, None] == torch.tensor(list(names))
    # Centred by name, since some words are near to every text.
    if not (cosines - cosines.mean(0))[own].mean() > 0:
        return none
    logger.info("%d class names serve as extra examples.", len(names))
    rows = [Row(index + 1, name, None, state.classes[index], f"{_ID_PREFIX}{index}") for index, name in names.items()]
    return replace(none, rows=rows)


def forget_names(model: Any) -> None:
    """After training the encoder has what they can teach, and the memory holds only the user's examples."""
    ids = model._state().ids
    kept = [row for row, name in enumerate(ids) if not str(name).startswith(_ID_PREFIX)]
    if len(kept) < len(ids):
        model._edit(lambda state: select(state, kept))


def anchor_names(model: Any, names: Examples) -> None:
    """Without training, each name counts towards its class's mean instead."""
    state = model._state()
    anchors = torch.zeros_like(state.name_keys)
    anchors[[state.classes.index(label) for label in names.labels]] = encode(model, names.texts, names.text_pairs).keys
    model.memory.update_fields(name_keys=anchors)
