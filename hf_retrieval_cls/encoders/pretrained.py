"""Reading a pretrained encoder, its tokenizer and its pooling from a folder or the Hub."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

from ..core.errors import UsageError, listed
from .families import family_of

# What `from_pretrained` takes to find files on the Hub: `revision`, `token`, `cache_dir` and the like.
HubOptions = Mapping[str, object]


def load_encoder_config(name: str, hub: HubOptions) -> PreTrainedConfig:
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UsageError(
            f"Cannot load the encoder {name!r}. Give a Hub name with its owner, or an encoder's folder. ({reason})"
        ) from error
    family_of(config)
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
        model, info = AutoModelForMaskedLM.from_pretrained(
            name, config=config, dtype=torch.float32, use_kernels=False, output_loading_info=True, **hub
        )
    if missing := [key for key in info["missing_keys"] if key.startswith(model.base_model_prefix + ".")]:
        raise UsageError(f"The encoder {name!r} lacks the weights {listed(missing, 3)}. Use a complete checkpoint.")
    if word_head and info["missing_keys"]:
        raise UsageError(f"head='prompt' needs a masked-word head, and {name!r} has none. Use head='prototype'.")
    return model if word_head else model.base_model


def load_tokenizer(name: str, hub: HubOptions, **options: object) -> PreTrainedTokenizerBase:
    # A "<mask>" that a user typed is text. The setting is saved, so it holds in the pipeline too.
    return AutoTokenizer.from_pretrained(name, split_special_tokens=True, **hub, **options)


def sentence_pooling(name: str) -> str | None:
    """How a sentence-transformers checkpoint pools; None for other encoders."""
    try:
        path = cached_file(name, "1_Pooling/config.json")
    except OSError:
        return None
    settings = json.loads(Path(path).read_text(encoding="utf-8"))
    return "first" if settings.get("pooling_mode_cls_token") or settings.get("pooling_mode") == "cls" else "mean"


def special_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    word = tokenizer("a", add_special_tokens=False)["input_ids"]
    single, pair = tokenizer("a")["input_ids"], tokenizer("a", "a")["input_ids"]
    between = pair[1 + len(word) : -1 - len(word)]
    if single[1:-1] != word or not between or tokenizer.pad_token_id is None or tokenizer.unk_token_id is None:
        raise UsageError(
            f"The tokenizer of {tokenizer.name_or_path!r} lacks start, separator, padding or unknown tokens. "
            "Use an encoder with its original tokenizer files."
        )
    return {
        "start": single[0],
        "end": single[-1],
        "between": between,
        "pad": tokenizer.pad_token_id,
        "mask": tokenizer.mask_token_id,
        "unknown": tokenizer.unk_token_id,
    }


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
