"""Reads fastText's format, which has one example per line, with its labels written as __label__name."""

import re

from ..table import Table
from .text_files import TextFile

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(first_line: str) -> bool:
    return _FASTTEXT_LABEL.search(first_line) is not None


def read_fasttext(file: TextFile) -> Table:
    rows = ((_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line)) for line in file.lines())
    return Table(str(file.path), ["text", "label"], enumerate(rows, 1))
