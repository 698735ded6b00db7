"""Which rows a run uses for what. The split is made here, once, and the memory records it."""

from dataclasses import dataclass, replace
from typing import Self

from ..core.errors import UsageError, logger
from ..core.labels import label_key
from ..core.memory import Use
from ..data.examples import Examples
from .arguments import RetrievalTrainingArguments
from .sampling import halves, hold_out

LEAST_CALIBRATION_ROWS = 5
# More than this would cost training data and hardly improve one temperature.
_MOST_HELD_OUT = 500
# Past this many held-out rows, a second run takes minutes and gains little.
_MOST_FOR_A_SECOND_RUN = 100


@dataclass(frozen=True)
class TrainingPlan:
    examples: Examples  # all of them end up in the memory
    held_out: list[int]  # the rows of `examples` that take no gradient step
    choosable: Examples  # what the choice of encoder, label words and frozen layers may look at
    choosing: Examples  # what it did look at
    searching: Examples  # guides the architecture search, or the choice of a checkpoint
    calibrating: Examples
    second_run: "TrainingPlan | None" = None  # is calibrated in this run's place, and thrown away

    @property
    def training(self) -> Examples:
        return _without(self.examples, self.held_out)

    def uses(self, *, trains: bool) -> dict[Use, Examples]:
        uses: dict[Use, Examples] = {"choosing": self.choosing, "calibrating": self.calibrating}
        return uses | {"training": self.training, "searching": self.searching} if trains else uses

    def announce(self) -> None:
        """Say what a user would not expect of the split."""
        if self.held_out:
            has_search_rows = len(self.held_out) > len(self.calibrating)
            purposes = {"the architecture search": has_search_rows, "calibration": bool(self.calibrating)}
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
        choosing = replace(seen, rows=self.choosing.rows + seen.rows)
        return replace(self, choosing=choosing, second_run=self.second_run and self.second_run.after_choosing_on(seen))


def make_plan(
    examples: Examples,
    evaluation: Examples | None,
    args: RetrievalTrainingArguments,
    *,
    searches: bool,
    stops_early: bool = False,
    may_run_twice: bool = False,
) -> TrainingPlan:
    """No row that calibrates has chosen, trained or searched before."""
    trains, nothing = args.max_steps != 0, examples.select([])
    searching = calibrating = nothing
    for_search: list[int] = []
    if evaluation is None:
        if trains and searches:
            for_search = _spare_rows(examples, [], args)
            if not for_search:
                raise UsageError(f"{examples.name} is too small to split for fusion='search'. Give an evaluation file.")
            searching = examples.select(for_search)
    elif not (trains and (searches or stops_early or args.load_best_model_at_end)):
        calibrating = evaluation
    elif args.calibrate and len(evaluation) >= 2 * LEAST_CALIBRATION_ROWS:
        searching, calibrating = map(evaluation.select, halves(evaluation.labels, args.seed))
    else:
        searching = evaluation
    plan = TrainingPlan(examples, for_search, examples, nothing, searching, calibrating if args.calibrate else nothing)
    if not args.calibrate or calibrating:
        return plan

    spare = _spare_rows(examples, for_search, args)
    if len(spare) < LEAST_CALIBRATION_ROWS:
        spare = []
    plan = replace(plan, choosable=_without(examples, spare))
    if not trains:
        # Each row is scored without itself, and the calibration passes over those that a choice looked at.
        return replace(plan, calibrating=examples)
    holding_out = replace(plan, held_out=sorted(for_search + spare), calibrating=examples.select(spare))
    # With few rows, keeping a fifth from the gradient steps costs about half a point.
    if may_run_twice and evaluation is None and 0 < len(spare) <= _MOST_FOR_A_SECOND_RUN:
        return replace(plan, second_run=holding_out)
    return holding_out


def _spare_rows(examples: Examples, taken: list[int], args: RetrievalTrainingArguments) -> list[int]:
    """Rows that can stand in for evaluation data, beside those that are `taken` already."""
    free = sorted(set(range(len(examples))) - set(taken))
    rest = examples.select(free)
    texts = [(label_key(row.text), label_key(row.text_pair)) for row in rest.rows]
    fraction = min(args.holdout_fraction, _MOST_HELD_OUT / len(rest))
    return [free[row] for row in hold_out(rest.labels, texts, fraction, args.seed)]


def _without(examples: Examples, rows: list[int]) -> Examples:
    return examples.select(sorted(set(range(len(examples))) - set(rows)))
