"""Which rows a run uses for what. The split is made here, once, and the memory records it."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ..data.examples import Examples
from ..inference.measuring.estimate import LEAST_CHECKS, LEAST_ROWS
from ..memory.labels import Label, label_key
from ..memory.memory import Use
from ..memory.rows import Encoded, Example
from ..support.errors import UsageError
from ..support.log import logger
from .arguments import RetrievalTrainingArguments

# More than this would cost training data and hardly improve one temperature.
_MOST_HELD_OUT = 500
# A small file gives up more than its fifth to reach `LEAST_ROWS`, but no more than this share.
_LARGEST_SHARE = 0.4
LEAVE_ONE_OUT = "leave-one-out"


@dataclass(frozen=True)
class TrainingPlan:
    examples: Examples  # all of them end up in the memory
    held_out: list[int]  # the rows of `examples` that take no gradient step
    choosable: Examples  # what the choice of encoder, views, label words and frozen layers may look at
    choosing: Examples  # what the last two did look at. The first two fit too few numbers to spoil a row.
    searching: Examples  # guides the architecture search, or the choice of a checkpoint
    calibrating: Examples  # gives the estimate, the calibration and the threshold
    method: str = ""  # how, in words; empty for a run that is not calibrated
    folds: tuple["TrainingPlan", ...] = ()  # runs that are measured in this one's place, and thrown away
    tested: list[int] = field(default_factory=list)  # in a fold, the rows of `examples` that it is measured on
    descriptions: Mapping[Label, list[str]] = field(default_factory=dict)
    encoded: Encoded | None = None  # what the untrained model has encoded already
    withheld: list[int] = field(default_factory=list)  # among `held_out`, the rows that must never train
    on_checks: bool = False  # there are enough to calibrate alone

    @property
    def training(self) -> Examples:
        return self.examples.without(self.held_out)

    @property
    def calibrates(self) -> bool:
        return bool(self.method)

    @property
    def unfit_to_measure(self) -> list[int]:
        """The rows that cannot be held out to measure by: those that are already, and a machine's."""
        return sorted({*self.held_out, *self.examples.positions_of("machine")})

    def uses(self, *, trains: bool) -> dict[Use, Examples]:
        uses: dict[Use, Examples] = {"choosing": self.choosing, "calibrating": self.calibrating}
        return uses | {"training": self.training, "searching": self.searching} if trains else uses

    def announce(self) -> None:
        """Say what a user would not expect of the split."""
        if spare := len(self.held_out) - len(self.withheld):
            calibrates = bool(self.calibrating) and not (self.folds or self.on_checks)
            purposes = {"the architecture search": bool(self.searching), "calibration": calibrates}
            purpose = " and ".join(name for name in purposes if purposes[name]) or "comparing models"
            logger.info(
                f"{spare} of the {len(self.examples) - len(self.withheld)} training rows are held out for {purpose}. "
                "They join the memory afterwards."
            )
        elif self.searching and self.calibrating and not self.on_checks:
            logger.info(
                "%d evaluation rows guide the training, and the other %d calibrate.",
                len(self.searching),
                len(self.calibrating),
            )

    def after_choosing_on(self, seen: Examples) -> Self:
        return replace(self, choosing=replace(seen, rows=self.choosing.rows + seen.rows))


def make_plan(
    examples: Examples,
    evaluation: Examples | None,
    args: RetrievalTrainingArguments,
    *,
    searches: bool,
    stops_early: bool = False,
    folds: int | None = None,
    remembered: Sequence[Example] = (),
    holds_out: bool = True,
) -> TrainingPlan:
    """Split the rows, so that none that calibrates has trained, searched or chosen label words before.

    `remembered` are the examples that the model has already, since there may be checks among them. Unless it
    `holds_out`, a run that trains gives up no row for the calibration, and its caller must measure it another way.
    """
    trains = args.max_steps != 0
    plan = _first_plan(examples, remembered, args.calibrate)
    if trains and plan.withheld and not plan.training:
        raise UsageError(
            f"Every row of {examples.name} has the text of a check, and checks never train. Give other examples, or "
            "quality='instant'."
        )
    if evaluation is not None:
        guides = trains and (searches or stops_early or args.load_best_model_at_end)
        plan = _with_evaluation(plan, evaluation, args, guides)
    elif trains and searches:
        rows = _spare_rows(examples, plan.unfit_to_measure, args.holdout_fraction, args.seed)
        if not rows:
            raise UsageError(f"{examples.name} is too small to split for fusion='search'. Give an evaluation file.")
        plan = replace(plan, held_out=sorted(plan.held_out + rows), searching=examples.select(rows))
    if folds:
        return with_folds(plan, folds, args.seed)
    if not args.calibrate or plan.calibrates or not examples:
        return plan
    if not trains:
        return replace(
            plan, calibrating=examples.select(examples.positions_of("person", "check")), method=LEAVE_ONE_OUT
        )

    free = max(1, len(examples) - len(plan.unfit_to_measure))
    share = max(args.holdout_fraction, min(_LARGEST_SHARE, (LEAST_ROWS + 0.5) / free))
    spare = _spare_rows(examples, plan.unfit_to_measure, share, args.seed)
    checks = examples.positions_of("check")
    if not holds_out or len(spare + checks) < LEAST_ROWS:
        spare = []
        checks = []
    plan = _not_choosing_on(plan, spare)
    held_out = sorted(plan.held_out + spare)
    calibrating = examples.select(sorted(spare + checks))
    return replace(plan, held_out=held_out, calibrating=calibrating, method="holding them out of training")


def with_spare_rows(plan: TrainingPlan, share: float, seed: int) -> TrainingPlan:
    """Hold rows out although the checks measure, so that the model can be compared with another on them."""
    spare = _spare_rows(plan.examples, plan.unfit_to_measure, share, seed)
    return replace(_not_choosing_on(plan, spare), held_out=sorted(plan.held_out + spare))


def _first_plan(examples: Examples, remembered: Sequence[Example], calibrates: bool) -> TrainingPlan:
    """Start a plan in which no text of a check trains or chooses anything, nor a machine's label of a person's text."""
    checks = examples.select(examples.positions_of("check"))
    earlier = [example for example in remembered if example.source == "check"]
    texts = {row.loose_text for row in checks.rows}
    earlier_texts = [(label_key(example.text or ""), label_key(example.text_pair or "")) for example in earlier]
    count = len(checks) + sum(text not in texts for text in earlier_texts)
    texts.update(earlier_texts)
    withheld = [index for index, row in enumerate(examples.rows) if row.loose_text in texts] if texts else []
    if by_machine := examples.positions_of("machine"):
        by_people = set(_text_keys(examples.select(examples.positions_of("person"))))
        withheld = sorted({*withheld, *(index for index in by_machine if examples.rows[index].loose_text in by_people)})
    nothing = examples.select([])
    plan = _not_choosing_on(TrainingPlan(examples, withheld, nothing, nothing, nothing, nothing, withheld=withheld), [])
    if calibrates and count >= LEAST_CHECKS:
        return replace(plan, calibrating=checks, method="leave-one-out over the checks", on_checks=True)
    return plan


def _not_choosing_on(plan: TrainingPlan, rows: list[int]) -> TrainingPlan:
    unfit = [*plan.withheld, *plan.examples.positions_of("machine"), *rows]
    return replace(plan, choosable=plan.examples.without(unfit))


def _with_evaluation(
    plan: TrainingPlan, evaluation: Examples, args: RetrievalTrainingArguments, guides: bool
) -> TrainingPlan:
    method = "scoring the evaluation file"
    calibrates = args.calibrate and not plan.on_checks
    if not guides:
        return replace(plan, calibrating=evaluation, method=method) if calibrates else plan
    if not calibrates or len(evaluation) < 2 * LEAST_ROWS:
        return replace(plan, searching=evaluation)
    searching, calibrating = map(evaluation.select, halves(evaluation.strata, args.seed))
    return replace(plan, searching=searching, calibrating=calibrating, method=method)


def with_folds(plan: TrainingPlan, count: int, seed: int) -> TrainingPlan:
    """Let the kept model train on every row, and test each fold's model on rows that it has not trained on."""
    examples = plan.examples
    if plan.on_checks:
        raise UsageError("The checks measure the model, so the estimate needs no folds. Leave folds out.")
    free = sorted(set(range(len(examples))) - set(plan.unfit_to_measure))
    rest = examples.select(free)
    groups = [[free[row] for row in fold] for fold in in_folds(rest.strata, _text_keys(rest), count, seed)]
    if not all(groups):
        raise UsageError(f"folds={count} is more than {examples.name} has different texts for. Give fewer.")
    fresh = replace(plan, choosing=examples.select([]))
    folds = tuple(
        replace(_not_choosing_on(fresh, rows), held_out=sorted(plan.held_out + rows), tested=rows) for rows in groups
    )
    method = f"{count}-fold cross-validation: {count} other runs, each tested on the rows that it did not train on"
    return replace(plan, folds=folds, calibrating=examples, method=method)


def _spare_rows(examples: Examples, taken: list[int], share: float, seed: int) -> list[int]:
    """Pick rows that can stand in for evaluation data, beside those that are `taken` already."""
    free = sorted(set(range(len(examples))) - set(taken))
    rest = examples.select(free)
    share = min(share, _MOST_HELD_OUT / max(1, len(rest)))
    return [free[row] for row in hold_out(rest.strata, _text_keys(rest), share, seed)]


def _text_keys(examples: Examples) -> list[tuple[str, str]]:
    return [row.loose_text for row in examples.rows]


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


def halves(labels: Sequence[Label], seed: int) -> tuple[list[int], list[int]]:
    """Split the rows into two sets with about the same classes."""
    order = [index for rows in shuffled_by_class(labels, seed).values() for index in rows]
    return sorted(order[::2]), sorted(order[1::2])


def in_folds(labels: Sequence[Label], texts: Sequence[object], count: int, seed: int) -> list[list[int]]:
    """Put every row in one of `count` folds, each with about the same classes. Copies of a text stay together."""
    folds: list[list[int]] = [[] for _ in range(count)]
    fold_of: dict[object, int] = {}
    for rows in shuffled_by_class(labels, seed).values():
        for row in rows:
            folds[fold_of.setdefault(texts[row], len(fold_of) % count)].append(row)
    return [sorted(fold) for fold in folds]


def hold_out(labels: Sequence[Label], texts: Sequence[object], fraction: float, seed: int) -> list[int]:
    """Pick about `fraction` of each class, and leave each at least two rows.

    A text that occurs twice is never held out, since the encoder would have seen it anyway.
    """
    copies = Counter(texts)
    held: list[int] = []
    owed = 0.0
    for rows in shuffled_by_class(labels, seed).values():
        # What rounding takes from one class is passed on, so that many small classes still add up.
        owed += fraction * len(rows)
        count = max(0, min(int(owed + 0.5), len(rows) - 2, int(fraction * len(rows)) + 1))
        chosen = [index for index in rows if copies[texts[index]] == 1][:count]
        held += chosen
        owed -= len(chosen)
    return sorted(held)
