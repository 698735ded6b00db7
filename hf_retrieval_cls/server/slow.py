"""Keeping the last result of work that takes seconds, so that requests share it."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from ..memory.memory import Memory

Value = TypeVar("Value")


class SlowValue(Generic[Value]):
    """A result for one version of the memory. Requests that come while it is being worked out wait for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[Memory, Value] | None = None

    def get(self, memory: Memory, build: Callable[[], Value], *, may_be_old: bool = False) -> Value:
        """With `may_be_old`, the result for an earlier version will do, unless it may hold a text that is purged."""
        last = self._last
        if last and may_be_old and last[0].purged == memory.purged:
            return last[1]
        with self._lock:
            if self._last is None or self._last[0] is not memory:
                self._last = (memory, build())
            return self._last[1]
