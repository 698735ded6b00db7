"""The routes that show and edit the examples and the classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Annotated, cast

from fastapi import APIRouter, Depends, HTTPException, Query

from ...data.sources import Row
from ...inference.classifier import Classifier
from ...inference.editable import Labels
from ...inference.inspectable import example_records
from ...memory.edits import overruled_corrections
from ...memory.fields import Records
from ...memory.history import removed_examples
from ...memory.inputs import as_list, one_each, text_digest
from ...memory.labels import LabelSet, label_key, required_label
from ...memory.rows import Origin
from ...review.applying import apply_changes, changes_for
from ...support.errors import UsageError, quote_value
from ...support.formats import JsonObject
from ...support.log import muted
from ..bodies import Count, Dropping, Merging, NewExamples, NewLabel, Renaming, with_notes
from ..served import ServedModel
from .conflicts import Subject
from .protocol import EditAttempt
from .search import found_examples


def example_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Examples"], prefix="/examples", dependencies=[Depends(served.current)])

    @router.get("")
    def list_examples(
        search: str = "",
        label: str | None = None,
        ids: Annotated[list[str] | None, Query(alias="id")] = None,
        newest_first: bool = False,
        offset: Count = 0,
        limit: Count = 2**31,
    ) -> JsonObject:
        """Gives the `examples` whose text, class or id holds every word of `search`, and their `total`.

        Case, accents and apostrophes do not count. The very id comes first, and then the very class.
        """
        memory = served.model.parts.store.memory
        examples = memory.own_examples[:: -1 if newest_first else 1]
        if label is not None:
            key = label_key(label)
            examples = [example for example in examples if key in map(label_key, example.labels)]
        if wanted := set(ids or ()):
            examples = [example for example in examples if str(example.id) in wanted]
        examples = found_examples(examples, search)
        return {"examples": example_records(memory, examples[offset : offset + limit]), "total": len(examples)}

    @router.get("/{example_id:path}")
    def get_example(example_id: str) -> JsonObject:
        """Gives one example."""
        return find_example(served.model, example_id)

    return router


def example_edit_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Examples"], prefix="/examples", dependencies=[Depends(served.current)])

    @router.post("")
    async def add_examples(body: NewExamples, edit: EditAttempt) -> JsonObject:
        """Remembers examples, and gives their `ids`. Any `notes` name a correction that one of them overrules."""
        records = body.records(served.model)
        labels = body.given_labels(records, served.model)
        given = records.ids() if body.ids is None else body.ids

        def add(model: Classifier) -> JsonObject:
            known = len(model.parts.store.memory)
            ids = model.add_examples(records.texts, cast(Labels, labels), records.pairs, ids=given, source=body.source)
            records.notes += overruled_corrections(model.parts.store.memory, known)
            return with_notes({"ids": ids}, records.notes)

        named = [label for own in labels for label in (own if isinstance(own, list) else [own])]
        return await edit.make(Subject(digests=_digests(records), labels=named), add)

    @router.patch("/{example_id:path}")
    async def relabel_example(example_id: str, body: NewLabel, edit: EditAttempt) -> JsonObject:
        """Gives an example another label, and answers with the example."""
        given = body.label if body.labels is None else body.labels
        if given is None or (body.label is not None and body.labels is not None):
            raise UsageError("Give either `label`, or `labels` for tags.")

        def relabel(model: Classifier) -> JsonObject:
            model.relabel(find_example(model, example_id)["id"], given)
            return find_example(model, example_id)

        return await edit.make(Subject(ids=[example_id], labels=as_list(given, "labels")), relabel)

    @router.delete("/{example_id:path}")
    async def remove_example(example_id: str, edit: EditAttempt, purge: bool = False) -> JsonObject:
        """Forgets an example, and answers with it.

        `purge` erases its text from all that the folder holds, for good, also where it was removed earlier. The answer
        then counts what was `erased` by place, and has `notes`, one for each place that may still hold the text.
        """

        def remove(model: Classifier) -> JsonObject:
            example = find_example(model, example_id, also_removed=purge)
            with muted():  # the answer has the notes
                erasure = model.remove_examples(example["id"], purge=purge)
            if erasure is None:
                return example
            return example | {"erased": Counter(one["place"] for one in erasure["found"]), "notes": erasure["notes"]}

        return await edit.make(Subject(ids=[example_id]), remove)

    return router


def correction_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Examples"], dependencies=[Depends(served.current)])

    @router.post("/corrections")
    async def correct(body: NewExamples, edit: EditAttempt) -> JsonObject:
        """Adds new texts and relabels known ones, as one edit. Sending it twice changes nothing.

        Gives the counts, and the `ids` that the rows have in the memory. A row whose id was taken gets another, and one
        whose text has been erased is left out and has none. `notes` say so.
        """
        records = body.records(served.model)
        texts = records.texts
        pairs = records.pairs
        labels = one_each(body.given_labels(records, served.model), len(texts), "labels")
        ids = records.ids() if body.ids is None else body.ids
        one_each(ids, len(texts), "ids")
        rows = [
            Row(index, texts[index], pairs[index], label_set(served.model, own, f"labels[{index}]"), ids[index])
            for index, own in enumerate(labels)
        ]
        origin = Origin.of(body.source, texts)
        rows = [replace(row, origin=origin) for row in rows]
        named = [str(row.id) for row in rows if not row.text]
        subject = Subject(digests=_digests(records), ids=named, labels=list(chain(*(row.labels for row in rows))))
        return await edit.make(subject, lambda model: apply_rows(model, rows, "texts", records.notes))

    return router


def class_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Classes"], prefix="/classes", dependencies=[Depends(served.current)])

    @router.post("/rename")
    async def rename_class(body: Renaming, edit: EditAttempt) -> JsonObject:
        """Renames a class, and gives the `labels`."""

        def rename(model: Classifier) -> JsonObject:
            model.rename_class(body.old, body.new)
            return {"labels": model.labels}

        return await edit.make(Subject(labels=[body.old]), rename)

    @router.post("/merge")
    async def merge_classes(body: Merging, edit: EditAttempt) -> JsonObject:
        """Folds classes into one, and gives the `labels`."""

        def merge(model: Classifier) -> JsonObject:
            model.merge_classes(body.labels, body.into)
            return {"labels": model.labels}

        return await edit.make(Subject(labels=[*body.labels, body.into]), merge)

    @router.post("/drop")
    async def drop_class(body: Dropping, edit: EditAttempt) -> JsonObject:
        """Removes a class with its examples, or takes a tag off its examples, and gives the `labels`."""

        def drop(model: Classifier) -> JsonObject:
            model.drop_class(body.label)
            return {"labels": model.labels}

        return await edit.make(Subject(whole_classes=[body.label]), drop)

    return router


def find_example(model: Classifier, name: str, *, also_removed: bool = False) -> JsonObject:
    memory, history = model.parts.store.snapshot()
    examples = [*memory.examples, *removed_examples(history)] if also_removed else memory.own_examples
    for example in examples:
        if str(example.id) == name:
            return example_records(memory, [example])[0]
    raise HTTPException(404, f"The memory has no example with the id {quote_value(name)}. It may have been removed.")


def label_set(model: Classifier, given: object, place: str) -> LabelSet:
    labels = [required_label(label, place) for label in as_list(given, place)]
    return model.parts.store.memory.space.checked(labels, place)


def apply_rows(model: Classifier, rows: list[Row], field: str, notes: Sequence[str] = ()) -> JsonObject:
    """Make labelled rows one edit, and count what that did. `field` is how messages call them."""
    changes = changes_for(model.parts, rows, lambda number: f"{field}[{number}]")
    apply_changes(model.parts, changes)
    answer = changes.counts() | {"ids": list(map(changes.id_of, rows))}
    return with_notes(answer, [*notes, *changes.notes()])


def _digests(records: Records) -> set[str]:
    return set(map(text_digest, records.texts, records.pairs))
