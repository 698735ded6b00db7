"""Which rows a run uses for what. The split is made here, once, and the memory records it."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from ..data.examples import Examples
from ..evaluation.estimate import LEAST_CHECKS, LEAST_ROWS
from ..memory.labels import Label, label_key
from ..memory.rows import Encoded, Example
from ..support import UsageError, logger
from .arguments import RetrievalTrainingArguments

# More than this would cost training data and hardly improve one temperature.
_MOST_HELD_OUT = 500
# A small file gives up more than its fifth to reach `LEAST_ROWS`, but no more than this share.
_LARGEST_SHARE = 0.4
LEAVE_ONE_OUT = "leave-one-out"


@dataclass(frozen=True)
class TrainingPlan:
    examples: Examples  # all of them end up in the memory
    chosen_on: Examples  # what chose the label words and the frozen layers
    validation: Examples  # guides the architecture search, or the choice of a checkpoint
    calibration: Examples  # gives the estimate, the calibration and the threshold
    held_out: list[int] = field(default_factory=list)  # the rows of `examples` that take no gradient step
    method: str = ""  # how, in words; empty for a run that nothing measures
    folds: Sequence[list[int]] = ()  # parts of the training rows. A further run holds out each, and is tested on it.
    is_measured_in_folds: bool = False
    descriptions: Mapping[Label, list[str]] = field(default_factory=dict)
    encoded: Encoded | None = None  # what the untrained model has encoded already
    withheld: list[int] = field(default_factory=list)  # among `held_out`, the rows that must never train
    on_checks: bool = False  # there are enough to measure alone
    excerpt_share: float = 0.25  # how much of `max_length` a long text trains on

    @property
    def training(self) -> Examples:
        return self.examples.without(self.held_out)

    @cached_property
    def selection(self) -> Examples:
        """What any choice may look at. That of the encoder and its views fits too few numbers to spoil a row."""
        return self.examples.without([*self.held_out, *self.examples.positions_of("machine")])

    @property
    def by_people(self) -> Examples:
        return self.examples.select(self.examples.positions_of("person", "check"))

    @property
    def is_measured(self) -> bool:
        return bool(self.method)

    @property
    def free_rows(self) -> list[int]:
        """The rows that could be held out to measure by: people's, unless they are held out already."""
        return sorted(set(self.examples.positions_of("person")) - set(self.held_out))

    def announce(self) -> None:
        """Say what a user would not expect of the split."""
        if spare := len(self.held_out) - len(self.withheld):
            measures = bool(self.calibration) and not (self.is_measured_in_folds or self.on_checks)
            purposes = {"the architecture search": bool(self.validation), "calibration": measures}
            purpose = " and ".join(name for name in purposes if purposes[name]) or "speed"
            logger.info(
                f"{spare:,} of the {len(self.examples) - len(self.withheld):,} training rows are held out for "
                f"{purpose}. They join the memory afterwards."
            )
        elif self.validation and self.calibration and not self.on_checks:
            sizes = (len(self.validation), len(self.calibration))
            logger.info("%d evaluation rows guide the training, and the other %d calibrate.", *sizes)

    def after_choosing_on(self, seen: Examples) -> Self:
        return replace(self, chosen_on=replace(seen, rows=self.chosen_on.rows + seen.rows))

    def holding_out(self, rows: Sequence[int]) -> Self:
        """Keep these rows of `examples` from training and from any choice."""
        return replace(self, held_out=sorted({*self.held_out, *rows}))


def make_plan(
    examples: Examples,
    evaluation: Examples | None,
    args: RetrievalTrainingArguments,
    *,
    searches: bool,
    stops_early: bool = False,
    remembered: Sequence[Example] = (),
) -> TrainingPlan:
    """Give a run the rows that measure it at no cost: the checks, or else the evaluation file.

    A run that takes no step can be measured on its own examples. Any other is left for `with_holdout` or `with_folds`.
    `remembered` are the examples that the model has already, since there may be checks among them.
    """
    trains = args.max_steps != 0
    plan = _first_plan(examples, remembered)
    if trains and plan.withheld and not plan.training:
        raise UsageError(
            f"Every row of {examples.name} has the text of a check, and checks never train. Give other examples, or "
            "quality='instant'."
        )
    if evaluation is not None:
        guides = trains and (searches or stops_early or args.load_best_model_at_end)
        plan = _with_evaluation(plan, evaluation, args, guides)
    elif trains and searches:
        rows = _spare_rows(plan, args.holdout_fraction, args.seed)
        if not rows:
            raise UsageError(f"{examples.name} is too small to split for fusion='search'. Give an evaluation file.")
        plan = replace(plan.holding_out(rows), validation=examples.select(rows))
    if trains or plan.is_measured:
        return plan
    return replace(plan, calibration=plan.by_people, method=LEAVE_ONE_OUT)


def with_holdout(plan: TrainingPlan, share: float, seed: int) -> TrainingPlan:
    """Measure the run on a share of its examples, unless there are too few."""
    share = max(share, min(_LARGEST_SHARE, (LEAST_ROWS + 0.5) / max(1, len(plan.free_rows))))
    spare = _spare_rows(plan, share, seed)
    calibration = plan.examples.select(sorted(spare + plan.examples.positions_of("check")))
    if len(calibration) < LEAST_ROWS:
        return plan
    return replace(plan.holding_out(spare), calibration=calibration, method="holding them out of training")


def with_folds(plan: TrainingPlan, count: int, seed: int) -> TrainingPlan:
    """Deal the training rows to folds. They measure the run unless other rows do, or people's rows are too few."""
    examples = plan.examples
    rows = sorted(set(range(len(examples))) - set(plan.held_out))
    groups = split_rows(examples, rows, [1 / count] * count, seed)
    if not all(groups) or len(plan.free_rows) + len(examples.positions_of("check")) < LEAST_ROWS:
        return plan
    if plan.is_measured:
        return replace(plan, folds=groups)
    method = f"{count}-fold cross-validation, each row scored by a run that did not train on it"
    return replace(plan, folds=groups, is_measured_in_folds=True, calibration=plan.by_people, method=method)


def with_copies_together(plan: TrainingPlan, fingerprints: np.ndarray, seed: int) -> TrainingPlan:
    """Deal the folds again, now that an encoder's fingerprints say which examples it reads as the same text."""
    rows = sorted(chain(*plan.folds))
    groups = split_rows(plan.examples, rows, [1 / len(plan.folds)] * len(plan.folds), seed, fingerprints)
    return replace(plan, folds=groups) if all(groups) else plan


def training_on_at_most(plan: TrainingPlan, most: int, seed: int) -> TrainingPlan:
    """Hold out the rows beyond so many, a machine's before people's."""
    by_machine = sorted(set(plan.examples.positions_of("machine")) - set(plan.held_out))
    for rows in (by_machine, plan.free_rows):
        if rows and (surplus := len(plan.examples) - len(plan.held_out) - most) > 0:
            share = min(1, surplus / len(rows))
            plan = plan.holding_out(split_rows(plan.examples, rows, [share, 1 - share], seed)[0])
    return plan


def _first_plan(examples: Examples, remembered: Sequence[Example]) -> TrainingPlan:
    """Start a plan in which no text of a check trains or chooses anything, nor a machine's label of a person's text."""
    checks = examples.select(examples.positions_of("check"))
    earlier = [example for example in remembered if example.source == "check"]
    texts = {row.loose_text for row in checks.rows}
    earlier_texts = [(label_key(example.text or ""), label_key(example.text_pair or "")) for example in earlier]
    count = len(checks) + sum(text not in texts for text in earlier_texts)
    texts.update(earlier_texts)
    withheld = [index for index, row in enumerate(examples.rows) if row.loose_text in texts] if texts else []
    if by_machine := examples.positions_of("machine"):
        by_people = {examples.rows[index].loose_text for index in examples.positions_of("person")}
        withheld = sorted({*withheld, *(index for index in by_machine if examples.rows[index].loose_text in by_people)})
    nothing = examples.select([])
    plan = TrainingPlan(examples, chosen_on=nothing, validation=nothing, calibration=nothing, withheld=withheld)
    plan = plan.holding_out(withheld)
    if count >= LEAST_CHECKS:
        return replace(plan, calibration=checks, method="leave-one-out over the checks", on_checks=True)
    return plan


def _with_evaluation(
    plan: TrainingPlan, evaluation: Examples, args: RetrievalTrainingArguments, guides: bool
) -> TrainingPlan:
    method = "scoring the evaluation file"
    if not guides:
        measures = not plan.on_checks and len(evaluation) >= LEAST_ROWS
        return replace(plan, calibration=evaluation, method=method) if measures else plan
    if plan.on_checks or not args.calibrate or len(evaluation) < 2 * LEAST_ROWS:
        return replace(plan, validation=evaluation)
    first, second = split_rows(evaluation, range(len(evaluation)), [0.5, 0.5], args.seed)
    return replace(plan, validation=evaluation.select(first), calibration=evaluation.select(second), method=method)


def _spare_rows(plan: TrainingPlan, share: float, seed: int) -> list[int]:
    """Pick rows that can stand in for evaluation data. A class of one or two rows needs both to learn from."""
    free = plan.free_rows
    groups = shuffled_by_class(plan.examples.select(free).strata, seed).values()
    rows = sorted(free[place] for group in groups if len(group) > 2 for place in group)
    share = min(share, _MOST_HELD_OUT / max(1, len(rows)))
    return split_rows(plan.examples, rows, [share, 1 - share], seed)[0]


def split_rows(
    examples: Examples, rows: Sequence[int], shares: Sequence[float], seed: int, fingerprints: np.ndarray | None = None
) -> list[list[int]]:
    """Deal these rows of `examples` to parts of these shares, each with about the same classes.

    Copies of a text stay together, or one part would have learned what the other is tested on.
    """
    parts: list[list[int]] = [[] for _ in shares]
    part_of: dict[object, int] = {}
    fingerprint_of: dict[object, int] = {}
    owed = np.zeros(len(shares))
    for group in shuffled_by_class(examples.select(list(rows)).strata, seed).values():
        for row in (rows[place] for place in group):
            text: object = examples.rows[row].loose_text
            if fingerprints is not None:
                text = fingerprint_of.setdefault(text, fingerprints[row])
            if text not in part_of:
                owed += shares
                part_of[text] = int(owed.argmax())
                owed[part_of[text]] -= 1
            parts[part_of[text]].append(row)
    return [sorted(part) for part in parts]


def shuffled_by_class(labels: Sequence[Label], seed: int) -> dict[Label, list[int]]:
    order = list(range(len(labels)))
    random.Random(seed).shuffle(order)
    groups: dict[Label, list[int]] = {}
    for index in order:
        groups.setdefault(labels[index], []).append(index)
    return groups


def k_shot(labels: Sequence[Label], k: int, seed: int, skip: int = 0) -> list[int]:
    """Pick k rows of each class, or all that it has. With `skip=k`, pick the next k, as a validation set."""
    return sorted(index for rows in shuffled_by_class(labels, seed).values() for index in rows[skip : skip + k])
