"""Explaining one prediction: the examples behind it, and the words that mattered."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from ..memory.memory import Memory
from ..tokens.layout import UNSPACED
from .prediction import Neighbor, Prediction
from .readout import Account, Share

_RUNNER_UP_NEIGHBORS = 3
_UNLISTED = {"example": "examples", "description": "descriptions", "name": "descriptions", "unlabelled": "unlabelled"}
# A text of more words loses several neighbors at a time, and one of very many is looked at only so far.
MOST_TRIALS = 64
MOST_WORDS = 256
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]{{1,100}}")


@dataclass(frozen=True)
class Explainer:
    memory: Memory
    account: Account
    text: int  # its place in the account
    correction: int | None  # the row that decided outright

    def explain(self, prediction: Prediction) -> Prediction:
        labels = self.memory.labels
        best = labels.index(prediction.best_label)
        second = labels.index(prediction.runner_up)
        shares = self._shares(best, prediction.score)
        if not shares:
            return prediction
        unlisted = self._unlisted(best, shares)
        tags = {tag: labels.index(tag) for tag in self.memory.space.tags_among(prediction.labels)}
        return replace(
            prediction,
            neighbors=self._neighbors(shares, best),
            runner_up_neighbors=self._neighbors(self._rivals(second, shares), second),
            tag_neighbors={
                tag: self._neighbors(self._shares(label, prediction.scores[tag]), label) for tag, label in tags.items()
            },
            class_score=sum(share.contribution for share in shares.values()) + sum(unlisted.values()),
            unlisted=unlisted,
        )

    def _shares(self, label: int, score: float) -> dict[int, Share]:
        if self.correction is not None:
            return {self.correction: Share(1.0, score, score)}
        return self.account.shares(self.text, label, score)

    def _unlisted(self, label: int, listed: Collection[int]) -> dict[str, float]:
        """Add up, by kind, the contributions of the rows that the explanation does not list."""
        unlisted = dict.fromkeys(_UNLISTED.values(), 0.0)
        if self.correction is None:
            for row, contribution in self.account.contributions(self.text, label).items():
                if row not in listed:
                    unlisted[_UNLISTED[self.memory.examples[row].kind]] += contribution
        return unlisted

    def _rivals(self, label: int, listed: Mapping[int, Share]) -> dict[int, Share]:
        """Return the runner-up's strongest rows, each with its term in that class, or else with its listed share."""
        terms = self.account.contributions(self.text, label)
        rows = self.account.strongest(self.memory, self.text, label, _RUNNER_UP_NEIGHBORS)
        return {row: Share(contribution=terms[row]) if row in terms else listed.get(row, Share()) for row in rows}

    def _neighbors(self, shares: dict[int, Share], label: int) -> list[Neighbor]:
        neighbors = []
        name = self.memory.classes[label].name
        for row, share in shares.items():
            example = self.memory.examples[row]
            neighbors.append(
                Neighbor(
                    id=example.id,
                    text=example.text,
                    label=name if name in example.labels else next(iter(example.labels), None),
                    similarity=float(self.account.similarities[self.text, row]),
                    text_pair=example.text_pair,
                    kind="example" if example.kind == "example" else "description",
                    labels=list(example.labels),
                    passage=self.memory.passage(row),
                    source=example.source,
                    weight=share.weight,
                    score=share.score,
                    contribution=share.contribution,
                )
            )
        return neighbors


def word_effects(text: str, scores_of: Callable[[list[str]], list[float]]) -> list[tuple[str, float]]:
    """Return each word with the fall in the score when it is left out."""
    words = [match.span() for match in islice(_WORD.finditer(text), MOST_WORDS)]
    if not words:
        return []
    text = text[: words[-1][1]]
    trials = min(len(words), MOST_TRIALS)
    groups = pairwise(len(words) * trial // trials for trial in range(trials + 1))
    spans = [(words[first][0], words[after - 1][1]) for first, after in groups]
    shortened = [(text[:start] + text[end:].lstrip(" ")).strip() for start, end in spans]
    whole, *others = scores_of([text, *shortened])
    return [(text[start:end], whole - score) for (start, end), score in zip(spans, others, strict=True)]
