"""Reads the intents of Rasa's training data, in YAML."""

import re
from collections.abc import Iterator

from ...support import UsageError, quote_value, require
from ..table import Table
from .text_files import TextFile

_MAX_YAML_LENGTH = 50_000_000
# An entity is marked as [Paris](city), as [Paris]{"entity": "city"}, or with a list of such objects.
_ENTITY = re.compile(r"\[([^][]+)](?:\([^()]+\)|\{[^{}]+}|\[\s*\{[^][]+}\s*])")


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
        for text in _examples(item.get("examples", ""), f"{file.path}, intent {quote_value(item['intent'])}")
    )
    return Table(str(file.path), ["text", "intent"], enumerate(rows, 1), "example")


def _examples(examples: object, place: str) -> Iterator[str]:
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
