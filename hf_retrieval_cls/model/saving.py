"""Writing a complete model: weights, memory, corpus, tokenizer, code and card."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor
from transformers import PreTrainedModel
from transformers.dynamic_module_utils import custom_object_save

from ..encoders.state import exact_checksum
from ..fusion.corpus_format import MANIFEST as CORPUS_MANIFEST
from ..memory.history import History
from ..memory.memory import Memory
from ..storage.manifest import CARD, MANIFEST, Manifest, file_checksum
from ..storage.memory_files import HISTORY_FILES, MEMORY_FILES, version_stamp, write_history, write_memory
from ..storage.writer import link_or_copy, publish, replacing
from ..support.errors import UsageError
from ..support.formats import FORMAT_VERSION, JsonObject
from .adapters import adapter_tensors, base_checksum, has_adapter, save_adapter
from .card import card_text, is_generated
from .configuration import RetrievalAugmentedConfig
from .memory_module import SLOTS, memory_from_slots, slot_key, slots_of
from .network import RetrievalPreTrainedModel
from .remote_code import CONFIG_MODULE, ENTRY_MODULE, shipped_files

_WRITTEN_ON_SAVE = ("format_version", "memory_size", "fusion_architecture", "file_checksums", "adapter_base")


@dataclass(frozen=True)
class Snapshot:
    """What one save or push writes. Edits that are made meanwhile are not part of it."""

    model: RetrievalPreTrainedModel
    memory: Memory
    stamp: str  # of the memory with its texts
    history: History
    tensors: dict[str, Tensor]  # for the weights file
    include_texts: bool
    options: Mapping[str, object] = field(default_factory=dict)  # for transformers' `save_pretrained`


def save(
    model: RetrievalPreTrainedModel,
    folder: Path,
    *,
    include_texts: bool,
    state_dict: Mapping[str, Tensor] | None,
    options: Mapping[str, object],
) -> None:
    place = folder.resolve()
    provenance = model.provenance
    if not include_texts:
        check_textless(model.config)
    if has_adapter(model) and place in {Path(name).resolve() for name in _base_of(model).values()}:
        raise UsageError(f"{folder} holds the base of this adapter, which needs it to load. Save to another folder.")
    with replacing(folder, provenance) as (staging, previous):
        snapshot = take_snapshot(model, include_texts, state_dict, options)
        config, manifest = write_model(snapshot, staging, on_disk=(folder, previous) if previous else None)
        files = dict(manifest.files)
        card = folder / CARD
        earlier = card.read_text(encoding="utf-8", errors="replace") if card.exists() else None
        if earlier is None or (previous and CARD in previous.files):
            files[CARD] = None
            if earlier is None or is_generated(earlier):
                (staging / CARD).write_bytes(card_text(model, snapshot.memory, str(folder), earlier).encode())
        if (folder / CORPUS_MANIFEST).exists():
            # A corpus that was built into this very folder stays the user's.
            files = {name: checksum for name, checksum in files.items() if not name.startswith("corpus-")}
        manifest = replace(manifest, files=files)
        manifest.write(staging)
        publish(folder, staging, manifest, previous, provenance)
        provenance.visit(place, manifest, manifest.versions[-1])
        model.config.update({name: getattr(config, name) for name in _WRITTEN_ON_SAVE})


def check_textless(config: RetrievalAugmentedConfig) -> None:
    if config.fusion == "concat" or (config.objective == "static" and not config.has_static_keys):
        reason = "fusion='concat'" if config.fusion == "concat" else f"static_metric={config.static_metric!r}"
        raise UsageError(f"A model with {reason} reads its texts to predict. Keep the texts, in a private repository.")


def take_snapshot(
    model: RetrievalPreTrainedModel,
    include_texts: bool,
    state_dict: Mapping[str, Tensor] | None,
    options: Mapping[str, object],
) -> Snapshot:
    memory, history = model.parts.store.snapshot()
    if has_adapter(model):
        tensors = adapter_tensors(model)
    elif state_dict is None:
        modules = [(name, module) for name, module in model.named_children() if name != "memory"]
        tensors = {
            key: value for name, module in modules for key, value in module.state_dict(prefix=f"{name}.").items()
        }
    else:
        tensors = {key: value for key, value in state_dict.items() if not key.startswith("memory.")}
        if slot_key("facts") in state_dict:
            given = memory_from_slots({name: state_dict[slot_key(name)] for name in SLOTS})
            memory, history = (memory, history) if version_stamp(given) == version_stamp(memory) else (given, ())
    version = version_stamp(memory)
    if not include_texts:
        memory = memory.without_texts()
        history = ()
        if hasattr(model, "corpus"):
            tensors |= {f"corpus.{key}": value for key, value in model.corpus.state_without_texts().items()}
    if has_adapter(model):
        # PEFT reads nothing but this file, so an adapter has its memory here too.
        tensors |= {slot_key(name): tensor for name, tensor in slots_of(memory).items()}
    return Snapshot(model, memory, version, history, tensors, include_texts, options)


def write_model(
    snapshot: Snapshot, staging: Path, *, on_disk: tuple[Path, Manifest] | None = None, repo_id: str | None = None
) -> tuple[RetrievalAugmentedConfig, Manifest]:
    """All but the card and the manifest. Weights that are `on_disk` already are not written again."""
    model = snapshot.model
    memory = snapshot.memory
    is_offloaded = any(tensor.is_meta for tensor in snapshot.tensors.values())
    weights = None if is_offloaded else exact_checksum(snapshot.tensors)
    checksums: dict[str, str] = {}
    if on_disk and not snapshot.options:
        checksums = _weights_in_place(weights, *on_disk, is_verified=on_disk[0].resolve() in model.provenance.places)
    if has_adapter(model):
        save_adapter(model, snapshot.tensors, staging, repo_id)
    elif not checksums:
        # The Trainer resumes from the raw file, so keys must keep the names that they have in the model.
        options = {**snapshot.options, "state_dict": dict(snapshot.tensors), "save_original_format": False}
        PreTrainedModel.save_pretrained(model, staging, **options)
    write_memory(staging, memory)
    if snapshot.history:
        write_history(staging, snapshot.history)
    verified = [*(path.name for path in staging.glob("*model*.safetensors")), *MEMORY_FILES]
    checksums |= {name: file_checksum(staging / name) for name in verified}

    config = _config_to_save(model, memory, checksums)
    _write_code(model, config, staging)
    config.save_pretrained(staging)
    model.tokenizer.save_pretrained(staging)
    if hasattr(model, "corpus"):
        for name, source in model.corpus.files(snapshot.include_texts).items():
            if not source.is_file():
                raise UsageError(f"The corpus file {source} is gone. Put it back, then save again.")
            link_or_copy(source, staging / name)
    if snapshot.history:
        checksums = checksums | {name: file_checksum(staging / name) for name in HISTORY_FILES}
    return config, Manifest(
        files={name: checksums.get(name) for name in sorted({*os.listdir(staging), *checksums, MANIFEST})},
        origin=model.provenance.origin,
        versions=model.provenance.versions_up_to(snapshot.stamp),
        weights=weights,
        # Training again would find a threshold for a precision again.
        edited=bool(memory.edits or snapshot.history or (memory.threshold and not memory.threshold.target_precision)),
    )


def _config_to_save(
    model: RetrievalPreTrainedModel, memory: Memory, checksums: dict[str, str]
) -> RetrievalAugmentedConfig:
    config = copy.deepcopy(model.config)
    config.format_version = FORMAT_VERSION
    config.architectures = [type(model).__name__]
    config.dtype = model.dtype
    config.id2label = {index: str(label) for index, label in enumerate(memory.labels)}
    config.label2id = {label: index for index, label in config.id2label.items()}
    config.memory_size = len(memory.own_examples)
    config.fusion_architecture = model.fusion.architecture() if hasattr(model, "fusion") else None
    config.file_checksums = checksums
    config.adapter_base = {**_base_of(model), "checksum": base_checksum(model.backbone)} if has_adapter(model) else None
    return config


def _base_of(model: RetrievalPreTrainedModel) -> JsonObject:
    return model.provenance.base or {"encoder": model.config.encoder_name}


def _weights_in_place(weights: str | None, folder: Path, previous: Manifest, is_verified: bool) -> dict[str, str]:
    """The folder's weights file with its checksum, if it is intact and holds these very tensors."""
    path = folder / "model.safetensors"
    expected = previous.files.get("model.safetensors")
    if weights is None or weights != previous.weights or expected is None or not path.is_file():
        return {}
    # A file that this model loaded or wrote, and that nothing has touched since the last save, is not read again.
    is_untouched = is_verified and path.stat().st_mtime_ns < (folder / MANIFEST).stat().st_mtime_ns
    return {path.name: expected} if is_untouched or file_checksum(path) == expected else {}


def _write_code(model: RetrievalPreTrainedModel, config: RetrievalAugmentedConfig, staging: Path) -> None:
    for name, source in shipped_files().items():
        (staging / name).write_bytes(source.encode())
    module = type(model).__module__
    if module.endswith((".model.modeling", f".{ENTRY_MODULE}")):
        module = ENTRY_MODULE
    else:
        custom_object_save(model, staging)  # a user's subclass
    reference = f"{module.rpartition('.')[2]}.{type(model).__name__}"
    config.auto_map = {
        "AutoConfig": f"{CONFIG_MODULE}.{type(config).__name__}",
        "AutoModel": reference,
        "AutoModelForSequenceClassification": reference,
    }
