"""From an input's vector to its neighbors, their votes and the loss."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from .errors import UsageError
from .heads import IMPOSSIBLE, combine
from .lexical import LexicalIndex
from .memory import MemoryState
from .objectives import em_loss, hinge_loss, listwise_loss, mixture, pairwise_loss, textbook_em_loss
from .retriever import KeySpace, class_cosines, key_space
from .sequences import Segments

if TYPE_CHECKING:
    from .modeling import EncoderForRetrievalAugmentedClassification as Model

# What a corrected text leaves to each other class; above zero, so that losses stay finite.
_LOG_DOUBT = math.log(1e-9)


@dataclass(frozen=True)
class Decision:
    rows: Tensor  # [batch, m] memory rows; -1 where there is no neighbor
    log_weights: Tensor  # [batch, m] log P(z_j | x)
    neighbor_logits: Tensor  # [batch, m, classes], before calibration
    scores: Tensor  # [batch, n] the retriever's scores
    cosines: Tensor  # [batch, n]
    familiarity: Tensor  # [batch]
    corrected: Tensor | None = None  # [batch] true where a correction of this very text decided

    def neighbor_log_probabilities(self, temperature: float) -> Tensor:
        logits = self.neighbor_logits / temperature
        if self.corrected is not None:
            logits = torch.where(self.corrected[:, None, None], self.neighbor_logits, logits)
        return logits.log_softmax(-1)

    def log_probabilities(self, temperature: float) -> Tensor:
        return mixture(self.log_weights, self.neighbor_log_probabilities(temperature))

    def gold_log_probabilities(self, labels: Tensor, temperature: float = 1.0) -> Tensor:
        """[batch, m] log P(gold | x, z_j)."""
        return self.neighbor_log_probabilities(temperature)[torch.arange(len(labels)), :, labels]


def decide(
    model: "Model", state: MemoryState, segments: Segments, vectors: Tensor, excluded: Tensor | None
) -> Decision:
    """`excluded`, [batch, n], marks the examples that each input must not see. Without it, corrections apply."""
    config = model.config
    if not len(state) or (config.objective == "none" and not config.reads_labels):
        return _head_alone(model, state, vectors)

    # Cosines are divided by a small temperature, which would magnify half-precision error.
    with torch.autocast(vectors.device.type, enabled=False):
        space = key_space(model.retriever, state, vectors.device)
        queries, lengths = model.retriever.project(vectors, space.center)
        cosines = queries @ space.units.T
        if config.objective == "static":
            scores = _static_scores(model, state, segments)
        else:
            scores = model.retriever.scores(cosines, lengths, space.lengths)
        if excluded is not None:
            scores, cosines = scores.masked_fill(excluded, IMPOSSIBLE), cosines.masked_fill(excluded, -1)
        to_classes = class_cosines(queries, space, excluded)

    top, rows = _top(scores, config)
    valid = (top > IMPOSSIBLE) & (config.objective != "none")
    neighbors = state.on("keys", vectors.device)[rows]
    if model.training and config.reencode_neighbors and config.objective != "none":
        neighbors = _reencoded(model, state, rows)
        if config.objective != "static":
            with torch.autocast(vectors.device.type, enabled=False):
                units, key_lengths = model.retriever.project(neighbors, space.center)
            fresh = model.retriever.scores((units * queries[:, None]).sum(-1), lengths, key_lengths)
            top = fresh.masked_fill(~valid, IMPOSSIBLE)
            scores = scores.scatter(1, rows, top)

    head = model._head_logits(vectors, neighbors * valid[..., None])
    evidence = _memory_evidence(model, state, space, to_classes, rows, valid)
    decision = Decision(
        rows=rows.masked_fill(~valid, -1),
        log_weights=top.log_softmax(1),
        neighbor_logits=combine(head, evidence, state.outputs),
        scores=scores,
        cosines=cosines,
        familiarity=(cosines.amax(1) + to_classes.amax(1)).detach() / 2,
    )
    return _with_corrections(decision, state, segments) if excluded is None and config.reads_labels else decision


def retrieval_term(model: "Model", state: MemoryState, decision: Decision, vectors: Tensor, labels: Tensor) -> Tensor:
    """The EM-L or R-L term, per input."""
    config, log_r, log_p = model.config, decision.log_weights, decision.gold_log_probabilities(labels)
    if config.objective == "em-l":
        return (em_loss if config.em_form == "paper" else textbook_em_loss)(log_r, log_p)
    if config.ranking_form == "listwise":
        scores, visible = decision.scores, decision.scores > IMPOSSIBLE
        if config.listwise_reach == "retriever":
            with torch.autocast(vectors.device.type, enabled=False):
                space = key_space(model.retriever, state, vectors.device)
                queries, lengths = model.retriever.project(vectors.detach(), space.center)
                scores = model.retriever.scores(queries @ space.units.T, lengths, space.lengths)
            scores = scores.masked_fill(~visible, IMPOSSIBLE)
        return listwise_loss(scores, (state.on("labels", labels.device) == labels[:, None]) & visible)
    loss = hinge_loss if config.ranking_form == "hinge" else pairwise_loss
    return loss(log_r, log_p, decision.rows >= 0, config.margin)


def _top(scores: Tensor, config: Any) -> tuple[Tensor, Tensor]:
    count = 1 if config.objective == "none" else config.num_neighbors
    if config.objective == "static":
        # Lexical scores often tie, and `topk` breaks ties differently on each device.
        top, rows = scores.sort(dim=1, descending=True, stable=True)
        return top[:, :count], rows[:, :count]
    return scores.topk(min(count, scores.shape[1]), dim=1)


def _head_alone(model: "Model", state: MemoryState, vectors: Tensor) -> Decision:
    if not any(state.outputs):
        raise UsageError("The memory is empty, and this model classifies from it. Train the model, or add examples.")
    size = len(vectors)
    head = model._head_logits(vectors, torch.zeros_like(vectors[:, None]))
    evidence = vectors.new_tensor([0.0 if group else IMPOSSIBLE for group in state.outputs]).expand(size, 1, -1)
    return Decision(
        rows=vectors.new_full((size, 1), -1, dtype=torch.long),
        log_weights=vectors.new_zeros(size, 1),
        neighbor_logits=combine(head, evidence, state.outputs),
        scores=vectors.new_zeros(size, len(state)),
        cosines=vectors.new_zeros(size, len(state)),
        familiarity=vectors.new_full((size,), math.nan),
    )


def _memory_evidence(
    model: "Model", state: MemoryState, space: KeySpace, to_classes: Tensor, rows: Tensor, valid: Tensor
) -> Tensor:
    """[batch, m, classes] what the memory's labels add to the logits."""
    config = model.config
    if not config.reads_labels:
        return to_classes.new_zeros(*rows.shape, len(state.classes))
    unlearned = torch.tensor([not group for group in state.outputs], device=rows.device)
    evidence = (config.class_mean_weight * to_classes).masked_fill(unlearned & (space.counts == 0), IMPOSSIBLE)
    bonus = config.label_bonus if config.use_memory_labels else 0.0
    return evidence[:, None] + bonus * one_hot(space.labels[rows], len(state.classes)) * valid[..., None]


def _static_scores(model: "Model", state: MemoryState, segments: Segments) -> Tensor:
    """Eq. 3. As logs, so that the softmax over the top m is each similarity's share of their sum."""
    config = model.config
    if config.has_static_keys:
        queries = model._static_keys(segments)
        similarity = normalize(queries, dim=1) @ normalize(state.on("static_keys", queries.device), dim=1).T
    else:

        def build() -> LexicalIndex:
            documents = model._segments(state.required_texts(config.static_metric), state.text_pairs).joined().rows()
            return LexicalIndex(documents, config.encoder_config.vocab_size, config.static_metric)

        similarity = state.from_texts("lexical", build).scores(segments.joined())
    return similarity.clamp(min=1e-6).log()


def _reencoded(model: "Model", state: MemoryState, rows: Tensor) -> Tensor:
    texts = state.required_texts("reencode_neighbors")
    distinct, place = rows.unique(return_inverse=True)
    chosen = distinct.tolist()
    segments = model._segments([texts[row] for row in chosen], [state.text_pairs[row] for row in chosen])
    return model._embed(segments)[place]


def _with_corrections(decision: Decision, state: MemoryState, segments: Segments) -> Decision:
    """Where the input is a text that was added or relabelled, its latest correction takes all the weight."""
    device = decision.rows.device
    candidates = state.derived("corrected", lambda: state.corrections.nonzero().flatten()).to(device)
    if not len(candidates):
        return decision
    matches = segments.fingerprints()[:, None] == state.on("fingerprints", device)[candidates]
    recency = state.on("corrections", device)[candidates] * len(state) + candidates
    corrected, row = matches.any(1), candidates[(matches * recency).argmax(1)]
    first = torch.arange(decision.rows.shape[1], device=device) == 0
    vote = (1 - one_hot(state.on("labels", device)[row], len(state.classes))) * _LOG_DOUBT
    return replace(
        decision,
        rows=torch.where(corrected[:, None], torch.where(first, row[:, None], -1), decision.rows),
        log_weights=torch.where(corrected[:, None], torch.where(first, 0.0, IMPOSSIBLE), decision.log_weights),
        neighbor_logits=torch.where(corrected[:, None, None], vote[:, None], decision.neighbor_logits),
        corrected=corrected,
    )
