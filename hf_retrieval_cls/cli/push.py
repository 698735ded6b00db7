"""`retrieval-cls push`."""

import argparse
from typing import Any

from ..model.errors import UsageError
from .flags import add_command
from .models import load_model


def register(commands: Any) -> None:
    parser = add_command(commands, "push", "upload a model, with its memory, to the Hub", run)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("repo", metavar="REPO", help="owner/name")
    parser.add_argument("--public", action="store_true", help="make a new repository public")
    parser.add_argument("--no-texts", action="store_true", help="leave out the texts of the memory and the corpus")
    parser.add_argument("--revision", metavar="BRANCH")
    parser.add_argument("--commit-message", metavar="TEXT")


def run(args: argparse.Namespace) -> None:
    model = load_model(args.model)
    try:
        commit = model.push_to_hub(
            args.repo,
            private=not args.public,
            include_texts=not args.no_texts,
            revision=args.revision,
            commit_message=args.commit_message,
        )
    except UsageError:
        raise
    except Exception as error:  # the Hub client's and its HTTP library's errors share no base class
        reason = " ".join(str(error).split())
        raise UsageError(
            f"Cannot push to {args.repo!r}: {reason} Check the name, the network and `hf auth login`."
        ) from error
    print(commit.commit_url, file=args.stdout)
