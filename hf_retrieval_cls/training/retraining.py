"""Training a saved model again while it is served and edited.

The candidate is made from a snapshot, with no lock held. The memory of the moment is then moved under its encoder, and
both models are judged. The folder is locked only to bring in the last edits, and to save them as one commit.
"""

import tempfile
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..data.sources import DataSource
from ..data.table import ReadOptions
from ..encoding.mail import Reading, read_mail
from ..encoding.processes import is_launched
from ..evaluation.comparison import Comparison, Snapshot
from ..inference.moving import Mover, with_measurements, with_swap_entry
from ..inference.scorer import Parts
from ..loading import Model, load
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.timeline import Timeline, cite_entry
from ..model.exporting import exported_copy
from ..options import ModelOptions
from ..storage.atomic import lock_promptly, sync_folder
from ..storage.manifest import ADAPTER_WEIGHTS, CONFIG
from ..storage.memory_files import version_stamp
from ..storage.reader import Saved, Source
from ..storage.writer import check_writable_folder, earlier_encoder, save_encoder, work_folder
from ..support import JsonObject, UsageError, field_names, flag, logger, muted, quote_values, report_stage
from .added_rows import Batch, Joined, Opinion, Suspect, opinion_of
from .fit import fit
from .judging import ModelFigures, Outcome, Proposal, Verdict, figures_of, judge, rules_of, with_asked_thresholds
from .request import (
    HAD_CORPUS,
    asks_for_training,
    examples_checksum,
    lasting_options,
    plain_options,
    readout_needs_weights,
)

_ADD_TO_MEMORY = ("checks", "machine_labelled", "label_descriptions", "none_label")
# These are not remembered among the options, so each asks for a new run.
_OF_THIS_RUN = ("corpus", "unlabelled", "eval_file", "exactly_one", "report")
# A sentence encoder's checkpoint sets these itself.
_FROM_THE_CHECKPOINT = ("head", "pooling", "prefix", "class_mean_weight", "max_length")
_OF_THRESHOLDS = ("target_precision", "abstain_unfamiliar")
_UNCHANGED = "There is nothing to change: these examples and options give the model that is in use."


class Retraining(TypedDict):
    swapped: bool
    passed: bool
    outcome: Outcome
    reason: str
    about: str
    old: ModelFigures
    new: ModelFigures
    comparison: Comparison | None
    checks: int
    suspects: list[Suspect]


def retrain(
    model: str | PathLike[str], *, add: DataSource | None = None, dry_run: bool = False, **options: object
) -> Retraining:
    """Train a saved model again from its memory, and swap the new one in if it passes on the checks and the examples.

    The folder may be served and edited meanwhile. Every edit carries over, with the ids, the sources and the history.
    The swap is an entry in that history, which `undo` takes back. An error leaves the folder's model as it was.

    Args:
        model: The folder of a torch model, an adapter or an export. It stays the same kind.
        add: New labels, as a labelled table or a reviewed sheet. They go live only with a candidate that passes. Rows
            that the model has already are passed over.
        dry_run: Train and compare, and change nothing.
        **options: Those of `fit`, such as `quality`. They are laid over the ones that the model was made with. The
            reading options are for `add`, if that is given.

    Returns:
        Whether it `swapped`, whether the candidate `passed`, and the `reason`. The `outcome` is "passed", or
        "unchanged" for nothing to change, which passes too; or else "worse", "unproven", "labels" or "threshold".
        `old` and `new` have each model's accuracy and threshold, and `about` says what those figures are worth.
        `comparison` has the `difference`, its `difference_interval` and the rows that `changed`, or is None where too
        few rows are new to both models. `checks` is how many of its rows are checks. `suspects` are the added rows
        that the other examples speak against, each with its `line`, `text`, `label` and the `suggested` one.

    Example:
        >>> fit(rows, encoder=encoder, quality="instant", output_dir="live").labels
        ['Billing', 'Login']
        >>> retrain("live")["outcome"]
        'unchanged'
        >>> retrain("live", add=[{"text": "Locked out today", "label": "Login"}])["swapped"]
        True
    """
    folder = Path(model)
    if not (folder / CONFIG).is_file():
        raise UsageError(f"{str(model)!r} is not a model folder. To retrain a Hub model, save it to a folder first.")
    if is_launched():
        raise UsageError("`retrain` runs in one process. Start it without `accelerate launch`.")
    check_writable_folder(folder)

    with work_folder(folder) as work, tempfile.TemporaryDirectory() as scratch:
        run = _Run(folder, add, plain_options(options))
        verdict = run.unchanged()
        if run.has_news():
            run.train(Path(scratch))
            report_stage("Comparing it with the one in use")
            saved = run.read()
            verdict = run.judge(saved)
            if verdict.outcome == "passed" and not dry_run:
                report_stage("Putting it in place")
                verdict = run.swap(work, saved, verdict)

    passed = verdict.outcome in ("passed", "unchanged")
    suspects = run.proposal.opinion.suspects
    reason = verdict.reason
    if suspects and not passed:
        lines = quote_values(suspect["line"] for suspect in suspects)
        reason += f" The other examples speak against {len(suspects):,} of the added rows, most of all line {lines}."
    return {
        "swapped": verdict.outcome == "passed" and not dry_run,
        "passed": passed,
        "outcome": verdict.outcome,
        "reason": reason,
        "about": verdict.about,
        "old": verdict.old,
        "new": verdict.new,
        "comparison": verdict.comparison,
        "checks": verdict.checks,
        "suspects": suspects,
    }


class _Run:
    """A live model, and a candidate that is made from its memory as it stood at the start, with any added rows."""

    # `train` makes these.
    candidate: Model
    fitted: Memory  # the candidate's memory, as `fit` left it
    mover: Mover
    fold_answers: dict[str, list[Label]]

    def __init__(self, folder: Path, add: DataSource | None, given: JsonObject) -> None:
        self.folder = folder
        source = Source(folder)
        with source.locked():
            self.config = source.config()
            self.live = load(folder)
            self.start = source.read(verify_encoder=False)
        memory = self.start.memory
        memory.without_kinds("unlabelled").required_texts("Retraining")

        self.batch = None
        if add is not None:
            reading = {name: given.pop(name) for name in field_names(ReadOptions) if name in given}
            self.batch = Batch(add, reading, self.live._parts)
        thresholds = {name: given.pop(name) for name in _OF_THRESHOLDS if name in given}
        self.options = _options_to_retrain(memory, self.config, given)
        self.proposal = Proposal(_has_new_options(memory, self.options, given), thresholds)
        self.first = self._joined(self.start)
        for note in self.first.notes:
            logger.info("%s", note)
        self.wanted = with_asked_thresholds(self.first.memory, thresholds)

    def has_news(self) -> bool:
        """Say whether the live model was made from other examples, options or thresholds than are now asked for."""
        memory = self.start.memory
        # A model that has no checksum of its examples is known to have the same ones only if it was never edited.
        unedited = None if memory.revision else examples_checksum(memory)
        has_same_examples = memory.report.get("made_from", unedited) == examples_checksum(self.wanted)
        has_same_rules = rules_of(self.wanted) == rules_of(memory)
        is_same = has_same_examples and has_same_rules and not (self._reads_anew() or self._has_idle_neighbors())
        return bool(self.first.rows) or self.proposal.has_new_options or not is_same

    def _reads_anew(self) -> bool:
        """Say whether an earlier release read any example otherwise than a new model would."""
        layout = self.live._parts.encoder.segmenter.layout
        if layout.skips_references or not layout.cleans_mail:
            return False
        examples = self.start.memory.own_examples
        return any(read_mail(one.text or "", skips_references=True) != Reading(one.as_read) for one in examples)

    def _has_idle_neighbors(self) -> bool:
        """Say whether an earlier release trained this model on the raw dot product, or left its neighbors no say."""
        known = ModelOptions(**{name: self.config[name] for name in field_names(ModelOptions) if name in self.config})
        has_raw_dot = known.similarity == "dot" and not self.config.get("scales_dot")
        return has_raw_dot or (known.has_unlabelled_neighbors and not self.config.get("neighbor_share"))

    def unchanged(self) -> Verdict:
        memory = self.start.memory
        return Verdict("unchanged", _UNCHANGED, "", None, 0, figures_of(memory), figures_of(memory), memory)

    def train(self, scratch: Path) -> None:
        logger.info("Making a candidate. Until the verdict, what follows is about that one.")
        arguments: JsonObject = {**self.options, "multi_label": self.wanted.multi_label or None}
        made = fit(self.wanted, **arguments)
        made._parts.store.annotate(lambda memory: memory.with_report(made_from=examples_checksum(self.wanted)))
        self.fold_answers = made.fold_answers
        is_export = "runtime" in self.config
        self.candidate = exported_copy(made, scratch, int8=self.config["int8"])[0] if is_export else made
        parts = self.candidate._parts
        self.fitted = parts.store.memory
        since = self.start.memory.last_entry_id
        self.mover = Mover(parts.encoder, self.fitted, since, takes_descriptions=not parts.readout.needs_weights)

    def read(self) -> Saved:
        """Read the folder's memory as it is now, which must still be that of the same encoder."""
        saved = Source(self.folder).read(verify_encoder=False)
        if _encoder_of(saved) != _encoder_of(self.start):
            raise UsageError(f"{self.folder} got another model while it was being retrained. Nothing was changed.")
        timeline = Timeline(saved.memory, saved.history)
        if found := timeline.conflict({("model", "split")}, timeline.since(self.start.memory.last_entry_id)):
            raise UsageError(
                "A merge of classes that the candidate has learned was undone meanwhile, by "
                f"{cite_entry(found[0].summary)}. Nothing was changed. Retrain again."
            )
        has_other_texts = self.candidate._parts.corpus or any(
            example.kind == "unlabelled" for example in (*self.fitted.examples, *self.start.memory.examples)
        )
        if has_other_texts and saved.memory.purged != self.start.memory.purged:
            raise UsageError(
                "A text that the candidate may hold was erased meanwhile. Nothing was changed. Retrain again."
            )
        return saved

    def judge(self, saved: Saved) -> Verdict:
        if not self.first.rows and _is_same_model(self.live._parts, self.candidate._parts):
            return self.unchanged()
        joined = self._joined(saved)
        timeline = Timeline(joined.memory, joined.history)
        moved, _ = self.mover.moved(timeline)
        live = Snapshot(self.live._parts.readout, saved.memory)
        names = self.mover.names(timeline)
        fold_answers = {
            digest: [name for label in labels if (name := names[label]) is not None]
            for digest, labels in self.fold_answers.items()
        }
        opinion = opinion_of(live, joined) if joined.rows else Opinion()
        self.proposal = replace(self.proposal, opinion=opinion, fold_answers=fold_answers)
        has_same_rules = rules_of(saved.memory) == rules_of(self.start.memory)
        candidate = Snapshot(self.candidate._parts.readout, moved)
        return judge(live, candidate, self.fitted if has_same_rules else None, self.proposal)

    def swap(self, work: Path, judged: Saved, verdict: Verdict) -> Verdict:
        """Put the candidate in place, unless the last edits turn the verdict. The slow writes come before the lock."""
        save_encoder(self.candidate._parts.store, self.candidate.save_pretrained, self.fitted, work / "new")
        save_encoder(self.live._parts.store, self.live.save_pretrained, judged.memory, work / "old")
        latest = self.read()
        self.mover.encode_ahead(Timeline(latest.memory, latest.history))

        with lock_promptly(self.folder):
            saved = self.read()
            if _grounds_of(saved.memory) != _grounds_of(judged.memory):
                verdict = self.judge(saved)
            if verdict.outcome != "passed":
                return verdict
            joined = self._joined(saved)
            memory, history = self.mover.moved(Timeline(joined.memory, joined.history))
            measured = with_measurements(memory, verdict.measured)
            memory, history = with_swap_entry(joined.memory, measured, history, {"action": "retrain"})
            kept = earlier_encoder(self.folder, memory.last_entry_id)
            if kept.exists():  # a run was killed between this step and the next
                kept.rename(work / "orphan")
            (work / "old").rename(kept)
            sync_folder(kept.parent)
            self.candidate._parts.store.restore(memory, history)
            self.candidate.provenance.take_over(saved.place, saved.manifest, version_stamp(memory))
            self.candidate.save_pretrained(self.folder)
        return verdict

    def _joined(self, saved: Saved) -> Joined:
        if self.batch is None:
            return Joined(saved.memory, saved.history, {}, [])
        with muted():  # it would warn of stale figures, which the candidate replaces
            return self.batch.joined(saved.memory, saved.history)


def _is_same_model(live: Parts, candidate: Parts) -> bool:
    """Say whether options that looked new have given the very model that is in use."""

    def settings(parts: Parts) -> tuple[object, ...]:
        memory = parts.store.memory
        rows = [(example.digest, example.labels) for example in memory.examples]
        scoring = (type(parts.readout), parts.readout.listed, memory.kernel, memory.calibration, rules_of(memory))
        return rows, scoring, memory.exactly_one, parts.encoder.segmenter.layout

    old, new = (parts.store.memory.rows.keys for parts in (live, candidate))
    return not live.readout.needs_weights and settings(live) == settings(candidate) and np.array_equal(old, new)


def _encoder_of(saved: Saved) -> tuple[object, ...]:
    """Return what changes with the encoder, and with no edit. An adapter's weights file has the memory in it too."""
    files = {
        name: value for name, value in saved.manifest.beside_memory.items() if name not in (CONFIG, ADAPTER_WEIGHTS)
    }
    return saved.manifest.origin, files, saved.memory.kernel


def _grounds_of(memory: Memory) -> tuple[object, ...]:
    """Return what a verdict must be up to date with. Any other edit may follow it, as it could follow the swap."""
    checks = [(example.id, example.labels) for example in memory.examples if example.source == "check"]
    return checks, rules_of(memory)


# The candidate's options, from those that `fit` noted in the live model.


def _options_to_retrain(memory: Memory, config: JsonObject, given: JsonObject) -> JsonObject:
    """Lay the given options over the model's own. One of its own that contradicts them gives way."""
    if refused := [flag(name) for name in (*_ADD_TO_MEMORY, "output_dir") if given.get(name) is not None]:
        raise UsageError(
            f"`retrain` takes no {' or '.join(refused)}, since it works on the model's own memory and folder. Give "
            f"rows as {flag('add')}, put descriptions into the memory first, or make a new model elsewhere."
        )
    own = dict(memory.made_with if memory.made_with is not None else _options_from_config(memory, config))
    if own.pop(HAD_CORPUS, False) and "corpus" not in given:
        raise UsageError(f"This model was made with a corpus. Give {flag('corpus')} again.")
    quality = given.get("quality")
    if quality in ("fast", "best"):
        own.pop("encoder", None)
    if "encoder" in own and own["encoder"] is None and "encoder" not in given:
        raise UsageError(
            f"This export was made from an encoder in a folder, whose path it does not keep. Give {flag('encoder')}."
        )
    if quality == "instant":
        own = {name: value for name, value in own.items() if not asks_for_training({name: value})}
    if given.get("encoder") is not None and own.get("quality") != "instant":
        own.pop("quality", None)
    if own.get("quality") == "instant" and quality != "instant" and asks_for_training(given):
        del own["quality"]
    if any(example.source == "check" for example in memory.examples):
        own.pop("folds", None)  # the checks measure instead
    if "unlabelled" not in given and any(example.kind == "unlabelled" for example in memory.examples):
        logger.warning(
            f"The model kept no unlabelled text, so the candidate has none. Give {flag('unlabelled')} again."
        )
    return own | given


def _has_new_options(memory: Memory, options: JsonObject, given: JsonObject) -> bool:
    """Say whether the `given` options, which led to these `options`, ask for anything that the model lacks."""
    if any(given.get(name) is not None for name in _OF_THIS_RUN):
        return True
    own = dict(memory.made_with or {})
    new = lasting_options(options)
    return any(own.get(name) != new.get(name) for name in given)


def _options_from_config(memory: Memory, config: JsonObject) -> JsonObject:
    """Work out the options of a model that did not note them: an older one, or one from the Trainer."""
    known = memory.key_settings | config
    defaults = asdict(ModelOptions())
    options = {name: known[name] for name in defaults if known.get(name) not in (None, defaults[name])}
    # The first format had only the mixture, and the first exports only the kernel.
    options["readout"] = config.get("readout", "kernel" if "runtime" in config else "mixture")
    options["encoder"] = config["encoder_name"]
    if known.get("head") == "prototype" and not readout_needs_weights(options["readout"]):
        options = {name: value for name, value in options.items() if name not in _FROM_THE_CHECKPOINT}
    if config.get("adapter_base"):
        options["lora"] = True
    elif "training" not in memory.used:
        options["quality"] = "instant"
    logger.info(
        "This model did not note how it was made, so the schedule is the usual one, and its files give the rest: %s.",
        quote_values((f"{name}={value}" for name, value in options.items()), 30),
    )
    return options
