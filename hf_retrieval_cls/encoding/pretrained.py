"""Reading a pretrained encoder from a folder or the Hub, with what sentence-transformers does around it."""

import json
import logging
import posixpath
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file
from transformers.utils.logging import set_tqdm_hook

from ..support import JsonObject, UsageError, logger, quote_value, quote_values
from .networks import auto_class_for, bytes_of

# What `from_pretrained` takes to find files on the Hub: `revision`, `token`, `cache_dir` and the like.
HubOptions = Mapping[str, Any]
# Our name for each of their poolings, and its older flag, in the order in which the flags are concatenated.
_POOLINGS = {
    "cls": ("first", "cls_token"),
    "max": ("max", "max_tokens"),
    "mean": ("mean", "mean_tokens"),
    "mean_sqrt_len_tokens": ("mean-sqrt", "mean_sqrt_len_tokens"),
    "weightedmean": ("weighted-mean", "weightedmean_tokens"),
    "lasttoken": ("last", "lasttoken"),
}
# The first of these that has any content holds the Transformer module's settings. All but "bert" are older names.
_TRANSFORMER_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_MODEL_FILE = "config_sentence_transformers.json"
# The values under which the Transformer module passes on the last layer's token vectors of the plain text.
_TRANSFORMER_DEFAULTS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_FOLLOWED_SETTINGS = {"max_seq_length", "do_lower_case"}
# The first two change only the speed. The others serve `encode_query` and `encode_document`, but not `encode`.
_HARMLESS_SETTINGS = {"backend", "unpad_inputs", "query_length", "document_length", "query_expansion"}
# sentence-transformers overwrites these in a saved `model_kwargs`, `processor_kwargs` or `config_kwargs`.
_LOADING_ARGUMENTS = {"subfolder", "token", "cache_dir", "revision", "local_files_only", "trust_remote_code"}
_FIX = "Use another encoder, or give `pooling` to read its token vectors alone."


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


# Reads what a sentence-transformers checkpoint does around its encoder.
#
# Each saved setting that changes the vectors is either followed or refused, so that they never differ in silence.


@dataclass(frozen=True)
class SentenceFolder:
    """The settings and weights with which a checkpoint turns a text into its vector."""

    poolings: list[str]
    steps: list[JsonObject] = field(default_factory=list)  # Dense, Normalize and Truncate, in order
    weights: dict[str, Tensor] = field(default_factory=dict)  # of those steps
    prefix: str | None = None
    pools_prefix: bool = True
    max_length: int | None = None
    lowers_case: bool = False


@dataclass(frozen=True)
class _Files:
    """The files of a checkpoint, in a folder or on the Hub."""

    name: str
    hub: HubOptions
    is_cached: bool  # the list of modules and the weights were there before, and the weights are read last

    def find(self, file: str) -> Path | None:
        """Return None if there is no such file. Raise LocalEntryNotFoundError if that cannot be known offline."""
        if Path(self.name).is_dir():
            path = Path(self.name, file)
            return path if path.is_file() else None
        if (cached := self.cached(file)) and not isinstance(cached, str):  # it remembers what the Hub has denied
            return None
        try:
            return Path(str(hf_hub_download(self.name, file, **self.hub)))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            # A mirror's plain 404 comes this way.
            if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404:
                return None
            raise

    def cached(self, file: str) -> object:
        return try_to_load_from_cache(self.name, file, self.hub.get("cache_dir"), self.hub.get("revision"))

    def settings(self, file: str) -> JsonObject:
        path = self.find(file)
        return json.loads(path.read_bytes()) if path else {}

    def optional_settings(self, file: str) -> JsonObject:
        """Read a file that most checkpoints lack. Offline, one that is not in the cache counts as absent."""
        try:
            return {} if self.is_cached and not self.cached(file) else self.settings(file)
        except LocalEntryNotFoundError:
            return {}

    def refusal(self, file: str, setting: str, value: object) -> UsageError:
        return UsageError(
            f"{file} of {self.name!r} sets {setting}={quote_value(value, 200)}, which is not followed here, "
            f"so the vectors could differ from those of sentence-transformers. {_FIX}"
        )


def read_sentence_folder(name: str, hub: HubOptions, *, is_bare: bool) -> SentenceFolder | None:
    """Return the settings of a sentence-transformers checkpoint, or None for any other encoder.

    A checkpoint that `is_bare` of any head is likely to be one, so it is refused where that cannot be told offline.
    """
    files = _Files(name, hub, all(cached_path(name, file, hub) for file in ("modules.json", "model.safetensors")))
    try:
        return _read_folder(files)
    except LocalEntryNotFoundError as error:
        cached = files.cached("1_Pooling/config.json")
        if isinstance(cached, str):
            logger.warning("Offline, only the pooling of %s is known. Any module after that is left out.", name)
            return SentenceFolder(_poolings(json.loads(Path(cached).read_bytes()), name))
        if is_bare:
            raise UsageError(f"Cannot tell offline how {name!r} pools. Go online once, or give `pooling`.") from error
        return None


def _read_folder(files: _Files) -> SentenceFolder | None:
    listing = files.find("modules.json")
    if listing is None:
        pooling = files.settings("1_Pooling/config.json")
        return SentenceFolder(_poolings(pooling, files.name)) if pooling else None
    modules = json.loads(listing.read_bytes())
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds == ["Transformer"]:
        # A cross-encoder's lone module, which scores, may pass. One that makes the text's vector itself may not.
        if files.optional_settings(_TRANSFORMER_FILES[0]).get("module_output_name") == "sentence_embedding":
            raise files.refusal(_TRANSFORMER_FILES[0], "module_output_name", "sentence_embedding")
        return None
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise UsageError(f"{files.name!r} has the modules {kinds}. Only Dense and Normalize may follow Pooling. {_FIX}")
    for module in modules:
        # A checkpoint's own class may have a known name and yet compute something else.
        if not module["type"].startswith("sentence_transformers."):
            raise files.refusal("modules.json", "type", module["type"])
    # The encoder is loaded from the top of the checkpoint.
    if modules[0]["path"] not in ("", "."):
        raise files.refusal("modules.json", "path", modules[0]["path"])

    pooling_file = posixpath.join(modules[1]["path"], "config.json")
    pooling = files.settings(pooling_file)
    if not pooling:
        raise UsageError(f"{files.name!r} lacks {pooling_file}, which says how it pools. {_FIX}")
    poolings = _poolings(pooling, files.name)
    steps = []
    weights: dict[str, Tensor] = {}
    for index, (kind, module) in enumerate(zip(kinds[2:], modules[2:], strict=True)):
        step, tensors = _step_after_pooling(files, kind, module["path"])
        steps.append(step)
        weights |= {f"{index}.{key}": tensor for key, tensor in tensors.items()}
    transformer = _transformer_settings(files)

    model = files.settings(_MODEL_FILE)
    # sentence-transformers sets aside the saved modules of any other type of model.
    if model.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise files.refusal(_MODEL_FILE, "model_type", model["model_type"])
    token_width = pooling.get("embedding_dimension") or pooling.get("word_embedding_dimension") or 0
    widths = [token_width * len(poolings), *(step["out_features"] for step in steps if step["type"] == "Dense")]
    return SentenceFolder(
        poolings=poolings,
        steps=steps + _truncation(files, model.get("truncate_dim"), widths[-1]),
        weights=weights,
        prefix=(model.get("prompts") or {}).get(model.get("default_prompt_name")),
        pools_prefix=pooling.get("include_prompt", True),
        max_length=transformer.get("max_seq_length"),
        lowers_case=transformer.get("do_lower_case", False),
    )


def _transformer_settings(files: _Files) -> JsonObject:
    """Read the Transformer module's file. Refuse each setting that is not known to be safe, as a later release's."""
    for file in _TRANSFORMER_FILES:
        settings = files.settings(file) if file == _TRANSFORMER_FILES[0] else files.optional_settings(file)
        if settings:
            break
    for setting, value in settings.items():
        is_default = value is None or value == _TRANSFORMER_DEFAULTS.get(setting)
        has_no_arguments = isinstance(value, dict) and value.keys() <= _LOADING_ARGUMENTS
        if not (setting in _FOLLOWED_SETTINGS | _HARMLESS_SETTINGS or is_default or has_no_arguments):
            raise files.refusal(file, setting, value)
    return settings


def _poolings(settings: JsonObject, name: str) -> list[str]:
    """Return our names for the poolings that a Pooling module's settings ask for."""
    flagged = [mode for mode, (_, flag) in _POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    modes = settings.get("pooling_mode") or flagged or "mean"
    if isinstance(modes, str):
        modes = [modes]
    if not set(modes) <= _POOLINGS.keys():
        raise UsageError(f"{name!r} pools by {modes}, which is not known here. {_FIX}")
    return [_POOLINGS[mode][0] for mode in modes]


def _step_after_pooling(files: _Files, kind: str, path: str) -> tuple[JsonObject, dict[str, Tensor]]:
    """Return the step of a Dense or Normalize module, and its weights."""
    file = posixpath.join(path, "config.json")
    settings = files.optional_settings(file) if kind == "Normalize" else files.settings(file)
    for setting in ("module_input_name", "module_output_name"):
        if settings.get(setting) not in (None, "sentence_embedding"):
            raise files.refusal(file, setting, settings[setting])
    if kind == "Normalize":
        return {"type": "Normalize"}, {}

    package, _, activation = settings.get("activation_function", "torch.nn.Tanh").rpartition(".")
    is_torch_activation = package.startswith("torch.nn") and hasattr(nn, activation)
    if "in_features" not in settings or not is_torch_activation:
        raise UsageError(f"The module {path} of {files.name!r} is missing, or no plain Dense: {settings}. {_FIX}")
    step = {
        "type": "Dense",
        "in_features": settings["in_features"],
        "out_features": settings["out_features"],
        "activation": activation,
        "bias": settings.get("bias", True),
        "use_residual": settings.get("use_residual", False),
    }
    if weights := files.find(f"{path}/model.safetensors"):
        tensors = load_file(weights)
    elif weights := files.find(f"{path}/pytorch_model.bin"):
        tensors = torch.load(weights, map_location="cpu", weights_only=True)
    else:
        raise UsageError(f"The module {path} of {files.name!r} has no weights. {_FIX}")
    return step, {key.replace("activation_function.", "activation."): tensor for key, tensor in tensors.items()}


def _truncation(files: _Files, truncate_dim: object, width: int) -> list[JsonObject]:
    """Return the step that keeps the first `truncate_dim` dimensions, or no step if the vectors have no more.

    It comes after Normalize, as in sentence-transformers, so the cut vectors are not of unit length.
    """
    if truncate_dim is None:
        return []
    if not isinstance(truncate_dim, int) or truncate_dim < 1 or not width:
        raise files.refusal(_MODEL_FILE, "truncate_dim", truncate_dim)
    return [{"type": "Truncate", "out_features": truncate_dim}] if truncate_dim < width else []
