"""The memory: labelled examples, their keys, and the classes they belong to."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from .configuration import FORMAT_VERSION, check_format
from .errors import UsageError
from .labels import Label
from .slots import Slot, empty, pack_json, unpack_json

ExampleId = str | int
ROW_TENSORS = ("labels", "keys", "static_keys", "fingerprints", "corrections")
_TENSORS = (*ROW_TENSORS, "trained", "name_keys")
_RECORDS = ("ids", "texts", "text_pairs")
_FACTS = ("classes", "outputs", "next_id", "edits", "calibration", "report", "key_settings")

# One lock for all memories: a lock on the module would stop `copy.deepcopy`, which PEFT needs.
_LOCK = threading.RLock()


@dataclass(frozen=True, eq=False)
class MemoryState:
    """One unchanging version of a memory. An edit makes a new one, so a prediction never sees half an edit."""

    ids: list[ExampleId]
    texts: list[str | None]  # None where the model was shared without its texts
    text_pairs: list[str | None]
    labels: Tensor  # [n] indices into `classes`
    keys: Tensor  # [n, hidden] the trained encoder's vectors
    static_keys: Tensor  # [n, query width or 0] the frozen encoder's vectors
    fingerprints: Tensor  # [n]
    corrections: Tensor  # [n] number of the edit that gave the label; 0 for training examples

    trained: Tensor  # fingerprints of all that the weights learned from, removed examples too
    name_keys: Tensor  # [classes, hidden] a class name's key, which joins the class mean; zero for none
    classes: list[Label]
    outputs: list[list[int]]  # per class, the head outputs that speak for it: none if added later, several if merged
    next_id: int
    edits: int
    calibration: dict[str, Any]
    report: dict[str, Any]  # training settings and measured results, for the model card
    key_settings: dict[str, Any]
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    _from_texts: dict[str, tuple[Any, Any]] = field(default_factory=dict, repr=False)  # shared between versions

    def __len__(self) -> int:
        return len(self.ids)

    def derived(self, name: Any, build: Callable[[], Any]) -> Any:
        """A value computed once per version."""
        if name not in self._derived:
            self._derived[name] = build()
        return self._derived[name]

    def from_texts(self, name: str, build: Callable[[], Any]) -> Any:
        """A value computed once per set of texts, however often the keys change."""
        entry = self._from_texts.get(name)
        if entry is None or entry[0] is not self.texts:
            entry = self._from_texts[name] = (self.texts, build())
        return entry[1]

    def on(self, name: str, device: torch.device) -> Tensor:
        """A tensor on `device`. The slots themselves never leave the CPU."""
        return self.derived((name, device), lambda: getattr(self, name).to(device))

    def required_texts(self, purpose: str) -> list[str]:
        texts = [text for text in self.texts if text is not None]
        if len(texts) < len(self):
            raise UsageError(f"{purpose} needs the memory's texts, which this copy was saved without. Use a full copy.")
        return texts


class Memory(nn.Module):
    """Keeps a `MemoryState` in the state dict. PEFT wraps this module, so callers use methods, never attributes."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        for name in (*_TENSORS, "records", "facts"):
            self.add_module(name, Slot(empty(0)))
        self._current: tuple[MemoryState, list[Tensor]] | None = None
        classes = list(config.id2label.values())
        static_width = config.query_encoder_config.hidden_size if config.has_static_keys else 0
        self.write(
            MemoryState(
                ids=[],
                texts=[],
                text_pairs=[],
                labels=empty(0, dtype=torch.long),
                keys=empty(0, config.hidden_size),
                static_keys=empty(0, static_width),
                fingerprints=empty(0, dtype=torch.long),
                corrections=empty(0, dtype=torch.long),
                trained=empty(0, dtype=torch.long),
                name_keys=empty(len(classes), config.hidden_size),
                classes=classes,
                outputs=[[index] if index < config.head_outputs else [] for index in range(len(classes))],
                next_id=0,
                edits=0,
                calibration={},
                report={},
                key_settings=config.key_settings(),
            )
        )

    def __len__(self) -> int:
        return len(self.read())

    def read(self) -> MemoryState:
        with _LOCK:
            state = self._cached()
            if state is None:
                facts = unpack_json(self._slot("facts").tensor)
                check_format(facts.pop("format_version"), "This memory")
                tensors = {name: self._slot(name).tensor for name in _TENSORS}
                state = MemoryState(**facts, **unpack_json(self._slot("records").tensor), **tensors)
                self._current = (state, self._tensors())
            return state

    def write(self, state: MemoryState) -> None:
        with _LOCK:
            old = self._cached()
            # Training replaces the keys at every step; the texts need packing only when they change.
            if old is None or any(getattr(old, name) is not getattr(state, name) for name in _RECORDS):
                self._slot("records").tensor = pack_json({name: getattr(state, name) for name in _RECORDS})
            facts = {name: getattr(state, name) for name in _FACTS}
            self._slot("facts").tensor = pack_json({"format_version": FORMAT_VERSION, **facts})
            for name in _TENSORS:
                self._slot(name).tensor = getattr(state, name)
            self._current = (state, self._tensors())

    def edit(self, change: Callable[[MemoryState], MemoryState]) -> MemoryState:
        """Apply `change` with no other edit in between. If it raises, the memory stays as it was."""
        with _LOCK:
            state = change(self.read())
            self.write(state)
            return state

    def update_fields(self, **changes: Any) -> None:
        self.edit(lambda state: replace(state, **changes))

    def _slot(self, name: str) -> Any:
        return self._modules[name]

    def _tensors(self) -> list[Tensor]:
        return [self._slot(name).tensor for name in self._modules]

    def _cached(self) -> MemoryState | None:
        """The decoded state, unless a checkpoint has since been loaded into the slots."""
        if self._current and all(a is b for a, b in zip(self._current[1], self._tensors(), strict=True)):
            return self._current[0]
        return None


def locked() -> Any:
    """Hold off edits from other threads."""
    return _LOCK
