"""The types of what was measured on a memory. They are plain dicts, as they are saved and as users get them."""

from typing import TypedDict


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


class Estimate(Figures, total=False):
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
    training: dict[str, float | None]
    calibrated_by: str
    estimate: Estimate
    results: Results
