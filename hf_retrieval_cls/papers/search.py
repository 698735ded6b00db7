"""The upper level of ReFusion's bi-level search. The Trainer's own steps are the lower."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from ..support import UsageError

if TYPE_CHECKING:
    from ..training.arguments import RetrievalTrainingArguments
    from ..training.batching import Collate, Tokenized

STATE_FILE = "architecture_optimizer.safetensors"


@dataclass(eq=False)
class ArchitectureSearch:
    """Trains alpha, which learns from validation batches and from nothing else."""

    model: PreTrainedModel
    validation: "Tokenized"
    args: "RetrievalTrainingArguments"
    accelerator: Accelerator
    collate: "Collate"

    def __post_init__(self) -> None:
        self.alpha = torch.zeros_like(self.model.fusion.alpha.tensor, requires_grad=True)
        rate = self.args.architecture_learning_rate
        # These gradients can be tiny, and the usual epsilon would then damp the update.
        self.optimizer = torch.optim.Adam([self.alpha], lr=rate, betas=(0.5, 0.999), eps=1e-12)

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
