"""Whether an edit still means what its maker saw: has anyone changed its subject since the version that it names?"""

from collections.abc import Collection
from dataclasses import dataclass

from ...memory.labels import label_keys
from ...memory.timeline import EditConflict, Element, Timeline, cite_entry, elements
from ...storage.version import Version
from ...support import quote_values


@dataclass(frozen=True)
class Subject:
    """What an edit rests on. Other people's edits of anything else do not stand in its way."""

    digests: Collection[str] = ()  # of the texts that it labels
    ids: Collection[str] = ()  # of the examples that it changes
    labels: Collection[object] = ()  # the classes that it names, which must not have been renamed, merged or dropped
    whole_classes: Collection[object] = ()  # those that must not have gained an example either
    is_threshold: bool = False
    is_everything: bool = False

    def in_words(self) -> dict[Element, str]:
        """Return its elements, each with what a message calls it."""
        words = dict.fromkeys(elements("text", self.digests) | elements("example", self.ids), "this text")
        for label in (*self.labels, *self.whole_classes):
            words |= dict.fromkeys(elements("name", label_keys([label])), f"the class {quote_values([label])}")
        for label in self.whole_classes:
            words |= dict.fromkeys(elements("members", label_keys([label])), f"the class {quote_values([label])}")
        if self.is_threshold:
            words["model", "thresholds"] = "the threshold"
        if self.is_everything:
            words["model", "anything"] = "the model"
        return words


def check_unchanged(subject: Subject, seen: Version, present: Version, timeline: Timeline) -> None:
    """Refuse an edit whose subject has changed since `seen`, and name the last edit that changed it."""
    if seen.origin != present.origin or seen.last_entry_id > present.last_entry_id:
        raise EditConflict("Nothing was saved, since the server now has another model than the one that you saw.")
    oldest_id = timeline.history[0].id if timeline.history else present.last_entry_id + 1
    if oldest_id > seen.last_entry_id + 1:
        raise EditConflict("Nothing was saved, since what you saw is older than the history.")
    words = subject.in_words()
    if found := timeline.conflict(words, timeline.since(seen.last_entry_id)):
        entry, element = found
        raise EditConflict(
            f"Nothing was saved. Since you saw it, {words[element]} has been changed by {cite_entry(entry.summary)}.",
            entry.summary,
        )
