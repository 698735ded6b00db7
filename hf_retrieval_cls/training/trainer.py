"""The Trainer subclass."""

import copy
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback
from transformers.trainer_utils import TrainOutput

from ..data.examples import Examples, check_unique_ids, load_examples
from ..model.adapters import has_adapter
from ..model.errors import UsageError, logger
from ..model.inference import fingerprints
from .arguments import RetrievalTrainingArguments, fill_defaults
from .batching import Collator, Tokenized, balance, label_indices, tokenized
from .calibration import LEAST_ROWS, calibrate, held_out_rows
from .checkpoints import resolve_checkpoint
from .keys import KeyKeeper, numbered, rejoin, remember
from .label_names import anchor_names, forget_names, helpful_names
from .logs import ProgressBar, TermLog, row_taus
from .parameters import freeze, parameter_groups
from .search import ArchitectureSearch


class RetrievalTrainer(Trainer):
    """Trains a retrieval-augmented classifier on raw text, and fills its memory with the training examples.

    Data sets are anything that `read_examples` reads. The other arguments are the Trainer's own.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: Any = None,
        args: RetrievalTrainingArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        compute_metrics: Any = None,
        callbacks: list[Any] | None = None,
        **options: Any,
    ) -> None:
        self._classifier = model.get_base_model() if hasattr(model, "get_base_model") else model
        if not hasattr(self._classifier, "memory"):
            raise UsageError("RetrievalTrainer needs a retrieval-augmented `model`. Build one with `from_encoder`.")
        if args is not None and not isinstance(args, RetrievalTrainingArguments):
            raise UsageError(f"args is a {type(args).__name__}. Use RetrievalTrainingArguments, which takes the same.")
        # A copy, since defaults that suit this data set are written into it.
        args = copy.copy(args) if args is not None else RetrievalTrainingArguments()
        self._train_examples = None if train_dataset is None else load_examples(train_dataset)
        self._eval_examples = None
        if eval_dataset is not None:
            named = _named_sets(eval_dataset)
            sets = {name: load_examples(data, split="validation") for name, data in named.items()}
            self._eval_examples = next(iter(sets.values()))
            ready = {name: tokenized(self._classifier, examples) for name, examples in sets.items()}
            eval_dataset = ready if named is eval_dataset else ready[""]
        self._held_out = self._choose_held_out(args)
        size = len(self._train_examples or ()) - len(self._held_out)
        fill_defaults(args, self._classifier.config, size, lora=has_adapter(self._classifier))
        freeze(self._classifier, args)

        self._keys = KeyKeeper(self._classifier, progress=not args.disable_tqdm)
        self._terms = TermLog()
        self._search: ArchitectureSearch | None = None
        self._user_metrics = compute_metrics
        self._rows_in_update = 0
        self._finished = False
        options.setdefault("processing_class", self._classifier.tokenizer)
        options.setdefault("data_collator", Collator(self._classifier.config.special_ids["pad"]))
        super().__init__(
            model=model,
            args=args,
            eval_dataset=eval_dataset,
            compute_metrics=self._metrics,
            callbacks=[_Events(self), *(callbacks or [])],
            **options,
        )
        if self.pop_callback(ProgressCallback):
            self.add_callback(ProgressBar)
        self.remove_callback(PrinterCallback)
        if self._train_examples is not None:
            self._take_training_data(self._train_examples)

    def train(self, resume_from_checkpoint: Any = None, **options: Any) -> TrainOutput:
        """With `max_steps=0` the memory is filled and nothing is trained."""
        if self._train_examples is None:
            raise UsageError("There is nothing to train on. Give the trainer a train_dataset.")
        if self._finished:
            self._take_training_data(self._train_examples)  # finishing moved the memory's rows
        if self.args.max_steps == 0:
            result = TrainOutput(0, 0.0, {})
        else:
            checkpoint = None
            if request := resume_from_checkpoint or self.args.resume_from_checkpoint:
                checkpoint = resolve_checkpoint(request, self.args, self._classifier)
                if self._search:
                    self._search.load(checkpoint)
            self._mark_trained(self._train_examples)
            result = super().train(resume_from_checkpoint=checkpoint and str(checkpoint), **options)
        self._finish(self._train_examples, result.global_step)
        return result

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Eq. 9. `global_step` is the same for all micro-batches of an update, so all get the term or none."""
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

    def get_batch_samples(self, *args: Any, **options: Any) -> Any:
        batches, count = super().get_batch_samples(*args, **options)
        self._rows_in_update = sum(len(batch["labels"]) for batch in batches)
        return batches, count

    def create_optimizer(self, model: Any = None) -> Any:
        if self.optimizer is None:
            groups = parameter_groups(
                self._classifier, self.args, set(self.get_decay_parameter_names(self._classifier))
            )
            kind, settings = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, self.model)
            self.optimizer: Any = kind(groups, **settings)
        return self.optimizer

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        is_own = eval_dataset is None or (isinstance(self.eval_dataset, dict) and isinstance(eval_dataset, str))
        return super().get_eval_dataloader(eval_dataset if is_own else self._tokenized(eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return super().get_test_dataloader(self._tokenized(test_dataset))

    def evaluation_loop(self, *args: Any, **options: Any) -> Any:
        self._keys.refresh()
        return super().evaluation_loop(*args, **options)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._terms.flush())
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A complete model with fresh keys. The arguments are not pickled beside it; its card lists the main ones."""
        self._keys.refresh()
        folder = Path(output_dir or self.args.output_dir)
        if self.args.should_save:
            self._classifier.save_pretrained(folder)
            if self._search and self.is_in_train:
                self._search.save(folder)
        self.accelerator.wait_for_everyone()
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def create_model_card(self, *args: Any, **options: Any) -> None:
        """The card is part of every save."""
        if self.args.should_save:
            self._classifier.save_pretrained(self.args.output_dir)

    def push_to_hub(self, commit_message: str | None = "End of training", **options: Any) -> Any:
        """Upload the model as `model.push_to_hub` does, whose options this takes. Checkpoints stay behind."""
        self._keys.refresh()
        if not self.is_world_process_zero():
            return None
        options.pop("blocking", None)
        args = self.args
        defaults = {"private": args.hub_private_repo, "token": args.hub_token, "revision": args.hub_revision}
        repo_id = self.hub_model_id or args.hub_model_id or Path(args.output_dir).resolve().name
        return self._classifier.push_to_hub(repo_id, commit_message=commit_message, **(defaults | options))

    def _tokenized(self, data: Any) -> Tokenized:
        return data if isinstance(data, Tokenized) else tokenized(self._classifier, load_examples(data, split="test"))

    def _metrics(self, evaluation: Any, **options: Any) -> dict[str, float]:
        from ..reporting.metrics import classification_metrics  # scikit-learn takes two seconds to import

        extra = {}
        if self.args.diagnostics:
            evaluation.predictions, taus = evaluation.predictions
            extra["kendall_tau_prime"] = float((taus > 0).mean())
        if self._user_metrics is not None:
            return {**self._user_metrics(evaluation, **options), **extra}
        return {**classification_metrics(evaluation.predictions.argmax(-1), evaluation.label_ids), **extra}

    def _choose_held_out(self, args: RetrievalTrainingArguments) -> list[int]:
        """Rows kept from the gradient steps, when the search or the calibration has no evaluation data."""
        examples, searching = self._train_examples, self._classifier.config.fusion == "search"
        if examples is None or self._eval_examples or args.max_steps == 0 or not (searching or args.calibrate):
            return []
        rows = held_out_rows(examples, args)
        if searching and not rows:
            raise UsageError(f"{examples.name} is too small to split for fusion='search'. Give an evaluation file.")
        if not searching and len(rows) < LEAST_ROWS:
            return []
        logger.warning(
            "With no evaluation data, %d of the %d training rows are held out for %s. They join the memory afterwards.",
            *(len(rows), len(examples), "the architecture search" if searching else "calibration"),
        )
        return rows

    def _take_training_data(self, examples: Examples) -> None:
        model = self._classifier
        check_unique_ids(examples)
        label_indices(model, examples)
        model._state().required_texts("Training")
        if hasattr(model, "corpus") and not model.corpus.manifest():
            model.set_corpus([*examples.texts, *filter(None, examples.text_pairs)])
        if self._held_out and not len(model._state()):
            self._train_examples = examples = numbered(examples, model._state())
        fitted = self._fitted(examples)
        rows = remember(model, fitted, label_indices(model, fitted), self._keys.progress)
        self.train_dataset = tokenized(model, fitted, rows)
        if self.args.use_label_names and (names := helpful_names(model)):
            if self.args.max_steps != 0:
                self.train_dataset += tokenized(
                    model, names, remember(model, names, label_indices(model, names), False)
                )
            elif model.config.fusion == "none":
                anchor_names(model, names)
        if self.args.balance_classes:
            balance(self.train_dataset)
        self._finished = False
        if model.config.fusion == "search" and self.args.max_steps != 0:
            validation = tokenized(model, self._eval_examples or examples.select(self._held_out))
            self._search = ArchitectureSearch(model, validation, self.args, self.accelerator)

    def _fitted(self, examples: Examples) -> Examples:
        return examples.select(sorted(set(range(len(examples))) - set(self._held_out)))

    def _mark_trained(self, examples: Examples) -> None:
        """Note what the weights are about to learn from, and drop what was measured with the old ones."""
        fitted, memory = self._fitted(examples), self._classifier.memory
        seen = torch.cat([memory.read().trained, fingerprints(self._classifier, fitted.texts, fitted.text_pairs)])
        name_keys = torch.zeros_like(memory.read().name_keys)
        memory.update_fields(trained=seen.unique(), name_keys=name_keys, calibration={}, report={})

    def _finish(self, examples: Examples, steps: int) -> None:
        model, args, self._finished = self._classifier, self.args, True
        forget_names(model)
        self._keys.refresh()
        if self._held_out:
            rejoin(model, examples, label_indices(model, examples), self._keys.progress)
        if args.calibrate:
            # Without a gradient step, the encoder has seen none of the training rows.
            calibrate(model, self._eval_examples or (examples.select(self._held_out) if steps else examples))
        if hasattr(model, "fusion"):
            model.config.fusion_architecture = model.fusion.architecture()
        batch = args.train_batch_size * args.world_size * args.gradient_accumulation_steps
        settings = {"steps": steps, "batch size": batch, "learning rate": args.learning_rate, "seed": args.seed}
        settings["frozen layers"] = args.freeze_layers
        model.memory.update_fields(report={**model.memory.read().report, "training": settings})
        self.model.eval()


class _Events(TrainerCallback):
    def __init__(self, trainer: RetrievalTrainer) -> None:
        self.trainer = trainer

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.trainer._search:
            self.trainer._terms.add("architecture_loss", self.trainer._search.step(state.global_step))

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.diagnostics:
            self.trainer._terms.add_gradient(self.trainer._classifier.retriever)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.trainer._keys.after_update()
        if args.key_refresh_steps and state.global_step % args.key_refresh_steps == 0:
            self.trainer._keys.refresh()


def _named_sets(data: Any) -> dict[str, Any]:
    """The Trainer takes a dict of evaluation sets. A dict of columns is one set."""
    is_named = isinstance(data, dict) and all(
        not isinstance(part, list) or (part and isinstance(part[0], dict)) for part in data.values()
    )
    return data if is_named else {"": data}
