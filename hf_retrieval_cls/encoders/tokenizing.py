"""What is derived from a tokenizer, so that a model can work on token ids alone."""

import copy

from tokenizers import AddedToken
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ..core.errors import UsageError
from ..core.formats import JsonObject
from ..core.layout import Layout
from ..core.segmenter import Segmenter
from .pretrained import HubOptions

_LINES = "one\ntwo. \r\n\n Three"


def load_tokenizer(name: str, hub: HubOptions, **options: object) -> PreTrainedTokenizerBase:
    # A "<mask>" that a user typed is text. The setting is saved, so it holds in the pipeline too.
    tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True, **hub, **options)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(f"The tokenizer of {name!r} is not one of the tokenizers library. Use another encoder.")
    return tokenizer


def segmenter_of(tokenizer: PreTrainedTokenizerBase, layout: Layout) -> Segmenter:
    return Segmenter(
        layout,
        # Never with padding or truncation: switching those on a shared tokenizer is not thread-safe.
        lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False).encodings,
        lambda rows: tokenizer.backend_tokenizer.decode_batch(rows),
    )


def special_ids(tokenizer: PreTrainedTokenizerBase) -> JsonObject:
    word, single, pair = plain_ids(tokenizer, "a"), tokenizer("a")["input_ids"], tokenizer("a", "a")["input_ids"]
    starts = next((count for count in (0, 1) if single[count : count + len(word)] == word), None)
    if starts is None or not word or (ends := len(single) - starts - len(word)) > 1:
        raise UsageError(
            f"The tokenizer of {tokenizer.name_or_path!r} puts several special tokens before or after a text, or has "
            "no tokens for one. Use another encoder, or this one with its original tokenizer files."
        )
    return {
        "start": single[0] if starts else None,
        "end": single[-1] if ends else None,
        "between": pair[starts + len(word) : len(pair) - ends - len(word)],
        "pad": next(token for token in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if token is not None),
        "mask": tokenizer.mask_token_id,
        "unknown": tokenizer.unk_token_id,
    }


def mark_line_breaks(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """Give a tokenizer that drops line breaks a token for them, so that the pipeline sees paragraphs too.

    The encoder never gets it. None where the tokenizer keeps them, or would split the words around them anew.
    """
    before = plain_ids(tokenizer, _LINES)
    if before != plain_ids(tokenizer, " ".join(_LINES.split())):
        return None
    token, trial = AddedToken("\n", normalized=False), copy.deepcopy(tokenizer.backend_tokenizer)
    trial.add_tokens([token])
    if [one for one in trial.encode(_LINES, add_special_tokens=False).ids if one != trial.token_to_id("\n")] != before:
        return None
    tokenizer.add_tokens([token])
    return int(tokenizer.convert_tokens_to_ids("\n"))


def line_break_ids(tokenizer: PreTrainedTokenizerBase, mark: int | None) -> list[list[int]]:
    """Each token of white space, with the number of line breaks in it."""
    if mark is not None:
        return [[mark, 1]]
    backend = tokenizer.backend_tokenizer
    texts = backend.decode_batch([[token] for token in range(backend.get_vocab_size())])
    return [[token, text.count("\n")] for token, text in enumerate(texts) if text.isspace()]


def plain_ids(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])
