"""LoRA through PEFT: the right config, and adapters that carry their own memory."""

import copy
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from .checksums import weights_checksum
from .errors import UsageError, listed, require
from .families import family_of

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_OWN_MODULES = ("memory", "retriever", "label_head", "fusion", "corpus")


def lora_config(model: Any, **options: Any) -> Any:
    """A `LoraConfig` for `get_peft_model`: LoRA on the encoder's query and value projections, and the adapter's own
    copy of head, retriever, fusion, memory and corpus. `options` go to `LoraConfig`."""
    family = family_of(model.config.encoder_config)
    names = "|".join(sorted({family.projections[name].replace(".", r"\.") for name in ("query", "value")}))
    # A pattern, because a list of names would also match inside the frozen query encoder.
    settings = {"r": 8, "lora_alpha": 16, "target_modules": rf"backbone\..*\.({names})", **options}
    settings["modules_to_save"] = [*_own_modules(model), *(options.get("modules_to_save") or [])]
    return require("peft", "peft", "LoRA").LoraConfig(**settings)


def has_adapter(model: Any) -> bool:
    return hasattr(model.memory, "modules_to_save")


def check_adapters(model: Any) -> None:
    for name, config in getattr(model, "peft_config", {}).items():
        if missing := [module for module in _own_modules(model) if module not in (config.modules_to_save or [])]:
            raise UsageError(
                f"The adapter {name!r} does not carry {listed(missing)}, so it would use the base model's, which do "
                "not match its weights. Build its config with `hf_retrieval_cls.lora_config(model)`."
            )
        if hasattr(model, "query_encoder") and any("lora_" in path for path, _ in model.query_encoder.named_modules()):
            raise UsageError(
                f"The adapter {name!r} changes the frozen query encoder, which would no longer match the corpus. "
                "Build its config with `hf_retrieval_cls.lora_config(model)`."
            )


def base_checksum(model: Any) -> str:
    named = [(name.replace(".base_layer", ""), weight) for name, weight in model.backbone.named_parameters()]
    return weights_checksum(weight for name, weight in sorted(named, key=lambda item: item[0]) if "lora_" not in name)


def save_adapter(model: Any, folder: Path, address: str) -> None:
    """The active adapter in PEFT's format. `address` is where the folder will be found."""
    name = model.memory.active_adapters[0]
    weights = require("peft", "peft", "An adapter").get_peft_model_state_dict(
        model, adapter_name=name, save_embedding_layers=False
    )
    tensors = {f"base_model.model.{key}": tensor.contiguous() for key, tensor in weights.items()}
    save_file(tensors, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
    config = copy.deepcopy(model.peft_config[name])
    # The Auto classes follow this name. The bare encoder's would give them a model without our head or memory.
    config.base_model_name_or_path = address
    config.inference_mode = True
    config.save_pretrained(str(folder))


def attach_adapter(model: Any, source: str, name: str, hub_options: dict[str, Any]) -> None:
    peft = require("peft", "peft", "An adapter")
    options = {key: value for key, value in hub_options.items() if value}
    peft.PeftModel.from_pretrained(model, source, adapter_name=name, **options)
    model.eval()


def _own_modules(model: Any) -> list[str]:
    return [name for name in _OWN_MODULES if hasattr(model, name)]
