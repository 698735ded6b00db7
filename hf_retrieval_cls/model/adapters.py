"""LoRA through PEFT: the right config, and adapters that carry their own memory."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..encoding.networks import known_family, layers_of
from ..encoding.pretrained import load_encoder, weights_checksum
from ..storage.manifest import ADAPTER_CONFIG, ADAPTER_PREFIX, ADAPTER_WEIGHTS
from ..storage.reader import Source
from ..support import UsageError, quote_values, require
from .configuration import RetrievalAugmentedConfig

if TYPE_CHECKING:
    from peft import LoraConfig

# The modules of which an adapter needs its own copy.
_OWN_MODULES = ("memory", "retriever", "label_head", "projection", "fusion", "corpus")
# For an adapter on the Hub, the Auto classes open whatever its config names as the base, before our code has a say.
# A folder does not know where it will be uploaded, so it names this, which their error then shows.
_NO_ADDRESS = "This adapter was uploaded as a folder. Open it with hf_retrieval_cls.load, or upload it with push_to_hub"


def lora_config(model: PreTrainedModel, **options: Any) -> "LoraConfig":
    """The config for `peft.get_peft_model`.

    It puts LoRA on the encoder's query and value projections, and gives the adapter its own copy of the head, the
    retriever, the fusion, the memory and the corpus.

    Args:
        model: The model that the adapter is for.
        **options: Those of `LoraConfig`. The defaults are `r=8` and `lora_alpha=16`.

    Returns:
        The config.

    Example:
        >>> from peft import get_peft_model
        >>> adapted = get_peft_model(model, lora_config(model, r=4))
    """
    if family := known_family(model.config.encoder_config):
        targets = {family.projections[name] for name in ("query", "value")}
    else:
        modules = layers_of(model.backbone).named_modules()
        targets = {name.rpartition(".")[2] for name, module in modules if isinstance(module, nn.Linear)}
    names = "|".join(sorted(map(re.escape, targets)))
    # A pattern, because a list of names would also match inside the frozen query encoder.
    settings = {"r": 8, "lora_alpha": 16, "target_modules": rf"backbone\..*\.({names})", **options}
    settings["modules_to_save"] = [*_own_modules(model), *(options.get("modules_to_save") or [])]
    return require("peft", "peft", "An adapter").LoraConfig(**settings)


def load_adapter(
    model_class: type[PreTrainedModel], config: RetrievalAugmentedConfig, source: Source, name: str
) -> PreTrainedModel:
    """Put an adapter of ours on its base, and check that the weights of that are still the same."""
    base = config.adapter_base or {}
    if "model" in base:
        loaded = model_class.from_pretrained(base["model"], revision=base.get("revision"), **source.access)
        backbone = loaded.backbone
        query_encoder = getattr(loaded, "query_encoder", None)
    else:
        hub = {**source.access, "revision": config.encoder_revision}
        backbone = load_encoder(base["encoder"], hub, word_head=config.head == "prompt", decoder=config.has_decoder)
        query_encoder = None
        if config.has_query_encoder:
            from ..papers.corpus import QueryEncoder

            hub["revision"] = config.query_encoder_revision
            query_encoder = QueryEncoder.from_name(str(config.query_encoder), config.query_layers, hub)
    model = model_class(config, backbone=backbone, query_encoder=query_encoder)
    attach_adapter(model, source, name)  # first, since some adapters change the base, as they had when saved
    changed_query = query_encoder is not None and query_encoder.checksum() != config.query_encoder_checksum
    if changed_query or base_checksum(backbone) != base["checksum"]:
        raise UsageError(
            f"The adapter {source.name} was trained on other weights than {base.get('model') or base['encoder']!r} "
            "has now. Restore that base, or point `adapter_base` in config.json at a copy of it."
        )
    model.provenance.base = {key: value for key, value in base.items() if key != "checksum"}
    return model


def base_checksum(backbone: PreTrainedModel) -> str:
    named = [(name.replace(".base_layer", ""), weight) for name, weight in backbone.named_parameters()]
    return weights_checksum(weight for name, weight in sorted(named, key=lambda item: item[0]) if "lora_" not in name)


def adapter_tensors(model: PreTrainedModel) -> dict[str, Tensor]:
    """Return the active adapter's part of the state dict."""
    peft = require("peft", "peft", "An adapter")
    name = model.memory.active_adapters[0]
    return peft.get_peft_model_state_dict(model, adapter_name=name, save_embedding_layers=False)


def save_adapter(model: PreTrainedModel, tensors: Mapping[str, Tensor], folder: Path, repo_id: str | None) -> None:
    """Write the adapter in PEFT's format."""
    # Copies, since safetensors refuses tied weights, such as the word head's two biases.
    named = {ADAPTER_PREFIX + key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    save_file(named, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
    config = copy.deepcopy(model.peft_config[model.memory.active_adapters[0]])
    # The bare encoder's name would give the Auto classes a model without our head or memory.
    config.base_model_name_or_path = repo_id or _NO_ADDRESS
    config.inference_mode = True
    config.save_pretrained(str(folder))


def check_adapters(model: PreTrainedModel) -> None:
    """Give a new adapter its own memory and heads where its config leaves them out. Refuse a saved one without."""
    for name, config in model.peft_config.items():
        missing = [module for module in _own_modules(model) if module not in (config.modules_to_save or [])]
        if missing and not config.inference_mode:
            config.modules_to_save = [*(config.modules_to_save or []), *missing]
            only_those = copy.copy(config)
            only_those.modules_to_save = missing
            require("peft.utils", "peft", "An adapter").set_additional_trainable_modules(model, only_those, {}, name)
        elif missing:
            raise UsageError(
                f"The adapter {name!r} does not carry {quote_values(missing)}, so it would use the base model's, which "
                "do not match its weights. Train it again."
            )
        if hasattr(model, "query_encoder") and any("lora_" in path for path, _ in model.query_encoder.named_modules()):
            raise UsageError(
                f"The adapter {name!r} changes the frozen query encoder, which would no longer match the corpus. "
                "Build its config with `hf_retrieval_cls.lora_config(model)`."
            )


def _own_modules(model: PreTrainedModel) -> list[str]:
    names = [name for name in _OWN_MODULES if hasattr(model, name)]
    return [name for name in names if name != "projection" or model.projection.state_dict()]


def attach_adapter(model: PreTrainedModel, source: Source, name: str) -> None:
    source.file(ADAPTER_CONFIG)
    folder = source.file(ADAPTER_WEIGHTS).parent
    require("peft", "peft", "An adapter").PeftModel.from_pretrained(model, str(folder), adapter_name=name)
    model.eval()
