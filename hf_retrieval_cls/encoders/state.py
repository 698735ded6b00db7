"""State whose size changes, kept in the state dict beside the weights."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from ..support.caching import LastValue, Value


class Slot(nn.Module):
    """One CPU tensor as extra state. Unlike a buffer it loads at any size, keeps its dtype, and DDP leaves it alone.

    `from_pretrained` casts what it loads to the dtype of the tensor that the slot was created with.
    """

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor = tensor
        self.was_loaded = False

    def get_extra_state(self) -> Tensor:
        return self.tensor.detach()

    def set_extra_state(self, state: Tensor) -> None:
        self.tensor = state.detach().to("cpu", copy=True)
        self.was_loaded = True


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    # Constructors run on the meta device while a model loads, so the device is spelled out.
    return torch.zeros(shape, dtype=dtype, device="cpu")


def pack_bytes(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, dtype=np.uint8).copy())


def pack_json(value: object) -> Tensor:
    return pack_bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def unpack_json(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


class WeightCache(LastValue[Value]):
    """For a value that also depends on a few small weights."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: list[Tensor] = []

    def get_for(self, module: nn.Module, source: object, build: Callable[[], Value]) -> Value:
        if module.training or torch.is_grad_enabled():
            return build()
        weights = list(module.parameters())
        known = self._weights
        if len(weights) != len(known) or not all(map(_same, weights, known)):
            self._entry = None
            self._weights = [weight.clone() for weight in weights]
        return self.get(source, build)


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and first.equal(second)


def weights_checksum(weights: Iterable[Tensor]) -> str:
    """Taken in bfloat16, so that it does not depend on the precision in which a model was loaded."""
    crc = 0
    for weight in weights:
        crc = zlib.crc32(_bytes_of(weight.detach().to("cpu", torch.bfloat16)), crc)
    return f"{crc:08x}"


def exact_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Of every name, shape and bit."""
    crc = 0
    for name, tensor in tensors.items():
        crc = zlib.crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), crc)
        crc = zlib.crc32(_bytes_of(tensor.detach().cpu()), crc)
    return f"{crc:08x}"


def tokenizer_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    """From behaviour, since saving a tokenizer again may change its files' bytes."""
    probe = tokenizer("The quick café, 42 times <mask> [SEP]!", "and a second text")["input_ids"]
    return f"{len(tokenizer)}:{zlib.crc32(str(probe).encode()):08x}"


def vocabulary_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    vocabulary = tokenizer.get_vocab()
    return f"{zlib.crc32(json.dumps(sorted(vocabulary, key=vocabulary.get)).encode()):08x}"


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
