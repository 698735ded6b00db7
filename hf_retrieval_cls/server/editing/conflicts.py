"""Whether an edit still means what its maker saw: has anyone changed its subject since the version that it names?"""

from collections.abc import Collection
from dataclasses import dataclass

from ...memory.changes import (
    MOVES_CLASSES,
    Changed,
    changes_by_entry,
    cite_entry,
    classes_ended,
    keys_ended,
    without_cancelled_pairs,
)
from ...memory.history import Entry, History, kind_of
from ...memory.labels import label_key, label_keys
from ...memory.memory import Memory
from ...memory.reverting import EditConflict
from ...support.errors import quote_values
from ..served import Version


@dataclass(frozen=True)
class Subject:
    """What an edit rests on. Other people's edits of anything else do not stand in its way."""

    digests: Collection[str] = ()  # of the texts that it labels
    ids: Collection[str] = ()  # of the examples that it changes
    labels: Collection[object] = ()  # the classes that it names, which must not have been renamed, merged or dropped
    whole_classes: Collection[object] = ()  # those that must not have gained an example either
    is_threshold: bool = False
    is_everything: bool = False


def check_unchanged(subject: Subject, seen: Version, present: Version, memory: Memory, history: History) -> None:
    """Refuse an edit whose subject has changed since `seen`, and name the last edit that changed it."""
    if seen.origin != present.origin or seen.last_entry_id > present.last_entry_id:
        raise EditConflict("Nothing was saved, since the server now has another model than the one that you saw.")
    since = tuple(entry for entry in history if entry.summary["id"] > seen.last_entry_id)
    if _has_lost_track(seen, history):
        raise EditConflict(
            "Nothing was saved. An edit that you saw has been undone since, or what you saw is older than the history."
        )
    in_force = {entry.summary["id"] for entry in (since if subject.is_everything else without_cancelled_pairs(since))}
    for entry, changes in changes_by_entry(memory, since):
        if entry.summary["id"] in in_force and (what := _overlap(subject, entry, changes)):
            message = f"Nothing was saved. Since you saw it, {what} has been changed by {cite_entry(entry.summary)}."
            raise EditConflict(message, entry.summary)


def _has_lost_track(seen: Version, history: History) -> bool:
    """Say whether the history no longer leads from that version to this one, since `undo` leaves no entry."""
    if seen.newest_id:
        return all(entry.summary["id"] != seen.newest_id for entry in history)
    return bool(history) and history[0].summary["id"] > seen.last_entry_id + 1


def _overlap(subject: Subject, entry: Entry, changes: list[Changed]) -> str | None:
    """Return, in words, what of the subject this entry has changed."""
    kind = kind_of(entry.summary)
    if subject.is_everything:
        return "the model"
    if subject.is_threshold and kind in ("threshold", "retrain"):
        return "the threshold"
    ended = label_keys([*subject.labels, *subject.whole_classes]) & keys_ended(entry)
    if gone := [label for label in classes_ended(entry) if label_key(label) in ended]:
        return f"the class {quote_values(gone)}"
    if kind == "purge" and any(str(name) in subject.ids for name in entry.summary["ids"]):
        return "this example"
    whole = label_keys(subject.whole_classes)
    for change in changes:
        if whole and change.after and not whole.isdisjoint(label_keys(change.after.labels)):
            return f"the class {quote_values(subject.whole_classes)}"
        is_named = str(change.example.id) in subject.ids or change.example.digest in subject.digests
        if is_named and kind not in MOVES_CLASSES:
            return "this text"
    return None
