"""Dividing work among the processes of an `accelerate launch`. Importing this loads no torch."""

import atexit
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from ..memory.rows import Encoded
from ..support import progress_bar
from .tokens import Encoder, encode_missing

if TYPE_CHECKING:
    from accelerate import PartialState

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_main_process() -> bool:
    return int(os.environ.get("RANK", "0")) == 0


def is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def join_processes() -> "PartialState":
    """Connect to the other processes, if this one was launched with any."""
    import torch
    from accelerate import PartialState

    disconnect_at_exit()
    return PartialState(cpu=not torch.accelerator.is_available())


@cache
def disconnect_at_exit() -> None:
    """Have launched CPU processes disconnect before Python shuts down.

    Otherwise a thread of the connection that is still at work aborts its process, and the launcher ends the others.
    """
    import torch.distributed as distributed

    def disconnect() -> None:
        # Between GPUs, disconnecting may wait for the others, so a process that failed would hang.
        if distributed.is_initialized() and distributed.get_backend() == "gloo":
            distributed.destroy_process_group()

    if is_launched():
        atexit.register(disconnect)


def map_across_processes(work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """Do `work` on one consecutive share of `items` per process. Every process gets all results, in order."""
    import torch
    from accelerate.utils import gather_object

    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [work(items)]
    rank = torch.distributed.get_rank()
    size = torch.distributed.get_world_size()
    return gather_object([work(items[len(items) * rank // size : len(items) * (rank + 1) // size])])


def encode_across_processes(
    encoder: Encoder, texts: Sequence[str], pairs: Sequence[str | None], progress: bool, known: Encoded | None = None
) -> Encoded:
    """Encode each text once, and none that is `known` already."""

    def encode_share(share: Sequence[tuple[str, str | None]]) -> Encoded:
        with progress_bar("Encoding", len(share), progress and is_main_process()) as advance:
            return encoder.encode([text for text, _ in share], [pair for _, pair in share], advance=advance)

    def encode(missing: list[str], their_pairs: list[str | None]) -> Encoded:
        return Encoded.joined(map_across_processes(encode_share, list(zip(missing, their_pairs, strict=True))))

    wanted = list(zip(texts, pairs, strict=True))
    return encode_missing(known, wanted, encode).of_texts(wanted)
