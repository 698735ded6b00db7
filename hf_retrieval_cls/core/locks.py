"""A lock that an object can hold and still be pickled or deep-copied, as PEFT does with modules."""

import threading


class OwnLock:
    """Reentrant. A copy is a new, open lock."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["OwnLock"], tuple[()]]:
        return type(self), ()
