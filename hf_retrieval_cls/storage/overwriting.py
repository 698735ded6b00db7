"""What would be lost if a model were saved over another that it does not descend from."""

from collections.abc import Iterable
from pathlib import Path

from ..memory.history import History, removed_examples
from ..memory.labels import label_key
from ..memory.memory import Memory
from ..memory.rows import Example
from ..support.errors import IS_COMMAND, UsageError, logger, quote_value, quote_values
from .reader import Saved, Source


def read_overwritten(folder: Path, was_edited: bool) -> Saved | None:
    """Read the model that a save would replace. A damaged one may be replaced, unless it held edits."""
    try:
        return Source(folder).read(verify_encoder=False)
    except UsageError as error:
        if was_edited:
            raise UsageError(f"{folder} holds an edited model that cannot be read, so it stays. {error}") from error
        return None


def check_keeps_edits(folder: Path, saved: Saved, examples: Iterable[Example]) -> None:
    """Refuse to put a model with these examples in place of one whose edits it lacks."""
    new = list(examples)
    lost = _lost_labels(saved.memory, saved.history, new)
    revived = _revived(saved.memory, saved.history, new)
    faults = [f"lose the edits of the examples {quote_values(lost, 5)}"] if lost else []
    faults += [f"bring back the removed examples {quote_values(revived, 5)}"] if revived else []
    if faults:
        command = f"`retrieval-cls retrain {folder}`" if IS_COMMAND.get() else f"`retrain({str(folder)!r})`"
        raise UsageError(
            f"{folder} holds an edited model, and this one would {' and '.join(faults)}, so nothing was written. "
            f"{command} trains it again and keeps every edit. To start afresh, give another folder or delete this one."
        )


def note_what_goes(folder: Path, saved: Saved, memory: Memory) -> None:
    """Say what a replaced model had beside its examples, and the new one lacks."""
    old = saved.memory
    own_thresholds = {label_key(own.name) for own in memory.classes if own.threshold}
    gone = ["its threshold"] if old.has_threshold and not memory.has_threshold else []
    if old.abstains_on_unfamiliar and not memory.abstains_on_unfamiliar:
        gone.append("abstain_unfamiliar")
    for own in old.classes:
        if own.threshold and label_key(own.name) not in own_thresholds:
            gone.append(f"the threshold of {quote_value(own.name)}")
    if gone:
        logger.warning(
            f"The model that was in {folder} abstained by {' and '.join(gone)}, and the new one does not. Set that "
            "again with `retrieval-cls memory threshold`. `retrain` would have kept it."
        )
    if saved.history:
        logger.warning(
            "%s had a history of %d edits, which starts anew. `retrain` keeps it.", folder, len(saved.history)
        )


def _lost_labels(old: Memory, history: History, new: list[Example]) -> list[object]:
    """Return the ids of the examples that an edit has added, relabelled or described, and that `new` has otherwise."""
    actions = [entry.summary for entry in history]
    edited_ids = {
        name for action in actions for key in (action.get("ids", []), action.get("added", [])) for name in key
    }
    described = {(label,) for action in actions if action["action"] == "describe" for label in action["labels"]}
    has_class_edits = old.last_entry_id > sum(action["action"] == "threshold" for action in actions)
    pairs = {(example.digest, _keys(example)) for example in new}
    digests = {example.digest for example in new}
    new_classes = {key for example in new for key in _keys(example)}
    old_classes = set(map(label_key, old.labels))
    folded = {example.digest for example in new if not _keys(example) <= old_classes}

    def is_edited(example: Example) -> bool:
        if example.kind != "example":
            return example.kind == "description" and example.labels in described
        is_renamed = example.digest in folded or (example.digest in digests and not _keys(example) <= new_classes)
        return bool(example.correction) or example.id in edited_ids or (has_class_edits and is_renamed)

    return [one.id for one in old.examples if is_edited(one) and (one.digest, _keys(one)) not in pairs]


def _revived(old: Memory, history: History, new: list[Example]) -> list[object]:
    """Return the ids in `new` of the examples that an edit has removed. A purge leaves only the id to go by."""
    ids = {str(example.id) for example in old.examples}
    digests = {example.digest for example in old.examples}
    removed = {example.digest for example in removed_examples(history) if example.kind == "example"}
    purged = {str(name) for entry in history if entry.summary["action"] == "purge" for name in entry.summary["ids"]}

    def is_gone(example: Example) -> bool:
        # Without a history, a gap among the numbers that were given out is the only trace.
        is_gap = old.revision > 0 and isinstance(example.id, int) and example.id < old.next_id
        is_gone_by_id = str(example.id) not in ids and (is_gap or str(example.id) in purged)
        return example.digest in removed or is_gone_by_id

    return [one.id for one in new if one.kind == "example" and one.digest not in digests and is_gone(one)]


def _keys(example: Example) -> frozenset[str]:
    return frozenset(map(label_key, example.labels))
