"""Finds what to read of a ticket, and shares that into the message and the parts around it.

A wrong cut loses a request, so only what is certain goes: markup, references, and a thread below the lines that a mail
program writes. A signature, a form's fields and a chat's turns stay, as parts that the memory weighs.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from ..memory.inputs import INVISIBLE
from .markup import without_markup

# Thai, kana and Han are written without spaces, so each character stands for a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# The log-odds that a part starts with. A heading is a few words on their own, and an aside a signature or small print.
# A thread without quote marks starts lowest, since it sounds like a request.
_MESSAGE = 1.0
_OTHER = 0.0
_HEADING = -1.0
_ASIDE = -4.0
_THREAD = -7.0
# A piece of text with its prior, or with None for a field's name, which is no part.
_Piece = tuple[str, float | None]
# A pattern sees this much of each line. A thread must start within so many lines, and a longer text has no parts.
_LINE_LENGTH = 250
_MOST_LINES = 500
_FEW_WORDS = 3
_WORD = re.compile(f"[{UNSPACED}]{{1,3}}|[^\\W\\d_][^\\s{UNSPACED}]*")
_FIELD = re.compile(r"[^>\s].{0,45}?(:(\s+|$)|\uff1a\s*)")
_RULE = re.compile(r"[-_=]{2,}(.{0,60}[-_=]{3,})?")
# Mail programs and helpdesks end the message with these lines.
_END_MARK = re.compile(r"--|##-.*-##")
# A heading, code, a picture, a comment or a table. Such a report has no signature, and its numbers are versions.
_MARKDOWN = re.compile(r"(?<!\S)#{2,6} \w|^# |```|^~~~|(?<!\w)`[^`\n]{1,80}`|!\[|<!--|^\|.*\|$", re.MULTILINE)
_HEADERS_END = re.compile(r"(?<=\S)(?<![-_])(?=\n\n)")
_LIST_ITEM = re.compile(r"([-*•#|]+|\d+[.)]) ")
_DATE = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d[./-]\d\d?[./-]\d")
_TIME = re.compile(r"(?<![\d./-])\d\d?[:.h]\d\d(?![./-]?\d)")
_ADDRESS = re.compile(r"\w@\w")
# A mail program puts the sender's address in brackets, or as Outlook does draws a line above its headers.
_PROGRAM_MARK = re.compile(r"^(_{20,}|-{5} ?\w.*-{5})$|@\S+[>\]]", re.MULTILINE)
# These two know words, but neither can lose a text: the first prevents a cut, and the second marks an aside.
_FORWARD = re.compile(
    r"\A([^\n:\]]{1,60}[:\]] *){0,3}(fwd?|wg|tr|rv|enc|doorst|i|vb|vl|vs|pd|ilt|转发|轉寄|転送) ?[:\uff1a]|"
    r"^-{10} .{1,60} -{9}$|^.{0,40}"
    r"(forwarded|weitergeleitete|réexpédié|transféré|reenviado|encaminhada|inoltrato|doorgestuurd).{0,30}(--|:)$",
    re.IGNORECASE | re.MULTILINE,
)
_SMALL_PRINT = re.compile(
    r"^sent from my|originated from|often get e-?mail|(mail|message).{0,90}(confiden[tc]i|vertraulich|vertrouwelijk)",
    re.IGNORECASE,
)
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


class Part(NamedTuple):
    """A mail's message, or something beside it, such as a signature or a form's field."""

    start: int
    end: int
    prior: float  # the log-odds, by its form alone, that it is the request


class Reading(NamedTuple):
    """What a model reads of a text."""

    text: str
    parts: tuple[Part, ...] = ()  # of characters; none where it is read as one


def read_mail(text: str, skips_references: bool) -> Reading:
    """Return what to read of a text. That is never empty, unless the text is."""
    pieces: list[_Piece] = [(text, _MESSAGE)]
    if "\n" in text or "<" in text:
        written, doubtful = _split_at_thread(without_markup(text))
        if _MARKDOWN.search(written):
            return Reading("".join([written, *(piece for piece, _ in doubtful)]).strip())
        pieces = [*_pieces(written), *doubtful]
    if skips_references:
        kept = [smaller for piece in pieces for smaller in _without_references(*piece)]
        pieces = kept if any(piece.strip() for piece, _ in kept) else pieces
    return _joined(pieces) if len(pieces) > 1 else Reading(pieces[0][0].strip())


def message_of(text: str) -> str:
    """Return a mail without its thread and its asides. A form or a chat has no one message, and keeps all its parts."""
    read, parts = read_mail(text, skips_references=False)
    others = [read[start:end] for start, end, prior in parts if prior > _ASIDE]
    return others[0] if len(others) == 1 else read


def _split_at_thread(text: str) -> tuple[str, list[_Piece]]:
    """Return what the sender wrote, and what is only probably a thread. A thread that is certain is in neither."""
    lines = text.split("\n")
    plain = [INVISIBLE.sub("", line[:_LINE_LENGTH]).strip() for line in lines[:_MOST_LINES]]
    below_code = max((number + 1 for number, line in enumerate(plain) if line.startswith(("```", "~~~"))), default=0)
    openings = (n for n in range(below_code, len(plain)) if _attribution(plain, n) or _opens_headers(plain, n))
    start = next(openings, None)
    if start is None or _FORWARD.search("\n".join(plain[: start + 1])):
        return text, []
    attribution = _attribution(plain, start)
    below = lines[start + len(attribution) :]
    above = [line for line in plain[:start] if line and not _RULE.fullmatch(line)]
    words = len(_WORD.findall(" ".join(above)))
    if attribution and next(filter(str.strip, below), "").startswith(">"):
        answers = [line for line in below if not line.startswith(">")]
        written = re.sub(r"\n{3,}", "\n\n", "\n".join(lines[:start] + answers)).strip()
        is_only_greeting = words <= _FEW_WORDS and written.endswith(",")
        return (written if written and not is_only_greeting else text), []
    # A bare "FYI", or a line that ends in a colon, introduces what follows.
    if words < _FEW_WORDS or above[-1].endswith(":"):
        return text, []
    end = next(number for number in range(start, 0, -1) if plain[number - 1] == above[-1])
    written = "\n".join(lines[:end])
    is_certain = _PROGRAM_MARK.search(" ".join(attribution)) if attribution else _is_outlook_s(plain, start)
    if is_certain:
        return written, []
    prior = _THREAD if attribution else _ASIDE  # other headers are as often a form's
    return written, [(piece, prior) for piece in _HEADERS_END.split(text[len(written) :], maxsplit=1)]


def _attribution(lines: list[str], number: int) -> list[str]:
    """Return the "On 2 May 2026 at 10:14, Support wrote:" that starts here, in one line or broken in two."""
    for window in (lines[number : number + 1], lines[number : number + 2]):
        line = " ".join(window)
        if line.endswith((":", "\uff1a", "----")):
            stamps = sum(pattern.search(line) is not None for pattern in (_DATE, _TIME, _ADDRESS))
            is_one = len(window) == 1 or (_DATE.search(window[0]) and not _DATE.search(window[1]))
            # The sender's own "This is what I got on 2 May at 10:14:" takes longer to come to the date.
            is_prompt = len(re.split(r"[\d<]", line, maxsplit=1)[0].strip("-> ").split()) <= _FEW_WORDS
            return window if is_one and is_prompt and stamps + line.endswith(" wrote:") > 1 else []
    return []


def _opens_headers(lines: list[str], number: int) -> bool:
    """Say whether a reply's four headers start here: the sender, the time, the recipient and the subject."""
    block = _headers(lines, number)
    if number == 0 or len(block) < 4 or not any(lines[number + len(block) :]):
        return False
    is_set_off = _RULE.fullmatch(lines[number - 1]) or (not lines[number - 1] and _spells_month(block[1]))
    return bool(is_set_off and _DATE.search(block[1]) and _TIME.search(block[1]) and not _TIME.search(block[0]))


def _headers(lines: list[str], number: int) -> list[str]:
    return list(takewhile(_FIELD.match, lines[number : number + 6]))


def _spells_month(header: str) -> bool:
    return re.search(r"[^\W\d]{3}|[月월]", _FIELD.sub("", header, count=1)) is not None


def _is_outlook_s(lines: list[str], number: int) -> bool:
    """Tell a reply's headers from a contact form's. Outlook spells the month, and says "Sent" or has a "Re:"."""
    sender, sent, *_, subject = _headers(lines, number)
    is_reply = not sent.casefold().startswith(("dat", "fecha")) or subject.count(":") > 1
    return bool(_spells_month(sent) and is_reply and _PROGRAM_MARK.search(f"{lines[number - 1]}\n{sender}"))


def _pieces(text: str) -> Iterator[_Piece]:
    """Share a text wherever its form changes. Prose stays in one piece."""
    if text.count("\n") >= _MOST_LINES:
        yield text, _MESSAGE
        return
    lines = re.findall(r"\s*.+\s*", text)
    names = [field[0] if (field := _FIELD.match(line)) else "" for line in lines]
    is_form = sum(_is_short(name) for name in names if name) > 1  # one "Note: …" makes neither a form nor a chat
    names = names if is_form else [""] * len(lines)
    prose = ""
    asides = list(_asides(lines, names))
    for number, (line, name) in enumerate(zip(lines, names, strict=True)):
        if name:
            yield from _field(name, line.removeprefix(name))
            continue
        prose += line
        below = number + 1
        # Among fields, the next paragraph is as often the form's own footer.
        ends_paragraph = is_form and line.count("\n") > 1
        if below == len(lines) or names[below] or asides[below] != asides[number] or ends_paragraph:
            prior = _OTHER if is_form else _MESSAGE
            yield prose, _ASIDE if asides[number] else _HEADING if _is_short(prose) else prior
            prose = ""


def _field(name: str, value: str) -> Iterator[_Piece]:
    """Yield a field of a form or a turn of a chat. A long name may be the start of a sentence, so it is a part."""
    yield name, None if _is_short(name) else _HEADING
    is_contact = _is_short(value) and (_ADDRESS.search(value) or _DATE.search(value))
    yield value, _ASIDE if is_contact else _OTHER


def _asides(lines: list[str], names: list[str]) -> Iterator[str]:
    """Name the kind of aside that each line looks like, or yield "". The first line may be the subject."""
    is_short = [number > 0 and not names[number] and _is_short(line) for number, line in enumerate(lines)]
    ends_paragraph = [line.count("\n") > 1 for line in lines]
    for number in range(1, len(lines)):
        # The last line of a paragraph of prose is often short.
        if ends_paragraph[number] and not ends_paragraph[number - 1] and not is_short[number - 1]:
            is_short[number] = False
    has_ended = False
    is_small_print = False
    for number, line in enumerate(lines):
        start = line[:_LINE_LENGTH].strip()
        has_ended = has_ended or (number > 0 and _END_MARK.fullmatch(start) is not None)
        is_small_print = is_small_print or _SMALL_PRINT.search(start) is not None
        # A lone last line, such as "Cancel it", may be the point. A signature has a name or a make of phone.
        has_name = start.istitle() or start[1:] != start[1:].lower()
        stands_last = number == len(lines) - 1 and ends_paragraph[number - 1] and has_name
        if is_short[number] and (stands_last or sum(is_short[number - 1 : number + 2]) > 1):
            yield "signature"
        elif has_ended or is_small_print or (number and (start.startswith("> ") or _RULE.fullmatch(start))):
            yield "small print"
        else:
            yield ""
        is_small_print = is_small_print and not (ends_paragraph[number] or line.rstrip().endswith("."))


def _is_short(line: str) -> bool:
    """Say whether a line is as a sign-off, a name or a title is: no sentence, and few words but capitalised ones."""
    line = line[:_LINE_LENGTH].strip()
    most = 1 if line.endswith(tuple(".!\u3002\uff01")) else 2
    others = [word for word in _WORD.findall(line) if word in (word.lower(), word.upper())]
    return len(others) <= most and not _LIST_ITEM.match(line) and not line.endswith("?")


def _without_references(piece: str, prior: float | None) -> Iterator[_Piece]:
    """Leave the references out. The few words that introduce one, such as "Order number", become a heading."""
    clauses = [] if prior is None or prior <= _ASIDE else list(reference_clauses(piece))
    if len(clauses) == 1 and _is_short(piece[: clauses[0][0]] + piece[clauses[0][1] :]):
        clauses = []  # as in "Hello, cancel order 123456", the clause is the request
    done = 0
    for start, end in clauses:
        yield without_references(piece[done:start]), prior
        yield without_references(piece[start:end]), _HEADING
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


# Finds order numbers, references and links. They say nothing of a class, but an encoder would go by them.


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
