"""What `fit` says of its rows: those that the model does not read enough of, and what to do next.

The advice comes from what the keys show without another pass: a learning curve, weak classes and a baseline.
"""

import re
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise
from statistics import fmean, median

import numpy as np

from ..data.examples import Examples
from ..data.sources import Row
from ..encoding.mail import UNSPACED
from ..encoding.tokens import Segmenter, fingerprints_of
from ..inference.readouts import FEW_CLASSES, Kernel, Readout
from ..inference.scorer import Parts
from ..memory.labels import Label
from ..memory.memory import KernelSettings, Memory
from ..memory.rows import Encoded, KeyedTexts, Views
from ..support import quote_value, quote_values
from .estimate import Unseen, measure
from .held_out import HeldOut
from .outcomes import Outcomes

MOST_DIAGNOSED_ROWS = 500
# Fewer rows than this show little but luck.
_LEAST_DIAGNOSED_ROWS = 16
_ENOUGH_EXAMPLES = 5
_CLEAR_GAIN = 0.02
_CONFUSIONS = 3
# Two classes are confused if this share of their rows, and at least so many, go to the other one.
_CONFUSED_SHARE = 0.1
_CONFUSED_ROWS = 3
# Fewer examples than this share a phrase by chance.
_LEAST_SHARING = 3
_PHRASES = 3
_BLOCK = 1024
_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")


def diagnose(parts: Parts, memory: Memory, encoded: Encoded, gold: np.ndarray, *, prefix: str = "") -> list[str]:
    """Return a sentence or two per finding. Each labelled text is scored without itself, over this memory.

    The `prefix` starts each finding that rests on those scores.
    """
    memory = memory.without_kinds("unlabelled")
    lines = _telltale_phrases(memory)
    short = [label for label in memory.labels if memory.class_sizes[label] < _ENOUGH_EXAMPLES]
    if len(short) == len(memory.labels):
        lines.append(f"Every class has fewer than {_ENOUGH_EXAMPLES} examples. Add some.")
    elif short:
        lines.append(f"Short of examples, with fewer than {_ENOUGH_EXAMPLES}: {quote_values(short)}. Add some.")
    if len(gold) < _LEAST_DIAGNOSED_ROWS or not memory.own_examples or not parts.readout.reads_labels:
        return lines
    rows = np.sort(np.random.default_rng(0).permutation(len(gold))[:MOST_DIAGNOSED_ROWS])
    unseen = Unseen(rows, encoded.take(rows), gold[rows])
    outcomes = _outcomes(parts.readout, memory, unseen)
    figure = outcomes.metrics()[memory.space.figure]
    # The F1 of always giving the commonest label, which with one label each is its accuracy too.
    sizes = outcomes.class_counts(len(memory.classes))[2]
    guessing = 2 * sizes.max() / (len(rows) + sizes.sum())
    if figure <= guessing:
        measured = [
            f"The {memory.space.figure_title} of {figure:.0%} is no better than always giving the commonest label. "
            "Check that the texts show their labels, and add examples."
        ]
    else:
        measured = _learning_curve(parts.readout, memory, unseen, figure)
    measured += _confusions(memory, outcomes)
    measured += _baseline(parts.encoder.segmenter, memory, unseen, figure)
    return [prefix + line for line in measured] + lines


def _outcomes(readout: Readout, memory: Memory, unseen: Unseen) -> Outcomes:
    return measure(readout, memory, unseen, "leave-one-out").held.outcomes(memory.calibration)


def _learning_curve(readout: Readout, memory: Memory, unseen: Unseen, whole: float) -> list[str]:
    """Deal each class's examples out to two memories, and then to four, and average the figures of those."""
    places = np.full(len(memory), -1)  # descriptions stay in every share
    examples = [row for row, example in enumerate(memory.examples) if example.kind == "example"]
    places[sorted(examples, key=lambda row: str(memory.examples[row].labels))] = range(len(examples))
    figures = {}
    for shares, title in ((4, "a quarter"), (2, "half")):
        if median(memory.class_sizes.values() or [0]) >= 2 * shares:  # so that a text still has one of its class
            smaller = (memory.with_rows(np.flatnonzero((places < 0) | (places % shares == n))) for n in range(shares))
            found = (_outcomes(readout, share, unseen).metrics()[memory.space.figure] for share in smaller)
            figures[title] = fmean(found)
    if not figures:
        return []
    steps = ", ".join(f"{figure:.0%} with {title}" for title, figure in figures.items())
    if whole - figures["half"] >= _CLEAR_GAIN:
        advice = "It is still rising, so more examples should help. `retrieval-cls suggest` picks them."
    else:
        advice = "The second half brought no clear gain, so more of the same may not help much."
    title = memory.space.figure_title
    return [f"By the examples in the memory, the {title} is {steps}, and {whole:.0%} with all. {advice}"]


def _confusions(memory: Memory, outcomes: Outcomes) -> list[str]:
    if len(memory.classes) == 2:  # where every mistake is the same one
        return []
    cells = outcomes.confusions()
    sizes = outcomes.class_counts(len(memory.classes))[2]
    pairs = {(min(pair), max(pair)) for pair in cells if pair[0] != pair[1]}
    counts = {(first, second): cells[first, second] + cells[second, first] for first, second in sorted(pairs)}
    confused = [
        f"{quote_value(memory.labels[first])} and {quote_value(memory.labels[second])} ({count} of their {rows} rows)"
        for (first, second), count in sorted(counts.items(), key=lambda item: -item[1])
        if count >= max(_CONFUSED_ROWS, _CONFUSED_SHARE * (rows := sizes[first] + sizes[second]))
    ]
    if not confused:
        return []
    return [
        f"Taken for each other: {'; '.join(confused[:_CONFUSIONS])}. Add examples that tell them apart, look for wrong "
        "labels with `retrieval-cls audit`, or merge them."
    ]


def _telltale_phrases(memory: Memory) -> list[str]:
    """Name the phrases that every example of one class has, and no other example."""
    examples = [example for example in memory.own_examples if example.text]
    texts = [example.as_read for example in examples]
    spelled = list(map(_spelled, texts))
    members: dict[Label, list[int]] = {}
    for number, example in enumerate(examples):
        for label in example.labels:
            members.setdefault(label, []).append(number)

    def is_telltale(phrase: str, label: Label) -> bool:
        words = _spelled(phrase)
        return all((words in text) == (label in one.labels) for text, one in zip(spelled, examples, strict=True))

    found = (
        f"{quote_value(phrase)} for {quote_value(label)}"
        for label, numbers in members.items()
        if _LEAST_SHARING <= len(numbers) < len(examples)
        for phrase in _common_phrases(texts[numbers[0]], [spelled[number] for number in numbers])
        if is_telltale(phrase, label)
    )
    if not (named := list(islice(found, _PHRASES))):
        return []
    return [
        f"In every example of one class, and in no other: {'; '.join(named)}. Such a phrase may decide alone, and then "
        "flatters the estimate. If other classes' texts can have it too, add some that do."
    ]


def _spelled(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "


def _common_phrases(text: str, spelled: list[str]) -> list[str]:
    """Return the runs of a text's words, of which all the `spelled` texts have each pair of neighbors."""
    common = set(pairwise(spelled[0].split()))
    for other in spelled:
        if not (common := common.intersection(pairwise(other.split()))):
            return []
    pairs = pairwise(_WORD.finditer(text))
    runs = groupby(pairs, key=lambda pair: (pair[0][0].casefold(), pair[1][0].casefold()) in common)
    shared = (list(run) for is_common, run in runs if is_common)
    return list(dict.fromkeys(text[run[0][0].start() : run[-1][1].end()] for run in shared))


def _baseline(segmenter: Segmenter, memory: Memory, unseen: Unseen, whole: float) -> list[str]:
    """Score the same rows by the kernel over their words alone."""
    if "words" not in memory.rows.arrays:
        if any(example.text is None for example in memory.examples):
            return []
        memory = replace(memory, rows=_with_words(segmenter, memory.rows, Encoded.of_rows(memory.rows)))
        unseen = replace(unseen, encoded=_with_words(segmenter, unseen.encoded, unseen.encoded))
    widths = memory.kernel.views.widths or {"vector": memory.rows.keys.shape[1]}
    views = Views({**dict.fromkeys(widths, 0.0), "words": 1.0}, widths)
    by_words = replace(memory, kernel=KernelSettings(balance=memory.space.balance, views=views))
    figure = _outcomes(Kernel(listed=1), by_words, unseen).metrics()[memory.space.figure]
    line = f"A bag of words gets {figure:.0%} on the same rows, against {whole:.0%}."
    if whole - figure >= _CLEAR_GAIN or whole > 0.95:
        return [line]
    ideas = "a `question` of your own, or " if len(memory.classes) <= FEW_CLASSES else ""
    return [f"{line} So the encoder adds little: try {ideas}another encoder."]


def _with_words(segmenter: Segmenter, keyed: KeyedTexts, texts: Encoded) -> KeyedTexts:
    return keyed.with_arrays(words=segmenter.words(segmenter.read(texts.texts, texts.text_pairs)))


def labels_of(memory: Memory, held: HeldOut) -> list[list[Label]]:
    """Return each held-out row's likeliest class or its tags, whatever the threshold."""
    outcomes = held.outcomes(memory.calibration)
    labels = memory.labels
    return [[labels[index] for index in outcomes.predicted_classes(place)] for place in range(len(held))]


@dataclass(frozen=True)
class ReadingFaults:
    truncated: list[bool]
    alike: list[list[Row]]  # different texts with different labels, which come to the same tokens

    def notes(self, examples: Examples, limit: int) -> list[str]:
        notes = []
        if cut := [row.number for row, is_cut in zip(examples.rows, self.truncated, strict=True) if is_cut]:
            notes.append(
                f"{len(cut):,} of {len(examples):,} rows are longer than the model reads ({limit:,} tokens at most), "
                f"and were cut: {examples.unit} {quote_values(cut)}."
            )
        if self.alike:
            groups = "; ".join(quote_values((row.number for row in rows), 6) for rows in self.alike[:5])
            notes.append(
                f"The model cannot tell apart {sum(map(len, self.alike)):,} rows that have different labels, since "
                f"they differ only in what it cuts off, leaves unread or has no tokens for: {examples.unit} {groups}."
            )
        return notes


def reading_faults(segmenter: Segmenter, examples: Examples) -> ReadingFaults:
    truncated: list[bool] = []
    groups: dict[int, list[Row]] = {}
    for start in range(0, len(examples), _BLOCK):
        rows = examples.rows[start : start + _BLOCK]
        inputs = segmenter.read([row.text for row in rows], [row.text_pair for row in rows])
        truncated += [found.truncated for found in inputs]
        for row, fingerprint in zip(rows, fingerprints_of(inputs).tolist(), strict=True):
            groups.setdefault(fingerprint, []).append(row)
    conflicting = (rows for rows in groups.values() if len({frozenset(row.labels) for row in rows}) > 1)
    return ReadingFaults(truncated, [rows for rows in conflicting if len({row.loose_text for row in rows}) > 1])
