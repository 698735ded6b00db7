"""Giving an empty memory its views: a sample is encoded with every one, and the evidence says which to keep."""

from dataclasses import dataclass, replace
from typing import Self

from ..data.examples import Examples
from ..inference.measuring.estimate import LEAST_ROWS
from ..inference.measuring.evidence import narrowed, standardised, weighed, with_weights
from ..memory.edits import add
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..memory.views import Views
from ..model.building import possible_views
from ..model.encoder import TorchEncoder
from ..model.network import RetrievalPreTrainedModel
from .plan import TrainingPlan, shuffled_by_class
from .processes import encode_across_processes

# The evidence costs the cube of this, and a few weights need no more.
_MOST_ROWS = 500
_LEAST_SHOTS = 3
# What each view beside the vector gets where there are too few rows to weigh it.
_UNWEIGHED = 0.1


@dataclass(frozen=True)
class Weighing:
    """What some examples say of a model's views."""

    views: Views  # those to keep
    evidence: float
    encoded: Encoded  # the examples, with every view

    @classmethod
    def of(
        cls, model: RetrievalPreTrainedModel, examples: Examples, known: Encoded | None = None, progress: bool = False
    ) -> Self:
        """Weigh the views on these examples, and leave the model as it is."""
        views = _every_view(model)
        parts = model.parts
        encoder = _with_views(parts.encoder, views)
        encoded = encode_across_processes(encoder, examples.texts, examples.text_pairs, progress, known)
        empty = _emptied_for(parts.store.memory, views, encoded)
        memory = parts.readout.prepared(add(empty, encoded, examples.labels, [None] * len(examples), correction=False))
        views = standardised(views, memory.rows.keys)
        weights, evidence = weighed(replace(memory, kernel=replace(memory.kernel, views=views)))
        return cls(with_weights(views, weights), evidence, encoded)


def give_views(model: RetrievalPreTrainedModel, plan: TrainingPlan, progress: bool) -> TrainingPlan:
    """Choose the views, unless the memory has rows or views already. Return the plan with the keys made meanwhile."""
    store = model.parts.store
    if len(store.memory) or store.memory.kernel.views.weights or not possible_views(model.config):
        return plan
    every = _every_view(model)
    # No check has a say, so that the figures on checks stay clean. A machine's rows serve where people's are too few.
    examples = plan.selection if len(plan.selection) >= LEAST_ROWS else plan.training
    if len(examples) >= LEAST_ROWS:
        weighing = Weighing.of(model, even_sample(examples, _MOST_ROWS), plan.encoded, progress)
        views = weighing.views
        encoded = weighing.encoded
    else:
        views, encoded = _unweighed(model, every, plan)
    known = narrowed(encoded, every, views.weights)
    store.rebuild(lambda memory: _emptied_for(memory, views, known))
    return replace(plan, encoded=known)


def even_sample(examples: Examples, size: int) -> Examples:
    """Draw about `size` rows, as many from each class and at least three. Of very many classes, take only some."""
    groups = shuffled_by_class(examples.strata, seed=0).values()
    shots = max(_LEAST_SHOTS, size // len(groups))
    rows = [row for group in groups for row in group[:shots]]
    return examples.select(sorted(rows[:_MOST_ROWS]))


def _unweighed(model: RetrievalPreTrainedModel, every: Views, plan: TrainingPlan) -> tuple[Views, Encoded]:
    """Choose the views of a model that starts from descriptions, or from a handful of rows."""
    described = [text for texts in plan.descriptions.values() for text in texts]
    texts = [*plan.training.texts, *described]
    pairs = [*plan.training.text_pairs, *[None] * len(described)]
    encoded = encode_across_processes(_with_views(model.parts.encoder, every), texts, pairs, False, plan.encoded)
    # So few rows cannot say what texts have in common. That is only guessed where a cosine means nothing without it.
    is_centred = model.config.has_common_direction and len(texts) > 1
    views = standardised(every, encoded.keys) if is_centred else every
    others = {name: _UNWEIGHED for name in every.weights if name == "words" or (is_centred and name != "vector")}
    return with_weights(views, {"vector": 1 - sum(others.values()), **others}), encoded


def _every_view(model: RetrievalPreTrainedModel) -> Views:
    names = possible_views(model.config) or ["vector"]
    widths = {name: model.config.encoder_config.hidden_size for name in names if name != "words"}
    return Views(dict.fromkeys(names, 1 / len(names)), widths | {"vector": model.config.hidden_size})


def _with_views(encoder: TorchEncoder, views: Views) -> TorchEncoder:
    return replace(encoder, segmenter=replace(encoder.segmenter, views=views))


def _emptied_for(memory: Memory, views: Views, like: Encoded) -> Memory:
    """Return a memory without rows, whose arrays are shaped for these views."""
    return replace(memory, rows=like.take([]).as_rows([]), kernel=replace(memory.kernel, views=views))
