"""The memory as a torch module, so that state dicts, PEFT adapters and copies of a model carry it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ..encoders.state import Slot, empty, pack_bytes, unpack_json
from ..inference.kernel import KernelSpace
from ..inference.readout import Encoded
from ..memory.chunk_weights import with_chunk_weights
from ..memory.history import MemoryStore
from ..memory.labels import Label
from ..memory.memory import Memory
from ..storage.memory_files import Packed, pack, unpack
from ..storage.older_formats import memory_of
from ..support.caching import LastValue, OwnLock
from ..support.formats import check_format
from .configuration import RetrievalAugmentedConfig

# PEFT loads only the entries that a module already has, so these stay the ones of format 1, which fills them all.
SLOTS = ("labels", "keys", "static_keys", "fingerprints", "corrections", "trained", "name_keys", "records", "facts")


@dataclass(frozen=True)
class MemoryTensors:
    """One version of a memory, on a device."""

    memory: Memory
    keys: Tensor
    static_keys: Tensor
    fingerprints: Tensor
    labels: Tensor  # [n], or for tags [n, classes]
    name_keys: Tensor

    def label_rows(self, rows: Tensor) -> Tensor:
        """[..., classes] true for the labels of these rows."""
        labels = self.labels[rows]
        return labels if self.memory.multi_label else one_hot(labels, len(self.name_keys)).bool()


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
        self._tensors: LastValue[MemoryTensors] = LastValue()
        self.kernel_space: LastValue[KernelSpace] = LastValue()

    def current_store(self) -> MemoryStore:
        with self._lock:
            if any(slot.was_loaded for slot in self._slots.values()):
                self._store.restore(memory_from_slots({name: slot.tensor for name, slot in self._slots.items()}))
                for slot in self._slots.values():
                    slot.was_loaded = False
        return self._store

    def tensors_of(self, memory: Memory, device: torch.device) -> MemoryTensors:
        def build() -> MemoryTensors:
            rows = memory.rows
            arrays = rows.keys, rows.static_keys, rows.fingerprints, memory.targets, memory.name_keys
            # Or training could not use what a prediction has cached.
            with torch.inference_mode(False):
                return MemoryTensors(memory, *(torch.from_numpy(array).to(device) for array in arrays))

        return self._tensors.get(memory, build, device)

    def _fill_slots(self) -> None:
        with self._lock:
            memory = self.current_store().memory
            for name, tensor in self._packed.get(memory, lambda: slots_of(memory)).items():
                self._slots[name].tensor = tensor

    def _save_to_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._fill_slots()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._fill_slots()  # the state dict may have only some of them
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, object]:
        self._fill_slots()  # older contents could hold a purged text
        return super().__getstate__()


def slots_of(memory: Memory) -> dict[str, Tensor]:
    packed = pack(memory)
    unused = np.zeros(0, np.int64)
    arrays = {**packed.arrays, "trained": packed.arrays["used"], "labels": unused, "corrections": unused.copy()}
    texts = {"facts": pack_bytes(packed.facts), "records": pack_bytes(packed.examples)}
    return {name: texts[name] if name in texts else torch.from_numpy(arrays[name]) for name in SLOTS}


def memory_from_slots(slots: Mapping[str, Tensor]) -> Memory:
    facts = unpack_json(slots["facts"])
    arrays = {name: tensor.cpu().numpy() for name, tensor in slots.items()}
    check_format(facts["format_version"], "This memory")
    if facts["format_version"] == 1:
        return memory_of(facts, unpack_json(slots["records"]), arrays)
    return unpack(Packed(arrays["facts"].tobytes(), arrays["records"].tobytes(), {**arrays, "used": arrays["trained"]}))


def with_center(memory: Memory, config: RetrievalAugmentedConfig) -> Memory:
    """With the mean of its keys as the kernel's center, where they need one."""
    if not (config.readout == "kernel" and config.has_common_direction and len(memory)):
        return memory
    return with_chunk_weights(replace(memory, kernel=replace(memory.kernel, center=memory.rows.keys.mean(0).tolist())))


def with_encoding(memory: Memory, encoded: Encoded, config: RetrievalAugmentedConfig) -> Memory:
    """After the encoder has changed."""
    return with_center(with_chunk_weights(memory.with_keys(encoded.keys, encoded.chunks)), config)


def slot_key(name: str) -> str:
    """A slot's name in the model's state dict."""
    return f"memory.{name}._extra_state"
