"""A pandas column of Python lists that knows the type of their tags.

Plain lists have no type where there are none, or all are empty, so such a partition could not be read with the others.
pandas' own Arrow lists have one, but they never compare as equal, and `read_parquet` fails on them.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from types import ModuleType
from typing import Any, Self

import numpy as np

from ..support import require

# transformers would ask for these whenever a saved model is loaded, if they were plain imports.
pandas: Any = require("pandas", "pandas", "A DataFrame")
pyarrow: Any = require("pyarrow", "pyarrow", "A table of predictions")
extensions: Any = pandas.api.extensions


class TagDtype(extensions.ExtensionDtype):
    type = list
    name = "object"  # which `to_parquet` records, so that any reader gets plain lists
    na_value = None
    _metadata = ("tag_type",)

    def __init__(self, tag_type: str = "large_string") -> None:
        self.tag_type = tag_type

    @classmethod
    def construct_array_type(cls) -> Any:
        return TagArray


class TagArray(extensions.ExtensionArray):
    """Follows pandas' interface for extension arrays, and leaves the work to a plain column of objects."""

    def __init__(self, lists: Iterable[object], tag_type: str) -> None:
        self._lists = np.fromiter(lists, object)
        self._dtype = TagDtype(tag_type)

    @classmethod
    def _from_sequence(cls, scalars: Iterable[object], *, dtype: TagDtype | None = None, copy: bool = False) -> Self:
        array = cls(scalars, (dtype or TagDtype()).tag_type)
        if not all(isinstance(value, list) for value in np.asarray(array)[~array.isna()]):
            raise TypeError("A column of tags holds only lists.")  # so pandas gives what it derives another type
        return array

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Self]) -> Self:
        return cls(chain.from_iterable(to_concat), to_concat[0].dtype.tag_type)

    def _like(self, lists: Iterable[object]) -> Self:
        return type(self)(lists, self._dtype.tag_type)

    @property
    def _plain(self) -> pandas.Series:
        return pandas.Series(self._lists, dtype=object)

    @property
    def dtype(self) -> TagDtype:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return self._lists.nbytes

    def __len__(self) -> int:
        return len(self._lists)

    def __getitem__(self, key: Any) -> Any:
        found = self._lists[pandas.api.indexers.check_array_indexer(self, key)]
        return found if pandas.api.types.is_integer(key) else self._like(found)

    def __setitem__(self, key: Any, value: object) -> None:
        self._lists[pandas.api.indexers.check_array_indexer(self, key)] = value

    def __eq__(self, other: object) -> Any:
        return (self._plain == (np.asarray(other) if isinstance(other, TagArray) else other)).to_numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._lists, dtype, copy=copy)

    def __arrow_array__(self, type: object = None) -> pyarrow.Array:
        own_type = pyarrow.list_(pyarrow.type_for_alias(self._dtype.tag_type))
        return pyarrow.array(self._lists, type or own_type, from_pandas=True)

    def isna(self) -> np.ndarray:
        return pandas.isna(self._lists)

    def copy(self) -> Self:
        return self._like(self._lists)

    def take(self, indices: Sequence[int], *, allow_fill: bool = False, fill_value: object = None) -> Self:
        return self._like(extensions.take(self._lists, indices, allow_fill=allow_fill, fill_value=fill_value))

    def value_counts(self, dropna: bool = True) -> pandas.Series:
        return self._plain.value_counts(sort=False, dropna=dropna)

    def _explode(self) -> tuple[np.ndarray, np.ndarray]:
        tags = self._plain.explode()
        return tags.to_numpy(), np.bincount(tags.index, minlength=len(self))

    def _reduce(self, name: str, **options: Any) -> Any:
        return getattr(self._plain, name)(skipna=options.get("skipna", True))


def register_with_dask(dask_dataframe: ModuleType) -> None:
    """Tell Dask how to make the two sample rows from which it works out a result's types."""
    dask_dataframe.extensions.make_array_nonempty.register(TagDtype, lambda dtype: TagArray([[], None], dtype.tag_type))
