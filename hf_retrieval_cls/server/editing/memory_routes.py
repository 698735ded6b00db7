"""The routes that show and edit the examples and the classes, and that list the suspects among the examples."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Annotated, cast

from fastapi import HTTPException, Query

from ...data.sources import Row
from ...inference.classifier import Classifier
from ...inference.editable import Labels
from ...inference.erasing import Erasure
from ...memory.edits import overruled_corrections
from ...memory.history import removed_examples
from ...memory.inputs import Records, as_list, one_each, text_digest
from ...memory.labels import LabelSet, label_key, label_keys, required_label
from ...memory.memory import Memory, example_records
from ...memory.rows import Example, Origin
from ...review.applying import Changes, apply_changes, changes_for
from ...review.suspects import suspects_of
from ...support import JsonObject, UsageError, muted, quote_value
from ..bodies import Count, Dropping, Erasing, Keeping, Merging, NewExamples, NewLabel, Renaming, with_notes
from ..worker import ThisWorker, current_router
from .conflicts import Subject
from .protocol import EditAttempt

_MOST_SUSPECTS = 100
_MOST_WORDS = 20
_MOST_PREVIEWED = 20
# Accents, and apostrophes of every shape, which people type differently or not at all.
_IGNORED = re.compile("[\u0300-\u036f'`\u2018\u2019\u02bc]")
# Quotation marks, and the punctuation around a word that is pasted from a sentence.
_PUNCTUATION = '"\u201c\u201d\u201e\u00ab\u00bb,;:.!?()\u3001\u3002\u300c\u300d'

example_routes = current_router("Examples")
class_routes = current_router("Classes", "/classes")


@example_routes.get("/examples")
def list_examples(
    worker: ThisWorker,
    search: str = "",
    label: str | None = None,
    ids: Annotated[list[str] | None, Query(alias="id")] = None,
    newest_first: bool = False,
    offset: Count = 0,
    limit: Count = 2**31,
) -> JsonObject:
    """Gives the `examples` whose text, class or id holds every word of `search`, and their `total`.

    Case, accents and the punctuation around a word do not count. The very id comes first, and then the very class.
    """
    memory = worker.model._parts.store.memory
    examples = memory.own_examples[:: -1 if newest_first else 1]
    if label is not None:
        key = label_key(label)
        examples = [example for example in examples if key in map(label_key, example.labels)]
    if wanted := set(ids or ()):
        examples = [example for example in examples if str(example.id) in wanted]
    examples = _matching(examples, search)
    return {"examples": example_records(memory, examples[offset : offset + limit]), "total": len(examples)}


@example_routes.get("/examples/{example_id:path}")
def get_example(worker: ThisWorker, example_id: str) -> JsonObject:
    """Gives one example."""
    return find_example(worker.model, example_id)


@example_routes.post("/examples")
async def add_examples(worker: ThisWorker, body: NewExamples, edit: EditAttempt) -> JsonObject:
    """Remembers examples, and gives their `ids`. Any `notes` name a correction that one of them overrules."""
    records = body.records(worker.model)
    labels = body.given_labels(records, worker.model)
    ids = records.ids() if body.ids is None else body.ids

    def add(model: Classifier) -> JsonObject:
        known = len(model._parts.store.memory)
        added = model.add_examples(records.texts, cast(Labels, labels), records.pairs, ids=ids, source=body.source)
        records.notes += overruled_corrections(model._parts.store.memory, known)
        return with_notes({"ids": added}, records.notes)

    named = [label for given in labels for label in (given if isinstance(given, list) else [given])]
    return await edit.make(Subject(digests=_digests(records), labels=named), add)


@example_routes.patch("/examples/{example_id:path}")
async def relabel_example(example_id: str, body: NewLabel, edit: EditAttempt) -> JsonObject:
    """Gives an example another label, and answers with the example."""
    given = body.label if body.labels is None else body.labels
    if given is None or (body.label is not None and body.labels is not None):
        raise UsageError("Give either `label`, or `labels` for tags.")

    def relabel(model: Classifier) -> JsonObject:
        model.relabel(find_example(model, example_id)["id"], given)
        return find_example(model, example_id)

    return await edit.make(Subject(ids=[example_id], labels=as_list(given, "labels")), relabel)


@example_routes.delete("/examples/{example_id:path}")
async def remove_example(example_id: str, edit: EditAttempt, purge: bool = False) -> JsonObject:
    """Forgets an example, and answers with it.

    `purge` erases its text from all that the folder holds, for good, also where it was removed earlier. The answer
    then counts what was `erased` by place, and has `notes`, one for each place that may still hold the text.
    """

    def remove(model: Classifier) -> JsonObject:
        example = find_example(model, example_id, also_removed=purge)
        with muted():  # the answer has the notes
            erasure = model.remove_examples(example["id"], purge=purge)
        return example if erasure is None else example | _counted(erasure)

    return await edit.make(Subject(ids=[example_id]), remove)


@example_routes.post("/corrections")
async def correct(worker: ThisWorker, body: NewExamples, edit: EditAttempt) -> JsonObject:
    """Adds new texts and relabels known ones, as one edit. Sending it twice changes nothing.

    Gives the counts, and the `ids` that the rows have in the memory. A row whose id was taken gets another, and one
    whose text has been erased is left out and has none. `notes` say so.
    """
    records = body.records(worker.model)
    labels = one_each(body.given_labels(records, worker.model), len(records.texts), "labels")
    ids = records.ids() if body.ids is None else body.ids
    one_each(ids, len(records.texts), "ids")
    origin = Origin.of(body.source, records.texts)
    rows = [
        Row(index, text, pair, label_set(worker.model, labels[index], f"labels[{index}]"), ids[index], origin=origin)
        for index, (text, pair) in enumerate(zip(records.texts, records.pairs, strict=True))
    ]
    named = [str(row.id) for row in rows if not row.text]
    subject = Subject(digests=_digests(records), ids=named, labels=list(chain(*(row.labels for row in rows))))

    def apply(model: Classifier) -> JsonObject:
        return apply_rows(model, changes_for(model._parts, rows, "texts[{}]".format), rows, records.notes)

    return await edit.make(subject, apply)


@example_routes.post("/erasures/preview")
async def preview_erasure(worker: ThisWorker, body: Erasing) -> JsonObject:
    """Gives what POST /erasures would erase by place, how many different `texts` that is, and the `first` of them."""

    def search(model: Classifier) -> Erasure:
        with muted():  # the answer has the notes
            return model.erase(body.text, dry_run=True)

    # It takes the same locks as an edit, so it waits its turn among them.
    erasure = await worker.served.edit(search)
    # A row without a text is known by its id.
    texts = {(found["text"] or found["id"], found["text_pair"]): found for found in erasure["found"]}
    return _counted(erasure) | {"texts": len(texts), "first": list(texts.values())[:_MOST_PREVIEWED]}


@example_routes.post("/erasures")
async def erase(body: Erasing, edit: EditAttempt) -> JsonObject:
    """Erases every text that contains a phrase, for good, from all that the folder holds.

    The answer counts what was `erased` by place, and has `notes`, one for each place that may still hold a text.
    """

    def erase_phrase(model: Classifier) -> JsonObject:
        with muted():  # the answer has the notes
            return _counted(model.erase(body.text))

    return await edit.make(Subject(), erase_phrase)


@example_routes.get("/suspects")
def suspects(worker: ThisWorker, quick: bool = False) -> JsonObject:
    """Gives the `suspects`: examples whose label the others speak against, each with the `suggested` labels.

    `quick` takes the last list, less the examples that have changed since.
    """
    memory = worker.model._parts.store.memory
    kept = worker.desk.marked("keep")
    found = worker.suspects.of(memory, lambda: _suspects(memory, _MOST_SUSPECTS + len(kept)), may_be_old=quick)
    present = {(example.id, _suspect_key(example)) for example in memory.examples}
    records = [
        record
        for example, record in found
        if (example.id, _suspect_key(example)) in present and _suspect_key(example) not in kept
    ]
    return {"suspects": records[:_MOST_SUSPECTS]}


@example_routes.post("/suspects/keep", status_code=204)
async def keep(worker: ThisWorker, body: Keeping, edit: EditAttempt) -> None:
    """Notes that a suspect's label is right, so that it is no longer listed. The model stays as it is."""

    def mark(model: Classifier) -> None:
        memory = model._parts.store.memory
        name = find_example(model, str(body.id))["id"]
        keys = [_suspect_key(example) for example in memory.examples if example.id == name]
        worker.desk.mark("keep", keys, memory.last_entry_id, is_set=True)

    await edit.make(Subject(ids=[str(body.id)]), mark)


@class_routes.post("/rename")
async def rename_class(body: Renaming, edit: EditAttempt) -> JsonObject:
    """Renames a class, and gives the `labels`."""
    return await _edit_classes(edit, Subject(labels=[body.old]), lambda model: model.rename_class(body.old, body.new))


@class_routes.post("/merge")
async def merge_classes(body: Merging, edit: EditAttempt) -> JsonObject:
    """Folds classes into one, and gives the `labels`."""
    subject = Subject(labels=[*body.labels, body.into])
    return await _edit_classes(edit, subject, lambda model: model.merge_classes(body.labels, body.into))


@class_routes.post("/drop")
async def drop_class(body: Dropping, edit: EditAttempt) -> JsonObject:
    """Removes a class with its examples, or takes a tag off its examples, and gives the `labels`."""
    return await _edit_classes(edit, Subject(whole_classes=[body.label]), lambda model: model.drop_class(body.label))


async def _edit_classes(edit: EditAttempt, subject: Subject, change: Callable[[Classifier], object]) -> JsonObject:
    def labels_after(model: Classifier) -> JsonObject:
        change(model)
        return {"labels": model.labels}

    return await edit.make(subject, labels_after)


def find_example(model: Classifier, name: str, *, also_removed: bool = False) -> JsonObject:
    memory, history = model._parts.store.snapshot()
    examples = [*memory.examples, *removed_examples(history)] if also_removed else memory.own_examples
    for example in examples:
        if str(example.id) == name:
            return example_records(memory, [example])[0]
    raise HTTPException(404, f"The memory has no example with the id {quote_value(name)}. It may have been removed.")


def label_set(model: Classifier, given: object, place: str) -> LabelSet:
    labels = [required_label(label, place) for label in as_list(given, place)]
    return model._parts.store.memory.space.checked(labels, place)


def apply_rows(model: Classifier, changes: Changes, rows: list[Row], notes: Sequence[str] = ()) -> JsonObject:
    """Make the changes that these rows ask for one edit, and count what that did."""
    apply_changes(model._parts, changes)
    answer = changes.counts() | {"ids": list(map(changes.id_of, rows))}
    return with_notes(answer, [*notes, *changes.notes()])


def _counted(erasure: Erasure) -> JsonObject:
    return {"erased": Counter(found["place"] for found in erasure["found"]), "notes": erasure["notes"]}


def _digests(records: Records) -> set[str]:
    return set(map(text_digest, records.texts, records.pairs))


def _matching(examples: list[Example], search: str) -> list[Example]:
    """Return the example with that id, then those of a class of that name, then all that hold every word."""
    pieces = _folded(search).split()[:_MOST_WORDS]
    if not pieces:
        return examples
    typed = " ".join(pieces)
    words = [word.strip(_PUNCTUATION) or word for word in typed.replace(",", " ").split()]
    wanted_id = re.sub(r"^(id |#)", "", typed)
    ranked: list[list[Example]] = [[], [], []]
    for example in examples:
        name = _folded(str(example.id))
        labels = [_folded(str(label)) for label in example.labels]
        content = " ".join([name, *labels, _folded(example.text or ""), _folded(example.text_pair or "")])
        if name in (typed, wanted_id):
            ranked[0].append(example)
        elif typed in labels:
            ranked[1].append(example)
        elif all(word in content for word in words):
            ranked[2].append(example)
    return [example for rank in ranked for example in rank]


def _folded(text: str) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKD", text.replace("\u00b4", ""))).casefold()


def _suspect_key(example: Example) -> str:
    """Name a text under its labels, so that it can be a suspect again under others."""
    return f"{example.digest}:{'|'.join(sorted(label_keys(example.labels)))}"


def _suspects(memory: Memory, most: int) -> list[tuple[Example, JsonObject]]:
    """Return each suspect, with what the route says of it."""
    labelled = memory.filtered(lambda example: example.is_by_people)
    found = []
    for suspect in suspects_of(labelled, most=most):
        example = labelled.examples[suspect.row]
        neighbors = [_public(labelled.examples[row]) for row in suspect.neighbors]
        found.append((example, _public(example) | {"suggested": suspect.suggested, "neighbors": neighbors}))
    return found


def _public(example: Example) -> JsonObject:
    return replace(example, own_number=False).to_record()
