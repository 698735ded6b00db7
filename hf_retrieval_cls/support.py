"""What every other module leans on: the error for bad input, the log, progress, JSON, option fields and caches."""

import difflib
import importlib
import json
import logging
import math
import re
import shlex
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import MISSING, Field, field, fields
from types import ModuleType
from typing import Any, Generic, Self, TypeVar

LEAST_TRANSFORMERS = "5.20"
# True in the copy of this code that is saved with a model.
IS_SHIPPED_COPY = not __name__.startswith("hf_retrieval_cls.")
# A command sets this, so that advice names its flags and not the keywords of Python.
IS_COMMAND = ContextVar("is_command", default=False)
# The review page sets this to the options that it has a setting for, so that advice names those by their titles.
PAGE_SETTINGS: ContextVar[Collection[str]] = ContextVar("page_settings", default=())
# Named outright, because this module's own name changes when it is loaded as remote code.
logger = logging.getLogger("hf_retrieval_cls")
_HELD_BACK: ContextVar[list[str] | None] = ContextVar("held_back", default=None)
# Whoever sets this is told each stage of a `fit` or a `retrain` in words, with the steps that are done and their total.
WATCHER: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("watcher", default=None)
FORMAT_VERSION = 4
JsonObject = dict[str, Any]
_ENCODERS = {ascii_only: json.JSONEncoder(ensure_ascii=ascii_only, default=str) for ascii_only in (False, True)}
# Beyond the C0 controls that json escapes: DEL and C1, which terminals act on, two characters at which some readers
# end a line, and surrogates, which UTF-8 cannot hold.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Not in the fields' metadata, all of which `HfArgumentParser` hands to argparse.
RULES: dict[Field, dict[str, Any]] = {}
Value = TypeVar("Value")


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


@contextmanager
def full_install_needed() -> Iterator[None]:
    """Say what to install where an import finds a library missing, as torch is in a light install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. A light install only runs exported models. Install the "
            "full hf-retrieval-cls in its place, with its dependencies.",
            name=error.name,
        ) from error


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


# The package's logger.
#
# A note says what was done or found, and has the level INFO. A warning says that something may not be as the user
# meant.


class _LastResort(logging.Handler):
    """Writes to stderr where the program has set up no logging. Python's own last resort would drop the notes."""

    def emit(self, record: logging.LogRecord) -> None:
        has_other_handlers = logger.handlers != [self] or (logger.propagate and logging.root.handlers)
        if not has_other_handlers and sys.stderr is not None:
            sys.stderr.write(self.format(record) + "\n")


@contextmanager
def muted() -> Iterator[list[str]]:
    """Keep this thread's notes and warnings out of the log, and yield the list that gets them instead."""
    messages: list[str] = []
    token = _HELD_BACK.set(messages)
    try:
        yield messages
    finally:
        _HELD_BACK.reset(token)


def _passes_unless_muted(record: logging.LogRecord) -> bool:
    messages = _HELD_BACK.get()
    if messages is not None:
        messages.append(record.getMessage())
    return messages is None


def hide_notes() -> None:
    """Stop printing notes. They are still made, so that the review page can show them."""
    for handler in logger.handlers:
        handler.setLevel(logging.WARNING)


logger.addFilter(_passes_unless_muted)
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
if not logger.handlers:
    logger.addHandler(_LastResort())


# Showing how far slow work is: as a bar on a terminal, or to the review page.


def report_stage(stage: str, done: int = 0, total: int = 0) -> None:
    if watcher := WATCHER.get():
        watcher(stage, done, total)


@contextmanager
def progress_bar(title: str, total: int | None, is_shown: bool) -> Iterator[Callable[[int], object] | None]:
    if not is_shown:
        yield None
        return
    from tqdm.auto import tqdm  # an exported model predicts without it

    with tqdm(total=total, desc=title, unit="text", disable=None, leave=False) as bar:
        yield bar.update


# The version of what is saved, and the JSON that it is written in.


def json_text(value: object, *, ascii_only: bool = False) -> str:
    """Return one line of JSON with no control character in it. As ASCII, it is valid on any terminal."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", _ENCODERS[ascii_only].encode(value))


def check_format(version: object, what: str, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int) or version > newest:
        raise UsageError(
            f"{what} has format version {version!r}, and this code reads up to {newest}. Upgrade hf_retrieval_cls."
        )


# Options as dataclass fields that know their type, their help text and their bounds.


def option(default: object, kind: type, help: str, **rules: object) -> Any:
    """Declare an option.

    Its rules are `choices`, `least`, `above`, `below` and `many`. `in_fit` is its default in `fit` and the commands,
    where that is not the one of the Trainer and of `from_encoder`. `asks_for` says what naming it tells `fit` to do:
    "training" by default, "mixture" for training and the papers' readout, or "nothing".
    """
    item: Any = field(default=default, metadata={"help": help})
    RULES[item] = {"kind": kind, "help": help, **rules}
    return item


def field_names(options: type) -> list[str]:
    return [item.name for item in fields(options) if item.init and "internal" not in item.metadata]


def names_asking_for(what: str, options: type) -> list[str]:
    return [item.name for item in fields(options) if RULES.get(item, {}).get("asks_for") == what]


def defaults_in_fit(options: type) -> dict[str, object]:
    """Return each option's default as `fit` and the commands have it."""
    return {item.name: RULES[item].get("in_fit", item.default) for item in fields(options) if item in RULES}


def reject_unknown(given: Mapping[str, object], known: list[str]) -> None:
    for name in given:
        if name not in known:
            where = "`retrieval-cls train --help-all`" if IS_COMMAND.get() else "docs/api.md"
            raise UsageError(f"There is no option {name!r}.{option_hint(name, known)} See {where}.")


def option_hint(name: str, known: list[str]) -> str:
    """Suggest an option that a slip of a few letters would explain. A word more or less makes another option."""
    return spelling_hint(name, [other for other in known if abs(len(other) - len(name)) <= 3], cutoff=0.75)


def check_fields(values: object, options: type) -> None:
    """Check the attributes of `values` against the `option` fields of the dataclass `options`."""
    for item in fields(options):
        value = getattr(values, item.name)
        if item not in RULES or (value is None and item.default in (None, MISSING)):
            continue
        if not RULES[item].get("many"):
            _check_value(item, value)
            continue
        if not isinstance(value, list | tuple) or not value or len(set(value)) < len(value):
            raise UsageError(f"{item.name}={quote_value(value)} is not valid. Give a list with no repeats.")
        for element in value:
            _check_value(item, element)


def _check_value(item: Field, value: Any) -> None:
    rules = RULES[item]
    kind = RULES[item]["kind"]
    fix = None
    if "choices" in rules and value not in rules["choices"]:
        fix = f"Use one of: {quote_values(rules['choices'])}."
    elif not isinstance(value, (int, float) if kind is float else kind) or isinstance(value, bool) != (kind is bool):
        fix = f"Give a value of type {kind.__name__}."
    elif kind is float and not math.isfinite(value):
        fix = "Give a finite number."
    elif "least" in rules and value < rules["least"]:
        fix = f"Give at least {rules['least']}."
    elif "above" in rules and value <= rules["above"]:
        fix = f"Give more than {rules['above']}."
    elif "below" in rules and value >= rules["below"]:
        fix = f"Give less than {rules['below']}."
    if fix:
        raise UsageError(f"{item.name}={quote_value(value)} is not valid. {fix}")


# A cache and a lock that an object can hold and still be pickled or deep-copied, as PEFT does with modules.


class LastValue(Generic[Value]):
    """A cache of one value. A copy of it is empty."""

    def __init__(self) -> None:
        self._entry: tuple[object, object, Value] | None = None

    def get(self, source: object, build: Callable[[], Value], setting: object = None) -> Value:
        """Return `build()`, and keep it for as long as `source` is the same object and `setting` is equal."""
        entry = self._entry
        if entry is None or entry[0] is not source or entry[1] != setting:
            entry = self._entry = (source, setting, build())
        return entry[2]

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class OwnLock:
    """A reentrant lock. A copy of it is a new, open lock."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["OwnLock"], tuple[()]]:
        return type(self), ()
