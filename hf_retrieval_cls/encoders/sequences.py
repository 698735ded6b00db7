"""From a stock tokenizer's output to the encoder's input: split the texts, truncate them, splice in the template."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig


class Span(NamedTuple):
    ids: Tensor  # [batch, width]
    keep: Tensor  # [batch, width], false where a row has no token

    def rows(self) -> list[list[int]]:
        return [ids[keep].tolist() for ids, keep in zip(self.ids.cpu(), self.keep.cpu(), strict=True)]


@dataclass(frozen=True)
class Segments:
    """The user's own tokens, as far as the model reads them."""

    first: Span
    second: Span

    def joined(self) -> Span:
        return Span(*(torch.cat(parts, dim=1) for parts in zip(self.first, self.second, strict=True)))

    def fingerprints(self) -> Tensor:
        """A 64-bit hash per row. It is saved with the memory, so changing it changes the format."""
        return _token_hashes(self.first, 1).sum(1) + _token_hashes(self.second, 2).sum(1)


@dataclass(frozen=True)
class EncoderInput:
    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor
    own: Tensor  # every token but padding and concatenated neighbors
    mask: Tensor  # the template's mask; found by position, never by its id


class Layout:
    """Lays out inputs as a config's template says."""

    def __init__(self, config: PreTrainedConfig) -> None:
        self.special = config.special_ids
        self.pieces = config.template_ids
        self.blend = config.blend_ids
        specials = (self.special[name] for name in ("start", "end", "pad", "mask"))
        self.reserved = [token for token in specials if token is not None]
        self.has_pair_field = "text_pair" in self.pieces
        template = sum(len(piece) for piece in self.pieces if isinstance(piece, list)) + self.pieces.count("mask")
        separator = 0 if self.has_pair_field else len(self.special["between"])
        self.text_budget: int = config.max_length - 2 - template
        self.pair_budget: int = self.text_budget - separator

    def wrap(self, first: list[int], second: list[int]) -> list[int]:
        """What the tokenizer gives for these tokens, less those that `split` would cut anyway."""
        pair = self.special["between"] + second[: self.text_budget] if second else []
        return [self.special["start"], *first[: self.text_budget], *pair, self.special["end"]]

    def cuts(self, first: list[int], second: list[int]) -> bool:
        return len(first) + len(second) > (self.pair_budget if second else self.text_budget)

    def split(self, input_ids: Tensor, attention_mask: Tensor | None) -> Segments:
        real = input_ids != self.special["pad"] if attention_mask is None else attention_mask.bool()
        position = real.cumsum(1) - 1  # counts from the first token, whichever side is padded
        last = real.sum(1, keepdim=True) - 1
        between = self.special["between"]
        at_separator = real & (position > 0) & (position + len(between) <= last)
        for offset, token in enumerate(between):
            at_separator &= input_ids.roll(-offset, 1) == token
        boundary = torch.where(at_separator, position, last).amin(1, keepdim=True)
        first = real & (position > 0) & (position < boundary)
        second = real & (position >= boundary + len(between)) & (position < last)

        # The longer text gives way first.
        first_length, second_length = first.sum(1, keepdim=True), second.sum(1, keepdim=True)
        budget = torch.where(second_length > 0, self.pair_budget, self.text_budget)
        first_length = first_length.minimum((budget - second_length).maximum((budget + 1) // 2))
        ids = self.without_specials(input_ids)
        return Segments(
            _packed(ids, first & (first.cumsum(1) <= first_length)),
            _packed(ids, second & (second.cumsum(1) <= budget - first_length)),
        )

    def is_complete(self, segments: Segments) -> Tensor:
        """[batch] true where there are tokens, none is unknown, and they are too few to have been cut."""
        ids, keep = segments.joined()
        budget = torch.where(segments.second.keep.any(1), self.pair_budget, self.text_budget)
        return keep.any(1) & (keep.sum(1) < budget) & ~((ids == self.special["unknown"]) & keep).any(1)

    def without_specials(self, ids: Tensor) -> Tensor:
        """Some tokenizers turn a literal "<mask>" into the special id even when told not to."""
        return ids.masked_fill(torch.isin(ids, ids.new_tensor(self.reserved)), self.special["unknown"])

    def assemble(self, segments: Segments, context: Span | None = None) -> EncoderInput:
        is_pair = segments.second.keep.any(1, keepdim=True)
        if self.blend and is_pair.any():
            segments = _blended(segments, is_pair, self.blend)

        def constant(tokens: list[int], keep: Tensor | None = None) -> Span:
            ids = segments.first.ids.new_tensor(tokens).expand(len(is_pair), -1)
            return Span(ids, torch.ones_like(ids, dtype=torch.bool) if keep is None else keep.expand_as(ids))

        plain, second, mask, borrowed = range(4)
        parts = [(constant([self.special["start"]]), plain)]
        if context is not None:
            parts.append((context, borrowed))
        for piece in self.pieces:
            if piece == "text":
                parts.append((segments.first, plain))
                if not self.has_pair_field:
                    parts += [(constant(self.special["between"], is_pair), plain), (segments.second, second)]
            elif piece == "text_pair":
                parts.append((segments.second, plain))
            else:
                parts.append((constant([self.special["mask"]]), mask) if piece == "mask" else (constant(piece), plain))
        parts.append((constant([self.special["end"]]), plain))

        keep = torch.cat([span.keep for span, _ in parts], dim=1)
        ids, real = _packed(torch.cat([span.ids for span, _ in parts], dim=1), keep)
        roles = _packed(torch.cat([torch.full_like(span.ids, role) for span, role in parts], dim=1), keep).ids
        return EncoderInput(
            input_ids=ids.masked_fill(~real, self.special["pad"]),
            attention_mask=real.long(),
            token_type_ids=(((roles == second) & real).cumsum(1) > 0).long() * real,
            own=real & (roles != borrowed),
            mask=real & (roles == mask),
        )


def pad(rows: Sequence[Sequence[int]], pad_id: int, device: torch.device | str = "cpu") -> Span:
    lengths = np.array([len(row) for row in rows])
    keep = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(keep.shape, pad_id, dtype=np.int64)
    ids[keep] = [token for row in rows for token in row]
    return Span(torch.from_numpy(ids).to(device), torch.from_numpy(keep).to(device))


def prefix_fingerprints(tokens: Sequence[int]) -> list[int]:
    """The fingerprints of a single text's first token, of its first two, and so on."""
    return _token_hashes(pad([tokens], 0), 1).cumsum(1)[0].tolist()


def by_length(rows: Sequence[Sequence[int]], batch_size: int) -> list[list[int]]:
    """Row numbers in batches of similar length, so that little is padded."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


def masked_mean(hidden: Tensor, keep: Tensor) -> Tensor:
    weights = keep.unsqueeze(-1).float()
    return (hidden.float() * weights).sum(1) / weights.sum(1).clamp(min=1)


def _blended(segments: Segments, is_pair: Tensor, blend: dict[str, list[int]]) -> Segments:
    """So that "It rains." and "The road is wet." read as one sentence around the mask."""
    first, second = segments.first, segments.second
    is_last = first.keep.cumsum(1) == first.keep.sum(1, keepdim=True)
    is_stop = is_pair & is_last & torch.isin(first.ids, first.ids.new_tensor(blend["stops"]))
    upper, lower = (second.ids.new_tensor(blend[name]) for name in ("upper", "lower"))
    matches = second.ids[:, :1] == upper
    opener = torch.where(matches.any(1), (matches * lower).sum(1), second.ids[:, 0])
    return Segments(
        Span(first.ids, first.keep & ~is_stop), Span(torch.cat([opener[:, None], second.ids[:, 1:]], 1), second.keep)
    )


def _packed(ids: Tensor, keep: Tensor) -> Span:
    """Move the kept tokens to the left, in order."""
    order = (~keep).byte().argsort(dim=1, stable=True)[:, : int(keep.sum(1).max())]
    return Span(ids.gather(1, order), keep.gather(1, order))


def _token_hashes(span: Span, salt: int) -> Tensor:
    position = torch.arange(span.ids.shape[1], device=span.ids.device)
    mixed = span.ids + (position << 24) + (salt << 56)
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85):
        mixed = (mixed ^ (mixed >> 29)) * multiplier  # wraps around at 64 bits
    return mixed * span.keep
