"""Finds what to read of a ticket, and shares that into the message and the parts around it.

A wrong cut loses a request, so only what is certain goes: markup, references, and a thread below the lines that a mail
program writes. A signature, a form's fields and a chat's turns stay, as parts that the memory weighs.
"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from ..memory.inputs import INVISIBLE
from .layout import UNSPACED, Part
from .markup import without_markup
from .references import reference_clauses, without_references

# The log-odds that a part starts with. A heading is a few words on their own. An aside is a signature, small print,
# or what is probably a thread.
_MESSAGE = 1.0
_OTHER = 0.0
_HEADING = -1.0
_ASIDE = -4.0
# A piece of text with its prior, or with None for a field's name, which is no part.
_Piece = tuple[str, float | None]
# A pattern sees this much of each line. A thread must start within so many lines, and a longer text has no parts.
_LINE_LENGTH = 250
_MOST_LINES = 500
_FEW_WORDS = 3
_WORD = re.compile(f"[{UNSPACED}]{{1,3}}|[^\\W\\d_][^\\s{UNSPACED}]*")
_FIELD = re.compile(r"[^>\s].{0,45}?(:[^\S\n]|\uff1a)[^\S\n]*(?=\S)")
_RULE = re.compile(r"[-_=]{2,}(.{0,60}[-_=]{3,})?|##-.*-##")
# A heading, code, a picture, a comment or a table. Such a report has no signature, and its numbers are versions.
_MARKDOWN = re.compile(r"(?<!\S)#{2,6} \w|^# |```|^~~~|(?<!\w)`[^`\n]{1,80}`|!\[|<!--|^\|.*\|$", re.MULTILINE)
_LIST_ITEM = re.compile(r"([-*•#|]+|\d+[.)]) ")
_DATE = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d[./-]\d\d?[./-]\d")
_TIME = re.compile(r"(?<![\d./-])\d\d?[:.h]\d\d(?![./-]?\d)")
_ADDRESS = re.compile(r"\w@\w")
# Outlook draws a line above its headers, or has the sender's address in brackets.
_OUTLOOK_MARK = re.compile(r"^(_{20,}|-{5} ?\w.*-{5})$|@\S+[>\]]", re.MULTILINE)
# These two know words, but neither can lose a text: the first prevents a cut, and the second marks an aside.
_FORWARD = re.compile(
    r"\A(subject: *)?(\[[^]]{0,60}] *){0,3}(fwd?|wg|tr|rv|enc|doorst) ?:|^-{10} .{1,60} -{9}$|^.{0,40}"
    r"(forwarded|weitergeleitete|réexpédié|transféré|reenviado|encaminhada|inoltrato|doorgestuurd).{0,30}(--|:)$",
    re.IGNORECASE | re.MULTILINE,
)
_SMALL_PRINT = re.compile(r"^sent from my|confiden[tc]i|vertraulich|vertrouwelijk|originated from", re.IGNORECASE)


class Reading(NamedTuple):
    """What a model reads of a text."""

    text: str
    parts: tuple[Part, ...] = ()  # of characters; none where it is read as one

    @property
    def message(self) -> str:
        """The part that is likeliest by its form alone."""
        start, end, _ = max(self.parts, key=lambda part: part.prior, default=(0, len(self.text), 0))
        return self.text[start:end]


def read_mail(text: str, skips_references: bool) -> Reading:
    """Return what to read of a text. That is never empty, unless the text is."""
    pieces: list[_Piece] = [(text, _MESSAGE)]
    if "\n" in text or "<" in text:
        written, doubtful = _split_at_thread(without_markup(text))
        if _MARKDOWN.search(written):
            return Reading(f"{written}{doubtful}".strip())
        pieces = [*_pieces(written), (doubtful, _ASIDE)]
    if skips_references:
        kept = [smaller for piece in pieces for smaller in _without_references(*piece)]
        pieces = kept if any(piece.strip() for piece, _ in kept) else pieces
    return _joined(pieces) if len(pieces) > 1 else Reading(pieces[0][0].strip())


def _split_at_thread(text: str) -> tuple[str, str]:
    """Return what the sender wrote, and what is only probably a thread. A thread that is certain is in neither."""
    lines = text.split("\n")
    plain = [INVISIBLE.sub("", line[:_LINE_LENGTH]).strip() for line in lines[:_MOST_LINES]]
    below_code = max((number + 1 for number, line in enumerate(plain) if line.startswith(("```", "~~~"))), default=0)
    openings = (n for n in range(below_code, len(plain)) if _attribution(plain, n) or _opens_headers(plain, n))
    start = next(openings, None)
    if start is None or _FORWARD.search("\n".join(plain[: start + 1])):
        return text, ""
    attribution = _attribution(plain, start)
    below = lines[start + len(attribution) :]
    above = [line for line in plain[:start] if line and not _RULE.fullmatch(line)]
    words = len(_WORD.findall(" ".join(above)))
    if attribution and next(filter(str.strip, below), "").startswith(">"):
        answers = [line for line in below if not line.startswith(">")]
        written = re.sub(r"\n{3,}", "\n\n", "\n".join(lines[:start] + answers)).strip()
        is_only_greeting = words <= _FEW_WORDS and written.endswith(",")
        return text if is_only_greeting else written or text, ""
    # A bare "FYI", or a line that ends in a colon, introduces what follows.
    if words < _FEW_WORDS or above[-1].endswith(":"):
        return text, ""
    end = next(number for number in range(start, 0, -1) if plain[number - 1] == above[-1])
    written = "\n".join(lines[:end])
    return written, "" if not attribution and _is_outlook_s(plain, start) else text[len(written) :]


def _attribution(lines: list[str], number: int) -> list[str]:
    """Return the "On 2 May 2026 at 10:14, Support wrote:" that starts here, in one line or broken in two."""
    for own in (lines[number : number + 1], lines[number : number + 2]):
        line = " ".join(own)
        if line.endswith((":", "\uff1a", "----")):
            stamps = sum(pattern.search(line) is not None for pattern in (_DATE, _TIME, _ADDRESS))
            is_one = len(own) == 1 or (_DATE.search(own[0]) and not _DATE.search(own[1]))
            return own if is_one and stamps + line.endswith(" wrote:") > 1 else []
    return []


def _opens_headers(lines: list[str], number: int) -> bool:
    """Say whether a reply's four headers start here: the sender, the time, the recipient and the subject."""
    block = list(takewhile(bool, lines[number : number + 7]))
    if number == 0 or len(block) < 4 or not all(map(_FIELD.match, block[:4])) or not any(lines[number + len(block) :]):
        return False
    is_set_off = not lines[number - 1] or _RULE.fullmatch(lines[number - 1])
    return bool(is_set_off and _DATE.search(block[1]) and _TIME.search(block[1]) and not _TIME.search(block[0]))


def _is_outlook_s(lines: list[str], number: int) -> bool:
    """Tell a reply's headers from a contact form's, which may have the same four but says "Date" and has no "Re:"."""
    sender, sent, *_, subject = takewhile(bool, lines[number : number + 7])
    is_reply = not sent.casefold().startswith(("dat", "fecha")) or subject.count(":") > 1
    return is_reply and _OUTLOOK_MARK.search(f"{lines[number - 1]}\n{sender}") is not None


def _pieces(text: str) -> Iterator[_Piece]:
    """Share a text wherever its form changes. Prose stays in one piece."""
    if text.count("\n") >= _MOST_LINES:
        yield text, _MESSAGE
        return
    lines = re.findall(r"\s*.+\s*", text)
    names = [field[0] if (field := _FIELD.match(line)) and _is_short(field[0]) else "" for line in lines]
    if sum(map(bool, names)) < 2:  # one "Note: …" makes neither a form nor a chat
        names = [""] * len(lines)
    prose = _OTHER if any(names) else _MESSAGE  # above a form's fields, prose is as often the form's own
    rows = zip(lines, names, _asides(lines, names), strict=True)
    for (is_field, is_aside), run in groupby(rows, key=lambda row: (bool(row[1]), row[2])):
        if is_field:
            for line, name, _ in run:
                yield name, None
                value = line.removeprefix(name)
                is_contact = _is_short(value) and (_ADDRESS.search(value) or _DATE.search(value))
                yield value, _ASIDE if is_contact else _OTHER
        else:
            piece = "".join(line for line, _, _ in run)
            yield piece, _ASIDE if is_aside else _HEADING if _is_short(piece) else prose


def _asides(lines: list[str], names: list[str]) -> Iterator[bool]:
    """Mark the lines that look like a signature, small print or a quote. The first line may be the subject."""
    is_short = [number > 0 and not names[number] and _is_short(line) for number, line in enumerate(lines)]
    for number in range(1, len(lines)):
        # The last line of a paragraph of prose is often short.
        if lines[number].count("\n") > 1 and lines[number - 1].count("\n") == 1 and not is_short[number - 1]:
            is_short[number] = False
    is_signed = False
    for number, line in enumerate(lines):
        start = line[:_LINE_LENGTH].strip()
        is_signed = is_signed or start == "--"
        is_last_paragraph = number == len(lines) - 1 and lines[number - 1].count("\n") > 1
        is_in_block = is_short[number] and (is_last_paragraph or sum(is_short[number - 1 : number + 2]) > 1)
        is_marked = is_signed or start.startswith("> ") or _RULE.fullmatch(start) or _SMALL_PRINT.search(start)
        yield is_in_block or bool(number and is_marked)


def _is_short(line: str) -> bool:
    """Say whether a line is as a sign-off, a name or a title is: no sentence, and few words but capitalised ones."""
    line = line[:_LINE_LENGTH].strip()
    most = 1 if line.endswith(tuple(".!\u3002\uff01")) else 2
    others = [word for word in _WORD.findall(line) if word in (word.lower(), word.upper())]
    return len(others) <= most and not _LIST_ITEM.match(line) and not line.endswith("?")


def _without_references(piece: str, prior: float | None) -> Iterator[_Piece]:
    """Leave the references out. The few words that only introduce one, such as "Order number", become an aside."""
    clauses = [] if prior in (None, _ASIDE) else list(reference_clauses(piece))
    if len(clauses) == 1 and _is_short(piece[: clauses[0][0]] + piece[clauses[0][1] :]):
        clauses = []  # as in "Hello, cancel order 123456", the clause is the request
    done = 0
    for start, end in clauses:
        yield without_references(piece[done:start]), prior
        yield without_references(piece[start:end]), _ASIDE
        done = end
    yield without_references(piece[done:]), prior


def _joined(pieces: list[_Piece]) -> Reading:
    """Join the pieces. Those that have words are the parts, and prose is the message only where it comes first."""
    text = ""
    parts: list[Part] = []
    has_prose = False
    for piece, prior in pieces:
        piece = piece if text else piece.lstrip()
        if prior is not None and any(map(str.isalpha, piece)):
            start = len(text) + len(piece) - len(piece.lstrip())
            parts.append(Part(start, len(text) + len(piece.rstrip()), min(prior, _OTHER) if has_prose else prior))
            has_prose = has_prose or prior >= _OTHER
        text += piece
    return Reading(text.rstrip(), tuple(parts) if len(parts) > 1 else ())
