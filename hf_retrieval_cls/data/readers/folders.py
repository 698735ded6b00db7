"""Reads files that each hold a text, a mail or a mailbox, alone or in a subfolder for each class."""

import codecs
import mailbox
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from ...encoding.markup import without_markup
from ...memory.inputs import MAX_TEXT_LENGTH
from ...memory.labels import STEP
from ...support import UsageError, flag, logger, quote_values, require
from ..table import ReadOptions, Table
from .text_files import MAIL_SUFFIXES, TextFile, detect_encoding, format_suffix, is_mailbox, open_mail

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", *MAIL_SUFFIXES)
_HIDDEN = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|table_of_contents", re.DOTALL)
# Attachments count, though they are not read.
_MAX_MAIL_BYTES = 64 << 20
_STUB_LENGTH = 500
_USUAL_HEADERS = ("from", "to", "subject", "date", "content-type")
# Spaces at the end of these lines would hide the end of the headers, a transfer encoding or a broken line's mark.
_HIDING_SPACES = re.compile(rb"(?im)(^|^content-transfer-encoding: *\S+|=)[ \t]+$")
Mail = tuple[str, str]  # the subject and the body
_Decode = Callable[[bytes, str | None], str]


def read_class_folders(folder: Path, options: ReadOptions) -> Table:
    """Read each file as a row whose id is its path within the folder. Without subfolders, rows have no label."""
    has_classes = bool(subfolders(folder))
    texts: list[Path] = []
    others: list[str] = []
    for path in sorted(visible_files(folder)):
        name = path.relative_to(folder)
        is_text = path.suffix.lower() in _TEXT_SUFFIXES or path.suffix[1:].isdigit()
        is_in_place = len(name.parts) > 1 or not has_classes
        if is_text and is_in_place and path.is_file():
            texts.append(name)
        else:
            others.append(name.as_posix())
    if not texts or (others and not has_classes and len(others) >= len(texts)):
        raise UsageError(
            f"{folder} is a folder. Give one file in it, a folder of Parquet files, or one with .txt files in a "
            "subfolder per class."
        )
    if others:
        logger.warning("%s: left out what is not a text file of a class: %s.", folder, quote_values(others))
    label_columns = ["label"] if has_classes else []
    if any(len(name.parts) > 2 for name in texts):
        label_columns.append("folder")
        logger.warning(
            f"{folder}: a folder within a folder is a class of its own, named like 'Billing > Refund'. For the upper "
            f"folders alone, give {flag('label_column', 'folder')}."
        )
    return read_files(str(folder), folder, texts, options, label_columns)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _HIDDEN.fullmatch(path.name)]


def visible_files(folder: Path, *, follows_links: bool = True) -> Iterator[Path]:
    """Yield the files at any depth. A class folder may be a link, but links further down can form a loop."""
    for path in folder.iterdir():
        if _HIDDEN.fullmatch(path.name):
            continue
        if path.is_dir() and (follows_links or not path.is_symlink()):
            yield from visible_files(path, follows_links=False)
        else:
            yield path


def read_files(source: str, folder: Path, names: list[Path], options: ReadOptions, labels: Sequence[str] = ()) -> Table:
    """Return a row per text or mail. Where there are mails, every row has a subject and a body in place of a text."""
    mailboxes = {name for name in names if is_mailbox(folder / name)}
    has_mail = bool(mailboxes) or any(format_suffix(name) in MAIL_SUFFIXES for name in names)

    def rows() -> Iterator[list[object]]:
        for name in names:
            classes = [STEP.join(name.parts[:-1]), name.parts[0]][: len(labels)]
            if name in mailboxes:
                for number, mail in enumerate(_read_mailbox(folder / name, options), 1):
                    yield [f"{name.as_posix()}#{number}", *mail, *classes]
            else:
                subject, body = _read_file(folder / name, options)
                yield [name.as_posix(), *([subject] if has_mail else []), body, *classes]

    columns = ["id", "subject", "body"] if has_mail else ["id", "text"]
    return Table(source, [*columns, *labels], enumerate(rows(), 1), "mail" if mailboxes else "file")


def _read_file(path: Path, options: ReadOptions) -> Mail:
    """Read one mail, or a text as a mail without a subject."""
    if format_suffix(path) in MAIL_SUFFIXES:
        with open_mail(path) as file:
            content = file.read(_MAX_MAIL_BYTES + 1).encode(errors="surrogateescape")
        if mail := _parsed(content, str(path), options):
            return mail
    text = TextFile(path, options).whole(MAX_TEXT_LENGTH)
    if not text.strip():
        logger.warning("%s is blank.", path)
    return "", text


def _read_mailbox(path: Path, options: ReadOptions) -> Iterator[Mail]:
    with path.open("rb") as start:
        is_plain = re.match(rb"From [^\r]*\r?\n", start.read(1024))
    with TemporaryDirectory() as scratch:
        plain = path if is_plain else Path(scratch, "mbox")
        if not is_plain:  # it is compressed, or an editor has saved it again
            with open_mail(path) as file, plain.open("w", encoding="utf-8", errors="surrogateescape") as copy:
                shutil.copyfileobj(file, copy)
        with closing(mailbox.mbox(plain, create=False)) as box:
            for number, key in enumerate(box.iterkeys(), 1):
                place = f"{path}, mail {number}"
                content = box.get_file(key).read(_MAX_MAIL_BYTES + 1)
                mail = _parsed(re.sub(rb"(?m)^>(>*From )", rb"\1", content), place, options)
                if mail is None:
                    raise UsageError(
                        f"{place} has no headers. If a line of text starts with 'From ', put '>' before it."
                    )
                yield mail


def _parsed(content: bytes, place: str, options: ReadOptions) -> Mail | None:
    """Return the mail, or None for what has no mail's headers and so is only a text."""
    if len(content) > _MAX_MAIL_BYTES:
        raise UsageError(f"{place} is over the limit of 64 MB for a mail. Save it without its attachments.")

    def decode(text: bytes, charset: str | None) -> str:
        return text.decode(options.encoding or _codec(charset) or detect_encoding(place, text, options), "replace")

    try:
        message = message_from_bytes(_HIDING_SPACES.sub(rb"\1", b"\n".join(content.lstrip().splitlines())))
        if not any(header in message for header in _USUAL_HEADERS):
            return None
        subject, body = _mail_of(message, decode)
    except (LookupError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{place} is not a readable mail ({error}). Save it again from the mail program, or give its "
            f"{flag('encoding')}."
        ) from error
    if not body.strip():
        logger.warning("%s has no text in its body, so only its subject is read.", place)
    elif "\ufffd" in subject + body:
        logger.warning(
            f"{place} has characters that its charset lacks. If it looks wrong, give its {flag('encoding')}."
        )
    return subject, body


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
            subject, inner = _mail_of(cast(Message, part.get_payload(0)), decode)
            body += f"\n\n---------- Forwarded message ----------\n{subject}\n{inner}"
    return _subject(message, decode), body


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
