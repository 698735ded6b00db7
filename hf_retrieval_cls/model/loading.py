"""Opening a saved model whole, or saying what is wrong with it."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ..encoders.pretrained import load_encoder
from ..encoders.state import tokenizer_checksum, vocabulary_checksum
from ..fusion.retrieval import QueryEncoder
from ..memory.memory import Memory
from ..storage.manifest import CONFIG, RESTORE, Manifest, Provenance, verify_file
from ..storage.memory_files import HISTORY_FILES, read_memory, version_stamp
from ..storage.reader import saved_history
from ..support.errors import UsageError, logger, quote_values
from ..support.formats import JsonObject
from ..tokens.layout import token_hashes
from ..tokens.segmenter import Segmenter
from .adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, attach_adapter, base_checksum
from .configuration import RetrievalAugmentedConfig
from .memory_module import with_center
from .network import RetrievalPreTrainedModel
from .source import Source

Model = TypeVar("Model", bound=RetrievalPreTrainedModel)
_CHECKED_TEXTS = 500


def load_model(
    model_class: type[Model],
    load_weights: Callable[..., tuple[Model, JsonObject]],
    name: str | os.PathLike[str],
    options: dict[str, Any],
) -> tuple[Model, JsonObject]:
    """The model, and transformers' report on its weights. `load_weights` is the stock `from_pretrained`."""
    adapter_name = options.pop("adapter_name", "default")
    source, peft_adapter = _sources(name, options)
    with source.locked():
        saved = model_class.config_class.from_dict(source.config())
        manifest = source.manifest()
        for file_name, checksum in manifest.checksums.items():
            if file_name not in HISTORY_FILES:
                verify_file(source.file(file_name), checksum, RESTORE)
        config = options.get("config")
        if config is not None and getattr(config, "file_checksums", None) != saved.file_checksums:
            # An Auto class read another repository's config, or read it before a save that has finished since.
            del options["config"]
        info: JsonObject = {}
        if saved.adapter_base:
            model = _adapter_base(model_class, options.get("config") or saved, source, options)
            _attach(model, source, adapter_name)
        else:
            model, info = load_weights(source.name, **options | source.options, output_loading_info=True)
            _check_weights(info, source)
            model.provenance.base = {"model": str(source.place) if source.folder else source.name}
            if source.commit:
                model.provenance.base["revision"] = source.commit
        _load_the_rest(model, source, manifest, saved.readout)
    if peft_adapter is not None:
        _attach(model, peft_adapter, adapter_name)
        # Its memory is its own, and no later version of the base's.
        model.provenance = Provenance(base=model.provenance.base)
    memory = model.parts.store.memory
    if peft_adapter is None:
        model.provenance.take_over(source.place, manifest, version_stamp(memory))
    return model, info


def _sources(name: str | os.PathLike[str], options: dict[str, Any]) -> tuple[Source, Source | None]:
    """The model to load, and an adapter that PEFT itself saved for it.

    For an adapter, an Auto class passes the base that its config names. For a copy of ours, that is the original.
    """
    passed = options.pop("adapter_kwargs", None) or {}
    asked = passed.get("_adapter_model_path")
    if asked is None or str(asked) == str(name):
        return Source(name, options), None
    adapter = Source(asked, {**options, "revision": passed.get("revision")}, first_file=ADAPTER_CONFIG)
    if adapter.has(CONFIG) and adapter.config().get("adapter_base"):
        return adapter, None
    return Source(name, options), adapter


def _attach(model: RetrievalPreTrainedModel, source: Source, name: str) -> None:
    source.file(ADAPTER_CONFIG)
    attach_adapter(model, source.file(ADAPTER_WEIGHTS).parent, name)


def _check_weights(info: JsonObject, source: Source) -> None:
    for kind in ("missing", "unexpected", "mismatched"):
        if keys := info[f"{kind}_keys"]:
            raise UsageError(
                f"{source.name} has {kind} weights for its config: {quote_values(sorted(keys), 3)}. {RESTORE}"
            )


def _adapter_base(
    model_class: type[Model], config: RetrievalAugmentedConfig, source: Source, options: Mapping[str, Any]
) -> Model:
    base = config.adapter_base or {}
    if "model" in base:
        loaded = model_class.from_pretrained(base["model"], revision=base.get("revision"), **source.access)
        backbone = loaded.backbone
        query_encoder = getattr(loaded, "query_encoder", None)
    else:
        hub = {**source.access, "revision": config.encoder_revision}
        backbone = load_encoder(base["encoder"], hub, word_head=config.head == "prompt")
        query_encoder = None
        if config.has_query_encoder:
            hub["revision"] = config.query_encoder_revision
            query_encoder = QueryEncoder.from_name(str(config.query_encoder), config.query_layers, hub)
    model = model_class(config, backbone=backbone, query_encoder=query_encoder)
    changed_query = query_encoder is not None and query_encoder.checksum() != config.query_encoder_checksum
    if changed_query or base_checksum(backbone) != base["checksum"]:
        raise UsageError(
            f"The adapter {source.name} was trained on other weights than {base.get('model') or base['encoder']!r} "
            "has now. Restore that base, or point `adapter_base` in config.json at a copy of it."
        )
    model.provenance.base = {key: value for key, value in base.items() if key != "checksum"}
    dtype = options.get("dtype") or "auto"
    device = options.get("device_map")
    if dtype != "auto":
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    if isinstance(device, dict) and set(device) == {""}:
        device = device[""]
    if device is not None and device != "auto" and not isinstance(device, dict):
        model.to(device)
    return model


def _load_the_rest(model: RetrievalPreTrainedModel, source: Source, manifest: Manifest, saved_readout: str) -> None:
    config = model.config
    store = model.memory.current_store()
    # Format 1 has its memory among the weights, which are loaded by now.
    memory = store.memory if manifest.format_version == 1 else read_memory(source.file)
    store.restore(memory, saved_history(source.file, source.has, manifest, memory))
    if config.readout != (memory.calibration.readout if memory.calibration.rows else saved_readout):
        logger.warning(
            "The calibration, the threshold and the estimate were those of another readout, and are dropped."
        )
        store.rebuild(lambda old: with_center(old.unmeasured().with_readout(config.readout), config))
    if (size := len(memory.own_examples)) != config.memory_size:
        raise UsageError(
            f"{source.name} should have {config.memory_size} examples in memory, and {size} were loaded. "
            "If `device_map` sends the memory to disk, keep it on the CPU."
        )
    if [str(label) for label in memory.labels] != list(config.id2label.values()):
        raise UsageError(
            f"id2label of {source.name} is {quote_values(config.id2label.values())}, but the memory's classes are "
            f"{quote_values(memory.labels)}. Undo that change, and use `rename_class`."
        )
    model.tokenizer = _tokenizer(config, source)
    if not _gives_the_keys_tokens(model.parts.encoder.segmenter, memory):
        raise _wrong_tokenizer(source)
    if hasattr(model, "corpus"):
        model.corpus.open_files(source.file)
    if hasattr(model, "query_encoder"):
        model.query_encoder.requires_grad_(False)


def _tokenizer(config: RetrievalAugmentedConfig, source: Source) -> PreTrainedTokenizerBase:
    try:
        # Given the encoder's config, the Auto class has no custom code to ask about.
        tokenizer = AutoTokenizer.from_pretrained(source.name, config=config.encoder_config, **source.options)
        behaviour = tokenizer_checksum(tokenizer)
        vocabulary = vocabulary_checksum(tokenizer)
    except Exception as error:  # the tokenizers library raises bare Exceptions
        raise _wrong_tokenizer(source) from error
    if behaviour != config.tokenizer_checksum or config.vocabulary_checksum not in (None, vocabulary):
        raise _wrong_tokenizer(source)
    config.vocabulary_checksum = vocabulary  # format 1 has none
    return tokenizer


def _gives_the_keys_tokens(segmenter: Segmenter, memory: Memory) -> bool:
    """Whether a sample of the memory's texts is split as it was when their keys were made."""
    sample = memory.rows.take(range(0, len(memory), 1 + len(memory) // _CHECKED_TEXTS))
    known = dict(zip(sample.examples, sample.fingerprints.tolist(), strict=True))
    singles = {example.text: fingerprint for example, fingerprint in known.items() if not example.text_pair}
    texts = [text for text in singles if text]
    # Any start of a text will do, since `max_length` may have been another when its key was made.
    return all(
        singles[text] in token_hashes(tokens, 1).cumsum()
        for text, tokens in zip(texts, segmenter.token_ids(texts), strict=True)
        if tokens and not set(tokens) & segmenter.layout.reserved
    )


def _wrong_tokenizer(source: Source) -> UsageError:
    return UsageError(f"The tokenizer files of {source.name} are missing, damaged or another model's. {RESTORE}")
