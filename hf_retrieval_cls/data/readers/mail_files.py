"""Reads the subject and the body of each mail in an .eml file or a mailbox."""

import codecs
import mailbox
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, cast

from ...encoding.markup import without_markup
from ...support import UsageError, flag, logger, require
from ..table import ReadOptions
from .text_files import detect_encoding, open_mail

# Attachments count, though they are not read.
_MAX_MAIL_BYTES = 64 << 20
_STUB_LENGTH = 500
_USUAL_HEADERS = ("from", "to", "subject", "date", "content-type")
# Spaces at the end of these lines would hide the end of the headers, a transfer encoding or a broken line's mark.
_HIDING_SPACES = re.compile(rb"(?im)(^|^content-transfer-encoding: *\S+|=)[ \t]+$")
_Decode = Callable[[bytes, str | None], str]


class Mail(NamedTuple):
    subject: str
    body: str


def read_mail_file(path: Path, options: ReadOptions) -> Mail | None:
    """Return the mail, or None for a file that has no mail's headers and so is only a text."""
    with open_mail(path) as file:
        content = file.read(_MAX_MAIL_BYTES + 1).encode(errors="surrogateescape")
    return _parsed(content, str(path), options)


def read_mailbox(path: Path, options: ReadOptions) -> Iterator[Mail]:
    with (
        TemporaryDirectory() as scratch,
        closing(mailbox.mbox(_plain_mailbox(path, Path(scratch)), create=False)) as box,
    ):
        for number, key in enumerate(box.iterkeys(), 1):
            place = f"{path}, mail {number}"
            content = box.get_file(key).read(_MAX_MAIL_BYTES + 1)
            mail = _parsed(re.sub(rb"(?m)^>(>*From )", rb"\1", content), place, options)
            if mail is None:
                raise UsageError(f"{place} has no headers. If a line of text starts with 'From ', put '>' before it.")
            yield mail


def _plain_mailbox(path: Path, scratch: Path) -> Path:
    """Return the file, or a plain copy of one that is compressed or that an editor has saved again."""
    with path.open("rb") as file:
        if re.match(rb"From [^\r]*\r?\n", file.read(1024)):
            return path
    copy = scratch / "mbox"
    with open_mail(path) as file, copy.open("w", encoding="utf-8", errors="surrogateescape") as output:
        shutil.copyfileobj(file, output)
    return copy


def _parsed(content: bytes, place: str, options: ReadOptions) -> Mail | None:
    if len(content) > _MAX_MAIL_BYTES:
        raise UsageError(f"{place} is over the limit of 64 MB for a mail. Save it without its attachments.")

    def decode(text: bytes, charset: str | None) -> str:
        return text.decode(options.encoding or _codec(charset) or detect_encoding(place, text, options), "replace")

    try:
        message = message_from_bytes(_HIDING_SPACES.sub(rb"\1", b"\n".join(content.lstrip().splitlines())))
        if not any(header in message for header in _USUAL_HEADERS):
            return None
        mail = _mail_of(message, decode)
    except (LookupError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{place} is not a readable mail ({error}). Save it again from the mail program, or give its "
            f"{flag('encoding')}."
        ) from error
    if not mail.body.strip():
        logger.warning("%s has no text in its body, so only its subject is read.", place)
    elif "\ufffd" in "".join(mail):
        logger.warning(
            "%s has characters that its charset lacks. If it looks wrong, give its %s.", place, flag("encoding")
        )
    return mail


def _codec(charset: str | None) -> str | None:
    """Return the codec that browsers use for a charset. ASCII names none, since mail programs write it by default."""
    if not charset or charset.endswith("ascii"):
        return None
    found = require("webencodings", "webencodings", "Reading mail").lookup(charset)
    with suppress(LookupError):  # browsers refuse a few charsets that Python has
        return str(found.codec_info.name if found and found.name != "replacement" else codecs.lookup(charset).name)
    return None


def _mail_of(message: Message, decode: _Decode) -> Mail:
    """Take the plain text, unless it only stands in for the HTML. An attached mail follows as a forwarded one."""
    body = _inline_text(message, "plain", decode)
    if len(body) < _STUB_LENGTH and (html := _inline_text(message, "html", decode).strip()):
        # The tag tells the model that this is HTML, however the part itself starts.
        html = html if html[:5].lower() in ("<html", "<!doc") else f"<html>{html}"
        shown = set(re.findall(r"\w+", without_markup(html)))
        if not body.strip() or 2 * len(shown - set(re.findall(r"\w+", body))) > len(shown):
            body = html
    for part in _parts(message):
        if part.get_content_type() == "message/rfc822":
            inner = _mail_of(cast(Message, part.get_payload(0)), decode)
            body += f"\n\n---------- Forwarded message ----------\n{inner.subject}\n{inner.body}"
    return Mail(_subject(message, decode), body)


def _parts(message: Message) -> Iterator[Message]:
    if message.get_content_maintype() == "multipart" and message.is_multipart():
        for part in cast(list[Message], message.get_payload()):
            yield from _parts(part)
    else:
        yield message


def _subject(message: Message, decode: _Decode) -> str:
    raw = next((value for name, value in message.raw_items() if name.lower() == "subject"), "")
    # As Latin-1, bytes that the sender left unencoded pass through unchanged.
    line = raw.replace("\n", "").encode("ascii", "surrogateescape").decode("latin-1")
    pieces: list[tuple[bytes | str, str | None]] = [(line, None)]
    with suppress(HeaderParseError):
        pieces = list(decode_header(line))
    return "".join(
        decode(piece.encode("latin-1") if isinstance(piece, str) else piece, charset) for piece, charset in pieces
    ).strip()


def _inline_text(message: Message, kind: str, decode: _Decode) -> str:
    """Join the parts of this kind that are no attachments. A picture within a text splits it into several."""
    texts = []
    for part in _parts(message):
        if part.get_content_type() == f"text/{kind}" and not part.get_filename():
            text = decode(cast(bytes, part.get_payload(decode=True)), part.get_content_charset())
            lines = text.replace("\r\n", "\n").split("\n")
            if str(part.get_param("format")).lower() == "flowed":
                lines = _unflowed(lines, deletes_space=str(part.get_param("delsp")).lower() == "yes")
            texts.append("\n".join(line if line == "-- " else line.rstrip() for line in lines))
    return "\n".join(filter(None, texts))


def _unflowed(lines: list[str], *, deletes_space: bool) -> list[str]:
    """Join each line that ends in a space to the next one of the same depth of quotation, as RFC 3676 says."""
    paragraphs: list[list[str]] = []
    open_marks = None
    for line in lines:
        marks = line[: len(line) - len(line.lstrip(">"))]
        words = line.removeprefix(marks).removeprefix(" ")
        if marks != open_marks or words == "-- ":
            paragraphs.append([f"{marks} " if marks else ""])
        is_open = words.endswith(" ") and words != "-- "
        paragraphs[-1].append(words[:-1] if is_open and deletes_space else words)
        open_marks = marks if is_open else None
    return list(map("".join, paragraphs))
