"""JSON and JSON Lines."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, listed, shown
from .columns import header_score
from .decoding import detect_encoding, lines
from .in_memory import from_columns, from_records
from .options import ReadOptions
from .table import Table, from_grid

_MAX_DOCUMENT_BYTES = 1 << 30
_FIX = 'Write one object per example, like {"text": "...", "label": "..."}.'


def read_json(path: Path, options: ReadOptions) -> Table:
    """The content tells JSON from JSON Lines, since either turns up under either name."""
    encoding = detect_encoding(path, options.encoding)
    with path.open(encoding=encoding, errors="replace") as file:
        is_array = file.read(4096).lstrip("\ufeff \t\r\n").startswith("[")
    if not is_array and _is_json_lines(path, encoding):
        return from_records(str(path), _line_records(path, encoding), "line")
    if path.stat().st_size > _MAX_DOCUMENT_BYTES:
        raise UsageError(f"{path} is one JSON document of over 1 GB. Save it as JSON Lines, which is read in a stream.")
    try:
        text = path.read_text(encoding=encoding).lstrip("\ufeff")
    except UnicodeError as error:
        raise UsageError(f"{path} is not valid {encoding}. Save it as UTF-8, or give its --encoding.") from error
    values = list(_values(path, text, 1))
    if len(values) > 1:
        return from_records(str(path), iter(values), "line")
    return _from_document(path, values[0][1] if values else [], options)


def _is_json_lines(path: Path, encoding: str) -> bool:
    """Whether there are two lines or more, and the first is complete."""
    try:
        first, _ = islice((line for line in lines(path, encoding) if line.strip()), 2)
        json.loads(first, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _line_records(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    numbered = enumerate(lines(path, encoding), 1)
    return chain.from_iterable(_values(path, line, number) for number, line in numbered)


def _values(path: Path, text: str, line: int) -> Iterator[tuple[int, Any]]:
    """Each JSON value in `text`, with the line on which it starts."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)
    first_line, position = line, 0
    while True:
        start = position
        while start < len(text) and text[start] in " \t\r\n,\x1a":
            start += 1
        if start == len(text):
            return
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
            raise UsageError(f"{path}, line {where}: not valid JSON ({error.msg}). {_FIX}") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: {error}. {_FIX}") from error
        yield line, value
        line += text.count("\n", start, position)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) != value:
            raise ValueError(f"the key {shown(key)} has two different values")
    return result


def _from_document(path: Path, document: Any, options: ReadOptions) -> Table:
    name = str(path)
    if isinstance(document, list):
        return from_records(name, enumerate(document, 1), "item")
    if not isinstance(document, dict):
        raise UsageError(f"{path} holds only {shown(document)}. {_FIX}")
    nested = [
        key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if options.split in nested or len(nested) == 1:
        return from_records(
            name, enumerate(document[options.split if options.split in nested else nested[0]], 1), "item"
        )
    if nested:
        raise UsageError(f"{path} has several lists of examples: {listed(nested)}. Choose with --split.")
    return _from_frame_layout(name, document, options)


def _from_frame_layout(name: str, document: dict[str, Any], options: ReadOptions) -> Table:
    """The layouts of pandas' `to_json`, a dict of columns, or a single example."""
    columns, rows = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return from_grid(name, enumerate([columns, *rows]), options, "item")
    if document and all(isinstance(value, dict) for value in document.values()):
        inner = dict.fromkeys(key for value in document.values() for key in value)
        if header_score(list(inner), options) > header_score(list(document), options):
            return from_records(name, enumerate(document.values(), 1), "item")
        document = {column: [values.get(key) for key in inner] for column, values in document.items()}
    if document and all(isinstance(value, list) for value in document.values()):
        return from_columns(name, document)
    return from_records(name, enumerate([document], 1), "item")
