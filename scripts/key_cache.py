"""Encoding each text once, for benchmarks that try many memories over the same weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest.mock import patch

from hf_retrieval_cls.memory.rows import Encoded
from hf_retrieval_cls.model.encoder import TorchEncoder

KeyCache = dict[tuple[str | None, str, str | None], Encoded]


@contextmanager
def reusing_keys(cache: KeyCache) -> Iterator[None]:
    """Whatever shares a `cache` must have the same weights under an encoder's name. Time nothing in here."""
    encode = TorchEncoder.encode

    def cached(
        encoder: TorchEncoder, texts: Sequence[str], pairs: Sequence[str | None], *_: object, **__: object
    ) -> Encoded:
        names = [(encoder.config.encoder_name, text, pair) for text, pair in zip(texts, pairs, strict=True)]
        missing = [name for name in dict.fromkeys(names) if name not in cache]
        encoded = encode(encoder, [name[1] for name in missing], [name[2] for name in missing])
        cache.update({name: encoded.take([row]) for row, name in enumerate(missing)})
        return Encoded.joined([encoded.take([]), *(cache[name] for name in names)])

    with patch.object(TorchEncoder, "encode", cached):
        yield
