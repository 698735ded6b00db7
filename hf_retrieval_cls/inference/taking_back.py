"""What taking back an edit needs of a model: measuring it on its checks again, or returning to an earlier encoder."""

from dataclasses import replace

from ..memory.changes import present_names
from ..memory.chunk_weights import with_chunk_weights
from ..memory.history import History, MemoryStore, append_entry
from ..memory.memory import Memory
from ..memory.reverting import Revert, plan_revert
from ..memory.rows import DERIVED_KINDS
from ..tokens.segmenter import Encoder
from .measuring.estimate import has_other_checks, with_check_figures
from .measuring.wording import is_on_checks
from .moving import Mover, with_swap_entry
from .parts import Parts


def take_back(parts: Parts, entry_id: int) -> None:
    """Revert any edit but a retraining. The last entry has the earlier figures with it, and needs no measuring."""

    def step(memory: Memory, history: History) -> tuple[Memory, History]:
        revert = plan_revert(memory, history, entry_id)
        reverted = revert.result()
        if revert.later and revert.kind != "rename-class" and has_other_checks(memory, reverted):
            reverted = with_check_figures(parts.readout, reverted)
        return append_entry(history, memory, reverted, revert.action())

    parts.store.advance(step)


def swap_back(earlier: Parts, revert: Revert, history: History) -> None:
    """Fill an earlier encoder's store with the live memory, as it was measured before the swap, under a new entry."""
    live = revert.memory
    move_back(earlier.encoder, earlier.store, live, history)
    moved, entries = earlier.store.snapshot()
    undo = revert.entry.undo
    names = present_names([own.name for own in undo.inserted_classes], revert.later, live)
    thresholds = {names[own.name]: own.threshold for own in undo.inserted_classes}
    measured = replace(
        moved,
        classes=tuple(replace(own, threshold=thresholds.get(own.name)) for own in moved.classes),
        calibration=undo.calibration or moved.calibration,
        threshold=undo.threshold,
        report=moved.report if undo.report is None else undo.report,
    )
    if revert.later_in_force and is_on_checks(measured):
        measured = with_check_figures(earlier.readout, measured)
    earlier.store.restore(*with_swap_entry(live, measured, entries, revert.action()))


def move_back(encoder: Encoder, store: MemoryStore, live: Memory, history: History) -> None:
    """Fill an earlier encoder's store with the live memory, so that undoing the last entry makes it the old model."""
    live.without_kinds(*DERIVED_KINDS).required_texts("Undoing a retraining")
    mover = Mover(encoder, store.memory, store.memory.last_entry_id, takes_descriptions=True)
    memory, entries = mover.moved(live, history)
    store.restore(with_chunk_weights(memory), entries)
