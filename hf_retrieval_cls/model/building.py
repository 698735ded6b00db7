"""Building a model from an encoder's name and a few flags."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..encoding.networks import family_of, known_family, position_limit, tokenizer_checksum, vocabulary_checksum
from ..encoding.pretrained import (
    HubOptions,
    SentenceFolder,
    cached_revision,
    load_encoder,
    load_encoder_config,
    pinned,
    read_sentence_folder,
)
from ..encoding.tokenizing import (
    compile_blend,
    compile_label_words,
    compile_question,
    compile_template,
    line_break_ids,
    load_tokenizer,
    mark_emoji,
    mark_line_breaks,
    plain_ids,
    reserved_ids,
    spaces_a_text,
    special_ids,
)
from ..encoding.tokens import PAIR_TEMPLATE, SINGLE_TEMPLATE, has_mask
from ..inference.readouts import READOUTS
from ..memory.labels import Label, check_classes, class_indices, distinct_labels, label_maps, required_label
from ..memory.rows import VIEWS
from ..options import CANDIDATES, ModelOptions
from ..papers.corpus import QueryEncoder
from ..storage.reader import ACCESS_OPTIONS
from ..support import JsonObject, UsageError, field_names, quote_value, quote_values, reject_unknown
from .configuration import OUTPUT_OPTIONS, RetrievalAugmentedConfig, RobertaRetrievalAugmentedConfig, new_config, popped
from .loading import TorchModel, place
from .network import MemoryModule

_LEAST_TEXT_TOKENS = 4
_WRITERS = ("ForConditionalGeneration", "ForCausalLM", "GPT2LMHeadModel")
ClassFor = Callable[[str], type[TorchModel]]  # picks a model's class by its config's model type
UNASKED_FLAGS = ("template", "pooling", "prefix", "label_words")


def checked_options(given: JsonObject, classes: list[Label]) -> ModelOptions:
    """Check everything that can be checked without a download."""
    reject_unknown(given, field_names(ModelOptions))
    options = ModelOptions(**given)
    options.check_options()
    check_classes(classes, "labels")
    if options.label_words:
        class_indices(list(options.label_words), classes, "label_words")
        options.label_words = {str(label): str(word) for label, word in options.label_words.items()}
    return options


def build_model(
    class_for: ClassFor[TorchModel],
    name: str,
    labels: Sequence[Label],
    pairs: bool,
    given: JsonObject,
    access: HubOptions,
    encoder_config: PreTrainedConfig | None = None,
) -> TorchModel:
    """Build an untrained model with an empty memory, on the encoder's own config unless another is given."""
    classes = distinct_labels([required_label(label, f"labels[{index}]") for index, label in enumerate(labels)])
    options = checked_options(given, classes)
    hub = pinned(name, access)
    is_asked = options.question is not None
    encoder_config = encoder_config or load_encoder_config(name, hub, decoder=is_asked)
    if is_asked:
        _check_asking(options, name, encoder_config)
        options.pooling = "mean" if encoder_config.is_encoder_decoder else "last"
    folder = _choose_head(options, name, hub, encoder_config, pairs)
    _choose_fusion(options, encoder_config)
    if folder and folder.max_length and "max_length" not in given:
        options.max_length = min(options.max_length, folder.max_length)
    options.clean_mail = options.clean_mail is not False
    options.long_texts = options.long_texts or "chunk"
    if options.long_texts == "opening" and "words" not in possible_views(options):
        raise UsageError(
            "long_texts='opening' leaves the rest of a text to the words view, which takes readout='kernel' and "
            "'words' among any `views`. Use 'truncate' or 'chunk'."
        )
    options.check_options()
    tokenizer, tokenizer_facts = _tokenizer(name, hub, options, classes, folder, pairs)
    if is_asked:  # the question takes no room from the text
        options.max_length += sum(len(piece) for piece in tokenizer_facts["template_ids"] if isinstance(piece, list))
    limits = position_limit(encoder_config), tokenizer.model_max_length if folder else options.max_length
    options.max_length = min(options.max_length, *limits)
    has_decoder = is_asked and encoder_config.is_encoder_decoder
    backbone = load_encoder(name, hub, word_head=options.head == "prompt", decoder=has_decoder, config=encoder_config)
    query_encoder = None
    query_facts = {}
    if options.has_query_encoder:
        options.query_encoder = str(options.query_encoder or name)
        is_same = options.query_encoder == name
        query_hub = hub if is_same else pinned(options.query_encoder, {**access, "revision": None})
        query_encoder = QueryEncoder.from_name(options.query_encoder, options.query_layers, query_hub)
        options.query_layers = query_encoder.network.config.num_hidden_layers
        query_facts = {
            "query_encoder_config": deepcopy(query_encoder.network.config),
            "query_encoder_revision": query_hub["revision"],
            "query_encoder_checksum": query_encoder.checksum(),
        }

    is_roberta = encoder_config.model_type == "roberta"
    config_class: type[PreTrainedConfig] = RobertaRetrievalAugmentedConfig if is_roberta else RetrievalAugmentedConfig
    config = config_class(
        **asdict(options),
        **query_facts,
        **tokenizer_facts,
        **label_maps(classes),
        problem_type=options.space.problem_type,
        encoder_name=name,
        encoder_revision=hub["revision"],
        encoder_config=deepcopy(backbone.config),  # the outer config resets attention settings in what it is given
        head_outputs=0 if options.head == "prototype" else len(classes),
        joins_fragments=True,
        skips_references=options.clean_mail,
        scales_dot=options.similarity == "dot",
        # A head that starts from x alone fits a few examples before it ever learns to read z.
        neighbor_share=0.5 if options.has_unlabelled_neighbors else 0.0,
        poolings=folder.poolings if folder else None,
        projection_steps=folder.steps if folder else None,
    )
    if config.layout.pair_budget < _LEAST_TEXT_TOKENS:
        prompt = "question" if is_asked else "template"
        raise UsageError(f"max_length={config.max_length} leaves no room for text. Raise it, or shorten the {prompt}.")
    model = class_for(config.model_type)(config, backbone=backbone, query_encoder=query_encoder)
    model.tokenizer = tokenizer
    if folder and folder.weights:
        model.projection.load_state_dict(folder.weights)
    model.memory = MemoryModule(config, classes)  # the config has the classes as strings only
    return model.eval()


def model_from_checkpoint(class_for: ClassFor[TorchModel], name: str, given: JsonObject) -> TorchModel:
    """Build an untrained model from the keywords of `from_pretrained`, as any transformers model does."""
    options = dict(given)
    pairs = options.pop("pairs", False)
    placing = popped(options, "dtype", "torch_dtype", "device_map")
    attention = options.pop("attn_implementation", None)
    config = new_config(RetrievalAugmentedConfig, name, options)
    config.encoder_config.update({"_attn_implementation": attention})
    defaults = ModelOptions()
    flags = {key: getattr(config, key) for key in field_names(ModelOptions)}
    flags = {key: value for key, value in flags.items() if key in options or value != getattr(defaults, key)}
    hub: HubOptions = popped(options, *ACCESS_OPTIONS, "revision")
    model = build_model(class_for, name, list(config.id2label.values()), pairs, flags, hub, config.encoder_config)
    model.config.update({key: getattr(config, key) for key in OUTPUT_OPTIONS})
    return place(model, placing)


def possible_views(options: ModelOptions) -> list[str]:
    """List the views that a model with these flags may have, which is none unless its readout reads them."""
    readout = READOUTS[options.readout]
    if readout is None or not readout.reads_views:
        return []
    usual = ["upper", "middle", "words"] if options.question is None else ["last", "words"]
    wanted = {"vector", *(options.views or usual)}
    return [name for name in VIEWS if name in wanted] if len(wanted) > 1 else []


def can_be_asked(name: str) -> bool:
    """Say whether this is a model that writes text, and not a sentence encoder that was made from one."""
    hub = pinned(name, cached_revision(name))
    config = load_encoder_config(name, hub, decoder=True)
    return _writes_text(config) and read_sentence_folder(name, hub, is_bare=False) is None


def _writes_text(config: PreTrainedConfig) -> bool:
    return any(kind.endswith(_WRITERS) for kind in config.architectures or [])


def _check_asking(options: ModelOptions, name: str, encoder_config: PreTrainedConfig) -> None:
    if not _writes_text(encoder_config):
        raise UsageError(
            f"question={quote_value(options.question)} needs an encoder-decoder or decoder-only model, such as "
            f"'google/flan-t5-base', and {name!r} is neither. Leave out the encoder or the question."
        )
    if named := [flag for flag in UNASKED_FLAGS if getattr(options, flag) is not None]:
        raise UsageError(f"{quote_values(named)} cannot go with a question, which makes the prompt. Leave one out.")
    if options.head == "prompt":
        raise UsageError(
            "head='prompt' reads a mask, which an asked encoder lacks. Leave out the head or the question."
        )


def _choose_head(
    options: ModelOptions, name: str, hub: HubOptions, encoder_config: PreTrainedConfig, pairs: bool
) -> SentenceFolder | None:
    """Fill in the head and its pooling. Return what the checkpoint says of its vectors, if the flags allow that."""
    architectures = encoder_config.architectures or []
    if options.head is None and (options.label_words or has_mask(options.template)):
        options.head = "prompt"
    folder = None
    if options.head in (None, "prototype") and options.pooling is None:
        folder = read_sentence_folder(name, hub, is_bare=all(kind.endswith("Model") for kind in architectures))
    if options.head is None:
        predicts_words = any("MaskedLM" in kind for kind in architectures) and known_family(encoder_config)
        options.head = "prompt" if predicts_words and not folder and options.pooling in (None, "mask") else "prototype"
    if options.head == "prompt" or options.fusion != "none":
        family_of(encoder_config)
    if options.pooling is None:
        options.pooling = folder.poolings[0] if folder else {"prompt": "mask", "cls": "first"}.get(options.head, "mean")
    if options.pooling == "mask" and options.template is None:
        options.template = PAIR_TEMPLATE if pairs else SINGLE_TEMPLATE
    if options.prefix is None and folder:
        options.prefix = folder.prefix
    if options.class_mean_weight is None:
        # Centred cosines spread from -1 to 1, twice as far as those of a sentence encoder.
        options.class_mean_weight = 10.0 if options.head == "prototype" else 5.0
    return folder


def _tokenizer(
    name: str, hub: HubOptions, options: ModelOptions, classes: list[Label], folder: SentenceFolder | None, pairs: bool
) -> tuple[PreTrainedTokenizerBase, JsonObject]:
    """Load the tokenizer, and derive the config's fields that depend on it."""
    prefix = options.prefix or ""
    template = prefix.replace("{", "{{").replace("}", "}}") + (options.template or "{text}")
    plain = load_tokenizer(name, hub)
    tokenizer = load_tokenizer(name, hub, add_prefix_space=True) if spaces_a_text(template) else plain
    if folder and folder.lowers_case and plain_ids(plain, "Some Words") != plain_ids(plain, "some words"):
        raise UsageError(f"{name!r} has texts lower-cased outside its tokenizer. Do that yourself, and give `pooling`.")
    pieces = compile_template(template, plain)
    if prefix and options.template is None:
        start = [token for piece in pieces if isinstance(piece, list) for token in piece]
        if start + plain_ids(tokenizer, "some") != plain_ids(plain, f"{prefix}some"):
            raise UsageError(f"prefix={prefix!r} runs into the text's first word. End it with a space.")
    special = special_ids(tokenizer)
    if options.pooling == "mask" and special["mask"] is None:
        raise UsageError(f"The tokenizer of {name!r} has no mask token. Choose another pooling.")
    facts: JsonObject = {field: getattr(tokenizer, field) for field in ("pad_token_id", "bos_token_id", "eos_token_id")}
    facts |= {"special_ids": special, "template_ids": pieces}
    if options.head == "prompt":
        facts["label_word_ids"] = compile_label_words(classes, options.label_words, plain)
    if options.blend_pairs:
        facts["blend_ids"] = compile_blend(plain)
    if prefix and folder and not folder.pools_prefix:
        facts["unpooled_tokens"] = len(plain_ids(plain, prefix)) + (special["start"] is not None)
    if options.question is not None:
        facts["template_ids"] = compile_question(options.question, plain, pairs=pairs)
        special["reserved"] = reserved_ids(plain)
    if options.long_texts != "truncate":
        special["line_break"] = mark_line_breaks(tokenizer)
        facts["line_break_ids"] = line_break_ids(tokenizer, special["line_break"])
    if "words" in possible_views(options) and (first_emoji := mark_emoji(tokenizer)):
        special["first_emoji"] = first_emoji
    facts["tokenizer_checksum"] = tokenizer_checksum(tokenizer)
    facts["vocabulary_checksum"] = vocabulary_checksum(tokenizer)
    return tokenizer, facts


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
