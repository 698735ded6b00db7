"""Erasing texts from a model, by a phrase or by ids, and saying what that cannot reach."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from ..encoding.hashing import word_bits
from ..encoding.mail import message_of
from ..memory.erasing import Doomed, without_examples
from ..memory.history import append_entry, removed_examples
from ..memory.inputs import purge_mark, text_digest
from ..memory.rows import Example, ExampleId
from ..support import UsageError, quote_values
from .scorer import Parts

if TYPE_CHECKING:
    from ..memory.report import Action

_ELSEWHERE = "Copies elsewhere keep what they have: exports, backups, sheets, and a Hub repository with its commits."


class Found(TypedDict):
    place: str  # "memory", "history", "corpus", "inbox", "collected", or the subfolder of another model
    id: ExampleId | None
    text: str | None
    text_pair: str | None


class Erasure(TypedDict):
    found: list[Found]
    notes: list[str]  # one for each place that was not reached


@dataclass
class Findings:
    """What a search has found so far."""

    found: list[Found] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)  # by which those texts are kept out from now on
    notes: list[str] = field(default_factory=list)

    def add(self, found: Found, marks: set[str] | None = None) -> None:
        """Note a find. Unless other `marks` are given, its text is kept out wherever it comes from."""
        self.found.append(found)
        if marks:
            self.marks |= marks
        elif found["text"]:
            self.marks.add(purge_mark(text_digest(found["text"], found["text_pair"])))


# Searches what the model's folders hold beside it. Unless it is a dry run, the next save there erases what it finds.
SearchFolders = Callable[[Doomed, bool], Findings]
IsDoomed = Callable[[Example], bool]


def erase_phrase(parts: Parts, phrase: object, search_folders: SearchFolders, *, dry_run: bool) -> Erasure:
    doomed = Doomed.containing(phrase)
    memory, history = parts.store.snapshot()
    with_texts = [example for example in memory.examples if example.text and example.kind != "name"]
    if len(with_texts) > 1 and not dry_run and all(map(doomed.matches_example, with_texts)):
        raise UsageError(f"All {len(with_texts):,} examples contain {doomed.phrase!r}. Give a longer phrase.")
    erasure = _erase(parts, doomed, doomed.matches_example, search_folders, dry_run)

    # An inbox's row may have the phrase beside its text. Only the user knows whether an example came from that row.
    digests = {text_digest(found["text"], found["text_pair"]) for found in erasure["found"] if found["text"]}
    examples = [*memory.examples, *removed_examples(history)]
    if spared := [one.id for one in examples if one.digest in digests and not doomed.matches_example(one)]:
        note = f"The model has the text of such a row without the phrase. To erase it, purge {quote_values(spared)}."
        erasure["notes"].insert(0, note)
    return erasure


def erase_examples(parts: Parts, ids: Sequence[object], search_folders: SearchFolders) -> Erasure:
    """Erase these examples and all copies of their texts, but for other examples, which are named instead."""
    memory, history = parts.store.snapshot()
    names = {str(example_id) for example_id in ids}
    named = [example for example in (*memory.examples, *removed_examples(history)) if str(example.id) in names]
    if missing := names - {str(example.id) for example in named}:
        raise UsageError(f"Neither the memory nor its history has the id {quote_values(sorted(missing))}.")

    doomed = Doomed.copies_of(named, message_of)
    present = {(example.id, example.text) for example in memory.examples}

    def is_doomed(example: Example) -> bool:
        is_spared = (example.id, example.text) in present
        return str(example.id) in names or (not is_spared and doomed.matches_example(example))

    erasure = _erase(parts, doomed, is_doomed, search_folders, False)
    if copies := [example.id for example in parts.store.memory.examples if doomed.matches_example(example)]:
        erasure["notes"].insert(0, f"The memory has the same text under the id {quote_values(copies)} too.")
    erasure["notes"].append("Longer texts that merely contain its words may stay. `erase` reaches those.")
    return erasure


def search_model(parts: Parts, doomed: Doomed, is_doomed: IsDoomed, findings: Findings) -> IsDoomed:
    """Note what is doomed in a model's memory, history and corpus, and return the test that found its rows."""
    memory, history = parts.store.snapshot()
    # Unlabelled rows have no text, but their words spell it. Those that have every token of the phrase go too.
    ids: set[ExampleId] = set()
    if "words" in memory.rows.arrays and any(example.kind == "unlabelled" for example in memory.examples):
        segmenter = parts.encoder.segmenter
        # Some tokenizers spell a word differently after a space.
        forms = [form for spelling in doomed.spellings for form in (spelling, f" {spelling}")]
        for tokens in filter(None, segmenter.token_ids(forms)):
            bits = word_bits([tokens], segmenter.layout.blanks)[0]
            for rows in (memory.rows, *(entry.undo.inserted for entry in history)):
                has_all = ((rows.arrays["words"] & bits) == bits).all(1)
                ids.update(rows.examples[row].id for row in np.flatnonzero(has_all))

    def is_found(example: Example) -> bool:
        return is_doomed(example) or (example.kind == "unlabelled" and example.id in ids)

    for place, examples in (("memory", memory.examples), ("history", removed_examples(history))):
        for example in filter(is_found, examples):
            findings.add(Found(place=place, id=example.id, text=example.text, text_pair=example.text_pair))
    for text in filter(doomed.matches, parts.corpus.own_texts() if parts.corpus else ()):
        findings.add(Found(place="corpus", id=None, text=text, text_pair=None))
    return is_found


def _erase(parts: Parts, doomed: Doomed, is_doomed: IsDoomed, search_folders: SearchFolders, dry_run: bool) -> Erasure:
    own = Findings(marks=set(doomed.marks))
    is_doomed = search_model(parts, doomed, is_doomed, own)
    beside = search_folders(replace(doomed, marks=own.marks), dry_run)
    marks = own.marks | beside.marks
    ids = dict.fromkeys(found["id"] for found in own.found if found["id"] is not None)
    action: Action = {"action": "purge", "ids": list(ids)}

    if not dry_run and (own.found or marks - parts.store.memory.purged):
        memory, history = without_examples(*parts.store.snapshot(), is_doomed)
        memory = replace(memory, purged=memory.purged | marks)
        parts.store.commit(*append_entry(history, memory, memory, action))
        if parts.corpus:
            parts.corpus.erase(doomed.matches)
    notes = dict.fromkeys([*_not_reached(parts, doomed), *beside.notes, _ELSEWHERE])
    return {"found": own.found + beside.found, "notes": list(notes)}


def _not_reached(parts: Parts, doomed: Doomed) -> list[str]:
    memory, history = parts.store.snapshot()
    notes = []
    names: list[object] = [*memory.labels, *(example.id for example in memory.examples)]
    names += [memory.key_settings.get("question"), memory.key_settings.get("template")]
    for entry in history:
        for key, value in entry.summary.items():
            if key not in ("time", "action", "of", "source"):
                names += value if isinstance(value, list) else [value]
    if doomed.phrase and any(doomed.is_in(name) for name in set(names) if isinstance(name, str)):
        notes.append("The phrase is also in an id, in the name of a class or an editor, or in the encoder's question.")
    if without_text := Counter(example.kind for example in memory.examples if example.text is None):
        how = "only by their tokens" if without_text.keys() == {"unlabelled"} else "only by their ids"
        notes.append(f"The memory has the keys of {without_text.total():,} texts that it can find {how}.")
    if parts.corpus and parts.corpus.is_indexed:
        notes.append("The indexed corpus was not searched. Build it again without the texts, and call `set_corpus`.")
    elif parts.corpus:
        notes.append("The corpus keeps the vector of an erased text, until `set_corpus` replaces it.")
    if "training" in memory.used:
        notes.append("What the encoder has learned from a text stays in its weights, until it is trained again.")
    return notes
