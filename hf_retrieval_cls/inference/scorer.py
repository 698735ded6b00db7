"""The way from keys to predictions: the readout, the calibration, corrections and the threshold."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from ..encoding.mail import UNSPACED
from ..encoding.tokens import Encoder
from ..memory.edits import pool_chunks
from ..memory.history import MemoryStore
from ..memory.inputs import text_digest
from ..memory.labels import Label, one_per_group
from ..memory.memory import Memory
from ..memory.rows import Encoded, LabelSource, passage_of
from ..support import UsageError
from .prediction import Neighbor, Prediction
from .readouts import Account, Block, Logits, Readout, Share

# What a corrected text leaves to each other class. It is above zero, so that its logarithm is finite.
DOUBT = 1e-9
# Texts are searched in blocks of at most so many rows and cells, which bounds memory use.
_BLOCK_ROWS = 64
_BLOCK_CELLS = 1 << 23
BLIND = "This model's predictions do not read the memory's labels (objective='none' or use_memory_labels=False)"
_RUNNER_UP_NEIGHBORS = 3
_UNLISTED = {"example": "examples", "description": "descriptions", "name": "descriptions", "unlabelled": "unlabelled"}
# To find what the first so many words do, runs of them are left out in turn. Each trial takes a pass, so there are
# only as many as fit a budget of tokens, among which a question and a second text count too.
_MOST_WORDS = 256
MOST_TRIALS = 64
# So many tokens take an encoder of base size about two seconds on one thread. The cost goes with its width squared.
_TRIAL_TOKENS = 800
_BASE_WIDTH = 768
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]{{1,100}}")
# A code, which has a letter before a digit or is a number of three digits or more, or an emoji.
_MARK = re.compile("(?<![A-Za-z])[A-Za-z]++-?\\d[A-Za-z\\d]*|\\d{3,}|[\u2600-\u27bf\U0001f300-\U0001faff]")
# Above this cosine, a long text's difference from an example has all but vanished from its key.
_SAME_COSINE = 0.99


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
        predictions: list[Prediction] = []
        for texts, logits in self.logits(encoded):
            corrections = [self._correction(texts, index) for index in range(len(texts))]
            answers = self._answers(texts, logits, at_least_one)
            for index, prediction in enumerate(self._predictions(texts, answers, logits, corrections)):
                if explain and logits.account is not None:
                    prediction = _explained(prediction, self.memory, logits.account, index, corrections[index])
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
            for index, cosines in enumerate(logits.account.similarities):
                unfamiliar[index] |= _is_lookalike(memory, texts, index, cosines)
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

    def _predictions(
        self, texts: Encoded, answers: Answers, logits: Logits, corrections: list[int | None]
    ) -> Iterator[Prediction]:
        memory = self.memory
        labels = memory.labels
        parents = memory.parents
        probabilities, given, unfamiliar = answers
        orders = np.argsort(-probabilities, kind="stable")
        for index, row in enumerate(corrections):
            if row is not None:
                given[index] = [label in memory.examples[row].labels for label in labels]
                probabilities[index] = np.where(given[index], 1.0, DOUBT)
                orders[index] = orders[index, np.argsort(~given[index, orders[index]], kind="stable")]
                unfamiliar[index] = False
        parent_scores = parents.scores(probabilities)
        given_in_order = np.take_along_axis(given, orders, 1)
        for index, (text, coverage, scores) in enumerate(
            zip(texts.texts, texts.coverage, probabilities.tolist(), strict=True)
        ):
            best, second = orders[index, :2].tolist()
            is_none = memory.classes[best].is_none
            earned = orders[index][given_in_order[index]].tolist() if text and not is_none else []
            is_unfamiliar = bool(unfamiliar[index])
            reason = None if earned else self._abstain_reason(text, is_none, is_unfamiliar)
            familiarity = float(logits.familiarity[index])
            yield Prediction(
                label=labels[earned[0]] if earned else None,
                labels=[labels[position] for position in earned],
                score=scores[best],
                scores=dict(zip(labels, scores, strict=True)),
                best_label=labels[best],
                runner_up=labels[second],
                familiarity=None if math.isnan(familiarity) else familiarity,
                unfamiliar=is_unfamiliar,
                truncated=coverage.truncated,
                blank=not text,
                read=coverage.read,
                passage=passage_of(text, coverage.read, texts.chunks[index]),
                abstain_reason=reason,
                parent=self._parent(labels[best], reason, parent_scores[index]) if parents.names else None,
                parent_scores=dict(zip(parents.names, parent_scores[index].tolist(), strict=True)),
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


def _explained(
    prediction: Prediction, memory: Memory, account: Account, text: int, correction: int | None
) -> Prediction:
    """Add the neighbors. `text` is the prediction's place in the account, and `correction` a row that decided it."""
    labels = memory.labels

    def shares_of(label: Label) -> dict[int, Share]:
        score = prediction.scores[label]
        if correction is not None:
            return {correction: Share(1.0, score, score)}
        return account.shares(text, labels.index(label), score)

    def neighbors(label: Label, shares: dict[int, Share]) -> list[Neighbor]:
        return [_neighbor(memory, row, label, share, account.similarity(text, row)) for row, share in shares.items()]

    listed = shares_of(prediction.best_label)
    if not listed:
        return prediction
    unlisted = dict.fromkeys(_UNLISTED.values(), 0.0)
    if correction is None:
        for row, contribution in account.contributions(text, labels.index(prediction.best_label)).items():
            if row not in listed:
                unlisted[_UNLISTED[memory.examples[row].kind]] += contribution

    # Each of the runner-up's rows has its term in that class, or else its listed share.
    second = labels.index(prediction.runner_up)
    terms = account.contributions(text, second)
    strongest = account.strongest(memory, text, second, _RUNNER_UP_NEIGHBORS)
    rivals = {row: Share(contribution=terms[row]) if row in terms else listed.get(row, Share()) for row in strongest}
    return replace(
        prediction,
        neighbors=neighbors(prediction.best_label, listed),
        runner_up_neighbors=neighbors(prediction.runner_up, rivals),
        tag_neighbors={tag: neighbors(tag, shares_of(tag)) for tag in prediction.labels if memory.multi_label},
        class_score=sum(share.contribution for share in listed.values()) + sum(unlisted.values()),
        unlisted=unlisted,
    )


def _neighbor(memory: Memory, row: int, label: Label, share: Share, similarity: float) -> Neighbor:
    example = memory.examples[row]
    return Neighbor(
        id=example.id,
        text=example.text,
        label=label if label in example.labels else next(iter(example.labels), None),
        similarity=similarity,
        text_pair=example.text_pair,
        kind="example" if example.kind == "example" else "description",
        labels=list(example.labels),
        passage=memory.passage(row),
        source=example.source,
        weight=share.weight,
        score=share.score,
        contribution=share.contribution,
    )


def word_effects(parts: "Parts", label: Label, text: str, text_pair: str | None) -> list[tuple[str, float]]:
    """Return each word, or each run of words, with the fall in the label's score when it is left out."""
    scorer = parts.scorer()
    words = [match.span() for match in islice(_WORD.finditer(text), _MOST_WORDS)]
    if not words or label not in scorer.memory.labels:  # another thread may have dropped it since
        return []
    text = text[: words[-1][1]]
    segmenter = parts.encoder.segmenter
    (found,) = segmenter.read([text], [text_pair])
    tokens = sum(len(segmenter.layout.assemble(chunk).ids) for chunk in found.chunks)
    width = scorer.memory.kernel.views.part(scorer.memory.rows.keys).shape[1]
    budget = _TRIAL_TOKENS * _BASE_WIDTH**2 // width**2
    trials = min(len(words), MOST_TRIALS, max(2, budget // max(1, tokens)))
    runs = pairwise(len(words) * trial // trials for trial in range(trials + 1))
    spans = [(words[first][0], words[after - 1][1]) for first, after in runs]
    texts = [text, *((text[:start] + text[end:].lstrip(" ")).strip() for start, end in spans)]

    column = scorer.memory.labels.index(label)
    blocks = scorer.answers(parts.encoder.encode(texts, [text_pair] * len(texts)))
    whole, *others = (score for answers in blocks for score in answers.probabilities[:, column].tolist())
    return [(text[start:end], whole - score) for (start, end), score in zip(spans, others, strict=True)]


def _is_lookalike(memory: Memory, texts: Encoded, index: int, cosines: np.ndarray) -> bool:
    """Say whether a text differs from its nearest example only in what an encoder hardly sees.

    E-4013 gets the key of E-4012, and one emoji that of another. The score is then high, but says nothing of the text.
    """
    row = int(cosines.argmax())
    example = memory.examples[row]
    if example.text is None or example.text_pair != texts.text_pairs[index]:
        return False
    chunks = texts.chunks[index]
    coverage = texts.coverage[index]
    if coverage.truncated or (chunks and not chunks.is_mail):
        return cosines[row] > _SAME_COSINE and _words(coverage.read or texts.texts[index]) != _words(example.as_read)
    known = memory.passage(row) or example.as_read
    if not _MARK.search(known):
        return False
    text = passage_of(texts.texts[index], coverage.read, chunks) or texts.texts[index]
    if not _differs_in_marks_alone(known, text):
        return False
    # Two examples of a class that differ so show that the mark does not decide there.
    second = int(np.where(np.arange(len(cosines)) == row, -np.inf, cosines).argmax())
    other = memory.examples[second]
    other_text = memory.passage(second) or other.as_read
    return not (other.labels == example.labels and _differs_in_marks_alone(known, other_text))


def _differs_in_marks_alone(known: str, text: str) -> bool:
    """Say whether the text has another code or emoji than the known one, and all else in common with it."""
    own, others = (set(_MARK.findall(one.casefold().replace("-", ""))) for one in (text, known))
    return bool(others - own and own - others) and _words(_MARK.sub(" ", known)) == _words(_MARK.sub(" ", text))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


# The parts that every kind of model has, by which the rest of the package works with it.


class CorpusTexts(Protocol):
    """A fusion model's corpus, as an erasure needs it."""

    @property
    def is_indexed(self) -> bool: ...

    def own_texts(self) -> list[str]: ...

    def erase(self, is_doomed: Callable[[str], bool]) -> None: ...


@dataclass(frozen=True)
class Parts:
    """A model as the rest of the package works with it."""

    encoder: Encoder
    readout: Readout
    store: MemoryStore
    corpus: CorpusTexts | None

    def scorer(self) -> Scorer:
        return Scorer(self.readout, self.store.memory)

    def fingerprints(self, texts: Sequence[str], pairs: Sequence[str | None]) -> np.ndarray:
        """Hash each text's tokens. An example keeps its own hash, since an earlier release read mail differently."""
        stored = self.store.memory.fingerprints_by_digest
        fresh = self.encoder.segmenter.fingerprints(texts, pairs).tolist()
        return np.array(list(map(stored.get, map(text_digest, texts, pairs), fresh)), np.int64)

    def check_reads_labels(self) -> None:
        if not self.readout.reads_labels:
            raise UsageError(f"{BLIND}, so relabelling would change nothing. Train again with the defaults.")

    def check_source(self, source: LabelSource) -> None:
        if source == "machine" and self.readout.needs_weights:
            raise UsageError("Machine labels need readout='kernel', which weighs them apart. Load the model with it.")
