"""Class names as extra examples. They help a sentence encoder when they say what the class is."""

import re
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from ..core.errors import logger
from ..core.interfaces import Encoder
from ..core.labels import Label
from ..core.memory import Memory
from ..core.store import MemoryStore
from ..data.examples import Examples, Row
from ..model.network import Parts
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


def helpful_names(encoder: Encoder, memory: Memory) -> Examples:
    """Phrases for the classes' moods, or else their descriptive names, if the memory's examples bear them out."""
    none = Examples("The class names", "name", [])
    if any(memory.text_pairs):
        return none
    phrases = {index: MOOD_PHRASES[mood] for index, mood in enumerate(moods_of(memory.labels))}
    names: dict[int, tuple[str, ...]] = {index: (name,) for index, name in descriptive_names(memory.labels).items()}
    # "Positive" may be a test's result. So many phrases would outweigh the examples, and must fit beyond chance.
    if phrases and _agreement(encoder, memory, phrases) > (1 if len(memory) >= _TELLING_ROWS else 0):
        logger.info("The class names are moods, so built-in phrases for them serve as extra examples.")
        chosen = phrases
    elif len(names) >= 2 and _agreement(encoder, memory, names) > 0:
        logger.info("%d class names serve as extra examples.", len(names))
        chosen = names
    else:
        return none
    labelled = [(text, memory.labels[index]) for index, texts in chosen.items() for text in texts]
    return replace(
        none, rows=[Row(n + 1, text, None, label, f"{_ID_PREFIX}{n}") for n, (text, label) in enumerate(labelled)]
    )


def _agreement(encoder: Encoder, memory: Memory, texts: dict[int, tuple[str, ...]]) -> float:
    """In standard errors, how much nearer the examples lie to their own class's texts than all examples do."""
    flat = [text for group in texts.values() for text in group]
    keys = normalize(torch.from_numpy(encoder.encode(flat, [None] * len(flat)).keys), dim=1)
    means = torch.stack([group.mean(0) for group in keys.split([len(group) for group in texts.values()])])
    cosines = normalize(torch.from_numpy(memory.rows.keys), dim=1) @ normalize(means, dim=1).T
    # Centred both ways, since some words are near to every text, and some texts to every word.
    cosines = cosines - cosines.mean(0)
    leads = (cosines - cosines.mean(1, keepdim=True))[
        torch.from_numpy(memory.label_indices)[:, None] == torch.tensor(list(texts))
    ]
    return float(leads.mean() * len(leads) ** 0.5 / leads.std().clamp(min=1e-9)) if len(leads) > 1 else 0.0


def forget_names(store: MemoryStore) -> None:
    """After training the encoder has what they can teach, and the memory holds only the user's examples."""
    examples = store.memory.examples
    kept = [row for row, example in enumerate(examples) if not str(example.id).startswith(_ID_PREFIX)]
    if len(kept) < len(examples):
        store.rebuild(lambda memory: memory.with_rows(kept))


def anchor_names(parts: Parts, names: Examples) -> None:
    """Without training, each name, or the mean of its phrases, counts towards its class's mean instead."""
    memory = parts.store.memory
    keys = torch.from_numpy(parts.encoder.encode(names.texts, names.text_pairs).keys)
    labels = torch.tensor([memory.labels.index(label) for label in names.labels])
    anchors = torch.zeros(memory.name_keys.shape).index_add(0, labels, keys / torch.bincount(labels)[labels, None])
    parts.store.rebuild(lambda old: old.with_name_keys(anchors.numpy()))
