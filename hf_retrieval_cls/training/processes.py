"""Dividing work among the processes of an `accelerate launch`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

Item = TypeVar("Item")
Result = TypeVar("Result")


def join_processes() -> PartialState:
    """Connect to the other processes, if this one was launched with any."""
    return PartialState(cpu=not torch.accelerator.is_available())


def map_across_processes(work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on one consecutive share of `items` per process. Every process gets all results, in order."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [work(items)]
    rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    return gather_object([work(items[len(items) * rank // size : len(items) * (rank + 1) // size])])
