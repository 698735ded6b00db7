"""The routes behind the page's daily loop: corrections, suspects, the inbox and its topics."""

import io
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response

from ..data.sources import Row
from ..data.writing import write_table
from ..inference.classifier import Classifier
from ..memory.inputs import as_list, one_each
from ..memory.labels import LabelSet, required_label
from ..memory.memory import Memory
from ..memory.rows import Example, Origin
from ..review.applying import apply_changes, changes_for
from ..review.pool import Pool, described_row
from ..review.sheets import PREDICTION_COLUMNS, WiderTable, reviewed_cells
from ..review.suspects import suspects_of
from ..support.caching import LastValue
from ..support.formats import JsonObject
from .bodies import InboxLabels, InboxRows, NewExamples, with_notes
from .inbox import Inbox, Inboxes
from .served import ServedModel

_MOST_SUSPECTS = 100
_MEDIA_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}


def correction_routes(served: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Examples"], dependencies=[Depends(served.refresh)])
    last = LastValue[list[JsonObject]]()

    @router.post("/corrections")
    async def correct(body: NewExamples) -> JsonObject:
        """Adds new texts and relabels known ones, as one edit. Sending it twice changes nothing. Gives the counts."""
        records = body.records(served.model)
        texts = records.texts
        pairs = records.pairs
        labels = one_each(body.given_labels(records, served.model), len(texts), "labels")
        ids = records.ids() if body.ids is None else body.ids
        one_each(ids, len(texts), "ids")
        rows = [
            Row(index, texts[index], pairs[index], _label_set(served.model, own, f"labels[{index}]"), ids[index])
            for index, own in enumerate(labels)
        ]
        origin = Origin.of(body.source, texts)
        rows = [replace(row, origin=origin) for row in rows]
        return with_notes(await served.edit(lambda model: _apply(model, rows, "texts")), records)

    @router.get("/suspects")
    def suspects() -> JsonObject:
        """Gives the `suspects`: examples whose label the others speak against, each with the `suggested` labels."""
        memory = served.model.parts.store.memory
        return {"suspects": last.get(memory, lambda: _suspects(memory))}

    return router


def inbox_routes(served: ServedModel, inboxes: Inboxes) -> APIRouter:
    router = APIRouter(tags=["The inbox"], prefix="/inbox", dependencies=[Depends(served.refresh)])

    def pool(current: Inbox) -> Pool:
        if (found := current.pool(served.model)) is None:
            raise HTTPException(409, "The inbox is still being encoded. GET /inbox shows how far that is.")
        return found

    @router.get("")
    def review(limit: Annotated[int, Query(ge=0, le=100)] = 10) -> JsonObject:
        """Gives the progress, and the `next` rows as `suggest` does. That is null until all rows are `encoded`."""
        model = served.model
        current = inboxes.current()
        ready = current.pool(model)
        return current.progress(model) | {"next": current.next_rows(model, ready, limit) if ready else None}

    @router.post("/labels")
    async def label_rows(body: InboxLabels) -> JsonObject:
        """Makes rows examples, as one edit. Gives the counts."""
        labels = _label_set(served.model, body.labels, "labels")

        def label(model: Classifier) -> JsonObject:
            return _apply(
                model, [replace(row, labels=labels) for row in inboxes.current(body.rows).chosen(body.rows)], "rows"
            )

        return await served.edit(label)

    @router.post("/skips", status_code=204)
    async def skip_rows(body: InboxRows) -> None:
        """Leaves rows out of `next`."""
        await served.edit(lambda _: inboxes.current(body.rows).skip(body.rows))

    @router.delete("/skips", status_code=204)
    async def bring_back_skipped_rows(row: Annotated[int | None, Query(ge=0)] = None) -> None:
        """Puts a skipped row back, or all of them."""
        await served.edit(lambda _: inboxes.current().unskip(row))

    @router.get("/topics")
    def topics() -> JsonObject:
        """Gives the `topics` as `discover` does, each with all its `members`."""
        current = inboxes.current()
        ready = pool(current)
        groups = []
        for group in current.topics(served.model.parts.store.memory, ready):
            members = [described_row(current.numbers[place], ready.rows[place]) for place in group["rows"]]
            groups.append({**group, "rows": [member["row"] for member in members], "members": members})
        return {"topics": groups}

    @router.get("/table.{suffix}")
    def download(suffix: Literal["xlsx", "csv"]) -> Response:
        """Gives the inbox as `predict --keep-columns` writes it, with the labels given so far under `correction`."""
        current = inboxes.current()
        wider = WiderTable.of(current.table, PREDICTION_COLUMNS)
        ready = pool(current)
        file = io.BytesIO()
        records = map(wider.record, ready.rows, reviewed_cells(served.model.parts.scorer(), ready))
        write_table(records, dict(zip(wider.keys, wider.headers, strict=True)), f".{suffix}", file)
        headers = {"Content-Disposition": f'attachment; filename="labelled.{suffix}"'}
        return Response(file.getvalue(), headers=headers, media_type=_MEDIA_TYPES[suffix])

    return router


def _label_set(model: Classifier, given: object, place: str) -> LabelSet:
    labels = [required_label(label, place) for label in as_list(given, place)]
    return model.parts.store.memory.space.checked(labels, place)


def _apply(model: Classifier, rows: list[Row], field: str) -> JsonObject:
    changes = changes_for(model.parts, rows, lambda number: f"{field}[{number}]")
    apply_changes(model.parts, changes)
    return {"added": len(changes.added), "relabelled": len(changes.relabelled), "unchanged": changes.unchanged}


def _suspects(memory: Memory) -> list[JsonObject]:
    own = memory.filtered(lambda example: example.is_by_people)
    return [
        _public(own.examples[found.row])
        | {"suggested": found.suggested, "neighbors": [_public(own.examples[row]) for row in found.neighbors]}
        for found in suspects_of(own)[:_MOST_SUSPECTS]
    ]


def _public(example: Example) -> JsonObject:
    return replace(example, own_number=False).to_record()
