"""What every model keeps beside its weights: slots of any size, and checksums."""

import json
import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase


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


def exact_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Sum up every name, shape and bit."""
    crc = 0
    for name, tensor in tensors.items():
        crc = zlib.crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), crc)
        crc = zlib.crc32(bytes_of(tensor.detach().cpu()), crc)
    return f"{crc:08x}"


def tokenizer_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    """Sum up a tokenizer's behaviour, since saving it again may change its files' bytes."""
    probe = tokenizer("The quick café, 42 times <mask> [SEP]!", "and a second text")["input_ids"]
    return f"{len(tokenizer)}:{zlib.crc32(str(probe).encode()):08x}"


def vocabulary_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    vocabulary = tokenizer.get_vocab()
    return f"{zlib.crc32(json.dumps(sorted(vocabulary, key=vocabulary.get)).encode()):08x}"


def bytes_of(tensor: Tensor) -> memoryview:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
