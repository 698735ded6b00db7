"""The network: its modules, the parts that they make up, and its forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase, initialization
from transformers.utils import ModelOutput

from ..encoding.encoder import TokenStates, TorchEncoder, evaluating, nearest_ids, segmenter_of
from ..encoding.networks import Slot, empty, encoder_from_config, pack_bytes, projection_of
from ..encoding.tokens import Input
from ..inference.classifier import Classifier
from ..inference.readouts import READOUTS, Block, Readout
from ..inference.scorer import Parts
from ..memory.edits import pool_chunks
from ..memory.history import MemoryStore
from ..memory.labels import Label, label_maps
from ..memory.memory import Memory
from ..memory.rows import Coverage, Encoded
from ..papers.objectives import Decision, torch_space, total_loss
from ..storage.manifest import Provenance
from ..storage.memory_files import memory_from_slots, pack
from ..support import LastValue, OwnLock, UsageError, quote_values
from .configuration import MIXTURE_SETTINGS, RetrievalAugmentedConfig

if TYPE_CHECKING:
    from ..encoding.shortcuts import Shortcuts
    from ..papers.corpus import QueryEncoder
    from ..papers.mixture import Mixture

# PEFT loads only the entries that a module already has, so these stay the ones of format 1, which fills them all.
SLOTS = ("labels", "keys", "static_keys", "fingerprints", "corrections", "trained", "name_keys", "records", "facts")


class MemoryModule(nn.Module):
    """The memory as a torch module, so that state dicts, PEFT adapters and copies of a model carry it.

    Its slots are filled when a state dict is taken, and read after one was loaded. They never hold the history.
    """

    def __init__(self, config: RetrievalAugmentedConfig, labels: Sequence[Label]) -> None:
        super().__init__()
        self._slots = {name: Slot(empty(0)) for name in SLOTS}
        for name, slot in self._slots.items():
            self.add_module(name, slot)
        self._store = MemoryStore(
            Memory.empty(labels, config.head_outputs, config.key_widths, config.key_settings(), config.multi_label)
        )
        self._lock = OwnLock()
        self._packed: LastValue[dict[str, Tensor]] = LastValue()

    def current_store(self) -> MemoryStore:
        with self._lock:
            if any(slot.was_loaded for slot in self._slots.values()):
                arrays = {name: slot.tensor.cpu().numpy() for name, slot in self._slots.items()}
                self._store.restore(memory_from_slots(arrays))
                for slot in self._slots.values():
                    slot.was_loaded = False
        return self._store

    def _fill_slots(self) -> None:
        with self._lock:
            memory = self.current_store().memory
            for name, tensor in self._packed.get(memory, lambda: slots_of(memory)).items():
                self._slots[name].tensor = tensor

    def _save_to_state_dict(self, *arguments: object, **options: object) -> None:
        self._fill_slots()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._fill_slots()  # the state dict may have only some of them
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, object]:
        self._fill_slots()  # older contents could hold a purged text
        return super().__getstate__()


def slots_of(memory: Memory) -> dict[str, Tensor]:
    facts, examples, arrays = pack(memory)
    nothing = np.zeros(0, np.int64)
    # The words travel in a slot that only format 1 needed.
    arrays |= {"trained": arrays["used"], "labels": arrays.get("words", nothing), "corrections": nothing}
    texts = {"facts": pack_bytes(facts), "records": pack_bytes(examples)}
    return {name: texts[name] if name in texts else torch.from_numpy(arrays[name]) for name in SLOTS}


def slot_key(name: str) -> str:
    """Return a slot's name in the model's state dict."""
    return f"memory.{name}._extra_state"


@dataclass
class RetrievalClassifierOutput(ModelOutput):
    """`logits` are log-probabilities. The fields after `attentions` are filled only on `output_details=True`."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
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
    accepts_loss_kwargs = True  # the stock Trainer then passes `num_items_in_batch`, by which `forward` knows it
    _supports_sdpa = True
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
            raise UsageError("This config was not derived from an encoder. Give it to `from_pretrained`.")
        self.backbone: PreTrainedModel = backbone or encoder_from_config(
            config.encoder_config, word_head=config.head == "prompt", decoder=config.has_decoder
        )
        if config.projection_steps:
            self.projection = projection_of(config.projection_steps)
        self.memory = MemoryModule(config, list(config.id2label.values()))
        self.retriever = RetrieverWeights(config)
        self.label_head = nn.Module()  # the prototype head has no weights
        if config.head != "prototype":
            from ..papers.heads import HEAD_CLASSES

            self.label_head = HEAD_CLASSES[config.head](config)
        if config.has_query_encoder:
            from ..papers.corpus import Corpus, QueryEncoder
            from ..papers.fusion import Fusion

            self.query_encoder = query_encoder or QueryEncoder(config.query_encoder_config)
            if config.fusion != "none":
                self.corpus = Corpus(config.query_encoder, config.query_encoder_checksum)
            if config.fusion not in ("none", "concat"):
                self.fusion = Fusion(config)
        self.tokenizer: PreTrainedTokenizerBase = None
        self.provenance = Provenance()
        self.shortcuts: Shortcuts | None = None  # only while `fit` makes the model
        self.fold_answers: dict[str, list[Label]] = {}  # by text digest, from `fit` for the verdict of `retrain`
        self._layout = config.layout
        self._labels_in_config = list(config.id2label.values())
        config.update(label_maps(self._labels_in_config))
        self.post_init()
        # No file holds these, since the memory has its own. The Trainer would report them missing on a resume.
        self._keys_to_ignore_on_save = {*map(slot_key, SLOTS), *self.all_tied_weights_keys}

    @property
    def _parts(self) -> TorchParts:
        """The parts are put together on each use, since PEFT swaps the modules."""
        return self._parts_for(None)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        example_ids: Tensor | None = None,
        row_weights: Tensor | None = None,
        add_term: bool = False,
        output_details: bool = False,
        return_dict: bool | None = None,
        *,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        num_items_in_batch: Tensor | int | None = None,
    ) -> RetrievalClassifierOutput | tuple[Tensor, ...]:
        """Score the stock tokenizer's output, of any length. The template and truncation are applied here.

        Mail, corrections and thresholds need the text itself, so they are left to `predict` and the pipeline.

        Args:
            input_ids: Token ids, `[batch, length]`, padded on either side.
            attention_mask: 1 for the real tokens.
            token_type_ids: Accepted and not read; they are rebuilt.
            labels: Class indices, or for tags a 1 or 0 per class. They give a `loss`, which passes over rows with -100.
            example_ids: The inputs' own rows in the memory, or -1. In training an input sees neither that row nor a
                copy of its text.
            row_weights: A factor for each input's loss.
            add_term: Add the EM-L or R-L term to the loss.
            output_details: Also return the loss's parts, the vectors and the neighbors.
            return_dict: False gives a tuple.
            position_ids: Refused, since the template moves the tokens.
            inputs_embeds: The tokens' embeddings, in place of `input_ids`.
            output_hidden_states: Also return each layer's states, at the positions of the input.
            output_attentions: The same for the attention weights. That takes `attn_implementation="eager"`.
            num_items_in_batch: Only the stock Trainer passes this, and it may evaluate but not train.

        Returns:
            An output whose `logits` are log-probabilities, or for tags log-odds. Training mode gives the mixture's,
            whatever the readout; the kernel's carry no gradient.

        Example:
            >>> output = model(**model.tokenizer(["I was charged twice"], return_tensors="pt"))
            >>> round(output.logits.exp().sum().item(), 3)
            1.0
        """
        if position_ids is not None:
            raise UsageError("position_ids cannot be followed, since the template moves the tokens. Leave them out.")
        asked = {"hidden_states": output_hidden_states, "attentions": output_attentions}
        parts, inputs = self._read(input_ids, attention_mask, inputs_embeds, asked)
        if self.training:
            memory = parts.store.memory
            lacks_memory = not len(memory) and self.config.objective != "none"
            if num_items_in_batch is not None or lacks_memory:
                raise UsageError(
                    "Training must fill this model's memory and keep its keys fresh, which the stock Trainer does not. "
                    "Use hf_retrieval_cls.RetrievalTrainer, which takes the same arguments."
                )
            vectors = parts.encoder.vectors(inputs, memory, leave_out=True)
            decision = self._mixture(parts.encoder).decide_in_training(memory, vectors, inputs, example_ids)
        else:
            memory = parts.scorer().memory
            vectors, decision = parts.decide(memory, inputs)
            decision = decision.calibrated(memory)

        space = torch_space(memory.multi_label)
        fields: dict[str, Any] = {"logits": space.output_logits(decision.log_weights, decision.votes)}
        if labels is not None:
            likelihood_weight = self.config.likelihood_weight if self.training else 1.0
            term_weight = self.config.term_weight if add_term else None
            fields |= total_loss(space, decision, labels.to(self.device), row_weights, likelihood_weight, term_weight)
        if output_details:
            fields["vectors"] = vectors.detach()
            fields["neighbor_rows"] = decision.rows
            fields["neighbor_weights"] = decision.log_weights.detach().exp()
        else:  # the Trainer would take the loss's parts for predictions
            fields = {name: fields[name] for name in ("loss", "logits") if name in fields}
        if parts.encoder.states:
            fields |= parts.encoder.states.found
        output = RetrievalClassifierOutput(**fields)
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    def activation_checkpointing_enable(
        self, activation_checkpointing_kwargs: dict[str, object] | None = None, **options: object
    ) -> None:
        settings = {"use_reentrant": False, **(activation_checkpointing_kwargs or {})}
        if not self.backbone.supports_gradient_checkpointing:
            raise UsageError(f"{self.backbone.config.model_type} has no activation checkpointing. Turn it off.")
        if hasattr(self, "fusion"):
            if settings["use_reentrant"]:
                raise UsageError("use_reentrant=True would cut the gradient to the fusion. Leave it out.")
            from ..papers.fusion import checkpoint_contexts

            settings["context_fn"] = checkpoint_contexts
        self.backbone.activation_checkpointing_enable(settings, **options)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.backbone.get_input_embeddings()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":  # PEFT has added an adapter, which must be whole before any optimizer is made
            self._store_in_force()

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

    def _read(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        inputs_embeds: Tensor | None,
        asked: dict[str, bool | None],
    ) -> tuple[TorchParts, list[Input]]:
        """Return the parts that serve one call of `forward`, and its inputs."""
        if input_ids is None and inputs_embeds is not None:
            input_ids = nearest_ids(inputs_embeds, self.get_input_embeddings().weight)
        elif input_ids is None or inputs_embeds is not None:
            raise UsageError("Give either input_ids or inputs_embeds.")
        ids = input_ids.cpu()
        is_real = ids != self._layout.special["pad"] if attention_mask is None else attention_mask.cpu().bool()
        wanted = [name for name, on in asked.items() if (getattr(self.config, f"output_{name}") if on is None else on)]
        follows_tokens = wanted or inputs_embeds is not None
        states = TokenStates((len(ids), ids.shape[1]), inputs_embeds, wanted) if follows_tokens else None
        parts = self._parts_for(states)
        decode = parts.encoder.segmenter.decode
        if states:
            return parts, states.read(self._layout, ids, is_real, decode)
        return parts, [self._layout.read(row[keep].tolist(), decode) for row, keep in zip(ids, is_real, strict=True)]

    def _parts_for(self, states: TokenStates | None) -> TorchParts:
        store = self._store_in_force()
        segmenter = segmenter_of(self.tokenizer, self._layout, store.memory.kernel.views)
        corpus = getattr(self, "corpus", None)
        retrieval = None
        if corpus is not None:
            from ..papers.corpus import CorpusRetrieval

            retrieval = CorpusRetrieval(corpus, self.query_encoder, segmenter, self.config.fusion_k)
        encoder = TorchEncoder(
            config=self.config,
            segmenter=segmenter,
            backbone=self.backbone,
            projection=getattr(self, "projection", None),
            query_encoder=getattr(self, "query_encoder", None),
            retrieval=retrieval,
            fusion=getattr(self, "fusion", None),
            device=self.device,
            evaluating=partial(evaluating, self, self.device),
            states=states,
            shortcuts=self.shortcuts,
        )
        readout_class = READOUTS[readout_name(self, store.memory)]
        if readout_class is None:
            mixture = self._mixture(encoder)
            return TorchParts(encoder, mixture, store, corpus, mixture.decide_on_tokens)
        readout = readout_class(self.config.num_neighbors, self.config.has_common_direction)
        return TorchParts(encoder, readout, store, corpus, partial(_decide_in_numpy, readout, encoder))

    def _mixture(self, encoder: TorchEncoder) -> "Mixture":
        from ..papers.mixture import Mixture

        return Mixture.of(encoder, self.retriever, self.label_head)

    @property
    def _memory(self) -> Memory:
        return self._store_in_force().memory

    def _after_edit(self) -> None:
        self._store_in_force()

    def _store_in_force(self) -> MemoryStore:
        """Return the active store. Edits and adapters change the classes, which the config must follow."""
        if hasattr(self, "peft_config"):
            from .adapters import check_adapters

            check_adapters(self)
        store = self.memory.current_store()
        names = [str(label) for label in store.memory.labels]
        if names != self._labels_in_config:
            self.config.update(label_maps(names))
            self._labels_in_config = names
        settings = self.config.key_settings()
        for name, value in (dict.fromkeys(MIXTURE_SETTINGS) | store.memory.key_settings).items():
            if settings.get(name) != value:
                raise UsageError(
                    f"The memory was built with {name}={value!r}, but this model has {settings.get(name)!r}. "
                    "Load it with the settings it was trained with, or train again."
                )
        return store


def check_class_names(model: RetrievalPreTrainedModel) -> None:
    """Refuse names that were written into the config, which only mirrors the memory."""
    with model._parts.store.lock:  # or another thread's edit could come between the two
        names = list(map(str, model.labels))
        if list(model.config.id2label.values()) != names:
            raise UsageError(
                f"Setting config.id2label renames no class, and they are still {quote_values(names)}. Give id2label to "
                "`from_pretrained`, or use `rename_class`."
            )


def readout_name(model: PreTrainedModel, memory: Memory) -> str:
    """Name the readout in force. A trained adapter brings its own, since PEFT loads none of its config."""
    is_adapted = has_adapter(model) and "training" in memory.report
    return memory.calibration.readout if is_adapted else model.config.readout


def has_adapter(model: PreTrainedModel) -> bool:
    return hasattr(model.memory, "modules_to_save")


def _decide_in_numpy(
    readout: Readout, encoder: TorchEncoder, memory: Memory, inputs: list[Input]
) -> tuple[Tensor, Decision]:
    """Ask a readout that needs no torch. Return the inputs' vectors too. Neither carries a gradient."""
    keyed = encoder.keyed(inputs)
    size = len(inputs)
    textless = Encoded(keyed.arrays, keyed.chunks, ("",) * size, (None,) * size, (Coverage(),) * size)
    encoded = pool_chunks(memory, textless)
    found = readout.logits(memory, Block(encoded))
    arrays = (memory.kernel.views.part(encoded.keys), found.log_weights, found.logits)
    vectors, log_weights, votes = (torch.tensor(array, dtype=torch.float32, device=encoder.device) for array in arrays)
    return vectors, Decision(torch.full_like(log_weights, -1).long(), log_weights, votes)
