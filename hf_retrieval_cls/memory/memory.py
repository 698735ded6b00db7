"""The memory: labelled examples, their keys, their classes, and what was measured on them. It never changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Literal, Self, Unpack, cast, get_args

import numpy as np

from ..support import JsonObject, UsageError
from .inputs import Fields, purge_mark
from .labels import Groups, Label, LabelSpace, Parents, Tags, groups_of, label_space
from .rows import Arrays, Example, JoinedKeys, Kind, Rows, Views, passage_of, unit_vectors

if TYPE_CHECKING:
    from .report import Report

# What a training run did with a row. All but the last shape the model, so such a row is no longer unseen.
Use = Literal["choosing", "training", "searching", "calibrating"]
USES: tuple[Use, ...] = get_args(Use)
# Up to so many rows, a text is compared with every one. A larger memory weighs chunks by a sample of up to half that.
MOST_EXACT_ROWS = 10_000


@dataclass(frozen=True)
class Threshold:
    score: float  # under which `predict` abstains
    abstain_unfamiliar: bool = False
    target_precision: float | None = None  # if it was found for one
    revision: int = 0  # of the memory that it was set on
    parent_score: float | None = None  # from which a text without a label gets a parent; by default `score`


@dataclass(frozen=True, eq=False)
class LabelClass:
    name: Label
    outputs: tuple[int, ...]  # the head outputs that speak for it: none if added later, several if merged
    name_key: np.ndarray  # [width] the key of its name, which joins the class mean; zero for none
    was_emptied: bool = False  # an edit took its last example, so no head speaks for it until it has one again
    is_none: bool = False  # it means "none of these", so where it wins there is no label
    threshold: Threshold | None = None  # its own, which it must reach beside the model's


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    rows: int = 0  # how many set it; 0 if scores are not calibrated
    familiarity_threshold: float | None = None
    readout: str = "mixture"  # the one that it was fitted to
    offset: float = 0.0  # joins a tag's logit
    tag_threshold: float = 0.5  # the probability from which a tag is given
    none_offset: float = 0.0  # joins the logit of "none of these", whose share only the traffic shows


@dataclass(frozen=True)
class KernelSettings:
    ridge: float = 0.3
    balance: float = 0.5  # the power of a class's size that divides its score
    center: Sequence[float] = ()  # is taken from every vector. No edit changes it, so far examples have no say.
    views: Views = field(default_factory=Views)

    def units(self, keys: np.ndarray) -> np.ndarray:
        """Return the encoder's own vectors at length 1, without the other views."""
        vectors = self.views.part(keys)
        return unit_vectors(vectors - np.array(self.center, np.float32) if self.center else vectors)

    def joined(self, arrays: Arrays) -> JoinedKeys:
        """Return keys as the kernel compares them."""
        return self.views.joined(arrays) if self.views.weights else JoinedKeys.plain(self.units(arrays["keys"]))

    def dense_units(self, keys: np.ndarray) -> np.ndarray:
        """Return unit vectors of every view but the words."""
        return unit_vectors(self.views.joined({"keys": keys}).dense) if self.views.weights else self.units(keys)

    def topics(self, keys: np.ndarray) -> np.ndarray:
        """Return unit vectors of what texts are about."""
        topic = self.views.topic
        return self.units(keys) if topic == "vector" else unit_vectors(self.views.part(keys, topic))


@dataclass(frozen=True, eq=False)
class Memory:
    """One version of a memory. An edit makes a new one, so a prediction never sees half an edit."""

    rows: Rows
    classes: tuple[LabelClass, ...]
    key_settings: JsonObject  # the config's values under which the keys are valid
    multi_label: bool = False
    # These three counters never go back, not even on an undo, so no number is given out twice.
    next_id: int = 0
    edits: int = 0  # the last revision that was given out
    last_entry_id: int = 0  # of the history
    revision: int = 0  # the number of the last edit in force that can change a score
    threshold: Threshold | None = None
    kernel: KernelSettings = field(default_factory=KernelSettings)
    calibration: Calibration = Calibration()
    used: Mapping[Use, np.ndarray] = field(default_factory=dict)  # fingerprints, of removed examples too
    report: "Report" = field(default_factory=lambda: cast("Report", {}))
    fields: Fields | None = None  # the columns of the table that it was made from
    made_with: JsonObject | None = None  # the options of `fit`, for `retrain`
    purged: frozenset[str] = frozenset()  # the `purge_mark` of each text that was ever purged
    exactly_one: Sequence[str] = ()  # how the names start in each group of tags that gives a text one

    @classmethod
    def empty(
        cls,
        labels: Sequence[Label],
        outputs: int,
        widths: Mapping[str, int],
        key_settings: JsonObject,
        multi_label: bool = False,
    ) -> Self:
        """Make a memory whose first `outputs` classes have a head output each. `widths` are those of its keys."""
        arrays = {name: np.zeros((0, width), np.float32) for name, width in widths.items()}
        rows = Rows(arrays | {"fingerprints": np.zeros(0, np.int64)}, (), ())
        classes = tuple(
            LabelClass(label, (index,) if index < outputs else (), np.zeros(widths["keys"], np.float32))
            for index, label in enumerate(labels)
        )
        return cls(rows, classes, key_settings, multi_label).unmeasured()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def space(self) -> LabelSpace:
        return label_space(self.multi_label)

    @property
    def examples(self) -> tuple[Example, ...]:
        return self.rows.examples

    @property
    def own_examples(self) -> list[Example]:
        """The user's examples, without descriptions and unlabelled texts."""
        return [example for example in self.examples if example.kind == "example"]

    @property
    def text_pairs(self) -> list[str | None]:
        return [example.text_pair for example in self.examples]

    @property
    def labels(self) -> list[Label]:
        return [label_class.name for label_class in self.classes]

    @property
    def name_keys(self) -> np.ndarray:
        return np.stack([label_class.name_key for label_class in self.classes])

    @cached_property
    def is_none(self) -> np.ndarray:
        """Marks the class that means "none of these", if there is one."""
        return np.array([label_class.is_none for label_class in self.classes])

    @property
    def none_label(self) -> Label | None:
        return self.classes[self.is_none.argmax()].name if self.is_none.any() else None

    @property
    def offsets(self) -> np.ndarray:
        """What the calibration adds to each class's logit."""
        return (self.calibration.offset + self.calibration.none_offset * self.is_none).astype(np.float32)

    @cached_property
    def class_thresholds(self) -> np.ndarray:
        return np.array([label_class.threshold.score if label_class.threshold else 0.0 for label_class in self.classes])

    @cached_property
    def parents(self) -> Parents:
        return self.space.parents(self.labels)

    @cached_property
    def groups(self) -> Groups:
        return groups_of(self.exactly_one, self.labels)

    def column(self, name: str) -> np.ndarray:
        """Return one attribute of every example. In a large memory that is several times as quick as a loop."""
        return np.fromiter(map(attrgetter(name), self.examples), object, len(self))

    @cached_property
    def sources(self) -> np.ndarray:
        return self.column("origin.source")

    @cached_property
    def is_machine(self) -> np.ndarray:
        return self.sources == "machine"

    @cached_property
    def kinds(self) -> np.ndarray:
        return self.column("kind")

    @cached_property
    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the class of every label that an example has."""
        index = {label: position for position, label in enumerate(self.labels)}
        label_sets = self.column("labels").tolist()
        rows = np.repeat(np.arange(len(self)), np.fromiter(map(len, label_sets), np.int64))
        return rows, np.fromiter(map(index.__getitem__, chain.from_iterable(label_sets)), np.int64)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The rows of each class."""
        rows, classes = self.memberships
        ends = np.bincount(classes, minlength=len(self.classes)).cumsum()
        return np.split(rows[np.argsort(classes, kind="stable")], ends)[:-1]

    @cached_property
    def targets(self) -> np.ndarray:
        return self.space.targets(*self.memberships, (len(self), len(self.classes)))

    @cached_property
    def has_label(self) -> np.ndarray:
        """Marks, in [rows, classes], each row's labels."""
        return Tags().targets(*self.memberships, (len(self), len(self.classes)))

    @cached_property
    def class_sizes(self) -> Counter[Label]:
        """How many of the user's examples each class has."""
        return Counter(label for example in self.own_examples for label in example.labels)

    @property
    def is_large(self) -> bool:
        return len(self) > MOST_EXACT_ROWS

    def for_weighing(self) -> Self:
        """Return the rows against which a text's chunks are weighed."""
        return self._sample if self.is_large else self

    @cached_property
    def _sample(self) -> Self:
        """The rows of each class with the lowest fingerprints, which an edit of other rows leaves as they are."""
        size = max(3, MOST_EXACT_ROWS // 2 // len(self.classes))
        lowest = [rows[np.argsort(self.rows.fingerprints[rows], kind="stable")[:size]] for rows in self.members]
        return self.with_rows(np.unique(np.concatenate(lowest)))

    @cached_property
    def passage_units(self) -> tuple[np.ndarray, np.ndarray]:
        """The unit keys of every short example and of every chunk of a long one, and each example's first place."""
        rows = zip(self.rows.keys, self.rows.chunks, strict=True)
        groups = [chunks.keys if chunks else key[None] for key, chunks in rows]
        return self.kernel.units(np.concatenate(groups)), np.cumsum([0, *map(len, groups[:-1])])

    @cached_property
    def dense_units(self) -> np.ndarray:
        return self.kernel.dense_units(self.rows.keys)

    @cached_property
    def mail_units(self) -> tuple[np.ndarray, list[int], np.ndarray]:
        """The dense units of the parts of all examples that are mails, those rows, and each one's first place."""
        mails = {row: chunks.keys for row, chunks in enumerate(self.rows.chunks) if chunks and chunks.is_mail}
        units = self.kernel.dense_units(np.concatenate([self.rows.keys[:0], *mails.values()]))
        return units, list(mails), np.cumsum([0, *map(len, mails.values())])[:-1]

    @cached_property
    def is_always_tagged(self) -> bool:
        return all(self.column("labels"))

    @property
    def abstains_on_unfamiliar(self) -> bool:
        return self.threshold is not None and self.threshold.abstain_unfamiliar

    def has_checks_of(self, other: "Memory") -> bool:
        """Say whether no check has been added, removed or relabelled between two versions."""
        ours, theirs = ([one.labels for one in memory.examples if one.source == "check"] for memory in (self, other))
        return ours == theirs

    @property
    def is_measured_on_checks(self) -> bool:
        return self.report.get("estimate", {}).get("on") == "checks"

    @property
    def gives_at_least_one(self) -> bool:
        """Whether a text gets its likeliest tag by default, also where none reaches `least_score`."""
        return self.is_always_tagged and not self.has_threshold

    @property
    def has_threshold(self) -> bool:
        return bool(self.threshold and self.threshold.score)

    @property
    def least_parent_score(self) -> float:
        """The summed probability that a parent needs, to take a text that gets no label."""
        return (self.threshold.parent_score or self.threshold.score) if self.threshold else 0.0

    @property
    def least_score(self) -> float:
        """The probability that a label or a tag needs to be given."""
        if self.threshold and self.threshold.score:
            return self.threshold.score
        return self.calibration.tag_threshold if self.multi_label else 0.0

    @cached_property
    def corrections(self) -> list[int]:
        """The rows that were added or relabelled, the latest last."""
        numbers = self.column("correction").astype(np.int64)
        (rows,) = numbers.nonzero()
        return rows[np.argsort(numbers[rows], kind="stable")].tolist()

    @cached_property
    def corrected_rows(self) -> dict[str | int, int]:
        """The row of each text's latest correction, by its digest, or by its fingerprint where it has none."""
        examples = self.examples
        return {examples[row].digest or int(self.rows.fingerprints[row]): row for row in self.corrections}

    @cached_property
    def fingerprints_by_digest(self) -> dict[str | None, int]:
        return dict(zip((example.digest for example in self.examples), self.rows.fingerprints.tolist(), strict=True))

    def passage(self, row: int) -> str | None:
        """Return what counts most of an example, or None where that is its whole text."""
        return passage_of(self.examples[row].text, self.examples[row].read, self.rows.chunks[row])

    def has_erased(self, digest: str | None) -> bool:
        return purge_mark(digest or "") in self.purged

    def copies_of(self, fingerprints: np.ndarray) -> np.ndarray:
        """Mark, in [texts, rows], the rows that leaving each text out hides: all that have the same tokens."""
        return fingerprints[:, None] == self.rows.fingerprints

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrate [..., classes] logits."""
        return self.space.probabilities(logits / self.calibration.temperature + self.offsets)

    def required_texts(self, purpose: str) -> list[str]:
        texts = [example.text for example in self.examples if example.text is not None]
        if len(texts) < len(self):
            raise UsageError(f"{purpose} needs the memory's texts, which this copy was saved without. Use a full copy.")
        return texts

    def for_scoring(self) -> Self:
        """Drop the rows that must have no say. Predictions read the result.

        Those are the name and the pseudo-labels of a class that has nothing else, and a machine's label for a text
        that a person has labelled.
        """
        return self if self._pruned is None else self._pruned

    @cached_property
    def _pruned(self) -> Self | None:
        """The memory without those rows, or None if it has none, since caching `self` would make a cycle."""
        kept = self
        if self.is_machine.any():
            by_people = [example.is_by_people for example in self.examples]
            is_overruled = self.is_machine & np.isin(self.rows.fingerprints, self.rows.fingerprints[by_people])
            kept = self.with_rows(np.flatnonzero(~is_overruled)) if is_overruled.any() else self
        if orphans := {(label,) for label in kept.classes_lacking("example", "description")}:
            kept = kept.filtered(lambda example: example.labels not in orphans)
        return None if kept is self else kept

    def classes_lacking(self, *kinds: Kind) -> set[Label]:
        """Return the classes that have no row of these kinds. It stops as soon as all have one."""
        lacking = set(self.labels)
        for example in self.examples:
            if example.kind in kinds:
                lacking.difference_update(example.labels)
                if not lacking:
                    break
        return lacking

    def filtered(self, is_kept: Callable[[Example], bool]) -> Self:
        kept = [row for row, example in enumerate(self.examples) if is_kept(example)]
        return self if len(kept) == len(self) else self.with_rows(kept)

    def with_rows(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Keep only these rows, in this order."""
        return replace(self, rows=self.rows.take(rows))

    def with_examples(self, examples: Iterable[Example]) -> Self:
        """Describe the same rows anew."""
        return replace(self, rows=replace(self.rows, examples=tuple(examples)))

    def following(self, earlier: "Memory") -> Self:
        """Go on from another memory, so that no id or revision is given out again and no purge is forgotten."""
        names = ("next_id", "edits", "last_entry_id", "revision", "purged")
        return replace(self, **{name: getattr(earlier, name) for name in names})

    def with_class(self, index: int, changed: LabelClass) -> Self:
        return replace(self, classes=(*self.classes[:index], changed, *self.classes[index + 1 :]))

    def blank_class(self, name: Label) -> LabelClass:
        """Return a class of which this memory's encoder and head know nothing."""
        return LabelClass(name, (), np.zeros_like(self.classes[0].name_key))

    def with_class_thresholds(self, thresholds: Mapping[Label | None, Threshold | None]) -> Self:
        """Give each class the threshold under its name, or none."""
        return replace(self, classes=tuple(replace(old, threshold=thresholds.get(old.name)) for old in self.classes))

    def with_report(self, **entries: Unpack["Report"]) -> Self:
        return replace(self, report=self.report | entries)

    def with_readout(self, readout: str) -> Self:
        return replace(self, calibration=replace(self.calibration, readout=readout))

    def unmeasured(self) -> Self:
        """Drop all that was set or measured for other scores."""
        report = self.report.copy()
        report.pop("estimate", None)
        report.pop("answers", None)
        report.pop("results", None)
        kernel = KernelSettings(balance=self.space.balance, views=self.kernel.views)
        classes = tuple(replace(old, threshold=None) for old in self.classes)
        return replace(self, calibration=Calibration(), threshold=None, classes=classes, kernel=kernel, report=report)

    def without_kinds(self, *kinds: Kind) -> Self:
        return self.filtered(lambda example: example.kind not in kinds)

    def only_examples(self) -> Self:
        return self.filtered(lambda example: example.kind == "example")


def example_records(memory: Memory, examples: Iterable[Example]) -> list[JsonObject]:
    """Return examples as users see them."""
    space = memory.space
    has_pairs = any(memory.text_pairs)
    has_sources = any(example.source != "person" for example in memory.examples)
    records = []
    for example in examples:
        pair = {"text_pair": example.text_pair} if has_pairs else {}
        labels = {space.field: space.as_field(example.labels)}
        origin = {"source": example.source, "draw": example.origin.draw or None} if has_sources else {}
        records.append({"id": example.id, "text": example.text, **pair, **labels, **origin})
    return records
