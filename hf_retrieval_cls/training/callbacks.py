"""Filling the memory from training data, and keeping its keys in step with the encoder."""

from accelerate.utils import gather_object
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState

from ..model.memory_module import with_encoding
from ..model.network import RetrievalPreTrainedModel
from ..preparation.arguments import RetrievalTrainingArguments as Arguments
from ..preparation.processes import encode_across_processes
from .logs import TermLog
from .search import ArchitectureSearch


class KeyKeeper:
    """The keys are a cache of the texts, which each update of the encoder makes stale."""

    def __init__(self, model: RetrievalPreTrainedModel, progress: bool) -> None:
        self.model = model
        self.progress = progress
        self.stale = False
        self._pending: list[tuple[Tensor, Tensor]] = []

    def note(self, rows: Tensor, vectors: Tensor) -> None:
        self._pending.append((rows.cpu(), vectors.cpu()))

    def after_update(self) -> None:
        """Write the update's own vectors. Only now, so that all its micro-batches saw the same keys."""
        pending = gather_object(self._pending)
        self._pending = []
        self.stale = True
        if not pending:
            return
        store = self.model.parts.store
        keys = store.memory.rows.keys.copy()
        # One by one: where a row occurs twice, every process must keep the same vector.
        for rows, vectors in pending:
            for row, vector in zip(rows.tolist(), vectors.numpy(), strict=True):
                if row >= 0:
                    keys[row] = vector
        store.rebuild(lambda memory: memory.with_keys(keys))

    def refresh(self) -> None:
        if self.stale:
            parts = self.model.parts
            texts = parts.store.memory.required_texts("Training")
            pairs = parts.store.memory.text_pairs
            encoded = encode_across_processes(parts.encoder, texts, pairs, self.progress)
            parts.store.rebuild(lambda memory: with_encoding(memory, encoded, self.model.config))
            self.stale = False


class StepEvents(TrainerCallback):
    def __init__(self, model: RetrievalPreTrainedModel, keys: KeyKeeper, terms: TermLog) -> None:
        self.model = model
        self.keys = keys
        self.terms = terms
        self.search: ArchitectureSearch | None = None

    def on_step_begin(self, args: Arguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self.search:
            self.terms.add("architecture_loss", self.search.step(state.global_step))

    def on_pre_optimizer_step(self, args: Arguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if args.diagnostics:
            self.terms.add_gradient(self.model.retriever)

    def on_step_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.keys.after_update()
        if args.key_refresh_steps and state.global_step % args.key_refresh_steps == 0:
            self.keys.refresh()
