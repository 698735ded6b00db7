"""The model's config: its flags, its encoder, and what was derived from the tokenizer."""

# ruff: noqa: E402
from ..support import IS_SHIPPED_COPY, require_transformers

# The Auto classes import this file first, so an old transformers gets a clear message and not a failed import.
require_transformers()

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from ..encoding.tokens import Layout
from ..options import ModelOptions
from ..storage.reader import ACCESS_OPTIONS, Source
from ..support import FORMAT_VERSION, JsonObject, UsageError, check_format, field_names, reject_unknown
from .pipeline import SAVED_ENTRY, TASK, offer_pipeline

# `pipeline` reads a model's config before it looks for its class.
offer_pipeline()

# How the mixture weighs and reads its neighbors. A memory that does not list one of these was built without it.
MIXTURE_SETTINGS = ("scales_dot", "neighbor_share")
OUTPUT_OPTIONS = ("output_hidden_states", "output_attentions", "return_dict")
_CLASS_OPTIONS = ("num_labels", "id2label", "label2id", "problem_type")
# No code is taken from the checkpoint and no head, so these are met as they are.
_MET_ANYWAY = ("trust_remote_code", "ignore_mismatched_sizes", "low_cpu_mem_usage")


class RetrievalAugmentedConfig(PreTrainedConfig, ModelOptions):
    """The config of `EncoderForRetrievalAugmentedClassification`. `from_encoder` builds it.

    Args:
        **options: The model's flags, which the tables of docs/api.md list.

    Example:
        >>> model.config.objective
        'r-l'
    """

    model_type = "retrieval-augmented-encoder"
    sub_configs_defaults: ClassVar = {
        "encoder_config": SubConfigSpec(config_class=AutoConfig, model_type="roberta"),
        "query_encoder_config": SubConfigSpec(config_class=AutoConfig, model_type="roberta", optional=True),
    }

    format_version: int = FORMAT_VERSION
    encoder_name: str | None = None
    encoder_revision: str | None = None
    encoder_config: Any = None
    query_encoder_config: Any = None
    query_encoder_revision: str | None = None
    query_encoder_checksum: str | None = None

    # Derived from the tokenizer, so that `forward` can work on token ids alone.
    special_ids: Any = None
    template_ids: Any = None
    label_word_ids: Any = None
    blend_ids: Any = None
    line_break_ids: Any = None
    tokenizer_checksum: str | None = None
    vocabulary_checksum: str | None = None
    head_outputs: int = 0
    joins_fragments: bool = False  # older models keep their chunks, and so their scores
    skips_references: bool = False  # older models have the references in their keys
    scales_dot: bool = False  # older models were trained on the raw dot product
    neighbor_share: float = 0.0  # of the vector that the head reads

    # From a sentence-transformers checkpoint: its poolings, side by side, and its Dense and Normalize modules.
    poolings: list[str] | None = None
    projection_steps: Any = None
    unpooled_tokens: int = 0

    # Written on save. The first three repeat what the other files hold.
    memory_size: int = 0
    fusion_architecture: dict[str, str] | None = None
    file_checksums: dict[str, str] | None = None
    adapter_base: JsonObject | None = None

    def __post_init__(self, **kwargs: object) -> None:
        check_format(self.format_version, "This model")
        super().__post_init__(**kwargs)
        # The installed code serves the pipeline as it does the Auto classes, without `trust_remote_code`.
        if not IS_SHIPPED_COPY and getattr(self, "custom_pipelines", {}).get(TASK) == SAVED_ENTRY:
            del self.custom_pipelines[TASK]
        self.check_options()

    @property
    def hidden_size(self) -> int:
        widths = [step["out_features"] for step in self.projection_steps or [] if "out_features" in step]
        return int(widths[-1] if widths else self.encoder_config.hidden_size * len(self.poolings or [self.pooling]))

    @property
    def vocab_size(self) -> int:
        return int(self.encoder_config.vocab_size)

    @property
    def layout(self) -> Layout:
        layout = Layout(
            special=self.special_ids,
            pieces=self.template_ids,
            blend=self.blend_ids,
            max_length=self.max_length,
            pools_mask=self.pooling == "mask",
            unpooled=self.unpooled_tokens,
            line_breaks=(self.line_break_ids or []) if self.long_texts in ("chunk", "opening") else None,
            joins_fragments=self.joins_fragments,
            cleans_mail=bool(self.clean_mail),
            skips_references=self.skips_references,
        )
        return replace(layout, opening=layout.text_budget // 2) if self.long_texts == "opening" else layout

    @property
    def key_widths(self) -> dict[str, int]:
        static = self.query_encoder_config.hidden_size if self.has_static_keys else 0
        return {"keys": self.hidden_size, "static_keys": static}

    @property
    def has_common_direction(self) -> bool:
        """Mask, answer and first-token vectors share one large direction, which would put every cosine near 1."""
        return self.head != "prototype" or self.pooling == "mask" or self.question is not None

    @property
    def has_decoder(self) -> bool:
        """Whether the backbone is an encoder with a decoder, whose first state is the answer to the question."""
        return self.question is not None and self.encoder_config.is_encoder_decoder

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike[str], **options: Any) -> Any:
        """Load a saved classifier's config, or start one from an encoder's, to give to the model's `from_pretrained`.

        Args:
            pretrained_model_name_or_path: A folder or a Hub name.
            **options: Those of transformers' method, such as `num_labels`, and the model's flags.

        Returns:
            The config.

        Example:
            >>> RetrievalAugmentedConfig.from_pretrained(encoder, num_labels=3, objective="em-l").num_labels
            3
        """
        is_file = Path(pretrained_model_name_or_path).is_file()
        if is_file or not Source(pretrained_model_name_or_path, options).is_plain_checkpoint():
            return super().from_pretrained(pretrained_model_name_or_path, **options)
        return new_config(cls, str(pretrained_model_name_or_path), options)

    @classmethod
    def register_for_auto_class(cls, auto_class: str | type = "AutoConfig") -> None:
        """Do nothing, since every save of a model ships the config's code."""

    def key_settings(self) -> JsonObject:
        """Return what a memory's keys and a head's weights depend on. They are invalid under other values."""
        names = ["objective", "head", "fusion", "pooling", "template", "blend_pairs"]
        names += ["tokenizer_checksum", "query_encoder_checksum", "template_ids", "special_ids"]
        optional = ("multi_label", "poolings", "projection_steps", "question", *MIXTURE_SETTINGS)
        names += [name for name in optional if getattr(self, name)]
        if self.fusion != "none":
            names += ["fusion_k", "fusion_scale", "fusion_layers", "fusion_projections", "fusion_candidates"]
        return {name: getattr(self, name) for name in names}


class RobertaRetrievalAugmentedConfig(RetrievalAugmentedConfig):
    """The config of `RobertaForRetrievalAugmentedClassification`. It takes the arguments of its base class.

    Example:
        >>> RobertaRetrievalAugmentedConfig(objective="em-l").model_type
        'retrieval-augmented-roberta'
    """

    model_type = "retrieval-augmented-roberta"


def new_config(config_class: type[PreTrainedConfig], name: str, given: JsonObject) -> PreTrainedConfig:
    """Start from a checkpoint. The keywords are our flags, the classes, and the encoder's own, such as its dropout."""
    from ..encoding.pretrained import load_encoder_config

    options = {key: value for key, value in given.items() if key not in _MET_ANYWAY and value is not None}
    hub = popped(options, *ACCESS_OPTIONS, "revision")
    flags = popped(options, *field_names(ModelOptions), *OUTPUT_OPTIONS)
    start = options.pop("config", None) or load_encoder_config(name, hub, decoder="question" in flags)
    if isinstance(start, ModelOptions):
        flags = {key: getattr(start, key) for key in (*field_names(ModelOptions), *OUTPUT_OPTIONS)} | flags
    classes = _classes(start, popped(options, *_CLASS_OPTIONS))
    flags["multi_label"] = flags.get("multi_label") or classes["problem_type"] == "multi_label_classification"

    encoder_config = getattr(start, "encoder_config", start)
    if "classifier_dropout" in options:
        raise UsageError("classifier_dropout has no use, since no head of this model has dropout. Leave it out.")
    reject_unknown(options, [*encoder_config.to_dict(), *field_names(ModelOptions), *_CLASS_OPTIONS])
    encoder_config = type(encoder_config).from_dict(encoder_config.to_dict() | options)
    return config_class(encoder_name=name, encoder_config=encoder_config, **flags, **classes)


def _classes(start: PreTrainedConfig, given: JsonObject) -> JsonObject:
    problem_type = given.get("problem_type", start.problem_type)
    names = given.get("id2label") or {number: label for label, number in given.get("label2id", {}).items()}
    count = given.get("num_labels", len(names) or start.num_labels)
    if problem_type == "regression" or count < 2:
        raise UsageError("This model classifies, and does no regression. Give num_labels=2 or more.")
    if not names:
        names = start.id2label if count == start.num_labels else {number: f"LABEL_{number}" for number in range(count)}
    id2label = {int(number): str(label) for number, label in sorted(names.items(), key=lambda item: int(item[0]))}
    label2id = {label: number for number, label in id2label.items()}
    given_numbers = {str(label): int(number) for label, number in given.get("label2id", label2id).items()}
    if list(id2label) != list(range(count)) or given_numbers != label2id:
        raise UsageError(f"id2label, label2id and num_labels must name the same {count} classes, numbered from 0.")
    return {"id2label": id2label, "label2id": label2id, "problem_type": problem_type}


def popped(options: JsonObject, *names: str) -> JsonObject:
    return {name: options.pop(name) for name in names if name in options}
