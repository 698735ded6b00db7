"""Which rows a run uses for what. The split is made here, once, and the memory records it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from ..core.errors import UsageError, logger
from ..core.interfaces import Encoded
from ..core.labels import Label, label_key
from ..core.memory import Use
from ..data.examples import Examples
from ..evaluation.estimate import LEAST_ROWS
from .arguments import RetrievalTrainingArguments
from .sampling import halves, hold_out, in_folds

# More than this would cost training data and hardly improve one temperature.
_MOST_HELD_OUT = 500
# A small file gives up more than its fifth to reach `LEAST_ROWS`, but no more than this share.
_LARGEST_SHARE = 0.4


@dataclass(frozen=True)
class TrainingPlan:
    examples: Examples  # all of them end up in the memory
    held_out: list[int]  # the rows of `examples` that take no gradient step
    choosable: Examples  # what the choice of encoder, label words and frozen layers may look at
    choosing: Examples  # what it did look at
    searching: Examples  # guides the architecture search, or the choice of a checkpoint
    calibrating: Examples  # gives the estimate, the calibration and the threshold
    method: str = ""  # how, in words; empty for a run that is not calibrated
    folds: tuple["TrainingPlan", ...] = ()  # runs that are measured in this one's place, and thrown away
    tested: list[int] = field(default_factory=list)  # in a fold, the rows of `examples` that it is measured on
    descriptions: Mapping[Label, list[str]] = field(default_factory=dict)
    encoded: Encoded | None = None  # what the untrained model has encoded already

    @property
    def training(self) -> Examples:
        return _without(self.examples, self.held_out)

    @property
    def calibrates(self) -> bool:
        return bool(self.method)

    def uses(self, *, trains: bool) -> dict[Use, Examples]:
        uses: dict[Use, Examples] = {"choosing": self.choosing, "calibrating": self.calibrating}
        return uses | {"training": self.training, "searching": self.searching} if trains else uses

    def announce(self) -> None:
        """Say what a user would not expect of the split."""
        if self.held_out:
            calibrates = bool(self.calibrating) and not self.folds
            purposes = {
                "the architecture search": not calibrates or len(self.held_out) > len(self.calibrating),
                "calibration": calibrates,
            }
            logger.warning(
                "%d of the %d training rows are held out for %s. They join the memory afterwards.",
                *(len(self.held_out), len(self.examples), " and ".join(name for name in purposes if purposes[name])),
            )
        elif self.searching and self.calibrating:
            logger.warning(
                "%d evaluation rows guide the training, and the other %d calibrate.",
                *(len(self.searching), len(self.calibrating)),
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
) -> TrainingPlan:
    """No row that calibrates has chosen, trained or searched before."""
    trains, nothing = args.max_steps != 0, examples.select([])
    plan = TrainingPlan(examples, [], examples, nothing, nothing, nothing)
    if evaluation is not None:
        plan = _with_evaluation(
            plan, evaluation, args, trains and (searches or stops_early or args.load_best_model_at_end)
        )
    elif trains and searches:
        rows = _spare_rows(examples, [], args.holdout_fraction, args.seed)
        if not rows:
            raise UsageError(f"{examples.name} is too small to split for fusion='search'. Give an evaluation file.")
        plan = replace(plan, held_out=rows, searching=examples.select(rows))
    if folds:
        return _with_folds(plan, folds, args.seed)
    if not args.calibrate or plan.calibrates or not examples:
        return plan

    share = max(args.holdout_fraction, min(_LARGEST_SHARE, (LEAST_ROWS + 0.5) / (len(examples) - len(plan.held_out))))
    spare = _spare_rows(examples, plan.held_out, share, args.seed)
    if len(spare) < LEAST_ROWS:
        spare = []
    plan = replace(plan, choosable=_without(examples, spare))
    if not trains:
        # Each row is scored without itself, and the calibration passes over those that a choice looked at.
        return replace(plan, calibrating=examples, method="leave-one-out")
    method = "holding them out of training"
    return replace(plan, held_out=sorted(plan.held_out + spare), calibrating=examples.select(spare), method=method)


def _with_evaluation(
    plan: TrainingPlan, evaluation: Examples, args: RetrievalTrainingArguments, guides: bool
) -> TrainingPlan:
    method = "scoring the evaluation file"
    if not guides:
        return replace(plan, calibrating=evaluation, method=method) if args.calibrate else plan
    if not args.calibrate or len(evaluation) < 2 * LEAST_ROWS:
        return replace(plan, searching=evaluation)
    searching, calibrating = map(evaluation.select, halves(evaluation.strata, args.seed))
    return replace(plan, searching=searching, calibrating=calibrating, method=method)


def _with_folds(plan: TrainingPlan, count: int, seed: int) -> TrainingPlan:
    """The kept model trains on every row. Each fold's model is tested on rows that it has not trained on."""
    examples, free = plan.examples, sorted(set(range(len(plan.examples))) - set(plan.held_out))
    rest = examples.select(free)
    groups = [[free[row] for row in fold] for fold in in_folds(rest.strata, _text_keys(rest), count, seed)]
    if not all(groups):
        raise UsageError(f"folds={count} is more than {examples.name} has different texts for. Give fewer.")
    folds = tuple(
        replace(plan, held_out=sorted(plan.held_out + rows), choosable=_without(examples, rows), tested=rows)
        for rows in groups
    )
    method = f"{count}-fold cross-validation: {count} other runs, each tested on the rows that it did not train on"
    return replace(plan, folds=folds, calibrating=examples, method=method)


def _spare_rows(examples: Examples, taken: list[int], share: float, seed: int) -> list[int]:
    """Rows that can stand in for evaluation data, beside those that are `taken` already."""
    free = sorted(set(range(len(examples))) - set(taken))
    rest = examples.select(free)
    return [free[row] for row in hold_out(rest.strata, _text_keys(rest), min(share, _MOST_HELD_OUT / len(rest)), seed)]


def _text_keys(examples: Examples) -> list[tuple[str, str]]:
    return [(label_key(row.text), label_key(row.text_pair)) for row in examples.rows]


def _without(examples: Examples, rows: list[int]) -> Examples:
    return examples.select(sorted(set(range(len(examples))) - set(rows)))
