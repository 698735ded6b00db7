"""How much of some texts a model routes, and whether its checks can speak for them. Neither needs a label.

The summary of `predict`, the server's status, its metrics and its page all take this from `Traffic.standing`.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypedDict

import numpy as np

from ..encoding.tokens import Segmenter
from ..inference.prediction import Prediction
from ..inference.scorer import Scorer
from ..memory.edits import pool_chunks
from ..memory.inputs import text_digest
from ..memory.rows import Coverage, Encoded, Example
from ..support import muted, quote_value
from .drift import FALSE_ALARMS, LEAST_CHECKS, Moments, p_value_of_means, p_values
from .estimate import counted_checks

Encode = Callable[[list[str], list[str | None]], Encoded]
_MOST_NAMED = 3
# So many checks stand for the topics. More would cost time, and show differences that are too small to matter.
_TOPIC_CHECKS = 50
# Abstentions, unfamiliar texts, the classes and the topics each get an equal part of the false alarms.
_LEVEL = FALSE_ALARMS / 4


class Difference(TypedDict):
    """What differs between the texts and the checks by more than chance, with its share of each. Topics have none."""

    kind: Literal["abstained", "unfamiliar", "label", "topics"]
    label: str | None
    texts: float | None
    checks: float | None


class Standing(TypedDict):
    texts: int
    routed: float  # the share that gets a label
    is_withdrawn: bool  # the checks are not of these texts, so they promise nothing here
    differences: list[Difference]


class Traffic:
    """Adds up the topics of some texts, and a model's answers in columns: abstained, unfamiliar, and each class."""

    def __init__(self, scorer: Scorer, segmenter: Segmenter) -> None:
        memory = scorer.memory
        self._scorer = scorer
        self._segmenter = segmenter
        self._texts = 0
        self._routed = 0
        self._columns = {label: column for column, label in enumerate(memory.labels, 2)}
        self._hits = np.zeros(2 + len(memory.classes), int)
        examples = memory.examples if memory.is_measured_on_checks else ()
        self._row_of = {example.digest: row for row, example in enumerate(examples) if example.digest}
        self._known: Counter[int] = Counter()  # how often the text of each of the memory's rows has come
        self._topics = Moments(memory.kernel.topics(memory.rows.keys[:0]).shape[1])

    def add(self, encoded: Encoded, predictions: Sequence[Prediction]) -> None:
        answered = [found for found in predictions if not found.blank]
        self._texts += len(answered)
        self._routed += sum(not found.abstained for found in answered)
        if not self._scorer.memory.is_measured_on_checks:
            return
        self._topics.add(self._topics_of(encoded)[[not found.blank for found in predictions]])
        for digest, found in zip(map(text_digest, encoded.texts, encoded.text_pairs), predictions, strict=True):
            if digest in self._row_of:
                self._known[self._row_of[digest]] += 1
            elif not found.blank:
                self._hits[0] += found.abstained
                self._hits[1] += found.unfamiliar
                for label in found.labels:
                    self._hits[self._columns[label]] += 1

    def standing(self, encode: Encode) -> Standing | None:
        """Return None where there was no text. `encode` is what has encoded the texts."""
        if not self._texts:
            return None
        differences = self._differences(encode) if self._scorer.memory.is_measured_on_checks else []
        routed = self._routed / self._texts
        return {"texts": self._texts, "routed": routed, "is_withdrawn": bool(differences), "differences": differences}

    def _differences(self, encode: Encode) -> list[Difference]:
        memory = self._scorer.memory
        with muted():  # measuring has given the warnings
            checks = counted_checks(memory).tolist()
        if not checks:
            return []
        of_checks = self._left_out(Counter(checks))
        of_texts = self._hits + self._left_out(self._known)
        chances = p_values(of_checks, len(checks), of_texts, self._texts)
        chances[2:] *= max(1, np.count_nonzero(of_checks[2:] + of_texts[2:]))
        differences = [
            Difference(
                kind="abstained" if column == 0 else "unfamiliar" if column == 1 else "label",
                label=str(memory.labels[column - 2]) if column >= 2 else None,
                texts=float(of_texts[column] / self._texts),
                checks=float(of_checks[column] / len(checks)),
            )
            for column in np.argsort(chances).tolist()
            if chances[column] < _LEVEL
        ]
        # New topics may get much the same answers as the old ones, which a few checks cannot tell apart.
        if self._chance_of_topics([memory.examples[row] for row in checks], encode) < _LEVEL:
            differences.append(Difference(kind="topics", label=None, texts=None, checks=None))
        return differences

    def _chance_of_topics(self, checks: list[Example], encode: Encode) -> float:
        # By their ids' hashes, the choice is as good as random and mostly outlasts an edit.
        with_texts = sorted((one for one in checks if one.text), key=lambda one: zlib.crc32(str(one.id).encode()))
        chosen = with_texts[:_TOPIC_CHECKS]
        if len(chosen) < LEAST_CHECKS:
            return 1.0
        # An int8 export has the torch model's keys in its memory, and its own rounding would pass for another topic.
        encoded = encode([one.text or "" for one in chosen], [one.text_pair for one in chosen])
        return p_value_of_means(self._topics_of(encoded), self._topics)

    def _topics_of(self, texts: Encoded) -> np.ndarray:
        memory = self._scorer.memory
        return memory.kernel.topics(pool_chunks(memory, texts, leave_out=True).keys)

    def _left_out(self, times: Counter[int]) -> np.ndarray:
        """Add up the answers to rows of the memory. Each is scored without itself, or it would only find its label."""
        memory = self._scorer.memory
        if not times:
            return np.zeros_like(self._hits)
        rows = memory.rows.take(list(times))
        # The memory does not keep how much of a text the tokenizer lacked, by which a new one is unfamiliar too.
        coverage = tuple(
            Coverage(unknown_share=self._segmenter.unknown_share(one.as_read, one.text_pair), read=one.read)
            for one in rows.examples
        )
        hits = []
        for block in self._scorer.answers(replace(Encoded.of_rows(rows), coverage=coverage), leave_out=True):
            given = block.given & ~memory.is_none
            hits.append(np.column_stack([~given.any(1), block.unfamiliar, given]))
        return np.array(list(times.values())) @ np.concatenate(hits)


def describe_withdrawal(standing: Standing, name: str) -> str:
    """Say why the checks promise nothing for these texts. `name` is how the sentence calls them."""
    found = "; ".join(map(_described, standing["differences"][:_MOST_NAMED]))
    evidence = f" Judged as new texts, {found}." if found else ""
    return (
        f"The texts of {name} differ from the checks by more than chance, and {standing['routed']:.0%} of them get a "
        f"label.{evidence} Nothing is promised for them until the figures are from {LEAST_CHECKS} checks of such texts."
    )


def _described(difference: Difference) -> str:
    if difference["kind"] == "topics":
        return "they have another mix of topics"
    verb = {"abstained": "get no label", "unfamiliar": "are unlike the examples"}.get(difference["kind"])
    verb = verb or f"get {quote_value(difference['label'])}"
    return f"{difference['texts']:.0%} {verb}, against {difference['checks']:.0%} of the checks"
