"""Many corrections as one edit."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..data.sources import Row
from ..data.writing import MAX_CELL_LENGTH
from ..encoding.tokens import encode_missing
from ..evaluation.estimate import with_check_figures
from ..inference.readouts import Readout
from ..inference.scorer import Parts, Scorer
from ..memory.draws import repeated_checks, shrunk_draws
from ..memory.edits import add, relabel, with_none_class
from ..memory.erasing import describe_erased
from ..memory.history import History, removed_examples
from ..memory.labels import Label, LabelSet, label_key, label_keys
from ..memory.memory import Memory
from ..memory.report import Action
from ..memory.rows import Encoded, Example, ExampleId, Origin, Rows
from ..support import UsageError, quote_values
from .pool import rows_by_digest

# Enough to show the effect, and quick with any memory.
_MOST_COMPARED = 5000


@dataclass
class Changes:
    added: list[Row] = field(default_factory=list)
    relabelled: dict[ExampleId, LabelSet] = field(default_factory=dict)
    by_machine: set[ExampleId] = field(default_factory=set)  # the relabelled rows that stay a machine's
    unchanged: int = 0
    overtaken: int = 0  # of those, the rows of a download whose saved label has been changed or taken back since
    erased: int = 0  # rows that are left out, since their texts have been erased
    taken_ids: dict[int, ExampleId] = field(default_factory=dict)  # by row; they name other texts
    ids: dict[int, ExampleId] = field(default_factory=dict)  # by row, its example's. A new one has it once applied.
    repeats: dict[int, int] = field(default_factory=dict)  # by row, the earlier one that says the same
    none_label: Label | None = None  # a class among theirs that comes to mean "none of these"

    def counts(self) -> dict[str, int]:
        return {"added": len(self.added), "relabelled": len(self.relabelled), "unchanged": self.unchanged}

    def id_of(self, row: Row) -> ExampleId | None:
        return self.ids.get(self.repeats.get(row.number, row.number))

    def notes(self) -> list[str]:
        """Say, once they are applied, what was done otherwise than the rows asked."""
        notes = [describe_erased(self.erased)] if self.erased else []
        if self.overtaken:
            notes.append(f"Edited since the download, and left as they are now: {self.overtaken:,} of its rows.")
        if self.taken_ids:
            notes.append(
                f"The ids {quote_values(self.taken_ids.values())} belong to other texts, so their rows got the ids "
                f"{quote_values(self.ids[number] for number in self.taken_ids)}."
            )
        return notes


class _Meant(NamedTuple):
    row: Row
    digest: str | None  # of the text that it means
    named: Example | None  # the example that has its id


class ChangedAnswer(NamedTuple):
    """An example that would get another answer."""

    example: Example
    before: list[Label]
    after: list[Label]


def changes_for(parts: Parts, rows: Sequence[Row], place: Callable[[int], str], apart: Collection[int] = ()) -> Changes:
    """Work out what rows ask for. Each means the examples with its text, or without a text the one with its id.

    Rows of one text that have other ids and other labels are different tickets, as are those with the numbers `apart`.
    Each of those means only the example with its id.
    """
    memory, history = parts.store.snapshot()
    changes = Changes()
    news = _without_saved(rows, memory, history, changes)
    apart = {*apart, *_different_tickets(news, memory)}
    by_id = {str(example.id): example for example in memory.examples}
    firsts: dict[object, Row] = {}
    by_people: list[_Meant] = []
    others: list[_Meant] = []
    for row in news:
        named = None if row.id is None else by_id.get(str(row.id))
        digest = _digest_meant(row, named, place(row.number))
        if row.number in apart:
            _note_ticket(row, named if named and named.digest == digest else None, changes)
            continue
        # A person has one answer for a text, and a machine is no surer for giving one again. Each check counts.
        is_person = row.origin.source == "person"
        key = digest if is_person else (digest, label_keys(row.labels))
        first = row if row.origin.source == "check" else firsts.setdefault(key, row)
        if first is row:
            (by_people if is_person else others).append(_Meant(row, digest, named))
        elif label_keys(first.labels) == label_keys(row.labels):
            changes.unchanged += 1
            changes.repeats[row.number] = first.number
        else:
            raise UsageError(
                f"{place(row.number)} gives the label {quote_values(row.labels)} to the text that "
                f"{place(first.number)} labels {quote_values(first.labels)}. Make them agree."
            )
    _note_corrections(parts.readout, memory, by_people, changes)
    if others:
        _note_repeatable(memory, others, changes, place)

    kept = [row for row in changes.added if not memory.has_erased(row.digest)]
    changes.erased = len(changes.added) - len(kept)
    changes.added = kept

    taken = set(by_id)
    for index, row in enumerate(changes.added):
        if row.id is not None and str(row.id) in taken:
            changes.taken_ids[row.number] = row.id
            changes.added[index] = replace(row, id=None)
        taken.add(str(row.id))
    return changes


def _without_saved(rows: Sequence[Row], memory: Memory, history: History, changes: Changes) -> Sequence[Row]:
    """Return a download's news, with their texts as the memory has them.

    What the download had already may have been changed or taken back since, and must not overrule that.
    """
    if not any(row.in_download for row in rows):
        return rows
    known = {example.digest for example in (*memory.examples, *removed_examples(history))}
    by_id = {str(example.id): example for example in memory.examples}
    present = {(example.digest, label_keys(example.labels)) for example in memory.examples}
    news = []
    for row in rows:
        named = by_id.get(str(row.id))
        if row.digest not in known and named and has_own_id(named) and _is_sheet_copy(row, named):
            row = replace(row, text=named.text or "")
        if row.in_download == "saved" and row.digest in known:
            changes.unchanged += 1
            changes.overtaken += (row.digest, label_keys(row.labels)) not in present
        else:
            news.append(row)
    return news


def _is_sheet_copy(row: Row, example: Example) -> bool:
    """Say whether a row has the example's text, as a spreadsheet may have respaced or cut it."""
    if not (example.text and row.text):
        return False
    whole, copy = label_key(example.text), row.loose_text[0]
    # Escaped characters take room in a cell, so a cut text comes back shorter than the limit.
    may_be_cut = len(row.text) > MAX_CELL_LENGTH // 2
    return whole.startswith(copy) if may_be_cut else whole == copy


def _different_tickets(rows: Sequence[Row], memory: Memory) -> set[int]:
    by_text: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.text and row.origin.source == "person":
            by_text[row.digest].append(row)
    numbers: set[int] = set()
    for digest, copies in by_text.items():
        with_ids = [row for row in copies if row.id is not None]
        has_own_ids = len({str(row.id) for row in with_ids}) == len(copies)
        if has_own_ids and len({label_keys(row.labels) for row in copies}) > 1:
            numbers.update(row.number for row in copies)
        # The page keeps an answer for each ticket, so a row of its download speaks for no other.
        if downloaded := [row.number for row in with_ids if row.in_download]:
            examples = (memory.examples[row] for row in rows_by_digest(memory).get(digest, ()))
            numbers.update(downloaded if any(map(has_own_id, examples)) else ())
    return numbers


def _note_ticket(row: Row, own: Example | None, changes: Changes) -> None:
    if own is None:
        changes.added.append(row)
        return
    changes.ids[row.number] = own.id
    if own.is_by_people and label_keys(own.labels) == label_keys(row.labels):
        changes.unchanged += 1
    else:
        changes.relabelled[own.id] = row.labels


def _note_corrections(readout: Readout, memory: Memory, rows: list[_Meant], changes: Changes) -> None:
    """Take a person's rows, each of which speaks for every example with its text."""
    known = rows_by_digest(memory)
    by_machine = {example.digest: example.id for example in memory.examples if example.source == "machine"}
    confirmed: list[int] = []
    for row, digest, named in rows:
        if digest in known:
            copies = [memory.examples[number] for number in known[digest]]
            changes.ids[row.number] = named.id if named and named in copies else copies[-1].id
            differing = {old.id: row.labels for old in copies if label_keys(old.labels) != label_keys(row.labels)}
            changes.relabelled |= differing
            if not differing:
                confirmed.append(known[digest][-1])
        elif digest in by_machine:
            changes.relabelled[by_machine[digest]] = row.labels
            changes.ids[row.number] = by_machine[digest]
        else:
            changes.added.append(row)
    changes.unchanged += len(confirmed)
    if readout.reads_labels:
        # A training example does not decide for its own text, so where the model gets it wrong, its label is news.
        asked = memory.rows.take([row for row in confirmed if not memory.examples[row].correction])
        for example, given in zip(asked.examples, _answers(readout, memory, asked, leave_out=False), strict=True):
            if set(given) != set(example.labels):
                changes.relabelled[example.id] = example.labels
                changes.unchanged -= 1


def _note_repeatable(memory: Memory, rows: list[_Meant], changes: Changes, place: Callable[[int], str]) -> None:
    """Take checks and a machine's rows. A text may come several times, so each row speaks for one example at most."""
    # Only the digest counts, which a row without a text has from its id.
    new = [Example("", None, None, (), saved_digest=digest, origin=row.origin) for row, digest, _ in rows]
    repeats = repeated_checks(memory.examples, new)
    answers: dict[str | None, deque[Example]] = defaultdict(deque)
    for example in memory.examples:
        if example.source == "machine":
            answers[example.digest].append(example)
    matched = []
    for position, (row, digest, named) in enumerate(rows):
        is_named = named is not None and named.digest == digest
        old = memory.examples[repeats[position]] if position in repeats else None
        if row.origin.source == "machine" and answers[digest]:
            old = answers[digest].popleft()
        if old is None and named and named.source == row.origin.source and has_own_id(named):
            # The same ticket, drawn again, or with its text touched up on the same sheet.
            is_same_sheet = bool(row.origin.draw) and named.origin == row.origin
            old = named if is_named or is_same_sheet else None
        if old is None and not row.text:
            raise UsageError(f"{place(row.number)} has no text. A new {row.origin.source} row needs one.")
        if old is None:
            changes.added.append(replace(row, id=None) if is_named else row)
            continue
        matched.append((row.origin, old.origin))
        changes.ids[row.number] = old.id
        if label_keys(old.labels) == label_keys(row.labels) or old.id in changes.relabelled:
            changes.unchanged += 1
        else:
            changes.relabelled[old.id] = row.labels
            if old.source == "machine":
                changes.by_machine.add(old.id)
    shrunk = shrunk_draws(matched)
    changes.added = [replace(row, origin=shrunk.get(row.origin, row.origin)) for row in changes.added]


def apply_changes(parts: Parts, changes: Changes, *, measures: bool = True, known: Encoded | None = None) -> None:
    """Make them one edit. Where that adds or relabels checks, it `measures` the model on them as part of it.

    The texts in `known` are not encoded again.
    """
    if not (changes.added or changes.relabelled):
        return
    parts.check_reads_labels()
    rows = changes.added
    origins = [row.origin for row in rows]
    for source in {origin.source for origin in origins}:
        parts.check_source(source)
    texts = [(row.text, row.text_pair) for row in rows]
    encoded = encode_missing(known, texts, parts.encoder.encode).of_texts(texts)

    def change(before: Memory) -> Memory:
        memory = relabel(before, list(changes.relabelled), list(changes.relabelled.values()))
        memory = memory.with_examples(
            replace(old, correction=0, origin=Origin("machine")) if old.id in changes.by_machine else old
            for old in memory.examples
        )
        memory = add(memory, encoded, [row.labels for row in rows], [row.id for row in rows], origins, correction=True)
        if changes.none_label is not None:
            memory = with_none_class(memory, changes.none_label)
        return with_check_figures(parts.readout, memory) if measures and not memory.has_checks_of(before) else memory

    def summarize(before: Memory, after: Memory) -> Action:
        labels = chain(*(row.labels for row in rows), *changes.relabelled.values())
        action: Action = {
            "action": "apply",
            "added": [example.id for example in after.examples[len(before) :]],
            "relabelled": list(changes.relabelled),
            "labels": list(dict.fromkeys(labels)),
        }
        sources = {origin.source for origin in origins}
        sources |= {"machine" if name in changes.by_machine else "person" for name in changes.relabelled}
        if origins and origins[0].source == "check":
            action["source"] = "check"
        elif sources == {"machine"}:
            action["source"] = "machine"
        return action

    before, after = parts.store.edit(change, summarize)
    for row, example in zip(rows, after.examples[len(before) :], strict=True):
        changes.ids.setdefault(row.number, example.id)  # a machine's answer shares the number of its check


def side_effects(readout: Readout, before: Memory, after: Memory, changes: Changes) -> tuple[int, list[ChangedAnswer]]:
    """Score the other examples, each without itself. Return how many, and those whose answer the changes turn."""
    others = before.filtered(lambda example: example.is_by_people and example.id not in changes.relabelled)
    rows = others.rows.take(range(0, len(others), 1 + len(others) // _MOST_COMPARED))
    old = _answers(readout, before, rows, leave_out=True)
    new = _answers(readout, after, rows, leave_out=True)
    compared = map(ChangedAnswer, rows.examples, old, new)
    return len(rows), [changed for changed in compared if changed.before != changed.after]


def _digest_meant(row: Row, named: Example | None, place: str) -> str | None:
    """Return the digest of the text that a row means. `named` is the example that has the row's id."""
    if named is not None and named.kind == "example":
        if not row.text and has_own_id(named):
            return named.digest
        # A spreadsheet may have changed the text's spacing.
        if row.text and named.text and label_key(named.text) == row.loose_text[0]:
            return named.digest
    if not row.text:
        raise UsageError(
            f"{place} has a label, but no text and no known id. Only ids that you gave the model count, not the "
            "numbers that it gave out. Give the row its text, or clear its label."
        )
    return row.digest


def has_own_id(example: Example) -> bool:
    return isinstance(example.id, str) or example.own_number


def _answers(readout: Readout, memory: Memory, rows: Rows, *, leave_out: bool) -> list[list[Label]]:
    labels = memory.labels
    blocks = Scorer(readout, memory).answers(Encoded.of_rows(rows), leave_out=leave_out)
    return [[labels[index] for index in np.flatnonzero(line)] for block in blocks for line in block.given]
