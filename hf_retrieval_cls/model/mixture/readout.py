"""The papers' `Readout`: from an input's vector to its neighbors, and the mixture of their votes (Eq. 1)."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import PreTrainedModel

from ...inference.readout import IMPOSSIBLE, Encoded, Evidence, Logits, Reading
from ...memory.memory import Memory
from ...support.errors import UsageError
from ...tokens.layout import Segment
from ...tokens.segmenter import Segmenter
from ..configuration import RetrievalAugmentedConfig
from ..decision import Decision
from ..memory_module import MemoryModule, MemoryTensors
from .heads import combine, combine_tags
from .objectives import em_loss, hinge_loss, listwise_loss, pairwise_loss, relevance, textbook_em_loss
from .retriever import KeySpace, LexicalIndex, Retriever, class_cosines


@dataclass(frozen=True)
class Inputs:
    """A batch, in each form that a retriever may ask for."""

    vectors: Tensor  # [batch, hidden]
    static_keys: Tensor  # [batch, query width or 0]
    segments: Callable[[], list[Segment]]


@dataclass(frozen=True)
class Mixture:
    config: RetrievalAugmentedConfig
    retriever: Retriever
    head: nn.Module
    backbone: PreTrainedModel  # for its masked-word head
    segmenter: Segmenter  # for lexical scores
    memory_module: MemoryModule
    device: torch.device
    evaluating: Callable[[], AbstractContextManager[None]]

    @property
    def reads_labels(self) -> bool:
        return self.config.reads_labels

    def read(self, memory: Memory, encoded: Encoded, *, explain: bool) -> Reading:
        with self.evaluating():
            decision = self.decide(self.tensors(memory), self.inputs(encoded))
            evidence = None
            if explain:
                log_votes = decision.neighbor_log_probabilities(memory.calibration)
                parts = decision.rows, decision.log_weights.exp(), log_votes.exp(), decision.cosines, decision.scores
                rows, weights, votes, cosines, closeness = (part.cpu().numpy() for part in parts)
                evidence = Evidence(rows, weights, votes, cosines, closeness, self.config.num_neighbors)
            logits = decision.output_logits(memory.calibration)
            probabilities = logits.sigmoid() if memory.multi_label else logits.softmax(1)
        return Reading(probabilities.cpu().numpy(), decision.familiarity.cpu().numpy(), evidence)

    def logits_without_own(self, memory: Memory, encoded: Encoded) -> Logits:
        decision = self.decide_without_own(memory, encoded)
        parts = decision.log_weights, decision.neighbor_logits, decision.familiarity
        return Logits(*(part.cpu().numpy() for part in parts))

    def decide_without_own(self, memory: Memory, encoded: Encoded) -> Decision:
        tensors = self.tensors(memory)
        own = torch.from_numpy(encoded.fingerprints).to(tensors.keys.device)[:, None] == tensors.fingerprints
        with self.evaluating():
            return self.decide(tensors, self.inputs(encoded), own)

    def tensors(self, memory: Memory) -> MemoryTensors:
        return self.memory_module.tensors_of(memory, self.device)

    def inputs(self, encoded: Encoded) -> Inputs:
        vectors, static_keys = (torch.from_numpy(keys).to(self.device) for keys in (encoded.keys, encoded.static_keys))
        return Inputs(vectors, static_keys, lambda: self.segmenter.segments(encoded.texts, encoded.text_pairs))

    def decide(
        self,
        tensors: MemoryTensors,
        inputs: Inputs,
        excluded: Tensor | None = None,
        encode_again: Callable[[Tensor], Tensor] | None = None,
    ) -> Decision:
        """`excluded`, [batch, n], marks the examples that each input must not see.

        `encode_again` gives the keys of memory rows afresh, so that the gradient reaches the neighbors.
        """
        config = self.config
        memory = tensors.memory
        vectors = inputs.vectors
        if not len(memory) or (config.objective == "none" and not config.reads_labels):
            return self._head_alone(memory, vectors)

        # Cosines are divided by a small temperature, which would magnify half-precision error.
        with torch.autocast(vectors.device.type, enabled=False):
            space = self.retriever.space_of(tensors)
            queries, lengths = self.retriever.project(vectors, space.center)
            cosines = queries @ space.units.T
            if config.objective == "static":
                scores = self._static_scores(tensors, inputs)
            else:
                scores = self.retriever.scores(cosines, lengths, space.lengths)
            if excluded is not None:
                scores = scores.masked_fill(excluded, IMPOSSIBLE)
                cosines = cosines.masked_fill(excluded, -1)
            to_classes = class_cosines(queries, space, excluded)

        top, rows = self._top(scores)
        valid = (top > IMPOSSIBLE) & (config.objective != "none")
        neighbors = tensors.keys[rows]
        if encode_again and config.objective != "none":
            neighbors = encode_again(rows)
            if config.objective != "static":
                with torch.autocast(vectors.device.type, enabled=False):
                    units, key_lengths = self.retriever.project(neighbors, space.center)
                fresh = self.retriever.scores((units * queries[:, None]).sum(-1), lengths, key_lengths)
                top = fresh.masked_fill(~valid, IMPOSSIBLE)
                scores = scores.scatter(1, rows, top)

        head = self.head_logits(vectors, neighbors * valid[..., None])
        evidence = self._memory_evidence(tensors, space, to_classes, rows, valid)
        return Decision(
            rows=rows.masked_fill(~valid, -1),
            log_weights=top.log_softmax(1),
            neighbor_logits=_combined(memory, head, evidence),
            scores=scores,
            cosines=cosines,
            familiarity=(cosines.amax(1) + to_classes.amax(1)).detach() / 2,
            multi_label=memory.multi_label,
        )

    def head_logits(self, vectors: Tensor, neighbors: Tensor) -> Tensor:
        dtype = self.backbone.dtype
        # The retriever learns from small differences between the neighbors' votes, which half precision rounds away.
        with torch.autocast(vectors.device.type, enabled=False):
            return self.head(vectors.to(dtype), neighbors.to(dtype), self.backbone).float()

    def retrieval_term(self, tensors: MemoryTensors, decision: Decision, vectors: Tensor, labels: Tensor) -> Tensor:
        """The EM-L or R-L term, per input."""
        config = self.config
        log_r = decision.log_weights
        log_p = decision.gold_log_probabilities(labels)
        if config.objective == "em-l":
            return (em_loss if config.em_form == "paper" else textbook_em_loss)(log_r, log_p)
        if config.ranking_form == "listwise":
            scores = decision.scores
            visible = decision.scores > IMPOSSIBLE
            if config.listwise_reach == "retriever":
                with torch.autocast(vectors.device.type, enabled=False):
                    space = self.retriever.space_of(tensors)
                    queries, lengths = self.retriever.project(vectors.detach(), space.center)
                    scores = self.retriever.scores(queries @ space.units.T, lengths, space.lengths)
                scores = scores.masked_fill(~visible, IMPOSSIBLE)
            return listwise_loss(scores, relevance(labels, tensors.labels) * visible)
        loss = hinge_loss if config.ranking_form == "hinge" else pairwise_loss
        return loss(log_r, log_p, decision.rows >= 0, config.margin)

    def _top(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        count = 1 if self.config.objective == "none" else self.config.num_neighbors
        if self.config.objective == "static":
            # Lexical scores often tie, and `topk` breaks ties differently on each device.
            top, rows = scores.sort(dim=1, descending=True, stable=True)
            return top[:, :count], rows[:, :count]
        return scores.topk(min(count, scores.shape[1]), dim=1)

    def _head_alone(self, memory: Memory, vectors: Tensor) -> Decision:
        size = len(vectors)
        outputs = _outputs(memory)
        if not any(outputs):
            raise UsageError(
                "The memory is empty, and this model classifies from it. Train the model, or add examples."
            )
        head = self.head_logits(vectors, torch.zeros_like(vectors[:, None]))
        evidence = vectors.new_tensor([0.0 if group else IMPOSSIBLE for group in outputs]).expand(size, 1, -1)
        return Decision(
            rows=vectors.new_full((size, 1), -1, dtype=torch.long),
            log_weights=vectors.new_zeros(size, 1),
            neighbor_logits=_combined(memory, head, evidence),
            scores=vectors.new_zeros(size, len(memory)),
            cosines=vectors.new_zeros(size, len(memory)),
            familiarity=vectors.new_full((size,), math.nan),
            multi_label=memory.multi_label,
        )

    def _memory_evidence(
        self, tensors: MemoryTensors, space: KeySpace, to_classes: Tensor, rows: Tensor, valid: Tensor
    ) -> Tensor:
        """[batch, m, classes] what the memory's labels add to the logits."""
        config = self.config
        memory = tensors.memory
        if not config.reads_labels:
            return to_classes.new_zeros(*rows.shape, len(memory.classes))
        unlearned = torch.tensor([not group for group in _outputs(memory)], device=rows.device)
        evidence = (to_classes * (config.class_mean_weight or 0.0)).masked_fill(
            unlearned & (space.counts == 0), IMPOSSIBLE
        )
        if memory.multi_label:
            evidence = evidence + ((space.counts + 1) / (len(memory) + 2)).logit()
        bonus = config.label_bonus if config.use_memory_labels else 0.0
        return evidence[:, None] + bonus * tensors.label_rows(rows) * valid[..., None]

    def _static_scores(self, tensors: MemoryTensors, inputs: Inputs) -> Tensor:
        """Eq. 3. As logs, so that the softmax over the top m is each similarity's share of their sum."""
        config = self.config
        memory = tensors.memory

        def build_index() -> LexicalIndex:
            documents = self.segmenter.segments(memory.required_texts(config.static_metric), memory.text_pairs)
            return LexicalIndex(_tokens(documents), config.encoder_config.vocab_size, config.static_metric)

        if config.has_static_keys:
            similarity = normalize(inputs.static_keys, dim=1) @ normalize(tensors.static_keys, dim=1).T
        else:
            # By the examples, which stay the same while training changes their keys.
            index = self.retriever.lexical_index.get(memory.examples, build_index)
            similarity = index.scores(_tokens(inputs.segments())).to(self.device)
        return similarity.clamp(min=1e-6).log()


def _tokens(segments: list[Segment]) -> list[list[int]]:
    return [first + second for first, second in segments]


def _combined(memory: Memory, head: Tensor, evidence: Tensor) -> Tensor:
    return (combine_tags if memory.multi_label else combine)(head, evidence, _outputs(memory))


def _outputs(memory: Memory) -> list[list[int]]:
    return [list(label_class.outputs) for label_class in memory.classes]
