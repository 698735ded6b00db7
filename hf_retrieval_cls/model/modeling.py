"""The retrieval-augmented classifier: its components and its forward pass."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM, PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .adapters import check_adapters
from .augmentation import neighbor_tokens, neighbor_vectors, queries_of
from .building import encoder_parts
from .configuration import RetrievalAugmentedConfig, RobertaRetrievalAugmentedConfig
from .corpus import Corpus
from .decision import Decision, decide, retrieval_term
from .errors import UsageError
from .families import family_of
from .fusion import Fusion
from .heads import HEAD_CLASSES, PromptHead
from .hooks import checkpoint_contexts, fusing
from .interface import ClassifierMixin
from .labels import required_label
from .memory import Memory, MemoryState
from .objectives import gold_log_odds, likelihood_loss
from .packing import plan_packing
from .persistence import PersistenceMixin
from .query_encoder import QueryEncoder
from .retriever import Retriever
from .sequences import Layout, Segments, masked_mean, pad


@dataclass
class RetrievalClassifierOutput(ModelOutput):
    """`logits` are log-probabilities. The fields after it are filled only on `output_details=True`."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    likelihood_loss: Tensor | None = None
    term_loss: Tensor | None = None
    vectors: Tensor | None = None
    neighbor_rows: Tensor | None = None
    neighbor_weights: Tensor | None = None
    gold_log_odds: Tensor | None = None


class EncoderForRetrievalAugmentedClassification(ClassifierMixin, PersistenceMixin, PreTrainedModel):
    """A text classifier that mixes its predictions over the nearest examples in its memory."""

    config_class = RetrievalAugmentedConfig
    base_model_prefix = "backbone"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True

    def __init__(self, config: RetrievalAugmentedConfig, backbone: Any = None, query_encoder: Any = None) -> None:
        super().__init__(config)
        config.check_options()
        if config.head is None or config.special_ids is None:
            raise UsageError("This config was not derived from an encoder. Build the model with `from_encoder`.")
        if backbone is None:
            backbone = AutoModelForMaskedLM.from_config(config.encoder_config)
            backbone = backbone if config.head == "prompt" else backbone.base_model
        self.backbone = backbone
        self.memory = Memory(config)
        self.retriever = Retriever(config)
        self.label_head = HEAD_CLASSES[config.head](config)
        if config.has_query_encoder:
            self.query_encoder = query_encoder or QueryEncoder(config.query_encoder_config)
        if config.fusion != "none":
            self.corpus = Corpus(config)
        if config.fusion not in ("none", "concat"):
            self.fusion = Fusion(config)
        self.tokenizer: Any = None
        self._layout = Layout(config)
        self.post_init()

    @classmethod
    def from_encoder(cls, encoder: str, labels: Sequence[Any], *, pairs: bool = False, **options: Any) -> Any:
        """An untrained classifier with an empty memory, on a pretrained encoder from a folder or the Hub.

        `options` are the config's flags. `pairs` picks the default template for inputs of two texts.
        """
        classes = [required_label(label, f"labels[{index}]") for index, label in enumerate(labels)]
        config, tokenizer, backbone, query_encoder = encoder_parts(str(encoder), classes, pairs, options)
        model_class: Any = cls
        if cls in _CLASSES.values():
            model_class = _CLASSES[type(config)]
        model = model_class(config, backbone=backbone, query_encoder=query_encoder)
        model.tokenizer = tokenizer
        model.memory.update_fields(classes=classes)  # the config has them as strings only
        return model.eval()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        example_ids: Tensor | None = None,
        row_weights: Tensor | None = None,
        add_term: bool = False,
        output_details: bool = False,
        return_dict: bool | None = None,
    ) -> Any:
        """Takes the stock tokenizer's output, of any length; the template and truncation are applied here.

        `example_ids` are the inputs' own rows in the memory, or -1. In training an input sees neither that row nor a
        copy of its text. `row_weights` scale each input's loss, and `add_term` adds the EM-L or R-L term to it.
        `token_type_ids` are rebuilt, not read.
        """
        state = self._state()
        segments = self._layout.split(input_ids, attention_mask)
        vectors = self._embed(segments)
        excluded = self._own_examples(state, segments, example_ids) if self.training else None
        decision = decide(self, state, segments, vectors, excluded)
        temperature = 1.0 if self.training else state.calibration.get("temperature", 1.0)
        fields = {"logits": decision.log_probabilities(temperature)}
        if labels is not None:
            term = retrieval_term(self, state, decision, vectors, labels) if add_term and self.config.has_term else None
            fields |= self._losses(decision, labels, 1.0 if row_weights is None else row_weights, temperature, term)
        if output_details:
            fields |= {
                "vectors": vectors.detach(),
                "neighbor_rows": decision.rows,
                "neighbor_weights": decision.log_weights.detach().exp(),
            }
        else:
            # The pipeline indexes every field by row, and the Trainer would take them for predictions.
            fields = {name: fields[name] for name in ("loss", "logits") if name in fields}
        output = RetrievalClassifierOutput(**fields)
        return output.to_tuple() if return_dict is False else output

    def activation_checkpointing_enable(self, activation_checkpointing_kwargs: Any = None, **options: Any) -> None:
        settings = {"use_reentrant": False, **(activation_checkpointing_kwargs or {})}
        if not self.backbone.supports_gradient_checkpointing:
            raise UsageError(f"{self.backbone.config.model_type} has no activation checkpointing. Turn it off.")
        if hasattr(self, "fusion"):
            if settings["use_reentrant"]:
                raise UsageError("use_reentrant=True would cut the gradient to the fusion. Leave it out.")
            settings["context_fn"] = checkpoint_contexts
        self.backbone.activation_checkpointing_enable(settings, **options)

    def get_input_embeddings(self) -> Any:
        return self.backbone.get_input_embeddings()

    def _init_weights(self, module: Any) -> None:
        if isinstance(module, Retriever | PromptHead | Fusion):
            for weight in module.parameters(recurse=False):
                initialization.zeros_(weight)
        else:
            super()._init_weights(module)

    def _state(self) -> MemoryState:
        """The memory in force. Edits and adapters change the classes, and the pipeline reads them from the config."""
        check_adapters(self)
        state = self.memory.read()
        if getattr(self, "_synced_classes", None) is not state.classes:
            settings = self.config.key_settings()
            for name, value in state.key_settings.items():
                if settings.get(name) != value:
                    raise UsageError(
                        f"The memory was built with {name}={value!r}, but this model has {settings.get(name)!r}. "
                        "Load it with the settings it was trained with, or train again."
                    )
            self.config.id2label = {index: str(label) for index, label in enumerate(state.classes)}
            self.config.label2id = {label: index for index, label in self.config.id2label.items()}
            self._synced_classes = state.classes
        return state

    def _token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        # Never with padding or truncation: switching those on a shared tokenizer is not thread-safe.
        return self.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if texts else []

    def _tokenize(self, texts: Sequence[str], pairs: Sequence[str | None]) -> tuple[list[list[int]], list[bool]]:
        """Input ids, and whether each input is longer than the model reads."""
        first = self._token_ids(texts)
        second = self._token_ids([pair or "" for pair in pairs]) if any(pairs) else [[] for _ in first]
        both = list(zip(first, second, strict=True))
        return [self._layout.wrap(*tokens) for tokens in both], [self._layout.cuts(*tokens) for tokens in both]

    def _batch(self, rows: Sequence[list[int]]) -> Segments:
        return self._layout.split(*pad(rows, self.config.special_ids["pad"], self.device))

    def _segments(self, texts: Sequence[str], pairs: Sequence[str | None]) -> Segments:
        return self._batch(self._tokenize(texts, pairs)[0])

    def _embed(self, segments: Segments) -> Tensor:
        """[batch, hidden] in float32: x of Eq. 1, and the key under which an example is remembered."""
        encoder = self.backbone.base_model
        inputs = self._layout.assemble(
            segments, neighbor_tokens(self, segments) if self.config.fusion == "concat" else None
        )
        tokens = {"input_ids": inputs.input_ids, "attention_mask": inputs.attention_mask}
        if family_of(encoder.config).token_types and encoder.config.type_vocab_size > 1:
            tokens["token_type_ids"] = inputs.token_type_ids
        packing = plan_packing(encoder, inputs.attention_mask)
        context: Any = nullcontext()
        if hasattr(self, "fusion"):
            fused = self.fusion(neighbor_vectors(self, segments))
            context = fusing(encoder, self.fusion.sites, fused, packing.starts() if packing else None)
        with context:
            hidden = packing.unpack(encoder(**packing.pack(encoder, tokens))[0]) if packing else encoder(**tokens)[0]
        if self.config.pooling == "mean":
            return masked_mean(hidden, inputs.own)
        return (hidden[inputs.mask] if self.config.pooling == "mask" else hidden[:, 0]).float()

    def _static_keys(self, segments: Segments) -> Tensor:
        if not self.config.has_static_keys:
            return torch.zeros(len(segments.first.ids), 0)
        queries = queries_of(self, segments)
        return queries.mean_by_input(self.query_encoder(queries.texts))

    def _head_logits(self, vectors: Tensor, neighbors: Tensor) -> Tensor:
        dtype = self.backbone.dtype
        # The retriever learns from small differences between the neighbors' votes, which half precision rounds away.
        with torch.autocast(vectors.device.type, enabled=False):
            return self.label_head(vectors.to(dtype), neighbors.to(dtype), self.backbone).float()

    def _own_examples(self, state: MemoryState, segments: Segments, example_ids: Tensor | None = None) -> Tensor:
        """[batch, n] true for each input's own example and for copies of its text."""
        fingerprints = segments.fingerprints()
        own = fingerprints[:, None] == state.on("fingerprints", fingerprints.device)
        if example_ids is not None:
            own |= example_ids[:, None] == torch.arange(len(state), device=own.device)
        return own

    def _losses(
        self, decision: Decision, labels: Tensor, weights: Tensor | float, temperature: float, term: Tensor | None
    ) -> dict[str, Tensor]:
        """Eq. 9."""
        log_p = decision.gold_log_probabilities(labels, temperature)
        likelihood = (weights * likelihood_loss(decision.log_weights, log_p)).mean()
        losses = {
            "loss": likelihood * (self.config.likelihood_weight if self.training else 1.0),
            "likelihood_loss": likelihood.detach(),
            "gold_log_odds": gold_log_odds(decision.neighbor_logits.detach() / temperature, labels),
        }
        if term is not None:
            term = (weights * term).mean()
            losses |= {"loss": losses["loss"] + self.config.term_weight * term, "term_loss": term.detach()}
        return losses


class RobertaForRetrievalAugmentedClassification(EncoderForRetrievalAugmentedClassification):
    """The classifier of every RoBERTa checkpoint."""

    config_class = RobertaRetrievalAugmentedConfig


_CLASSES = {
    model_class.config_class: model_class
    for model_class in (EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification)
}
