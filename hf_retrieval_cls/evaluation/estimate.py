"""From the rows that may measure a model to its calibration, its estimate and its thresholds.

Checks are drawn at random from the traffic, so where there are enough they alone measure. Otherwise people's examples
do, and say nothing of the traffic. A machine's labels never measure.
"""

import math
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, Self

import numpy as np

from ..inference.readouts import Readout
from ..inference.scorer import Scorer, labels_given
from ..memory.draws import draw_day, repeated_checks, skipped_checks
from ..memory.memory import Calibration, Memory, Threshold
from ..memory.report import Answering, Estimate, Fallback
from ..memory.rows import Encoded
from ..support import JsonObject, UsageError, logger, quote_value
from .drift import LEAST_CHECKS
from .held_out import HeldOut, held_out_type, score_held_out, was_shaped_by
from .outcomes import Outcomes
from .pseudo_labels import score_as_saved
from .restarts import Restart, of_present_traffic, unseen_checks
from .thresholds import CONFIDENCE, ParentFallback, Target, lower_bound, with_parent_fallback

LEAST_ROWS = 5
MOST_ROWS = 2000
# Traffic drifts, so older days are left out once the newer ones have this many checks.
NEWEST_CHECKS = 500
_FALLBACK_THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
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


@dataclass(frozen=True)
class Sample:
    """The scores of the rows that measure a model."""

    on: Literal["checks", "examples"]
    method: str  # how the rows were kept from their own labels, in words
    held: HeldOut  # of checks, its `rows` are the memory's
    pseudo_labelled: HeldOut | None = None  # the same with the memory's pseudo-labels, where it has any

    @property
    def as_answered(self) -> HeldOut:
        return self.pseudo_labelled or self.held


@dataclass(frozen=True)
class Unseen:
    """Labelled rows that a model's encoder did not learn from."""

    rows: np.ndarray  # in the examples or the memory that they were taken from
    encoded: Encoded
    gold: np.ndarray
    on: Literal["checks", "examples"] = "examples"

    @classmethod
    def in_memory(cls, memory: Memory, rows: np.ndarray, on: Literal["checks", "examples"]) -> Self:
        return cls(rows, Encoded.of_rows(memory.rows.take(rows)), memory.targets[rows], on)

    def among(self, rows: np.ndarray) -> Self:
        places = np.flatnonzero(np.isin(self.rows, rows))
        return replace(self, rows=self.rows[places], encoded=self.encoded.take(places.tolist()), gold=self.gold[places])


def measure(readout: Readout, memory: Memory, unseen: Unseen, method: str) -> Sample:
    """Score each row as if the memory had no copy of it. Every estimate comes from here."""
    scorer = Scorer(readout, memory.without_kinds("unlabelled"))
    return Sample(unseen.on, method, score_held_out(scorer, unseen.encoded, unseen.gold, unseen.rows))


def with_new_checks(readout: Readout, before: Memory, memory: Memory) -> Memory:
    """Refuse checks that the memory had `before`, and else measure it on them."""
    new = memory.examples[len(before) :]
    repeats = repeated_checks(before.examples, new)
    if len(repeats) > 1:
        raise UsageError(
            f"The memory has {len(repeats)} of these {len(new)} checks already, and they must not count twice. "
            "Add only the new ones."
        )
    return with_check_figures(readout, memory)


def with_check_figures(readout: Readout, memory: Memory) -> Memory:
    """Calibrate, estimate and set the thresholds on the checks, if there are enough."""
    rows = counted_checks(memory)
    if len(rows) < LEAST_CHECKS:
        warn_of_too_few_checks(len(rows))
        return memory
    sample = sample_of_rows(readout, memory, rows, "checks")
    abstains = memory.abstains_on_unfamiliar
    measured, _ = with_thresholds(with_figures(memory, sample), sample, wanted_precision(memory), abstains)
    if miss := describe_miss(measured):
        logger.warning("%s", miss)
    return measured


def warn_of_too_few_checks(count: int) -> None:
    logger.warning(
        f"It takes {LEAST_CHECKS} checks to measure the traffic, and there are {count}. Until then the figures are "
        "about the examples."
    )


def counted_checks(memory: Memory) -> np.ndarray:
    """Return the rows of the checks that measure: the newest of the present traffic, as often as drawn."""
    rows = unseen_checks(memory)
    if trained := sum(example.source == "check" for example in memory.examples) - len(rows):
        logger.warning(
            "%d checks have a text that shaped the encoder, so the figures leave them out. Training again from this "
            "model withholds them.",
            trained,
        )
    unseen = len(rows)
    rows = of_present_traffic(memory, rows)
    if len(rows) < unseen:
        logger.warning("The figures leave out %d checks, which seem to be of other traffic.", unseen - len(rows))
        if 0 < (new := len(Restart.latest(memory).checks)) < LEAST_CHECKS:
            logger.warning(
                "The figures are of the earlier traffic. The new one has %d of its %d checks.", new, LEAST_CHECKS
            )
    days = np.array([draw_day(memory.examples[row].origin) for row in rows])
    if len(rows) > NEWEST_CHECKS:
        rows = rows[days >= np.sort(days)[-NEWEST_CHECKS]]
    return capped_rows(rows)


def unseen_examples(memory: Memory) -> np.ndarray:
    """Return the rows of people's examples that the encoder did not learn from."""
    by_people = np.array([example.is_by_people for example in memory.examples], bool)
    rows = np.flatnonzero(by_people & ~was_shaped_by(memory, memory.rows.fingerprints))
    return distinct_sample(rows, memory.rows.fingerprints)


def distinct_sample(rows: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Keep the last of each text's copies among these rows, since the others are no further evidence."""
    return capped_rows(np.array(sorted({fingerprints[row]: row for row in rows}.values()), int))


def capped_rows(rows: np.ndarray) -> np.ndarray:
    """Draw no more of the rows than an estimate needs, in their order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def measuring_sample(readout: Readout, memory: Memory) -> Sample | None:
    """Score the checks, or else the examples that the encoder did not learn from. None is for too few of either."""
    if len(checks := counted_checks(memory)) >= LEAST_CHECKS:
        return sample_of_rows(readout, memory, checks, "checks")
    rows = unseen_examples(memory)
    return sample_of_rows(readout, memory, rows, "examples") if len(rows) >= LEAST_ROWS else None


def sample_of_rows(readout: Readout, memory: Memory, rows: np.ndarray, on: Literal["checks", "examples"]) -> Sample:
    """Measure on rows of the memory, also beside any pseudo-labels that it has."""
    rows_in_words = "the checks" if on == "checks" else "the examples that the encoder did not train on"
    sample = measure(readout, memory, Unseen.in_memory(memory, rows, on), f"leave-one-out over {rows_in_words}")
    return replace(sample, pseudo_labelled=score_as_saved(readout, memory, rows))


def with_figures(memory: Memory, sample: Sample, *, calibrates: bool = True) -> Memory:
    """Fit the calibration to a sample, and keep its estimate."""
    if calibrates:
        calibration = sample.as_answered.calibration(is_traffic=sample.on == "checks")
        method = sample.method + (", in five folds with the unlabelled texts" if sample.pseudo_labelled else "")
        memory = replace(memory, calibration=replace(calibration, readout=memory.calibration.readout))
        memory = memory.with_report(calibrated_by=method)
    if sample.on == "examples":
        # That estimate is without the pseudo-labels, so the temperature is not that of its scores.
        own = None if sample.pseudo_labelled else memory.calibration
        return memory.with_report(estimate=estimate_of(sample.held, sample.method, own, memory.revision))
    held = sample.as_answered
    estimate = estimate_of(held, sample.method, memory.calibration, memory.revision)
    estimate["on"] = "checks"
    estimate["newest_check"] = max(draw_day(memory.examples[row].origin) for row in held.rows)
    estimate["skipped_checks"] = skipped_checks(memory, held.rows)
    if fallback := _fallbacks(memory, held):
        estimate["with_machine"] = fallback
    return memory.with_report(estimate=estimate)


def estimate_of(held: HeldOut, method: str, calibration: Calibration | None, revision: int) -> Estimate:
    """Sum up held-out scores. Without the model's own `calibration` there is no calibration error to give."""
    outcomes = held.outcomes(calibration or held.calibration())
    estimate: Estimate = {**outcomes.figures(), **outcomes.intervals(), "method": method, "revision": revision}
    estimate.pop("matthews_correlation", None)
    if calibration is None:
        estimate["ece"] = None
    return estimate


def wanted_precision(memory: Memory) -> float | None:
    """Return the precision that the threshold was set for, or that could not be shown when that was last tried."""
    claimed = memory.threshold.target_precision if memory.threshold else None
    return claimed or memory.report.get("answers", {}).get("missed_precision")


def abstains_by_default(memory: Memory, precision: float | None, on: str) -> bool:
    """Say whether a model abstains on unfamiliar texts once it has a threshold for this precision.

    Examples say nothing of texts unlike them, so a first precision that no checks stand behind turns that on.
    """
    is_first = not (memory.threshold and memory.threshold.target_precision)
    return memory.abstains_on_unfamiliar or (precision is not None and on != "checks" and is_first)


def with_thresholds(
    memory: Memory, sample: Sample, precision: float | None, abstain_unfamiliar: bool | None
) -> tuple[Memory, Target | None]:
    """Set every threshold that was asked for by its precision. One that fails keeps its score, and claims nothing."""
    if abstain_unfamiliar is None:
        abstains = abstains_by_default(memory, precision, sample.on)
        measured, found = with_thresholds(memory, sample, precision, abstains)
        if abstains == memory.abstains_on_unfamiliar or (found and found["threshold"] is not None):
            return measured, found
        abstain_unfamiliar = False  # the default goes only with a threshold

    for index, label_class in enumerate(memory.classes):
        if label_class.threshold and label_class.threshold.target_precision:
            found = class_target(memory, sample, index, label_class.threshold.target_precision, abstain_unfamiliar)
            if found["threshold"] is None:
                logger.warning("%s", describe_target(found))
            renewed = _threshold_after(label_class.threshold, found, False, memory.revision)
            memory = memory.with_class(index, replace(label_class, threshold=renewed))

    outcomes = _outcomes_as_given(memory, sample, least_scores(memory, len(memory.classes)), abstain_unfamiliar)
    target = None
    threshold = memory.threshold
    if precision is not None:
        target = outcomes.threshold_for(precision, sample.on)
        target["abstain_unfamiliar"] = abstain_unfamiliar
        if memory.parents.names:
            held = sample.as_answered
            probabilities = held.class_probabilities(memory.calibration, len(memory.classes))
            target = with_parent_fallback(target, memory.parents, probabilities, held.gold, outcomes.scores > 0)
        threshold = _threshold_after(threshold, target, abstain_unfamiliar, memory.revision)
    elif threshold and sample.on == "checks":
        threshold = replace(threshold, revision=memory.revision)  # what it gives is measured below
    memory = replace(memory, threshold=threshold)
    return memory.with_report(answers=_answering(memory, sample, outcomes, target)), target


def class_target(memory: Memory, sample: Sample, index: int, precision: float, abstain_unfamiliar: bool) -> Target:
    """Find the threshold from which the texts that get this one class are right often enough."""
    only_this = np.where(np.arange(len(memory.classes)) == index, 0.0, np.inf)
    target = _outcomes_as_given(memory, sample, only_this, abstain_unfamiliar).threshold_for(precision, sample.on)
    target["label"] = memory.labels[index]
    return target


def least_scores(memory: Memory, classes: int) -> np.ndarray:
    """Return the score that each class needs beside the model's threshold. "None of these" is never a label."""
    unknown = classes - len(memory.classes)  # a file may have classes that the model lacks
    return np.pad(np.where(memory.is_none, np.inf, memory.class_thresholds), (0, unknown))


def _outcomes_as_given(memory: Memory, sample: Sample, least: np.ndarray, abstain_unfamiliar: bool) -> Outcomes:
    held = sample.as_answered
    level = memory.calibration.familiarity_threshold
    is_refused = held.familiarity < (level if abstain_unfamiliar and level is not None else -np.inf)
    return held.outcomes(memory.calibration).withholding(least, is_refused)


def found_threshold(score: float, target: Target, abstains: bool, revision: int) -> Threshold:
    parent_score = target["parents"]["threshold"] if "parents" in target else None
    return Threshold(score, abstains, target["target_precision"], revision, parent_score)


def _threshold_after(old: Threshold | None, target: Target, abstains: bool, revision: int) -> Threshold | None:
    if target["threshold"] is not None:
        return found_threshold(target["threshold"], target, abstains, revision)
    if old is None and not abstains:
        return None
    return replace(old or Threshold(0.0), abstain_unfamiliar=abstains, target_precision=None, revision=revision)


def _answering(memory: Memory, sample: Sample, outcomes: Outcomes, target: Target | None) -> Answering:
    """Say how many of the rows get a label under the memory's threshold, and how many of those are right."""
    least = np.full(len(outcomes.gold), memory.least_score)
    if memory.gives_at_least_one:  # which is the likeliest, also where its own threshold then withholds it
        least = np.minimum(least, sample.as_answered.outcomes(memory.calibration).scores)
    is_kept = (outcomes.scores > 0) & (outcomes.scores >= least)
    is_right = outcomes.wrong_scores < least
    unwithheld = sample.as_answered.class_probabilities(memory.calibration, len(memory.classes))
    given = labels_given(memory, unwithheld) & ~memory.is_none & (outcomes.scores > 0)[:, None]
    if memory.groups:  # a group's tag does not go by the threshold alone
        is_kept = given.any(1)
        is_right = ~(given & ~outcomes.gold).any(1)
    kept = int(is_kept.sum())
    right = int((is_kept & is_right).sum())
    answers: Answering = {
        "coverage": kept / len(is_kept),
        "precision": right / kept if kept else None,
        "precision_lower_bound": None,
    }
    if sample.on == "checks":
        answers["precision_lower_bound"] = float(lower_bound(right, kept, 1 - CONFIDENCE))
        answers["label_shares"] = dict(zip(map(str, memory.labels), given.mean(0).tolist(), strict=True))
    if target and target["threshold"] is not None:
        answers["precision_lower_bound"] = target["precision_lower_bound"]
    elif target:
        answers["missed_precision"] = target["target_precision"]
        answers["reason"] = target["reason"]
    return answers


def _fallbacks(memory: Memory, held: HeldOut) -> list[Fallback]:
    """Work out, for each threshold, what comes of asking the machine only about the texts under it."""
    answers = {example.digest: set(example.labels) for example in memory.examples if example.source == "machine"}
    checks = [memory.examples[row] for row in held.rows]
    places = np.flatnonzero([check.digest in answers for check in checks])
    if len(places) < LEAST_CHECKS:
        return []
    is_machine_right = np.array([answers[checks[place].digest] == set(checks[place].labels) for place in places])
    outcomes = held.outcomes(memory.calibration).take(places)

    def fallback(threshold: float | None) -> Fallback:
        is_ours = outcomes.scores >= (np.inf if threshold is None else threshold)
        accuracy = float(np.where(is_ours, outcomes.correct, is_machine_right).mean())
        return {"threshold": threshold, "calls_saved": float(is_ours.mean()), "accuracy": accuracy, "rows": len(places)}

    return list(map(fallback, (*_FALLBACK_THRESHOLDS, None)))


# A model's figures in words, with what they are about. Every place that shows a figure takes them from here.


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
