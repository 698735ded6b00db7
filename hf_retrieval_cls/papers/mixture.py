"""The papers' readout: from an input's vector to its neighbors, and the mixture of their votes (Eq. 1)."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, one_hot
from transformers import PreTrainedModel

from ..encoding.encoder import TorchEncoder
from ..encoding.tokens import Input, Segment, fingerprints_of
from ..inference.readouts import IMPOSSIBLE, Account, Block, Logits, Readout, Share, empty_memory
from ..memory.memory import Memory
from ..support import LastValue
from .objectives import Decision, em_loss, hinge_loss, listwise_loss, pairwise_loss, textbook_em_loss, torch_space
from .state import WeightCache

if TYPE_CHECKING:
    from ..model.configuration import RetrievalAugmentedConfig
    from ..model.network import RetrieverWeights

# BM25's usual constants.
_K1 = 1.5
_B = 0.75
Segments = Callable[[], list[Segment]]  # gives the inputs' tokens, which only a static retriever asks for


# The retrievers: how near an input is to the memory's examples and to its class means.


class MemoryTensors(NamedTuple):
    """One version of a memory, on a device."""

    keys: Tensor
    static_keys: Tensor
    targets: Tensor  # [n], or for tags [n, classes]
    name_keys: Tensor
    member_rows: Tensor  # with `member_classes`, every label that an example has
    member_classes: Tensor


class ProjectedKeys:
    """The memory as the retriever sees it under one state of its weights."""

    def __init__(self, config: "RetrievalAugmentedConfig", residual: Tensor | None, tensors: MemoryTensors) -> None:
        self._config = config
        self._residual = residual
        self.tensors = tensors
        # A softmax ignores what all keys have in common, and the sigmoid of a tag does not.
        needs_center = config.has_common_direction or config.multi_label
        self._center = tensors.keys.new_zeros(tensors.keys.shape[1])
        if needs_center and (config.similarity == "cosine" or config.scales_dot):
            self._center = tensors.keys.mean(0)
        self.units, self.lengths = self.project(tensors.keys)  # [n, width] and [n]
        names = torch.zeros_like(tensors.name_keys)
        is_named = tensors.name_keys.any(1, keepdim=True)
        if is_named.any():
            names = self.project(tensors.name_keys)[0] * is_named  # a class without a name's key keeps zeros
        self.sums = names.index_add(0, tensors.member_classes, self.units[tensors.member_rows])  # [classes, width]
        self.counts = torch.bincount(tensors.member_classes, minlength=len(names))
        self._mean_square = self.lengths.square().mean().clamp(min=1e-6)

    def project(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the directions and the lengths of vectors in the retriever's space."""
        vectors = vectors - self._center
        if self._residual is not None:
            vectors = vectors + linear(vectors, self._residual.float())
        return normalize(vectors, dim=-1, eps=1e-6), vectors.norm(dim=-1)

    def scores(self, cosines: Tensor, query_lengths: Tensor, key_lengths: Tensor) -> Tensor:
        """Return what the softmax of Eq. 4 takes: a cosine or a dot product, over a temperature."""
        config = self._config
        if config.similarity == "cosine":
            return cosines / config.retriever_temperature
        dots = cosines * query_lengths[:, None] * key_lengths
        # Encoders differ too much in their vectors' lengths for a fixed factor, such as the root of the width.
        return dots / (self._mean_square * config.retriever_temperature) if config.scales_dot else dots

    def label_rows(self, rows: Tensor) -> Tensor:
        """Mark, in [..., classes], the labels of these rows."""
        targets = self.tensors.targets[rows]
        return targets if self._config.multi_label else one_hot(targets, len(self.counts)).bool()

    def class_cosines(self, queries: Tensor, hidden: Tensor | None) -> Tensor:
        """Return [batch, classes] cosines to the class means, less each input's hidden rows. An empty class gets 0."""
        cosines = queries @ normalize(self.sums, dim=-1, eps=1e-6).T
        if hidden is None:
            return cosines
        texts, rows = hidden.nonzero().T
        pairs, labels = self.label_rows(rows).nonzero().T
        classes = len(self.counts)
        # A cell is one input and one class that it has hidden rows of.
        cells, cell_of, removed = (texts[pairs] * classes + labels).unique(return_inverse=True, return_counts=True)
        text = cells // classes
        label = cells % classes
        remaining = self.sums[label].index_add(0, cell_of, self.units[rows[pairs]], alpha=-1)
        remaining = remaining * (self.counts[label] > removed)[:, None]
        return cosines.index_put((text, label), (queries[text] * normalize(remaining, dim=-1, eps=1e-6)).sum(-1))


class Retriever(NamedTuple):
    """What is derived from a memory, cached in the `RetrieverWeights` of a model."""

    config: "RetrievalAugmentedConfig"
    weights: "RetrieverWeights"
    device: torch.device

    def tensors(self, memory: Memory) -> MemoryTensors:
        def build() -> MemoryTensors:
            keys = np.ascontiguousarray(memory.kernel.views.part(memory.rows.keys))
            arrays = [keys, memory.rows.arrays["static_keys"], memory.targets, memory.name_keys, *memory.memberships]
            # Or training could not use what a prediction has cached.
            with torch.inference_mode(False):
                return MemoryTensors(*(torch.from_numpy(array).to(self.device) for array in arrays))

        return self.weights.caches.setdefault("tensors", LastValue()).get(memory, build, self.device)

    def projected(self, memory: Memory) -> ProjectedKeys:
        tensors = self.tensors(memory)
        cache = cast(WeightCache, self.weights.caches.setdefault("projected", WeightCache()))
        return cache.get_for(self.weights, tensors, lambda: ProjectedKeys(self.config, self.weights.residual, tensors))


class LexicalIndex:
    """TF-IDF or BM25 over token ids, for the static retriever."""

    def __init__(self, documents: Sequence[Sequence[int]], vocabulary: int, metric: str) -> None:
        entries = [(row, *item) for row, tokens in enumerate(documents) for item in Counter(tokens).items()]
        rows, tokens, counts = torch.tensor(entries, dtype=torch.long).reshape(-1, 3).T
        size = len(documents)
        frequency = torch.bincount(tokens, minlength=vocabulary).float()
        self.idf: Tensor | None = None
        if metric == "tf-idf":
            # Smoothed idf; tokens that no document has are left out of the query.
            self.idf = (torch.log((1 + size) / (1 + frequency)) + 1) * (frequency > 0)
            weights = counts * self.idf[tokens]
            weights = weights / torch.zeros(size).index_add(0, rows, weights.square()).sqrt()[rows]
        else:
            # The 1 inside the log keeps the idf of very common tokens positive.
            idf = torch.log1p((size - frequency + 0.5) / (frequency + 0.5))
            lengths = torch.tensor([len(document) for document in documents], dtype=torch.float32)
            weights = idf[tokens] * counts * (_K1 + 1) / (counts + _K1 * (1 - _B + _B * lengths[rows] / lengths.mean()))
        self.matrix = torch.sparse_coo_tensor(
            torch.stack([rows, tokens]), weights.float(), (size, vocabulary), check_invariants=True
        ).coalesce()

    def scores(self, queries: Sequence[list[int]]) -> Tensor:
        """Return [batch, documents] scores, which are never negative."""
        counts = torch.zeros(len(queries), self.matrix.shape[1])
        for row, tokens in zip(counts, queries, strict=True):
            row.index_add_(0, torch.tensor(tokens, dtype=torch.long), torch.ones(len(tokens)))
        if self.idf is not None:
            counts = normalize(counts * self.idf, dim=1)
        return torch.sparse.mm(self.matrix, counts.T).T


# The readout, which retrieves with those and lets the neighbors vote.


@dataclass(frozen=True)
class Outcome(Account):
    """A decision, with what the retriever saw on the way. That leaves the device only if an explanation asks for it."""

    memory: Memory
    decision: Decision
    scores: Tensor  # [batch, n] the retriever's scores
    cosines: Tensor  # [batch, n]
    familiarity: Tensor  # [batch]

    @cached_property
    def similarities(self) -> np.ndarray:  # type: ignore[override]
        return self.cosines.cpu().numpy()

    @cached_property
    def closeness(self) -> np.ndarray:  # type: ignore[override]
        return self.scores.cpu().numpy()

    def shares(self, text: int, label: int, score: float) -> dict[int, Share]:
        weights = np.exp(self.decision.log_weights[text].cpu().numpy())
        votes = self.memory.probabilities(self.decision.votes[text].cpu().numpy())[:, label]
        retrieved = zip(self.decision.rows[text].tolist(), weights.tolist(), votes.tolist(), strict=True)
        return {row: Share(weight, vote, weight * vote) for row, weight, vote in retrieved if row >= 0}


@dataclass(frozen=True, kw_only=True)
class Mixture(Readout):
    encoder: TorchEncoder  # for its config, its masked-word head and its tokens
    retriever: Retriever
    head: nn.Module

    needs_weights = True

    @classmethod
    def of(cls, encoder: TorchEncoder, retriever_weights: "RetrieverWeights", head: nn.Module) -> Self:
        retriever = Retriever(encoder.config, retriever_weights, encoder.device)
        return cls(encoder.config.num_neighbors, encoder=encoder, retriever=retriever, head=head)

    @property
    def config(self) -> "RetrievalAugmentedConfig":
        return self.encoder.config

    @property
    def reads_labels(self) -> bool:
        return self.config.reads_labels

    def logits(self, memory: Memory, block: Block) -> Logits:
        outcome = self.decide_on_block(memory, block)
        log_weights = outcome.decision.log_weights.cpu().numpy()
        votes = outcome.decision.votes.cpu().numpy()
        return Logits(log_weights, votes, outcome.familiarity.cpu().numpy(), outcome)

    def decide_on_block(self, memory: Memory, block: Block) -> Outcome:
        texts = block.encoded
        hidden = None if block.hidden is None else self._tensor(block.hidden)
        segments = partial(self.encoder.segmenter.segments, texts.texts, texts.text_pairs)
        with self.encoder.evaluating():
            vectors = self._tensor(memory.kernel.views.part(texts.keys))
            return self._decide(memory, vectors, self._tensor(texts.arrays["static_keys"]), segments, hidden)

    def decide_on_tokens(self, memory: Memory, inputs: list[Input]) -> tuple[Tensor, Decision]:
        vectors = self.encoder.vectors(inputs, memory, leave_out=False)
        segments = [found.whole for found in inputs]
        return vectors, self._decide(memory, vectors, self.encoder.static_keys(segments), lambda: segments).decision

    def decide_in_training(
        self, memory: Memory, vectors: Tensor, inputs: list[Input], own_rows: Tensor | None
    ) -> Decision:
        """Decide as if the memory had neither an input's own row nor a copy of its text, nor any check."""
        segments = [found.whole for found in inputs]
        is_checked = np.isin(memory.rows.fingerprints, memory.rows.fingerprints[memory.sources == "check"])
        hidden = self._tensor(memory.copies_of(fingerprints_of(inputs)) | is_checked)
        if own_rows is not None:
            hidden |= own_rows[:, None].to(hidden.device) == torch.arange(len(memory), device=hidden.device)
        static_keys = self.encoder.static_keys(segments)
        return self._decide(memory, vectors, static_keys, lambda: segments, hidden, training=True).decision

    def decide_at_random(
        self, memory: Memory, vectors: Tensor, log_weights: Tensor, generator: torch.Generator
    ) -> Decision:
        """Put a random example in the place of each neighbor, to show how much the retrieved ones decide."""
        rows = torch.randint(len(memory), log_weights.shape, generator=generator).to(vectors.device)
        with _full_precision(vectors):
            keys = self.retriever.projected(memory)
            to_classes = keys.class_cosines(keys.project(vectors)[0], None)
        return Decision(
            rows, log_weights, self._votes(memory, keys, to_classes, vectors, keys.tensors.keys[rows], rows)
        )

    def head_logits(self, vectors: Tensor, neighbors: Tensor) -> Tensor:
        """Return [batch, m, outputs] logits. The prototype head has no outputs, and leaves all to the memory."""
        if self.config.head == "prototype":
            return neighbors[..., :0].float()
        backbone = self.encoder.backbone
        # A zero vector stands for no neighbor, and leaves the input whole.
        share = self.config.neighbor_share * neighbors.any(-1, keepdim=True)
        inputs = vectors[:, None] + share * (neighbors - vectors[:, None])
        # The retriever learns from small differences between the neighbors' votes, which half precision rounds away.
        with _full_precision(vectors):
            return self.head(inputs.to(backbone.dtype), neighbors.to(backbone.dtype), backbone).float()

    def _decide(
        self,
        memory: Memory,
        vectors: Tensor,
        static_keys: Tensor,
        segments: Segments,
        hidden: Tensor | None = None,
        training: bool = False,
    ) -> Outcome:
        """Retrieve and vote. A row of -1 stands for no neighbor."""
        config = self.config
        if not len(memory) or (config.objective == "none" and not config.reads_labels):
            return self._head_alone(memory, vectors)

        # Cosines are divided by a small temperature, which would magnify half-precision error.
        with _full_precision(vectors):
            keys = self.retriever.projected(memory)
            queries, lengths = keys.project(vectors)
            cosines = queries @ keys.units.T
            if config.objective == "static":
                scores = self._static_scores(memory, static_keys, segments)
            else:
                scores = keys.scores(cosines, lengths, keys.lengths)
            if hidden is not None:
                scores = scores.masked_fill(hidden, IMPOSSIBLE)
                cosines = cosines.masked_fill(hidden, -1)
            to_classes = keys.class_cosines(queries, hidden)

        rows = self._retrieve(scores.detach(), training)
        top = scores.gather(1, rows)
        valid = (top > IMPOSSIBLE) & (config.objective != "none")
        # Encoded again, the neighbors pass the gradient on to the encoder.
        reencode = training and config.reencode_neighbors and config.objective != "none"
        neighbors = self._encode_rows(memory, rows) if reencode else keys.tensors.keys[rows]
        if reencode and config.objective != "static":
            with _full_precision(vectors):
                units, key_lengths = keys.project(neighbors)
            fresh = keys.scores((units * queries[:, None]).sum(-1), lengths, key_lengths)
            top = fresh.masked_fill(~valid, IMPOSSIBLE)
            scores = scores.scatter(1, rows, top)

        rows = rows.masked_fill(~valid, -1)
        decision = Decision(rows, top.log_softmax(1), self._votes(memory, keys, to_classes, vectors, neighbors, rows))
        if config.has_term:
            decision = replace(decision, term=partial(self._retrieval_term, memory, vectors, decision, scores))
        familiarity = (cosines.amax(1) + to_classes.amax(1)).detach() / 2
        return Outcome(memory, decision, scores, cosines, familiarity)

    def _votes(
        self, memory: Memory, keys: ProjectedKeys, to_classes: Tensor, vectors: Tensor, neighbors: Tensor, rows: Tensor
    ) -> Tensor:
        """Return the [batch, m, classes] logits of P(y | x, z_j), from the head and from the memory's labels."""
        config = self.config
        valid = rows[..., None] >= 0
        head = self.head_logits(vectors, neighbors * valid)
        outputs = [list(label_class.outputs) for label_class in memory.classes]
        if not config.reads_labels:
            return _combined(memory, head, to_classes.new_zeros(*rows.shape, len(outputs)), outputs)

        for index, label_class in enumerate(memory.classes):
            if label_class.was_emptied and not memory.class_sizes[label_class.name]:
                outputs[index] = []
        unlearned = torch.tensor([not group for group in outputs], device=rows.device)
        by_class = to_classes * (config.class_mean_weight or 0.0)
        by_class = by_class.masked_fill(unlearned & (keys.counts == 0), IMPOSSIBLE)
        if memory.multi_label:  # each tag starts from the odds of its share of the examples
            by_class = by_class + ((keys.counts + 1) / (len(memory) + 2)).logit()
        bonus = config.label_bonus if config.use_memory_labels else 0.0
        return _combined(memory, head, by_class[:, None] + bonus * keys.label_rows(rows) * valid, outputs)

    def _head_alone(self, memory: Memory, vectors: Tensor) -> Outcome:
        size = len(vectors)
        outputs = [list(label_class.outputs) for label_class in memory.classes]
        if not any(outputs):
            raise empty_memory()
        head = self.head_logits(vectors, torch.zeros_like(vectors[:, None]))
        memory_logits = vectors.new_tensor([0.0 if group else IMPOSSIBLE for group in outputs]).expand(size, 1, -1)
        no_rows = vectors.new_full((size, 1), -1, dtype=torch.long)
        decision = Decision(no_rows, vectors.new_zeros(size, 1), _combined(memory, head, memory_logits, outputs))
        no_scores = vectors.new_zeros(size, len(memory))
        return Outcome(memory, decision, no_scores, no_scores, vectors.new_full((size,), math.nan))

    def _retrieval_term(
        self, memory: Memory, vectors: Tensor, decision: Decision, scores: Tensor, labels: Tensor
    ) -> Tensor:
        """Compute each input's EM-L or R-L term."""
        config = self.config
        log_p = torch_space(memory.multi_label).gold_log_probabilities(decision.votes, labels)
        if config.objective == "em-l":
            return (em_loss if config.em_form == "paper" else textbook_em_loss)(decision.log_weights, log_p)
        is_listwise = config.ranking_form == "listwise"
        visible = scores > IMPOSSIBLE
        # Where only the neighbors' vectors vote, a term that reorders them in the encoder undoes the classifier.
        if config.has_unlabelled_neighbors or (is_listwise and config.listwise_reach == "retriever"):
            with _full_precision(vectors):
                keys = self.retriever.projected(memory)
                queries, lengths = keys.project(vectors.detach())
                scores = keys.scores(queries @ keys.units.T, lengths, keys.lengths)
            scores = scores.masked_fill(~visible, IMPOSSIBLE)
        if is_listwise:
            relevance = torch_space(memory.multi_label).relevance(labels, self.retriever.tensors(memory).targets)
            return listwise_loss(scores, relevance * visible)
        valid = decision.rows >= 0
        top = scores.gather(1, decision.rows.clamp(min=0)).masked_fill(~valid, IMPOSSIBLE)
        loss = hinge_loss if config.ranking_form == "hinge" else pairwise_loss
        return loss(top.log_softmax(1), log_p, valid, config.margin)

    def _retrieve(self, scores: Tensor, training: bool) -> Tensor:
        """Return the rows of the top m examples. EM-L trains on a sample by P(z | x) instead (Section 3.3)."""
        objective = self.config.objective
        count = 1 if objective == "none" else self.config.num_neighbors
        if objective == "static":
            # Lexical scores often tie, and `topk` breaks ties differently on each device.
            return scores.argsort(dim=1, descending=True, stable=True)[:, :count]
        if objective == "em-l" and training:
            # The top m after Gumbel noise are a sample without replacement.
            scores = scores - torch.empty_like(scores).exponential_().log()
        return scores.topk(min(count, scores.shape[1]), dim=1).indices

    def _static_scores(self, memory: Memory, static_keys: Tensor, segments: Segments) -> Tensor:
        """Compute Eq. 3 in logs, so that the softmax over the top m is each similarity's share of their sum."""
        config = self.config

        def build_index() -> LexicalIndex:
            documents = self.encoder.segmenter.segments(memory.required_texts(config.static_metric), memory.text_pairs)
            return LexicalIndex(_tokens(documents), config.encoder_config.vocab_size, config.static_metric)

        if config.has_static_keys:
            similarity = normalize(static_keys, dim=1) @ normalize(self.retriever.tensors(memory).static_keys, dim=1).T
        else:
            # It goes by the examples, which stay the same while training changes their keys.
            index = self.retriever.weights.caches.setdefault("lexical", LastValue()).get(memory.examples, build_index)
            similarity = index.scores(_tokens(segments())).to(self.encoder.device)
        return similarity.clamp(min=1e-6).log()

    def _encode_rows(self, memory: Memory, rows: Tensor) -> Tensor:
        texts = memory.required_texts("reencode_neighbors")
        distinct, place = rows.unique(return_inverse=True)
        chosen = distinct.tolist()
        for row in chosen:
            if (chunks := memory.rows.chunks[row]) and chunks.is_mail:  # as in training, a mail is its heaviest part
                texts[row] = str(memory.passage(row))
        pairs = [memory.examples[row].text_pair for row in chosen]
        inputs = self.encoder.segmenter.read([texts[row] for row in chosen], pairs)
        return self.encoder.vectors(inputs, memory, leave_out=True)[place]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.encoder.device)


def mixture_of(model: PreTrainedModel) -> Mixture:
    """Return a model's mixture, whatever readout it answers with."""
    return Mixture.of(model._parts.encoder, model.retriever, model.label_head)


def _full_precision(like: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(like.device.type, enabled=False)


def _tokens(segments: list[Segment]) -> list[list[int]]:
    return [first + second for first, second in segments]


def _combined(memory: Memory, head: Tensor, memory_logits: Tensor, outputs: list[list[int]]) -> Tensor:
    return torch_space(memory.multi_label).combine(head, memory_logits, outputs) if any(outputs) else memory_logits
