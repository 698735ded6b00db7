"""From a readout's evidence to the neighbors of one prediction."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..memory.memory import Memory
from .prediction import Neighbor, Prediction
from .readout import Evidence

_RUNNER_UP_NEIGHBORS = 3
_UNLISTED = {"example": "examples", "description": "descriptions", "name": "descriptions", "unlabelled": "unlabelled"}
# A text of more words loses several neighbors at a time, and one of very many is looked at only so far.
MOST_TRIALS = 64
MOST_WORDS = 256
# Thai, kana and Han are written without spaces, so each character stands for a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]{{1,100}}")


class _Part(NamedTuple):
    weight: float = 0.0
    score: float | None = None
    contribution: float = 0.0


@dataclass(frozen=True)
class Explainer:
    memory: Memory
    evidence: Evidence
    index: int  # the text's place in the evidence
    correction: int | None  # the row that decided outright

    def explained(self, prediction: Prediction, best: int, second: int, given: list[int]) -> Prediction:
        if not self._weights and self.correction is None:
            return prediction
        labels = self.memory.labels
        scores = list(prediction.scores.values())
        parts = self._parts(best, prediction.score)
        rivals = self._contributions(second)
        unlisted = dict.fromkeys(_UNLISTED.values(), 0.0)
        if self.correction is None:
            for row, contribution in self._contributions(best).items():
                if row not in parts:
                    unlisted[_UNLISTED[self.memory.examples[row].kind]] += contribution
        voters = {} if self.evidence.votes is None else parts
        runners_up = {
            row: voters.get(row, _Part(contribution=rivals.get(row, 0.0)))
            for row in self._strongest(second, _RUNNER_UP_NEIGHBORS)
        }
        tags = given if self.memory.multi_label else []
        return replace(
            prediction,
            neighbors=self._neighbors(parts, best),
            runner_up_neighbors=self._neighbors(runners_up, second),
            tag_neighbors={labels[tag]: self._neighbors(self._parts(tag, scores[tag]), tag) for tag in tags},
            class_score=sum(part.contribution for part in parts.values()) + sum(unlisted.values()),
            unlisted=unlisted,
        )

    @cached_property
    def _weights(self) -> dict[int, float]:
        rows = self.evidence.rows[self.index].tolist()
        weights = self.evidence.weights[self.index].tolist()
        return {row: weight for row, weight in zip(rows, weights, strict=True) if row >= 0}

    def _contributions(self, label: int) -> dict[int, float]:
        """Under the kernel, the exact part of each retrieved example that has this label."""
        if self.evidence.scales is None:
            return {}
        name = self.memory.classes[label].name
        scale = float(self.evidence.scales[self.index, label])
        return {
            row: weight * scale for row, weight in self._weights.items() if name in self.memory.examples[row].labels
        }

    def _strongest(self, label: int, count: int) -> list[int]:
        """Of a class's examples, or else of its descriptions: by their part in its score, then by closeness."""
        kinds = {row: self.memory.examples[row].kind for row in self.memory.members[label].tolist()}
        rows = [row for row in kinds if kinds[row] == "example"] or [row for row in kinds if kinds[row] != "unlabelled"]
        parts = self._contributions(label)
        closeness = self.evidence.closeness[self.index]
        return sorted(rows, key=lambda row: (row not in parts, -parts.get(row, closeness[row])))[:count]

    def _parts(self, label: int, score: float) -> dict[int, _Part]:
        """Their weights sum to 1, so that the score is the sum of `weight * score` under either readout."""
        if self.correction is not None:
            return {self.correction: _Part(1.0, score, score)}
        if self.evidence.votes is not None:
            votes = self.evidence.votes[self.index, self.evidence.rows[self.index] >= 0, label].tolist()
            return {
                row: _Part(weight, vote, weight * vote)
                for (row, weight), vote in zip(self._weights.items(), votes, strict=True)
            }
        ranked = self._strongest(label, self.evidence.listed)
        contributions = self._contributions(label)
        parts = {row: contributions[row] for row in ranked if row in contributions} or dict.fromkeys(ranked[:1], 0.0)
        support = sum(max(part, 0.0) for part in parts.values())
        return {
            row: _Part(max(part, 0.0) / support if support else 1 / len(parts), score, part)
            for row, part in parts.items()
        }

    def _neighbors(self, parts: dict[int, _Part], label: int) -> list[Neighbor]:
        neighbors = []
        name = self.memory.classes[label].name
        for row, part in parts.items():
            example = self.memory.examples[row]
            chunks = self.memory.rows.chunks[row]
            neighbors.append(
                Neighbor(
                    id=example.id,
                    text=example.text,
                    label=name if name in example.labels else next(iter(example.labels), None),
                    similarity=float(self.evidence.similarities[self.index, row]),
                    text_pair=example.text_pair,
                    kind="example" if example.kind == "example" else "description",
                    labels=list(example.labels),
                    passage=chunks.passage(example.text) if chunks and example.text else None,
                    weight=part.weight,
                    score=part.score,
                    contribution=part.contribution,
                )
            )
        return neighbors


def word_effects(text: str, scores_of: Callable[[list[str]], np.ndarray]) -> list[tuple[str, float]]:
    words = [match.span() for match, _ in zip(_WORD.finditer(text), range(MOST_WORDS), strict=False)]
    if not words:
        return []
    text = text[: words[-1][1]]
    trials = min(len(words), MOST_TRIALS)
    groups = pairwise(len(words) * trial // trials for trial in range(trials + 1))
    spans = [(words[first][0], words[after - 1][1]) for first, after in groups]
    whole, *others = scores_of(
        [text, *((text[:start] + text[end:].lstrip(" ")).strip() for start, end in spans)]
    ).tolist()
    return [(text[start:end], whole - score) for (start, end), score in zip(spans, others, strict=True)]
