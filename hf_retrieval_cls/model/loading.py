"""Opening a saved model whole, or saying what is wrong with it."""

from collections.abc import Callable
from os import PathLike
from typing import TypeVar

import numpy as np
import torch
from transformers import AutoTokenizer

from ..encoding.hashing import token_hashes
from ..encoding.networks import available_accelerator, tokenizer_checksum, vocabulary_checksum
from ..memory.memory import Memory
from ..storage.manifest import ADAPTER_CONFIG, CONFIG, RESTORE, Provenance
from ..storage.reader import Source
from ..support import JsonObject, UsageError, logger, quote_values
from .network import RetrievalPreTrainedModel

TorchModel = TypeVar("TorchModel", bound=RetrievalPreTrainedModel)
_CHECKED_TEXTS = 500


def sources_of(name: str | PathLike[str], options: JsonObject) -> tuple[Source, Source | None]:
    """Return the files of the model, and those of an adapter that PEFT itself saved for it.

    For an adapter, an Auto class passes as `name` the base that its config names. For a copy of ours, that is the
    original.
    """
    passed = options.pop("adapter_kwargs", None) or {}
    path = passed.get("_adapter_model_path") or name
    if str(path) == str(name):
        return Source(name, options), None
    adapter = Source(path, options | {"revision": passed.get("revision")}, first_file=ADAPTER_CONFIG)
    if adapter.has(CONFIG) and adapter.config().get("adapter_base"):
        return adapter, None
    return Source(name, options), adapter


def load_model(
    model_class: type[TorchModel],
    load_weights: Callable[..., tuple[TorchModel, JsonObject]],
    source: Source,
    peft_adapter: Source | None,
    options: JsonObject,
) -> tuple[TorchModel, JsonObject]:
    """Return the model, and transformers' report on its weights. `load_weights` is the stock `from_pretrained`."""
    adapter_name = options.pop("adapter_name", "default")
    options.setdefault("use_kernels", False)  # they are downloaded, and a saved model must open offline
    options.setdefault("disable_mmap", True)  # or copying over the file would change this model's weights
    with source.locked():
        values = source.config()
        if "runtime" in values:
            raise UsageError(f"{source.name!r} is an exported model, which has no torch weights. Open it with `load`.")
        config = model_class.config_class.from_dict(values)
        saved = source.read()
        if getattr(options.get("config"), "file_checksums", None) != config.file_checksums:
            # An Auto class read another repository's config, or read it before a save that has finished since.
            options.pop("config", None)
        info: JsonObject = {}
        if config.adapter_base:
            from .adapters import load_adapter

            model = place(load_adapter(model_class, options.get("config") or config, source, adapter_name), options)
        else:
            model, info = load_weights(source.name, **options | source.options, output_loading_info=True)
            for kind in ("missing", "unexpected", "mismatched"):
                if keys := sorted(info[f"{kind}_keys"]):
                    fault = f"{source.name} has {kind} weights for its config: {quote_values(keys, 3)}."
                    raise UsageError(f"{fault} {RESTORE}")
            model.provenance.base = {"model": str(source.place) if source.folder else source.name}
            if source.commit:
                model.provenance.base["revision"] = source.commit
        saved.restore(model.memory.current_store(), model.provenance)
        _load_the_rest(model, source, saved.memory, config.readout)
    if peft_adapter is not None:
        from .adapters import attach_adapter

        attach_adapter(model, peft_adapter, adapter_name)
        # Its memory is its own, and no later version of the base's.
        model.provenance = Provenance(base=model.provenance.base)
        model.history()  # any use of the memory checks the adapter against the config
    return model, info


def place(model: TorchModel, options: JsonObject) -> TorchModel:
    """Follow `dtype` and `device_map` for a model that was built on the CPU. It goes onto one device."""
    dtype = options.get("dtype") or options.get("torch_dtype") or "auto"
    if dtype != "auto":
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    device = options.get("device_map")
    if isinstance(device, dict) and set(device) == {""}:
        device = device[""]
    if isinstance(device, dict):
        raise UsageError("This model cannot be spread over several devices. Give one as the device_map.")
    if device == "auto":
        device = available_accelerator()
    return model if device is None else model.to(device)


def _load_the_rest(model: RetrievalPreTrainedModel, source: Source, memory: Memory, saved_readout: str) -> None:
    config = model.config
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
    _load_tokenizer(model, source, memory)
    if config.readout != (memory.calibration.readout if memory.calibration.rows else saved_readout):
        logger.warning(
            "The calibration, the threshold and the estimate were those of another readout, and are dropped."
        )
        model._parts.store.rebuild(lambda old: old.unmeasured().with_readout(config.readout))
        model._parts.store.rebuild(model._parts.readout.prepared)
    if memory.is_machine.any():
        model._parts.check_source("machine")
    if hasattr(model, "corpus"):
        model.corpus.open_files(source.file)
    if hasattr(model, "query_encoder"):
        model.query_encoder.requires_grad_(False)


def _load_tokenizer(model: RetrievalPreTrainedModel, source: Source, memory: Memory) -> None:
    config = model.config
    fault = f"The tokenizer files of {source.name} are missing, damaged or another model's. {RESTORE}"
    try:
        # Given the encoder's config, the Auto class has no custom code to ask about.
        model.tokenizer = AutoTokenizer.from_pretrained(source.name, config=config.encoder_config, **source.options)
        behaviour = tokenizer_checksum(model.tokenizer)
        vocabulary = vocabulary_checksum(model.tokenizer)
    except Exception as error:  # the tokenizers library raises bare Exceptions
        raise UsageError(fault) from error
    if behaviour != config.tokenizer_checksum or config.vocabulary_checksum not in (None, vocabulary):
        raise UsageError(fault)
    config.vocabulary_checksum = vocabulary  # format 1 has none
    # A save never writes this entry, but copies it first, which is slow with a token for each emoji.
    model.tokenizer.init_kwargs.pop("added_tokens_decoder", None)

    # A sample of the memory's texts must be split as it was when their keys were made.
    segmenter = model._parts.encoder.segmenter
    sample = memory.rows.take(range(0, len(memory), 1 + len(memory) // _CHECKED_TEXTS))
    for example, fingerprint in zip(sample.examples, sample.fingerprints.tolist(), strict=True):
        if example.text and not example.text_pair:
            (tokens,) = segmenter.token_ids([example.as_read])
            # Any start of a text will do, since `max_length` may have been another when its key was made.
            of_starts = token_hashes(np.array(tokens, np.int64), np.arange(len(tokens)), 1).cumsum()
            if tokens and segmenter.layout.reserved.isdisjoint(tokens) and fingerprint not in of_starts:
                raise UsageError(fault)
