"""Where a long text is parted: at its paragraphs, and evenly within those that are still too long."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

Span = tuple[int, int]

# A text is read up to this many times `max_length`, in at most so many chunks.
WINDOWS, MOST_CHUNKS = 8, 32
# A mail program breaks its lines sooner than this, so the break after a longer line is the writer's own.
_LONG_LINE = 40


def chunk_spans(tokens: Sequence[int], line_breaks: Mapping[int, int], budget: int) -> list[Span]:
    """Spans of `budget` tokens at most. `line_breaks` says how many each token of white space holds."""
    spans: list[Span] = []
    for start, end in _paragraphs(tokens, line_breaks):
        count = -((start - end) // budget)
        spans += pairwise(start + (end - start) * part // count for part in range(count + 1))
    while len(spans) > MOST_CHUNKS:
        size, first = min((after[1] - before[0], index) for index, (before, after) in enumerate(pairwise(spans)))
        if size > budget:
            return spans[:MOST_CHUNKS]
        spans[first : first + 2] = [(spans[first][0], spans[first + 1][1])]
    return spans


def _paragraphs(tokens: Sequence[int], line_breaks: Mapping[int, int]) -> list[Span]:
    spans: list[Span] = []
    breaks, line = 0, 0
    for position, token in enumerate(tokens):
        if token in line_breaks:
            breaks += line_breaks[token]
            continue
        if not spans or breaks > 1 or (breaks and line > _LONG_LINE):
            spans.append((position, position))
        spans[-1] = (spans[-1][0], position + 1)
        breaks, line = 0, 1 if breaks else line + 1
    return spans
