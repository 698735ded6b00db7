"""Hashes of tokens. They are saved with the memory, so they are part of the format."""

from collections.abc import Container, Iterable, Sequence
from itertools import chain

import numpy as np

from ..memory.rows import WORD_BITS


def fingerprints(segments: Sequence[tuple[list[int], list[int]]]) -> np.ndarray:
    """Hash the tokens of each first and second text into 64 bits."""
    texts = list(chain.from_iterable(segments))
    tokens, owners = _in_one_row(texts)
    places = np.arange(len(tokens)) - np.searchsorted(owners, owners)
    sums = np.zeros(len(segments), np.int64)
    np.add.at(sums, owners // 2, token_hashes(tokens, places, 1 + owners % 2))
    return sums


def token_hashes(tokens: np.ndarray, places: np.ndarray, salts: np.ndarray | int) -> np.ndarray:
    return _mixed(tokens + (places << 24) + (salts << 56))


def word_bits(texts: Sequence[Iterable[int]], blanks: Container[int] = ()) -> np.ndarray:
    """Return [texts, 64] numbers, with a bit for each token and each pair of neighbors, in any place."""
    tokens, owners = _in_one_row([[token for token in text if token not in blanks] for text in texts])
    is_pair = owners[:-1] == owners[1:]
    pairs = (((tokens[:-1] + 1) << 24) + tokens[1:])[is_pair]
    places = (_mixed(np.concatenate([tokens, pairs]) + 1) >> 20) % WORD_BITS
    bits = np.zeros((len(texts), WORD_BITS), bool)
    bits[np.concatenate([owners, owners[1:][is_pair]]), places] = True
    return np.packbits(bits, 1).view("<i8")


def _in_one_row(texts: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Return all tokens, and for each the number of its text."""
    tokens = np.fromiter(chain.from_iterable(texts), np.int64)
    return tokens, np.repeat(np.arange(len(texts)), np.fromiter(map(len, texts), np.int64))


def _mixed(numbers: np.ndarray) -> np.ndarray:
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85):
        numbers = (numbers ^ (numbers >> 29)) * multiplier  # wraps around at 64 bits
    return numbers
