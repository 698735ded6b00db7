"""A cache and a lock that an object can hold and still be pickled or deep-copied, as PEFT does with modules."""

import threading
from collections.abc import Callable
from typing import Generic, Self, TypeVar

Value = TypeVar("Value")


class LastValue(Generic[Value]):
    """A cache of one value. A copy of it is empty."""

    def __init__(self) -> None:
        self._entry: tuple[object, object, Value] | None = None

    def get(self, source: object, build: Callable[[], Value], setting: object = None) -> Value:
        """Return `build()`, and keep it for as long as `source` is the same object and `setting` is equal."""
        entry = self._entry
        if entry is None or entry[0] is not source or entry[1] != setting:
            entry = self._entry = (source, setting, build())
        return entry[2]

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class OwnLock:
    """A reentrant lock. A copy of it is a new, open lock."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["OwnLock"], tuple[()]]:
        return type(self), ()
