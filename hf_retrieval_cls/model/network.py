"""The network: its modules, the parts that they make up, and its forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase, initialization
from transformers.utils import ModelOutput

from ..encoders.embedding import encoder_from_config, projection_of
from ..inference.classifier import Classifier
from ..inference.options import READOUTS
from ..inference.parts import Parts
from ..memory.history import MemoryStore
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.views import Views
from ..storage.manifest import Provenance
from ..support.caching import LastValue
from ..support.errors import UsageError
from ..tokens.layout import Input
from .configuration import RetrievalAugmentedConfig
from .decision import Decision, decide_in_numpy, likelihood_loss, torch_space, with_corrections
from .encoder import TorchEncoder, evaluating, segmenter_of
from .memory_module import SLOTS, MemoryModule, slot_key

if TYPE_CHECKING:
    from ..fusion.retrieval import QueryEncoder
    from .mixture.readout import Mixture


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
class TorchParts(Parts):
    encoder: TorchEncoder
    decide: Callable[[Memory, list[Input]], tuple[Tensor, Decision]]  # the readout, as `forward` asks it


class RetrieverWeights(nn.Module):
    """What the mixture's retriever learns and caches. Every model has it, since any may be trained further."""

    def __init__(self, config: RetrievalAugmentedConfig) -> None:
        super().__init__()
        is_learned = config.objective in ("joint", "em-l", "r-l")
        # Added to the identity and zero at first, so training starts from the encoder's own geometry.
        self.residual = nn.Parameter(torch.zeros(config.hidden_size, config.hidden_size)) if is_learned else None
        self.caches: dict[str, LastValue] = {}


class RetrievalPreTrainedModel(Classifier, PreTrainedModel):
    """The torch modules of a classifier, and its `forward`."""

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
        query_encoder: "QueryEncoder | None" = None,
    ) -> None:
        super().__init__(config)
        config.check_options()
        if config.head is None or config.special_ids is None:
            raise UsageError("This config was not derived from an encoder. Build the model with `from_encoder`.")
        if backbone is None:
            backbone = encoder_from_config(
                config.encoder_config, word_head=config.head == "prompt", decoder=config.has_decoder
            )
        self.backbone: PreTrainedModel = backbone
        if config.projection_steps:
            self.projection = projection_of(config.projection_steps)
        self.memory = MemoryModule(config, list(config.id2label.values()))
        self.retriever = RetrieverWeights(config)
        self.label_head = nn.Module()  # the prototype head has no weights
        if config.head != "prototype":
            from .mixture.heads import HEAD_CLASSES

            self.label_head = HEAD_CLASSES[config.head](config)
        if config.has_query_encoder:
            from ..fusion.corpus import Corpus
            from ..fusion.layers import Fusion
            from ..fusion.retrieval import QueryEncoder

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
    def parts(self) -> TorchParts:
        """Private to this package. They are put together on each use, since PEFT swaps the modules."""
        store = self._store_in_force()
        encoder = self._encoder(store.memory.kernel.views)
        corpus = getattr(self, "corpus", None)
        readout_class = READOUTS[readout_name(self, store.memory)]
        if readout_class is None:
            mixture = self._mixture(encoder)
            return TorchParts(encoder, mixture, store, corpus, mixture.decide_on_tokens)
        readout = readout_class(self.config.num_neighbors, self.config.has_common_direction)
        return TorchParts(encoder, readout, store, corpus, partial(decide_in_numpy, readout, encoder))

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
        rows = zip(input_ids.cpu(), real.cpu().bool(), strict=True)
        inputs = [self._layout.read(ids[keep].tolist(), parts.encoder.segmenter.decode) for ids, keep in rows]
        memory = parts.store.memory if self.training else parts.scorer().memory
        if self.training:
            vectors = parts.encoder.vectors(inputs, memory, leave_out=True)
            decision = self._mixture(parts.encoder).decide_in_training(memory, vectors, inputs, example_ids)
        else:
            vectors, decision = parts.decide(memory, inputs)
            decision = decision.calibrated(memory)
            if parts.readout.reads_labels:
                decision = with_corrections(decision, memory, inputs, parts.encoder.segmenter)

        fields = {"logits": torch_space(memory.multi_label).output_logits(decision.log_weights, decision.votes)}
        if labels is not None:
            weights = 1.0 if row_weights is None else row_weights.to(self.device)
            fields |= self._losses(decision, labels.to(self.device), weights, add_term)
        if output_details:
            fields["vectors"] = vectors.detach()
            fields["neighbor_rows"] = decision.rows
            fields["neighbor_weights"] = decision.log_weights.detach().exp()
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
            from ..fusion.layers import checkpoint_contexts

            settings["context_fn"] = checkpoint_contexts
        self.backbone.activation_checkpointing_enable(settings, **options)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.get_input_embeddings()

    @classmethod
    def register_for_auto_class(cls, auto_class: str | type = "AutoModel") -> None:
        """Do nothing, since every save ships the code for both Auto classes."""

    def __getstate__(self) -> dict[str, object]:
        # transformers reads the layers through hooks that cannot be pickled. It installs them again when it needs them.
        for module in self.backbone.modules():
            state = module.__dict__
            state.pop("_output_capturing_hooks_installed", None)
            for number, hook in list(state["_forward_hooks"].items()):
                if getattr(hook, "__name__", None) == "output_capturing_hook":
                    del state["_forward_hooks"][number]
        return super().__getstate__()

    def _init_weights(self, module: nn.Module) -> None:
        if type(module).__module__.startswith("torch.nn"):
            super()._init_weights(module)
        else:  # the parameters that our own modules hold directly all start at zero
            for weight in module.parameters(recurse=False):
                initialization.zeros_(weight)

    def _encoder(self, views: Views) -> TorchEncoder:
        segmenter = segmenter_of(self.tokenizer, self._layout, views)
        retrieval = None
        if hasattr(self, "corpus"):
            from ..fusion.retrieval import CorpusRetrieval

            retrieval = CorpusRetrieval(self.corpus, self.query_encoder, segmenter, self.config.fusion_k)
        return TorchEncoder(
            config=self.config,
            segmenter=segmenter,
            backbone=self.backbone,
            projection=getattr(self, "projection", None),
            query_encoder=getattr(self, "query_encoder", None),
            retrieval=retrieval,
            fusion=getattr(self, "fusion", None),
            device=self.device,
            evaluating=partial(evaluating, self, self.device),
        )

    def _mixture(self, encoder: TorchEncoder) -> "Mixture":
        from .mixture.readout import Mixture

        return Mixture.of(encoder, self.retriever, self.label_head)

    @property
    def _memory(self) -> Memory:
        return self._store_in_force().memory

    def _after_edit(self) -> None:
        self._store_in_force()

    def _store_in_force(self) -> MemoryStore:
        """Return the active store. Edits and adapters change the classes, which the pipeline reads from the config."""
        if hasattr(self, "peft_config"):
            from .adapters import check_adapters

            check_adapters(self)
        store = self.memory.current_store()
        names = [str(label) for label in store.memory.labels]
        if names != self._labels_in_config:
            self.config.id2label = dict(enumerate(names))
            self.config.label2id = {name: index for index, name in enumerate(names)}
            self._labels_in_config = names
        settings = self.config.key_settings()
        for name, value in store.memory.key_settings.items():
            if settings.get(name) != value:
                raise UsageError(
                    f"The memory was built with {name}={value!r}, but this model has {settings.get(name)!r}. "
                    "Load it with the settings it was trained with, or train again."
                )
        return store

    def _losses(self, decision: Decision, labels: Tensor, weights: Tensor | float, add_term: bool) -> dict[str, Tensor]:
        """Compute Eq. 9, with its parts."""
        space = torch_space(self.config.multi_label)
        log_p = space.gold_log_probabilities(decision.votes, labels)
        likelihood = (weights * likelihood_loss(decision.log_weights, log_p)).mean()
        losses = {
            "loss": likelihood * (self.config.likelihood_weight if self.training else 1.0),
            "likelihood_loss": likelihood.detach(),
            "gold_log_odds": space.gold_log_odds(decision.votes.detach(), labels),
        }
        if add_term and decision.term is not None:
            term = (weights * decision.term(labels)).mean()
            losses["loss"] = losses["loss"] + self.config.term_weight * term
            losses["term_loss"] = term.detach()
        return losses


def readout_name(model: PreTrainedModel, memory: Memory) -> str:
    """Name the readout in force. A trained adapter brings its own, since PEFT loads none of its config."""
    is_adapted = has_adapter(model) and "training" in memory.report
    return memory.calibration.readout if is_adapted else model.config.readout


def has_adapter(model: PreTrainedModel) -> bool:
    return hasattr(model.memory, "modules_to_save")
