"""The rows that `retrain --add` brings: which of them are news, and what the live model says of their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypedDict

import numpy as np

from ..data.origins import read_labels
from ..data.sources import DataSource, Row
from ..data.table import read_options
from ..encoding.tokens import Encoder, encode_missing
from ..evaluation.comparison import Snapshot
from ..evaluation.diagnosis import labels_of
from ..evaluation.held_out import score_held_out
from ..inference.editable import describe_new_classes
from ..inference.scorer import Parts, Scorer
from ..memory.history import History, MemoryStore
from ..memory.labels import ClassIndex, Label, LabelSet, is_likeliest, label_keys
from ..memory.memory import Memory
from ..memory.rows import Encoded, ExampleId
from ..memory.timeline import Timeline
from ..review.applying import apply_changes, changes_for
from ..support import JsonObject, UsageError, logger, quote_values

# The rest speak against a label that they give less than this share of an even chance.
_LEAST_ODDS = 0.5
# In trials, they spoke against a tenth of right labels at most, and against a third to nearly all of shuffled ones.
_LEAST_BLIND_SHARE = 0.2
_LEAST_BLIND_ROWS = 5
_NEARLY_AS_MANY = 0.6
_SHORTEST_END = 16  # rows
_MOST_CLASSES_PER_ROW = 0.75


class Suspect(TypedDict):
    """An added row that the model's other examples speak against."""

    line: int
    text: str | None
    label: Label | list[Label]
    suggested: Label | list[Label]


class Joined(NamedTuple):
    """A saved model with the batch applied, under its own encoder."""

    memory: Memory
    history: History
    rows: dict[ExampleId, Row]  # those that changed it, by the id of their example
    notes: list[str]


@dataclass(frozen=True)
class Opinion:
    """What the live model says of the rows that change it."""

    ids: frozenset[ExampleId] = frozenset()
    objection: str | None = None  # to the labels as a whole
    suspects: list[Suspect] = field(default_factory=list)  # the least likely first
    # Its answers on people's rows that it does not speak against, which are evidence too.
    answers: dict[ExampleId, list[Label]] = field(default_factory=dict)


class Batch:
    def __init__(self, data: DataSource, reading: JsonObject, live: Parts) -> None:
        memory = live.store.memory
        options = replace(read_options(reading, memory.fields), multi_label=memory.multi_label)
        examples, _ = read_labels(data, options, memory.labels, None, is_sheet=True)
        ids = {str(example.id) for example in memory.examples}
        usable = [index for index, row in enumerate(examples.rows) if row.text or str(row.id) in ids]
        if blank := examples.without(usable).rows:
            numbers = quote_values(row.number for row in blank)
            logger.warning("%s: left out the rows without a text: %s %s.", examples.name, examples.unit, numbers)
        if not usable:
            raise UsageError(f"{examples.name} has no labelled row. Fill in its labels, or leave it out.")
        self.examples = examples.select(usable)
        self._live = replace(live, encoder=_Remembering(live.encoder))

    def joined(self, memory: Memory, history: History) -> Joined:
        """Apply the rows as one edit, as `memory apply` does, but for those that later edits have overtaken."""
        parts = replace(self._live, store=MemoryStore(memory))
        parts.store.restore(memory, history)
        rows = _still_current(self.examples.rows, memory, history)
        changes = changes_for(parts, rows, self.examples.place)
        # A label that an example has already is no news, even where the model gets it wrong.
        said = {(one.id, label_keys(one.labels)) for one in memory.examples if one.is_by_people}
        changes.relabelled = {
            name: labels for name, labels in changes.relabelled.items() if (name, label_keys(labels)) not in said
        }
        apply_changes(parts, changes, measures=False)

        enlarged, entries = parts.store.snapshot()
        changed = {*changes.relabelled, *(example.id for example in enlarged.examples[len(memory) :])}
        by_id = {name: row for row in reversed(rows) if (name := changes.id_of(row)) is not None and name in changed}
        notes = [f"{self.examples.name}: {len(changes.added):,} to add, and {len(changes.relabelled):,} to relabel."]
        if overtaken := len(self.examples) - len(rows):
            notes.append(
                f"Left out {overtaken:,} that the model had, and where someone has relabelled or removed the text."
            )
        return Joined(enlarged, entries, by_id, [*notes, *changes.notes(), *describe_new_classes(memory, enlarged)])


def opinion_of(live: Snapshot, joined: Joined) -> Opinion:
    """Score the changed rows by the examples that were there before, so that a batch cannot vouch for itself."""
    memory = live.memory
    known = {label for label, size in memory.class_sizes.items() if size}
    rows = np.flatnonzero([one.id in joined.rows and known.issuperset(one.labels) for one in joined.memory.examples])
    ids = frozenset(joined.rows)
    new_classes = len(joined.memory.classes) - len(memory.classes)
    if new_classes >= max(_LEAST_BLIND_ROWS, _MOST_CLASSES_PER_ROW * len(ids)):
        objection = f"The {len(ids):,} added rows have {new_classes:,} new classes, as a column of ids would."
        return Opinion(ids, objection)
    if not (len(rows) and known):
        return Opinion(ids)

    classes = len(memory.classes)  # new ones come after these
    has_label = joined.memory.has_label[rows, :classes]
    places, columns = np.nonzero(has_label)
    gold = memory.space.targets(places, columns, (len(rows), classes))
    held = score_held_out(Scorer(live.readout, memory), Encoded.of_rows(joined.memory.rows.take(rows)), gold, rows)
    probabilities = held.class_probabilities(memory.calibration, classes)
    own = np.where(has_label.any(1), probabilities.max(1, where=has_label, initial=0), 1)

    suspects = []
    answers = {}
    given = labels_of(memory, held)
    for place in np.argsort(own, kind="stable").tolist():
        example = joined.memory.examples[rows[place]]
        if own[place] < _LEAST_ODDS / classes and set(given[place]) != set(example.labels):
            label, suggested = map(memory.space.as_field, (example.labels, given[place]))
            line = joined.rows[example.id].number
            suspects.append(Suspect(line=line, text=example.text, label=label, suggested=suggested))
        elif example.is_by_people:
            answers[example.id] = given[place]
    lines = np.array([joined.rows[joined.memory.examples[row].id].number for row in rows])
    return Opinion(ids, _slip(lines, probabilities, has_label), suspects, answers)


def _slip(lines: np.ndarray, probabilities: np.ndarray, has_label: np.ndarray) -> str | None:
    """Look for a column that has slipped by a row. That may start anywhere, so ever shorter ends are tried too."""
    end = np.argsort(lines)
    while not _is_blind(probabilities[end], has_label[end]):
        end = end[len(end) // 2 :]
        if len(end) < _SHORTEST_END:
            return None
    return (
        f"Taken together, the added labels from line {lines[end[0]]} on fit their texts about as badly as shuffled "
        "ones. A column may have slipped by a row, before that line or after it."
    )


def _is_blind(probabilities: np.ndarray, has_label: np.ndarray) -> bool:
    """Say whether these labels fit their texts about as badly as they would if they were shuffled."""
    shares = has_label.mean(0)
    if shares.max() > 0.9:  # shuffling would change next to nothing
        return False
    is_unlikely = probabilities < _LEAST_ODDS / probabilities.shape[1]
    unlikely = (is_unlikely & has_label).sum()
    least = max(_LEAST_BLIND_ROWS, _LEAST_BLIND_SHARE * has_label.sum(), _NEARLY_AS_MANY * (is_unlikely @ shares).sum())

    # A sheet of nothing but corrections has unlikely labels too. But chance would agree with the model now and then.
    likeliest = is_likeliest(probabilities)
    by_chance = (likeliest @ shares).sum()
    is_corrections = by_chance >= 4 and (likeliest & has_label).sum() <= by_chance / 4
    return bool(unlikely >= least and not is_corrections)


def _still_current(rows: list[Row], memory: Memory, history: History) -> list[Row]:
    """Follow renamed classes, and drop each row that says what an edit has changed, as last week's rows may."""
    timeline = Timeline(memory, history)
    earlier = [
        change.before
        for entry in timeline.since()
        if entry.kind not in ("rename-class", "merge-classes")
        for change in timeline.changes(entry)
        if change.before and any(side and side.is_by_people for side in change)
    ]
    known = ClassIndex(memory.labels)
    named = {label for labels in [*(row.labels for row in rows), *(old.labels for old in earlier)] for label in labels}
    moved = timeline.present_names(label for label in named if known.find(label) is None)

    def today(labels: LabelSet) -> LabelSet:
        return tuple(label if (name := moved.get(label)) is None else name for label in labels)

    overtaken = {(old.digest, label_keys(today(old.labels))) for old in earlier}
    overtaken -= {(example.digest, label_keys(example.labels)) for example in memory.examples}
    renamed = (replace(row, labels=today(row.labels)) for row in rows)
    return [row for row in renamed if (row.digest, label_keys(row.labels)) not in overtaken]


class _Remembering:
    """An encoder that encodes each text once, so that the rows are quick to apply again under the folder's lock."""

    def __init__(self, encoder: Encoder) -> None:
        self.segmenter = encoder.segmenter
        self._encoder = encoder
        self._known: Encoded | None = None

    def encode(self, texts: Sequence[str], text_pairs: Sequence[str | None], *_: object, **__: object) -> Encoded:
        wanted = list(zip(texts, text_pairs, strict=True))
        self._known = encode_missing(self._known, wanted, self._encoder.encode)
        return self._known.of_texts(wanted)
