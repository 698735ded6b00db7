"""What a torch model adds to a save or a push: its weights, corpus, tokenizer, code and card."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedModel
from transformers.dynamic_module_utils import custom_object_save, get_relative_import_files

from ..encoding.networks import exact_checksum, tokenizer_checksum
from ..inference.textless import without_texts
from ..memory.labels import label_maps
from ..storage.manifest import (
    ADAPTER_PREFIX,
    ADAPTER_WEIGHTS,
    CARD_IS_OLD,
    EARLIER_ENCODERS,
    MANIFEST,
    WEIGHTS,
    Manifest,
    card_mark,
    file_checksum,
)
from ..storage.memory_files import MEMORY_FILES, memory_from_slots, version_stamp
from ..storage.writer import Contents, link_or_copy, save_folder
from ..support import FORMAT_VERSION, IS_SHIPPED_COPY, JsonObject, UsageError
from .configuration import RetrievalAugmentedConfig
from .network import SLOTS, RetrievalPreTrainedModel, check_class_names, has_adapter, slot_key, slots_of
from .pipeline import SAVED_ENTRY, TASK

_Tensors = dict[str, Tensor]
_ENTRY_MODULE = "model_modeling"
# These describe the saved files, and the model's own config follows them after a save.
_WRITTEN_ON_SAVE = ("format_version", "memory_size", "fusion_architecture", "file_checksums", "adapter_base")


@dataclass(frozen=True)
class TorchContents(Contents):
    model: RetrievalPreTrainedModel
    config: RetrievalAugmentedConfig  # a copy, which becomes the one that is saved
    tensors: _Tensors  # for the weights file
    options: JsonObject  # for transformers' `save_pretrained`
    repo_id: str | None = None

    def write_encoder(self, staging: Path, manifest: Manifest, on_disk: tuple[Path, Manifest] | None) -> Manifest:
        model = self.model
        is_offloaded = any(tensor.is_meta for tensor in self.tensors.values())
        stored = {} if is_offloaded or not on_disk else _before_rounding(self.tensors, on_disk[0], has_adapter(model))
        tensors = self.tensors | stored
        self.config.dtype = next(iter(stored.values())).dtype if stored else model.dtype
        weights = None if is_offloaded else exact_checksum(tensors)
        checksums = self._reused_weights(weights, *on_disk, staging) if weights and on_disk and not self.options else {}
        self.config.adapter_base = None
        if has_adapter(model):
            from .adapters import base_checksum, save_adapter

            save_adapter(model, tensors, staging, self.repo_id)
            self.config.adapter_base = _base_of(model) | {"checksum": base_checksum(model.backbone)}
        elif not checksums:
            # The Trainer resumes from the raw file, so keys must keep the names that they have in the model.
            options = {**self.options, "state_dict": dict(tensors), "save_original_format": False}
            PreTrainedModel.save_pretrained(model, staging, **options)
        checksums = checksums or {path.name: file_checksum(path) for path in staging.glob("*model*.safetensors")}
        self._write_config_and_code(staging, checksums | {name: manifest.checksums[name] for name in MEMORY_FILES})
        model.tokenizer.save_pretrained(staging)
        if hasattr(model, "corpus"):
            for name, source in model.corpus.files(self.include_texts).items():
                if not source.is_file():
                    raise UsageError(f"The corpus file {source} is gone. Put it back, then save again.")
                link_or_copy(source, staging / name)
        return replace(manifest, files={**manifest.files, **checksums}, weights=weights)

    def _reused_weights(self, weights: str, folder: Path, previous: Manifest, staging: Path) -> dict[str, str]:
        """Find a file that holds these very tensors already, and return its name in the save with its checksum."""
        folder = folder.resolve()
        if _has_weights(folder, previous, weights, is_verified=folder in self.provenance.places):
            return {WEIGHTS: previous.checksums[WEIGHTS]}
        # `retrain` writes the file ahead, inside the folder, so that its lock is brief.
        for place, manifest in self.provenance.places.items():
            if not (isinstance(place, Path) and place.is_relative_to(folder / EARLIER_ENCODERS)):
                continue
            if _has_weights(place, manifest, weights, is_verified=True):
                link_or_copy(place / WEIGHTS, staging / WEIGHTS)
                return {WEIGHTS: manifest.checksums[WEIGHTS]}
        return {}

    def card(self, address: str, earlier: str | None) -> str | None:
        try:
            from .card import card_text, is_generated
        except UsageError:  # this is a saved model's own code, and the package is not installed
            head, end_of_mark, body = (earlier or "").partition("-->")
            is_unedited = (head + end_of_mark).endswith(card_mark(body))
            return f"{earlier}{CARD_IS_OLD}" if is_unedited and CARD_IS_OLD not in body else None
        return card_text(self.model, self.memory, address, earlier) if is_generated(earlier or "") else None

    def _write_config_and_code(self, staging: Path, checksums: dict[str, str]) -> None:
        model = self.model
        config = self.config
        config.format_version = FORMAT_VERSION
        config.architectures = [type(model).__name__]
        config.update(label_maps(self.memory.labels))
        config.memory_size = len(self.memory.own_examples)
        config.fusion_architecture = model.fusion.architecture() if hasattr(model, "fusion") else None
        config.file_checksums = checksums

        for name, source in _code_of(model).items():
            (staging / name).write_bytes(source.encode())
        module = type(model).__module__
        if module.endswith((".model.modeling", f".{_ENTRY_MODULE}")):
            module = _ENTRY_MODULE
        else:
            custom_object_save(model, staging)  # a user's subclass
        reference = f"{module.rpartition('.')[2]}.{type(model).__name__}"
        config.auto_map = {
            "AutoConfig": f"model_configuration.{type(config).__name__}",
            "AutoModel": reference,
            "AutoModelForSequenceClassification": reference,
        }
        config.custom_pipelines = {TASK: SAVED_ENTRY, **getattr(config, "custom_pipelines", {})}
        config.save_pretrained(staging)


def save_torch_model(model: RetrievalPreTrainedModel, folder: Path, include_texts: bool, options: JsonObject) -> None:
    check_textless(model.config, include_texts)
    if has_adapter(model) and folder.resolve() in {Path(name).resolve() for name in _base_of(model).values()}:
        raise UsageError(f"{folder} holds the base of this adapter, which needs it to load. Save to another folder.")
    state_dict = options.pop("state_dict", None)
    contents = save_folder(partial(contents_of, model, include_texts, options, state_dict), folder)
    model.config.update({name: getattr(contents.config, name) for name in _WRITTEN_ON_SAVE})


def contents_of(
    model: RetrievalPreTrainedModel, include_texts: bool, options: JsonObject, state_dict: _Tensors | None = None
) -> TorchContents:
    check_class_names(model)
    if tokenizer_checksum(model.tokenizer) != model.config.tokenizer_checksum:
        raise UsageError("The model's tokenizer has changed. If tokens were added, call resize_token_embeddings.")
    memory, history = model._parts.store.snapshot()
    tensors = {}
    if has_adapter(model):
        from .adapters import adapter_tensors

        tensors = adapter_tensors(model)
    elif state_dict is None:
        for name, module in model.named_children():
            if name != "memory":
                tensors |= module.state_dict(prefix=f"{name}.")
    else:
        tensors = {key: value for key, value in state_dict.items() if not key.startswith("memory.")}
        if slot_key("facts") in state_dict:
            given = memory_from_slots({name: state_dict[slot_key(name)].cpu().numpy() for name in SLOTS})
            if version_stamp(given) != version_stamp(memory):
                memory = given
                history = ()
    stamp = version_stamp(memory)
    if not include_texts:
        memory = without_texts(model._parts.readout, memory)
        history = ()
        if hasattr(model, "corpus"):
            tensors |= {f"corpus.{key}": value for key, value in model.corpus.state_without_texts().items()}
    if has_adapter(model):
        # PEFT reads nothing but this file, so an adapter has its memory here too.
        tensors |= {slot_key(name): tensor for name, tensor in slots_of(memory).items()}
    config = copy.deepcopy(model.config)
    return TorchContents(model.provenance, memory, history, stamp, include_texts, model, config, tensors, options)


def check_textless(config: RetrievalAugmentedConfig, include_texts: bool) -> None:
    reads_texts = config.fusion == "concat" or (config.objective == "static" and not config.has_static_keys)
    if reads_texts and not include_texts:
        reason = "fusion='concat'" if config.fusion == "concat" else f"static_metric={config.static_metric!r}"
        raise UsageError(f"A model with {reason} reads its texts to predict. Keep the texts, in a private repository.")


def _before_rounding(tensors: _Tensors, folder: Path, is_adapter: bool) -> _Tensors:
    """Return the folder's own weights for those in 16 bits, if rounding is all that has happened to them.

    So a model that was loaded in bfloat16 for speed can save its edits, and the folder keeps its precision.
    """
    rounded = {key: tensor for key, tensor in tensors.items() if tensor.is_floating_point() and tensor.itemsize < 4}
    path = folder / (ADAPTER_WEIGHTS if is_adapter else WEIGHTS)
    if not (rounded and path.is_file()):
        return {}
    try:
        saved = {key.removeprefix(ADAPTER_PREFIX): tensor for key, tensor in load_file(path).items()}
    except SafetensorError:  # this save mends it
        return {}
    # Of tied weights, the file has one.
    by_address = {tensor.data_ptr(): saved[key] for key, tensor in rounded.items() if key in saved}
    found = {key: by_address.get(tensor.data_ptr(), torch.empty(0)) for key, tensor in rounded.items()}
    return found if all(torch.equal(found[key].to(tensor), tensor) for key, tensor in rounded.items()) else {}


def _has_weights(folder: Path, manifest: Manifest, weights: str, *, is_verified: bool) -> bool:
    """Say whether the folder's weights file is intact, and holds the tensors with this checksum."""
    path = folder / WEIGHTS
    if weights != manifest.weights or WEIGHTS not in manifest.checksums or not path.is_file():
        return False
    # A file that this model loaded or wrote, and that nothing has touched since the last save, is not read again.
    is_untouched = is_verified and path.stat().st_mtime_ns < (folder / MANIFEST).stat().st_mtime_ns
    return is_untouched or file_checksum(path) == manifest.checksums[WEIGHTS]


def _base_of(model: RetrievalPreTrainedModel) -> JsonObject:
    return model.provenance.base or {"encoder": model.config.encoder_name}


def _code_of(model: RetrievalPreTrainedModel) -> dict[str, str]:
    if IS_SHIPPED_COPY:
        entry = Path(__file__).with_name(f"{_ENTRY_MODULE}.py")
        own = {path.name: path for path in map(Path, [entry, *get_relative_import_files(entry)])}
        # It ships again as it is, unless the model has gained a part from the installed package.
        lacks_mixture = model._parts.readout.needs_weights and "papers_mixture.py" not in own
        if not lacks_mixture and not (has_adapter(model) and "model_adapters.py" not in own):
            return {name: path.read_text(encoding="utf-8") for name, path in own.items()}
    from .remote_code import needed_code

    return needed_code(model)
