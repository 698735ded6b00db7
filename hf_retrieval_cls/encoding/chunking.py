"""Sharing a long text's tokens into chunks that the encoder can read at once."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from .mail import UNSPACED

Span = tuple[int, int]
Decode = Callable[[list[list[int]]], list[str]]
MOST_CHUNKS = 32
# A mail program breaks its lines sooner than this, so the break after a longer line is the writer's own.
_LONG_LINE = 40
_WORD = re.compile(f"[{UNSPACED}]|[^\\W\\d_]{{2,}}")
# A tag, a heading, a fence, a table's rule or a form's field.
_MARKUP = re.compile(r"[<>`*|=_{}\[\]]|^\s*#|:\s*$")


def chunk_spans(
    tokens: list[int], line_breaks: Mapping[int, int], budget: int, decode: Decode | None = None
) -> list[Span]:
    """Share a text at its paragraphs, and evenly within those that have over `budget` tokens.

    `line_breaks` says how many breaks each token of white space holds. Given `decode`, fragments join a neighbor.
    """
    paragraphs = _paragraphs(tokens, line_breaks)
    if decode:
        paragraphs = _without_fragments(paragraphs, decode([tokens[start:end] for start, end in paragraphs]))
    spans: list[Span] = []
    for start, end in paragraphs:
        count = math.ceil((end - start) / budget)
        spans += pairwise(start + (end - start) * part // count for part in range(count + 1))
    while len(spans) > MOST_CHUNKS:
        size, first = min((after[1] - before[0], index) for index, (before, after) in enumerate(pairwise(spans)))
        if size > budget:
            return spans[:MOST_CHUNKS]
        spans[first : first + 2] = [(spans[first][0], spans[first + 1][1])]
    return spans


def _paragraphs(tokens: Sequence[int], line_breaks: Mapping[int, int]) -> list[Span]:
    spans: list[Span] = []
    breaks = 0
    line = 0
    for position, token in enumerate(tokens):
        if token in line_breaks:
            breaks += line_breaks[token]
            continue
        if not spans or breaks > 1 or (breaks and line > _LONG_LINE):
            spans.append((position, position))
        spans[-1] = (spans[-1][0], position + 1)
        line = 1 if breaks else line + 1
        breaks = 0
    return spans


def _without_fragments(paragraphs: list[Span], texts: list[str]) -> list[Span]:
    """Join each paragraph that says nothing, such as a heading or "</details>", to the next. The last joins back."""
    spans: list[Span] = []
    waiting = ""
    for (start, end), text in zip(paragraphs, texts, strict=True):
        spans.append((spans.pop()[0] if waiting else start, end))
        waiting += f" {text}"
        # Two words say something, as in "Cancel it". Among markup, whose own names count as words, it takes eight.
        if len(_WORD.findall(waiting)) >= (8 if _MARKUP.search(waiting) else 2):
            waiting = ""
    if waiting and len(spans) > 1:
        spans[-2:] = [(spans[-2][0], spans[-1][1])]
    return spans
