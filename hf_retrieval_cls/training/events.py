"""What happens around each update, as a callback of the Trainer."""

from transformers import TrainerCallback, TrainerControl, TrainerState

from ..model.network import RetrievalPreTrainedModel
from .arguments import RetrievalTrainingArguments as Arguments
from .keys import KeyKeeper
from .logs import TermLog
from .search import ArchitectureSearch


class StepEvents(TrainerCallback):
    def __init__(self, model: RetrievalPreTrainedModel, keys: KeyKeeper, terms: TermLog) -> None:
        self.model, self.keys, self.terms = model, keys, terms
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
