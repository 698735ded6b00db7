"""`retrieval-cls suggest` and `discover`."""

import argparse
from pathlib import Path

from ..data.sources import open_rows
from ..data.writing import check_output, write_rows
from ..memory.memory import Memory
from ..storage.manifest import COLLECTED
from ..support import UsageError, logger
from .flags import Commands, add_command, add_output, add_reading, given_options
from .models import load_model, reading_for


def register_review(commands: Commands) -> None:
    suggest = add_command(commands, "suggest", "pick the texts that are most worth labelling", _suggest)
    discover = add_command(commands, "discover", "find groups of texts that may be new classes", _discover)
    suggest.add_argument("-n", "--n", type=int, metavar="N", help="how many (default: 50, or with --random 150)")
    suggest.add_argument("--random", action="store_true", help="draw checks instead: a sample to measure the model by")
    for parser in (suggest, discover):
        parser.add_argument("model", metavar="MODEL")
        parser.add_argument("data", metavar="DATA", nargs="?", help="texts; by default the sample of `serve --collect`")
        add_output(parser)
        add_reading(parser)


def _suggest(args: argparse.Namespace) -> None:
    from ..review.suggestions import suggest

    args.data = _data(args)
    check_output(args.output, args.data)
    _, columns, _ = open_rows(args.data, reading_for(args), labelled=False, split="test")
    model = load_model(args.model, on_device=not args.random)
    # With its empty column `correction`, either sheet is ready for `memory apply`.
    if args.random:
        checks = suggest(model, args.data, 150 if args.n is None else args.n, random=True, **given_options(args))
        names = ["row", *columns.text_fields, "correction", "source", "draw"]
        rows = [{name: check.get(name) for name in names} for check in checks]
        write_rows(rows, names, args.output, args.stdout)
        logger.info("Drew %d checks. %s", len(rows), _how_to_label(model._parts.store.memory))
        return
    found = suggest(model, args.data, 50 if args.n is None else args.n, progress=True, **given_options(args))
    names = ["row", *columns.text_fields, "best_label", "score", "reason", "correction"]
    write_rows(found, names, args.output, args.stdout)


def _data(args: argparse.Namespace) -> str:
    collected = Path(args.model, COLLECTED)
    if args.data is None and not collected.is_file():
        raise UsageError(f"Give DATA. {args.model} has no texts from `retrieval-cls serve --collect`.")
    return str(collected) if args.data is None else args.data


def _how_to_label(memory: Memory) -> str:
    other = "" if memory.none_label is None else f" A text that fits no class is {memory.none_label!r}."
    if memory.multi_label:
        other = " Join several tags with a bar, and write `(none)` for no tag."
    return f"Label every row under `correction`, and then `memory apply` the sheet.{other}"


def _discover(args: argparse.Namespace) -> None:
    from ..review.topics import discover

    args.data = _data(args)
    check_output(args.output, args.data)
    found = discover(load_model(args.model, on_device=True), args.data, progress=True, **given_options(args))
    write_rows(found, ["size", "novelty", "words", "texts", "rows"], args.output, args.stdout)
    if not found:
        logger.info("No group of these texts is nearer to itself than to the examples.")
