"""A model's figures in words, with what they are about. Every place that shows a figure takes them from here."""

import math
from datetime import date

from ...memory.memory import Memory
from ...memory.report import Answering, Estimate, Fallback
from ...support.errors import quote_value
from ...support.formats import JsonObject
from .held_out import held_out_type
from .thresholds import CONFIDENCE, ParentFallback, Target

HOW_TO_FIND_OUT = (
    "To find out, draw checks with `retrieval-cls suggest MODEL INBOX --random --output checks.xlsx`, label them, and "
    "`memory apply` the sheet."
)
ABOUT_EXAMPLES = (
    f"These figures are about texts like the examples, and real traffic is usually worse. {HOW_TO_FIND_OUT}"
)
ABOUT_A_FILE = (
    "These figures are about texts like the examples in this file. Unless those were drawn at random from it, real "
    f"traffic is usually worse. {HOW_TO_FIND_OUT}"
)
_PARENTS_MISS = "No score gave parents the precision that was asked for."
_PARENTS_CAUTION = "Those rows also set that score, so new texts may do worse."


def describe_figures(memory: Memory, target: Target | None = None) -> list[str]:
    """Say all that was measured, a line each. A `target` that was missed is left for the caller to say last."""
    estimate = memory.report["estimate"]
    lines = [describe_estimate(memory)]
    if target and target["threshold"] is not None:
        lines.append(describe_target(target))
    lines.append(what_figures_are_about(memory))
    if "with_machine" in estimate:
        lines += _fallback_table(estimate["with_machine"])
    return lines


def describe_estimate(memory: Memory) -> str:
    estimate = memory.report["estimate"]
    space = memory.space
    figures: JsonObject = dict(estimate)
    low, high = figures[f"{space.figure}_interval"]
    return (
        f"Expected {space.figure_title}{' on the traffic' if memory.is_measured_on_checks else ''}: "
        f"{estimate[space.figure]:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"from {estimate['rows']:,} rows, by {estimate['method']}."
    )


def what_figures_are_about(memory: Memory) -> str:
    """Return the sentence that goes with every figure of the model's own."""
    if not memory.is_measured_on_checks:
        return ABOUT_EXAMPLES
    estimate = memory.report["estimate"]
    if "answers" in memory.report:
        sentences = [
            _promise(memory.report["answers"], estimate),
            held_out_type(memory.multi_label).outcomes_type.meaning_of_right,
        ]
    else:
        sentences = [f"The accuracy is that of the traffic ({_checks(estimate)}). The threshold was not measured."]
    sentences.append(describe_skipped(estimate["skipped_checks"]))
    if estimate["revision"] != memory.revision:
        sentences.append("That was before the last edits.")
    return " ".join(filter(None, sentences))


def describe_skipped(checks: int) -> str:
    if not checks:
        return ""
    return f"Another {checks:,} were drawn and have no label. Unless those were left at random, the figures are off."


def describe_target(target: Target) -> str:
    of_class = f" for {quote_value(target['label'])}" if "label" in target else ""
    if target["threshold"] is None:
        return f"No threshold{of_class} gives {target['target_precision']:.1%} precision. {target['reason']}"
    coverage = f"{target['coverage']:.1%}"
    precision = f"{target['precision']:.1%} precision"
    if (bound := target["precision_lower_bound"]) is None:
        outcome = f"kept {coverage} of the {target['rows']:,} rows that set it, at {precision}. That is no promise."
    else:
        outcome = f"keeps {coverage} of rows, at {precision} (at least {bound:.1%} with {CONFIDENCE:.0%} confidence)."
    sentences = [
        f"Threshold {target['threshold']:.3f}{of_class} {outcome}",
        "Texts that are unlike the examples get no label either." if target.get("abstain_unfamiliar") else "",
        target.get("meaning", ""),
    ]
    if "parents" in target:
        reached = target["parents"]["precision"]
        is_missed = reached is not None and reached < target["target_precision"]
        sentences.append(describe_parents(target["parents"]))
        sentences.append(_PARENTS_MISS if is_missed else _PARENTS_CAUTION)
    return " ".join(filter(None, sentences))


def describe_parents(fallback: ParentFallback) -> str:
    """Say how the rows under the threshold fare with parents."""
    start = f"A text under the threshold gets a parent whose summed score is {fallback['threshold']:.3f} or more"
    if fallback["precision"] is None:
        return f"{start}, which none of the {fallback['rows']:,} such rows has."
    return (
        f"{start}. That is {fallback['coverage']:.1%} of the {fallback['rows']:,} such rows, and "
        f"{fallback['precision']:.1%} of those are right."
    )


def describe_miss(memory: Memory) -> str | None:
    """Say plainly that the model lacks the precision that was last asked of it, or return None if it has it."""
    answers = memory.report.get("answers", {})
    if "missed_precision" not in answers:
        return None
    threshold = memory.threshold
    if threshold and threshold.score:
        effect = f"The model keeps its threshold of {threshold.score:.3f}, and does not claim that precision."
    else:
        effect = "The model has no threshold for it, so it does not abstain on a low score."
    return f"No threshold gives {answers['missed_precision']:.1%} precision. {answers['reason']} {effect}"


def class_records(memory: Memory) -> list[JsonObject]:
    """List the classes with their sizes, and with what sets any of them apart."""
    records = []
    for label_class in memory.classes:
        record: JsonObject = {"label": label_class.name, "examples": memory.class_sizes[label_class.name]}
        if label_class.is_none:
            record["none_of_these"] = True
        if label_class.threshold:
            record |= {
                "threshold": label_class.threshold.score,
                "target_precision": label_class.threshold.target_precision,
            }
        records.append(record)
    return records


def _promise(answers: Answering, estimate: Estimate) -> str:
    if not answers["coverage"]:
        return f"Hardly any text gets a label ({_checks(estimate)})."
    least = math.floor(100 * (answers["precision_lower_bound"] or 0) + 1e-6)  # rounding up would claim too much
    return (
        f"About {answers['coverage']:.0%} of texts get a label, and at least {least}% of those are right "
        f"({_checks(estimate)}). That is with {CONFIDENCE:.0%} confidence."
    )


def _checks(estimate: Estimate) -> str:
    day = date.fromisoformat(estimate["newest_check"])
    return f"{estimate['rows']:,} checks, the newest from {day.day} {day:%B %Y}"


def _fallback_table(table: list[Fallback]) -> list[str]:
    lines = [
        f"Asking the machine only about texts that score under a threshold, on {table[0]['rows']:,} checks:",
        "  threshold  calls saved  accuracy of both",
    ]
    for line in table:
        threshold = "ask always" if line["threshold"] is None else f"{line['threshold']:.2f}"
        lines.append(f" {threshold:>10}  {line['calls_saved']:>11.0%}  {line['accuracy']:>16.1%}")
    return lines
