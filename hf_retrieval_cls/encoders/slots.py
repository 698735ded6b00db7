"""State whose size changes, kept in the state dict beside the weights."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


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
