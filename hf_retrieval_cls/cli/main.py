"""The `retrieval-cls` command. Heavy libraries load inside each command, so help and errors come back at once."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from ..support.errors import UsageError, logger
from .deploy import register_export, register_push, register_serve
from .evaluate import register_audit, register_evaluate
from .flags import Parser
from .memory import register_memory
from .predict import register_predict
from .review import register_review
from .train import register_index, register_train

_COMMANDS = (
    register_train,
    register_predict,
    register_evaluate,
    register_memory,
    register_review,
    register_audit,
    register_export,
    register_serve,
    register_index,
    register_push,
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="retrieval-cls", description="Few-shot text classification with an editable memory.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for register in _COMMANDS:
        register(commands)

    handler = logging.StreamHandler(sys.stderr)
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        args, extra = parser.parse_known_args(argv)
        args.extra = extra
        if args.extra and args.command != "train":
            parser.error(f"unknown arguments: {' '.join(args.extra)}")
        # Libraries print now and then. Only what a command writes to `args.stdout` is a result.
        args.stdout = sys.stdout
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack some of a text's characters
        with redirect_stdout(sys.stderr):
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:  # in an install for an exported model, or without an extra
        print(
            f"error: this needs {error.name}. Install hf_retrieval_cls with its dependencies and extras.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
    return 0
