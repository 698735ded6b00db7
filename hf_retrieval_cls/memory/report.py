"""The types of a memory's figures and of its history's entries. They are saved, and shown, as plain dicts."""

from typing import Literal, Required, TypedDict

from .labels import Label
from .rows import ExampleId, LabelSource

ActionName = Literal[
    "add",
    "relabel",
    "apply",
    "remove",
    "purge",
    "describe",
    "threshold",
    "rename-class",
    "merge-classes",
    "drop-class",
    "retrain",
    "revert",
]


class Figures(TypedDict, total=False):
    """How well a model did on some rows. For tags, `accuracy` is the share of rows with exactly their tags."""

    rows: int
    accuracy: float
    accuracy_interval: list[float]
    micro_f1: float
    micro_f1_interval: list[float]
    macro_f1: float
    matthews_correlation: float
    ece: float | None


class Answering(TypedDict, total=False):
    """What the thresholds in force gave on the rows of the estimate."""

    coverage: float  # the share that gets a label
    precision: float | None  # the share of those that is right
    precision_lower_bound: float | None  # only checks give one
    label_shares: dict[str, float]  # of checks, the share that gets each label
    missed_precision: float  # one that was asked for and could not be shown
    reason: str  # why not


class Fallback(TypedDict):
    """What comes of asking the machine only about the texts that score under a threshold."""

    threshold: float | None  # None to ask it about all
    calls_saved: float
    accuracy: float
    rows: int


class Estimate(Figures, total=False):
    on: Literal["checks", "examples"]
    newest_check: str  # a day, as in "2026-03-03"
    skipped_checks: int  # drawn, and never labelled
    with_machine: list[Fallback]
    answers: Answering  # only as users see it; it is saved apart, since a new threshold outdates it alone
    method: str
    revision: int  # of the memory that was measured; users see `stale` in its place
    stale: bool


class Results(Figures, total=False):
    data: str
    note: str | None
    edits: int  # the revision of the memory that was measured


class Report(TypedDict, total=False):
    """What the model card says of how a model was made and measured."""

    choice: str
    made_from: str  # a checksum of the examples, by which `retrain` knows whether there is anything to learn
    training: dict[str, float | None]
    calibrated_by: str
    estimate: Estimate
    answers: Answering
    results: Results


class Action(TypedDict, total=False):
    """What an edit did, with the arguments of that kind of edit. It never holds a text."""

    action: Required[ActionName]
    ids: list[ExampleId]
    added: list[ExampleId]
    relabelled: list[ExampleId]
    labels: list[Label]
    label: Label
    old: Label
    new: Label
    into: Label
    examples: int
    threshold: float | None
    target_precision: float
    source: LabelSource
    reverted: int  # the entry that a revert takes back
    of: ActionName  # the kind of edit at the start of a chain of reverts
    made_by: str  # who made the entry that a revert takes back
    out_of: Label  # where a revert splits a merged class into its `labels` again
    by: str  # who made it, where that is known


class HistoryEntry(Action):
    """An entry as users see it."""

    id: int
    time: str
