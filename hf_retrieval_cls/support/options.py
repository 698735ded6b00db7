"""Options as dataclass fields that know their type, their help text and their bounds."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, field, fields
from typing import Any

from .errors import IS_COMMAND, UsageError, quote_value, quote_values, spelling_hint

# Not in the fields' metadata, all of which `HfArgumentParser` hands to argparse.
RULES: dict[Field, dict[str, Any]] = {}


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
            where = "`retrieval-cls train --help`" if IS_COMMAND.get() else "docs/options.md"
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
