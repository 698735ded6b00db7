"""Which texts an erasure means, and rewriting a memory and its history as if those had never been there."""

import html
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

import numpy as np

from ..support import UsageError, quote_value
from .history import Edit, History
from .inputs import INVISIBLE, checked_text, purge_mark, text_digest
from .labels import Label
from .memory import LabelClass, Memory
from .rows import Example, ExampleId

_ENTITY = re.compile(r"&#?\w+;")  # without its semicolon, "&reg" is likelier part of a link
_TAG = re.compile(r"<[^<>]*>")
# A reply quotes with ">", and markup ends a line with a tag.
_LINE_END = re.compile(r"[\n<>]")
# A shorter passage, such as "Thanks", is in many texts that are no copies of it.
_LEAST_QUOTED = 30


@dataclass(frozen=True)
class Doomed:
    """The texts to erase. Case, spacing, markup and the marks of a quotation do not hide one."""

    phrase: str = ""  # any text that contains it
    passages: dict[str, list[str]] = field(default_factory=dict)  # any that is or quotes one; by their first words
    marks: Collection[str] = ()  # any that has such a `purge_mark`
    spellings: Collection[str] = ()  # the phrase or the passages as they were written
    message_of: Callable[[str], str] = str  # a mail without its signature and its thread

    @classmethod
    def containing(cls, phrase: object) -> Self:
        words = _words(checked_text(phrase, "text"))
        if not words:
            raise UsageError(f"text={quote_value(phrase)} is blank. Give the phrase whose texts are to be erased.")
        return cls(phrase=words, spellings=[str(phrase).strip()])

    @classmethod
    def copies_of(cls, examples: Collection[Example], message_of: Callable[[str], str]) -> Self:
        """Mean these examples' texts, also with a signature or inside a thread. "ok" does not mean "book"."""
        passages: dict[str, list[str]] = {}
        marks = set()
        for example in examples:
            for lines in filter(None, (_lines(example.text or ""), _lines(message_of(example.text or "")))):
                passages.setdefault(lines[0].split()[0], []).append(" ".join(lines))
            if example.digest:
                marks.add(purge_mark(example.digest))
        spellings = {example.as_read for example in examples if example.text}
        return cls(passages=passages, marks=marks, spellings=spellings, message_of=message_of)

    def matches(self, text: str, text_pair: str | None = None) -> bool:
        if self.phrase:
            return self.is_in(text) or self.is_in(text_pair or "")
        if purge_mark(text_digest(text, text_pair)) in self.marks:
            return True
        lines = _lines(text)
        starts = {line.split()[0] for line in lines}
        quoted = [one for word in starts for one in self.passages.get(word, ()) if _has_as_lines(lines, one)]
        return any(len(one) >= _LEAST_QUOTED or one == " ".join(_lines(self.message_of(text))) for one in quoted)

    def matches_example(self, example: Example) -> bool:
        if example.text is None or example.kind == "name":  # a class's name is its label, and stays
            return False
        return self.matches(example.text, example.text_pair) or self.is_in(example.read or "")

    def is_in(self, value: str) -> bool:
        """Say whether the phrase stands in a string, as it is written or as its markup would show it."""
        if not self.phrase:
            return False
        forms = {value, _TAG.sub("", value), _TAG.sub(" ", value)}
        return any(self.phrase in _words(form) for form in forms)


def describe_erased(rows: int) -> str:
    return f"Left out {rows:,} {'row whose text has' if rows == 1 else 'rows whose texts have'} been erased."


def _folded(text: str) -> str:
    shown = unicodedata.normalize("NFKC", _ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
    return re.sub("[\u200c\u200d]", "", INVISIBLE.sub("", shown)).casefold()


def _words(text: str) -> str:
    return " ".join(_folded(text).replace(">", " ").split())


def _lines(text: str) -> list[str]:
    return [" ".join(words) for line in _LINE_END.split(_folded(text)) if (words := line.split())]


def _has_as_lines(lines: list[str], passage: str) -> bool:
    """Say whether some of these lines together are the passage, wherever a reply has wrapped it."""
    text = "\n".join(["", *lines, ""])
    found = re.finditer(f"(?= {re.escape(passage)} )", text.replace("\n", " ")) if passage in " ".join(lines) else ()
    return any(text[at.start()] == text[at.start() + len(passage) + 1] == "\n" for at in found)


def without_examples(memory: Memory, history: History, is_doomed: Callable[[Example], bool]) -> tuple[Memory, History]:
    """Take the doomed examples out of every version. Only ids are followed back, so a long history costs little."""
    # Each version that changes gets a revision of its own that no figure was ever measured on.
    old_revisions = dict.fromkeys([*(entry.undo.revision for entry in history), memory.revision])
    revisions = {old: new for new, old in enumerate(old_revisions, memory.edits + 1)}

    order = _Order(memory.examples, is_doomed)
    kept = memory
    if order.doomed:
        kept = replace(memory.with_rows(np.flatnonzero(order.numbers >= 0)), revision=revisions[memory.revision])
    undos = [order.step_back(entry.undo, revisions) for entry in reversed(history)][::-1]

    def marked(classes: tuple[LabelClass, ...]) -> tuple[LabelClass, ...]:
        """Mark the classes that may be left without any example, in this version or in an earlier one."""
        had = {old for old in classes if old.name in order.labels}
        emptied = {old for old in had if old not in memory.classes or not kept.class_sizes[old.name]}
        return tuple(replace(old, was_emptied=True) if old in emptied else old for old in classes)

    entries = []
    for entry, undo in zip(history, undos, strict=True):
        if (classes := marked(undo.inserted_classes)) != undo.inserted_classes:
            undo = replace(undo, inserted_classes=classes)
        entries.append(entry if undo is entry.undo else replace(entry, undo=undo))
    return replace(kept, classes=marked(kept.classes), edits=memory.edits + len(revisions)), tuple(entries)


class _Order:
    """The rows of one version, as a number for each id. Those of the doomed rows are negative."""

    def __init__(self, examples: Iterable[Example], is_doomed: Callable[[Example], bool]) -> None:
        self._is_doomed = is_doomed
        self._number_of: dict[ExampleId, int] = {}
        self._unused = count(1)
        self.doomed: set[ExampleId] = set()
        self.labels: set[Label] = set()  # that a doomed row has had
        self.numbers = self._entered(examples)

    def step_back(self, undo: Edit, revisions: dict[int, int]) -> Edit:
        """Go to the version that `undo` leads to, and return the edit that does so without the doomed rows."""
        was_doomed = self.doomed.copy() if undo.removed or undo.relabelled else set()
        self.doomed.difference_update(undo.removed)
        if gone := [self._number_of.pop(name) for name in undo.removed if name in self._number_of]:
            self.numbers = self.numbers[~np.isin(self.numbers, gone)]

        new = self._entered(undo.inserted.examples)
        steps = np.arange(len(new))
        # A retraining may have dropped rows that these positions counted.
        positions = np.minimum(np.array(undo.positions, int), len(self.numbers) + steps)
        self.numbers = np.insert(self.numbers, positions - steps, new)
        if not self.doomed and was_doomed.isdisjoint(undo.removed):
            return undo

        self.labels.update(label for name, labels, _ in undo.relabelled if name in was_doomed for label in labels)
        stays = np.flatnonzero(new >= 0)
        doomed_before = np.searchsorted(np.flatnonzero(self.numbers < 0), positions[stays]) if len(stays) else 0
        return replace(
            undo,
            removed=tuple(name for name in undo.removed if name not in was_doomed),
            inserted=undo.inserted.take(stays),
            positions=tuple((positions[stays] - doomed_before).tolist()),
            relabelled=tuple(change for change in undo.relabelled if change[0] not in was_doomed),
            by_machine=tuple(name for name in undo.by_machine if name not in was_doomed),
            revision=revisions[undo.revision] if self.doomed else undo.revision,
        )

    def _entered(self, examples: Iterable[Example]) -> np.ndarray:
        """Give rows new numbers, since an id may have meant another text in a later version."""
        numbers = []
        for example in examples:
            number = next(self._unused)
            if self._is_doomed(example):
                number = -number
                self.doomed.add(example.id)
                self.labels.update(example.labels)
            self._number_of[example.id] = number
            numbers.append(number)
        return np.array(numbers, int)
