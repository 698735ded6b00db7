"""The methods that users call to edit a model's memory, and to take edits back."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from ..memory.edits import (
    add,
    describe,
    drop_class,
    find_rows,
    machine_answers,
    merge_classes,
    new_answers,
    overruled_corrections,
    relabel,
    remove,
    rename_class,
    set_threshold,
    with_chunk_weights,
    with_next_revision,
)
from ..memory.erasing import Doomed, describe_erased
from ..memory.history import PURGE_STAYS, Change, Summarize, append_entry
from ..memory.inputs import Inputs, Records, Texts, as_list, is_single, one_each, read_records, text_digest
from ..memory.labels import Descriptions, Label, class_indices, described_classes, label_keys, required_label
from ..memory.memory import Memory
from ..memory.reverting import Revert
from ..memory.rows import DERIVED_KINDS, ExampleId, LabelSource, Origin
from ..memory.timeline import Timeline
from ..storage.manifest import Provenance
from ..storage.writer import find_earlier_encoder, keep_encoder
from ..support import UsageError, flag, logger, quote_value, spelling_hint
from .erasing import Erasure, Findings, erase_examples, erase_phrase
from .readouts import Readout
from .scorer import BLIND, Parts

if TYPE_CHECKING:
    from ..memory.report import Action, ActionName, HistoryEntry

Ids = ExampleId | Iterable[ExampleId | None]
Labels = Label | Iterable[Label | Iterable[Label]]
_MOST_NOTES = 12
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _in_turn(
    method: Callable[Concatenate["Editable", Arguments], Result],
) -> Callable[Concatenate["Editable", Arguments], Result]:
    """Let a whole edit wait for other threads', since one of those may bring back an earlier encoder."""

    @wraps(method)
    def locked(self: "Editable", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with self._parts.store.lock:
            return method(self, *arguments, **options)

    return locked


class Editable(ABC):
    """A model whose memory can be edited. Each edit takes effect at once, and has an entry in the history."""

    # Erasing texts and undoing a retraining reach into the model's folder. Only they need this and the two methods.
    provenance: Provenance

    def save_pretrained(self, save_directory: str | PathLike[str]) -> None:
        raise NotImplementedError

    @staticmethod
    def _open(folder: Path) -> "Editable":
        """Open a model that lies inside this one's folder: a checkpoint, a backup or an earlier encoder."""
        raise NotImplementedError

    @property
    @abstractmethod
    def _parts(self) -> Parts:
        """The encoder, the readout and the store. All of this package uses them, and no program of a user may."""

    @property
    def _memory(self) -> Memory:
        return self._parts.store.memory

    @_in_turn
    def add_examples(
        self,
        texts: Inputs,
        labels: Labels | None = None,
        text_pairs: Texts | None = None,
        *,
        ids: Ids | None = None,
        source: LabelSource = "person",
    ) -> list[ExampleId | None]:
        """Remember examples. Each text gets its label outright, and similar texts move towards it.

        Args:
            texts: One text or several, or records as for `predict`.
            labels: One each, or one for all; for tags, a list each. A new label is a new class. By default the
                records' own.
            text_pairs: The second text of each.
            ids: Your own ids; by default the records' own, or else the next free numbers.
            source: "check" for texts that were drawn at random from the traffic and labelled by a person; the model
                is then measured on them. "machine" for another model's labels, which never decide outright.

        Returns:
            The examples' ids. A machine's label that the memory has already gets that row's. One for a text that has
            been erased is left out, and gets None.

        Example:
            >>> model.add_examples("Can we book a demo?", "Sales", ids="T-1")
            ['T-1']
        """
        parts = self._parts
        records = self._records(texts, text_pairs)
        first = records.texts
        space = self._memory.space
        given = records.labels(space) if labels is None else labels
        label_sets = space.label_sets(given, len(first), records.is_single and labels is not None)
        id_list = records.ids() if ids is None else one_each(as_list(ids, "ids"), len(first), "ids")
        origin = Origin.of(source, first)
        parts.check_source(source)
        if "" in first:
            raise UsageError(f"texts[{first.index('')}] is blank. Give a text, or leave the example out.")
        if not parts.readout.reads_labels:
            class_indices(list(chain(*label_sets)), self._memory.labels, f"{BLIND}, so it cannot gain a class")
            logger.warning("%s, so the labels of these examples correct nothing.", BLIND)
        digests = list(map(text_digest, first, records.pairs))
        erased = sum(map(self._memory.has_erased, digests))
        if erased and source == "machine":
            logger.warning("%s", describe_erased(erased))
        elif erased:
            logger.warning("%d of these texts had been erased, and are now in the memory again.", erased)
        rows = new_answers(self._memory, digests, label_sets) if source == "machine" else range(len(first))
        encoded = parts.encoder.encode([first[row] for row in rows], [records.pairs[row] for row in rows])
        new_labels = [label_sets[row] for row in rows]
        new_ids = [id_list[row] for row in rows]
        known = len(self._memory)

        def change(memory: Memory) -> Memory:
            enlarged = add(memory, encoded, new_labels, new_ids, [origin] * len(rows), correction=True)
            if source != "check":
                return enlarged
            from ..evaluation.estimate import with_new_checks

            return with_new_checks(parts.readout, memory, enlarged)

        if rows:
            self._edit(change, lambda _, after: _about_rows("add", after, range(known, len(after))))
        for note in overruled_corrections(self._memory, known)[:_MOST_NOTES]:
            logger.warning("%s", note)
        if source == "machine":
            return list(map(machine_answers(self._memory).get, zip(digests, map(label_keys, label_sets), strict=True)))
        return [example.id for example in self._memory.examples[known:]]

    def relabel(self, ids: Ids, labels: Labels) -> None:
        """Give examples other labels.

        Args:
            ids: One id or several.
            labels: One each, or one for all; for tags, a list each. A new label is a new class.

        Example:
            >>> model.relabel([0, 1], "Refunds")
        """
        self._parts.check_reads_labels()
        id_list = as_list(ids, "ids")
        label_sets = self._memory.space.label_sets(labels, len(id_list), is_single(ids))
        if id_list:
            self._edit(
                lambda memory: relabel(memory, id_list, label_sets),
                lambda _, after: _about_rows("relabel", after, find_rows(after, id_list)),
            )

    @_in_turn
    def remove_examples(self, ids: Ids, *, purge: bool = False) -> Erasure | None:
        """Forget examples. What the encoder learned from them stays in its weights.

        A class that loses its last example is no longer predicted, unless you have described it.

        Args:
            ids: One id or several.
            purge: Erase their texts for good, as `erase` does. The ids may then be of examples removed earlier.

        Returns:
            With `purge`, what `erase` returns.

        Example:
            >>> model.remove_examples(0)
            >>> model.remove_examples(0, purge=True)["found"][0]["place"]
            'history'
        """
        id_list = as_list(ids, "ids")
        if id_list and purge:
            return _with_notes_logged(erase_examples(self._parts, id_list, self._search_folders))
        if id_list:
            self._edit(
                lambda memory: remove(memory, id_list),
                lambda before, _: _about_rows("remove", before, find_rows(before, id_list)),
            )
        return None

    @_in_turn
    def erase(self, text: str, *, dry_run: bool = False) -> Erasure:
        """Erase every text that contains a phrase, for good, whether or not it ever was an example.

        The memory, the history and the corpus lose it at once. Saving the model to its folder erases it from all that
        is there: the model, the inbox, the collected traffic, checkpoints and backups.

        Args:
            text: The phrase. Case, spacing and markup do not count.
            dry_run: Only find the texts.

        Returns:
            What was `found`, each with its `place`, `id`, `text` and `text_pair`, and `notes` on all that it cannot
            reach, such as the encoder's weights and commits on the Hub.

        Example:
            >>> [found["text"] for found in model.erase("INVOICE")["found"]]
            ['Where is my invoice?']
        """
        return _with_notes_logged(erase_phrase(self._parts, text, self._search_folders, dry_run=dry_run))

    def rename_class(self, old: Label, new: Label) -> None:
        """Rename a class. That changes no score.

        Args:
            old: Its name now.
            new: A name that no other class has.

        Example:
            >>> model.rename_class("Login", "Account")
        """
        old_name = required_label(old, "The old name")
        action: Action = {"action": "rename-class", "old": old_name, "new": required_label(new, "The new name")}
        self._edit(lambda memory: rename_class(memory, old, new), lambda *_: action)

    def merge_classes(self, labels: Labels, into: Label) -> None:
        """Fold classes into one.

        Args:
            labels: The classes to fold.
            into: One of them, another class, or a new name.

        Example:
            >>> model.relabel(0, "Refunds")
            >>> model.merge_classes(["Billing", "Refunds"], into="Money")
        """
        sources = [required_label(label, "labels") for label in as_list(labels, "labels")]
        target = required_label(into, "into")
        action: Action = {"action": "merge-classes", "labels": sources, "into": target}
        self._edit(lambda memory: merge_classes(memory, sources, target), lambda *_: action)

    def drop_class(self, label: Label) -> None:
        """Remove a class with all its examples, or take a tag off its examples.

        Args:
            label: The class. At least two others must remain.

        Example:
            >>> model.relabel(0, "Spam")
            >>> model.drop_class("Spam")
        """

        def summarize(before: Memory, after: Memory) -> "Action":
            (name,) = set(before.labels) - set(after.labels)
            dropped = len(before.own_examples) - len(after.own_examples)
            return {"action": "drop-class", "label": name, "examples": dropped}

        self._edit(lambda memory: drop_class(memory, label), summarize)

    @_in_turn
    def describe_classes(self, label_descriptions: Descriptions) -> None:
        """Say in words what classes mean, in place of what was said before. It needs the kernel readout.

        Args:
            label_descriptions: By class, a text or several; an empty one stands for the name. A new label is a new
                class, which needs no example.

        Example:
            >>> router = fit(rows, encoder=encoder, quality="instant")
            >>> router.describe_classes({"Sales": "demos, quotes and trials"})
        """
        parts = self._parts
        if parts.readout.needs_weights:
            raise UsageError("Descriptions need readout='kernel'. Load the model with it, or add examples instead.")
        described = described_classes(label_descriptions, self._memory.labels)
        labels = [label for label, texts in described.items() for _ in texts]
        if labels:
            encoded = parts.encoder.encode(list(chain(*described.values())), [None] * len(labels))
            action: Action = {"action": "describe", "labels": list(described)}
            self._edit(lambda memory: describe(with_next_revision(memory), encoded, labels), lambda *_: action)

    def set_threshold(
        self, threshold: float | None, *, abstain_unfamiliar: bool = False, label: Label | None = None
    ) -> None:
        """Make `predict` abstain on low scores.

        Args:
            threshold: The lowest score that gets a label, from 0 to 1, or None for any score.
            abstain_unfamiliar: Also give no label to `unfamiliar` texts.
            label: Set it for this class alone, whose mistakes cost more. The model's threshold still applies too.

        Example:
            >>> model.set_threshold(0.6)
        """
        abstained = self._memory.abstains_on_unfamiliar

        def summarize(_: Memory, after: Memory) -> "Action":
            if label is None:
                return {"action": "threshold", "threshold": after.threshold.score if after.threshold else None}
            (index,) = class_indices([label], after.labels, "label")
            score = after.class_thresholds[index].item()
            return {"action": "threshold", "threshold": score, "label": after.labels[index]}

        self._edit(lambda memory: set_threshold(memory, threshold, abstain_unfamiliar, label), summarize)
        if label is None and abstained and not abstain_unfamiliar:
            logger.warning(
                "Unfamiliar texts get a label again. To prevent that, give %s.", flag("abstain_unfamiliar", True)
            )

    def history(self) -> list["HistoryEntry"]:
        """List the last 1,000 edits and reverts, and as many of a machine's labels.

        There are fewer if they hold over 20,000 examples.

        Returns:
            A dict per edit, oldest first, with an `id` that no other edit ever gets, its `time` in UTC, its `action`
            and that action's arguments. An edit from a command or from the review page also says who it is `by`.

        Example:
            >>> model.relabel(0, "Login")
            >>> model.history()
            [{'id': 1, 'time': '...', 'action': 'relabel', 'ids': [0], 'labels': ['Login']}]
        """
        _, history = self._parts.store.snapshot()
        return [copy.deepcopy(entry.summary) for entry in history]

    @_in_turn
    def undo(self) -> "HistoryEntry":
        """Revert the newest edit that is in force, whoever made it. Calling it again goes further back.

        Like `revert`, it leaves an entry in the history, and reverting that one brings the edit back. An erasure is
        passed over with a warning, and its texts stay erased.

        Returns:
            The entry of the edit that was taken back.

        Example:
            >>> model.remove_examples(0)
            >>> model.undo()["action"]
            'remove'
            >>> [entry["action"] for entry in model.history()]
            ['remove', 'revert']
        """
        revert = Revert.of_newest(Timeline(*self._parts.store.snapshot()))
        self._take_back(revert)
        if revert.entry.kind == "purge":
            logger.warning(PURGE_STAYS)
        return copy.deepcopy(revert.entry.summary)

    @_in_turn
    def revert(self, entry_id: int) -> "HistoryEntry":
        """Take back one edit, and leave the later ones in force. That is an edit too, and can be reverted in turn.

        Newest first never conflicts. In another order it refuses, and names the edit to revert first, where that one:

        - changed one of the same examples, or labelled anew a text that would come back;
        - dropped the class of an example that would come back;
        - ended a class that this edit made, or gave it a threshold;
        - shaped a class that this edit renamed, merged, dropped or gave a threshold;
        - filled a class under a name that this edit ended, or described one that it merged;
        - set the same threshold;
        - is a retraining after a threshold, a merge or another retraining;
        - is a threshold, a merge or the revert of one after a retraining.

        Taking back a retraining makes this the earlier model again, encodes the whole memory with it, and writes the
        present encoder into the model's folder, beside the earlier one.

        Args:
            entry_id: The `id` of its entry in `history()`.

        Returns:
            The new entry, which has that id as `reverted`.

        Example:
            >>> model.remove_examples(0)
            >>> model.relabel(1, "Login")
            >>> model.revert(model.history()[0]["id"])["ids"]
            [0]
        """
        self._take_back(Revert.of_id(Timeline(*self._parts.store.snapshot()), entry_id))
        return copy.deepcopy(self._parts.store.snapshot()[1][-1].summary)

    def _take_back(self, revert: Revert) -> None:
        live = revert.timeline.memory
        if revert.entry.kind != "retrain":
            reverted = _reverted(revert, self._parts.readout)
            self._parts.store.commit(*append_entry(revert.timeline.history, live, reverted, revert.action()))
        else:
            from .moving import Mover, with_swap_entry

            live.without_kinds(*DERIVED_KINDS).required_texts("Undoing a retraining")
            earlier = self._earlier_model(find_earlier_encoder(self.provenance, revert.last.id))
            parts = earlier._parts
            mover = Mover(parts.encoder, parts.store.memory, parts.store.memory.last_entry_id, takes_descriptions=True)
            memory, history = mover.moved(revert.timeline)
            entry = next(entry for entry in history if entry.id == revert.entry.id)
            reverted = _reverted(Revert(Timeline(with_chunk_weights(memory), history), entry), parts.readout)
            parts.store.restore(*with_swap_entry(live, reverted, history, revert.action()))
            keep_encoder(self._parts.store, self.save_pretrained, self.provenance, revert.last.id)
            # The caller holds this very object, so it takes on the other's class and state.
            parts.store.lock = self._parts.store.lock
            self.__class__ = type(earlier)
            self.__dict__ = vars(earlier)
        self._after_edit()

    def _search_folders(self, doomed: Doomed, dry_run: bool) -> Findings:
        """Search the folders that this model has been in. Unless it is a dry run, its next save there erases."""
        try:
            from .sweeping import search_folders
        except UsageError:  # this is a saved model's own code, and the package is not installed
            return Findings(notes=["Without hf_retrieval_cls, the folder's other files are not searched."])
        return search_folders(self.provenance, self._open, doomed, dry_run)

    def _earlier_model(self, folder: Path) -> "Editable":
        """Open a kept encoder to take this model's place."""
        earlier = self._open(folder)
        earlier.provenance = self.provenance
        return earlier

    def _after_edit(self) -> None:  # noqa: B027
        """Let a subclass follow a change of the classes."""

    @_in_turn
    def _edit(self, change: Change, summarize: Summarize) -> None:
        before, after = self._parts.store.edit(change, summarize)
        self._after_edit()
        for line, is_like_another in _new_classes(before, after):
            if is_like_another:
                logger.warning("%s If so, undo this edit.", line)
            else:
                logger.info("%s", line)

    def _records(self, texts: Inputs, text_pairs: Texts | None) -> Records:
        records = read_records(self._memory.fields, texts, text_pairs)
        for note in records.notes:
            logger.warning("%s", note)
        return records


def _reverted(revert: Revert, readout: Readout) -> Memory:
    """Return the memory after a revert. A version that is new is measured again if its checks or its encoder are."""
    if (earlier := revert.earlier_version()) is not None:
        return earlier
    memory = revert.new_version()
    has_other_checks = revert.entry.kind != "rename-class" and not memory.has_checks_of(revert.timeline.memory)
    if not (has_other_checks or (revert.entry.kind == "retrain" and memory.is_measured_on_checks)):
        return memory
    from ..evaluation.estimate import with_check_figures

    return with_check_figures(readout, memory)


def _with_notes_logged(erasure: Erasure) -> Erasure:
    for note in erasure["notes"]:
        logger.warning("%s", note)
    return erasure


def _about_rows(action: "ActionName", memory: Memory, rows: Iterable[int]) -> "Action":
    examples = [memory.examples[row] for row in rows]
    labels = dict.fromkeys(label for example in examples for label in example.labels)
    about: Action = {"action": action, "ids": [example.id for example in examples], "labels": list(labels)}
    if action == "add" and examples[0].source != "person":
        about["source"] = examples[0].source
    return about


def describe_new_classes(before: Memory, after: Memory) -> list[str]:
    """Name the first new classes, since a typing slip makes one too."""
    return [line for line, _ in _new_classes(before, after)]


def _new_classes(before: Memory, after: Memory) -> Iterator[tuple[str, bool]]:
    """Yield a line for each, and whether it nearly spells another class."""
    known = len(before.classes)
    labels = after.labels
    for index, label in enumerate(labels[known : known + _MOST_NOTES], known):
        hint = spelling_hint(label, labels[:index], cutoff=0.8)
        yield f"New class: {quote_value(label)}.{hint}", bool(hint)
    if (more := len(labels) - known - _MOST_NOTES) > 0:
        yield f"And {more:,} more new classes.", False
