"""Finding examples by what a person types: words, a class's name or an id."""

import re
import unicodedata

from ...memory.rows import Example

_MOST_WORDS = 20
# Accents, and apostrophes of every shape, which people type differently or not at all.
_IGNORED = re.compile("[\u0300-\u036f'`\u2018\u2019\u02bc]")
_QUOTES = re.compile("[\u201c\u201d\u201e\u00ab\u00bb]")


def found_examples(examples: list[Example], search: str) -> list[Example]:
    """Return the example with that id, then those of a class of that name, then all that hold every word."""
    words = _folded(search).split()[:_MOST_WORDS]
    if not words:
        return examples
    typed = " ".join(words)
    wanted_id = re.sub(r"^(id |#)", "", typed)
    ranked: list[list[Example]] = [[], [], []]
    for example in examples:
        name = _folded(str(example.id))
        labels = [_folded(str(label)) for label in example.labels]
        if name in (typed, wanted_id):
            ranked[0].append(example)
        elif typed in labels:
            ranked[1].append(example)
        elif _holds(" ".join([name, *labels, _folded(f"{example.text or ''} {example.text_pair or ''}")]), words):
            ranked[2].append(example)
    return [example for rank in ranked for example in rank]


def _holds(content: str, words: list[str]) -> bool:
    return all(word in content for word in words)


def _folded(text: str) -> str:
    return _QUOTES.sub('"', _IGNORED.sub("", unicodedata.normalize("NFKD", text.replace("\u00b4", "")))).casefold()
