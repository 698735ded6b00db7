"""`retrieval-cls suggest` and `discover`."""

import argparse
from pathlib import Path

from ..data.sources import open_rows
from ..data.writing import check_output, write_rows
from ..review.suggestions import suggest
from ..review.topics import discover
from ..storage.manifest import COLLECTED
from ..support import UsageError, logger
from .flags import Commands, add_command, add_output, add_reading, given_options
from .models import load_model, reading_for


def register_review(commands: Commands) -> None:
    picking = add_command(commands, "suggest", "pick the texts that are most worth labelling", _suggest)
    picking.add_argument("-n", "--n", type=int, metavar="N", help="how many (default: 50, or with --random 150)")
    picking.add_argument("--random", action="store_true", help="draw checks instead: a sample to measure the model by")
    grouping = add_command(commands, "discover", "find groups of texts that may be new classes", _discover)
    for parser in (picking, grouping):
        parser.add_argument("model", metavar="MODEL")
        parser.add_argument("data", metavar="DATA", nargs="?", help="texts; by default the sample of `serve --collect`")
        add_output(parser)
        add_reading(parser)


def _suggest(args: argparse.Namespace) -> None:
    data = _checked_data(args)
    _, columns, _ = open_rows(data, reading_for(args), labelled=False, split="test")
    model = load_model(args.model, on_device=True)
    # With its empty column `correction`, either sheet is ready for `memory apply`.
    if not args.random:
        found = suggest(model, data, 50 if args.n is None else args.n, progress=True, **given_options(args))
        names = ["row", *columns.text_fields, "best_label", "score", "reason", "correction"]
        write_rows(found, names, args.output, args.stdout)
        return
    checks = suggest(model, data, 150 if args.n is None else args.n, random=True, **given_options(args))
    names = ["row", *columns.text_fields, "correction", "source", "draw"]
    write_rows([{name: check.get(name) for name in names} for check in checks], names, args.output, args.stdout)
    memory = model._parts.store.memory
    hint = "" if memory.none_label is None else f" A text that fits no class is {memory.none_label!r}."
    if memory.multi_label:
        hint = " Join several tags with a bar, and write `(none)` for no tag."
    logger.info(
        "Drew %d checks. Label every row under `correction`, and then `memory apply` the sheet.%s", len(checks), hint
    )


def _checked_data(args: argparse.Namespace) -> str:
    """Return the file of texts, which the output must not replace."""
    collected = Path(args.model, COLLECTED)
    if args.data is None and not collected.is_file():
        raise UsageError(f"Give DATA. {args.model} has no texts from `retrieval-cls serve --collect`.")
    data = str(collected) if args.data is None else args.data
    check_output(args.output, data)
    return data


def _discover(args: argparse.Namespace) -> None:
    data = _checked_data(args)
    found = discover(load_model(args.model, on_device=True), data, progress=True, **given_options(args))
    write_rows(found, ["size", "novelty", "words", "texts", "rows"], args.output, args.stdout)
    if not found:
        logger.info("No group of these texts is nearer to itself than to the examples.")
