"""Training copies of a model on parts of its rows, so that every row is scored by an encoder that did not learn it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import nn

from ..data.sources import Row
from ..evaluation.diagnosis import diagnose, labels_of
from ..inference.measuring.estimate import LEAST_ROWS, Sample, Unseen, distinct_sample, measure
from ..inference.measuring.held_out import HeldOut, join_held_out
from ..inference.measuring.pseudo_labels import SUREST_SHARE, score_with_pseudo_labels, unlabelled_rows
from ..inference.parts import Parts
from ..memory.labels import Label
from ..memory.rows import Rows
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.calibrating import unseen_rows
from ..preparation.plan import TrainingPlan
from ..preparation.processes import encode_across_processes
from ..support.log import logger, muted
from .schedule import SHARE_OF_SUM, for_fold
from .steps import Learner, copy_of


@dataclass(frozen=True)
class Folds:
    """What a plan's folds have shown."""

    sample: Sample | None  # its rows count among people's examples and checks; None if those are too few
    diagnosis: list[str]
    answers: dict[str, list[Label]]  # by text digest

    @classmethod
    def run(
        cls,
        learner: Learner,
        blank: EncoderForRetrievalAugmentedClassification,
        plan: TrainingPlan,
        args: RetrievalTrainingArguments,
        unlabelled: list[Row],
        adding_to: nn.Module | None,
    ) -> Self:
        """Train and test each fold, and add a share of what it has learned to the weights of `adding_to`.

        A fold is also tested with its own guesses for the unlabelled texts, as the kept model will have them.
        """
        by_people = np.array(plan.examples.positions_of("person", "check"), int)
        people = plan.examples.select(by_people.tolist())
        measuring = distinct_sample(np.arange(len(people)), blank.parts.fingerprints(people.texts, people.text_pairs))
        plain: list[HeldOut] = []
        pseudo_labelled: list[HeldOut] = []
        diagnosis: list[str] = []
        for number, part in enumerate(plan.folds, 1):
            fold = plan.holding_out(part)
            # Checks that are too few to measure alone train in no fold, and the first one scores them.
            tested = part + plan.withheld if number == 1 else part
            stage = f"Training fold {number} of {len(plan.folds)}"
            logger.info("%s.", stage)
            model = copy_of(blank)
            with muted():  # a fold would repeat the run's notes
                learner.train(model, fold, for_fold(args, len(fold.training) / len(plan.training)), stage)
                rows = measuring[np.isin(by_people[measuring], tested)]
                parts = model.parts
                unseen = unseen_rows(parts, people.select(rows.tolist()))
            if adding_to is not None:
                for weight, old, new in zip(
                    adding_to.parameters(), blank.parameters(), model.parameters(), strict=True
                ):
                    weight.data.add_(new.data - old.data, alpha=SHARE_OF_SUM)
            if not len(unseen.rows):
                continue
            unseen = replace(unseen, rows=rows[unseen.rows])
            plain.append(measure(parts.readout, parts.store.memory, unseen, plan.method).held)
            if unlabelled and plan.is_measured_in_folds:
                pseudo_labelled.append(score_beside_pool(parts, pool_of(parts, unlabelled), unseen))
            if len(plain) == 1 and plan.is_measured_in_folds:
                diagnosis = diagnose(parts, parts.store.memory, unseen.encoded, unseen.gold, prefix="In one fold: ")
        if sum(map(len, plain)) < LEAST_ROWS:
            return cls(None, diagnosis, {})
        held = join_held_out(plain)
        sample = Sample("examples", plan.method, held, join_held_out(pseudo_labelled) if pseudo_labelled else None)
        digests = [people.rows[row].digest for row in held.rows]
        return cls(sample, diagnosis, dict(zip(digests, labels_of(blank.parts.store.memory, held), strict=True)))


NO_FOLDS = Folds(None, [], {})


def pool_of(parts: Parts, rows: list[Row]) -> Rows:
    """Encode those of the unlabelled texts that the memory lacks."""
    memory = parts.store.memory
    known = {example.digest for example in memory.examples}
    new = [row for row in rows if row.digest not in known]
    encoded = encode_across_processes(parts.encoder, [row.text for row in new], [row.text_pair for row in new], True)
    return unlabelled_rows(memory, encoded)


def score_beside_pool(parts: Parts, pool: Rows, unseen: Unseen) -> HeldOut:
    return score_with_pseudo_labels(parts.scorer(), pool, SUREST_SHARE, unseen.encoded, unseen.gold, unseen.rows)
