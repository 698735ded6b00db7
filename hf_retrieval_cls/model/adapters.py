"""LoRA through PEFT: the right config, and adapters that carry their own memory."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..encoders.families import known_family, layers_of
from ..encoders.state import weights_checksum
from ..support.errors import UsageError, quote_values, require

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_OWN_MODULES = ("memory", "retriever", "label_head", "projection", "fusion", "corpus")
# For an adapter on the Hub, the Auto classes open whatever its config names as the base, before our code has a say.
# A folder does not know where it will be uploaded, so it names this, which their error then shows.
_NO_ADDRESS = "This adapter was uploaded as a folder. Open it with hf_retrieval_cls.load, or upload it with push_to_hub"


def lora_settings(model: PreTrainedModel, options: Mapping[str, Any]) -> dict[str, Any]:
    if family := known_family(model.config.encoder_config):
        targets = {family.projections[name] for name in ("query", "value")}
    else:
        modules = layers_of(model.backbone).named_modules()
        targets = {name.rpartition(".")[2] for name, module in modules if isinstance(module, nn.Linear)}
    names = "|".join(sorted(map(re.escape, targets)))
    # A pattern, because a list of names would also match inside the frozen query encoder.
    settings = {"r": 8, "lora_alpha": 16, "target_modules": rf"backbone\..*\.({names})", **options}
    return {**settings, "modules_to_save": [*_own_modules(model), *(options.get("modules_to_save") or [])]}


def has_adapter(model: PreTrainedModel) -> bool:
    return hasattr(model.memory, "modules_to_save")


def check_adapters(model: PreTrainedModel) -> None:
    for name, config in getattr(model, "peft_config", {}).items():
        if missing := [module for module in _own_modules(model) if module not in (config.modules_to_save or [])]:
            raise UsageError(
                f"The adapter {name!r} does not carry {quote_values(missing)}, so it would use the base model's, which do "
                "not match its weights. Build its config with `hf_retrieval_cls.lora_config(model)`."
            )
        if hasattr(model, "query_encoder") and any("lora_" in path for path, _ in model.query_encoder.named_modules()):
            raise UsageError(
                f"The adapter {name!r} changes the frozen query encoder, which would no longer match the corpus. "
                "Build its config with `hf_retrieval_cls.lora_config(model)`."
            )


def base_checksum(backbone: PreTrainedModel) -> str:
    named = [(name.replace(".base_layer", ""), weight) for name, weight in backbone.named_parameters()]
    return weights_checksum(weight for name, weight in sorted(named, key=lambda item: item[0]) if "lora_" not in name)


def adapter_tensors(model: PreTrainedModel) -> dict[str, Tensor]:
    """The active adapter's part of the state dict."""
    peft = require("peft", "peft", "An adapter")
    name = model.memory.active_adapters[0]
    return peft.get_peft_model_state_dict(model, adapter_name=name, save_embedding_layers=False)


def save_adapter(model: PreTrainedModel, tensors: Mapping[str, Tensor], folder: Path, repo_id: str | None) -> None:
    """In PEFT's format."""
    named = {f"base_model.model.{key}": tensor.contiguous() for key, tensor in tensors.items()}
    save_file(named, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
    config = copy.deepcopy(model.peft_config[model.memory.active_adapters[0]])
    # The bare encoder's name would give the Auto classes a model without our head or memory.
    config.base_model_name_or_path = repo_id or _NO_ADDRESS
    config.inference_mode = True
    config.save_pretrained(str(folder))


def attach_adapter(model: PreTrainedModel, folder: Path, name: str) -> None:
    require("peft", "peft", "An adapter").PeftModel.from_pretrained(model, str(folder), adapter_name=name)
    model.eval()


def _own_modules(model: PreTrainedModel) -> list[str]:
    return [
        name
        for name in _OWN_MODULES
        if hasattr(model, name) and (name != "projection" or model.projection.state_dict())
    ]
