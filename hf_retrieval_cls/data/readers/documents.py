"""Reads JSON and JSON Lines, in the layouts that people, pandas and Rasa write, and Rasa's YAML."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ...memory.inputs import column_key
from ...support import JsonObject, UsageError, flag, quote_value, quote_values, require
from ..columns import TEXT_NAMES, header_score, names_text_and_label
from ..table import ReadOptions, Table
from .records import from_columns, from_records, is_task, merge_repeated_keys
from .text_files import TextFile

_MAX_DOCUMENT_BYTES = 1 << 30
_MAX_YAML_LENGTH = 50_000_000
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=merge_repeated_keys)
_VALUE_START = re.compile(r"[^ \t\r\n,\x1a]")
# The lists that a ticket or an issue has inside it.
_OF_A_TICKET = {
    *("comments", "replies", "conversations", "notes", "labels", "tags"),
    *("assignees", "attachments", "customfields"),
}
# An entity is marked as [Paris](city), as [Paris]{"entity": "city"}, or with a list of such objects.
_ENTITY = re.compile(r"\[([^][]+)](?:\([^()]+\)|\{[^{}]+}|\[\s*\{[^][]+}\s*])")
_FIX = 'Write one object per example, like {"text": "...", "label": "..."}.'


def read_json(file: TextFile, options: ReadOptions) -> Table:
    """Read JSON or JSON Lines. The content tells which it is, since either turns up under either name."""
    path = file.path
    if not file.start.startswith("[") and _is_json_lines(file):
        records = (one for number, line in enumerate(file.lines(), 1) for one in _numbered_values(path, line, number))
        return from_records(str(path), records, "line")
    if path.stat().st_size > _MAX_DOCUMENT_BYTES:
        raise UsageError(f"{path} is one JSON document of over 1 GB. Save it as JSON Lines, which is read in a stream.")
    values = list(_numbered_values(path, "".join(file.lines(_MAX_DOCUMENT_BYTES)), 1))
    if len(values) != 1:
        return from_records(str(path), iter(values), "line")
    _, document = values[0]
    return _from_document(str(path), document, options)


def _is_json_lines(file: TextFile) -> bool:
    """Tell whether there are two lines or more, and the first is a complete value."""
    try:
        first, _ = islice(filter(str.strip, file.lines()), 2)
        json.loads(first, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _numbered_values(path: Path, text: str, line: int) -> Iterator[tuple[int, object]]:
    """Yield each JSON value in `text`, with the line on which it starts. The text itself starts on `line`."""
    first_line = line
    position = 0
    while found := _VALUE_START.search(text, position):
        start = found.start()
        line += text.count("\n", position, start)
        try:
            value, position = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            error_line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
            near = quote_value(text[error.pos : error.pos + 20].rstrip())
            raise UsageError(f"{path}, line {error_line}: not valid JSON ({error.msg}, at {near}). {_FIX}") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: {error}. {_FIX}") from error
        yield line, value
        line += text.count("\n", start, position)


def _from_document(name: str, document: object, options: ReadOptions) -> Table:
    if isinstance(document, list):
        return from_records(name, enumerate(document, 1), "item")
    if not isinstance(document, dict):
        raise UsageError(f"{name} holds only {quote_value(document)}. {_FIX}")
    if is_task(document) or isinstance(document.get("text"), str):
        return _from_document(name, [document], options)
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    splits = [key for key, items in lists.items() if isinstance(items[0], dict)]
    if options.split in splits:
        return _from_document(name, document[options.split], options)
    if isinstance(rasa := document.get("rasa_nlu_data"), dict):
        return _from_document(name, rasa.get("common_examples", []), options)
    ticket = document["ticket"] if isinstance(document.get("ticket"), dict) else document
    if _is_ticket(ticket, {key: lists[key][0] for key in splits}, options):
        return _from_document(name, [ticket], options)
    if len(splits) == 1:
        return _from_document(name, document[splits[0]], options)
    if splits:
        raise UsageError(f"{name} has several lists of examples: {quote_values(splits)}. Choose with {flag('split')}.")
    return _from_frame_layout(name, document, options)


def _is_ticket(record: JsonObject, firsts: dict[str, JsonObject], options: ReadOptions) -> bool:
    """Tell one ticket from a data set with a title and a description. `firsts` has the first item of each list."""
    names = TEXT_NAMES | set(map(column_key, options.text_column or []))
    texts = {column_key(key) for key, value in record.items() if isinstance(value, str)} & names
    others = [first for key, first in firsts.items() if column_key(key) not in _OF_A_TICKET]
    if not texts or any(names_text_and_label(first, options) for first in firsts.values()):
        return False
    if record.keys() & {"id", "number"}:
        return not any(names.intersection(map(column_key, first)) for first in others)
    return not others and texts != {"title"}


def _from_frame_layout(name: str, document: dict[str, object], options: ReadOptions) -> Table:
    """Read one of the layouts of pandas' `to_json`, a dict of columns, or a single example."""
    from pandas import DataFrame

    inner = [value for value in document.values() if isinstance(value, dict)]
    is_keyed_by_row = header_score(chain.from_iterable(inner), options) > header_score(document, options)
    if is_keyed_by_row and len(inner) == len(document):
        return _from_document(name, list(document.values()), options)
    try:
        if {"columns", "data"} <= document.keys():
            return from_columns(name, DataFrame(document["data"], columns=document["columns"], dtype=object), "item")
        if all(isinstance(value, list | dict) for value in document.values()):
            return from_columns(name, DataFrame(document, dtype=object), "item")
    except (ValueError, TypeError) as error:
        raise UsageError(f"{name} is not a table ({error}). {_FIX}") from error
    return _from_document(name, [document], options)


def read_rasa(file: TextFile) -> Table:
    yaml = require("yaml", "pyyaml", "Reading YAML")
    try:
        # The base loader leaves every value a string, also an intent named "no".
        documents = list(yaml.load_all(file.whole(_MAX_YAML_LENGTH), yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file.path} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from error
    sections = [one["nlu"] for one in documents if isinstance(one, dict) and isinstance(one.get("nlu"), list)]
    intents = [item for section in sections for item in section if isinstance(item, dict) and "intent" in item]
    if not intents:
        raise UsageError(
            f"{file.path} is YAML, but has none of Rasa's intents under `nlu`. Save the examples as CSV or JSON Lines."
        )
    rows = (
        [_ENTITY.sub(r"\1", text), item["intent"]]
        for item in intents
        for text in _rasa_examples(item.get("examples", ""), f"{file.path}, intent {quote_value(item['intent'])}")
    )
    return Table(str(file.path), ["text", "intent"], enumerate(rows, 1), "example")


def _rasa_examples(examples: object, place: str) -> Iterator[str]:
    """Yield the texts of a block with a dash before each line, or of a list, whose items may have metadata."""
    if isinstance(examples, list):
        for item in examples:
            text = item.get("text") if isinstance(item, dict) else item
            if not isinstance(text, str):
                raise UsageError(f"{place}: the example {quote_value(item)} is no text. Put it in quotes.")
            yield text
        return
    for line in map(str.strip, str(examples).split("\n")):
        if line.startswith("-"):
            yield line[1:]
        elif line and not line.startswith("#"):
            raise UsageError(f"{place}: {quote_value(line)} is no example of Rasa's. Start the line with '- '.")
