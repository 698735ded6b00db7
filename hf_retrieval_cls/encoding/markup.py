"""Turns a text that is HTML into the text that it shows. One that only mentions tags stays as it is."""

import re
from typing import TYPE_CHECKING

from ..support import require

if TYPE_CHECKING:
    from lxml.html import HtmlElement

_LIBRARIES = "inscriptis lxml"
_DOCUMENT = re.compile(r"(<\?xml[^>]{0,100}>\s*)?<(!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_FRAGMENT = re.compile(r"<(div|p|span|table|font|blockquote|meta|style|center|ul|ol|h[1-6])[\s>]", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\S<br ?/?>|<br ?/?>[^\s.,]", re.IGNORECASE)
# The parser's time grows with the square of the number of a tag's attributes.
_ENDLESS_TAG = re.compile(r"""<\w(?:[^\s<>"']*+[\s"']++){2000}""")
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
# These are control characters, which lxml refuses in a text.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def without_markup(text: str) -> str:
    """Render HTML, which may stand below a plain subject. Quoted blocks become lines that start with ">"."""
    if "<" not in text:
        return text
    subject, _, body = text.partition("\n")
    if not body or _is_html(text) or _LINE_BREAK.search(subject):
        subject = ""
        body = text
    body = body.lstrip()
    shown = ""
    if _is_html(body) or (_has_tags_for_line_breaks(body) and "</" in body):
        shown = _rendered(body)
    elif _has_tags_for_line_breaks(body):
        shown = re.sub("<br ?/?>", "\n", body, flags=re.IGNORECASE).strip()
    return f"{subject}\n{shown}".strip() if shown else text


def _is_html(text: str) -> bool:
    is_enclosed = _FRAGMENT.match(text) is not None and text.endswith(">") and "```" not in text
    return is_enclosed or _DOCUMENT.match(text) is not None


def _has_tags_for_line_breaks(text: str) -> bool:
    """Say whether it is written as forms and forums do. Markdown, which may have such tags too, has blank lines."""
    return "\n\n" not in text and "```" not in text and _LINE_BREAK.search(text) is not None


def _rendered(html: str) -> str:
    """Return the text that it shows, or an empty one where the parser cannot take all of it."""
    if _ENDLESS_TAG.search(html):
        return ""
    lxml = require("lxml.html", _LIBRARIES, "Reading HTML")
    parser = lxml.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    # The parser would drop what follows the end of the document, and gives nothing for an empty one.
    unclosed = re.sub(r"</(body|html)\s*>", "", _NOT_IN_XML.sub(" ", html), flags=re.IGNORECASE)
    root = lxml.document_fromstring(f"{unclosed}<br>".encode(errors="replace"), parser)
    if parser.error_log.filter_from_fatals():  # it stops at tags that are nested over 255 deep
        return ""
    for element in root.iter():
        is_hidden = _HIDDEN.search(element.get("style", ""))
        element.attrib.clear()  # margins would be rendered as any number of spaces
        if is_hidden:
            element.tag = "script"
        elif element.tag == "hr":
            element.tag = "p"
            element.text = "-----"
        elif element.tag in ("table", "tr", "td", "th"):
            element.tag = "div"  # mail is laid out in tables, whose cells would be padded into columns
    for quote in root.xpath("//blockquote[not(ancestor::blockquote)]"):
        following = quote.tail
        quote.tail = None
        quoted = "\n".join(f"> {line}" for line in _text_of(quote).split("\n"))
        quote.clear()
        quote.tail = following and _NOT_IN_XML.sub(" ", following)
        quote.tag = "pre"
        quote.text = _NOT_IN_XML.sub(" ", f"\n{quoted}")
    return _text_of(root)


def _text_of(element: "HtmlElement") -> str:
    renderer = require("inscriptis.html_engine", _LIBRARIES, "Reading HTML")
    profiles = require("inscriptis.css_profiles", _LIBRARIES, "Reading HTML")
    settings = require("inscriptis.model.config", _LIBRARIES, "Reading HTML")
    text = renderer.Inscriptis(element, settings.ParserConfig(css=profiles.CSS_PROFILES["strict"])).get_text()
    lines = (" ".join(line.split()) for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
