"""The network: its modules, and its forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase, initialization
from transformers.utils import ModelOutput

from ..encoders.pooling import projection_of
from ..encoders.pretrained import encoder_from_config, segmenter_of
from ..fusion.corpus import Corpus
from ..fusion.layers import Fusion, checkpoint_contexts
from ..fusion.retrieval import CorpusRetrieval, QueryEncoder
from ..inference.classifier import Classifier
from ..inference.kernel import Kernel
from ..inference.readout import Readout
from ..memory.history import MemoryStore
from ..memory.labels import Label
from ..memory.memory import Calibration, Memory
from ..storage.manifest import Provenance
from ..support.errors import UsageError
from .adapters import check_adapters, has_adapter
from .configuration import RetrievalAugmentedConfig
from .decision import UNCALIBRATED, Decision, with_corrections
from .encoder import TorchEncoder, evaluating
from .memory_module import SLOTS, MemoryModule, slot_key
from .mixture.heads import HEAD_CLASSES, PromptHead
from .mixture.objectives import gold_log_odds, likelihood_loss
from .mixture.readout import Inputs, Mixture
from .mixture.retriever import Retriever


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


@dataclass(frozen=True)
class Parts:
    """A model as the rest of the package works with it."""

    encoder: TorchEncoder
    mixture: Mixture  # training always goes through it
    readout: Readout
    store: MemoryStore


class RetrievalPreTrainedModel(PreTrainedModel):
    config_class: ClassVar[type[RetrievalAugmentedConfig]] = RetrievalAugmentedConfig
    base_model_prefix = "backbone"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True
    # The memory is saved in files of its own.
    _keys_to_ignore_on_save: ClassVar = [slot_key(name) for name in SLOTS]
    _keys_to_ignore_on_load_missing: ClassVar = [r"^memory\."]

    def __init__(
        self,
        config: RetrievalAugmentedConfig,
        backbone: PreTrainedModel | None = None,
        query_encoder: QueryEncoder | None = None,
    ) -> None:
        super().__init__(config)
        config.check_options()
        if config.head is None or config.special_ids is None:
            raise UsageError("This config was not derived from an encoder. Build the model with `from_encoder`.")
        if backbone is None:
            backbone = encoder_from_config(config.encoder_config, word_head=config.head == "prompt")
        self.backbone: PreTrainedModel = backbone
        if config.projection_steps:
            self.projection = projection_of(config.projection_steps)
        self.memory = MemoryModule(config, list(config.id2label.values()))
        self.retriever = Retriever(config)
        self.label_head = HEAD_CLASSES[config.head](config)
        if config.has_query_encoder:
            self.query_encoder = query_encoder or QueryEncoder(config.query_encoder_config)
        if config.fusion != "none":
            self.corpus = Corpus(config.query_encoder, config.query_encoder_checksum)
        if config.fusion not in ("none", "concat"):
            self.fusion = Fusion(config)
        self.tokenizer: PreTrainedTokenizerBase = None
        self.provenance = Provenance()
        self._layout = config.layout
        self._labels_in_config: Sequence[Label] = ()
        self.post_init()

    @property
    def parts(self) -> Parts:
        """Private to this package. Put together on each use, since PEFT swaps the modules."""
        store = self._store_in_force()
        segmenter = segmenter_of(self.tokenizer, self._layout)
        device = self.device
        projection, query_encoder, fusion = (
            getattr(self, name, None) for name in ("projection", "query_encoder", "fusion")
        )
        retrieval = None
        if hasattr(self, "corpus"):
            retrieval = CorpusRetrieval(self.corpus, self.query_encoder, segmenter, self.config.fusion_k)
        no_training = partial(evaluating, self, device)
        encoder = TorchEncoder(
            self.config, segmenter, self.backbone, projection, query_encoder, retrieval, fusion, device, no_training
        )
        mixture = Mixture(
            self.config, self.retriever, self.label_head, self.backbone, segmenter, self.memory, device, no_training
        )
        kernel = Kernel(self.config.num_neighbors, self.memory.kernel_space)
        # A trained adapter brings its own, since PEFT loads none of its config.
        is_adapted = has_adapter(self) and "training" in store.memory.report
        readout = store.memory.calibration.readout if is_adapted else self.config.readout
        return Parts(encoder, mixture, kernel if readout == "kernel" else mixture, store)

    @property
    def classifier(self) -> Classifier:
        """Private to this package. An exported model has one too."""
        parts = self.parts
        return Classifier(parts.encoder, parts.readout, parts.store, after_edit=self._store_in_force)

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
    ) -> RetrievalClassifierOutput | tuple[Tensor, ...]:
        """Score the stock tokenizer's output, of any length. The template and truncation are applied here.

        Args:
            input_ids: Token ids, `[batch, length]`, padded on either side.
            attention_mask: 1 for the real tokens.
            token_type_ids: Accepted and not read; they are rebuilt.
            labels: Class indices, or for tags a 1 or 0 per class. They give a `loss`.
            example_ids: The inputs' own rows in the memory, or -1. In training an input sees neither that row nor a
                copy of its text.
            row_weights: A factor for each input's loss.
            add_term: Add the EM-L or R-L term to the loss.
            output_details: Also return the loss's parts, the vectors and the neighbors.
            return_dict: False gives a tuple.

        Returns:
            An output whose `logits` are log-probabilities, or for tags log-odds. Training mode gives the mixture's,
            whatever the readout; the kernel's carry no gradient.

        Example:
            >>> output = model(**model.tokenizer(["I was charged twice"], return_tensors="pt"))
            >>> round(output.logits.exp().sum().item(), 3)
            1.0
        """
        parts = self.parts
        real = input_ids != self._layout.special["pad"] if attention_mask is None else attention_mask
        encoder = parts.encoder
        mixture = parts.mixture
        memory = parts.store.memory
        read = [
            self._layout.read(ids[keep].tolist()) for ids, keep in zip(input_ids.cpu(), real.cpu().bool(), strict=True)
        ]
        segments = [found.whole for found in read]
        fingerprints = np.array([segment.fingerprint() for segment in segments]) if self.training else None
        tensors = mixture.tensors(memory)
        vectors = encoder.vectors(read, memory, fingerprints)
        inputs = Inputs(vectors, encoder.static_keys(segments), lambda: segments)
        if self.training:
            own = tensors.fingerprints.new_tensor(fingerprints)[:, None] == tensors.fingerprints
            if example_ids is not None:
                own |= example_ids[:, None] == torch.arange(len(memory), device=own.device)
            encode_again = partial(_encode_rows, encoder, memory) if self.config.reencode_neighbors else None
            decision = mixture.decide(tensors, inputs, own, encode_again)
            calibration = UNCALIBRATED
        else:
            calibration = memory.calibration
            if isinstance(parts.readout, Kernel):
                logits = parts.readout.logits(memory, vectors.detach().cpu().numpy())
                decision = Decision.of_logits(torch.from_numpy(logits).to(vectors), memory.multi_label)
            else:
                decision = mixture.decide(tensors, inputs)
            if parts.readout.reads_labels:
                decision = with_corrections(decision, tensors, read, encoder.segmenter)

        fields = {"logits": decision.output_logits(calibration)}
        if labels is not None:
            has_term = add_term and self.config.has_term and (self.training or parts.readout is mixture)
            term = mixture.retrieval_term(tensors, decision, vectors, labels) if has_term else None
            fields |= self._losses(decision, labels, 1.0 if row_weights is None else row_weights, calibration, term)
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

    def activation_checkpointing_enable(
        self, activation_checkpointing_kwargs: dict[str, object] | None = None, **options: object
    ) -> None:
        settings = {"use_reentrant": False, **(activation_checkpointing_kwargs or {})}
        if not self.backbone.supports_gradient_checkpointing:
            raise UsageError(f"{self.backbone.config.model_type} has no activation checkpointing. Turn it off.")
        if hasattr(self, "fusion"):
            if settings["use_reentrant"]:
                raise UsageError("use_reentrant=True would cut the gradient to the fusion. Leave it out.")
            settings["context_fn"] = checkpoint_contexts
        self.backbone.activation_checkpointing_enable(settings, **options)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.get_input_embeddings()

    @classmethod
    def register_for_auto_class(cls, auto_class: str | type = "AutoModel") -> None:
        """Nothing to do: every save ships the code for both Auto classes."""

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, Retriever | PromptHead | Fusion):
            for weight in module.parameters(recurse=False):
                initialization.zeros_(weight)
        else:
            super()._init_weights(module)

    def _store_in_force(self) -> MemoryStore:
        """Edits and adapters change the classes, and the pipeline reads those from the config."""
        check_adapters(self)
        store = self.memory.current_store()
        memory = store.memory
        if (names := [str(label) for label in memory.labels]) != self._labels_in_config:
            self.config.id2label = dict(enumerate(names))
            self.config.label2id = {name: index for index, name in enumerate(names)}
            self._labels_in_config = names
        settings = self.config.key_settings()
        for name, value in memory.key_settings.items():
            if settings.get(name) != value:
                raise UsageError(
                    f"The memory was built with {name}={value!r}, but this model has {settings.get(name)!r}. "
                    "Load it with the settings it was trained with, or train again."
                )
        return store

    def _losses(
        self, decision: Decision, labels: Tensor, weights: Tensor | float, calibration: Calibration, term: Tensor | None
    ) -> dict[str, Tensor]:
        """Eq. 9."""
        log_p = decision.gold_log_probabilities(labels, calibration)
        likelihood = (weights * likelihood_loss(decision.log_weights, log_p)).mean()
        losses = {
            "loss": likelihood * (self.config.likelihood_weight if self.training else 1.0),
            "likelihood_loss": likelihood.detach(),
            "gold_log_odds": log_p.detach()
            if decision.multi_label
            else gold_log_odds(decision.neighbor_logits.detach() / calibration.temperature, labels),
        }
        if term is not None:
            term = (weights * term).mean()
            losses |= {"loss": losses["loss"] + self.config.term_weight * term, "term_loss": term.detach()}
        return losses


def _encode_rows(encoder: TorchEncoder, memory: Memory, rows: Tensor) -> Tensor:
    texts = memory.required_texts("reencode_neighbors")
    distinct, place = rows.unique(return_inverse=True)
    chosen = distinct.tolist()
    pairs = [memory.examples[row].text_pair for row in chosen]
    inputs = encoder.segmenter.read([texts[row] for row in chosen], pairs)
    return encoder.vectors(inputs, memory, memory.rows.fingerprints[chosen])[place]
