"""What class names mean, and whether the examples bear that out. The built-in words and phrases are model-written."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from ..memory.labels import Label, name_in_words
from ..memory.memory import Memory
from ..memory.rows import Encoded, unit_vectors
from ..support import logger

_SENTIMENTS = {"negative": "neg(ative)?|bad", "neutral": "neutral|mixed", "positive": "pos(itive)?|good"}
# The encoder reads the question again with every text.
_MOST_QUESTION_WORDS = 100
# A sentence encoder sorts by topic. Each line keeps one topic and varies the sentiment, so only that explains it.
_CONTRASTS = (
    ("I hate it", "I have seen it", "I love it"),
    ("this is terrible", "this is okay", "this is wonderful"),
    ("a waste of money", "it costs the usual amount", "worth every penny"),
    ("I would not recommend it to anyone", "someone mentioned it to me", "I would recommend it to everyone"),
    ("it does not work at all", "it comes with a manual", "it works perfectly"),
    ("very disappointing", "about what I expected", "better than I had hoped"),
    ("the quality is poor", "the quality is average", "the quality is excellent"),
    ("dull, slow and far too long", "it lasts about two hours", "gripping from start to finish"),
    ("the staff were rude and unhelpful", "the staff wear uniforms", "the staff were friendly and helpful"),
    ("confusing and hard to use", "it has a menu and some buttons", "clear and easy to use"),
    ("the worst I have ever had", "neither good nor bad", "the best I have ever had"),
    ("I regret choosing it", "I chose it last week", "I am so glad that I chose it"),
    ("it broke after a few days", "I have had it for a few days", "still going strong after years"),
    ("ugly and badly made", "it comes in two colours", "beautiful and well made"),
    ("it left me angry and frustrated", "I have no strong feelings about it", "it left me happy and satisfied"),
    ("a complete failure", "the results are mixed", "a great success"),
    ("bland, stale and tasteless", "it is served with bread", "fresh, rich and delicious"),
    ("nothing but problems", "some things work and some do not", "no problems at all"),
    ("a clumsy, lifeless mess", "an ordinary piece of work", "a clever, lively delight"),
    ("never again", "maybe another time", "I can't wait to come back"),
    ("it is painfully slow", "it runs at the normal speed", "it is impressively fast"),
    ("not good", "so-so", "not bad at all"),
    ("it lacks everything that matters", "it has the standard features", "it has everything you could want"),
    ("the writing is shallow and silly", "it is based on a book", "the writing is smart and moving"),
    ("noisy, dirty and uncomfortable", "it is on the second floor", "quiet, clean and comfortable"),
    ("they should be ashamed", "they made a statement", "they should be proud"),
    ("annoying and pointless", "it is much like the others", "enjoyable and rewarding"),
    ("I wish it were better, but it falls flat", "it has its ups and downs", "it has small flaws, but it shines"),
    ("things keep getting worse", "things are the same as before", "things keep getting better"),
    ("unreliable and overpriced", "it is sold online and in shops", "reliable and good value"),
    ("a weak, forgettable effort", "it came out last year", "a powerful, memorable achievement"),
    ("avoid it", "take it or leave it", "don't miss it"),
)
SENTIMENT_PHRASES = dict(zip(_SENTIMENTS, zip(*_CONTRASTS, strict=True), strict=True))
_EMPTY_WORDS = {"label", "class", "cluster", "category", "cat", "group", "type", "topic", "queue", "true", "false"}
# Fewer rows than this cannot show a fit beyond chance, and they are the ones that gain most from the phrases.
_TELLING_ROWS = 20


def sentiments_of(classes: list[Label]) -> list[str]:
    """Return each class's sentiment, or nothing unless every name means a different one."""
    return meanings_of(classes, _SENTIMENTS)


def meanings_of(classes: list[Label], patterns: dict[str, str]) -> list[str]:
    found = [
        next((meaning for meaning, names in patterns.items() if re.fullmatch(names, str(label), re.I)), "")
        for label in classes
    ]
    return found if len(set(found) - {""}) == len(classes) else []


def descriptive_names(classes: list[Label]) -> dict[int, str]:
    """Return, by class, the names that say something: "card_lost" gives "card lost", and "LABEL_3" nothing."""
    phrases = {}
    for index, label in enumerate(classes):
        words = name_in_words(label).split()
        if any(word not in _EMPTY_WORDS and (len(word) > 2 or not word.isascii()) for word in words):
            phrases[index] = " ".join(words)
    counts = Counter(phrases.values())
    return {index: phrase for index, phrase in phrases.items() if counts[phrase] == 1}


def default_question(classes: list[Label], descriptions: Mapping[Label, list[str]], *, pairs: bool) -> str:
    """Ask which class fits, each by the start of its first description or else by its name."""
    names = descriptive_names(classes)
    words = max(1, _MOST_QUESTION_WORDS // len(classes))
    choices = [
        " ".join((descriptions.get(label) or [names.get(index, str(label))])[0].split()[:words])
        for index, label in enumerate(classes)
    ]
    separator = "; " if any("," in choice for choice in choices) else ", "
    return f"Which of these describes the {'two texts' if pairs else 'text'} best: {separator.join(choices)}?"


def helpful_names(encode: Callable[[list[str]], Encoded], memory: Memory) -> tuple[Encoded, list[Label]] | None:
    """Encode phrases for the classes' sentiments, or else their names, if the memory's examples bear them out."""
    memory = memory.only_examples()
    if any(memory.text_pairs):
        return None
    phrases = {index: SENTIMENT_PHRASES[sentiment] for index, sentiment in enumerate(sentiments_of(memory.labels))}
    # "Other" describes nothing.
    names = {index: (name,) for index, name in descriptive_names(memory.labels).items() if not memory.is_none[index]}
    for texts, least, note in (
        (phrases, least_agreement(len(memory)), "The class names are sentiments, so built-in phrases for them"),
        (names, 0, f"{len(names)} class names"),
    ):
        if len(texts) < 2:
            continue
        owners = np.repeat(list(texts), [len(group) for group in texts.values()])
        encoded = encode([text for group in texts.values() for text in group])
        units = memory.kernel.units(encoded.keys)
        means = np.zeros((len(memory.classes), units.shape[1]), np.float32)
        np.add.at(means, owners, units)
        cosines = memory.kernel.units(memory.rows.keys) @ unit_vectors(means[list(texts)]).T
        if agreement(cosines, memory.has_label[:, list(texts)]) > least:
            logger.info("%s serve as extra examples.", note)
            return encoded, [memory.classes[owner].name for owner in owners]
    return None


def least_agreement(rows: int) -> float:
    """Return the `agreement` that sentiment phrases need to be used. "Positive" may be a test's result."""
    return 1.0 if rows >= _TELLING_ROWS else 0.0


def agreement(scores: np.ndarray, is_own: np.ndarray) -> float:
    """Measure, in standard errors, how much higher examples score their own class's words than all examples do."""
    if is_own.sum() < 2:
        return 0.0
    # Centred both ways, since some words are near to every text, and some texts to every word.
    scores = scores - scores.mean(0)
    leads = (scores - scores.mean(1, keepdims=True))[is_own]
    return float(leads.mean() * len(leads) ** 0.5 / max(leads.std(ddof=1), 1e-9))
