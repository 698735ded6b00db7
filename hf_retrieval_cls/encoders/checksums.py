"""Checksums of weights and tokenizers. They catch damage and mix-ups, and are no defence against tampering."""

import json
import zlib
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase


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
