"""Finds order numbers, references and links. They say nothing of a class, but an encoder would go by them."""

import re
from collections.abc import Iterator

_LEAST_DIGITS = 5
_MOST_ASIDE_WORDS = 4
# Most texts have nothing like a reference, and this tells so quickly.
_HINT = re.compile(r"\d|://|www\.")
_LINK = r"(?:https?://|www\.)[^\s<>]*[^\s<>.,;:!?)\]\"']"
_DIGIT_GROUPS = r"\+?\d{2,4}(?: \d{2,4}){2,}+(?![\w:])"
_CODE = r"[#+]?[A-Za-z\d]++(?:[-_/][A-Za-z\d]++)*+"
_CANDIDATE = re.compile(
    rf"(?P<space> ?)(?P<bracket>[(\[<])?(?<![A-Za-z\d])(?:(?P<link>{_LINK})|(?P<code>{_DIGIT_GROUPS}|{_CODE}))"
    r"(?(bracket)[)\]>])"
)
# As in the booking code X7K9PQ.
_SCRAMBLED = re.compile(r"(?=[A-Z\d]{6})[A-Z]*\d+[A-Z]+\d")
_CLAUSE = re.compile(r"\([^()\n]*\)\s*$|(?:[^.!?\n(]|[.!?](?=\S)|\((?![^()\n]*\)\s*$))*[.!?\n]*\s*")


def without_references(text: str) -> str:
    """Leave out links, and numbers and codes of five digits or more. A short code such as E-4012 stays."""
    if not _HINT.search(text):
        return text
    return _CANDIDATE.sub(lambda found: "" if _is_reference(found) else found[0], text)


def reference_clauses(text: str) -> Iterator[tuple[int, int]]:
    """Yield the sentences and brackets that have a reference and only a few words, such as "Order number 123456."."""
    for clause in _CLAUSE.finditer(text) if _HINT.search(text) else ():
        rest = without_references(clause[0])
        if rest != clause[0] and len(rest.split()) <= _MOST_ASIDE_WORDS:
            yield clause.span()


def _is_reference(found: re.Match[str]) -> bool:
    code = found["code"]
    return code is None or sum(map(str.isdigit, code)) >= _LEAST_DIGITS or _SCRAMBLED.search(code) is not None
