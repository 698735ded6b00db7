"""The error for a user's mistake, the helpers that word it, and the checks for libraries that may be missing."""

import difflib
import importlib
import shlex
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from types import ModuleType

LEAST_TRANSFORMERS = "5.20"
# True in the copy of this code that is saved with a model.
IS_SHIPPED_COPY = not __name__.startswith("hf_retrieval_cls.")
# A command sets this, so that advice names its flags and not the keywords of Python.
IS_COMMAND = ContextVar("is_command", default=False)
# The review page sets this to the options that it has a setting for, so that advice names those by their titles.
PAGE_SETTINGS: ContextVar[Collection[str]] = ContextVar("page_settings", default=())


class UsageError(ValueError):
    """Bad input. The message names the place, the value and the fix.

    Example:
        >>> try:
        ...     model.set_threshold(95)
        ... except UsageError as error:
        ...     print(error)
        threshold=95 is not valid. Give a number from 0 to 1, or None.
    """


def quote_value(value: object, limit: int = 60) -> str:
    """Return a value as a message quotes it: escaped, and cut when it is long."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quote_values(values: Iterable[object], limit: int = 12) -> str:
    items = list(values)
    text = ", ".join(quote_value(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def flag(name: str, value: object = None) -> str:
    """Spell an option as the user would give it.

    That is "header_row=0" in Python, "--header-row 0" in a command, and "“Header row: 0” under Settings" on the page.
    """
    if name in PAGE_SETTINGS.get():
        title = name.replace("_", " ").capitalize()
        if isinstance(value, bool):
            value = "Yes" if value else "No"
        return f"“{title}” under Settings" if value is None else f"“{title}: {value}” under Settings"
    if not IS_COMMAND.get():
        return f"`{name}`" if value is None else f"{name}={value!r}"
    dashed = name.replace("_", "-")
    if value is None or value is True:
        return f"--{dashed}"
    return f"--no-{dashed}" if value is False else f"--{dashed} {shlex.quote(str(value))}"


def spelling_hint(value: object, known: Iterable[object], cutoff: float = 0.6) -> str:
    spellings = {str(item).casefold(): str(item) for item in known}
    close = difflib.get_close_matches(str(value)[:200].casefold(), spellings, n=1, cutoff=cutoff)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Import an optional library. A plain import would make it a requirement of every saved model."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{purpose} needs a library that is missing. Run: pip install {package}") from error


def require_transformers() -> None:
    """Name the version that is needed, before an older one fails on some import of ours."""
    versions = importlib.import_module("transformers.utils.versions")
    versions.require_version(f"transformers>={LEAST_TRANSFORMERS}", "Upgrade it with: pip install -U transformers")


def from_package(module: str, name: str) -> object:
    """Take from the installed package what a saved model's own code leaves out. Only that code calls this."""
    try:
        return getattr(importlib.import_module(f"hf_retrieval_cls.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"This needs code that was not saved with the model ({module}). Install hf_retrieval_cls if it is missing, "
            "and open the model with `hf_retrieval_cls.load`."
        ) from error
