"""`retrieval-cls suggest` and `discover`."""

import argparse

from ..data.sources import open_rows
from ..data.table import ReadOptions
from ..data.writing import check_output, write_rows
from ..support.errors import logger
from .flags import Commands, add_command, add_output, add_reading, given_options
from .models import load_model


def register_review(commands: Commands) -> None:
    suggest = add_command(commands, "suggest", "pick the texts that are most worth labelling", _suggest)
    discover = add_command(commands, "discover", "find groups of texts that may be new classes", _discover)
    suggest.add_argument("-n", "--n", type=int, default=50, metavar="N", help="how many (default: %(default)s)")
    for parser in (suggest, discover):
        parser.add_argument("model", metavar="MODEL")
        parser.add_argument("data", metavar="DATA", help="texts, which need no labels")
        add_output(parser)
        add_reading(parser)


def _suggest(args: argparse.Namespace) -> None:
    from ..review.suggestions import suggest

    check_output(args.output, args.data)
    _, columns, _ = open_rows(args.data, ReadOptions(**given_options(args)), labelled=False, split="test")
    found = suggest(load_model(args.model, on_device=True), args.data, args.n, progress=True, **given_options(args))
    # With its empty last column, a sheet of these is ready for `memory apply`.
    write_rows(
        found, ["row", *columns.text_fields, "best_label", "score", "reason", "correction"], args.output, args.stdout
    )


def _discover(args: argparse.Namespace) -> None:
    from ..review.topics import discover

    check_output(args.output, args.data)
    found = discover(load_model(args.model, on_device=True), args.data, progress=True, **given_options(args))
    write_rows(found, ["size", "novelty", "words", "texts", "rows"], args.output, args.stdout)
    if not found:
        logger.info("No group of these texts is nearer to itself than to the examples.")
