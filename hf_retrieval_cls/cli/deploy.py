"""`retrieval-cls export`, `push` and `serve`, which put a model to work."""

import argparse
import os

from ..support import UsageError, json_text, logger
from .flags import Commands, add_command, add_reading, given_options
from .models import load_torch_model


def register_export(commands: Commands) -> None:
    parser = add_command(commands, "export", "write a folder that runs without torch", _export)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--output-dir", required=True, metavar="DIR", help="where to write it")
    parser.add_argument("--int8", action="store_true", help="a quarter of the size, and faster; scores differ a little")


def _export(args: argparse.Namespace) -> None:
    print(json_text(load_torch_model(args.model).export(args.output_dir, int8=args.int8)), file=args.stdout)
    logger.info("Exported to %s.", args.output_dir)


def register_push(commands: Commands) -> None:
    parser = add_command(commands, "push", "upload a model, with its memory, to the Hub", _push)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("repo", metavar="REPO", help="owner/name")
    parser.add_argument("--public", action="store_true", help="make a new repository public, or push to a public one")
    parser.add_argument("--no-texts", action="store_true", help="leave out the texts of the memory and the corpus")
    parser.add_argument("--revision", metavar="BRANCH", help="(default: main)")
    parser.add_argument("--commit-message", metavar="TEXT", help="the title of the commit")
    parser.add_argument("--parent-commit", metavar="SHA", help="replace the model of this latest commit, edits and all")


def _push(args: argparse.Namespace) -> None:
    model = load_torch_model(args.model)
    # Without texts, a repository that is public already gives nothing away.
    private = False if args.public else None if args.no_texts else True
    try:
        commit = model.push_to_hub(
            args.repo,
            private=private,
            include_texts=not args.no_texts,
            revision=args.revision,
            commit_message=args.commit_message,
            parent_commit=args.parent_commit,
        )
    except UsageError:
        raise
    except Exception as error:  # the Hub client's and its HTTP library's errors share no base class
        reason = " ".join(str(error).split())
        raise UsageError(
            f"Cannot push to {args.repo!r}: {reason} Check the name, the network and `hf auth login`."
        ) from error
    print(commit.commit_url, file=args.stdout)


def register_serve(commands: Commands) -> None:
    parser = add_command(commands, "serve", "answer over HTTP, take corrections, and show the review page", _serve)
    parser.add_argument("model", metavar="MODEL", help="a saved or an exported model, or an empty folder for a new one")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="H",
        help="any but loopback needs RETRIEVAL_CLS_TOKEN (default: %(default)s)",
    )
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="(default: %(default)s)")
    workers = os.environ.get("WEB_CONCURRENCY") or "1"
    parser.add_argument("--workers", type=int, default=workers, metavar="N", help="processes (default: %(default)s)")
    parser.add_argument("--collect", action="store_true", help="keep a sample of the texts, to review and to check")
    parser.add_argument("--inbox", metavar="F", help="texts to review on the page")
    parser.add_argument("--read-only", action="store_true", help="refuse edits")
    parser.add_argument("--encoder", metavar="NAME", help="for what the page trains (default: chosen from the data)")
    add_reading(parser)


def _serve(args: argparse.Namespace) -> None:
    from ..server.running import serve
    from ..server.settings import Settings

    settings = Settings(args.model, args.inbox, given_options(args), args.read_only, args.collect, args.encoder)
    serve(settings, args.host, args.port, args.workers)
