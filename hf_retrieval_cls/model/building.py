"""From an encoder's name and a few flags to a complete config and pretrained parts."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..core.errors import UsageError
from ..core.labels import Label, check_classes, class_indices
from ..core.model_options import CANDIDATES, ModelOptions
from ..core.options import field_names, reject_unknown
from ..core.template import (
    PAIR_TEMPLATE,
    SINGLE_TEMPLATE,
    compile_blend,
    compile_label_words,
    compile_template,
    has_field,
    spaces_a_text,
)
from ..encoders.checksums import tokenizer_checksum, vocabulary_checksum
from ..encoders.families import position_limit
from ..encoders.pretrained import (
    load_encoder,
    load_encoder_config,
    load_tokenizer,
    pinned_revision,
    sentence_pooling,
    special_ids,
)
from ..encoders.sequences import Layout
from ..fusion.query_encoder import QueryEncoder
from .configuration import RetrievalAugmentedConfig, RobertaRetrievalAugmentedConfig

_LEAST_TEXT_TOKENS = 4


def checked_options(given: dict[str, Any], classes: list[Label]) -> ModelOptions:
    """Everything that can be checked without a download."""
    reject_unknown(given, field_names(ModelOptions))
    options = ModelOptions(**given)
    options.check_options()
    check_classes(classes, "labels")
    if options.label_words:
        class_indices(list(options.label_words), classes, "label_words")
        options.label_words = {str(label): str(word) for label, word in options.label_words.items()}
    return options


def encoder_parts(
    name: str, classes: list[Label], pairs: bool, given: dict[str, Any]
) -> tuple[RetrievalAugmentedConfig, PreTrainedTokenizerBase, PreTrainedModel, QueryEncoder | None]:
    """The config, the tokenizer, the backbone and the query encoder."""
    options = checked_options(given, classes)
    hub = {"revision": pinned_revision(name)}
    encoder_config = load_encoder_config(name, hub)
    _choose_head(options, name, encoder_config, pairs)
    _choose_fusion(options, encoder_config)
    options.max_length = min(options.max_length, position_limit(encoder_config))
    options.check_options()

    plain = load_tokenizer(name, hub)
    tokenizer = load_tokenizer(name, hub, add_prefix_space=True) if spaces_a_text(options.template) else plain
    label_word_ids = compile_label_words(classes, options.label_words, plain) if options.head == "prompt" else None
    backbone = load_encoder(name, hub, word_head=options.head == "prompt")
    query_encoder, query_facts = None, {}
    if options.has_query_encoder:
        options.query_encoder = str(options.query_encoder or name)
        query_revision = pinned_revision(options.query_encoder)
        query_encoder = QueryEncoder.from_name(
            options.query_encoder, options.query_layers, {"revision": query_revision}
        )
        options.query_layers = query_encoder.network.config.num_hidden_layers
        query_facts = {
            "query_encoder_config": deepcopy(query_encoder.network.config),
            "query_encoder_revision": query_revision,
            "query_encoder_checksum": query_encoder.checksum(),
        }
    is_roberta = encoder_config.model_type == "roberta"
    config_class: type[PreTrainedConfig] = RobertaRetrievalAugmentedConfig if is_roberta else RetrievalAugmentedConfig
    config = config_class(
        **asdict(options),
        **query_facts,
        id2label={index: str(label) for index, label in enumerate(classes)},
        label2id={str(label): index for index, label in enumerate(classes)},
        **{name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")},
        encoder_name=name,
        encoder_revision=hub["revision"],
        encoder_config=deepcopy(backbone.config),  # the outer config resets attention settings in what it is given
        special_ids=special_ids(tokenizer),
        template_ids=compile_template(options.template, plain),
        label_word_ids=label_word_ids,
        blend_ids=compile_blend(plain) if options.blend_pairs else None,
        tokenizer_checksum=tokenizer_checksum(tokenizer),
        vocabulary_checksum=vocabulary_checksum(tokenizer),
        head_outputs=0 if options.head == "prototype" else len(classes),
    )
    if Layout(config).pair_budget < _LEAST_TEXT_TOKENS:
        raise UsageError(f"max_length={config.max_length} leaves no room for text. Raise it, or shorten the template.")
    return config, tokenizer, backbone, query_encoder


def _choose_head(options: ModelOptions, name: str, encoder_config: PreTrainedConfig, pairs: bool) -> None:
    pooling = sentence_pooling(name)
    if options.head is None:
        predicts_words = any("MaskedLM" in architecture for architecture in encoder_config.architectures or [])
        asked = bool(options.label_words) or has_field(options.template, "mask")
        options.head = "prompt" if asked or (predicts_words and pooling is None) else "prototype"
    if options.pooling is None:
        options.pooling = {"prompt": "mask", "cls": "first", "prototype": pooling or "mean"}[options.head]
    if options.pooling == "mask" and options.template is None:
        options.template = PAIR_TEMPLATE if pairs else SINGLE_TEMPLATE
    if options.class_mean_weight is None:
        # Centred cosines spread from -1 to 1, twice as far as those of a sentence encoder.
        options.class_mean_weight = 10.0 if options.head == "prototype" else 5.0


def _choose_fusion(options: ModelOptions, encoder_config: PreTrainedConfig) -> None:
    if options.fusion == "none":
        return
    options.fusion_k = options.fusion_k or (8 if options.fusion == "concat" else 64)
    if options.fusion == "concat":
        options.concat_max_length = min(options.concat_max_length, position_limit(encoder_config))
        options.max_length = min(options.max_length, options.concat_max_length)
        return
    layers = encoder_config.num_hidden_layers
    options.fusion_layers = sorted(options.fusion_layers or range(layers))
    options.fusion_projections = list(options.fusion_projections or ("key", "value"))
    if options.fusion == "search":
        options.fusion_candidates = list(options.fusion_candidates or CANDIDATES)
    if options.fusion_layers[-1] >= layers:
        raise UsageError(f"fusion_layers={options.fusion_layers} is past the last layer. Use 0 to {layers - 1}.")
