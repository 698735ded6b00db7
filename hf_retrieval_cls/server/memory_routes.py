"""The routes that show and edit the memory."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query

from ..inference.classifier import Classifier
from ..memory.labels import label_key
from ..support.errors import UsageError, quote_value, require
from ..support.formats import JsonObject
from .bodies import Measuring, Merging, NewExamples, NewLabel, Renaming
from .served import ServedModel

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
        found = served.classifier.examples()
        words = search.casefold().split()[:20]
        wanted = set(ids or ())
        if label is not None:
            key = label_key(label)
            found = [one for one in found if key in map(label_key, one.get("labels", [one.get("label")]))]
        found = [one for one in found if (not wanted or str(one["id"]) in wanted) and _holds(one, words)]
        return {"examples": found[:: -1 if newest_first else 1][offset : offset + limit], "total": len(found)}

    @router.post("/examples")
    async def add_examples(body: NewExamples) -> JsonObject:
        """Remembers examples, and gives their `ids`."""
        ids = await served.edit(
            lambda model: model.add_examples(body.texts, body.labels, body.text_pairs, ids=body.ids)
        )
        return {"ids": ids}

    @router.get("/examples/{example_id:path}")
    def get_example(example_id: str) -> JsonObject:
        """Gives one example."""
        return _example(served.classifier, example_id)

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
        """Forgets an example, and answers with it. `purge` erases its text from the history too, for good."""

        def remove(model: Classifier) -> JsonObject:
            example = _example(model, example_id)
            model.remove_examples(example["id"], purge=purge)
            return example

        return await served.edit(remove)

    return router


def model_routes(served: ServedModel, has_inbox: bool) -> APIRouter:
    router = APIRouter(tags=["The model"], dependencies=[Depends(served.refresh)])

    @router.get("/status")
    def status() -> JsonObject:
        """Gives the `classes` with their sizes, the `estimate`, the `threshold`, and whether those are stale."""
        model = served.classifier.over(served.classifier.store.memory)
        memory = model.store.memory
        counts = Counter(label for example in memory.own_examples for label in example.labels)
        return {
            "name": Path(served.name).resolve().name,
            "classes": [{"label": label, "examples": counts[label]} for label in model.labels],
            "examples": len(memory.own_examples),
            "multi_label": memory.multi_label,
            "pairs": any(memory.text_pairs),
            "estimate": model.estimate,
            "threshold": model.threshold,
            "target_precision": memory.threshold and memory.threshold.target_precision,
            "threshold_is_stale": model.threshold_is_stale,
            "read_only": served.read_only,
            "inbox": has_inbox,
        }

    @router.post("/classes/rename")
    async def rename_class(body: Renaming) -> JsonObject:
        """Renames a class, and gives the `labels`."""
        await served.edit(lambda model: model.rename_class(body.old, body.new))
        return {"labels": served.classifier.labels}

    @router.post("/classes/merge")
    async def merge_classes(body: Merging) -> JsonObject:
        """Folds classes into one, and gives the `labels`."""
        await served.edit(lambda model: model.merge_classes(body.labels, body.into))
        return {"labels": served.classifier.labels}

    @router.post("/estimate")
    async def measure_again(body: Measuring) -> JsonObject:
        """Measures the model and sets its threshold again, as `reestimate` does, and gives the new estimate."""

        def measure(_: Classifier) -> JsonObject:
            for module, package in (("scipy", "scipy"), ("sklearn", "scikit-learn")):
                require(module, package, "Measuring again")
            from ..evaluation.estimate import reestimate

            return reestimate(served.model, target_precision=body.target_precision)

        return await served.edit(measure)

    @router.get("/history")
    def history() -> JsonObject:
        """Gives the `history`: the edits that can be undone, oldest first."""
        return {"history": served.classifier.history()}

    @router.post("/undo")
    async def undo() -> JsonObject:
        """Takes back the last edit, whoever made it, and gives its entry."""
        return await served.edit(Classifier.undo)

    return router


def _holds(example: JsonObject, words: list[str]) -> bool:
    content = f"{example['id']} {example['text'] or ''} {example.get('text_pair') or ''}".casefold() if words else ""
    return all(word in content for word in words)


def _example(model: Classifier, name: str) -> JsonObject:
    for example in model.examples():
        if str(example["id"]) == name:
            return example
    raise HTTPException(404, f"The memory has no example with the id {quote_value(name)}. GET /examples shows the ids.")
