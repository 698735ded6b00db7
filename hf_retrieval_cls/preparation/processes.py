"""Dividing work among the processes of an `accelerate launch`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from ..inference.readout import Encoded, Encoder
from ..support.progress import is_main_process, progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


def join_processes() -> PartialState:
    """Connect to the other processes, if this one was launched with any."""
    return PartialState(cpu=not torch.accelerator.is_available())


def map_across_processes(work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on one consecutive share of `items` per process. Every process gets all results, in order."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [work(items)]
    rank = torch.distributed.get_rank()
    size = torch.distributed.get_world_size()
    return gather_object([work(items[len(items) * rank // size : len(items) * (rank + 1) // size])])


def encode_across_processes(
    encoder: Encoder, texts: Sequence[str], pairs: Sequence[str | None], progress: bool, known: Encoded | None = None
) -> Encoded:
    """Each text once, and none that is `known` already."""
    place = (
        {} if known is None else {both: row for row, both in enumerate(zip(known.texts, known.text_pairs, strict=True))}
    )
    wanted = list(zip(texts, pairs, strict=True))
    missing = [both for both in dict.fromkeys(wanted) if both not in place]

    def encode(share: Sequence[tuple[str, str | None]]) -> Encoded:
        with progress_bar("Encoding", len(share), progress and is_main_process()) as advance:
            return encoder.encode([text for text, _ in share], [pair for _, pair in share], advance=advance)

    shares = map_across_processes(encode, missing)
    place |= {both: row for row, both in enumerate(missing, len(known.texts) if known else 0)}
    return Encoded.joined([known, *shares] if known else shares).take(np.array([place[both] for both in wanted], int))
