"""The commands' parser, and the flags that it generates from the option dataclasses."""

import argparse
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn, TypeAlias

from ..data.table import ReadOptions
from ..support import RULES, UsageError, defaults_in_fit, field_names

# A command returns its exit status, or None for 0.
Run = Callable[[argparse.Namespace], int | None]
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
_FLAG = re.compile(r"^--[\w-]+(?==|$)")


class Parser(argparse.ArgumentParser):
    """A parser whose `--help` is short, and that raises UsageError for a wrong flag, where argparse would exit."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.rare: list[argparse.Action] = []  # the flags that only `--help-all` lists
        self.add_argument("--help-all", action=_HelpAll, nargs=0, default=argparse.SUPPRESS, help=argparse.SUPPRESS)

    def format_help(self) -> str:
        for action in self.rare:
            action.help = argparse.SUPPRESS
        return f"{super().format_help()}\n--help-all lists every flag, with its default.\n"

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


def add_command(commands: Commands, name: str, about: str, run: Run | None) -> Parser:
    parser = commands.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".")
    parser.set_defaults(run=run)
    # Without a default, an action of `memory` cannot take back a flag that came before its name.
    parser.add_argument("--quiet", action="store_true", default=argparse.SUPPRESS, help="print warnings, and no notes")
    return parser


def hyphenated(words: Sequence[str]) -> list[str]:
    """Spell each flag with hyphens, since people who know TrainingArguments also type --output_dir."""
    end = words.index("--") if "--" in words else len(words)
    flags = [_FLAG.sub(lambda name: name[0].replace("_", "-"), word) for word in words[:end]]
    return [*flags, *words[end:]]


def add_options(parser: Parser, title: str, options: type, shown: Collection[str] = ()) -> None:
    """Add a flag for each option of a dataclass, of which `--help` lists those `shown`.

    A flag that is not given leaves no attribute behind.
    """
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    defaults = defaults_in_fit(options)
    for option in fields(options):
        if option not in RULES:
            continue
        rules = RULES[option]
        name = option.name.replace("_", "-")
        about = rules["help"]
        if defaults[option.name] is not None:
            about += f" (default: {defaults[option.name]})"
        action = group.add_argument(f"--{name}", help=about, **_value_settings(option.name, rules))
        if option.name not in shown:
            parser.rare.append(action)
        if rules["kind"] is bool:
            negation = group.add_argument(f"--no-{name}", dest=option.name, action="store_false", help="turn that off")
            parser.rare.append(negation)


def add_output(parser: argparse.ArgumentParser, formats: str = ".jsonl, .json, .csv, .tsv or .xlsx") -> None:
    parser.add_argument("--output", metavar="F", help=f"a {formats} file instead of stdout")


def add_reading(parser: Parser, *, labelled: bool = False) -> None:
    shown = ["text_column", "label_column", "multi_label"] if labelled else ["text_column"]
    add_options(parser, "reading the data", ReadOptions, shown)


def given_options(args: argparse.Namespace, options: type = ReadOptions) -> dict[str, Any]:
    """Return those of a dataclass's options that the command line gave."""
    return {name: getattr(args, name) for name in field_names(options) if hasattr(args, name)}


def _value_settings(name: str, rules: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `add_argument` that say how an option's value is read and shown."""
    kind = rules["kind"]
    if kind is bool:
        return {"nargs": "?", "const": True, "type": _boolean, "metavar": "true|false"}
    if kind is dict:
        return {"type": _mapping, "metavar": "LABEL=WORD,..."}
    if name == "text_column":
        return {"action": "append", "metavar": "NAME[,NAME]"}
    metavar = "|".join(rules["choices"]) if "choices" in rules else kind.__name__.upper()
    if rules.get("many"):
        return {"type": _list_of(kind), "metavar": f"{metavar},..."}
    return {"type": kind, "metavar": metavar}


def _boolean(value: str) -> bool:
    if value.lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise argparse.ArgumentTypeError(f"{value!r} is not true or false")
    return value.lower() in ("true", "yes", "1")


def _list_of(kind: type) -> Callable[[str], list[object]]:
    def comma_list(value: str) -> list[object]:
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
