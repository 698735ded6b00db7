"""`retrieval-cls index`."""

import argparse

from ..core.errors import logger
from ..core.model_options import DEFAULT_ENCODER
from .flags import Commands, add_command, add_reading, given, spellings
from .models import start_transformers


def register(commands: Commands) -> None:
    parser = add_command(commands, "index", "build a corpus for fusion; run again to resume", run)
    parser.add_argument("texts", metavar="TEXTS", help="a .txt file with one text per line, or any data file")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, metavar="NAME", help="(default: %(default)s)")
    parser.add_argument(*spellings("output_dir"), required=True, metavar="DIR")
    parser.add_argument("--query-layers", type=int, metavar="N", help="first layers to use (default: a third)")
    parser.add_argument("--exact-rows", type=int, metavar="N", help="above this, use FAISS (default: 50000)")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    start_transformers()
    from ..training.indexing import build_corpus

    limit = {} if args.exact_rows is None else {"exact_rows": args.exact_rows}
    manifest = build_corpus(
        args.texts, args.output_dir, encoder=args.encoder, query_layers=args.query_layers, **limit, **given(args)
    )
    if manifest:
        logger.info("Saved %d texts to %s.", manifest["rows"], args.output_dir)
