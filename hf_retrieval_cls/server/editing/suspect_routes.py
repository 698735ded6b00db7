"""The routes that list the examples whose label looks wrong, and that keep one which is right."""

from dataclasses import replace

from fastapi import APIRouter, Depends

from ...inference.classifier import Classifier
from ...memory.labels import label_keys
from ...memory.memory import Memory
from ...memory.rows import Example
from ...review.suspects import suspects_of
from ...support.formats import JsonObject
from ..bodies import Keeping
from ..served import ServedModel
from ..slow import SlowValue
from .conflicts import Subject
from .memory_routes import find_example
from .protocol import EditAttempt

_MOST_SUSPECTS = 100
# An example, and what the route says of it.
_Found = tuple[Example, JsonObject]


def suspect_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Examples"], prefix="/suspects", dependencies=[Depends(served.current)])
    last = SlowValue[list[_Found]]()

    @router.get("")
    def suspects(quick: bool = False) -> JsonObject:
        """Gives the `suspects`: examples whose label the others speak against, each with the `suggested` labels.

        `quick` takes the last list, less the examples that have changed since.
        """
        memory = served.model.parts.store.memory
        kept = served.desk.marked("keep")
        found = last.get(memory, lambda: _suspects(memory, _MOST_SUSPECTS + len(kept)), may_be_old=quick)
        present = {(example.id, _key(example)) for example in memory.examples}
        labels = set(memory.labels)
        records = [
            record
            for example, record in found
            if (example.id, _key(example)) in present
            and _key(example) not in kept
            and labels.issuperset(record["suggested"])
        ]
        return {"suspects": records[:_MOST_SUSPECTS]}

    @router.post("/keep", status_code=204)
    async def keep(body: Keeping, edit: EditAttempt) -> None:
        """Notes that a suspect's label is right, so that it is no longer listed. The model stays as it is."""

        def mark(model: Classifier) -> None:
            memory = model.parts.store.memory
            name = find_example(model, str(body.id))["id"]
            keys = [_key(example) for example in memory.examples if example.id == name]
            served.desk.mark("keep", keys, memory.last_entry_id, is_set=True)

        await edit.make(Subject(ids=[str(body.id)]), mark)

    return router


def _key(example: Example) -> str:
    """Name a text under its labels, so that it can be a suspect again under others."""
    return f"{example.digest}:{'|'.join(sorted(label_keys(example.labels)))}"


def _suspects(memory: Memory, most: int) -> list[_Found]:
    own = memory.filtered(lambda example: example.is_by_people)
    found = []
    for suspect in suspects_of(own, most=most):
        example = own.examples[suspect.row]
        neighbors = [_public(own.examples[row]) for row in suspect.neighbors]
        found.append((example, _public(example) | {"suggested": suspect.suggested, "neighbors": neighbors}))
    return found


def _public(example: Example) -> JsonObject:
    return replace(example, own_number=False).to_record()
