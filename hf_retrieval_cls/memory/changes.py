"""Reading the history: what each entry did to the examples and the classes, and how to say that in words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..support.formats import JsonObject
from .history import Entry, History, kind_of
from .labels import Label, label_key, label_keys
from .memory import Memory
from .rows import Example

if TYPE_CHECKING:
    from .report import Action, HistoryEntry

# These move every example of a class, and say nothing about any one of them.
MOVES_CLASSES = ("rename-class", "merge-classes")
_MOST_NAMED = 5


class Changed(NamedTuple):
    """One row on either side of an edit. It is None on the side that lacks it."""

    before: Example | None
    after: Example | None

    @property
    def example(self) -> Example:
        example = self.after or self.before
        assert example is not None
        return example

    def to_record(self) -> JsonObject:
        example = self.example
        return {
            "id": example.id,
            "text": example.text,
            "text_pair": example.text_pair,
            "source": example.source,
            "before": list(self.before.labels) if self.before else None,
            "after": list(self.after.labels) if self.after else None,
        }


def changes_by_entry(memory: Memory, entries: History) -> Iterator[tuple[Entry, list[Changed]]]:
    """Yield the history's last `entries`, newest first, each with the examples and descriptions that it changed."""
    rows = {example.id: example for example in memory.examples} if entries else {}
    for entry in reversed(entries):
        undo = entry.undo
        # A retraining may have dropped a row that an older entry names.
        changes = [Changed(None, rows.pop(name)) for name in undo.removed if name in rows]
        changes += [Changed(earlier, rows[earlier.id]) for earlier in undo.with_its_labels(rows)]
        changes += [Changed(example, None) for example in undo.inserted.examples]
        rows |= {change.before.id: change.before for change in changes if change.before}
        yield entry, [change for change in changes if change.example.kind in ("example", "description")]


def without_cancelled_pairs(entries: Sequence[Entry]) -> list[Entry]:
    """Leave out each of these entries that a later one takes back, and that later one too."""
    ids = {entry.summary["id"] for entry in entries}
    cancelled: set[int] = set()
    for entry in reversed(entries):
        if entry.summary["id"] not in cancelled and entry.summary.get("reverted") in ids:
            cancelled |= {entry.summary["id"], entry.summary["reverted"]}
    return [entry for entry in entries if entry.summary["id"] not in cancelled]


def reverter_by_id(actions: Sequence["HistoryEntry"]) -> dict[int, int]:
    """Map the id of each entry that is no longer in force to that of the revert that ended it."""
    ended: dict[int, int] = {}
    for action in reversed(actions):
        if "reverted" in action and action["id"] not in ended:
            ended.setdefault(action["reverted"], action["id"])
    return ended


def classes_made(entry: Entry) -> set[Label]:
    return set(entry.undo.removed_classes) - {own.name for own in entry.undo.inserted_classes}


def classes_ended(entry: Entry) -> set[Label]:
    return {own.name for own in entry.undo.inserted_classes} - set(entry.undo.removed_classes)


def keys_ended(entry: Entry) -> frozenset[str]:
    """Return the `label_key` of each name that no longer means its class afterwards, even if it is used again."""
    return label_keys(classes_ended(entry)) - label_keys(classes_made(entry))


def class_moves(action: "Action") -> dict[str, str]:
    """Map each class that an edit renamed or merged to where its examples went, both by `label_key`."""
    if "old" in action:
        return {label_key(action["old"]): label_key(action["new"])}
    if "into" in action:
        return dict.fromkeys(map(label_key, action["labels"]), label_key(action["into"]))
    return {}


def present_names(labels: Sequence[Label], later: Sequence[Entry], memory: Memory) -> dict[Label, Label | None]:
    """Follow classes through the renamings and merges of `later` entries. None is for one that is gone."""
    keys = {label: label_key(label) for label in labels}
    for entry in without_cancelled_pairs(later):
        moves = class_moves(entry.summary)
        keys = {label: moves.get(key, key) for label, key in keys.items()} if moves else keys
    spelling = {label_key(label): label for label in memory.labels}
    return {label: spelling.get(key) for label, key in keys.items()}


def cite_entry(summary: "HistoryEntry") -> str:
    """Name an entry in a message, with what it did, who made it and when."""
    who = f"by {summary['by']} " if "by" in summary else ""
    when = summary["time"][:16].replace("T", " at ")
    return f"edit {summary['id']} ({describe_action(summary)}; {who}on {when} UTC)"


def describe_action(action: "Action") -> str:
    """Say in a few words what an edit did. The words hold class names, and no text."""
    if action["action"] == "revert":
        return f"Took back edit {action['reverted']}"
    ids = action.get("ids") or [*action.get("added", []), *action.get("relabelled", [])]
    noun = "check" if action.get("source") == "check" else "example"
    examples = f"{len(ids):,} {noun}{'' if len(ids) == 1 else 's'}"
    labels = _listed(action.get("labels", []))
    wording = {
        "add": f"Added {examples}: {labels}",
        "apply": f"Labelled {examples}: {labels}",
        "relabel": f"Relabelled {examples}: {labels}",
        "remove": f"Removed {examples}: {labels}",
        "purge": f"Erased {examples if ids else 'texts that were no examples'} for good",
        "describe": f"Described {labels}",
        "rename-class": f"Renamed {action.get('old')} to {action.get('new')}",
        "merge-classes": f"Merged {labels} into {action.get('into')}",
        "drop-class": f"Deleted the class {action.get('label')}",
        "retrain": "Put a retrained model in use",
    }
    return _describe_threshold(action) if kind_of(action) == "threshold" else wording[action["action"]]


def _describe_threshold(action: "Action") -> str:
    of_class = f" for {action['label']}" if "label" in action else ""
    if "target_precision" in action:
        return f"Set the threshold{of_class} for {100 * action['target_precision']:g}% precision"
    if action["threshold"]:
        return f"Set the threshold{of_class} to {action['threshold']:.0%}"
    return f"Set no threshold{of_class}"


def _listed(labels: Sequence[Label]) -> str:
    names = ", ".join(map(str, labels[:_MOST_NAMED])) or "no tag"
    return f"{names} and {len(labels) - _MOST_NAMED:,} more" if len(labels) > _MOST_NAMED else names
