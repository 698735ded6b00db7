"""The descriptions that classes have by default: their names, or built-in phrases for a mood."""

from collections import Counter

import numpy as np

from ..core.descriptions import name_in_words
from ..core.errors import logger
from ..core.interfaces import Encoded, Encoder
from ..core.labels import Label
from ..core.memory import Memory, normalized
from .meanings import MOOD_PHRASES, moods_of

_EMPTY_WORDS = {"label", "class", "cluster", "category", "cat", "group", "type", "topic", "queue", "true", "false"}
# Fewer rows than this cannot show a fit beyond chance, and they are the ones that gain most from the phrases.
_TELLING_ROWS = 20
Texts = dict[int, tuple[str, ...]]  # by class index


def descriptive_names(classes: list[Label]) -> dict[int, str]:
    """By class index, the names that say something: "card_lost" gives "card lost", and "LABEL_3" nothing."""
    phrases = {}
    for index, label in enumerate(classes):
        words = name_in_words(label).split()
        if any(word not in _EMPTY_WORDS and (len(word) > 2 or not word.isascii()) for word in words):
            phrases[index] = " ".join(words)
    counts = Counter(phrases.values())
    return {index: phrase for index, phrase in phrases.items() if counts[phrase] == 1}


def helpful_names(encoder: Encoder, memory: Memory) -> tuple[Encoded, list[Label]] | None:
    """Phrases for the classes' moods, or else their descriptive names, if the memory's examples bear them out."""
    memory = memory.without_kinds("name", "description", "unlabelled")
    if any(memory.text_pairs):
        return None
    phrases: Texts = {index: MOOD_PHRASES[mood] for index, mood in enumerate(moods_of(memory.labels))}
    names: Texts = {index: (name,) for index, name in descriptive_names(memory.labels).items()}
    for texts, least, note in (
        (phrases, least_agreement(len(memory)), "The class names are moods, so built-in phrases for them"),
        (names, 0, f"{len(names)} class names"),
    ):
        if len(texts) < 2:
            continue
        owners = np.repeat(list(texts), [len(group) for group in texts.values()])
        encoded = encoder.encode([text for group in texts.values() for text in group], [None] * len(owners))
        means = np.zeros((len(memory.classes), encoded.keys.shape[1]), np.float32)
        np.add.at(means, owners, normalized(encoded.keys))
        cosines = normalized(memory.rows.keys) @ normalized(means[list(texts)]).T
        if agreement(cosines, memory.label_matrix[:, list(texts)]) > least:
            logger.info("%s serve as extra examples.", note)
            return encoded, [memory.classes[owner].name for owner in owners]
    return None


def least_agreement(rows: int) -> float:
    """For a mood. "Positive" may be a test's result, and its many words would outweigh the examples."""
    return 1.0 if rows >= _TELLING_ROWS else 0.0


def agreement(scores: np.ndarray, is_own: np.ndarray) -> float:
    """In standard errors, how much higher the examples score their own class's words than all examples do."""
    if is_own.sum() < 2:
        return 0.0
    # Centred both ways, since some words are near to every text, and some texts to every word.
    scores = scores - scores.mean(0)
    leads = (scores - scores.mean(1, keepdims=True))[is_own]
    return float(leads.mean() * len(leads) ** 0.5 / max(leads.std(ddof=1), 1e-9))
