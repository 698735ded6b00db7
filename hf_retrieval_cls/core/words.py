"""Which words mattered, found by leaving each one out."""

import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np

# A text of more words loses several neighbors at a time, and one of very many is looked at only so far.
MOST_TRIALS, MOST_WORDS = 64, 256
# Thai, kana and Han are written without spaces, so each character stands for a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]{{1,100}}")


def word_effects(text: str, scores_of: Callable[[list[str]], np.ndarray]) -> list[tuple[str, float]]:
    words = [match.span() for match, _ in zip(_WORD.finditer(text), range(MOST_WORDS), strict=False)]
    if not words:
        return []
    text, trials = text[: words[-1][1]], min(len(words), MOST_TRIALS)
    groups = pairwise(len(words) * trial // trials for trial in range(trials + 1))
    spans = [(words[first][0], words[after - 1][1]) for first, after in groups]
    whole, *others = scores_of(
        [text, *((text[:start] + text[end:].lstrip(" ")).strip() for start, end in spans)]
    ).tolist()
    return [(text[start:end], whole - score) for (start, end), score in zip(spans, others, strict=True)]
