"""Whether a candidate may replace a live model. docs/retraining.md explains the rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from ..evaluation.comparison import Answered, Comparison, Snapshot, answered_by_both, compare, describe_comparison
from ..evaluation.estimate import (
    HOW_TO_FIND_OUT,
    LEAST_CHECKS,
    abstains_by_default,
    counted_checks,
    describe_miss,
    distinct_sample,
    wanted_precision,
)
from ..evaluation.held_out import was_shaped_by
from ..evaluation.remeasuring import remeasured
from ..evaluation.thresholds import check_target
from ..inference.moving import with_measurements
from ..memory.edits import with_threshold
from ..memory.history import stale_threshold
from ..memory.labels import Label
from ..memory.memory import Memory, Threshold
from ..memory.rows import ExampleId
from ..support import JsonObject, UsageError, quote_values
from .added_rows import Opinion

Outcome = Literal["passed", "unchanged", "worse", "unproven", "labels", "threshold"]

# A model that is made in another way must show that it is not so much worse, and may err so often in that.
_RULED_OUT_LOSS = 0.1
_RULING_ERROR = 0.005
# Learning new labels and forgetting erased ones may cost so much, if that could be chance. Training risks more.
_ALLOWED_LOSS = 0.05
_ALLOWED_LOSS_IF_TRAINED = 0.02
# Of the texts that the live model labels at its precision. A threshold from few rows varies too much to ask for more.
_LEAST_COVERAGE_KEPT = 2 / 3

_NO_WORSE = "The candidate is no worse."
_BEHIND = "The candidate is behind by no more than chance explains."


class ModelFigures(TypedDict, total=False):
    """One model's figures. It has `accuracy`, or for tags `micro_f1`, where that could be measured."""

    accuracy: float
    micro_f1: float
    threshold: float | None
    target_precision: float | None
    coverage: float  # the share that gets a label, if that was measured since the last edit


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    about: str  # what the comparison is worth
    comparison: Comparison | None  # on rows that neither model learned from
    checks: int  # how many of those rows are checks
    old: ModelFigures
    new: ModelFigures
    measured: Memory  # the candidate's, with its calibration and thresholds


@dataclass(frozen=True)
class Proposal:
    """What the caller wants changed."""

    has_new_options: bool
    thresholds: JsonObject  # `target_precision` and `abstain_unfamiliar`, where they were given
    opinion: Opinion = field(default_factory=Opinion)  # on any added rows
    # For a text that the candidate has learned, by its digest, the answer of the fold that had not.
    fold_answers: Mapping[str, list[Label]] = field(default_factory=dict)


class _Evidence(NamedTuple):
    """Both models' answers on people's rows, each scored without itself."""

    checks: list[Answered]  # that neither model learned from
    examples: list[Answered]  # the same, where a fold answers for a candidate that did
    learned: list[Answered]  # by the candidate, which they flatter. So they can only speak against it.


def with_asked_thresholds(memory: Memory, asked: JsonObject) -> Memory:
    """Put the caller's `target_precision` and `abstain_unfamiliar` in place of the model's. None takes one away."""
    if not asked:
        return memory
    check_target(asked.get("target_precision"))
    threshold = memory.threshold or Threshold(0.0)
    precision = asked.get("target_precision", wanted_precision(memory))
    abstains = asked.get("abstain_unfamiliar")
    if abstains is None:
        before = replace(memory, threshold=None) if "abstain_unfamiliar" in asked else memory
        on = "checks" if len(counted_checks(memory)) >= LEAST_CHECKS else "examples"
        abstains = abstains_by_default(before, precision, on)
    if "target_precision" in asked:
        kept = threshold if precision or not threshold.target_precision else Threshold(0.0)
        threshold = replace(kept, target_precision=precision)
    threshold = replace(threshold, abstain_unfamiliar=bool(abstains))
    return with_threshold(memory, threshold if threshold.score or threshold.target_precision or abstains else None)


def judge(live: Snapshot, candidate: Snapshot, fitted: Memory | None, proposal: Proposal) -> Verdict:
    """Measure a candidate whose memory is the live one, with any added rows, under its own keys.

    `fitted` is its memory as `fit` measured it, or None if the live thresholds have changed since.
    """
    wanted = with_asked_thresholds(candidate.memory, proposal.thresholds)
    measured, fault = _with_figures(Snapshot(candidate.readout, wanted), fitted)
    evidence = _evidence(live, Snapshot(candidate.readout, measured), proposal)
    space = measured.space
    unseen = evidence.checks + evidence.examples
    comparison = compare(space, unseen) if len(unseen) >= LEAST_CHECKS else None
    old = figures_of(live.memory, comparison["old"] if comparison else None)
    new = figures_of(measured, comparison["new"] if comparison else None)

    figures = ""
    if comparison:
        figures = describe_comparison(comparison, space.figure_title, "the candidate", "the live model")
    elif space.figure in old and space.figure in new:
        figures = f"Its own estimate is {new[space.figure]:.1%}, and the live model's {old[space.figure]:.1%}."
    outcome: Outcome
    if objection := _objection(live.memory, measured, evidence, comparison, proposal):
        outcome, reason = objection
    elif fault := fault or _lost_precision(wanted, measured):
        outcome, reason = "threshold", f"The candidate cannot have a threshold for the precision that was set. {fault}"
    elif not proposal.thresholds and (fault := _lost_coverage(live, measured)):
        outcome, reason = "threshold", fault
    else:
        outcome, reason = "passed", _BEHIND if new[space.figure] < old[space.figure] else _NO_WORSE
    checks = len(evidence.checks) if comparison else 0
    about = _about(checks, len(evidence.examples) if comparison else 0)
    return Verdict(outcome, f"{reason} {figures}".strip(), about, comparison, checks, old, new, measured)


def _objection(
    live: Memory, candidate: Memory, evidence: _Evidence, comparison: Comparison | None, proposal: Proposal
) -> tuple[Outcome, str] | None:
    """Return why the candidate's answers do not pass, if they do not."""
    space = candidate.space
    if objection := proposal.opinion.objection:
        return "labels", f"{objection} If the labels are right all the same, `memory apply` takes them."

    if comparison:
        allowed = _ALLOWED_LOSS_IF_TRAINED if "training" in candidate.used else _ALLOWED_LOSS
        difference = comparison["difference"]
        at_best = comparison["difference_interval"][1]
    else:
        old: JsonObject = dict(live.report.get("estimate", {}))
        new: JsonObject = dict(candidate.report.get("estimate", {}))
        if not (old and new):
            return "unproven", "The models cannot be compared, since one of them was never measured."
        allowed = _ALLOWED_LOSS
        difference = new[space.figure] - old[space.figure]
        at_best = new[f"{space.figure}_interval"][1] - old[space.figure]
    if at_best < 0 or round(difference, 9) < (0 if proposal.has_new_options else -allowed):
        return "worse", "The candidate is worse."

    for rows, name in ((evidence.checks, "checks"), (evidence.learned, "examples that it has learned")):
        if rows and (part := compare(space, rows))["difference_interval"][1] < 0:
            figures = f"{part['new']:.1%} to {part['old']:.1%}"
            return "worse", f"The candidate is worse on the {len(rows):,} {name}: {figures}."

    if comparison and proposal.has_new_options:
        least = compare(space, evidence.checks + evidence.examples, _RULING_ERROR)["difference_interval"][0]
        is_alike = all(set(row.new) == set(row.old) for rows in evidence for row in rows)
        if least <= -_RULED_OUT_LOSS and not is_alike:
            loss = f"{100 * _RULED_OUT_LOSS:.0f} points"
            return "unproven", f"These rows are too few to rule out that the candidate is {loss} worse. Add checks."
    return None


def rules_of(memory: Memory) -> tuple[Threshold | None, list[tuple[Label, Threshold | None]]]:
    """Return the thresholds, without the revision that each was set on."""

    def rule(threshold: Threshold | None) -> Threshold | None:
        return threshold and replace(threshold, revision=0)

    return rule(memory.threshold), [(one.name, rule(one.threshold)) for one in memory.classes if one.threshold]


def figures_of(memory: Memory, figure: float | None = None) -> ModelFigures:
    found: ModelFigures = {
        "threshold": memory.threshold.score if memory.threshold else None,
        "target_precision": memory.threshold.target_precision if memory.threshold else None,
    }
    name = memory.space.figure
    figure = memory.report.get("estimate", {}).get(name) if figure is None else figure
    if figure is not None:
        found[name] = figure
    if "coverage" in memory.report.get("answers", {}) and not stale_threshold(memory):
        found["coverage"] = memory.report["answers"]["coverage"]
    return found


def _with_figures(candidate: Snapshot, fitted: Memory | None) -> tuple[Memory, str | None]:
    """Calibrate it and set its thresholds. Where that cannot be done, also return why."""
    memory = candidate.memory
    if fitted is not None and len(counted_checks(memory)) < LEAST_CHECKS:
        return with_measurements(memory, fitted), None
    try:
        return remeasured(candidate.readout, memory, None, None, None)[0], None
    except UsageError as error:
        return memory, f"A threshold was changed meanwhile, and cannot be measured. {error}"


def _lost_precision(wanted: Memory, measured: Memory) -> str | None:
    precision = wanted.threshold.target_precision if wanted.threshold else None
    if precision and not (measured.threshold and measured.threshold.target_precision):
        return describe_miss(measured) or f"No threshold gives {precision:.1%} precision."
    kept = _classes_with_precision(measured)
    if lost := [name for name in _classes_with_precision(wanted) if name not in kept]:
        return f"No threshold gives {quote_values(lost)} the precision that was set for it."
    return None


def _classes_with_precision(memory: Memory) -> list[Label]:
    return [one.name for one in memory.classes if one.threshold and one.threshold.target_precision]


def _lost_coverage(live: Snapshot, measured: Memory) -> str | None:
    today, fault = _with_figures(live, None) if stale_threshold(live.memory) else (live.memory, None)
    if fault or _lost_precision(live.memory, today) or today.is_measured_on_checks != measured.is_measured_on_checks:
        return None
    old, new = (memory.report.get("answers", {}).get("coverage") for memory in (today, measured))
    if old is None or new is None or new >= _LEAST_COVERAGE_KEPT * old:
        return None
    return f"Under its threshold, the candidate gives only {new:.0%} of texts a label, and the live model {old:.0%}."


def _evidence(live: Snapshot, candidate: Snapshot, proposal: Proposal) -> _Evidence:
    opinion = proposal.opinion
    memory = live.memory
    learned_by_live = _learned_ids(memory)
    learned_by_candidate = _learned_ids(candidate.memory)
    is_person = [example.is_by_people and example.source == "person" for example in memory.examples]
    rows = [*counted_checks(memory), *distinct_sample(np.flatnonzero(is_person), memory.rows.fingerprints)]
    # A row that only the live model has learned would flatter that one. Those that the batch changes follow.
    unfair = (learned_by_live - learned_by_candidate) | opinion.ids
    ids = [memory.examples[row].id for row in rows]
    answered = answered_by_both(live, candidate, [name for name in ids if name not in unfair])

    by_id = {example.id: example for example in candidate.memory.examples}
    added = [by_id[name] for name in opinion.answers if name not in learned_by_live]
    for example, given in zip(added, candidate.answers([example.id for example in added]), strict=True):
        answered.append(Answered(example.id, None, example.text, example.labels, given, opinion.answers[example.id]))

    evidence = _Evidence([], [], [])
    checks = {example.id for example in by_id.values() if example.source == "check"}
    for row in answered:
        if row.id in learned_by_candidate:
            evidence.learned.append(row)
            in_fold = proposal.fold_answers.get(by_id[row.id].digest or "")
            if in_fold is not None and row.id not in learned_by_live:
                evidence.examples.append(Answered(row.id, row.line, row.text, row.truth, in_fold, row.old))
        else:
            (evidence.checks if row.id in checks else evidence.examples).append(row)
    return evidence


def _learned_ids(memory: Memory) -> set[ExampleId]:
    return {memory.examples[row].id for row in np.flatnonzero(was_shaped_by(memory, memory.rows.fingerprints))}


def _about(checks: int, examples: int) -> str:
    if checks >= LEAST_CHECKS:
        beside = f", and on {examples:,} examples, by encoders that had not learned them" if examples else ""
        return f"Both were measured on the same {checks:,} checks of the real traffic{beside}."
    if checks or examples:
        return (
            "There are too few checks, so this is about texts like the examples. Many of those may be corrections of "
            f"the live model's mistakes, and a model can win here and lose on real traffic. {HOW_TO_FIND_OUT}"
        )
    return (
        "There are too few checks, and too few examples that neither model learned from. So these are two estimates on "
        f"different rows, which can show a broken candidate and little else. {HOW_TO_FIND_OUT}"
    )
