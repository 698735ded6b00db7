"""The version of what is saved, and the JSON that it is written in."""

import json
import re
from typing import Any

from .errors import UsageError

FORMAT_VERSION = 4
JsonObject = dict[str, Any]
_ENCODERS = {ascii_only: json.JSONEncoder(ensure_ascii=ascii_only, default=str) for ascii_only in (False, True)}
# Beyond the C0 controls that json escapes: DEL and C1, which terminals act on, two characters at which some readers
# end a line, and surrogates, which UTF-8 cannot hold.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def json_text(value: object, *, ascii_only: bool = False) -> str:
    """Return one line of JSON with no control character in it. As ASCII, it is valid on any terminal."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", _ENCODERS[ascii_only].encode(value))


def check_format(version: object, what: str, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int) or version > newest:
        raise UsageError(
            f"{what} has format version {version!r}, and this code reads up to {newest}. Upgrade hf_retrieval_cls."
        )
