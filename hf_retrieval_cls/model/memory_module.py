"""The memory as a torch module, so that state dicts, PEFT adapters and copies of a model carry it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..encoders.state import Slot, empty, pack_bytes
from ..memory.history import MemoryStore
from ..memory.labels import Label
from ..memory.memory import Memory
from ..storage.memory_files import memory_from_slots, pack
from ..support.caching import LastValue, OwnLock
from .configuration import RetrievalAugmentedConfig

# PEFT loads only the entries that a module already has, so these stay the ones of format 1, which fills them all.
SLOTS = ("labels", "keys", "static_keys", "fingerprints", "corrections", "trained", "name_keys", "records", "facts")


class MemoryModule(nn.Module):
    """Its slots are filled when a state dict is taken, and read after one was loaded. They never hold the history."""

    def __init__(self, config: RetrievalAugmentedConfig, labels: Sequence[Label]) -> None:
        super().__init__()
        self._slots = {name: Slot(empty(0)) for name in SLOTS}
        for name, slot in self._slots.items():
            self.add_module(name, slot)
        self._store = MemoryStore(
            Memory.empty(labels, config.head_outputs, config.key_widths, config.key_settings(), config.multi_label)
        )
        self._lock = OwnLock()
        self._packed: LastValue[dict[str, Tensor]] = LastValue()

    def current_store(self) -> MemoryStore:
        with self._lock:
            if any(slot.was_loaded for slot in self._slots.values()):
                self._store.restore(memory_from_tensors({name: slot.tensor for name, slot in self._slots.items()}))
                for slot in self._slots.values():
                    slot.was_loaded = False
        return self._store

    def _fill_slots(self) -> None:
        with self._lock:
            memory = self.current_store().memory
            for name, tensor in self._packed.get(memory, lambda: slots_of(memory)).items():
                self._slots[name].tensor = tensor

    def _save_to_state_dict(self, *arguments: object, **options: object) -> None:
        self._fill_slots()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._fill_slots()  # the state dict may have only some of them
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, object]:
        self._fill_slots()  # older contents could hold a purged text
        return super().__getstate__()


def slots_of(memory: Memory) -> dict[str, Tensor]:
    facts, examples, arrays = pack(memory)
    nothing = np.zeros(0, np.int64)
    # The words travel in a slot that only format 1 needed.
    arrays |= {"trained": arrays["used"], "labels": arrays.get("words", nothing), "corrections": nothing}
    texts = {"facts": pack_bytes(facts), "records": pack_bytes(examples)}
    return {name: texts[name] if name in texts else torch.from_numpy(arrays[name]) for name in SLOTS}


def memory_from_tensors(slots: Mapping[str, Tensor]) -> Memory:
    return memory_from_slots({name: tensor.cpu().numpy() for name, tensor in slots.items()})


def slot_key(name: str) -> str:
    """Return a slot's name in the model's state dict."""
    return f"memory.{name}._extra_state"
