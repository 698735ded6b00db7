"""The routes that show what people did, and take it back. An *action* is an edit of the model, or a mark."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Query

from ...inference.classifier import Classifier
from ...memory.history import PURGE_STAYS, Entry, retraining_ids
from ...memory.reverting import Revert
from ...memory.timeline import EditConflict, Timeline, describe_action
from ...storage.desk import Desk, Mark
from ...support import JsonObject, UsageError, quote_value
from ..bodies import Count
from ..served import ServedModel
from .conflicts import Subject
from .protocol import MARK_PREFIX, EditAttempt

# Gives the text and the pair that have a digest, where the server still has them.
FindText = Callable[[str], tuple[str | None, str | None] | None]
_MARK_WORDS = {
    ("skip", True): "Skipped {}",
    ("skip", False): "Brought back {}",
    ("keep", True): "Kept the label of {}",
    ("keep", False): "Listed {} as a suspect again",
}


def history_routes(served: ServedModel, find_text: FindText) -> APIRouter:
    router = APIRouter(tags=["The history"], dependencies=[Depends(served.current)])

    @router.get("/history")
    def history() -> JsonObject:
        """Gives the `history`: the edits and their reverts, oldest first."""
        return {"history": served.model.history()}

    @router.get("/actions")
    def actions(
        offset: Count = 0,
        limit: Annotated[int, Query(ge=0, le=1000)] = 30,
        texts: Count = 3,
        only: Annotated[str | None, Query(alias="id")] = None,
    ) -> JsonObject:
        """Gives the `actions` and their `total`: edits, skips and kept suspects, newest first, or the one with an `id`.

        Each has its `words`, who it is `by`, any action that it was `taken_back_by`, its `size`, and as many
        `changes` as `texts` says, each with a text and its labels `before` and `after`.
        """
        return _listed(served.model, served.desk, find_text, slice(offset, offset + limit), texts, only)

    @router.post("/history/{action_id}/revert")
    async def revert(action_id: str, edit: EditAttempt) -> JsonObject:
        """Takes back one action as a new one, and gives that. It is a 409 where a later action depends on it."""

        def take_back(model: Classifier) -> JsonObject:
            if action_id.startswith(MARK_PREFIX):
                return _revert_mark(served.desk, action_id, model._parts.store.memory.last_entry_id)
            return {**model.revert(_entry_id(action_id))}

        def swaps(model: Classifier) -> bool:
            return action_id in map(str, retraining_ids(model._parts.store.snapshot()[1]))

        return await edit.make(Subject(), take_back, swaps)

    @router.post("/undo")
    async def undo(edit: EditAttempt) -> JsonObject:
        """Reverts the newest edit in force, whoever made it, and gives that. For a purge, `notes` say it stays."""

        def take_back(model: Classifier) -> JsonObject:
            entry = model.undo()
            return {**entry, "notes": [PURGE_STAYS]} if entry["action"] == "purge" else {**entry}

        def swaps(model: Classifier) -> bool:
            return Revert.of_newest(Timeline(*model._parts.store.snapshot())).entry.kind == "retrain"

        return await edit.make(Subject(is_everything=True), take_back, swaps)

    return router


def _entry_id(action_id: str) -> int:
    if not (action_id.isascii() and action_id.isdigit() and len(action_id) < 20):
        raise UsageError(f"The history has no action {quote_value(action_id)}. Give an id that it lists.")
    return int(action_id)


class _Place(NamedTuple):
    """Where an action stands in time. A mark stands after the entry that was the last when it was made."""

    entry_id: int
    mark_id: int = 0

    @property
    def action_id(self) -> str:
        return f"{MARK_PREFIX}{self.mark_id}" if self.mark_id else str(self.entry_id)


def _listed(
    model: Classifier, desk: Desk, find_text: FindText, page: slice, texts: int, only: str | None
) -> JsonObject:
    timeline = Timeline(*model._parts.store.snapshot())
    entries = {entry.id: entry for entry in timeline.history}
    marks = {mark.id: mark for mark in desk.marks()}
    places = [*map(_Place, entries), *(_Place(mark.after_entry, mark.id) for mark in marks.values())]
    places = sorted((place for place in places if only in (None, place.action_id)), reverse=True)
    mark_reverters = {mark.reverted: f"{MARK_PREFIX}{mark.id}" for mark in marks.values()}

    def record(entry_id: int, mark_id: int) -> JsonObject:
        if mark_id:
            return _mark_record(marks[mark_id], find_text, texts) | {"taken_back_by": mark_reverters.get(mark_id)}
        return _entry_record(timeline, entries[entry_id], texts)

    return {"actions": [record(*place) for place in places[page]], "total": len(places)}


def _entry_record(timeline: Timeline, entry: Entry, texts: int) -> JsonObject:
    chain = timeline.chain(entry)
    words = describe_action(entry.summary)
    if entry is not chain[0] and entry.kind != "purge":
        verb = "Took back" if chain.index(entry) % 2 else "Restored"
        words = f"{verb} edit {chain[0].id}: {describe_action(chain[0].summary)}"
    changes = timeline.changes(entry)
    revert = None if entry.kind == "purge" else timeline.taken_back_by(entry)
    return {
        "id": entry.id,
        "kind": entry.kind,
        "time": entry.summary["time"],
        "by": entry.summary.get("by"),
        "words": words,
        "size": len(changes),
        "changes": [change.to_record() for change in changes[:texts]],
        "taken_back_by": revert and revert.id,
    }


def _mark_record(mark: Mark, find_text: FindText, texts: int) -> JsonObject:
    found = (find_text(key.partition(":")[0]) for key in mark.keys[:texts])
    size = len(mark.keys)
    return {
        "id": f"{MARK_PREFIX}{mark.id}",
        "kind": mark.kind,
        "time": mark.time,
        "by": mark.by,
        "words": _MARK_WORDS[mark.kind, bool(mark.is_set)].format("1 text" if size == 1 else f"{size:,} texts"),
        "size": size,
        "changes": [{"text": text, "text_pair": pair} for text, pair in filter(None, found)],
    }


def _revert_mark(desk: Desk, action_id: str, after_entry: int) -> JsonObject:
    marks = desk.marks()
    mark = next((mark for mark in marks if f"{MARK_PREFIX}{mark.id}" == action_id), None)
    if mark is None:
        raise UsageError(f"The history has no action {quote_value(action_id)}. Give an id that it lists.")
    marked = desk.marked(mark.kind)
    if changed := {key for key in mark.keys if (key in marked) != mark.is_set}:
        later = next(other for other in reversed(marks) if other.kind == mark.kind and changed & set(other.keys))
        raise EditConflict(f"That has been taken back already, by {later.by or 'someone'} ({MARK_PREFIX}{later.id}).")
    desk.mark(mark.kind, mark.keys, after_entry, is_set=not mark.is_set, reverted=mark.id)
    return {"id": f"{MARK_PREFIX}{desk.last_made}", "action": "revert", "reverted": action_id, "of": mark.kind}
