"""The Trainer subclass."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, PrinterCallback, ProgressCallback, Trainer, TrainerCallback
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from ..data.examples import Examples, examples_for
from ..data.sources import DataSource
from ..data.table import ReadOptions
from ..model.hub import check_pushable
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import has_adapter
from ..preparation.arguments import RetrievalTrainingArguments, fill_defaults, hub_destination
from ..preparation.filling import check_examples, fill_memory, finish_memory, record_uses
from ..preparation.plan import TrainingPlan, make_plan
from ..storage.writer import write_errors
from ..support.errors import UsageError
from .batching import Collator, Tokenized, tokenize_examples, training_rows
from .callbacks import ComputeMetrics, EvaluationScores, KeyKeeper, ProgressBar, StepEvents, TermLog, row_taus
from .checkpoints import check_checkpoint_folder, resolve_checkpoint
from .optimizing import ArchitectureSearch, check_frozen_layers, freeze, parameter_groups


class RetrievalTrainer(Trainer):
    """Trains a classifier on raw text, and fills its memory with the training examples.

    The model stays as it is until the first call that needs the memory filled, such as `train` or `evaluate`.

    Args:
        model: A model from `from_encoder` or `load`, which PEFT may have wrapped.
        args: The arguments. Those left at None follow the model and the data.
        train_dataset: Anything that `read_examples` reads.
        eval_dataset: The same, or a dict of such. The first also serves the search and the calibration.
        compute_metrics: By default accuracy, macro F1 and Matthews correlation, or for tags micro F1.
        callbacks: As for the Trainer.
        **options: The Trainer's other arguments.

    Example:
        >>> args = RetrievalTrainingArguments("out", max_steps=2, disable_tqdm=True)
        >>> RetrievalTrainer(model, args, train_dataset=rows).train().global_step
        2
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: nn.Module | None = None,
        args: RetrievalTrainingArguments | None = None,
        *,
        train_dataset: DataSource | TrainingPlan | None = None,
        eval_dataset: DataSource | Mapping[str, DataSource] | None = None,
        compute_metrics: ComputeMetrics | None = None,
        callbacks: list[TrainerCallback] | None = None,
        **options: object,
    ) -> None:
        self._classifier = classifier = _unwrapped(model)
        if args is not None and not isinstance(args, RetrievalTrainingArguments):
            raise UsageError(f"args is a {type(args).__name__}. Use RetrievalTrainingArguments, which takes the same.")
        # A copy, since defaults that suit this data set are written into it.
        args = copy.copy(args) if args is not None else RetrievalTrainingArguments()
        eval_sets = _evaluation_sets(eval_dataset, classifier)
        self._plan = None if train_dataset is None else self._planned(train_dataset, eval_sets, args, callbacks or [])
        fill_defaults(
            args, classifier.config, len(self._plan.training) if self._plan else 0, lora=has_adapter(classifier)
        )
        check_frozen_layers(classifier, args)

        self._keys = KeyKeeper(classifier, progress=not args.disable_tqdm)
        self._terms = TermLog()
        self._events = StepEvents(classifier, self._keys, self._terms)
        self._rows_in_update = 0
        self._is_prepared = self._is_finished = False
        ready = {name: tokenize_examples(classifier.parts, examples) for name, examples in eval_sets.items()}
        options.setdefault("processing_class", classifier.tokenizer)
        options.setdefault("data_collator", Collator(classifier.config.special_ids["pad"]))
        super().__init__(
            model=model,
            args=args,
            train_dataset=tokenize_examples(classifier.parts, self._plan.training) if self._plan else None,
            eval_dataset=ready.get("", ready or None),
            compute_metrics=EvaluationScores(args, compute_metrics, classifier),
            callbacks=[self._events, *(callbacks or [])],
            **options,
        )
        if self.pop_callback(ProgressCallback):
            self.add_callback(ProgressBar)
        self.remove_callback(PrinterCallback)

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **options: object) -> TrainOutput:
        """Train, and leave the model with fresh keys. With `max_steps=0`, only fill its memory.

        Args:
            resume_from_checkpoint: A checkpoint, or True for the last whole one in `output_dir`.
            **options: Those of the Trainer's `train`.

        Returns:
            The steps, the loss and the timings.

        Example:
            >>> args = RetrievalTrainingArguments("out", max_steps=0)
            >>> RetrievalTrainer(model, args, train_dataset=rows).train().global_step
            0
        """
        if self._plan is None:
            raise UsageError("There is nothing to train on. Give the trainer a train_dataset.")
        args = self.args
        parts = self._classifier.parts
        trains = self.args.max_steps != 0
        self._check_destinations()
        if self._is_finished:
            self._is_prepared = self._is_finished = False  # finishing moved the memory's rows
        self._prepare()
        checkpoint = None
        if trains and (request := resume_from_checkpoint or args.resume_from_checkpoint):
            checkpoint, memory = resolve_checkpoint(request, args, self._classifier.config, parts.store.memory)
            if self._events.search:
                self._events.search.load(checkpoint)
            parts.store.restore(memory)
        record_uses(parts, self._plan, trains=trains)
        result = TrainOutput(0, 0.0, {})
        if trains:
            result = super().train(resume_from_checkpoint=str(checkpoint) if checkpoint else None, **options)
            # The best checkpoint's weights came without their keys.
            self._keys.stale |= bool(args.load_best_model_at_end)
        self._keys.refresh()
        finish_memory(self._classifier, self._plan, args, result.global_step)
        self._is_finished = True
        self.model.eval()
        return result

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        # Eq. 9. `global_step` is the same for all micro-batches of an update, so all get the term or none.
        self._prepare()
        training = model.training
        add_term = training and self.state.global_step % self.args.term_interval == 0
        outputs = model(**inputs, add_term=add_term, output_details=True)
        loss = outputs["loss"]
        if training:
            self._terms.add_batch(outputs, self.args.diagnostics)
            if "example_ids" in inputs:
                self._keys.note(inputs["example_ids"], outputs["vectors"])
            # By rows, so that a short last micro-batch counts for no more than it holds.
            loss = loss * len(inputs["labels"]) / (self._rows_in_update or len(inputs["labels"]))
        elif self.args.diagnostics:
            outputs = {"logits": outputs["logits"], "kendall_tau": row_taus(outputs)}
        else:
            outputs = {"logits": outputs["logits"]}
        return (loss, outputs) if return_outputs else loss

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
        if eval_dataset is None or (isinstance(self.eval_dataset, dict) and isinstance(eval_dataset, str)):
            return super().get_eval_dataloader(eval_dataset)
        return super().get_eval_dataloader(self._tokenized(eval_dataset))

    def get_test_dataloader(self, test_dataset: DataSource) -> DataLoader:
        return super().get_test_dataloader(self._tokenized(test_dataset))

    def evaluation_loop(self, *args: object, **options: object) -> EvalLoopOutput:
        self._make_keys_current()
        return super().evaluation_loop(*args, **options)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._terms.flush())
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save a complete model with fresh keys. The arguments are not pickled beside it; its card lists the main ones.

        Args:
            output_dir: The folder; by default that of the arguments.

        Example:
            >>> RetrievalTrainer(model, train_dataset=rows).save_model("router")
        """
        self._make_keys_current()
        folder = Path(output_dir or self.args.output_dir)
        if self.args.should_save:
            self._classifier.save_pretrained(folder)
            if self._events.search and self.is_in_train:
                with write_errors(folder):
                    self._events.search.save(folder)
        self.accelerator.wait_for_everyone()
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def create_model_card(self, *args: object, **options: object) -> None:
        # The card is part of every save.
        if self.args.should_save:
            self._classifier.save_pretrained(self.args.output_dir)

    def push_to_hub(self, commit_message: str | None = "End of training", **options: Any) -> CommitInfo | None:
        """Upload the model. Checkpoints stay behind.

        Args:
            commit_message: The commit's subject.
            **options: Those of the model's `push_to_hub`.

        Returns:
            The commit, or None on all but the main process.

        Example:
            >>> trainer.push_to_hub(include_texts=False)  # doctest: +SKIP
        """
        self._make_keys_current()
        if not self.is_world_process_zero():
            return None
        options.pop("blocking", None)
        return self._classifier.push_to_hub(commit_message=commit_message, **hub_destination(self.args) | options)

    def _planned(
        self,
        data: DataSource | TrainingPlan,
        eval_sets: dict[str, Examples],
        args: RetrievalTrainingArguments,
        callbacks: list[TrainerCallback],
    ) -> TrainingPlan:
        """Split the rows, and leave in `eval_sets` only those that may choose a checkpoint."""
        first = next(iter(eval_sets), None)
        model = self._classifier
        stops_early = any(isinstance(callback, EarlyStoppingCallback) for callback in callbacks)
        if isinstance(data, TrainingPlan):
            plan = data
        else:
            evaluation = None if first is None else eval_sets[first]
            searches = model.config.fusion == "search"
            plan = make_plan(
                _examples_for(model, data, "train"),
                evaluation,
                args,
                searches=searches,
                stops_early=stops_early,
                remembered=model.parts.store.memory.examples,
            )
            plan.announce()
        check_examples(model.parts, plan)
        if first is not None and plan.searching and (stops_early or args.load_best_model_at_end):
            eval_sets[first] = plan.searching
        return plan

    def _prepare(self) -> None:
        if self._is_prepared:
            return
        freeze(self._classifier, self.args)
        if self._plan is not None:
            self._plan, rows = fill_memory(self._classifier, self._plan, self.args)
            parts = self._classifier.parts
            self.train_dataset = training_rows(parts, self._plan.training, rows, self.args.balance_classes)
            if self._classifier.config.fusion == "search" and self.args.max_steps != 0:
                validation = tokenize_examples(parts, self._plan.searching)
                self._events.search = ArchitectureSearch(self._classifier, validation, self.args, self.accelerator)
        self._is_prepared = True

    def _make_keys_current(self) -> None:
        self._prepare()
        self._keys.refresh()

    def _check_destinations(self) -> None:
        if self.args.save_strategy != "no":
            check_checkpoint_folder(Path(self.args.output_dir))
        if self.args.push_to_hub:
            check_pushable(self._classifier, **hub_destination(self.args))

    def _tokenized(self, data: DataSource) -> Tokenized:
        if isinstance(data, Tokenized):
            return data
        examples = _examples_for(self._classifier, data, "test")
        return tokenize_examples(self._classifier.parts, examples)


def _unwrapped(model: Any) -> EncoderForRetrievalAugmentedClassification:
    """Return the classifier itself, where PEFT has wrapped it."""
    classifier = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not hasattr(classifier, "memory"):
        raise UsageError("RetrievalTrainer needs a retrieval-augmented `model`. Build one with `from_encoder`.")
    return classifier


def _examples_for(model: EncoderForRetrievalAugmentedClassification, data: DataSource, split: str) -> Examples:
    return examples_for(model.config.multi_label, data, ReadOptions(fields=model.parts.store.memory.fields), split)


def _evaluation_sets(data: Any, model: EncoderForRetrievalAugmentedClassification) -> dict[str, Examples]:
    """Read the Trainer's dict of sets. Any other data, a dict of columns too, is one set with an empty name."""
    if data is None:
        return {}
    is_named = isinstance(data, dict) and all(
        not isinstance(part, list) or (part and isinstance(part[0], dict)) for part in data.values()
    )
    return {
        name: _examples_for(model, part, "validation").to_measure_on()
        for name, part in (data if is_named else {"": data}).items()
    }
