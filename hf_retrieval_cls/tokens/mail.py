"""Finds what the sender of a mail wrote, without its markup, quoted thread, signature and disclaimer.

inscriptis renders HTML, and mail-parser-reply knows the lines that open a thread, a signature or a disclaimer. Its
patterns would also cut "Thanks, but it still fails", and are slow on long texts. So they see a few short lines at a
time, and what they find is cut only where the lines around it agree. In doubt, a text stays as it is.
"""

import re
from functools import cache
from itertools import dropwhile, groupby
from typing import NamedTuple

from ..support.errors import require
from .markup import without_markup

# A thread or a disclaimer is looked for in this many lines, and a pattern sees this much of each.
_SEARCHED_LINES = 500
_LINE_LENGTH = 200
_SIGNATURE_LINES = 30
_NAME_WORDS = 6
# This group of the library's pattern holds the sign-off, without what follows it.
_SIGN_OFF_GROUP = 2
# So many header lines are a mail's. An address or a time counts as one more, and so does a rule above them.
_SURE_HEADERS = 4
_FORWARDED = (
    "forwarded|weitergeleitete|réexpédié|transféré|reenviado|encaminhada|inoltrato|doorgestuurd|vidarebefordrat"
)
_FORWARD_SUBJECT = re.compile(r"(subject: *)?(\[[^]]{0,60}] *){0,3}(fwd?|wg|tr|rv|enc|doorst) ?:", re.IGNORECASE)
_FORWARD_MARK = re.compile(rf"[> ]*(--.*({_FORWARDED}).*--|(\w+ ){{0,3}}({_FORWARDED})[\w -]{{0,20}}:)$", re.IGNORECASE)
# A mail program names a time, a date or an address above what it quotes. "On the form I wrote:" has none.
_STAMP = re.compile(r"\d:\d\d|\d[./-]\d\d?[./-]\d|\b(19|20)\d\d\b|\w@\w")
_TIME = re.compile(r"\d:\d\d")
_ADDRESS = re.compile(r"< ?[^\s<>@]+@[^\s<>@]+ ?>")
_COLONS = (":", "\uff1a")
_REPLY_ABOVE = re.compile(r"\W+.{0,30}(reply|write|type).{0,20} above this line\W+", re.IGNORECASE)
_RULE = re.compile(r"[-_]{3,}(.{0,40}[-_]{3,})?")
_ENGLISH_SIGN_OFF = re.compile(
    r"((many )?thanks( in advance)?|thank you|cheers|(yours )?(sincerely|faithfully)|"
    r"best( wishes)?|(thanks (and|&) )?(\w+ )?regards)\W*",
    re.IGNORECASE,
)
_THANKS = re.compile("thank|gracias|bedankt|dank|děkuj", re.IGNORECASE)
# A postscript, or the next heading of a form, is no part of the signature.
_AFTER_SIGNATURE = re.compile(r"P\.? ?S\b|#+ ", re.IGNORECASE)
_ABOUT_ITSELF = re.compile(
    r"\W*([\w ]{1,30}: *)?(the \w+( \w+){1,2} )?this (e-?mail|message|communication)", re.IGNORECASE
)
_FIRST_PERSON = re.compile(r"\b(I['\u2019 ][a-z]|[Mm]y |(sent|to) me\b|[Ii]ch )")
_LEGAL = re.compile(
    r"confidenti|confidencial|vertraulich|vertrouwelijk|privileged|intended (solely|only|recipient|for)|in error|"
    r"irrtümlich|adressat|destinata|geadresseerde|originated (from )?outside|do not click",
    re.IGNORECASE,
)


class _Patterns(NamedTuple):
    thread: re.Pattern[str]
    signature: re.Pattern[str]
    disclaimer: re.Pattern[str]


def new_message(text: str) -> str:
    """Return the part of a text that its sender wrote. That is never empty, unless the text is."""
    if "\n" not in text and "<" not in text:
        return text
    plain = without_markup(text)
    lines = plain.split("\n")
    start = _thread_start(lines)
    if _is_forward(lines[: min(start + 1, _SEARCHED_LINES)]):
        return plain
    written = _without_signature(_without_disclaimers(lines[:start] + _answers_among(lines[start:])))
    message = "\n".join(written).strip()
    is_only_greeting = message.endswith(",") and len(message.rpartition("\n")[2].split()) <= 3
    return message if message.strip("-_*\n") and not is_only_greeting else plain


@cache
def _patterns() -> _Patterns:
    library = require("mailparser_reply.parser", "mail-parser-reply", "Reading mail")
    languages = list(library.MAIL_LANGUAGES)
    threads = library.EmailMessage("", languages)
    # Its Swedish takes "/anna" for a signature, and so any path.
    closings = library.EmailMessage("", [name for name in languages if name != "sv"], keep_hyphen_lists=True)
    return _Patterns(threads.HEADER_REGEX, closings.SIGNATURE_REGEX, closings.DISCLAIMERS_REGEX)


def _is_forward(lines: list[str]) -> bool:
    is_marked = any(_FORWARD_MARK.match(line[:_LINE_LENGTH].strip()) for line in lines)
    return is_marked or _FORWARD_SUBJECT.match(lines[0]) is not None


def _first_line_after_code(lines: list[str]) -> int:
    """Return the number of the line after the last code fence. Nothing above it is cut."""
    return max((number + 1 for number, line in enumerate(lines) if line.lstrip().startswith(("```", "~~~"))), default=0)


def _is_quoted(line: str) -> bool:
    return line.startswith(">") and not line.startswith(">>> ")  # that is Python's prompt


def _thread_start(lines: list[str]) -> int:
    """Return the number of the line that opens the earlier messages, or else the number of lines."""
    head = [line[:_LINE_LENGTH].strip() for line in lines[:_SEARCHED_LINES]]
    first = _first_line_after_code(head)
    is_in_own_headers = False
    for number in range(first, len(head)):
        if not head[number]:
            is_in_own_headers = False
        elif not is_in_own_headers and _opens_headers(head, number) and _shows_headers(head, number):
            is_in_own_headers = True
        elif not is_in_own_headers and (_opens_attribution(head, number) or _opens_headers(head, number)):
            above = _filled_line_above(head, number)
            return above if above is not None and _RULE.fullmatch(head[above]) else number
    return _closing_quote_start(lines, first)


def _shows_headers(lines: list[str], number: int) -> bool:
    """Say whether headers are part of the message: at its top, right below its subject, or after a colon."""
    above = _filled_line_above(lines, number)
    if above is None:
        return True
    return lines[above].endswith(_COLONS) or (number == 1 and not _RULE.fullmatch(lines[above]))


def _opens_attribution(lines: list[str], number: int) -> bool:
    """Say whether a line such as "On 2 May, Support wrote:" starts here. It may be broken in two."""
    line = lines[number]
    next_line = "".join(lines[number + 1 : number + 2])
    opening = line
    if not _is_attribution(line):
        opening = f"{line} {next_line}".strip()
        if not _STAMP.search(line) or _is_attribution(next_line) or not _is_attribution(opening):
            return False
    # With no more than a date, it may be a sentence about a log.
    is_above_quote = any(map(_is_quoted, lines[number : number + 4]))
    return is_above_quote or "@" in opening or bool(_TIME.search(opening)) or not opening.endswith(_COLONS)


def _is_attribution(line: str) -> bool:
    if _REPLY_ABOVE.fullmatch(line):
        return True
    if line.startswith("--") and line.endswith("--") and _TIME.search(line):
        line = f"{line.strip('- ')}:"
    if _RULE.fullmatch(line):
        return _patterns().thread.fullmatch(line) is not None  # "-----Original Message-----"
    if not (line.endswith(_COLONS) and _STAMP.search(line)):
        return False
    return bool(_TIME.search(line) and _ADDRESS.search(line)) or _patterns().thread.fullmatch(line) is not None


def _opens_headers(lines: list[str], number: int) -> bool:
    """Say whether a mail's headers start here. A form's "From:" and "To:" are fewer, and have no time."""
    window = lines[number : number + 6]
    if not window or not any(colon in window[0] for colon in _COLONS) or window[0].endswith(_COLONS):
        return False
    found = _patterns().thread.match("\n".join(window))
    headers = [line for line in found[0].split("\n") if any(colon in line for colon in _COLONS)] if found else []
    has_stamp = any("@" in line or _TIME.search(line) for line in headers)
    is_below_rule = number > 0 and _RULE.fullmatch(lines[number - 1]) is not None
    return len(headers) + has_stamp + is_below_rule >= _SURE_HEADERS


def _closing_quote_start(lines: list[str], first: int) -> int:
    """Find the quoted lines that end a text. They stay where the sender introduces them, as with "It says:"."""
    start = len(lines)
    for number in range(len(lines) - 1, first - 1, -1):
        if _is_quoted(lines[number]):
            start = number
        elif lines[number].strip():
            break
    above = _filled_line_above(lines, start)
    is_introduced = above is None or lines[above].rstrip().endswith(_COLONS) or lines[above].startswith("#")
    # Without a blank line above it, ">" may mean "more than". GitHub's "> [!NOTE]" is the writer's own.
    is_own = start == len(lines) or above == start - 1 or lines[start].startswith("> [!")
    return len(lines) if is_introduced or is_own else start


def _filled_line_above(lines: list[str], number: int) -> int | None:
    return next((above for above in range(number - 1, -1, -1) if lines[above].strip()), None)


def _answers_among(thread: list[str]) -> list[str]:
    """Return what the sender wrote between or below quoted lines. A thread without ">" has no such lines."""
    if not any(map(_is_quoted, [line for line in thread[:8] if line.strip()][:3])):
        return []
    below_opening = dropwhile(lambda line: not _is_quoted(line), thread)
    return [line for line in below_opening if not line.startswith(">")]


def _without_disclaimers(lines: list[str]) -> list[str]:
    first = min(_first_line_after_code(lines), _SEARCHED_LINES)
    kept = lines[:first]
    for _, paragraph in groupby(lines[first:_SEARCHED_LINES], key=lambda line: bool(line.strip())):
        kept += _without_disclaimer(list(paragraph))
    return kept + lines[_SEARCHED_LINES:]


def _without_disclaimer(paragraph: list[str]) -> list[str]:
    """Cut from a line that opens like a disclaimer to the end of the last sentence with a lawyer's phrase."""
    for start, line in enumerate(paragraph):
        opening = line[:_LINE_LENGTH]
        if _ABOUT_ITSELF.match(opening) or _patterns().disclaimer.match(opening):
            rest = "\n".join(paragraph[start:])
            phrases = list(_LEGAL.finditer(rest))
            if len(phrases) < 2:
                break
            after = rest[phrases[-1].end() :].partition(".\n")[2]
            if _FIRST_PERSON.search(rest.removesuffix(after)):
                break
            return paragraph[:start] + after.splitlines()
    return paragraph


def _without_signature(lines: list[str]) -> list[str]:
    first = max(1, _first_line_after_code(lines))
    filled = [number for number in range(first, len(lines)) if lines[number].strip()][-_SIGNATURE_LINES:]
    for place, number in enumerate(filled):
        below = filled[place + 1 :]
        if _is_signature(lines[number], lines[below[0]].strip() if below else ""):
            end = next((later for later in below if _is_sender_s_own(lines[later])), len(lines))
            return lines[:number] + lines[end:]
    return lines


def _is_sender_s_own(line: str) -> bool:
    """Say whether a line below a sign-off goes on with the message. A signature does not say "I"."""
    speaks = _FIRST_PERSON.search(line) is not None and not _is_known_sign_off(line.strip()[:_LINE_LENGTH])
    return speaks or _AFTER_SIGNATURE.match(line) is not None


def _is_signature(line: str, next_line: str) -> bool:
    """Say whether a line is a sign-off with no more than a name below it."""
    if len(line) > _LINE_LENGTH or not _may_be_name(next_line):
        return False
    # People also open with thanks, and underline a heading. A mail program writes its "-- " with a space.
    is_doubtful = _THANKS.search(line) is not None or line in ("--", "__")
    if is_doubtful and _is_phrase(next_line):
        return False
    return _is_known_sign_off(line.strip()) or bool(next_line and _ENGLISH_SIGN_OFF.fullmatch(line.strip()))


def _is_known_sign_off(line: str) -> bool:
    """Say whether the library's pattern takes up the whole line, but for a name."""
    found = _patterns().signature.search(f"\n{line}\n")
    if found is None:
        return False
    sign_off = found[_SIGN_OFF_GROUP].strip()
    rest = found.string[found.end(_SIGN_OFF_GROUP) :]
    ends_within_word = rest[:1].isalnum()
    # "Sent from my old bank account" is long, and names no make of phone.
    is_sentence = len(sign_off.split()) > 4 and sign_off[1:].islower()
    name = rest.strip(" ,.!\n")
    return _may_be_name(name) and not (ends_within_word or is_sentence or _is_phrase(name))


def _may_be_name(line: str) -> bool:
    """Say whether a line is blank, or starts with a few words, as a name or a title does."""
    words = re.split("[,|]", line, maxsplit=1)[0].split()
    is_sentence = line.endswith(("?", "!")) or (line.endswith(".") and _is_phrase(line))
    return len(words) <= _NAME_WORDS and not is_sentence and not line.startswith(("--", "=", "#", "["))


def _is_phrase(line: str) -> bool:
    words = line.split()
    return len(words) > 1 and 2 * sum(word.islower() for word in words) >= len(words)
