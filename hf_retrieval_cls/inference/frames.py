"""Predictions as columns, whose types follow from the model's classes and never from the rows."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..memory.memory import Memory
from ..support import require
from .prediction import Prediction

if TYPE_CHECKING:
    import pyarrow


def result_columns(memory: Memory, predictions: Sequence[Prediction]) -> "pyarrow.Table":
    """Return the columns that `predict_frame` and a Parquet output add."""
    arrow = require("pyarrow", "pyarrow", "A table of predictions")
    text = arrow.large_string()  # as pandas writes its strings
    label_type = text
    if all(isinstance(label, bool) for label in memory.labels):
        label_type = arrow.bool_()
    elif all(type(label) is int and abs(label) < 2**63 for label in memory.labels):
        label_type = arrow.int64()
    cells = {label: str(label) if label_type == text else label for label in memory.labels}

    def column(kind: "pyarrow.DataType", value_of: Callable[[Prediction], object], blank: object = None) -> object:
        return arrow.array([blank if found.blank else value_of(found) for found in predictions], kind)

    columns = {}
    if memory.multi_label:
        columns["predicted_labels"] = column(arrow.list_(label_type), lambda found: list(map(cells.get, found.labels)))
    else:
        columns["predicted_label"] = column(
            label_type, lambda found: None if found.abstained else cells[found.labels[0]]
        )
    columns["predicted_score"] = column(arrow.float64(), lambda found: found.score)
    if memory.parents.names:
        columns["predicted_parent"] = column(text, lambda found: found.parent)
    columns["best_label"] = column(label_type, lambda found: cells[found.best_label])
    columns["abstain_reason"] = column(text, lambda found: found.abstain_reason, blank="blank")
    columns["unfamiliar"] = column(arrow.bool_(), lambda found: found.unfamiliar, blank=False)
    columns["truncated"] = column(arrow.bool_(), lambda found: found.truncated, blank=False)
    return arrow.table(columns)


def frame_columns(results: "pyarrow.Table") -> dict[str, object]:
    """Return the results as arrays of pandas that keep their type where values are missing."""
    pandas = require("pandas", "pandas", "A DataFrame")
    dtypes = {"large_string": pandas.StringDtype(na_value=np.nan), "int64": "Int64", "bool": "boolean"}
    columns: dict[str, object] = {}
    for name, values in zip(results.column_names, results.columns, strict=True):
        if name == "predicted_labels":
            from .tag_column import TagArray

            columns[name] = TagArray(values.to_pylist(), str(values.type.value_type))
        elif name in ("predicted_score", "unfamiliar", "truncated"):
            columns[name] = values.to_numpy().copy()  # Arrow's own cannot be written to
        else:
            columns[name] = pandas.array(values.to_pylist(), dtypes[str(values.type)])
    return columns
