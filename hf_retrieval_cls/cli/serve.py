"""`retrieval-cls serve`."""

import argparse

from .flags import Commands, add_command, add_reading, given


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", "answer over HTTP, take corrections, and show the review page", run)
    parser.add_argument("model", metavar="MODEL", help="a saved or an exported model")
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="any but loopback needs RETRIEVAL_CLS_TOKEN")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes (default: %(default)s)")
    parser.add_argument("--inbox", metavar="F", help="texts to review on the page")
    parser.add_argument("--read-only", action="store_true", help="refuse edits")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    from ..server.running import serve
    from ..server.settings import Settings

    serve(Settings(args.model, args.inbox, given(args), args.read_only), args.host, args.port, args.workers)
