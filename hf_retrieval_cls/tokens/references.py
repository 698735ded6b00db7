"""Finds order numbers, references and links. They say nothing of a class, but an encoder would go by them."""

import re
from collections.abc import Iterator

_LEAST_DIGITS = 5
# Most texts have nothing like a reference, and this tells so quickly.
_HINT = re.compile(r"\d|://|www\.")
_LINK = r"(?:https?://|www\.)[^\s<>]*[^\s<>.,;:!?)\]\"']"
_DIGIT_GROUPS = r"\+?\d{2,4}(?: \d{2,4}){2,}+(?![\w:])"
_CODE = r"[#+]?[A-Za-z\d]++(?:[-_/][A-Za-z\d]++)*+"
_CANDIDATE = re.compile(
    rf" ?(?P<bracket>[(\[<])?(?<![A-Za-z\d])(?:(?P<link>{_LINK})|(?P<code>{_DIGIT_GROUPS}|{_CODE}))"
    r"(?(bracket)[)\]>])"
)
# As in the booking code X7K9PQ.
_SCRAMBLED = re.compile(r"(?=[A-Z\d]{6})[A-Z]*\d+[A-Z]+\d")
# Up to four words lead up to a reference, from the start of a sentence, a comma, a bracket or a capital.
_LEAD_IN = re.compile(
    r"(?:(?P<opens>\A|(?<=[.!?] )|(?<=\n))|(?<=[,;] )|(?<= )(?=[(A-Z]))"
    r"(?:(?:\S*[^\s.!?,;]|(?i:no|nr|ref)\.)(?: |\Z)){1,4}\Z"
)
_LEAD_IN_LENGTH = 60
_CLOSE = re.compile(r"\)?(?:[.!]+(?:\s+|\Z)| *(?:\n\s*|\Z)|(?P<pause>[:,]| [-\u2013]) )")


def without_references(text: str) -> str:
    """Leave out links, and numbers and codes of five digits or more. A short code such as E-4012 stays."""
    if not _HINT.search(text):
        return text
    return _CANDIDATE.sub(lambda found: "" if _is_reference(found) else found[0], text)


def reference_clauses(text: str) -> Iterator[tuple[int, int]]:
    """Yield the clauses that only name a reference, such as "Order number 123456." or a leading "Ref AB-12345:"."""
    done = 0
    for found in filter(_is_reference, _CANDIDATE.finditer(text)) if _HINT.search(text) else ():
        lead_in = _LEAD_IN.search(text, max(done, found.start() - _LEAD_IN_LENGTH), found.start())
        close = _CLOSE.match(text, found.end())
        if lead_in and close and (lead_in["opens"] is not None or not close["pause"]):
            done = close.end()
            yield lead_in.start(), done


def _is_reference(found: re.Match[str]) -> bool:
    code = found["code"]
    return code is None or sum(map(str.isdigit, code)) >= _LEAST_DIGITS or _SCRAMBLED.search(code) is not None
