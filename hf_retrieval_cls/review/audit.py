"""Likely faults in labelled data."""

import difflib
import re
from collections import Counter
from os import PathLike
from typing import TypedDict, cast

from ..data.examples import load_examples
from ..data.sources import DataSource, Row
from ..data.table import read_options
from ..evaluation.diagnosis import reading_faults
from ..memory.edits import add
from ..memory.labels import Label, check_classes, label_key
from ..memory.rows import ExampleId
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..options import DEFAULT_ENCODER
from ..support import JsonObject, UsageError
from .pool import encoded_pool
from .suspects import suspects_of

_TINY_CLASS = 5


class AuditRow(TypedDict, total=False):
    line: int
    id: ExampleId
    text: str
    text_pair: str
    label: Label
    labels: list[Label]


class AuditSuspect(AuditRow):
    suggested: Label | list[Label]
    margin: float
    neighbors: list[AuditRow]


class Conflict(TypedDict):
    text: str
    rows: list[AuditRow]


class TinyClass(TypedDict):
    label: Label
    examples: int


class Audit(TypedDict):
    rows: int
    classes: int
    conflicts: list[Conflict]
    similar_labels: list[list[Label]]
    tiny_classes: list[TinyClass]
    truncated_rows: int
    indistinguishable: list[list[AuditRow]]
    suspects: list[AuditSuspect]


def audit(
    data: DataSource,
    *,
    encoder: str | PathLike = DEFAULT_ENCODER,
    top: int | None = None,
    progress: bool = False,
    **reading: object,
) -> Audit:
    """List likely faults in labelled data. It changes nothing.

    Args:
        data: The rows, in any form that `read_examples` reads.
        encoder: The sentence encoder that compares them.
        top: How many suspects to list. By default, the rows that lie nearer to another class than to their own, and
            at most a tenth of all.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        What `retrieval-cls audit --json` prints: `conflicts`, `similar_labels`, `tiny_classes`, `suspects`,
        `truncated_rows`, and the rows that are `indistinguishable` to the encoder.

    Example:
        >>> audit(rows, encoder=encoder)["conflicts"]
        []
    """
    if top is not None and top < 0:
        raise UsageError(f"top={top} is not valid. Give 0 or more.")
    examples = load_examples(data, read_options(reading))
    check_classes(examples.classes, examples.name)
    counts = Counter(label for row in examples.rows for label in row.labels)
    model = EncoderForRetrievalAugmentedClassification.from_encoder(
        encoder, examples.classes, head="prototype", objective="none", multi_label=examples.multi_label
    )
    faults = reading_faults(model._parts.encoder.segmenter, examples)
    encoded = encoded_pool(model._parts.encoder, examples.rows, progress).encoded
    memory = add(model._parts.store.memory, encoded, examples.labels, [None] * len(examples), correction=False)
    near_copies: dict[tuple[str, str], list[Row]] = {}
    for row in examples.rows:
        near_copies.setdefault(row.loose_text, []).append(row)
    conflicting = [rows for rows in near_copies.values() if len({frozenset(row.labels) for row in rows}) > 1]
    tiny = [(label, count) for label, count in reversed(counts.most_common()) if count < _TINY_CLASS]

    def described(row: Row) -> AuditRow:
        values = {"line": row.number, "id": row.id, "text": row.text, "text_pair": row.text_pair}
        present: JsonObject = {name: value for name, value in values.items() if value is not None}
        return cast(AuditRow, present | {examples.space.field: examples.space.as_field(row.labels)})

    return {
        "rows": len(examples),
        "classes": len(counts),
        "conflicts": [{"text": rows[0].text, "rows": list(map(described, rows))} for rows in conflicting],
        "similar_labels": similar_labels(examples.classes),
        "tiny_classes": [{"label": label, "examples": count} for label, count in tiny],
        "truncated_rows": sum(faults.truncated),
        "indistinguishable": [list(map(described, rows)) for rows in faults.alike],
        "suspects": [
            {
                **described(examples.rows[suspect.row]),
                "suggested": examples.space.as_field(suspect.suggested),
                "margin": suspect.margin,
                "neighbors": [described(examples.rows[other]) for other in suspect.neighbors],
            }
            for suspect in suspects_of(memory, top)
        ],
    }


def similar_labels(classes: list[Label]) -> list[list[Label]]:
    """Pair the names that differ by punctuation, word order, a plural or a slip, but not by a number."""
    groups: dict[tuple[int, ...], list[tuple[Label, str, list[str]]]] = {}
    for label in classes:
        words = re.findall(r"[^\W_]+", label_key(label))
        stems = sorted(word.rstrip("s").lstrip("0") for word in words)
        numbers = tuple(map(int, re.findall(r"[0-9]+", str(label))))
        groups.setdefault(numbers, []).append((label, "".join(words), stems))
    pairs = []
    for group in groups.values():
        for index, (label, letters, stems) in enumerate(group):
            matcher = difflib.SequenceMatcher(b=letters, autojunk=False)
            for other, other_letters, other_stems in group[:index]:
                if stems == other_stems or _one_slip_apart(matcher, other_letters, letters):
                    pairs.append([other, label])
    return pairs


def _one_slip_apart(matcher: difflib.SequenceMatcher, first: str, second: str) -> bool:
    longer = max(len(first), len(second))
    if longer < 5 or abs(len(first) - len(second)) > 1 or len(set(first) ^ set(second)) > 2:
        return first == second
    matcher.set_seq1(first)
    return longer - sum(block.size for block in matcher.get_matching_blocks()) <= 1
