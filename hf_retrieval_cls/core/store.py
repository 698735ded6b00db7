"""The one place that changes: which version of a memory is in force, and its history."""

from collections.abc import Callable, Sequence

from .edits import revised
from .errors import UsageError, listed
from .formats import JsonObject
from .history import History, purged, recorded, removed_examples
from .locks import OwnLock
from .memory import Example, Memory

Change = Callable[[Memory], Memory]


class MemoryStore:
    """Writers take turns, and readers never wait. A change that raises leaves everything as it was."""

    def __init__(self, memory: Memory) -> None:
        self._lock = OwnLock()
        self._current: tuple[Memory, History] = (memory, ())

    @property
    def memory(self) -> Memory:
        return self._current[0]

    def snapshot(self) -> tuple[Memory, History]:
        """The memory and the history of one moment."""
        return self._current

    def edit(self, change: Change, summarize: Callable[[Memory, Memory], JsonObject]) -> tuple[Memory, Memory]:
        """Apply and record a user's edit. `summarize` takes, and this returns, the versions before and after it."""
        with self._lock:
            before, history = self._current
            after = change(before)
            self._current = (after, recorded(history, before, after, summarize(before, after)))
            return before, after

    def undo(self) -> JsonObject:
        with self._lock:
            memory, history = self._current
            if not history:
                raise UsageError("There is no edit to undo: the history is empty.")
            self._current = (history[-1].undo.apply(memory), history[:-1])
            return history[-1].summary

    def purge(self, ids: Sequence[object]) -> list[Example]:
        """Erase examples from the memory and the history. Returns those that stay and have one of the same texts."""
        with self._lock:
            memory, history = self._current
            names = {str(example_id) for example_id in ids}
            found = [old for old in (*memory.examples, *removed_examples(history)) if str(old.id) in names]
            if missing := names - {str(example.id) for example in found}:
                raise UsageError(f"Neither the memory nor its history has the id {listed(sorted(missing))}.")
            texts = {example.text for example in found} - {None}
            copies = [old for old in memory.examples if old.text in texts and str(old.id) not in names]
            spared = {(example.id, example.text) for example in copies}

            def is_doomed(example: Example) -> bool:
                return str(example.id) in names or (example.text in texts and (example.id, example.text) not in spared)

            memory, history = purged(revised(memory), history, is_doomed)
            summary = {"action": "purge", "ids": list(dict.fromkeys(example.id for example in found))}
            self._current = (memory, recorded(history, memory, memory, summary))
            return copies

    def annotate(self, change: Change) -> None:
        """For a change that no undo depends on, such as the calibration or the report."""
        with self._lock:
            memory, history = self._current
            self._current = (change(memory), history)

    def rebuild(self, change: Change) -> None:
        """For a change to the rows or keys that is no edit, as in training. The history would no longer fit."""
        with self._lock:
            before, after = self.memory, change(self.memory)
            if after is not before:
                self._current = (after, ())

    def restore(self, memory: Memory, history: History = ()) -> None:
        with self._lock:
            self._current = (memory, history)
