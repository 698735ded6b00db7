"""Reading a pretrained encoder from a folder or the Hub."""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from tokenizers import AddedToken
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForTextEncoding,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

from ..support.errors import UsageError, quote_values
from ..support.formats import JsonObject
from ..tokens.layout import Layout
from ..tokens.segmenter import Segmenter

# What `from_pretrained` takes to find files on the Hub: `revision`, `token`, `cache_dir` and the like.
HubOptions = Mapping[str, object]
_LINES = "one\ntwo. \r\n\n Three"


def load_encoder_config(name: str, hub: HubOptions) -> PreTrainedConfig:
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UsageError(
            f"Cannot load the encoder {name!r}. Give a Hub name with its owner, or an encoder's folder. ({reason})"
        ) from error
    is_half = config.is_encoder_decoder and type(config) not in MODEL_FOR_TEXT_ENCODING_MAPPING
    if is_half or not (hasattr(config, "vocab_size") and hasattr(config, "hidden_size")):
        raise UsageError(f"{name!r} is a {config.model_type!r} model, which is no encoder of text alone. Use another.")
    return config


def pinned_revision(name: str) -> str | None:
    """The commit that a Hub name stands for now; None for a folder, or where it cannot be reached."""
    try:
        return None if Path(name).is_dir() else Path(cached_file(name, "config.json")).parent.name
    except OSError:
        return None


def load_encoder(
    name: str, hub: HubOptions, *, word_head: bool, first_layers: Callable[[int], int] | None = None
) -> PreTrainedModel:
    """The masked language model, or only the encoder in it."""
    config = load_encoder_config(name, hub)
    if first_layers is not None:
        layers = first_layers(config.num_hidden_layers)
        if layers > config.num_hidden_layers:
            raise UsageError(
                f"query_layers={layers} is more than {name!r} has. Give {config.num_hidden_layers} or less."
            )
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    # On a GPU, transformers would download kernels from the Hub, and fail where it cannot.
    with _without_load_report():
        model, info = _auto_class(config).from_pretrained(
            name, config=config, dtype=torch.float32, use_kernels=False, output_loading_info=True, **hub
        )
    own = "" if model.base_model is model else f"{model.base_model_prefix}."
    if missing := [key for key in info["missing_keys"] if key.startswith(own) and "pooler" not in key]:
        raise UsageError(
            f"The encoder {name!r} lacks the weights {quote_values(missing, 3)}. Use a complete checkpoint."
        )
    if word_head and info["missing_keys"]:
        raise UsageError(f"head='prompt' needs a masked-word head, and {name!r} has none. Use head='prototype'.")
    return model if word_head else model.base_model


def encoder_from_config(config: PreTrainedConfig, *, word_head: bool) -> PreTrainedModel:
    model = _auto_class(config).from_config(config)
    return model if word_head else model.base_model


def _auto_class(config: PreTrainedConfig) -> type[AutoModel]:
    # A masked language model's encoder has no pooler, whose weights many checkpoints lack.
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder:
        return AutoModelForMaskedLM
    return AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel


@contextmanager
def _without_load_report() -> Iterator[None]:
    """The report lists poolers and heads that go unused. The caller checks for weights that matter."""
    logger = logging.getLogger("transformers.modeling_utils")

    def only_errors(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger.addFilter(only_errors)
    try:
        yield
    finally:
        logger.removeFilter(only_errors)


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
    word = plain_ids(tokenizer, "a")
    single = tokenizer("a")["input_ids"]
    pair = tokenizer("a", "a")["input_ids"]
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
    token = AddedToken("\n", normalized=False)
    trial = copy.deepcopy(tokenizer.backend_tokenizer)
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
