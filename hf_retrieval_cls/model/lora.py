"""`lora_config`. It stands apart from `adapters`, since a saved model must load without PEFT."""

from peft import LoraConfig

from .adapters import lora_settings
from .network import RetrievalPreTrainedModel


def lora_config(model: RetrievalPreTrainedModel, **options: object) -> LoraConfig:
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
    return LoraConfig(**lora_settings(model, options))
