"""What would be lost if a model were saved over another that it does not descend from."""

from collections.abc import Iterable
from pathlib import Path

from ..memory.history import History, kind_of, removed_examples
from ..memory.labels import label_key, label_keys
from ..memory.memory import Memory, Threshold
from ..memory.rows import Example, ExampleId
from ..support.errors import IS_COMMAND, UsageError, quote_value, quote_values
from ..support.log import logger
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
        raise _refusal(folder, " and ".join(faults))


def check_keeps_retraining(folder: Path, saved: Saved, origin: str, history: History) -> None:
    """Refuse to put another copy of a model in place of one that has been retrained since they parted."""
    entries = [entry.summary for entry in history]
    swaps = [entry.summary for entry in saved.history if kind_of(entry.summary) == "retrain"]
    if origin == saved.manifest.origin and any(swap not in entries for swap in swaps):
        raise _refusal(folder, "lose its retraining")


def warn_of_what_goes(folder: Path, saved: Saved, memory: Memory) -> None:
    """Say what a replaced model had beside its examples, and the new one lacks."""
    old = saved.memory
    thresholds = {label_key(own.name): own.threshold for own in memory.classes}
    gone = [f"its threshold of {old.least_score:.3g}"] if _is_dropped(old.threshold, memory.threshold) else []
    if old.abstains_on_unfamiliar and not memory.abstains_on_unfamiliar:
        gone.append("abstain_unfamiliar")
    for own in old.classes:
        if _is_dropped(own.threshold, thresholds.get(label_key(own.name))):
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


def retrain_call(folder: Path) -> str:
    return f"`retrieval-cls retrain {folder}`" if IS_COMMAND.get() else f"`retrain({str(folder)!r})`"


def _refusal(folder: Path, fault: str) -> UsageError:
    return UsageError(
        f"{folder} holds an edited model, and this one would {fault}, so nothing was written. "
        f"{retrain_call(folder)} trains it again and keeps every edit. To start afresh, give another folder or "
        "delete this one."
    )


def _is_dropped(old: Threshold | None, new: Threshold | None) -> bool:
    """Say whether the new model lacks a threshold. One that was set again for the same precision is not lacking."""
    if old is None or not old.score:
        return False
    if new is None:
        return True
    has_same_promise = old.target_precision is not None and new.target_precision == old.target_precision
    return not has_same_promise and new.score != old.score


def _lost_labels(old: Memory, history: History, new: list[Example]) -> list[object]:
    """Return the ids of the examples that an edit has touched, and that `new` lacks or labels otherwise."""
    touched = _edited_ids(old, history) | _reclassed_ids(old, history, new)
    present = {(example.digest, label_keys(example.labels)) for example in new}
    return [one.id for one in old.examples if one.id in touched and (one.digest, label_keys(one.labels)) not in present]


def _edited_ids(old: Memory, history: History) -> set[ExampleId]:
    """Return the examples that were added or relabelled, and the descriptions that were given by an edit."""
    actions = [entry.summary for entry in history]
    named = {name for action in actions for name in (*action.get("ids", []), *action.get("added", []))}
    described = {(label,) for action in actions if action["action"] == "describe" for label in action["labels"]}
    examples = {one.id for one in old.own_examples if one.correction or one.id in named}
    return examples | {one.id for one in old.examples if one.kind == "description" and one.labels in described}


def _reclassed_ids(old: Memory, history: History, new: list[Example]) -> set[ExampleId]:
    """Return the examples whose class looks renamed or merged: one side has their text in a class that the other lacks.

    This goes by the examples, since the history may no longer have that edit.
    """
    if old.last_entry_id <= sum(entry.summary["action"] == "threshold" for entry in history):
        return set()
    new_classes = label_keys(label for example in new for label in example.labels)
    old_classes = label_keys(old.labels)
    shared = {example.digest for example in new}
    in_lost_class = {example.digest for example in new if not label_keys(example.labels) <= old_classes}
    return {
        one.id
        for one in old.own_examples
        if one.digest in in_lost_class or (one.digest in shared and not label_keys(one.labels) <= new_classes)
    }


def _revived(old: Memory, history: History, new: list[Example]) -> list[object]:
    """Return the ids in `new` of the examples that an edit has removed or purged."""
    kept = {example.digest for example in old.examples}
    removed = {example.digest for example in removed_examples(history) if example.kind == "example"}
    absent = [one for one in new if one.kind == "example" and one.digest not in kept]
    return [one.id for one in absent if one.digest in removed or old.has_erased(one.digest)]
