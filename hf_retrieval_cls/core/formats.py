"""The version of what is saved, and the JSON that it is written in."""

import json
import re
from typing import Any

from .errors import UsageError

FORMAT_VERSION = 2
JsonObject = dict[str, Any]
_ENCODER = json.JSONEncoder(ensure_ascii=False)
# JSON allows these as they are, but terminals act on them, and some readers end a line at them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029]")


def json_text(value: object) -> str:
    """One line of JSON, with letters as they are and every control character escaped."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", _ENCODER.encode(value))


def check_format(version: object, what: str, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int) or version > newest:
        raise UsageError(
            f"{what} has format version {version!r}, and this code reads up to {newest}. Upgrade hf_retrieval_cls."
        )
