"""Packs several short inputs into one row of the encoder's batch, so that no time goes into padding.

A random batch is about half padding. Each input keeps its own positions and attends only to itself, so its vectors
are those that it would have had alone.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .families import family_of, known_family

# Attention costs the square of a row's width, so rows are not made longer than this for packing's sake.
_ROW_TOKENS = 96
_MIN_SAVING = 0.1


@dataclass(frozen=True)
class Packing:
    keep: Tensor  # [batch, width] true for the real tokens of the padded batch
    places: Tensor  # [batch, width] where each lies in the flattened rows
    shape: tuple[int, int]

    def starts(self) -> tuple[Tensor, Tensor]:
        """Return the row and column of each input's first token."""
        return self.places[:, 0] // self.shape[1], self.places[:, 0] % self.shape[1]

    def pack(self, encoder: PreTrainedModel, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        size, width = self.keep.shape
        first_position = encoder.embeddings.padding_idx + 1 if family_of(encoder.config).position_offset else 0
        owners = self.into_rows(torch.arange(1, size + 1)[:, None].expand(-1, width))
        apart = owners[:, None, :, None] != owners[:, None, None, :]
        return {
            **{name: self.into_rows(values) for name, values in inputs.items()},
            "position_ids": self.into_rows(torch.arange(first_position, first_position + width).expand(size, -1)),
            "attention_mask": apart.to(encoder.dtype) * torch.finfo(encoder.dtype).min,
        }

    def unpack(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(0, 1)[self.places]

    def into_rows(self, values: Tensor) -> Tensor:
        """Move [batch, width, ...] values to their places in the rows."""
        flat = values.new_zeros(math.prod(self.shape), *values.shape[2:])
        flat[self.places[self.keep]] = values[self.keep]
        return flat.unflatten(0, self.shape)


def plan_packing(encoder: PreTrainedModel, attention_mask: Tensor) -> Packing | None:
    """Plan the rows, or return None if it gains little, as on an accelerator, which small batches do not fill."""
    family = known_family(encoder.config)
    if len(attention_mask) < 3 or attention_mask.device.type != "cpu" or not (family and family.takes_own_mask):
        return None
    keep = attention_mask.bool()
    lengths = keep.sum(1).tolist()
    if sum(lengths) > (1 - _MIN_SAVING) * keep.numel():
        return None
    row_lengths = [0] * max(1, sum(lengths) // max(_ROW_TOKENS, *lengths))
    row_and_column = {}
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = row_lengths.index(min(row_lengths))
        row_and_column[index] = (row, row_lengths[row])
        row_lengths[row] += lengths[index]
    width = max(row_lengths)
    if len(row_lengths) * width > (1 - _MIN_SAVING) * keep.numel():
        return None
    starts = torch.tensor([row * width + column for _, (row, column) in sorted(row_and_column.items())])
    return Packing(keep, (starts[:, None] + torch.arange(keep.shape[1])) * keep, (len(row_lengths), width))
