"""The error for a user's mistake, and helpers that word it."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from types import ModuleType
from typing import Any

# Named outright, because this module's own name changes when it is loaded as remote code.
logger = logging.getLogger("hf_retrieval_cls")


class UsageError(ValueError):
    """Bad input. The message names the place, the value and the fix."""


def shown(value: Any, limit: int = 60) -> str:
    """A value as a message quotes it: escaped, and cut when long."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listed(values: Iterable[Any], limit: int = 12) -> str:
    items = list(values)
    text = ", ".join(shown(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def suggestion(value: Any, known: Iterable[Any]) -> str:
    close = difflib.get_close_matches(str(value)[:200], [str(item) for item in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Import an optional library. A plain import would make it a requirement of every saved model."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{purpose} needs {package}. Install it with: pip install {package}") from error
