"""`retrieval-cls evaluate`, `count` and `audit`, which measure a model, a table's classes, and labelled data."""

import argparse
from typing import TYPE_CHECKING

from ..data.examples import load_examples
from ..data.table import ReadOptions
from ..data.writing import check_output, printable, write_rows
from ..encoding.processes import is_launched, is_main_process, join_processes
from ..evaluation.comparison import Comparison, describe_comparison
from ..evaluation.counts import count
from ..evaluation.estimate import describe_parents, describe_target
from ..evaluation.evaluation import Evaluation, evaluate_model, record_results
from ..evaluation.remeasuring import save_threshold
from ..evaluation.thresholds import check_target
from ..options import DEFAULT_ENCODER
from ..storage.files import check_output_file
from ..support import UsageError, json_text, logger
from .flags import Commands, add_command, add_output, add_reading, given_options
from .models import editing, load_model, reading_for, start_transformers

if TYPE_CHECKING:
    from ..review.audit import Audit, AuditRow

_LISTED = 20
_FIGURES = ("accuracy", "micro_f1", "macro_f1", "matthews_correlation", "ece")


def register_evaluate(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "measure a model on labelled rows", _evaluate)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--against", metavar="OTHER", help="compare with this model, on the rows that neither has seen")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON, in fractions")
    parser.add_argument("--report", metavar="F.html", help="also write a self-contained page")
    parser.add_argument("--target-precision", type=float, metavar="P", help="find the threshold that gives it, as 0.95")
    parser.add_argument("--save-threshold", action="store_true", help="store it, so that `predict` abstains under it")
    parser.add_argument("--save-results", action="store_true", help="record the figures in the model card")
    add_reading(parser, labelled=True)


def _evaluate(args: argparse.Namespace) -> None:
    if args.save_threshold and args.target_precision is None:
        raise UsageError("--save-threshold has no threshold to save. Add --target-precision, as in 0.95.")
    if args.report:
        check_output_file(args.report, "report", args.data)
    examples = load_examples(args.data, reading_for(args), split="test")
    check_target(args.target_precision)
    if is_launched():
        join_processes()
    if not is_main_process():
        return
    other = None if args.against is None else load_model(args.against, on_device=True)
    saves = args.save_threshold or args.save_results
    with editing(args.model, on_device=True, dry_run=not saves) as model:
        result = evaluate_model(
            model, examples, against=other, target_precision=args.target_precision, report=args.report, progress=True
        )
        print(json_text(result, ascii_only=True) if args.json else _summary(result), file=args.stdout)
        if "comparison" in result and not args.json:
            sentence = describe_comparison(result["comparison"], examples.space.figure_title, args.model, args.against)
            print(*map(printable, [sentence, *changed_rows(result["comparison"])]), sep="\n", file=args.stdout)
        if args.save_results:
            record_results(model, result)
        if args.save_threshold:
            save_threshold(model._parts.store, result["target"])
    if args.save_threshold:
        logger.info("Saved the threshold in %s.", args.model)


def _summary(result: Evaluation) -> str:
    lines = [f"{name:<22}{value:.4f}" for name, value in result.items() if name in _FIGURES]
    for level in result.get("levels", []):
        title = f"accuracy at level {level['level']}"
        lines.append(f"{title:<22}{level['accuracy']:.4f} among {level['classes']}")
    lines.append(f"{'rows':<22}{result['rows']}")
    if result["seen_rows"] and result["unseen"]:
        lines.append(f"{'unseen accuracy':<22}{result['unseen']['accuracy']:.4f} on {result['unseen']['rows']} rows")
    elif result["seen_rows"]:
        lines.append("The model has seen every row, so these figures say nothing about new text.")
    if (saved := result.get("saved_threshold")) and saved["precision"] is not None:
        lines.append(
            f"The saved threshold {saved['threshold']:.3f} keeps {saved['coverage']:.1%} of rows, "
            f"at {saved['precision']:.1%} precision."
        )
    if saved and "parents" in saved:
        lines.append(describe_parents(saved["parents"]))
    lines.append(result["about"])
    if target := result.get("target"):
        lines.append(describe_target(target))
    return "\n".join(lines)


def changed_rows(comparison: Comparison | None) -> list[str]:
    """Return a line for each of the first rows on which two models disagree."""
    lines = []
    for row in comparison["changed"] if comparison else []:
        place = f"id {row['id']}" if "id" in row else f"line {row['line']}"
        lines.append(f"{place}, labelled {row['truth']}: {row['old']} -> {row['new']}  {(row['text'] or '')[:80]}")
    return first_lines(lines)


def first_lines(lines: list[str]) -> list[str]:
    """Indent the start of a list, and say how long the rest is."""
    rest = [f"And {len(lines) - _LISTED:,} more, which --json lists."] if len(lines) > _LISTED else []
    return [f"  {line}" for line in lines[:_LISTED] + rest]


def register_count(commands: Commands) -> None:
    parser = add_command(commands, "count", "estimate each class's share of a table: one JSON line per class", _count)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA", help="texts, which need no labels")
    parser.add_argument("--report", metavar="F.html", help="also write a page with the chart")
    add_output(parser)
    add_reading(parser)


def _count(args: argparse.Namespace) -> None:
    check_output(args.output, args.data)
    model = load_model(args.model, on_device=True)
    rows = []
    for item in count(model, args.data, report=args.report, progress=True, **given_options(args)):
        low, high = item["interval"] or (None, None)  # a spreadsheet gets the interval as two numbers
        rows.append({**item, "low": low, "high": high})
    names = ["label", "share", "low", "high", "texts", "predicted", "corrected", "checks"]
    write_rows(rows, names, args.output, args.stdout)


def register_audit(commands: Commands) -> None:
    parser = add_command(commands, "audit", "list likely faults in labelled data; changes nothing", _audit)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, metavar="NAME", help="(default: %(default)s)")
    parser.add_argument("--top", type=int, metavar="N", help="suspect labels to list (default: up to 10%% of rows)")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_reading(parser, labelled=True)


def _audit(args: argparse.Namespace) -> None:
    examples = load_examples(args.data, ReadOptions(**given_options(args)))
    start_transformers()
    from ..review.audit import audit

    found = audit(examples, encoder=args.encoder, top=args.top, progress=True)
    print(json_text(found, ascii_only=True) if args.json else _audit_summary(found, examples.unit), file=args.stdout)


def _audit_summary(found: "Audit", unit: str) -> str:
    sections = {
        "Same text, different labels": [
            f"{item['text'][:80]!r}: " + ", ".join(f"{_labels(row)} ({_place(row, unit)})" for row in item["rows"])
            for item in found["conflicts"]
        ],
        "Near-identical label names": [f"{first!r} and {second!r}" for first, second in found["similar_labels"]],
        "Tiny classes": [f"{item['label']}: {item['examples']}" for item in found["tiny_classes"]],
        "Different labels, and the same to the encoder": [
            "; ".join(_place(row, unit) for row in rows) for rows in found["indistinguishable"]
        ],
        "Likely wrong labels, most likely first": [
            f"{_place(item, unit)}: {_labels(item)} -> {item['suggested']}? {item['text'][:80]!r}"
            for item in found["suspects"]
        ],
    }
    lines = [
        f"{found['rows']} examples in {found['classes']} classes, {found['truncated_rows']} too long to read whole"
    ]
    for title, items in sections.items():
        lines += ["", f"{title}: {len(items) or 'none'}", *(f"  {printable(item)}" for item in items)]
    return "\n".join(lines)


def _place(row: "AuditRow", unit: str) -> str:
    return f"{unit} {row['line']}" + (f", id {row['id']}" if "id" in row else "")


def _labels(row: "AuditRow") -> object:
    return row.get("labels", row.get("label"))
