"""Finds a text that differs from its nearest example only in what an encoder hardly sees.

E-4013 gets the key of E-4012, and one emoji that of another. The score is then high, but says nothing of the text.
"""

import re

import numpy as np

from ..memory.memory import Memory
from ..memory.rows import Encoded, passage_of

# A code, which has a letter before a digit or is a number of three digits or more, or an emoji.
_MARK = re.compile("(?<![A-Za-z])[A-Za-z]++-?\\d[A-Za-z\\d]*|\\d{3,}|[\u2600-\u27bf\U0001f300-\U0001faff]")
# Above this cosine, a long text's difference from an example has all but vanished from its key.
_SAME_COSINE = 0.99


def lookalikes(memory: Memory, texts: Encoded, similarities: np.ndarray) -> np.ndarray:
    """Mark such texts, given their [texts, rows] cosines."""
    nearest = similarities.argmax(1).tolist()
    return np.array(
        [_is_lookalike(memory, texts, index, row, similarities[index]) for index, row in enumerate(nearest)]
    )


def _is_lookalike(memory: Memory, texts: Encoded, index: int, row: int, cosines: np.ndarray) -> bool:
    example = memory.examples[row]
    if example.text is None or example.text_pair != texts.text_pairs[index]:
        return False
    chunks = texts.chunks[index]
    coverage = texts.coverage[index]
    if coverage.truncated or (chunks and not chunks.is_mail):
        return cosines[row] > _SAME_COSINE and _words(coverage.read or texts.texts[index]) != _words(example.as_read)
    known = _decisive(memory, row)
    if not _MARK.search(known):
        return False
    text = passage_of(texts.texts[index], coverage.read, chunks) or texts.texts[index]
    if not _differs_in_marks_alone(known, text):
        return False
    # Two examples of a class that differ so show that the mark does not decide there.
    second = int(np.where(np.arange(len(cosines)) == row, -np.inf, cosines).argmax())
    is_of_class = memory.examples[second].labels == example.labels
    return not (is_of_class and _differs_in_marks_alone(known, _decisive(memory, second)))


def _decisive(memory: Memory, row: int) -> str:
    return memory.passage(row) or memory.examples[row].as_read


def _differs_in_marks_alone(known: str, text: str) -> bool:
    """Say whether the text has another code or emoji than the known one, and all else in common with it."""
    own, others = (set(_MARK.findall(one.casefold().replace("-", ""))) for one in (text, known))
    return bool(others - own and own - others) and _words(_MARK.sub(" ", known)) == _words(_MARK.sub(" ", text))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
