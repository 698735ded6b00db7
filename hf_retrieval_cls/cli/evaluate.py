"""`retrieval-cls evaluate`."""

import argparse
from contextlib import nullcontext
from typing import Any

from ..core.errors import UsageError, logger
from ..core.formats import json_text
from ..data.examples import examples_for
from ..data.options import ReadOptions
from .flags import Commands, add_command, add_reading, given
from .models import editing, has_tags, load_model

_FIGURES = ("accuracy", "micro_f1", "macro_f1", "matthews_correlation", "ece")


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "measure a model on labelled rows", run)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON, in fractions")
    parser.add_argument("--report", metavar="F.html", help="also write a self-contained page")
    parser.add_argument("--target-precision", type=float, metavar="P", help="find the threshold that gives it, as 0.95")
    parser.add_argument("--save-threshold", action="store_true", help="store it, so that `predict` abstains under it")
    parser.add_argument("--save-results", action="store_true", help="record the figures in the model card")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    if args.save_threshold and args.target_precision is None:
        raise UsageError("--save-threshold has no threshold to save. Add --target-precision, as in 0.95.")
    if args.report:
        from ..core.folder import check_writable_file

        check_writable_file(args.report, args.data)
    examples = examples_for(has_tags(args.model), args.data, ReadOptions(**given(args)), split="test")

    from ..core.launch import is_launched, is_main_process
    from ..evaluation.estimate import save_threshold
    from ..evaluation.evaluation import evaluate_model, record_results
    from ..evaluation.trust import check_target

    check_target(args.target_precision)
    if is_launched():
        from ..training.processes import join_processes

        join_processes()
    if not is_main_process():
        return
    saves = args.save_threshold or args.save_results
    with editing(args.model, on_device=True) if saves else nullcontext(load_model(args.model, on_device=True)) as model:
        result = evaluate_model(
            model, examples, target_precision=args.target_precision, report=args.report, progress=True
        )
        print(json_text(result, ascii_only=True) if args.json else _summary(result), file=args.stdout)
        if args.save_results:
            record_results(model, result)
        if args.save_threshold:
            old = model.classifier.store.memory.threshold
            save_threshold(model, result["target"], old is not None and old.abstain_unfamiliar)
    if args.save_threshold:
        logger.info("Saved the threshold in %s.", args.model)


def _summary(result: dict[str, Any]) -> str:
    from ..evaluation.trust import describe_target

    lines = [f"{name:<22}{result[name]:.4f}" for name in _FIGURES if name in result]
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
    if target := result.get("target"):
        lines.append(describe_target(target))
    return "\n".join(lines)
