"""Finds order numbers, references and links. They say nothing of a class, but an encoder would go by them."""

import re
from collections.abc import Iterator

_LEAST_DIGITS = 5
# Most texts have nothing like a reference, and this tells so quickly.
_HINT = re.compile(r"\d|://|www\.")
# A link ends at a comma or at a letter beyond ASCII, since the sentence may go on there without a space.
_LINK = r"(?:https?://|www\.)[\w\-.~:/?#@!$&*+;=%|]*[\w/=]"
_DIGIT_GROUPS = r"\+?\d{2,4}(?: \d{2,4}){2,7}+(?![\w:])"
# A word in small letters is no part of a code, so "refund-123456" keeps its first half.
_CODE_PART = r"(?:[A-Za-z]{0,20}+\d[A-Za-z\d]*+|[A-Z]{1,20}+(?![a-z]))"
_CODE = rf"[#+]?{_CODE_PART}(?:[-_/]{_CODE_PART})*+"
# An amount, which has a currency or decimals, is none of these.
_CANDIDATE = re.compile(
    rf" ?(?P<bracket>[(\[<])?(?<![A-Za-z\d$€£¥])(?<!\d[.,])"
    rf"(?:{_LINK}|(?P<code>{_DIGIT_GROUPS}|{_CODE})(?P<decimals>[.,]\d)?)"
    r"(?(bracket)[)\]>])",
    re.ASCII,
)
# As in the booking code X7K9PQ.
_SCRAMBLED = re.compile(r"\b(?=[A-Z\d]{6})[A-Z]*+\d++[A-Z]++\d")
# Up to four words lead up to a reference, from the start of a sentence, a comma, a bracket or a capital.
_LEAD_IN = re.compile(
    r"(?:(?P<opens>\A|(?<=[.!?] )|(?<=\n))|(?<=[,;] )|(?<= )(?=[(A-Z]))"
    r"(?:(?:\S*[^\s.!?,;]|(?i:no|nr|ref)\.)(?: |\Z)){1,4}\Z"
)
_LEAD_IN_LENGTH = 60
# The clause ends with its sentence or its line. One that opens a sentence may also end at a colon or a dash.
_CLOSE = re.compile(r"\)?(?:[.!]+(?:\s+|\Z)| *(?:\n\s*|\Z)|(?P<pause>:| [-\u2013]) )")


def without_references(text: str) -> str:
    """Leave out links, and numbers and codes of five digits or more. A short code such as E-4012 stays."""
    if not _HINT.search(text):
        return text
    return _CANDIDATE.sub(lambda found: "" if _is_reference(found) else found[0], text)


def reference_clauses(text: str) -> Iterator[tuple[int, int]]:
    """Yield the clauses that may only name a reference, such as "Order number 123456." or "Ref AB-12345:"."""
    done = 0
    for found in filter(_is_reference, _CANDIDATE.finditer(text)) if _HINT.search(text) else ():
        lead_in = _LEAD_IN.search(text, max(done, found.start() - _LEAD_IN_LENGTH), found.start())
        close = _CLOSE.match(text, found.end())
        if lead_in and close and (lead_in["opens"] is not None or not close["pause"]):
            done = close.end()
            yield lead_in.start(), done


def _is_reference(found: re.Match[str]) -> bool:
    code = found["code"]
    if code is None:
        return True
    return not found["decimals"] and (sum(map(str.isdigit, code)) >= _LEAST_DIGITS or bool(_SCRAMBLED.search(code)))
