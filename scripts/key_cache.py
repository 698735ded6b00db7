"""Encoding each text once, for benchmarks that try many memories over the same weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor

from hf_retrieval_cls.encoding.encoder import TorchEncoder
from hf_retrieval_cls.encoding.tokens import Segment
from hf_retrieval_cls.memory.rows import DEPTHS

# By encoder, pooling and tokens: the vector, and then the mean of each layer in `DEPTHS`.
KeyCache = dict[tuple[str | None, str | None, tuple[int, ...]], Tensor]


@contextmanager
def reusing_keys(cache: KeyCache) -> Iterator[None]:
    """Whatever shares a `cache` must have the same weights under an encoder's name. Time nothing in here."""
    embed = TorchEncoder.embed

    def cached(encoder: TorchEncoder, segments: list[Segment], layers: Sequence[str] = ()) -> Tensor:
        config = encoder.config
        layout = encoder.segmenter.layout
        names = [(config.encoder_name, config.pooling, tuple(layout.assemble(own).ids)) for own in segments]
        if missing := {name: own for name, own in zip(names, segments, strict=True) if name not in cache}:
            cache.update(zip(missing, embed(encoder, list(missing.values()), list(DEPTHS)), strict=True))
        widths = [config.hidden_size, *[config.encoder_config.hidden_size] * len(DEPTHS)]
        vectors, *means = torch.stack([cache[name] for name in names]).split(widths, 1)
        return torch.cat([vectors, *(means[list(DEPTHS).index(name)] for name in layers)], 1)

    with patch.object(TorchEncoder, "embed", cached):
        yield
