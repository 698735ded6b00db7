"""`retrieval-cls push`."""

import argparse

from ..core.errors import UsageError
from .flags import Commands, add_command
from .models import load_torch_model


def register(commands: Commands) -> None:
    parser = add_command(commands, "push", "upload a model, with its memory, to the Hub", run)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("repo", metavar="REPO", help="owner/name")
    parser.add_argument("--public", action="store_true", help="make a new repository public, or push to a public one")
    parser.add_argument("--no-texts", action="store_true", help="leave out the texts of the memory and the corpus")
    parser.add_argument("--revision", metavar="BRANCH")
    parser.add_argument("--commit-message", metavar="TEXT")
    parser.add_argument("--parent-commit", metavar="SHA", help="replace the model of this latest commit, edits and all")


def run(args: argparse.Namespace) -> None:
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
