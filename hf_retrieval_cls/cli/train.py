"""`retrieval-cls train`, `retrain` and `index`, which make a model and a corpus."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.examples import load_examples
from ..data.table import ReadOptions
from ..data.writing import printable
from ..memory.labels import check_classes
from ..options import DEFAULT_ENCODER, ModelOptions, ScheduleOptions
from ..storage.reader import Source
from ..support import JsonObject, UsageError, check_fields, field_names, json_text, logger, option_hint
from .evaluate import changed_rows, first_lines
from .flags import Commands, Parser, add_command, add_options, add_reading, given_options, hyphenated
from .models import precision_status, start_transformers

if TYPE_CHECKING:
    from ..training.retraining import Retraining

# Every other name that the parser sets is an argument of `fit`, `retrain` or `build_corpus`.
_OF_THE_COMMAND = ("command", "run", "extra", "stdout", "quiet", "json", "data", "model")


def register_train(commands: Commands) -> None:
    parser = add_command(commands, "train", "train a classifier on labelled examples", _train)
    parser.usage = "%(prog)s DATA --output-dir DIR [options]"
    parser.epilog = "Every flag of transformers' TrainingArguments works too, such as --learning-rate and --save-steps."
    parser.add_argument("data", metavar="DATA", nargs="?", help="a file of examples, or a Hub data set")
    parser.add_argument("--output-dir", required=True, metavar="DIR", help="where to save the model")
    parser.add_argument("--label-descriptions", metavar="F", help="a data file whose texts say what the labels mean")
    parser.add_argument("--checks", metavar="F", help="a labelled random sample of the traffic, to measure on")
    parser.add_argument("--none-label", metavar="L", help="the class that means 'out of scope'")
    parser.add_argument("--machine-labelled", metavar="F", help="rows that another model labelled")
    _add_flags_of_fit(parser)
    resume = parser.add_argument(
        "--resume-from-checkpoint", nargs="?", const=True, metavar="DIR", help="by default the last whole one"
    )
    parser.rare.append(resume)


def register_retrain(commands: Commands) -> None:
    parser = add_command(commands, "retrain", "train a model again in place, and swap only if it passes", _retrain)
    parser.usage = "%(prog)s MODEL [options]"
    parser.epilog = (
        "It learns from the model's memory, and from the rows of --add. The options are those of `train`, and by "
        "default those that the model was made with. The exit status is 0 if the candidate passed or there was nothing "
        "to change, 3 if the old model was kept, and any other if it failed."
    )
    parser.add_argument("model", metavar="MODEL", help="a saved or an exported model, which may be in use")
    parser.add_argument("--add", metavar="FILE", help="new labels, which go live only with a candidate that passes")
    parser.add_argument("--dry-run", action="store_true", help="train and compare, and change nothing")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    _add_flags_of_fit(parser)


def _add_flags_of_fit(parser: Parser) -> None:
    parser.add_argument("--encoder", metavar="NAME", help="a Hub name or folder (default: chosen from the data)")
    parser.add_argument(
        "--quality", choices=("instant", "fast", "best"), help="no training; or a small or a base-size encoder"
    )
    parser.add_argument(
        "--target-precision",
        type=float,
        metavar="P",
        help="set the threshold that gives it, as 0.95; where none does, the exit status is 3",
    )
    add = parser.add_argument_group("the rest of a run").add_argument
    parser.rare += [
        add("--eval-file", metavar="F", help="rows for evaluation, calibration and the search"),
        add("--unlabelled", metavar="F", help="texts without labels to learn from too"),
        add("--exactly-one", action="append", metavar="PREFIX", help="of the tags that start so, give exactly one"),
        add("--folds", type=int, metavar="N", help="train every layer, and estimate by N more runs"),
        add(
            "--abstain-unfamiliar",
            action=argparse.BooleanOptionalAction,
            help="give no label to unfamiliar texts (default: with --target-precision and no checks)",
        ),
        add("--report", metavar="F.html", help="also write a page on the held-out rows"),
        add("--corpus", metavar="F", help="for fusion: a file of texts, or a folder from `index`"),
        add("--lora", action="store_true", default=None, help="train and save a LoRA adapter"),
        add("--max-steps", type=int, metavar="N", help="0 only fills the memory"),
        add("--seed", type=int, metavar="N", help="(default: 42)"),
        add("--early-stopping-patience", type=int, metavar="N", help="stop after N evaluations without a new best"),
    ]
    add_reading(parser, labelled=True)
    add_options(parser, "the model", ModelOptions, shown=["question"])
    add_options(parser, "training", ScheduleOptions)


def _train(args: argparse.Namespace) -> int:
    ModelOptions(**given_options(args, ModelOptions)).check_options()
    check_fields(ScheduleOptions(**given_options(args, ScheduleOptions)), ScheduleOptions)
    has_more = args.label_descriptions or args.checks or args.machine_labelled
    if args.data is None and not has_more:
        raise UsageError("There is nothing to learn from. Give DATA, or --label-descriptions.")
    examples = None if args.data is None else load_examples(args.data, ReadOptions(**given_options(args)))
    if examples and not (has_more or args.none_label):
        check_classes(examples.classes, examples.name)

    start_transformers()
    from ..training.fit import fit

    if str(args.resume_from_checkpoint).lower() == "true":
        args.resume_from_checkpoint = True
    model = fit(examples, **(_given(args) | _trainer_flags(args)))
    return precision_status(model._parts.store.memory)


def _retrain(args: argparse.Namespace) -> int:
    if Path(args.model).is_dir():
        Source(args.model).config()  # this refuses what is no saved model, before the slow imports
    start_transformers()
    from ..training.retraining import retrain

    result = retrain(args.model, **(_given(args) | _trainer_flags(args)))
    print(json_text(result, ascii_only=True) if args.json else _verdict(result, args.add is not None), file=args.stdout)
    return 0 if result["passed"] else 3


def _verdict(result: "Retraining", has_rows: bool) -> str:
    if result["outcome"] == "unchanged":
        return result["reason"]
    outcome = "Kept the old model, and added no row." if has_rows else "Kept the old model."
    if result["swapped"]:
        outcome = f"Swapped; `memory undo` takes it back{', and once more any added rows' if has_rows else ''}."
    elif result["passed"]:
        outcome = "It would swap. This was a dry run."
    lines = [result["reason"], result["about"]]
    if result["suspects"]:
        suspects = [
            f"line {row['line']}: {row['label']} -> {row['suggested']}?  {(row['text'] or '')[:80]}"
            for row in result["suspects"]
        ]
        lines += ["Added rows to check:", *first_lines(suspects)]
    else:
        lines += changed_rows(result["comparison"])
    for title, figures in (("live model", result["old"]), ("candidate", result["new"])):
        if figures["threshold"]:
            labelled = f", and gives {figures['coverage']:.1%} of texts a label" if "coverage" in figures else ""
            lines.append(f"The {title}'s threshold is {figures['threshold']:.3f}{labelled}.")
    return "\n".join(map(printable, [*lines, outcome]))


def _given(args: argparse.Namespace) -> JsonObject:
    """Return only what the command line gave."""
    return {name: value for name, value in vars(args).items() if value is not None and name not in _OF_THE_COMMAND}


def _trainer_flags(args: argparse.Namespace) -> JsonObject:
    """Parse only the flags that were given, so that `fit` can choose the rest."""
    from transformers import HfArgumentParser

    from ..training.arguments import RetrievalTrainingArguments

    class TrainerParser(HfArgumentParser):
        def error(self, message: str) -> None:
            raise UsageError(f"{message}. See the documentation of TrainingArguments.")

    parser = TrainerParser(RetrievalTrainingArguments, allow_abbrev=False)
    known = field_names(RetrievalTrainingArguments)
    unset = object()
    values, unknown = parser.parse_known_args(args.extra, argparse.Namespace(**dict.fromkeys(known, unset)))
    if unknown:
        flags = hyphenated([f"--{name}" for name in (*known, *field_names(ModelOptions), *field_names(ReadOptions))])
        hint = option_hint(unknown[0], flags)
        raise UsageError(f"unknown argument {unknown[0]!r}.{hint} See `retrieval-cls {args.command} --help`.")
    return {name: value for name, value in vars(values).items() if value is not unset and name in known}


def register_index(commands: Commands) -> None:
    parser = add_command(commands, "index", "build a corpus for fusion; run again to resume", _index)
    parser.add_argument("texts", metavar="TEXTS", help="a .txt file with one text per line, or any data file")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, metavar="NAME", help="(default: %(default)s)")
    parser.add_argument("--output-dir", required=True, metavar="DIR", help="where to save the corpus")
    parser.add_argument("--query-layers", type=int, metavar="N", help="first layers to use (default: a third)")
    parser.add_argument("--exact-rows", type=int, metavar="N", help="above this, use FAISS (default: 50000)")
    add_reading(parser)


def _index(args: argparse.Namespace) -> None:
    start_transformers()
    from ..papers.indexing import build_corpus

    if manifest := build_corpus(**_given(args)):
        logger.info("Saved %d texts to %s.", manifest["rows"], args.output_dir)
