"""fastText's format: one example per line, with its labels written as __label__name."""

import re

from .decoding import TextFile
from .table import Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(first_line: str) -> bool:
    return _LABEL.search(first_line) is not None


def read_fasttext(file: TextFile) -> Table:
    rows = ((_LABEL.sub("", line), _LABEL.findall(line)) for line in file.lines())
    return Table(str(file.path), ["text", "label"], enumerate(rows, 1))
