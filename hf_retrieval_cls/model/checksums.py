"""Checksums that catch damage and mix-ups. They are no defence against tampering."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .errors import UsageError


def file_checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
    return f"{path.stat().st_size}:{crc:08x}"


def verify_file(path: Path, expected: str, fix: str) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is missing. {fix}")
    size, wanted = path.stat().st_size, int(expected.split(":")[0])
    if size != wanted:
        raise UsageError(f"{path} is cut off or replaced: it has {size:,} bytes, not {wanted:,}. {fix}")
    if file_checksum(path) != expected:
        raise UsageError(f"{path} is damaged or replaced: its checksum is not the one it was saved with. {fix}")


def weights_checksum(weights: Iterable[Tensor]) -> str:
    """Taken in bfloat16, so that it does not depend on the precision in which a model was loaded."""
    crc = 0
    for weight in weights:
        crc = zlib.crc32(weight.detach().to("cpu", torch.bfloat16).contiguous().view(torch.int16).numpy().data, crc)
    return f"{crc:08x}"


def tokenizer_checksum(tokenizer: Any) -> str:
    """From behaviour, since saving a tokenizer again may change its files' bytes."""
    probe = tokenizer("The quick café, 42 times <mask> [SEP]!", "and a second text")["input_ids"]
    return f"{len(tokenizer)}:{zlib.crc32(str(probe).encode()):08x}"
