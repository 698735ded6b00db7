"""The model's config: its flags, its encoder, and what was derived from the tokenizer."""

from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from .errors import UsageError
from .options import ModelOptions

FORMAT_VERSION = 1


def check_format(version: Any, what: str) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise UsageError(
            f"{what} has format version {version!r}, and this code reads up to {FORMAT_VERSION}. "
            "Upgrade hf_retrieval_cls."
        )


class RetrievalAugmentedConfig(PreTrainedConfig, ModelOptions):
    """Config of `EncoderForRetrievalAugmentedClassification`. `from_encoder` builds it; see docs/options.md."""

    model_type = "retrieval-augmented-encoder"
    sub_configs_defaults: ClassVar = {
        "encoder_config": SubConfigSpec(config_class=AutoConfig, model_type="roberta"),
        "query_encoder_config": SubConfigSpec(config_class=AutoConfig, model_type="roberta", optional=True),
    }

    format_version: int = FORMAT_VERSION
    encoder_name: str | None = None
    encoder_config: Any = None
    query_encoder_config: Any = None
    query_encoder_checksum: str | None = None

    # Derived from the tokenizer, so that `forward` can work on token ids alone.
    special_ids: Any = None
    template_ids: Any = None
    label_word_ids: Any = None
    blend_ids: Any = None
    tokenizer_checksum: str | None = None
    head_outputs: int = 0

    # Written on save. The first two are readable copies of what the weights hold.
    memory_size: int = 0
    fusion_architecture: dict[str, str] | None = None
    file_checksums: dict[str, str] | None = None
    adapter_base: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_format(self.format_version, "This model")
        super().__post_init__(**kwargs)
        self.check_options()

    @property
    def hidden_size(self) -> int:
        return int(self.encoder_config.hidden_size)

    def key_settings(self) -> dict[str, Any]:
        """What a memory's keys and a head's weights depend on. They are invalid under other values."""
        names = ["objective", "head", "fusion", "pooling", "template", "blend_pairs"]
        names += ["tokenizer_checksum", "query_encoder_checksum"]
        if self.fusion != "none":
            names += ["fusion_k", "fusion_scale", "fusion_layers", "fusion_projections", "fusion_candidates"]
        return {name: getattr(self, name) for name in names}


class RobertaRetrievalAugmentedConfig(RetrievalAugmentedConfig):
    """Config of `RobertaForRetrievalAugmentedClassification`."""

    model_type = "retrieval-augmented-roberta"
