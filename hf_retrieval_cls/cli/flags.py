"""Command-line flags, generated from the option dataclasses."""

import argparse
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NoReturn, Protocol

from ..data.table import ReadOptions
from ..support.errors import UsageError
from ..support.options import RULES, field_names


class Commands(Protocol):
    """What `add_subparsers` returns."""

    def add_parser(self, name: str, *, help: str, description: str) -> argparse.ArgumentParser: ...


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def add_command(
    commands: Commands, name: str, about: str, run: Callable[[argparse.Namespace], None] | None
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".")
    parser.set_defaults(run=run)
    return parser


def spellings(name: str) -> list[str]:
    """Both spellings, as TrainingArguments' flags have."""
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))


def add_options(parser: argparse.ArgumentParser, title: str, options: type) -> None:
    group = parser.add_argument_group(title)
    for item in filter(RULES.__contains__, fields(options)):
        rules = RULES[item]
        kind = RULES[item]["kind"]
        flag, *alias = spellings(item.name)
        about = rules["help"] + ("" if item.default is None else f" (default: {item.default})")
        settings: dict[str, Any] = {"dest": item.name, "default": argparse.SUPPRESS}
        if kind is bool:
            settings |= {"nargs": "?", "const": True, "type": _boolean, "metavar": "true|false"}
            group.add_argument(f"--no-{flag[2:]}", dest=item.name, action="store_false", default=argparse.SUPPRESS)
        elif kind is dict:
            settings |= {"type": _mapping, "metavar": "LABEL=WORD,..."}
        elif item.name == "text_column":
            settings |= {"action": "append", "metavar": "NAME[,NAME]"}
        else:
            name = "|".join(rules["choices"]) if "choices" in rules else kind.__name__.upper()
            settings |= (
                {"type": _list_of(kind), "metavar": f"{name},..."}
                if rules.get("many")
                else {"type": kind, "metavar": name}
            )
        group.add_argument(flag, help=about, **settings)
        if alias:
            group.add_argument(*alias, help=argparse.SUPPRESS, **settings)


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="F", help="a .jsonl, .json, .csv, .tsv or .xlsx file instead of stdout")


def add_reading(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "reading the data", ReadOptions)


def given_options(args: argparse.Namespace, options: type = ReadOptions) -> dict[str, Any]:
    return {name: getattr(args, name) for name in field_names(options) if hasattr(args, name)}


def _boolean(value: str) -> bool:
    if value.lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise argparse.ArgumentTypeError(f"{value!r} is not true or false")
    return value.lower() in ("true", "yes", "1")


def _list_of(kind: type) -> Callable[[str], list[Any]]:
    def comma_list(value: str) -> list[Any]:
        return [kind(part.strip()) for part in value.split(",")]

    return comma_list


def _mapping(value: str) -> dict[str, str]:
    # A label may contain commas; a word may not.
    pairs = re.findall(r"([^=]+)=([^=,]+)(?:,|$)", value)
    if ",".join(f"{label}={word}" for label, word in pairs) != value.rstrip(","):
        raise argparse.ArgumentTypeError(f"{value!r} is not of the form LABEL=WORD,LABEL=WORD")
    if len({label.strip() for label, _ in pairs}) < len(pairs):
        raise argparse.ArgumentTypeError(f"{value!r} names a label twice")
    return {label.strip(): word.strip() for label, word in pairs}
