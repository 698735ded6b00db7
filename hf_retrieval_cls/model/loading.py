"""Opening a saved model whole, or saying what is wrong with it."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer
from transformers.utils import cached_file

from .adapters import ADAPTER_CONFIG, attach_adapter, base_checksum
from .atomic import reading
from .checksums import tokenizer_checksum, verify_file
from .errors import UsageError, listed
from .pretrained import load_encoder
from .query_encoder import QueryEncoder
from .saving import remember_folder

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "token", "revision", "subfolder")
_FIX = "Restore the model from a copy, or download it again."


class _Source:
    """A folder or a Hub repository."""

    def __init__(self, name: Any, options: dict[str, Any]) -> None:
        self.name = str(name)
        self.options = {key: options[key] for key in _HUB_OPTIONS if options.get(key) is not None}
        folder = Path(self.name, options.get("subfolder") or "")
        self.folder = folder if folder.is_dir() else None

    def file(self, name: str) -> Path:
        if Path(name).name != name:
            raise UsageError(f"{self.name} lists the file {name!r}, which is outside it. {_FIX}")
        if self.folder is not None:
            return self.folder / name
        try:
            return Path(cached_file(self.name, name, **self.options))
        except OSError as error:
            raise UsageError(f"Cannot get {name} of {self.name!r}: {str(error).splitlines()[0]}") from error


def load(model_class: Any, load_weights: Callable[..., Any], name: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """The model, and transformers' report on its weights. `load_weights` is the stock `from_pretrained`."""
    source = _Source(name, options)
    adapter = (options.pop("adapter_kwargs", None) or {}).get("_adapter_model_path")
    adapter_name = options.pop("adapter_name", "default")
    with reading(source.folder) if source.folder else nullcontext():
        saved = _saved_config(model_class, source)
        for file_name, checksum in (saved.file_checksums or {}).items():
            verify_file(source.file(file_name), checksum, _FIX)
        config = options.get("config")
        if config is not None and getattr(config, "file_checksums", None) != saved.file_checksums:
            # An Auto class read the config before the lock was taken, and a save has finished since.
            del options["config"]
        if saved.adapter_base:
            model, info = _adapter_base(model_class, options.get("config") or saved, source, options), {}
            source.file(ADAPTER_CONFIG)
            attach_adapter(model, source.name, adapter_name, source.options)
        else:
            model, info = load_weights(name, **options, output_loading_info=True)
            _check_weights(info, source)
            model._base_source = {"model": str(source.folder.resolve()) if source.folder else source.name}
            if source.options.get("revision", "main") != "main" and not source.folder:
                model._base_source["revision"] = str(source.options["revision"])
        _finish(model, source)
    if adapter is not None and not saved.adapter_base:
        # An adapter saved by PEFT itself, whose base is this model.
        attach_adapter(model, str(adapter), adapter_name, {"token": source.options.get("token")})
        model._state()
    return model, info


def _saved_config(model_class: Any, source: _Source) -> Any:
    path = source.file("config.json")
    try:
        values = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is missing or damaged. {_FIX}") from error
    if "format_version" not in values:
        raise UsageError(
            f"{source.name!r} is not a retrieval classifier. To start from an encoder, use `from_encoder`."
        )
    return model_class.config_class.from_dict(values)


def _check_weights(info: dict[str, Any], source: _Source) -> None:
    for kind in ("missing", "unexpected", "mismatched"):
        if keys := info[f"{kind}_keys"]:
            raise UsageError(f"{source.name} has {kind} weights for its config: {listed(sorted(keys), 3)}. {_FIX}")


def _adapter_base(model_class: Any, config: Any, source: _Source, options: dict[str, Any]) -> Any:
    base = config.adapter_base
    if "model" in base:
        shared = {key: value for key, value in source.options.items() if key not in ("revision", "subfolder")}
        loaded = model_class.from_pretrained(base["model"], revision=base.get("revision", "main"), **shared)
        backbone, query_encoder = loaded.backbone, getattr(loaded, "query_encoder", None)
    else:
        backbone = load_encoder(base["encoder"], word_head=config.head == "prompt")
        query_encoder = None
        if config.has_query_encoder:
            query_encoder = QueryEncoder.from_name(config.query_encoder, config.query_layers)
    model = model_class(config, backbone=backbone, query_encoder=query_encoder)
    changed_query = query_encoder is not None and query_encoder.checksum() != config.query_encoder_checksum
    if changed_query or base_checksum(model) != base["checksum"]:
        raise UsageError(
            f"The adapter {source.name} was trained on other weights than {base.get('model') or base['encoder']!r} "
            "has now. Restore that base, or point `adapter_base` in config.json at a copy of it."
        )
    model._base_source = {key: value for key, value in base.items() if key != "checksum"}
    dtype, device = options.get("dtype") or "auto", options.get("device_map")
    if dtype != "auto":
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    if isinstance(device, dict) and set(device) == {""}:
        device = device[""]
    if device is not None and device != "auto" and not isinstance(device, dict):
        model.to(device)
    return model


def _finish(model: Any, source: _Source) -> None:
    config, state = model.config, model.memory.read()
    if len(state) != config.memory_size:
        raise UsageError(
            f"{source.name} should have {config.memory_size} examples in memory, and {len(state)} were loaded. "
            "If `device_map` sends the memory to disk, keep it on the CPU."
        )
    if [str(label) for label in state.classes] != list(config.id2label.values()):
        raise UsageError(
            f"id2label of {source.name} is {listed(config.id2label.values())}, but the memory's classes are "
            f"{listed(state.classes)}. Undo that change, and use `rename_class`."
        )
    model.tokenizer = _tokenizer(config, source)
    if hasattr(model, "corpus"):
        model.corpus.open_files(source.file)
    if hasattr(model, "query_encoder"):
        model.query_encoder.requires_grad_(False)
    model._state()
    if source.folder:
        remember_folder(model, source.folder)


def _tokenizer(config: Any, source: _Source) -> Any:
    problem = f"The tokenizer files of {source.name} are missing, damaged or another model's. {_FIX}"
    try:
        # Given the encoder's config, the Auto class has no custom code to ask about.
        tokenizer = AutoTokenizer.from_pretrained(source.name, config=config.encoder_config, **source.options)
        checksum = tokenizer_checksum(tokenizer)
    except Exception as error:  # the tokenizers library raises bare Exceptions
        raise UsageError(problem) from error
    if checksum != config.tokenizer_checksum:
        raise UsageError(problem)
    return tokenizer
