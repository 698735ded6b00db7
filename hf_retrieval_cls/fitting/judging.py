"""Whether a candidate may replace a live model: it must be no worse, and keep the promises of its thresholds."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from ..evaluation.comparison import Answered, Comparison, compare, describe_comparison
from ..evaluation.remeasuring import remeasured
from ..inference.measuring.estimate import LEAST_CHECKS, counted_checks, sample_of_rows, unseen_examples
from ..inference.measuring.wording import HOW_TO_FIND_OUT, describe_miss
from ..inference.moving import with_measurements
from ..inference.readout import Readout
from ..memory.history import stale_threshold
from ..memory.labels import Label
from ..memory.memory import Memory, Threshold
from ..support.errors import UsageError, quote_values

ON_CHECKS = "Both were measured on the same checks, so this is about the real traffic."


class Standing(TypedDict, total=False):
    """One model's figures. It has `accuracy`, or for tags `micro_f1`, where that could be measured."""

    accuracy: float
    micro_f1: float
    threshold: float | None
    target_precision: float | None
    coverage: float  # the share that gets a label, if that was measured since the last edit


class Contender(NamedTuple):
    readout: Readout
    memory: Memory


@dataclass(frozen=True)
class Wishes:
    """What the caller asks of the threshold, beyond what the live model has."""

    target_precision: float | None
    abstain_unfamiliar: bool


@dataclass(frozen=True)
class Verdict:
    passes: bool
    reason: str
    about: str  # what the comparison is worth
    comparison: Comparison | None  # on rows that neither model learned from
    old: Standing
    new: Standing
    measured: Memory  # the candidate's, with its calibration and thresholds


def judge(live: Contender, candidate: Contender, fitted: Memory | None, wishes: Wishes) -> Verdict:
    """Measure a candidate whose memory is the live one under its own keys.

    `fitted` is its memory as `fit` measured it, or None if the live thresholds have changed since.
    """
    measured, fault = _with_figures(candidate, fitted, wishes)
    fault = fault or _broken_promise(live.memory, measured, wishes.target_precision)
    comparison, about = _compared(live, Contender(candidate.readout, measured))
    space = measured.space
    old = _standing(live.memory, comparison["old"] if comparison else None)
    new = _standing(measured, comparison["new"] if comparison else None)
    if space.figure not in old or space.figure not in new:
        reason = "The models cannot be compared, since one of them was never measured."
        return Verdict(False, reason, about, comparison, old, new, measured)

    is_no_worse = new[space.figure] >= old[space.figure]
    figures = f"The candidate's own estimate is {new[space.figure]:.1%}, and the live model's {old[space.figure]:.1%}."
    if comparison:
        figures = describe_comparison(comparison, space.figure_title, "the candidate", "the live model")
    if not is_no_worse:
        reason = "The candidate is worse."
    elif fault:
        reason = f"The candidate cannot keep the promise of a threshold. {fault}"
    else:
        reason = "The candidate is no worse."
    return Verdict(is_no_worse and not fault, f"{reason} {figures}", about, comparison, old, new, measured)


def rules_of(memory: Memory) -> tuple[Threshold | None, list[tuple[Label, Threshold | None]]]:
    """Return the thresholds, without the revision that each was set on."""

    def rule(threshold: Threshold | None) -> Threshold | None:
        return threshold and replace(threshold, revision=0)

    return rule(memory.threshold), [(own.name, rule(own.threshold)) for own in memory.classes if own.threshold]


def _with_figures(candidate: Contender, fitted: Memory | None, wishes: Wishes) -> tuple[Memory, str | None]:
    """Calibrate it and set its thresholds. Where that cannot be done, also return why."""
    memory = candidate.memory
    if fitted is not None and len(counted_checks(memory)) < LEAST_CHECKS:
        return with_measurements(memory, fitted), None
    if asked := {name: wish for name, wish in asdict(wishes).items() if wish}:
        memory = replace(memory, threshold=replace(memory.threshold or Threshold(0.0), **asked))
    try:
        return remeasured(candidate.readout, memory, None, None, None)[0], None
    except UsageError as error:
        return memory, f"A threshold was changed meanwhile, and cannot be measured. {error}"


def _broken_promise(live: Memory, measured: Memory, asked: float | None) -> str | None:
    promised = asked or (live.threshold.target_precision if live.threshold else None)
    if promised and not (measured.threshold and measured.threshold.target_precision):
        return describe_miss(measured) or f"No threshold gives {promised:.1%} precision."
    kept = {own.name for own in measured.classes if own.threshold and own.threshold.target_precision}
    broken = [own.name for own in live.classes if own.threshold and own.threshold.target_precision]
    if broken := [name for name in broken if name not in kept]:
        return f"No threshold gives {quote_values(broken)} the precision that was set for it."
    return None


def _compared(live: Contender, candidate: Contender) -> tuple[Comparison | None, str]:
    """Compare on the checks, or else on the examples that neither model learned from, each left out of the memory."""
    on_examples = (
        "There are too few checks, so this is about texts like the examples. Many of those may be corrections of the "
        f"live model's mistakes, and a model can win here and lose on real traffic. {HOW_TO_FIND_OUT}"
    )
    for rows_of, about in ((counted_checks, ON_CHECKS), (unseen_examples, on_examples)):
        old_rows, new_rows = (
            {one.memory.examples[row].id: row for row in rows_of(one.memory)} for one in (live, candidate)
        )
        shared = [name for name in new_rows if name in old_rows]
        if len(shared) < LEAST_CHECKS:
            continue
        old = _answers(live, [old_rows[name] for name in shared])
        new = _answers(candidate, [new_rows[name] for name in shared])
        examples = [candidate.memory.examples[new_rows[name]] for name in shared]
        rows = [
            Answered(one.id, None, one.text, one.labels, *both) for one, *both in zip(examples, new, old, strict=True)
        ]
        return compare(live.memory.space, rows), about
    return None, (
        "There are too few checks, and too few examples that neither model learned from. So these are two estimates on "
        f"different rows, which can show a broken candidate and little else. {HOW_TO_FIND_OUT}"
    )


def _answers(contender: Contender, rows: list[int]) -> list[list[Label]]:
    """Return each row's likeliest class or its tags, whatever the threshold."""
    readout, memory = contender
    held = sample_of_rows(readout, memory, np.array(rows), "examples").as_answered
    outcomes = held.outcomes(memory.calibration)
    labels = memory.labels
    by_row = {
        row: [labels[index] for index in outcomes.predicted_classes(place)] for place, row in enumerate(held.rows)
    }
    return [by_row[row] for row in rows]


def _standing(memory: Memory, figure: float | None) -> Standing:
    standing: Standing = {
        "threshold": memory.threshold.score if memory.threshold else None,
        "target_precision": memory.threshold.target_precision if memory.threshold else None,
    }
    name = memory.space.figure
    figure = memory.report.get("estimate", {}).get(name) if figure is None else figure
    if figure is not None:
        standing[name] = figure
    if "coverage" in memory.report.get("answers", {}) and not stale_threshold(memory):
        standing["coverage"] = memory.report["answers"]["coverage"]
    return standing
