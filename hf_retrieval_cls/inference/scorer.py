"""The way from keys to predictions: the readout, the calibration, corrections and the threshold."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..memory.chunk_weights import pool_chunks
from ..memory.inputs import text_digest
from ..memory.labels import Label
from ..memory.levels import one_per_group
from ..memory.memory import Memory
from ..memory.rows import Encoded, passage_of
from .explanation import Explainer
from .lookalikes import lookalikes
from .prediction import Prediction
from .readout import Block, Logits, Readout

# What a corrected text leaves to each other class. It is above zero, so that its logarithm is finite.
DOUBT = 1e-9
# Texts are searched in blocks of at most so many rows and cells, which bounds memory use.
_BLOCK_ROWS = 64
_BLOCK_CELLS = 1 << 23


class Answers(NamedTuple):
    """What a model says of some texts, before any correction."""

    probabilities: np.ndarray  # [texts, classes]
    given: np.ndarray  # [texts, classes] the labels that each text gets
    unfamiliar: np.ndarray  # [texts]


class Scorer:
    """A readout over one version of a memory, which no later edit reaches."""

    def __init__(self, readout: Readout, memory: Memory) -> None:
        self.readout = readout
        self.memory = memory.for_scoring()

    def blocks(self, encoded: Encoded, *, leave_out: bool = False) -> Iterator[Block]:
        """Ready texts for the readout. With `leave_out`, each is scored as if the memory had no copy of it."""
        size = max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // max(1, len(self.memory))))
        for start in range(0, len(encoded), size):
            texts = encoded.take(range(start, min(start + size, len(encoded))))
            hidden = self.memory.copies_of(texts.fingerprints) if leave_out else None
            yield Block(pool_chunks(self.memory, texts, leave_out=leave_out), hidden)

    def logits(self, encoded: Encoded, *, leave_out: bool = False) -> Iterator[tuple[Encoded, Logits]]:
        for block in self.blocks(encoded, leave_out=leave_out):
            yield block.encoded, self.readout.logits(self.memory, block)

    def answers(self, encoded: Encoded, *, leave_out: bool = False) -> Iterator[Answers]:
        for texts, logits in self.logits(encoded, leave_out=leave_out):
            yield self._answers(texts, logits, None)

    def predictions(
        self, encoded: Encoded, *, explain: bool = False, at_least_one: bool | None = None
    ) -> list[Prediction]:
        predictions = []
        for texts, logits in self.logits(encoded):
            answers = self._answers(texts, logits, at_least_one)
            for index in range(len(texts)):
                correction = self._correction(texts, index)
                prediction = self._prediction(texts, index, answers, float(logits.familiarity[index]), correction)
                if explain and logits.account is not None:
                    prediction = Explainer(self.memory, logits.account, index, correction).explain(prediction)
                predictions.append(prediction)
        return predictions

    def _answers(self, texts: Encoded, logits: Logits, at_least_one: bool | None) -> Answers:
        memory = self.memory
        probabilities = logits.probabilities(memory).astype(np.float64)
        given = labels_given(memory, probabilities, at_least_one)
        unfamiliar = np.array([coverage.unknown_share > 0.5 for coverage in texts.coverage])
        if memory.calibration.familiarity_threshold is not None:
            unfamiliar |= logits.familiarity.astype(np.float64) < memory.calibration.familiarity_threshold
        if logits.account is not None and logits.account.similarities.size:
            unfamiliar |= lookalikes(memory, texts, logits.account.similarities)
        if memory.abstains_on_unfamiliar:
            given[unfamiliar] = False
        return Answers(probabilities, given, unfamiliar)

    def _correction(self, texts: Encoded, index: int) -> int | None:
        """Find the row of this very text's latest correction."""
        if not (self.memory.corrections and self.readout.reads_labels):
            return None
        row = self.memory.corrected_rows.get(text_digest(texts.texts[index], texts.text_pairs[index]))
        if row is None and texts.coverage[index].complete:
            return self.memory.corrected_rows.get(int(texts.fingerprints[index]))
        return row

    def _prediction(
        self, texts: Encoded, index: int, answers: Answers, familiarity: float, correction: int | None
    ) -> Prediction:
        labels = self.memory.labels
        text = texts.texts[index]
        read = texts.coverage[index].read
        probabilities = answers.probabilities[index]
        is_given = answers.given[index]
        order = np.argsort(-probabilities, kind="stable")
        if correction is not None:
            is_given = np.array([label in self.memory.examples[correction].labels for label in labels])
            probabilities = np.where(is_given, 1.0, DOUBT)
            order = order[np.argsort(~is_given[order], kind="stable")]
        is_none = self.memory.is_none[order[0]]
        given = [labels[position] for position in order[is_given[order]]] if text and not is_none else []
        unfamiliar = correction is None and bool(answers.unfamiliar[index])
        reason = None if given else self._abstain_reason(text, is_none, unfamiliar)
        parents = self.memory.parents
        parent_scores = parents.scores(probabilities)
        return Prediction(
            label=given[0] if given else None,
            labels=given,
            score=float(probabilities[order[0]]),
            scores=dict(zip(labels, probabilities.tolist(), strict=True)),
            best_label=labels[order[0]],
            runner_up=labels[order[1]],
            familiarity=None if math.isnan(familiarity) else familiarity,
            unfamiliar=unfamiliar,
            truncated=texts.coverage[index].truncated,
            blank=not text,
            read=read,
            passage=passage_of(text, read, texts.chunks[index]),
            abstain_reason=reason,
            parent=self._parent(labels[order[0]], reason, parent_scores) if parents.names else None,
            parent_scores=dict(zip(parents.names, parent_scores.tolist(), strict=True)),
        )

    def _parent(self, best: Label, abstain_reason: str | None, parent_scores: np.ndarray) -> str | None:
        memory = self.memory
        if abstain_reason == "under the threshold":
            return memory.parents.lowest_sure(parent_scores, memory.least_parent_score)
        above = [] if abstain_reason else memory.parents.above[memory.labels.index(best)]
        return memory.parents.names[above[-1]] if above else None

    def _abstain_reason(self, text: str, is_none: bool, unfamiliar: bool) -> str:
        if not text:
            return "blank"
        if is_none:
            return "none of these"
        return "unfamiliar" if unfamiliar and self.memory.abstains_on_unfamiliar else "under the threshold"


def labels_given(memory: Memory, probabilities: np.ndarray, at_least_one: bool | None = None) -> np.ndarray:
    """Mark, in [texts, classes], the labels that these probabilities earn under the memory's thresholds."""
    if at_least_one is None:
        at_least_one = memory.gives_at_least_one
    given = memory.space.given(probabilities, memory.least_score, at_least_one)
    given = one_per_group(given, probabilities, memory.groups, is_forced=not memory.has_threshold)
    return given & (probabilities >= memory.class_thresholds)
