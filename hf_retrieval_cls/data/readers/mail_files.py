"""Reads the subject and the body of a mail that was saved as an .eml file."""

import codecs
from email import message_from_bytes, policy
from email.message import EmailMessage, MIMEPart
from pathlib import Path

from ...support.errors import UsageError, flag
from ...support.log import logger
from ..table import ReadOptions
from .text_files import open_unpacked

# Attachments count, though they are not read.
_MAX_MAIL_BYTES = 64 << 20
_STUB_LENGTH = 200
_USUAL_HEADERS = ("from", "to", "subject", "date", "content-type")


def read_mail(path: Path, options: ReadOptions) -> tuple[str, str] | None:
    """Return the subject and the body, or None for a file that has no mail's headers and so is only a text."""
    with open_unpacked(path) as file:
        content = file.read(_MAX_MAIL_BYTES + 1)
    if len(content) > _MAX_MAIL_BYTES:
        raise UsageError(f"{path} is over the limit of 64 MB for a mail. Save it without its attachments.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # an editor has saved it again
        content = content.decode("utf-16", "replace").encode()
    # Spaces at a line's end would hide the name of a transfer encoding, or its mark for a broken line.
    lines = content.removeprefix(codecs.BOM_UTF8).lstrip().splitlines()
    content = b"\n".join(line if line == b"-- " else line.rstrip() for line in lines)
    try:
        mail = message_from_bytes(content, policy=policy.default)
        if not any(header in mail for header in _USUAL_HEADERS):
            return None
        subject = str(mail.get("subject", ""))
        body = _body_of(mail, options.encoding)
    except (LookupError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a readable mail ({error}). Save it again from the mail program, or give its "
            f"{flag('encoding')}."
        ) from error
    if not body.strip():
        logger.warning("%s has no text in its body, so only its subject is read.", path)
    elif "\ufffd" in subject + body:
        logger.warning(
            "%s has characters that its charset lacks. If it looks wrong, give its %s.", path, flag("encoding")
        )
    return subject, body


def _body_of(mail: EmailMessage, encoding: str | None) -> str:
    """Return the plain text, or else the HTML. A mail that is attached follows as a forwarded one."""
    body = _inline_text(mail, "plain", encoding)
    is_stub = not body.strip() or (len(body) < _STUB_LENGTH and "HTML" in body)  # "This message is in HTML format."
    if is_stub and (html := _inline_text(mail, "html", encoding).strip()):
        # The tag tells the model that this is HTML, however the part itself starts.
        body = html if html[:5].lower() in ("<html", "<!doc") else f"<html>{html}"
    for attachment in mail.iter_attachments():
        if attachment.get_content_type() == "message/rfc822":
            inner = attachment.get_content()
            forwarded = f"{inner.get('subject', '')}\n{_body_of(inner, encoding)}"
            body += f"\n\n---------- Forwarded message ----------\n{forwarded}"
    return body


def _inline_text(part: MIMEPart, kind: str, encoding: str | None) -> str:
    """Join the parts of this kind that are no attachments. A picture within a text splits it into several."""
    if part.get_content_maintype() == "multipart":
        return "\n".join(filter(None, (_inline_text(inner, kind, encoding) for inner in part.iter_parts())))
    content = part.get_payload(decode=True)
    if part.get_content_type() != f"text/{kind}" or part.get_filename() or not isinstance(content, bytes):
        return ""
    try:
        return content.decode(part.get_content_charset() or "", "replace")
    except LookupError:  # it names no charset, or one that Python lacks
        return content.decode(encoding or "utf-8", "replace")
