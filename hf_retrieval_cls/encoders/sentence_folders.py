"""Reading what a sentence-transformers checkpoint does around its encoder."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..support.errors import UsageError, logger
from ..support.formats import JsonObject

# Their name, their older flag, and our name, in the order in which the flags are concatenated.
_POOLINGS = (
    ("cls", "cls_token", "first"),
    ("max", "max_tokens", "max"),
    ("mean", "mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "mean-sqrt"),
    ("weightedmean", "weightedmean_tokens", "weighted-mean"),
    ("lasttoken", "lasttoken", "last"),
)
_FIX = "Use another encoder, or give `pooling` to read its token vectors alone."


@dataclass(frozen=True)
class SentenceFolder:
    poolings: list[str]
    steps: list[JsonObject] = field(default_factory=list)  # Dense and Normalize, in order
    weights: dict[str, Tensor] = field(default_factory=dict)  # of those steps
    prefix: str | None = None
    pools_prefix: bool = True
    max_length: int | None = None
    lowers_case: bool = False


@dataclass(frozen=True)
class _Files:
    name: str
    revision: str | None

    def find(self, file: str) -> Path | None:
        """None if the checkpoint has no such file. Offline, not knowing that raises LocalEntryNotFoundError."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        try:
            return Path(str(hf_hub_download(self.name, file, revision=self.revision)))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            # A mirror's plain 404 comes this way, and the cache remembers what the Hub has denied.
            is_denied = isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404
            if is_denied or try_to_load_from_cache(self.name, file, revision=self.revision):
                return None
            raise

    def settings(self, file: str) -> JsonObject:
        path = self.find(file)
        return json.loads(path.read_bytes()) if path else {}


def read_sentence_folder(name: str, revision: str | None, *, is_bare: bool) -> SentenceFolder | None:
    """None for other encoders. A checkpoint that `is_bare` of any head is likely to be one."""
    files = _Files(name, revision)
    try:
        return _read(files)
    except LocalEntryNotFoundError as error:
        if isinstance(cached := try_to_load_from_cache(name, "1_Pooling/config.json", revision=revision), str):
            logger.warning("Offline, only the pooling of %s is known. Any module after that is left out.", name)
            return SentenceFolder(_poolings(json.loads(Path(cached).read_bytes()), name))
        if is_bare:
            raise UsageError(f"Cannot tell offline how {name!r} pools. Go online once, or give `pooling`.") from error
        return None


def _read(files: _Files) -> SentenceFolder | None:
    if (listing := files.find("modules.json")) is None:
        pooling = files.settings("1_Pooling/config.json")
        return SentenceFolder(_poolings(pooling, files.name)) if pooling else None
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in json.loads(listing.read_bytes())]
    kinds = [kind for kind, _ in modules]
    if kinds == ["Transformer"]:  # a cross-encoder
        return None
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise UsageError(f"{files.name!r} has the modules {kinds}. Only Dense and Normalize may follow Pooling. {_FIX}")
    if not (pooling := files.settings(f"{modules[1][1]}/config.json")):
        raise UsageError(f"{files.name!r} lacks {modules[1][1]}/config.json, which says how it pools. {_FIX}")
    steps = []
    weights = dict[str, Tensor]()
    for index, (kind, path) in enumerate(modules[2:]):
        steps.append({"type": kind} | (_dense(files, path) if kind == "Dense" else {}))
        if kind == "Dense":
            weights |= {f"{index}.{key}": tensor for key, tensor in _dense_weights(files, path).items()}
    prompts = files.settings("config_sentence_transformers.json")
    reading = files.settings("sentence_bert_config.json")
    return SentenceFolder(
        poolings=_poolings(pooling, files.name),
        steps=steps,
        weights=weights,
        prefix=(prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")),
        pools_prefix=pooling.get("include_prompt", True),
        max_length=reading.get("max_seq_length"),
        lowers_case=reading.get("do_lower_case", False),
    )


def _poolings(settings: JsonObject, name: str) -> list[str]:
    flagged = [theirs for theirs, flag, _ in _POOLINGS if settings.get(f"pooling_mode_{flag}")]
    modes = settings.get("pooling_mode") or flagged or "mean"
    known = {theirs: ours for theirs, _, ours in _POOLINGS}
    modes = [modes] if isinstance(modes, str) else modes
    if not set(modes) <= known.keys():
        raise UsageError(f"{name!r} pools by {modes}, which is not known here. {_FIX}")
    return [known[mode] for mode in modes]


def _dense(files: _Files, path: str) -> JsonObject:
    settings = files.settings(f"{path}/config.json")
    module, _, activation = settings.get("activation_function", "torch.nn.Tanh").rpartition(".")
    features = {settings.get(f"module_{end}_name") or "sentence_embedding" for end in ("input", "output")}
    if (
        "in_features" not in settings
        or features != {"sentence_embedding"}
        or not (module.startswith("torch.nn") and hasattr(nn, activation))
    ):
        raise UsageError(f"The module {path} of {files.name!r} is missing, or no plain Dense: {settings}. {_FIX}")
    options = {"bias": settings.get("bias", True), "use_residual": settings.get("use_residual", False)}
    return {name: settings[name] for name in ("in_features", "out_features")} | {"activation": activation, **options}


def _dense_weights(files: _Files, path: str) -> dict[str, Tensor]:
    if file := files.find(f"{path}/model.safetensors"):
        tensors = load_file(file)
    elif file := files.find(f"{path}/pytorch_model.bin"):
        tensors = torch.load(file, map_location="cpu", weights_only=True)
    else:
        raise UsageError(f"The module {path} of {files.name!r} has no weights. {_FIX}")
    return {key.replace("activation_function.", "activation."): tensor for key, tensor in tensors.items()}
