"""The routes that show and edit the memory."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, cast

from fastapi import APIRouter, Depends, HTTPException, Query

from ..evaluation.remeasuring import reestimate
from ..inference.classifier import Classifier
from ..inference.editable import Labels, example_records
from ..inference.measuring.wording import class_records, describe_miss, what_figures_are_about
from ..memory.edits import overruled_corrections
from ..memory.history import PURGE_STAYS, removed_examples
from ..memory.labels import label_key
from ..memory.rows import Example
from ..storage.collected import Collected
from ..storage.writer import note_on_copies
from ..support.errors import UsageError, quote_value
from ..support.formats import JsonObject
from .bodies import Measuring, Merging, NewExamples, NewLabel, Renaming, with_notes
from .drift import check_figures, traffic_since_checks
from .served import ServedModel, version_of

Count = Annotated[int, Query(ge=0, le=2**31)]


def example_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Examples"], dependencies=[Depends(served.refresh)])

    @router.get("/examples")
    def list_examples(
        search: str = "",
        label: str | None = None,
        ids: Annotated[list[str] | None, Query(alias="id")] = None,
        newest_first: bool = False,
        offset: Count = 0,
        limit: Count = 2**31,
    ) -> JsonObject:
        """Gives the `examples` whose text or id holds every word of `search`, and their `total`."""
        memory = served.model.parts.store.memory
        examples = _matching(memory.own_examples, search, label, set(ids or ()))
        if newest_first:
            examples.reverse()
        return {"examples": example_records(memory, examples[offset : offset + limit]), "total": len(examples)}

    @router.post("/examples")
    async def add_examples(body: NewExamples) -> JsonObject:
        """Remembers examples, and gives their `ids`. Any `notes` name a correction that one of them overrules."""
        records = body.records(served.model)
        labels = cast(Labels, body.given_labels(records, served.model))
        given = records.ids() if body.ids is None else body.ids

        def add(model: Classifier) -> JsonObject:
            ids = model.add_examples(records.texts, labels, records.pairs, ids=given, source=body.source)
            memory = model.parts.store.memory
            records.notes += overruled_corrections(memory, len(memory) - len(ids))
            return with_notes({"ids": ids}, records)

        return await served.edit(add)

    @router.get("/examples/{example_id:path}")
    def get_example(example_id: str) -> JsonObject:
        """Gives one example."""
        return _example(served.model, example_id)

    @router.patch("/examples/{example_id:path}")
    async def relabel_example(example_id: str, body: NewLabel) -> JsonObject:
        """Gives an example another label, and answers with the example."""
        given = body.label if body.labels is None else body.labels
        if given is None or (body.label is not None and body.labels is not None):
            raise UsageError("Give either `label`, or `labels` for tags.")

        def relabel(model: Classifier) -> JsonObject:
            model.relabel(_example(model, example_id)["id"], given)
            return _example(model, example_id)

        return await served.edit(relabel)

    @router.delete("/examples/{example_id:path}")
    async def remove_example(example_id: str, purge: bool = False) -> JsonObject:
        """Forgets an example, and answers with it.

        `purge` erases its text from the history too, for good, also where it was removed earlier. The answer then has
        `notes`, one for each place that may still hold the text.
        """

        def remove(model: Classifier) -> JsonObject:
            example = _example(model, example_id, also_removed=purge)
            if purge:
                notes = [*model.parts.purge([example["id"]]), note_on_copies(Path(served.name))]
                return example | {"notes": [note for note in notes if note]}
            model.remove_examples(example["id"])
            return example

        return await served.edit(remove)

    return router


def model_routes(served: ServedModel, has_inbox: bool, collected: Collected | None) -> APIRouter:
    router = APIRouter(tags=["The model"], dependencies=[Depends(served.refresh)])

    @router.get("/status")
    def status() -> JsonObject:
        """Gives the `classes` with their sizes, the `estimate`, the `threshold`, and whether those are stale.

        `about` says in a sentence what these figures are true of. `checks` has their figures and their age. With
        --collect, `traffic` has the shares of labels and abstentions since then, and how far they have `moved`.
        """
        model = served.model
        memory = model.parts.store.memory
        return {
            "name": Path(served.name).resolve().name,
            "version": version_of(model),
            "classes": class_records(memory),
            "examples": len(memory.own_examples),
            "multi_label": memory.multi_label,
            "pairs": any(memory.text_pairs),
            "fields": asdict(memory.fields) if memory.fields else None,
            "none_label": memory.none_label,
            "estimate": model.estimate,
            "about": what_figures_are_about(memory) if model.estimate or memory.threshold else None,
            "missed_precision": describe_miss(memory),
            "threshold": model.threshold,
            "target_precision": memory.threshold.target_precision if memory.threshold else None,
            "threshold_is_stale": model.threshold_is_stale,
            "checks": check_figures(memory),
            "traffic": traffic_since_checks(memory, collected),
            "read_only": served.read_only,
            "inbox": has_inbox,
        }

    @router.post("/classes/rename")
    async def rename_class(body: Renaming) -> JsonObject:
        """Renames a class, and gives the `labels`."""
        await served.edit(lambda model: model.rename_class(body.old, body.new))
        return {"labels": served.model.labels}

    @router.post("/classes/merge")
    async def merge_classes(body: Merging) -> JsonObject:
        """Folds classes into one, and gives the `labels`."""
        await served.edit(lambda model: model.merge_classes(body.labels, body.into))
        return {"labels": served.model.labels}

    @router.post("/estimate")
    async def measure_again(body: Measuring) -> JsonObject:
        """Measures the model and sets its threshold again, as `reestimate` does, and gives the new estimate."""
        measure = partial(reestimate, target_precision=body.target_precision)
        return {**await served.edit(measure), "about": what_figures_are_about(served.model.parts.store.memory)}

    @router.get("/history")
    def history() -> JsonObject:
        """Gives the `history`: the edits that can be undone, oldest first."""
        return {"history": served.model.history()}

    @router.post("/undo")
    async def undo() -> JsonObject:
        """Takes back the last edit, whoever made it, and gives its entry. For a purge, `notes` say that it stays."""
        entry = await served.edit(Classifier.undo, may_swap=True)
        return {**entry, "notes": [PURGE_STAYS]} if entry["action"] == "purge" else {**entry}

    return router


def _matching(examples: list[Example], search: str, label: str | None, ids: set[str]) -> list[Example]:
    if label is not None:
        key = label_key(label)
        examples = [example for example in examples if key in map(label_key, example.labels)]
    if ids:
        examples = [example for example in examples if str(example.id) in ids]
    if words := search.casefold().split()[:20]:
        examples = [example for example in examples if _holds(example, words)]
    return examples


def _holds(example: Example, words: list[str]) -> bool:
    content = f"{example.id} {example.text or ''} {example.text_pair or ''}".casefold()
    return all(word in content for word in words)


def _example(model: Classifier, name: str, *, also_removed: bool = False) -> JsonObject:
    memory, history = model.parts.store.snapshot()
    examples = [*memory.examples, *removed_examples(history)] if also_removed else memory.own_examples
    for example in examples:
        if str(example.id) == name:
            return example_records(memory, [example])[0]
    raise HTTPException(404, f"The memory has no example with the id {quote_value(name)}. GET /examples shows the ids.")
