"""What would be lost if a model were saved over another that it does not descend from."""

from collections.abc import Iterable
from pathlib import Path

from ..memory.history import History
from ..memory.labels import label_key, label_keys
from ..memory.memory import Memory, Threshold
from ..memory.rows import Example
from ..memory.timeline import Timeline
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
    old = saved.memory
    new = list(examples)
    timeline = Timeline(old, saved.history)
    changes = [change for entry in timeline.since() for change in timeline.changes(entry)]
    edited = {change.after.id for change in changes if change.after}
    # Where the history has lost entries, any example may have been edited.
    has_gaps = len(saved.history) < old.last_entry_id
    present = {(one.digest, label_keys(one.labels)) for one in new}
    lost = [
        one.id
        for one in old.examples
        if one.id in edited or (one.kind == "example" and (one.correction or has_gaps))
        if (one.digest, label_keys(one.labels)) not in present
    ]
    kept = {one.digest for one in old.examples}
    removed = {change.example.digest for change in changes if not change.after}
    absent = [one for one in new if one.kind == "example" and one.digest not in kept]
    revived = [one.id for one in absent if one.digest in removed or old.has_erased(one.digest)]
    faults = [f"lose the edits of the examples {quote_values(lost, 5)}"] if lost else []
    faults += [f"bring back the removed examples {quote_values(revived, 5)}"] if revived else []
    if faults:
        raise _refusal(folder, " and ".join(faults))


def check_keeps_retraining(folder: Path, saved: Saved, origin: str, history: History) -> None:
    """Refuse to put another copy of a model in place of one that has been retrained since they parted."""
    entries = [entry.summary for entry in history]
    swaps = [entry.summary for entry in saved.history if entry.kind == "retrain"]
    if origin == saved.manifest.origin and any(swap not in entries for swap in swaps):
        raise _refusal(folder, "lose its retraining")


def warn_of_what_goes(folder: Path, saved: Saved, memory: Memory) -> None:
    """Say what a replaced model had beside its examples, and the new one lacks."""
    old = saved.memory
    thresholds = {label_key(label_class.name): label_class.threshold for label_class in memory.classes}
    gone = [f"its threshold of {old.least_score:.3g}"] if _is_dropped(old.threshold, memory.threshold) else []
    if old.abstains_on_unfamiliar and not memory.abstains_on_unfamiliar:
        gone.append("abstain_unfamiliar")
    for label_class in old.classes:
        if _is_dropped(label_class.threshold, thresholds.get(label_key(label_class.name))):
            gone.append(f"the threshold of {quote_value(label_class.name)}")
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
