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
from .meanings import MOOD_PHRASES, moods_of

_EMPTY_WORDS = {"label", "class", "cluster", "category", "cat", "group", "type", "topic", "queue", "true", "false"}
_ID_PREFIX = "class name: "
# Fewer rows than this cannot show a fit beyond chance, and they are the ones that gain most from the phrases.
_TELLING_ROWS = 20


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
    """Phrases for the classes' moods, or else their descriptive names, if the memory's examples bear them out."""
    state, none = model._state(), Examples("The class names", "name", [])
    if model.config.head != "prototype" or any(state.text_pairs):
        return none
    phrases = {index: MOOD_PHRASES[mood] for index, mood in enumerate(moods_of(state.classes))}
    names: dict[int, tuple[str, ...]] = {index: (name,) for index, name in descriptive_names(state.classes).items()}
    # "Positive" may be a test's result. So many phrases would outweigh the examples, and must fit beyond chance.
    if phrases and _agreement(model, phrases) > (1 if len(state) >= _TELLING_ROWS else 0):
        logger.info("The class names are moods, so built-in phrases for them serve as extra examples.")
        chosen = phrases
    elif len(names) >= 2 and _agreement(model, names) > 0:
        logger.info("%d class names serve as extra examples.", len(names))
        chosen = names
    else:
        return none
    labelled = [(text, state.classes[index]) for index, texts in chosen.items() for text in texts]
    return replace(
        none, rows=[Row(n + 1, text, None, label, f"{_ID_PREFIX}{n}") for n, (text, label) in enumerate(labelled)]
    )


def _agreement(model: Any, texts: dict[int, tuple[str, ...]]) -> float:
    """In standard errors, how much nearer the examples lie to their own class's texts than all examples do."""
    state, flat = model._state(), [text for group in texts.values() for text in group]
    keys = normalize(encode(model, flat, [None] * len(flat)).keys, dim=1)
    means = torch.stack([group.mean(0) for group in keys.split([len(group) for group in texts.values()])])
    cosines = normalize(state.keys, dim=1) @ normalize(means, dim=1).T
    # Centred both ways, since some words are near to every text, and some texts to every word.
    cosines = cosines - cosines.mean(0)
    leads = (cosines - cosines.mean(1, keepdim=True))[state.labels[:, None] == torch.tensor(list(texts))]
    return float(leads.mean() * len(leads) ** 0.5 / leads.std().clamp(min=1e-9)) if len(leads) > 1 else 0.0


def forget_names(model: Any) -> None:
    """After training the encoder has what they can teach, and the memory holds only the user's examples."""
    ids = model._state().ids
    kept = [row for row, name in enumerate(ids) if not str(name).startswith(_ID_PREFIX)]
    if len(kept) < len(ids):
        model._edit(lambda state: select(state, kept))


def anchor_names(model: Any, names: Examples) -> None:
    """Without training, each name, or the mean of its phrases, counts towards its class's mean instead."""
    state = model._state()
    keys = encode(model, names.texts, names.text_pairs).keys
    labels = torch.tensor([state.classes.index(label) for label in names.labels])
    anchors = torch.zeros_like(state.name_keys).index_add(0, labels, keys / torch.bincount(labels)[labels, None])
    model.memory.update_fields(name_keys=anchors)
