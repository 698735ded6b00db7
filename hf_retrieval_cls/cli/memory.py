"""`retrieval-cls memory`, which shows and edits a saved model's examples and classes."""

import argparse
import math
from collections import Counter
from typing import Any

from ..data.examples import Examples, check_unique_ids, load_examples
from ..data.origins import NO_TAGS, looks_reviewed, read_labels, without_erased
from ..data.sources import open_table
from ..data.table import ReadOptions
from ..data.writing import check_output, printable, write_rows
from ..evaluation.comparison import Snapshot, answered_by_both, compare
from ..evaluation.estimate import LEAST_ROWS, MOST_ROWS, class_records, describe_figures
from ..evaluation.remeasuring import reestimate
from ..evaluation.restarts import unseen_checks
from ..inference.editable import describe_new_classes
from ..inference.erasing import Found
from ..inference.readouts import Readout
from ..inference.scorer import Parts
from ..memory.labels import Label, LabelSpace, class_indices, label_key, label_space
from ..memory.memory import Memory, example_records
from ..memory.rows import SOURCES
from ..memory.timeline import Timeline, cite_entry
from ..review.applying import apply_changes, changes_for, side_effects
from ..support import JsonObject, UsageError, logger, quote_values
from .flags import Commands, Parser, Run, add_command, add_output, add_reading
from .models import editing, load_model, precision_status, reading_for

_TAGS_HELP = "for tags, once for each, or '' for none"
_SOURCE_HELP = "who labelled them; by default a person, or what a sheet of ours says"
_LISTED = 20


def register_memory(commands: Commands) -> None:
    actions = add_command(commands, "memory", "list and edit a model's examples and classes", None).add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )

    def action(name: str, about: str, run: Run) -> Parser:
        parser = add_command(actions, name, about, run)
        parser.add_argument("model", metavar="MODEL")
        return parser

    parser = action("list", "print the examples as JSON lines", _list)
    parser.add_argument("--label", help="only this class")
    parser.add_argument("--source", choices=SOURCES, help="only the examples from this source")
    add_output(parser)
    parser = action("export", "write the examples to a file that `train` reads", _list)
    parser.add_argument("output", metavar="FILE")
    parser.set_defaults(label=None, source=None)
    action("classes", "print each class with its number of examples", _classes)

    parser = action("add", "add examples and print their ids; a new label is a new class", _add)
    parser.add_argument("data", metavar="DATA", nargs="?", help="a file of examples, or else --text and --label")
    parser.add_argument("--text", help="the text of one example")
    parser.add_argument("--text-pair", help="its second text")
    parser.add_argument("--id", help="your own id for it")
    parser.add_argument("--label", action="append", help=_TAGS_HELP)
    parser.add_argument("--source", choices=SOURCES, help=_SOURCE_HELP)
    add_reading(parser, labelled=True)
    parser = action("apply", "make a reviewed sheet's corrections, as one edit", _apply)
    parser.add_argument("data", metavar="SHEET", help="as `predict --keep-columns` writes it, or any labelled table")
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_argument("--source", choices=SOURCES, help=_SOURCE_HELP)
    add_reading(parser, labelled=True)
    parser = action("remove", "remove examples", _remove)
    parser.add_argument("ids", metavar="ID", nargs="+")
    parser.add_argument("--purge", action="store_true", help="erase their texts from the whole folder, for good")
    parser = action("erase", "erase every text that contains a phrase from the whole folder, and print those", _erase)
    parser.add_argument("--text", required=True, help="the phrase; case, spacing and markup do not count")
    parser.add_argument("--dry-run", action="store_true", help="only print the texts")
    parser = action("relabel", "give examples another label", _relabel)
    parser.add_argument("ids", metavar="ID", nargs="+")
    parser.add_argument("--label", required=True, action="append", help=_TAGS_HELP)

    parser = action("rename-class", "rename a class", _rename)
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")
    parser = action("merge-classes", "fold classes into one", _merge)
    parser.add_argument("labels", metavar="LABEL", nargs="+")
    parser.add_argument("--into", required=True, metavar="LABEL", help="the class that they become")
    action("drop-class", "remove a class and its examples", _drop).add_argument("label", metavar="LABEL")
    parser = action("threshold", "set the score under which `predict` abstains", _threshold)
    parser.add_argument("value", metavar="SCORE|none", nargs="?", type=_score, default=math.nan)
    parser.add_argument("--target-precision", type=float, metavar="P", help="find it from the memory instead, as 0.95")
    parser.add_argument("--label", help="set it for this class alone, whose mistakes cost more")
    parser.add_argument(
        "--abstain-unfamiliar",
        action=argparse.BooleanOptionalAction,
        help="on unfamiliar texts too (default: as before, and on for a first precision without checks)",
    )
    action("estimate", "measure the model again after edits, and print its figures", _estimate)
    parser = action("describe", "say in words what a class means; a new label is a new class", _describe)
    parser.add_argument("label", metavar="LABEL")
    parser.add_argument("texts", metavar="TEXT", nargs="*", help="by default its name")

    parser = action("history", "print the edits as JSON lines, oldest first", _history)
    parser.add_argument("--texts", action="store_true", help="add each edit's texts, with the labels before and after")
    action("undo", "revert the newest edit in force, whoever made it, and print that edit", _undo)
    parser = action("revert", "take back one edit of the history, as a new edit, and print that", _revert)
    parser.add_argument("entry", metavar="ID", type=int, help="as `memory history` prints it")


def _list(args: argparse.Namespace) -> None:
    check_output(args.output, kind="examples")
    memory = load_model(args.model)._parts.store.memory
    if args.output:
        memory.without_kinds("unlabelled").required_texts("An export")
    examples = memory.own_examples
    first = example_records(memory, examples[:1])
    if args.label is not None:
        (index,) = class_indices([args.label], memory.labels, "--label")
        examples = [example for example in examples if memory.classes[index].name in example.labels]
    examples = [example for example in examples if args.source in (None, example.source)]
    columns = list(first[0]) if first else ["id", "text", memory.space.field]
    write_rows(example_records(memory, examples), columns, args.output, args.stdout, kind="examples")
    if args.output and memory.none_label is not None:
        logger.info("The file does not say that %r is the none_label. Give --none-label to `train`.", memory.none_label)


def _classes(args: argparse.Namespace) -> None:
    write_rows(class_records(load_model(args.model)._parts.store.memory), [], None, args.stdout)


def _add(args: argparse.Namespace) -> None:
    single = {"text": args.text, "text_pair": args.text_pair, "label": args.label, "id": args.id}
    options = reading_for(args)
    multi_label = bool(options.multi_label)
    if args.data is not None and not any(single.values()):
        examples, _ = read_labels(args.data, options, [], args.source)
        may_be_sheet = options.label_column is None and not examples.positions_of("check")
        if may_be_sheet and looks_reviewed(open_table(args.data, options, labelled=True, split="train").columns):
            logger.warning(
                "%s looks like a reviewed sheet, whose label column holds the model's own predictions. If so, run "
                "`memory undo`, and then `memory apply`, which takes the corrections alone.",
                args.data,
            )
    elif args.data is None and args.text and args.label:
        single["label"] = _labels(args.label, label_space(multi_label))
        examples = load_examples([single], ReadOptions(multi_label=multi_label))
    else:
        raise UsageError("Give either a DATA file, or --text with --label.")
    check_unique_ids(examples)
    with editing(args.model) as model:
        before = model._parts.store.memory
        if examples.positions_of("check", "machine"):
            _add_as_a_sheet(model._parts, examples)
        else:
            examples = without_erased(examples, before) if args.data else examples
            labels = list(map(examples.space.as_field, examples.labels))
            given = [row.id for row in examples.rows]
            model.add_examples(examples.texts, labels, examples.text_pairs, ids=given, source=args.source or "person")
        after = model._parts.store.memory
    write_rows(({"id": example.id} for example in after.examples[len(before) :]), [], None, args.stdout)
    for line in _new_figures(model._parts.readout, before, after):
        logger.info("%s", line)


def _add_as_a_sheet(parts: Parts, examples: Examples) -> None:
    """Add checks or a machine's rows so that a file which is added twice does not count twice."""
    before = parts.store.memory
    changes = changes_for(parts, examples.rows, examples.place)
    apply_changes(parts, changes)
    if changes.relabelled or changes.unchanged:
        logger.warning(
            f"The memory had some of these rows: {len(changes.relabelled)} got the file's label in place of another, "
            f"and {changes.unchanged} had it already."
        )
    for line in [*changes.notes(), *describe_new_classes(before, parts.store.memory)]:
        logger.warning("%s", printable(line))


def _labels(given: list[str], space: LabelSpace) -> Label | list[Label]:
    labels: list[Label] = [label for label in dict.fromkeys(given) if label_key(label) not in ("", NO_TAGS)]
    return space.as_field(space.checked(labels, "--label"))


def _remove(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        erasure = model.remove_examples(args.ids, purge=args.purge)
    if erasure:
        logger.info("Erased, by place: %s.", _by_place(erasure["found"]))
    else:
        learned = "If the encoder was trained on them, what it learned stays until you train again."
        logger.info("Removed %d. %s", len(args.ids), learned)


def _by_place(found: list[Found]) -> str:
    return ", ".join(f"{place} {count:,}" for place, count in Counter(one["place"] for one in found).items())


def _erase(args: argparse.Namespace) -> None:
    with editing(args.model, dry_run=args.dry_run) as model:
        found = model.erase(args.text, dry_run=args.dry_run)["found"]
    write_rows(found, [], None, args.stdout)
    if not found:
        logger.info("No text that was searched contains that.")
    elif args.dry_run:
        logger.info("This was a dry run. It would erase, by place: %s.", _by_place(found))
    else:
        logger.info("Erased, by place: %s.", _by_place(found))


def _relabel(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        model.relabel(args.ids, [_labels(args.label, model._parts.store.memory.space)] * len(args.ids))
    logger.info("Relabelled %d.", len(args.ids))


def _rename(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        model.rename_class(args.old, args.new)
    logger.info("Renamed %r to %r.", args.old, args.new)


def _merge(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        model.merge_classes(args.labels, args.into)
    logger.info("Merged %s into %r.", quote_values(args.labels), args.into)


def _drop(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        before = len(model.examples())
        model.drop_class(args.label)
    logger.info("Dropped %r and its %d examples.", args.label, before - len(model.examples()))


def _threshold(args: argparse.Namespace) -> int:
    has_score = args.value is not math.nan
    has_precision = args.target_precision is not None
    if has_score == has_precision:
        raise UsageError(
            "Give either a SCORE, which may be `none`, or --target-precision. "
            "--abstain-unfamiliar goes with one of them."
        )
    abstains = args.abstain_unfamiliar
    if has_precision:
        return _estimate(args, target_precision=args.target_precision, abstain_unfamiliar=abstains, label=args.label)
    with editing(args.model) as model:
        if abstains is None:  # a new score leaves it as it is, and `none` takes all abstaining away
            abstains = model._parts.store.memory.abstains_on_unfamiliar and args.value is not None and not args.label
        model.set_threshold(args.value, abstain_unfamiliar=abstains, label=args.label)
    logger.info("Saved. `retrieval-cls memory estimate` measures what the thresholds now give.")
    return 0


def _estimate(args: argparse.Namespace, **options: Any) -> int:
    with editing(args.model) as model:
        found = reestimate(model, **options)
    memory = model._parts.store.memory
    print(*map(printable, describe_figures(memory, found.get("target"))), sep="\n", file=args.stdout)
    return precision_status(memory)


def _score(value: str) -> float | None:
    return None if value == "none" else float(value)


def _describe(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        model.describe_classes({args.label: args.texts})


def _history(args: argparse.Namespace) -> None:
    memory, history = load_model(args.model)._parts.store.snapshot()
    rows: list[JsonObject] = [dict(entry.summary) for entry in history]
    if args.texts:
        timeline = Timeline(memory, history)
        for row, entry in zip(rows, history, strict=True):
            row["changes"] = [change.to_record() for change in timeline.changes(entry)]
    write_rows(rows, [], None, args.stdout)


def _undo(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        entry = model.undo()
    if entry["action"] != "purge":
        way_back = f"`memory revert` with the id {model.history()[-1]['id']} brings it back"
        logger.info("%s", printable(f"Took back {cite_entry(entry)}. {way_back}."))
    write_rows([entry], [], None, args.stdout)


def _revert(args: argparse.Namespace) -> None:
    with editing(args.model) as model:
        entry = model.revert(args.entry)
    write_rows([entry], [], None, args.stdout)


def _apply(args: argparse.Namespace) -> None:
    with editing(args.model, dry_run=args.dry_run) as model:
        before = model._parts.store.memory
        sheet, blank = read_labels(args.data, reading_for(args), before.labels, args.source, is_sheet=True)
        changes = changes_for(model._parts, sheet.rows, sheet.place)
        apply_changes(model._parts, changes)
        after = model._parts.store.memory
    already_so = changes.unchanged - changes.overtaken
    counts = f"{len(changes.added)} added, {len(changes.relabelled)} relabelled, {already_so} already so"
    lines = [f"{counts}, {blank} blank and skipped.", *changes.notes()]
    added = Counter(row.origin.source for row in changes.added)
    if added["check"] or added["machine"]:
        lines.append(f"Of the added rows, {added['check']} are checks and {added['machine']} are a machine's.")
    lines += [*describe_new_classes(before, after), *_new_figures(model._parts.readout, before, after)]
    if args.dry_run:
        compared, changed = side_effects(model._parts.readout, before, after, changes)
        lines.append(
            f"Of {compared} other examples, each scored without itself, {len(changed)} would get another answer."
        )
        for change in changed[:_LISTED]:
            example = change.example
            own, old, new = (quote_values(one) or "no label" for one in (example.labels, change.before, change.after))
            lines.append(f"  id {example.id}, labelled {own}: {old} -> {new}  {(example.text or '')[:80]}")
        lines.append("This was a dry run, and nothing was saved.")
    elif after is not before:
        logger.info("Saved as one edit, which `memory undo` takes back.")
    print("\n".join(map(printable, lines)), file=args.stdout)


def _new_figures(readout: Readout, before: Memory, after: Memory) -> list[str]:
    """Say what new checks have measured, or else what the edit has done to the figure on the checks."""
    if after.report != before.report:
        return describe_figures(after)
    checks = [before.examples[row].id for row in unseen_checks(before)][-MOST_ROWS:]
    if after is before or len(checks) < LEAST_ROWS:
        return []
    comparison = compare(after.space, answered_by_both(Snapshot(readout, before), Snapshot(readout, after), checks))
    line = (
        f"On the {len(checks):,} checks the {after.space.figure_title} was {comparison['old']:.1%} before this edit, "
        f"and is {comparison['new']:.1%} after it."
    )
    if comparison["difference_interval"][1] < 0:
        line += " `memory undo` takes it back, and `retrain --add` takes rows only if they do no clear harm."
    return [line]
