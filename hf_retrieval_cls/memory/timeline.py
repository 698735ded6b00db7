"""Reading the history: what each entry changed, which edits are in force, and when two of them conflict.

A revert is an entry too. An edit and the reverts that follow from it make a *chain*, in which each entry takes back the
one before it. So an edit is in force while its chain has an odd length.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from ..support import JsonObject, UsageError
from .history import Entry, History
from .labels import ClassIndex, Label, label_key, label_keys
from .memory import Memory
from .rows import DERIVED_KINDS, Example

if TYPE_CHECKING:
    from .report import HistoryEntry

# These move every example of a class, and say nothing about any one of them.
CLASS_EDITS = ("rename-class", "merge-classes", "drop-class")
_MOST_NAMED = 5

Aspect = Literal[
    "example",  # by its id
    "text",  # any example with this digest
    "answer",  # a person's label for the text with this digest
    "class",  # one that is made, ended, merged into or given a threshold, by its `label_key`
    "name",  # that no longer means its class
    "members",  # of a class that gains an example
    "description",  # of a class
    "threshold",  # of a class, or with an empty key the model's
    "model",  # its "encoder", any of its "thresholds" or "merges", the "split" of one, or "anything"
]
Element = tuple[Aspect, str]
Chains = dict[int | None, list[Entry]]  # by the id of each of their entries


def elements(aspect: Aspect, keys: Iterable[object]) -> set[Element]:
    return {(aspect, str(key)) for key in keys}


class Footprint(NamedTuple):
    """An entry conflicts with whatever rests on something that it changes."""

    changes: set[Element]
    rests_on: set[Element]  # what must be as the entry left it, for it to be taken back


class EditConflict(UsageError):
    """An edit is refused because of another, which the message names."""

    def __init__(self, message: str, entry: "HistoryEntry | None" = None) -> None:
        super().__init__(message)
        self.entry = entry


class Changed(NamedTuple):
    """One row on either side of an edit. It is None on the side that lacks it."""

    before: Example | None
    after: Example | None

    @property
    def example(self) -> Example:
        return cast(Example, self.after or self.before)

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


class Timeline:
    """A memory with its history. It reads back only as far as it is asked."""

    def __init__(self, memory: Memory, history: History) -> None:
        self.memory = memory
        self.history = history
        self._chains: Chains = {}
        for entry in history:
            # A revert of an entry that is too old to be kept starts a chain of its own.
            self._chains[entry.id] = self._chains.get(entry.summary.get("reverted"), [])
            self._chains[entry.id].append(entry)
        self._class_edits = [entry for entry in history if entry.kind in CLASS_EDITS]
        # No method, since its generator would hold this object in a cycle, and with it an old memory's keys.
        self._unread = _changes_newest_first(memory, history, self._chains)
        self._changes: dict[int, list[Changed]] = {}

    def chain(self, entry: Entry) -> list[Entry]:
        return self._chains[entry.id]

    def is_in_force(self, entry: Entry) -> bool:
        """Say whether the edit that starts this entry's chain is in force."""
        return len(self.chain(entry)) % 2 == 1

    def taken_back_by(self, entry: Entry) -> Entry | None:
        chain = self.chain(entry)
        return None if (len(chain) - chain.index(entry)) % 2 else chain[-1]

    def since(self, entry_id: int = 0, among: Sequence[Entry] | None = None) -> list[Entry]:
        """Return the entries after this id that still make a difference. From 0, those are the edits in force."""
        later = [entry for entry in (self.history if among is None else among) if entry.id > entry_id]
        counts = Counter(self.chain(entry)[-1].id for entry in later)
        return [entry for entry in later if counts[entry.id] % 2]

    def changes(self, entry: Entry, *, with_derived: bool = False) -> list[Changed]:
        """Return the examples and descriptions that an entry changed, and if asked the model's own rows too."""
        while entry.id not in self._changes:
            entry_id, changes = next(self._unread)
            self._changes[entry_id] = changes
        changes = self._changes[entry.id]
        return changes if with_derived else [change for change in changes if change.example.kind not in DERIVED_KINDS]

    def footprint(self, entry: Entry) -> Footprint:
        made = entry.classes_made
        ended = entry.classes_ended
        named = entry.classes_named
        is_class_edit = entry.kind in CLASS_EDITS
        rows = [change for change in self.changes(entry) if not (is_class_edit and change.before and change.after)]
        filled = label_keys({label for change in self.changes(entry) if change.after for label in change.after.labels})
        # An erasure leaves itself, and may leave other entries, with nothing but their ids.
        examples = elements("example", [change.example.id for change in rows] or ids_in(entry.summary))
        classes = elements("class", made | ended | named)
        changes = examples | classes | elements("model", ["anything"])
        changes |= elements("text", (change.example.digest for change in rows))
        changes |= elements("answer", (row.after.digest for row in rows if row.after and row.after.is_by_people))
        changes |= elements("name", ended - made)
        changes |= elements("members", filled)

        rests_on = set(examples)
        for returning in (row.example for row in rows if not row.after and row.example.source != "check"):
            rests_on |= elements("text" if returning.source == "machine" else "answer", [returning.digest])
        rests_on |= elements("name", made) | elements("threshold", made)
        if is_class_edit:
            rests_on |= classes | elements("members", ended - made)
        if entry.kind == "drop-class":  # dropping it again would take other people's examples along
            rests_on |= elements("members", named)
        if entry.kind == "describe":
            changes |= elements("description", filled)
        if entry.kind == "merge-classes":  # an encoder or a description of the merged class is not of its parts
            changes |= elements("model", ["merges", "split"] if "out_of" in entry.summary else ["merges"])
            rests_on |= elements("model", ["encoder"]) | elements("description", named)
        if entry.kind == "threshold":  # which suits the scores of one encoder
            threshold = elements("threshold", named or [""])
            changes |= threshold | elements("model", ["thresholds"])
            rests_on |= threshold | classes | elements("model", ["encoder"])
        if entry.kind == "retrain":
            changes |= elements("model", ["encoder", "thresholds"])
            rests_on |= elements("model", ["encoder", "thresholds", "merges"])
        return Footprint(changes, rests_on)

    def conflict(self, rests_on: Collection[Element], entries: Sequence[Entry]) -> tuple[Entry, Element] | None:
        """Return the newest of these entries that changed any of that, with what it changed."""
        for entry in reversed(entries):
            if met := self.footprint(entry).changes.intersection(rests_on):
                return entry, min(met)
        return None

    def followed(self, label: Label, entry_id: int, passing_over: Entry | None = None) -> Label | Entry:
        """Follow a label of that time through the renamings and merges since. If its class was dropped, say by what."""
        for entry in self.since(entry_id, self._class_edits):
            if entry is not passing_over and label_key(label) in (moves := entry.class_moves):
                target = moves[label_key(label)]
                if target is None:
                    return entry
                label = target
        return label

    def present_names(self, labels: Iterable[Label], entry_id: int = 0) -> dict[Label, Label | None]:
        """Return what classes of that time are called now, or None for one that is gone."""
        classes = ClassIndex(self.memory.labels)
        names: dict[Label, Label | None] = {}
        for label in labels:
            name = self.followed(label, entry_id)
            index = None if isinstance(name, Entry) else classes.find(name)
            names[label] = None if index is None else self.memory.classes[index].name
        return names


def _changes_newest_first(memory: Memory, history: History, chains: Chains) -> Iterator[tuple[int, list[Changed]]]:
    rows = {example.id: example for example in memory.examples}
    swaps: set[int] = set()  # the retrainings that part the encoder of that time from today's
    for entry in reversed(history):
        undo = entry.undo
        if entry.kind == "retrain":
            swaps ^= {chains[entry.id][0].id}
        changes = [Changed(None, rows[name]) for name in undo.removed if name in rows]
        changes += [Changed(earlier, rows[earlier.id]) for earlier in undo.with_its_labels(rows)]
        if swaps:  # under another encoder, the id of one of the model's own rows meant another row
            changes = [change for change in changes if change.example.kind not in DERIVED_KINDS]
        changes += [Changed(example, None) for example in undo.inserted.examples]
        for change in changes:
            if change.before:
                rows[change.before.id] = change.before
            else:
                del rows[change.example.id]
        yield entry.id, changes


def ids_in(summary: "HistoryEntry") -> list[str | int]:
    return summary.get("ids") or [*summary.get("added", []), *summary.get("relabelled", [])]


def cite_entry(summary: "HistoryEntry") -> str:
    """Name an entry in a message, with what it did, who made it and when."""
    who = f"by {summary['by']} " if "by" in summary else ""
    when = summary["time"][:16].replace("T", " at ")
    return f"edit {summary['id']} ({describe_action(summary)}; {who}on {when} UTC)"


def describe_action(action: "HistoryEntry") -> str:
    """Say in a few words what an edit did. The words hold class names, and no text."""
    if action.get("of") == "purge":
        return f"Passed over edit {action['reverted']}, whose texts stay erased"
    if action["action"] == "threshold":
        of_class = f" for {action['label']}" if "label" in action else ""
        if "target_precision" in action:
            return f"Set the threshold{of_class} for {100 * action['target_precision']:g}% precision"
        if action["threshold"]:
            return f"Set the threshold{of_class} to {action['threshold']:.0%}"
        return f"Set no threshold{of_class}"
    ids = ids_in(action)
    noun = "check" if action.get("source") == "check" else "example"
    examples = f"{len(ids):,} {noun}{'' if len(ids) == 1 else 's'}"
    names = action.get("labels", [])
    labels = ", ".join(map(str, names[:_MOST_NAMED])) or "no tag"
    if len(names) > _MOST_NAMED:
        labels += f" and {len(names) - _MOST_NAMED:,} more"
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
        "revert": f"Took back edit {action.get('reverted')}",
    }
    return wording[action["action"]]
