"""Runs the `retrieval-cls` command. Heavy libraries load inside each command, so help and errors come at once."""

import getpass
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from ..memory.history import EDITOR
from ..support import IS_COMMAND, UsageError, full_install_needed, hide_notes, logger
from .deploy import register_export, register_push, register_serve
from .evaluate import register_audit, register_count, register_evaluate
from .flags import Parser, hyphenated
from .memory import register_memory
from .predict import register_predict
from .review import register_review
from .train import register_index, register_retrain, register_train

_COMMANDS = (
    register_train,
    register_retrain,
    register_predict,
    register_evaluate,
    register_memory,
    register_review,
    register_count,
    register_audit,
    register_export,
    register_serve,
    register_index,
    register_push,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status. A user's mistake gives a message, and no traceback."""
    token = IS_COMMAND.set(True)
    editor = EDITOR.set(_user_name())
    try:
        with _logging_to_stderr(), full_install_needed():
            return _run_command(argv)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would otherwise fail again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        IS_COMMAND.reset(token)
        EDITOR.reset(editor)
    return 0


def _user_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return None


def _run_command(argv: Sequence[str] | None) -> int:
    parser = Parser(prog="retrieval-cls", description="Few-shot text classification with an editable memory.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for register in _COMMANDS:
        register(commands)
    args, extra = parser.parse_known_args(hyphenated(sys.argv[1:] if argv is None else argv))
    args.extra = extra
    if extra and args.command not in ("train", "retrain"):
        parser.error(f"unknown arguments: {' '.join(extra)}")
    if "quiet" in args:
        hide_notes()
    # Libraries print now and then. Only what a command writes to `args.stdout` is a result.
    args.stdout = sys.stdout
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack some of a text's characters
    with redirect_stdout(sys.stderr):
        status = args.run(args)
    sys.stdout.flush()
    return status or 0


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Show the package's log on stderr. Of several processes, all but the first show only errors."""
    level = logger.level
    propagate = logger.propagate
    handlers = logger.handlers
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.setLevel(level)
        logger.propagate = propagate
