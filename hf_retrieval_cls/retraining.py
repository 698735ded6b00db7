"""Training a saved model again while it is served and edited.

The candidate is made from a snapshot, with no lock held. The memory of the moment is then moved under its encoder, and
both models are judged. The folder is locked only to bring in the last edits, and to save them as one commit.
"""

import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypedDict

from .evaluation.comparison import Comparison
from .fitting.fit import fit
from .fitting.judging import Contender, Standing, Verdict, Wishes, judge, rules_of
from .fitting.made_with import options_to_retrain
from .inference.measuring.estimate import LEAST_CHECKS, counted_checks, unseen_examples
from .inference.moving import Mover, with_measurements, with_swap_entry
from .loading import Model, load
from .memory.changes import MOVES_CLASSES, without_cancelled_pairs
from .memory.history import MAX_ENTRIES, kind_of
from .memory.memory import Memory
from .model.exporting import exported_copy
from .preparation.processes import is_launched
from .storage.atomic import lock_promptly
from .storage.earlier_encoders import earlier_encoder, save_encoder, work_folder
from .storage.manifest import ADAPTER_WEIGHTS, CONFIG
from .storage.memory_files import version_stamp
from .storage.reader import Saved, Source
from .storage.writer import check_writable_folder
from .support.errors import UsageError
from .support.formats import JsonObject
from .support.progress import report_stage

_HELD_OUT_SHARE = 0.2
_LEAST_TO_HOLD_OUT = 125  # of which that share is enough to compare on, with some to spare


class Retraining(TypedDict):
    swapped: bool
    passed: bool
    reason: str
    about: str
    old: Standing
    new: Standing
    comparison: Comparison | None


def retrain(model: str | PathLike[str], *, dry_run: bool = False, **options: object) -> Retraining:
    """Train a saved model again from its memory, and swap the new one in if it is no worse and keeps its promises.

    The folder may be served and edited meanwhile. Every edit carries over, with the ids, the sources and the history.
    The swap is an entry in that history, which `undo` takes back. An error leaves the folder's model as it was.

    Args:
        model: The folder of a torch model, an adapter or an export. It stays the same kind.
        dry_run: Train and compare, and change nothing.
        **options: Those of `fit`, such as `quality`. They are laid over the ones that the model was made with.

    Returns:
        Whether it `swapped`, whether the candidate `passed`, and the `reason`. `old` and `new` have each model's
        accuracy and threshold, and `about` says what those figures are worth. `comparison` has the `difference`, its
        `difference_interval` and the rows that `changed`. It is None where no rows are new to both models.

    Example:
        >>> fit(rows, encoder=encoder, quality="instant", output_dir="live").labels
        ['Billing', 'Login']
        >>> retrain("live")["swapped"], load("live").history()[-1]["action"]
        (True, 'retrain')
    """
    folder = Path(model)
    if not (folder / CONFIG).is_file():
        raise UsageError(f"{str(model)!r} is not a model folder. To retrain a Hub model, save it to a folder first.")
    if is_launched():
        raise UsageError("`retrain` runs in one process. Start it without `accelerate launch`.")
    check_writable_folder(folder)
    with work_folder(folder) as work, tempfile.TemporaryDirectory() as scratch:
        run = _Run(folder, options, Path(scratch))
        report_stage("Comparing it with the one in use")
        saved = run.read()
        verdict = run.judge(saved)
        if verdict.passes and not dry_run:
            report_stage("Putting it in place")
            verdict = run.swap(work, saved, verdict)
    return {
        "swapped": verdict.passes and not dry_run,
        "passed": verdict.passes,
        "reason": verdict.reason,
        "about": verdict.about,
        "old": verdict.old,
        "new": verdict.new,
        "comparison": verdict.comparison,
    }


class _Run:
    """A live model, and a candidate that was made from its memory as it stood at the start."""

    def __init__(self, folder: Path, given: JsonObject, scratch: Path) -> None:
        self.folder = folder
        source = Source(folder)
        with source.locked():
            config = source.config()
            self.live = load(folder)
            self.start = source.read(verify_encoder=False)
        memory = self.start.memory
        memory.without_kinds("unlabelled").required_texts("Retraining")
        options = options_to_retrain(memory, config, given)
        self.wishes = Wishes(given.get("target_precision"), bool(given.get("abstain_unfamiliar")))
        self.candidate = _candidate(memory, options, config, scratch)
        parts = self.candidate.parts
        self.fitted = parts.store.memory
        self.mover = Mover(
            parts.encoder, self.fitted, memory.last_entry_id, takes_descriptions=not parts.readout.needs_weights
        )

    def read(self) -> Saved:
        """Read the folder's memory as it is now, which must still be that of the same encoder."""
        saved = Source(self.folder).read(verify_encoder=False)
        if _encoder_of(saved) != _encoder_of(self.start):
            raise UsageError(f"{self.folder} got another model while it was being retrained. Nothing was changed.")
        if _undid_class_edits(self.start, saved):
            raise UsageError(
                "A renaming or merge of classes that the candidate has learned was undone meanwhile. Nothing was "
                "changed. Retrain again."
            )
        return saved

    def judge(self, saved: Saved) -> Verdict:
        moved, _ = self.mover.moved(saved.memory, saved.history)
        has_same_rules = rules_of(saved.memory) == rules_of(self.start.memory)
        live = Contender(self.live.parts.readout, saved.memory)
        candidate = Contender(self.candidate.parts.readout, moved)
        return judge(live, candidate, self.fitted if has_same_rules else None, self.wishes)

    def swap(self, work: Path, judged: Saved, verdict: Verdict) -> Verdict:
        """Put the candidate in place, unless the last edits turn the verdict. The slow writes come before the lock."""
        save_encoder(self.candidate.parts.store, self.candidate.save_pretrained, self.fitted, work / "new")
        save_encoder(self.live.parts.store, self.live.save_pretrained, judged.memory, work / "old")
        latest = self.read()
        self.mover.encode_ahead(latest.memory, latest.history)
        with lock_promptly(self.folder):
            saved = self.read()
            if _grounds_of(saved.memory) != _grounds_of(judged.memory):
                verdict = self.judge(saved)
            if not verdict.passes:
                return verdict
            memory, history = self.mover.moved(saved.memory, saved.history)
            measured = with_measurements(memory, verdict.measured)
            memory, history = with_swap_entry(saved.memory, measured, history, {"action": "retrain"})
            kept = earlier_encoder(self.folder, memory.last_entry_id)
            if kept.exists():  # a run was killed between this step and the next
                kept.rename(work / "orphan")
            (work / "old").rename(kept)
            self.candidate.parts.store.restore(memory, history)
            self.candidate.provenance.take_over(saved.place, saved.manifest, version_stamp(memory))
            self.candidate.save_pretrained(self.folder)
        return verdict


def _candidate(memory: Memory, options: JsonObject, config: JsonObject, scratch: Path) -> Model:
    lacks_checks = len(counted_checks(memory)) < LEAST_CHECKS
    has_rows_to_share = len(unseen_examples(memory)) >= _LEAST_TO_HOLD_OUT
    is_measured_otherwise = options.get("folds") or options.get("eval_file") or options.get("quality") == "instant"
    holds_out = lacks_checks and has_rows_to_share and not is_measured_otherwise
    # Without checks, only rows that it holds out are new to both models.
    extra: JsonObject = {"holdout_fraction": _HELD_OUT_SHARE} if holds_out and "holdout_fraction" not in options else {}
    candidate = fit(memory, **options | extra)
    store = candidate.parts.store
    lasting = {name: value for name, value in (store.memory.made_with or {}).items() if name not in extra}
    store.annotate(lambda fitted: replace(fitted, made_with=lasting))
    return exported_copy(candidate, scratch, int8=config["int8"])[0] if "runtime" in config else candidate


def _encoder_of(saved: Saved) -> tuple[object, ...]:
    """Return what changes with the encoder, and with no edit. An adapter's weights file has the memory in it too."""
    files = {
        name: value for name, value in saved.manifest.beside_memory.items() if name not in (CONFIG, ADAPTER_WEIGHTS)
    }
    return saved.manifest.origin, files, saved.memory.kernel


def _undid_class_edits(start: Saved, later: Saved) -> bool:
    """Say whether a class edit has been taken back. Entries older than all that are left have aged out."""
    since = [entry for entry in later.history if entry.summary["id"] > start.memory.last_entry_id]
    if any("out_of" in entry.summary for entry in without_cancelled_pairs(since)):
        return True
    left = {entry.summary["id"] for entry in later.history}
    has_aged = len(later.history) == MAX_ENTRIES
    return any(
        action["id"] not in left and not (has_aged and action["id"] < min(left))
        for action in (entry.summary for entry in start.history)
        if kind_of(action) in MOVES_CLASSES
    )


def _grounds_of(memory: Memory) -> tuple[object, ...]:
    """Return what a verdict rests on. Any other edit may follow it, as it could follow the swap."""
    checks = [(example.id, example.labels) for example in memory.examples if example.source == "check"]
    return checks, rules_of(memory)
