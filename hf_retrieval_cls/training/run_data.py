"""A Trainer's data sets, read once, and their split for each of its runs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from ..model.network import RetrievalPreTrainedModel
from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.filling import check_examples
from ..preparation.plan import TrainingPlan, make_plan, with_holdout
from .batching import Tokenized, tokenize_examples
from .given_data import GivenData, read_given

EvaluationRows = Tokenized | dict[str, Tokenized] | None


class Split(NamedTuple):
    plan: TrainingPlan | None
    training: Tokenized | None
    evaluation: EvaluationRows


@dataclass
class RunData:
    model: RetrievalPreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    plan: TrainingPlan | None = None  # `fit` has split its rows itself
    training: GivenData | None = None
    evaluation: dict[str, GivenData] = field(default_factory=dict)

    def read_training(self, data: Any) -> None:
        self.plan = data if isinstance(data, TrainingPlan) else None
        self.training = None if self.plan or data is None else read_given(self.model, data, self.tokenizer, "train")

    def read_evaluation(self, data: Any) -> None:
        """Read the Trainer's dict of sets. Any other data, a dict of columns too, is one set with an empty name."""
        is_named = isinstance(data, dict) and all(
            not isinstance(part, list) or (part and isinstance(part[0], dict)) for part in data.values()
        )
        sets = {} if data is None else data if is_named else {"": data}
        self.evaluation = {name: read_given(self.model, sets[name], self.tokenizer, "validation") for name in sets}

    def split(self, args: RetrievalTrainingArguments, *, stops_early: bool) -> Split:
        """Where the first evaluation set chooses a checkpoint, it keeps only the rows that do not calibrate."""
        parts = self.model.parts
        sets = {name: data.examples.to_measure_on() for name, data in self.evaluation.items()}
        first = next(iter(sets), None)
        plan = self.plan
        if self.training is not None:
            plan = make_plan(
                self.training.examples,
                None if first is None else sets[first],
                args,
                searches=self.model.config.fusion == "search",
                stops_early=stops_early,
                remembered=parts.store.memory.examples,
            )
            if args.calibrate and not plan.is_measured:
                plan = with_holdout(plan, args.holdout_fraction, args.seed)
            plan.announce()
        if plan is not None:
            check_examples(parts, plan)
            if first is not None and plan.validation and (stops_early or args.load_best_model_at_end):
                sets[first] = plan.validation
        evaluation = {name: tokenize_examples(parts, sets[name], self.evaluation[name]) for name in sets}
        training = tokenize_examples(parts, plan.training, self.training) if plan else None
        return Split(plan, training, evaluation.get("", evaluation or None))

    def searching(self, plan: TrainingPlan) -> Tokenized:
        """Return the rows of the architecture search, which are from the first evaluation set or else held out."""
        given = next(iter(self.evaluation.values()), self.training) if self.training else None
        return tokenize_examples(self.model.parts, plan.validation, given)

    def tokenized(self, data: Any, *, every_row: bool) -> Tokenized:
        if isinstance(data, Tokenized):
            return data
        given = read_given(self.model, data, self.tokenizer, "test", every_row=every_row)
        return tokenize_examples(self.model.parts, given.examples, given)
