"""A saved or exported model's memory, as data to train on again."""

import json
from pathlib import Path

from ..core.atomic import reading
from ..core.errors import UsageError
from ..core.memory import Example
from ..core.memory_files import EXAMPLES, FACTS
from .in_memory import from_records
from .table import Table


def is_saved_model(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).is_dir() and Path(source, EXAMPLES).is_file()


def saved_examples(folder: Path) -> list[Example]:
    with reading(folder):
        examples = [Example.from_record(json.loads(line)) for line in (folder / EXAMPLES).read_bytes().splitlines()]
    if any(example.text is None and example.kind == "example" for example in examples):
        raise UsageError(f"{folder} was saved without its texts. Use a full copy.")
    return examples


def read_saved_model(folder: Path) -> Table:
    column = "labels" if json.loads((folder / FACTS).read_bytes())["multi_label"] else "label"
    own = (example for example in saved_examples(folder) if example.kind == "example")
    records = ({"id": one.id, "text": one.text, "text_pair": one.text_pair, column: one.labels} for one in own)
    return from_records(str(folder), enumerate(records, 1), "example")
