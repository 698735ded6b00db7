"""The Trainer subclass."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import (
    EarlyStoppingCallback,
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from ..data.sources import DataSource
from ..model.hub import check_pushable, open_branch
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import check_class_names, has_adapter
from ..model.new_keys import adopt_added_tokens
from ..papers.search import ArchitectureSearch
from ..storage.writer import write_errors
from ..support import UsageError, quote_values
from .arguments import RetrievalTrainingArguments, hub_destination, own_arguments
from .batching import Collate, Collator, Tokenized, tokenize_examples, training_rows
from .callbacks import ComputeMetrics, EvaluationScores, KeyKeeper, ProgressBar, StepEvents, row_diagnostics
from .checkpoints import check_checkpoint_folder, resolve_checkpoint, save_training_keys
from .filling import check_examples, fill_memory, finish_memory, record_uses
from .given_data import GivenData, read_given
from .plan import TrainingPlan, make_plan, with_holdout
from .schedule import check_arguments, fill_defaults, freeze, parameter_groups

# `fill_defaults` derives these from other arguments, which a caller or a trial may change before the next run.
_DERIVED = ("max_steps", "num_train_epochs", "head_learning_rate", "retriever_learning_rate")
_CARD_OPTIONS = (
    "language",
    "license",
    "model_name",
    "finetuned_from",
    "tasks",
    "dataset_tags",
    "dataset",
    "dataset_args",
)


class RetrievalTrainer(Trainer):
    """Trains a classifier on raw or tokenized text, and fills its memory with the training examples.

    The memory is filled by the first call that needs it, such as `train` or `evaluate`.
    docs/guides/transformers.md lists where it differs from the stock Trainer.

    Args:
        model: One of our models, which PEFT may have wrapped.
        args: `TrainingArguments`, or `RetrievalTrainingArguments`, whose defaults follow the model and the data.
        data_collator: As for the Trainer.
        train_dataset: A tokenized data set, or anything that `read_examples` reads.
        eval_dataset: The same, or a dict of such. The first also serves the search and the calibration.
        processing_class: The tokenizer that made the data's tokens; by default the model's.
        model_init: As for the Trainer.
        compute_loss_func: Refused, since the loss is the model's objective.
        compute_metrics: By default accuracy, macro F1 and Matthews correlation, or for tags micro F1.
        callbacks: As for the Trainer.
        **options: The Trainer's other arguments.

    Example:
        >>> args = RetrievalTrainingArguments("out", max_steps=2, disable_tqdm=True)
        >>> RetrievalTrainer(model, args, train_dataset=rows).train().global_step
        2
    """

    loss_is_scaled_for_ga = False
    model: Any
    train_dataset: Any
    eval_dataset: Any
    _plan: TrainingPlan | None
    _evaluation: Tokenized | dict[str, Tokenized] | None

    def __init__(
        self,
        model: nn.Module | None = None,
        args: TrainingArguments | None = None,
        data_collator: Collate | None = None,
        train_dataset: DataSource | TrainingPlan | None = None,
        eval_dataset: DataSource | Mapping[str, DataSource] | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        model_init: Callable[..., nn.Module] | None = None,
        compute_loss_func: None = None,
        compute_metrics: ComputeMetrics | None = None,
        callbacks: list[TrainerCallback] | None = None,
        **options: Any,
    ) -> None:
        if compute_loss_func is not None:
            raise UsageError(
                "compute_loss_func would replace the model's objective. To weigh the rows, give a `row_weights` column "
                "or balance_classes=True. To add to the loss, override `compute_loss`."
            )
        self.args = own_arguments(args)
        self.model_init = model_init
        if optimizer := options.get("optimizer_cls_and_kwargs"):  # our groups of parameters would override its rate
            self.args.learning_rate = optimizer[1].get("lr", self.args.learning_rate)
        self._derived: dict[str, tuple[object, object]] = {}  # what an argument was, and what was filled in for it
        self._given_tokenizer = processing_class or getattr(data_collator, "tokenizer", None)
        self._keys = KeyKeeper()
        self._events = StepEvents()
        self._rows_in_update = 0
        self._draws = torch.Generator()  # of the random neighbors, so that diagnostics leave training's draws alone
        self._take_model(model if model is not None or model_init is None else self._new_model(None))
        self._tokenizer = self._given_tokenizer or self._classifier.tokenizer
        self._read_training(train_dataset)
        self._read_evaluation(eval_dataset)
        self._plan_run(callbacks or [])
        # Our metrics need the logits, so they give way to a caller's own preparation of them.
        has_metrics = compute_metrics or not options.get("preprocess_logits_for_metrics")
        super().__init__(
            model=model,
            args=self.args,
            data_collator=Collator(self._classifier.config.special_ids["pad"], data_collator),
            train_dataset=self.train_dataset,
            eval_dataset=self.eval_dataset,
            processing_class=self._tokenizer,
            model_init=model_init,
            compute_metrics=EvaluationScores(self.args, compute_metrics, self._keys) if has_metrics else None,
            callbacks=[self._keys, self._events, *(callbacks or [])],
            **options,
        )
        self.model_accepts_loss_kwargs = False
        if args is None or isinstance(args, RetrievalTrainingArguments):
            if self.pop_callback(ProgressCallback):
                self.add_callback(ProgressBar)
            self.remove_callback(PrinterCallback)

    def train(
        self, resume_from_checkpoint: str | Path | bool | None = None, trial: object = None, **options: object
    ) -> TrainOutput:
        """Train, and leave the model with fresh keys. With `max_steps=0`, only fill its memory.

        Args:
            resume_from_checkpoint: A checkpoint, or True for the last whole one in `output_dir`.
            trial: As for the Trainer; `hyperparameter_search` passes it.
            **options: Those of the Trainer's `train`.

        Returns:
            The steps, the loss and the timings.

        Example:
            >>> args = RetrievalTrainingArguments("out", max_steps=0)
            >>> RetrievalTrainer(model, args, train_dataset=rows).train().global_step
            0
        """
        self._start_run(trial)
        if self._plan is None:
            raise UsageError("There is nothing to train on. Give the trainer a train_dataset.")
        args = self.args
        parts = self._classifier._parts
        trains = args.max_steps != 0
        if args.save_strategy != "no":
            check_checkpoint_folder(Path(args.output_dir))
        if args.push_to_hub:
            check_pushable(self._classifier, **hub_destination(args))
        self._prepare()
        checkpoint = None
        if trains and (request := resume_from_checkpoint or args.resume_from_checkpoint):
            checkpoint, resumed_keys = resolve_checkpoint(request, args, self._classifier.config, parts.store.memory)
            if self._events.search:
                self._events.search.load(checkpoint)
        record_uses(parts, self._plan, trains=trains)
        if checkpoint:
            memory = parts.store.memory
            self._keys.resumed = replace(memory, rows=memory.rows.with_arrays(keys=resumed_keys))
        result = TrainOutput(0, 0.0, {})
        if trains:
            result = super().train(str(checkpoint) if checkpoint else None, trial, **options)
            # The best checkpoint's weights came without their keys.
            self._keys.stale |= bool(args.load_best_model_at_end)
        self._keys.refresh()
        finish_memory(self._classifier, self._plan, args, result.global_step)
        self._is_finished = True
        self.model.eval()
        return result

    def call_model_init(self, trial: object = None) -> nn.Module:
        return self._model  # it was made ahead of the Trainer's call, since its memory had to be filled

    def training_step(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        # None of this is in `compute_loss`, so that it holds for a subclass with a loss of its own too.
        self._prepare()
        # The Trainer divides by this. By rows, a short last micro-batch counts for no more than it holds.
        self.current_gradient_accumulation_steps = max(1, self._rows_in_update / len(inputs["labels"]))
        inputs = inputs | {"add_term": self._adds_term, "output_details": True, "return_dict": True}
        with self._classifier.register_forward_hook(self._note_batch, with_kwargs=True):
            return super().training_step(model, inputs, num_items_in_batch)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        if model.training:
            return super().compute_loss(model, {"add_term": self._adds_term} | inputs, return_outputs)
        if not self.args.diagnostics:
            return super().compute_loss(model, inputs, return_outputs)
        outputs = model(**inputs, output_details=True, return_dict=True)
        shown = {"logits": outputs["logits"], "diagnostics": row_diagnostics(self._classifier, outputs, self._draws)}
        return (outputs["loss"], shown) if return_outputs else outputs["loss"]

    def get_batch_samples(self, *args: object, **options: object) -> tuple[list[dict[str, Tensor]], Tensor | None]:
        batches, count = super().get_batch_samples(*args, **options)
        self._rows_in_update = sum(len(batch["labels"]) for batch in batches)
        return batches, count

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        self._prepare()
        if self.optimizer is None:
            decayed = set(self.get_decay_parameter_names(self._classifier))
            kind, settings = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, self.model)
            self.optimizer: torch.optim.Optimizer = kind(
                parameter_groups(self._classifier, self.args, decayed), **settings
            )
        return self.optimizer

    def get_train_dataloader(self) -> DataLoader:
        self._prepare()
        return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: DataSource | None = None) -> DataLoader:
        if isinstance(self.eval_dataset, dict) and isinstance(eval_dataset, str):
            return super().get_eval_dataloader(eval_dataset)
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        return super().get_eval_dataloader(None if data is None else self._tokenized(data, every_row=False))

    def get_test_dataloader(self, test_dataset: DataSource) -> DataLoader:
        return super().get_test_dataloader(self._tokenized(test_dataset, every_row=True))

    def evaluation_loop(self, *args: object, **options: object) -> EvalLoopOutput:
        self._prepare()
        self._keys.refresh_until_next_step()
        self._draws.manual_seed(self.args.seed)
        return super().evaluation_loop(*args, **options)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._events.flush())
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save a complete model with fresh keys. The arguments are not pickled beside it; its card lists the main ones.

        Args:
            output_dir: The folder; by default that of the arguments.

        Example:
            >>> RetrievalTrainer(model, train_dataset=rows).save_model("router")
        """
        self._prepare()
        self._keys.refresh_until_next_step()
        folder = Path(output_dir or self.args.output_dir)
        if self.args.should_save:
            self._classifier.save_pretrained(folder)
            if _internal_call and self.is_in_train and not self.args.save_only_model:
                with write_errors(folder):
                    save_training_keys(self._keys.running, folder)
                    if self._events.search:
                        self._events.search.save(folder)
        self.accelerator.wait_for_everyone()
        if self.args.push_to_hub and not _internal_call:
            self._push("Model save")

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        # The stock method makes a public repository, and the memory is the user's own text.
        if self.is_world_process_zero():
            self.hub_model_id = open_branch(**hub_destination(self.args)).repo_id
            self.push_in_progress = None

    def create_model_card(self, **options: Any) -> None:
        self._take_card_options(options)
        self.save_model(_internal_call=True)  # the card is part of every save

    def push_to_hub(self, commit_message: str | None = "End of training", **options: Any) -> CommitInfo | None:
        """Save the model to `output_dir`, and upload it. Checkpoints stay behind.

        Args:
            commit_message: The commit's subject.
            **options: Those of the model's `push_to_hub`.

        Returns:
            The commit, or None on all but the main process.

        Example:
            >>> trainer.push_to_hub(include_texts=False)  # doctest: +SKIP
        """
        if not options.pop("blocking", True):
            raise UsageError(
                "blocking=False is not supported, since the next step would change the model. Leave it out."
            )
        self._take_card_options(options)
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self.save_model(_internal_call=True)
        return self._push(commit_message, **options)

    @property
    def _adds_term(self) -> bool:
        """Follow Eq. 9. `global_step` is the same for all micro-batches of an update, so all get the term or none."""
        return bool(self.state.global_step % self.args.term_interval == 0)

    def _note_batch(self, _: nn.Module, __: object, inputs: dict[str, Any], outputs: dict[str, Tensor]) -> None:
        if inputs.get("output_details"):
            self._events.add_batch(outputs, self.args.diagnostics and "gold_log_odds" in outputs)
            if "example_ids" in inputs:
                self._keys.note(inputs["example_ids"], outputs["vectors"])

    def _push(self, commit_message: str | None, **options: Any) -> CommitInfo | None:
        if not self.is_world_process_zero():
            return None
        return self._classifier.push_to_hub(commit_message=commit_message, **hub_destination(self.args) | options)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        # The stock method would upload the weights without their memory, and a pickle of the arguments.
        if self.args.hub_strategy == "every_save":
            self._push(f"Training in progress, step {self.state.global_step}")

    def _take_card_options(self, options: dict[str, Any]) -> None:
        self._classifier.add_model_tags(options.pop("tags", None) or [])
        if named := [name for name in _CARD_OPTIONS if options.pop(name, None) is not None]:
            raise UsageError(
                f"The model writes its own card, and cannot take {quote_values(named)}. Put them into the metadata of "
                "the repository's README.md, which later pushes keep."
            )

    def _new_model(self, trial: object) -> nn.Module:
        set_seed(self.args.seed)
        return super().call_model_init(trial)

    def _take_model(self, model: Any) -> None:
        classifier = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT may have wrapped it
        if not hasattr(classifier, "memory"):
            raise UsageError(
                "RetrievalTrainer needs a retrieval-augmented `model`. Make one with its `from_pretrained`."
            )
        if classifier is not model and not has_adapter(classifier):
            raise UsageError("Prompt learning would not reach the memory's keys. Use an adapter such as LoRA.")
        self._model: nn.Module = model
        self._classifier: EncoderForRetrievalAugmentedClassification = classifier
        if self._given_tokenizer not in (None, classifier.tokenizer):
            adopt_added_tokens(classifier, self._given_tokenizer)
        self._keys.follow(classifier, progress=not self.args.disable_tqdm)

    def _start_run(self, trial: object) -> None:
        """Take up what has changed since the last run: the model, a trial's arguments or the data."""
        for name, (given, filled) in self._derived.items():
            if getattr(self.args, name) is filled:
                setattr(self.args, name, given)
        if self.model_init is not None:
            self._take_model(self._new_model(trial))
            self.model = self.model_wrapped = self._model.to(self.args.device)
            self._hp_search_setup(trial)
        if has_new_rows := not isinstance(self.train_dataset, Tokenized):
            self._read_training(self.train_dataset)
        if has_new_evaluation := self.eval_dataset is not self._evaluation:
            self._read_evaluation(self.eval_dataset)
        if has_new_rows or has_new_evaluation or self.model_init is not None:
            self._plan_run(self.callback_handler.callbacks)
        else:
            self._fill_defaults()
        if self._is_finished:
            self._is_prepared = self._is_finished = False  # finishing moved the memory's rows
        check_class_names(self._classifier)

    def _read_training(self, data: Any) -> None:
        is_split = isinstance(data, TrainingPlan)  # by `fit`
        self._given_plan = data if is_split else None
        self._given_rows = None if is_split or data is None else self._read(data, "train")

    def _read_evaluation(self, data: Any) -> None:
        """Read the Trainer's dict of sets. Any other data, a dict of columns too, is one set with an empty name."""
        is_named = isinstance(data, dict) and all(
            not isinstance(part, list) or (part and isinstance(part[0], dict)) for part in data.values()
        )
        sets = {} if data is None else data if is_named else {"": data}
        self._given_sets = {name: self._read(part, "validation") for name, part in sets.items()}

    def _read(self, data: Any, split: str, *, every_row: bool = False) -> GivenData:
        return read_given(self._classifier, data, self._tokenizer, split, every_row=every_row)

    def _tokenized(self, data: Any, *, every_row: bool) -> Tokenized:
        if isinstance(data, Tokenized):
            return data
        given = self._read(data, "test", every_row=every_row)
        return tokenize_examples(self._classifier._parts, given.examples, given)

    def _plan_run(self, callbacks: list[TrainerCallback]) -> None:
        """Split the rows. Where the first evaluation set chooses a checkpoint, it gives up those that calibrate."""
        args = self.args
        parts = self._classifier._parts
        stops_early = any(isinstance(callback, EarlyStoppingCallback) for callback in callbacks)
        sets = {name: given.examples.to_measure_on() for name, given in self._given_sets.items()}
        plan = self._given_plan
        if self._given_rows is not None:
            plan = make_plan(
                self._given_rows.examples,
                next(iter(sets.values()), None),
                args,
                searches=self._classifier.config.fusion == "search",
                stops_early=stops_early,
                remembered=parts.store.memory.examples,
            )
            if args.calibrate and not plan.is_measured:
                plan = with_holdout(plan, args.holdout_fraction, args.seed)
            plan.announce()
        if plan is not None:
            check_examples(parts, plan)
            if sets and plan.validation and (stops_early or args.load_best_model_at_end):
                sets[next(iter(sets))] = plan.validation
        evaluation = {name: tokenize_examples(parts, sets[name], self._given_sets[name]) for name in sets}
        self.train_dataset = tokenize_examples(parts, plan.training, self._given_rows) if plan else None
        self.eval_dataset = self._evaluation = evaluation.get("", evaluation or None)
        self._plan = plan
        self._fill_defaults()
        self._is_prepared = self._is_finished = False

    def _fill_defaults(self) -> None:
        model = self._classifier
        given = {name: getattr(self.args, name) for name in _DERIVED}
        fill_defaults(self.args, model.config, len(self._plan.training) if self._plan else 0, lora=has_adapter(model))
        self._derived = {name: (value, getattr(self.args, name)) for name, value in given.items()}
        check_arguments(model, self.args)

    def _prepare(self) -> None:
        if self._is_prepared:
            return
        model = self._classifier
        args = self.args
        freeze(model, args)
        if self._plan is not None:
            self._plan, rows = fill_memory(model, self._plan, args)
            self.train_dataset = training_rows(model._parts, self._plan, rows, args.balance_classes, self._given_rows)
            if model.config.fusion == "search" and args.max_steps != 0:
                # Its rows are from the first evaluation set, or else held out.
                given = self._given_rows and next(iter(self._given_sets.values()), self._given_rows)
                validation = tokenize_examples(model._parts, self._plan.validation, given)
                collate = self._get_collator_with_removed_columns(self.data_collator)
                self._events.search = ArchitectureSearch(model, validation, args, self.accelerator, collate)
        self._is_prepared = True
