"""The memory: labelled examples, their keys, and the classes that they belong to. Nothing here ever changes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np

from ..support.errors import UsageError
from ..support.formats import JsonObject, json_text
from .inputs import normalized_text
from .labels import Label

ExampleId = str | int
# What a training run did with a row. All but the last shape the model, so such a row is no longer unseen.
Use = Literal["choosing", "training", "searching", "calibrating"]
USES: tuple[Use, ...] = get_args(Use)
# Only the first are the user's examples. A "name" is the description that a class has by default.
Kind = Literal["example", "description", "name", "unlabelled"]


def text_digest(text: str, text_pair: str | None) -> str:
    """Equal for the same text, and only for that. It is saved, so changing it changes the format."""
    first = normalized_text(text)
    second = normalized_text(text_pair or "")
    return hashlib.blake2b(f"{len(first)}:{first}{second}".encode(), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Example:
    id: ExampleId
    text: str | None  # None in a copy without texts
    text_pair: str | None
    labels: tuple[Label, ...]
    correction: int = 0  # the number of the edit that gave the labels; 0 for a training example
    saved_digest: str | None = None  # stands in for the text in a copy without texts
    kind: Kind = "example"

    @classmethod
    def from_record(cls, record: JsonObject) -> Self:
        return cls(
            id=record["id"],
            text=record["text"],
            text_pair=record.get("text_pair"),
            labels=tuple(record["labels"]),
            correction=record.get("correction", 0),
            saved_digest=record.get("digest"),
            kind=record.get("kind", "example"),
        )

    def to_record(self) -> JsonObject:
        optional = {
            "text_pair": self.text_pair,
            "correction": self.correction,
            "digest": self.saved_digest,
            "kind": None if self.kind == "example" else self.kind,
        }
        return {"id": self.id, "text": self.text, "labels": self.labels} | {
            name: value for name, value in optional.items() if value
        }

    @cached_property
    def json_line(self) -> bytes:
        """Kept, since every save writes every example, and an edit changes few."""
        return f"{json_text(self.to_record())}\n".encode()

    @cached_property
    def digest(self) -> str | None:
        """None only in a format-1 copy without texts."""
        return self.saved_digest if self.text is None else text_digest(self.text, self.text_pair)


@dataclass(frozen=True, eq=False)
class Chunks:
    """The parts of a text that is longer than the encoder reads at once."""

    spans: tuple[tuple[int, int], ...]  # of characters
    weights: tuple[float, ...]  # their shares in the text's key
    keys: np.ndarray  # [chunks, hidden]

    def passage(self, text: str) -> str:
        """The one that counts most."""
        start, end = self.spans[int(np.argmax(self.weights))]
        return text[start:end].strip()


@dataclass(frozen=True, eq=False)
class Rows:
    """Examples, with what the encoder made of them."""

    examples: tuple[Example, ...]
    keys: np.ndarray  # [examples, hidden] the trained encoder's vectors
    static_keys: np.ndarray  # [examples, query width or 0] the frozen encoder's vectors
    fingerprints: np.ndarray  # [examples] hashes of the tokens that the encoder read
    chunks: tuple[Chunks | None, ...]

    def __len__(self) -> int:
        return len(self.examples)

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(
            self.examples + other.examples,
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.static_keys, other.static_keys]),
            np.concatenate([self.fingerprints, other.fingerprints]),
            self.chunks + other.chunks,
        )

    def take(self, rows: Sequence[int]) -> "Rows":
        chosen = list(rows)
        examples = tuple(self.examples[row] for row in chosen)
        chunks = tuple(self.chunks[row] for row in chosen)
        return Rows(examples, self.keys[chosen], self.static_keys[chosen], self.fingerprints[chosen], chunks)


@dataclass(frozen=True, eq=False)
class LabelClass:
    name: Label
    outputs: tuple[int, ...]  # the head outputs that speak for it: none if added later, several if merged
    name_key: np.ndarray  # [hidden] the key of its name, which joins the class mean; zero for none


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    rows: int = 0  # how many set it; 0 if scores are not calibrated
    familiarity_threshold: float | None = None
    readout: str = "mixture"  # the one that it was fitted to
    offset: float = 0.0  # joins a tag's logit
    tag_threshold: float = 0.5  # the probability from which a tag is given


@dataclass(frozen=True)
class Threshold:
    score: float  # under which `predict` abstains
    abstain_unfamiliar: bool = False
    target_precision: float | None = None  # if it was found for one
    revision: int = 0  # of the memory that it was set on


@dataclass(frozen=True)
class KernelSettings:
    ridge: float = 0.3
    balance: float = 0.5  # the power of a class's size that divides its score
    center: Sequence[float] = ()  # is taken from every key. It stays as it is under edits, so far examples have no say.

    def units(self, keys: np.ndarray) -> np.ndarray:
        return unit_vectors(keys - np.array(self.center, np.float32) if self.center else keys)


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    # What rounding leaves of an empty sum stays short.
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-4)


@dataclass(frozen=True, eq=False)
class Memory:
    """One version of a memory. An edit makes a new one, so a prediction never sees half an edit."""

    rows: Rows
    classes: tuple[LabelClass, ...]
    key_settings: JsonObject  # the config's values under which the keys are valid
    multi_label: bool = False
    next_id: int = 0
    edits: int = 0  # how many were ever made
    revision: int = 0  # the number of the last edit in force that can change a score
    threshold: Threshold | None = None
    kernel: KernelSettings = KernelSettings()
    calibration: Calibration = Calibration()
    used: Mapping[Use, np.ndarray] = field(default_factory=dict)  # fingerprints, of removed examples too
    report: JsonObject = field(default_factory=dict)  # training settings and measured results, for the model card

    @classmethod
    def empty(
        cls,
        labels: Sequence[Label],
        outputs: int,
        widths: tuple[int, int],
        key_settings: JsonObject,
        multi_label: bool = False,
    ) -> Self:
        """The first `outputs` classes have a head output each. `widths` are those of keys and static keys."""
        keys, static_keys = (np.zeros((0, width), np.float32) for width in widths)
        classes = tuple(
            LabelClass(label, (index,) if index < outputs else (), np.zeros(widths[0], np.float32))
            for index, label in enumerate(labels)
        )
        return cls(
            Rows((), keys, static_keys, np.zeros(0, np.int64), ()), classes, key_settings, multi_label
        ).unmeasured()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def examples(self) -> tuple[Example, ...]:
        return self.rows.examples

    @property
    def own_examples(self) -> list[Example]:
        """The user's, without descriptions and unlabelled texts."""
        return [example for example in self.examples if example.kind == "example"]

    @property
    def text_pairs(self) -> list[str | None]:
        return [example.text_pair for example in self.examples]

    @property
    def labels(self) -> list[Label]:
        return [label_class.name for label_class in self.classes]

    @property
    def name_keys(self) -> np.ndarray:
        """[classes, hidden]."""
        return np.stack([label_class.name_key for label_class in self.classes])

    @cached_property
    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the class of every label that an example has."""
        index = {label: position for position, label in enumerate(self.labels)}
        rows = np.repeat(np.arange(len(self)), [len(example.labels) for example in self.examples])
        return rows, np.array([index[label] for example in self.examples for label in example.labels], np.int64)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """Each class's rows."""
        rows, classes = self.memberships
        ends = np.bincount(classes, minlength=len(self.classes)).cumsum()
        return np.split(rows[np.argsort(classes, kind="stable")], ends)[:-1]

    @cached_property
    def label_matrix(self) -> np.ndarray:
        """[examples, classes]."""
        matrix = np.zeros((len(self), len(self.classes)), bool)
        matrix[self.memberships] = True
        return matrix

    @property
    def targets(self) -> np.ndarray:
        """[examples] each one's class, or for tags the `label_matrix`."""
        return self.label_matrix if self.multi_label else self.memberships[1]

    @cached_property
    def passage_units(self) -> tuple[np.ndarray, np.ndarray]:
        """The unit keys of every short example and of every chunk of a long one, and where each example's start."""
        groups = [
            found.keys if found else key[None] for key, found in zip(self.rows.keys, self.rows.chunks, strict=True)
        ]
        return self.kernel.units(np.concatenate(groups)), np.cumsum([0, *map(len, groups[:-1])])

    @cached_property
    def is_always_tagged(self) -> bool:
        return all(example.labels for example in self.examples)

    @property
    def least_score(self) -> float:
        """What a label or a tag needs to be given."""
        if self.threshold and self.threshold.score:
            return self.threshold.score
        return self.calibration.tag_threshold if self.multi_label else 0.0

    @cached_property
    def corrections(self) -> list[int]:
        """The rows that were added or relabelled, the latest last."""
        rows = [row for row, example in enumerate(self.examples) if example.correction]
        return sorted(rows, key=lambda row: self.examples[row].correction)

    @cached_property
    def by_digest(self) -> dict[str | None, list[Example]]:
        """The user's examples of each text, the one that was corrected last at the end."""
        found: dict[str | None, list[Example]] = {}
        for example in sorted(self.own_examples, key=lambda example: example.correction):
            found.setdefault(example.digest, []).append(example)
        return found

    @cached_property
    def corrected_rows(self) -> dict[str | int, int]:
        """Each text's latest correction, by its digest, or by its fingerprint where it has none."""
        return {self.examples[row].digest or int(self.rows.fingerprints[row]): row for row in self.corrections}

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrated, from [..., classes] logits."""
        logits = logits / self.calibration.temperature + self.calibration.offset
        if self.multi_label:
            return np.exp(-np.logaddexp(0, -logits))
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def has_seen(self, fingerprints: np.ndarray) -> np.ndarray:
        """True for texts that shaped the model or are in its memory with their label."""
        labelled = self.without_kinds("unlabelled").rows.fingerprints
        return self.was_shaped_by(fingerprints) | np.isin(fingerprints, labelled)

    def was_shaped_by(self, fingerprints: np.ndarray) -> np.ndarray:
        shaping = [known for use, known in self.used.items() if use != "calibrating"]
        return np.isin(fingerprints, np.concatenate([fingerprints[:0], *shaping]))

    def required_texts(self, purpose: str) -> list[str]:
        texts = [example.text for example in self.examples if example.text is not None]
        if len(texts) < len(self):
            raise UsageError(f"{purpose} needs the memory's texts, which this copy was saved without. Use a full copy.")
        return texts

    def with_examples(self, examples: Sequence[Example]) -> Self:
        """The same rows, described anew."""
        return replace(self, rows=replace(self.rows, examples=tuple(examples)))

    def with_keys(self, keys: np.ndarray, chunks: Sequence[Chunks | None] | None = None) -> Self:
        return replace(self, rows=replace(self.rows, keys=keys, chunks=tuple(chunks or self.rows.chunks)))

    def with_name_keys(self, name_keys: np.ndarray) -> Self:
        classes = (replace(old, name_key=key) for old, key in zip(self.classes, name_keys, strict=True))
        return replace(self, classes=tuple(classes))

    def with_use(self, use: Use, fingerprints: np.ndarray) -> Self:
        return replace(self, used={**self.used, use: np.union1d(self.used.get(use, fingerprints), fingerprints)})

    def with_report(self, **entries: object) -> Self:
        return replace(self, report={**self.report, **entries})

    def with_rows(self, rows: Sequence[int]) -> Self:
        """Only these rows, in this order."""
        return replace(self, rows=self.rows.take(rows))

    def with_readout(self, readout: str) -> Self:
        return replace(self, calibration=replace(self.calibration, readout=readout))

    def unmeasured(self) -> Self:
        """Without all that was set or measured for other scores."""
        report = {name: value for name, value in self.report.items() if name not in ("estimate", "results")}
        # Tags do not compete, so a rare one needs less help.
        kernel = KernelSettings(balance=0.25) if self.multi_label else KernelSettings()
        return replace(self, calibration=Calibration(), threshold=None, kernel=kernel, report=report)

    def without_kinds(self, *kinds: Kind) -> Self:
        kept = [row for row, example in enumerate(self.examples) if example.kind not in kinds]
        return self if len(kept) == len(self) else self.with_rows(kept)

    def without_texts(self) -> Self:
        return self.with_examples(
            [replace(example, text=None, text_pair=None, saved_digest=example.digest) for example in self.examples]
        )
