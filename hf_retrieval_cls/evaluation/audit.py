"""Likely faults in labelled data."""

import difflib
import math
import re
from collections import Counter
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from ..core.errors import UsageError
from ..core.labels import Label, check_classes, label_key
from ..core.model_options import DEFAULT_ENCODER
from ..data.examples import Examples, Row, load_examples
from ..data.options import read_options
from ..data.sources import DataSource
from ..model.modeling import EncoderForRetrievalAugmentedClassification

_TINY_CLASS = 5
_BLOCK = 512
_NEIGHBORS = 3


def audit(
    data: DataSource,
    *,
    encoder: str | PathLike = DEFAULT_ENCODER,
    top: int | None = None,
    progress: bool = False,
    **reading: object,
) -> dict[str, Any]:
    """List likely faults in labelled data. It changes nothing.

    Args:
        data: The rows, in any form that `read_examples` reads.
        encoder: The sentence encoder that compares them.
        top: How many suspects to list. By default, the rows that lie nearer to another class than to their own, and
            at most a tenth of all.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        What `retrieval-cls audit --json` prints: `conflicts`, `similar_labels`, `tiny_classes` and `suspects`.

    Example:
        >>> audit(rows, encoder=encoder)["conflicts"]
        []
    """
    if top is not None and top < 0:
        raise UsageError(f"top={top} is not valid. Give 0 or more.")
    examples = load_examples(data, read_options(reading))
    check_classes(examples.classes, examples.name)
    counts = Counter(examples.labels)
    return {
        "rows": len(examples),
        "classes": len(counts),
        "conflicts": _conflicts(examples),
        "similar_labels": similar_labels(examples.classes),
        "tiny_classes": [
            {"label": label, "examples": count}
            for label, count in reversed(counts.most_common())
            if count < _TINY_CLASS
        ],
        "suspects": _suspects(examples, str(encoder), top, progress),
    }


def similar_labels(classes: list[Label]) -> list[list[Label]]:
    """Names that differ by punctuation, word order, a plural or a slip. Different numbers are different classes."""
    groups: dict[tuple[int, ...], list[tuple[Label, str, list[str]]]] = {}
    for label in classes:
        words = re.findall(r"[^\W_]+", label_key(label))
        numbers = tuple(int(number) for number in re.findall(r"[0-9]+", str(label)))
        groups.setdefault(numbers, []).append(
            (label, "".join(words), sorted(word.rstrip("s").lstrip("0") for word in words))
        )
    pairs = []
    for group in groups.values():
        for index, (label, letters, words) in enumerate(group):
            matcher = difflib.SequenceMatcher(b=letters, autojunk=False)
            for other, other_letters, other_words in group[:index]:
                if words == other_words or _one_slip_apart(matcher, other_letters, letters):
                    pairs.append([other, label])
    return pairs


def _one_slip_apart(matcher: difflib.SequenceMatcher, first: str, second: str) -> bool:
    longer = max(len(first), len(second))
    if longer < 5 or abs(len(first) - len(second)) > 1 or len(set(first) ^ set(second)) > 2:
        return first == second
    matcher.set_seq1(first)
    return longer - sum(block.size for block in matcher.get_matching_blocks()) <= 1


def label_margins(keys: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Per row, without itself: its own class's lead over the best other, that other class, and its nearest rows.

    A class scores by its mean and by its three nearest members. One wrong label cannot move either much.
    """
    units = normalize(keys - keys.mean(0), dim=1)
    sums = torch.zeros(classes, units.shape[1]).index_add(0, labels, units)
    members = [(labels == label).nonzero().flatten() for label in range(classes)]
    sizes = torch.bincount(labels, minlength=classes)
    results = []
    for rows in torch.arange(len(units)).split(_BLOCK):
        block, own, here = units[rows], labels[rows], torch.arange(len(rows))
        cosines = block @ units.T
        cosines[here, rows] = -math.inf
        to_means = block @ normalize(sums, dim=1).T
        to_means[here, own] = (block * normalize(sums[own] - block, dim=1)).sum(1)
        nearest = [cosines[:, group].topk(min(_NEIGHBORS, len(group))).values for group in members]
        to_members = torch.stack([top.masked_fill(top.isinf(), math.nan).nanmean(1) for top in nearest], dim=1)
        scores = (to_means + to_members) / 2
        own_scores = scores[here, own]
        rival_scores, rivals = scores.index_put((here, own), torch.tensor(-math.inf)).max(1)
        # A class of one has no evidence for its example; it is listed as tiny instead.
        margins = torch.where(sizes[own] > 1, own_scores - rival_scores, math.inf)
        results.append((margins, rivals, cosines.topk(min(_NEIGHBORS, len(units) - 1)).indices))
    margins, rivals, neighbors = (torch.cat(column) for column in zip(*results, strict=True))
    return margins, rivals, neighbors


def _suspects(examples: Examples, encoder: str, top: int | None, progress: bool) -> list[dict[str, Any]]:
    classes = examples.classes
    model = EncoderForRetrievalAugmentedClassification.from_encoder(
        encoder, classes, head="prototype", objective="none"
    )
    with tqdm(
        total=len(examples), desc="Encoding", unit="text", disable=None if progress else True, leave=False
    ) as bar:
        keys = torch.from_numpy(
            model.parts.encoder.encode(examples.texts, examples.text_pairs, advance=bar.update).keys
        )
    index = {label: position for position, label in enumerate(classes)}
    margins, rivals, neighbors = label_margins(
        keys, torch.tensor([index[label] for label in examples.labels]), len(classes)
    )
    if top is None:
        top = min(int((margins < 0).sum()), math.ceil(len(examples) / 10))
    return [
        {
            **_described(examples.rows[row]),
            "suggested": classes[int(rivals[row])],
            "margin": margins[row].item(),
            "neighbors": [_described(examples.rows[other]) for other in neighbors[row].tolist()],
        }
        for row in margins.argsort(stable=True)[:top].tolist()
        if margins[row].isfinite()
    ]


def _conflicts(examples: Examples) -> list[dict[str, Any]]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in examples.rows:
        groups.setdefault((label_key(row.text), label_key(row.text_pair or "")), []).append(row)
    return [
        {"text": rows[0].text, "rows": [_described(row) for row in rows]}
        for rows in groups.values()
        if len({row.label for row in rows}) > 1
    ]


def _described(row: Row) -> dict[str, Any]:
    values = {"line": row.number, "id": row.id, "text": row.text, "text_pair": row.text_pair, "label": row.label}
    return {name: value for name, value in values.items() if value is not None}
