"""Reading a pretrained encoder from a folder or the Hub."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from torch import Tensor
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file
from transformers.utils.logging import set_tqdm_hook

from ..support.errors import UsageError, quote_values
from .embedding import auto_class_for
from .state import bytes_of

# What `from_pretrained` takes to find files on the Hub: `revision`, `token`, `cache_dir` and the like.
HubOptions = Mapping[str, Any]


def load_encoder_config(name: str, hub: HubOptions, *, decoder: bool = False) -> PreTrainedConfig:
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UsageError(
            f"Cannot load the encoder {name!r}. Give a Hub name with its owner, or an encoder's folder. ({reason})"
        ) from error
    is_half = config.is_encoder_decoder and not decoder and type(config) not in MODEL_FOR_TEXT_ENCODING_MAPPING
    if is_half or not (hasattr(config, "vocab_size") and hasattr(config, "hidden_size")):
        raise UsageError(f"{name!r} is a {config.model_type!r} model, which is no encoder of text alone. Use another.")
    return config


def pinned(name: str, hub: HubOptions) -> HubOptions:
    """Set `revision` to the commit that a Hub name stands for now, unless it is a folder or cannot be reached."""
    try:
        commit = None if Path(name).is_dir() else Path(cached_file(name, "config.json", **hub)).parent.name
    except OSError:
        commit = None
    return {**hub, "revision": commit or hub.get("revision")}


def cached_revision(name: str) -> HubOptions:
    """Name the commit that the cache has of an encoder, if it has its weights, so that loading asks the Hub nothing."""
    return {"revision": weights.parent.name} if (weights := cached_path(name, SAFE_WEIGHTS_NAME, {})) else {}


def cached_path(name: str, file: str, hub: HubOptions) -> Path | None:
    try:
        found = try_to_load_from_cache(name, file, hub.get("cache_dir"), hub.get("revision"))
    except HFValidationError:  # a folder's path
        return None
    return Path(found) if isinstance(found, str) and not Path(name).is_dir() else None


def offline_if_cached(name: str, hub: HubOptions, *files: str) -> HubOptions:
    """Keep transformers from asking the Hub about every file that a commit might have beside these."""
    is_whole = not hub.get("force_download") and all(cached_path(name, file, hub) for file in files)
    return {**hub, "local_files_only": True} if is_whole else hub


def load_encoder(
    name: str,
    hub: HubOptions,
    *,
    word_head: bool,
    decoder: bool = False,
    first_layers: Callable[[int], int] | None = None,
    config: PreTrainedConfig | None = None,
) -> PreTrainedModel:
    """Load the encoder, with its masked-word head or its decoder where one of those is asked for."""
    config = config or load_encoder_config(name, hub, decoder=decoder)
    if first_layers is not None:
        layers = first_layers(config.num_hidden_layers)
        if layers > config.num_hidden_layers:
            raise UsageError(
                f"query_layers={layers} is more than {name!r} has. Give {config.num_hidden_layers} or less."
            )
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    hub = offline_if_cached(name, hub, SAFE_WEIGHTS_NAME)
    # On a GPU, transformers would download kernels from the Hub, and fail where it cannot.
    try:
        with _loading_quietly():
            model, info = auto_class_for(config, decoder).from_pretrained(
                name,
                config=config,
                dtype=torch.float32,
                use_kernels=False,
                disable_mmap=Path(name).is_dir(),  # someone may copy over a folder's weights, unlike the cache's
                output_loading_info=True,
                adapter_kwargs={"local_files_only": hub.get("local_files_only", False)},
                **hub,
            )
    except OSError as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"Cannot load the weights of {name!r}. Go online, or use a whole checkpoint. ({reason})"
        ) from error
    own = "" if model.base_model is model else f"{model.base_model_prefix}."
    if missing := [key for key in info["missing_keys"] if key.startswith(own) and "pooler" not in key]:
        raise UsageError(
            f"The encoder {name!r} lacks the weights {quote_values(missing, 3)}. Use a complete checkpoint."
        )
    if word_head and info["missing_keys"]:
        raise UsageError(f"head='prompt' needs a masked-word head, and {name!r} has none. Use head='prototype'.")
    return model if word_head else model.base_model


@contextmanager
def _loading_quietly() -> Iterator[None]:
    """Hide the bar for reading the weights, and the report of poolers and heads that go unused.

    A download keeps its bar, which is the Hub client's. The caller checks for weights that matter.
    """
    logger = logging.getLogger("transformers.modeling_utils")

    def only_errors(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger.addFilter(only_errors)
    hook = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(hook)
        logger.removeFilter(only_errors)


def weights_checksum(weights: Iterable[Tensor]) -> str:
    """Sum up weights in bfloat16, so that the precision in which a model was loaded does not matter."""
    crc = 0
    for weight in weights:
        crc = zlib.crc32(bytes_of(weight.detach().to("cpu", torch.bfloat16)), crc)
    return f"{crc:08x}"
