"""Which parameters train and at what rate, and the upper level of ReFusion's bi-level search."""

import random
from collections.abc import Collection
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from torch import nn

from ..encoders.families import layers_of
from ..model.network import RetrievalPreTrainedModel, has_adapter
from ..preparation.arguments import RetrievalTrainingArguments, lora_factor
from ..support.errors import UsageError
from .batching import Collate, Tokenized

STATE_FILE = "architecture_optimizer.safetensors"


class ArchitectureSearch:
    """Trains alpha, which learns from validation batches and from nothing else."""

    def __init__(
        self,
        model: RetrievalPreTrainedModel,
        validation: Tokenized,
        args: RetrievalTrainingArguments,
        accelerator: Accelerator,
        collate: Collate,
    ) -> None:
        self.model = model
        self.validation = validation
        self.args = args
        self.accelerator = accelerator
        self.collate = collate
        self.alpha = torch.zeros_like(model.fusion.alpha.tensor, requires_grad=True)
        # These gradients can be tiny, and the usual epsilon would then damp the update.
        self.optimizer = torch.optim.Adam(
            [self.alpha], lr=args.architecture_learning_rate, betas=(0.5, 0.999), eps=1e-12
        )

    def step(self, global_step: int) -> float:
        """Make one first-order DARTS update, and return the validation loss."""
        slot = self.model.fusion.alpha
        self.alpha.data.copy_(slot.tensor)
        slot.tensor = self.alpha
        self.model.train()
        batches = self._validation_batches(global_step)
        gradient = torch.zeros_like(self.alpha)
        mean_loss = 0.0
        try:
            for batch in batches:
                with self.accelerator.autocast():
                    loss = self.model(**batch).loss / len(batches)
                # Unlike backward(), this leaves the .grad of every model weight alone.
                gradient += torch.autograd.grad(loss, self.alpha)[0]
                mean_loss += loss.item()
            self.alpha.grad = self.accelerator.reduce(gradient.to(self.accelerator.device), "mean").cpu()
            if self.alpha.grad.isfinite().all():
                self.optimizer.step()
        finally:
            slot.tensor = self.alpha.detach().clone()
        return mean_loss

    def save(self, folder: Path) -> None:
        save_file(dict(self.optimizer.state[self.alpha]), folder / STATE_FILE)

    def load(self, folder: Path) -> None:
        if not (folder / STATE_FILE).is_file():
            raise UsageError(f"{folder} lacks {STATE_FILE}, so the search cannot resume. Use another checkpoint.")
        state = load_file(folder / STATE_FILE)
        self.optimizer.state[self.alpha] = {name: value.clone() for name, value in state.items()}

    def _validation_batches(self, global_step: int) -> list[dict[str, torch.Tensor]]:
        """Return this process's share of a draw that depends on the step alone, so that a resumed run repeats it."""
        args = self.args
        batch_size = args.train_batch_size
        total = batch_size * args.world_size * args.gradient_accumulation_steps
        generator = random.Random(f"{args.seed}/{global_step}")
        count = len(self.validation)
        rows: list[int] = []
        while len(rows) < total:
            rows += generator.sample(range(count), min(count, total - len(rows)))
        starts = range(args.process_index * batch_size, total, batch_size * args.world_size)
        batches = (self.collate([self.validation[row] for row in rows[start : start + batch_size]]) for start in starts)
        return [{name: tensor.to(args.device) for name, tensor in batch.items()} for batch in batches]


def check_arguments(model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments) -> None:
    if (args.fp16 or args.fp16_full_eval) and "t5" in model.config.encoder_config.model_type:
        raise UsageError("T5 overflows in fp16, which would leave the memory without usable keys. Use bf16.")
    config = model.config
    term_skips_the_classifier = config.objective == "r-l" and config.has_unlabelled_neighbors
    if term_skips_the_classifier and not config.likelihood_weight and args.max_steps != 0:
        raise UsageError(
            "Without the memory's labels, R-L's term trains only the retriever, so under likelihood_weight=0 the "
            "classifier would learn nothing. Leave likelihood_weight out."
        )
    layers = len(layers_of(model.backbone))
    if args.freeze_layers > layers:
        raise UsageError(f"freeze_layers={args.freeze_layers} is more than the encoder has. Give {layers} or less.")


def freeze(model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments) -> None:
    encoder = model.backbone.base_model
    if args.freeze_embeddings or args.freeze_layers:
        embeddings = getattr(encoder, "embeddings", encoder.get_input_embeddings())
        embeddings.requires_grad_(False)
    layers_of(encoder)[: args.freeze_layers].requires_grad_(False)
    if args.max_steps != 0 and not any(weight.requires_grad for weight in model.parameters()):
        raise UsageError("Every parameter is frozen, so there is nothing to train. Unfreeze some, or use max_steps=0.")


def parameter_groups(
    model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments, decayed: Collection[str]
) -> list[dict[str, object]]:
    """Group the trainable parameters by learning rate and weight decay. `decayed` names those that may decay."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_ranker = name.endswith(("rank_logits", "cutoff_logits"))
            decay = args.weight_decay if name in decayed and not is_ranker else 0.0
            rate = args.fusion_learning_rate if is_ranker else _learning_rate(model, args, name)
            groups.setdefault((rate, decay), []).append(weight)
    return [{"params": weights, "lr": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]


def _learning_rate(model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments, name: str) -> float:
    if name.startswith("retriever."):
        return args.retriever_learning_rate or 0.0
    rate = (args.head_learning_rate if name.startswith("label_head.") else args.learning_rate) or 0.0
    # LoRA's factors take a far higher rate than usual. The head's square residual is a whole matrix, and does not.
    return rate / lora_factor(model.config) if has_adapter(model) and name.endswith(".residual") else rate
