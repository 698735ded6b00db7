"""From data to a trained classifier in one call."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn
from transformers import EarlyStoppingCallback, set_seed

from ..core.errors import UsageError, listed, logger
from ..core.folder import check_destination
from ..core.labels import check_classes, label_key
from ..core.model_options import ModelOptions
from ..core.options import field_names, reject_unknown
from ..data.examples import Examples, check_unique_ids, load_examples
from ..data.options import ReadOptions
from ..data.sources import DataSource
from ..model.building import checked_options
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.remote_code import shipped_files
from .arguments import RetrievalTrainingArguments
from .indexing import corpus_source
from .plan import TrainingPlan, make_plan
from .recipe import ENCODERS, Recipe, choose_recipe, layers_to_freeze
from .trainer import RetrievalTrainer, unwrapped


def fit(
    data: DataSource,
    *,
    output_dir: str | PathLike[str] | None = None,
    eval_file: DataSource | None = None,
    encoder: str | PathLike[str] | None = None,
    quality: str | None = None,
    corpus: DataSource | None = None,
    lora: bool = False,
    early_stopping_patience: int | None = None,
    **options: Any,
) -> EncoderForRetrievalAugmentedClassification:
    """Train a classifier. Whatever can be refused is refused before training starts.

    Args:
        data: The labelled examples, in any form that `read_examples` reads.
        output_dir: A folder to save the model in.
        eval_file: Rows for evaluation, calibration and the architecture search.
        encoder: A Hub name or folder; by default one is chosen from the data.
        quality: "fast" chooses among small encoders, and "best" among base-size ones.
        corpus: For fusion: a file or list of texts, or a folder from `build_corpus`.
        lora: Train a LoRA adapter.
        early_stopping_patience: Stop after this many evaluations without a better accuracy.
        **options: The flags of docs/options.md, and those of `TrainingArguments`.

    Returns:
        The trained model, with every example in its memory.

    Example:
        >>> fit(rows, encoder=encoder, max_steps=2, disable_tqdm=True).labels
        ['Billing', 'Login']
    """
    groups = (ReadOptions, ModelOptions, RetrievalTrainingArguments)
    reject_unknown(options, [name for group in groups for name in field_names(group)])
    reading, flags, schedule = ({name: options[name] for name in field_names(g) if name in options} for g in groups)

    examples = load_examples(data, ReadOptions(**reading))
    check_classes(examples.classes, examples.name)
    check_unique_ids(examples)
    evaluation = None if eval_file is None else _evaluation_examples(eval_file, reading, examples)
    searches = checked_options(flags, examples.classes).fusion == "search"
    corpus_texts = None if corpus is None else corpus_source(corpus, flags)
    _check_choice(encoder, quality)
    _check_destination(output_dir, schedule)

    with tempfile.TemporaryDirectory() as scratch:
        args = _arguments(schedule, output_dir or scratch, evaluation is not None, early_stopping_patience)
        has_default_length = args.max_steps == -1 and args.num_train_epochs is None
        plan = make_plan(examples, evaluation, args, searches=searches, may_run_twice=has_default_length)
        recipe = Recipe(str(encoder))
        if encoder is None:
            recipe = choose_recipe(examples, plan.choosable, quality, flags, args.device)
            logger.warning("Chose %s. %s", recipe.encoder, recipe.reason)
            plan = plan.after_choosing_on(recipe.chosen_on or examples.select([]))

        def build() -> nn.Module:
            set_seed(args.seed)
            model = EncoderForRetrievalAugmentedClassification.from_encoder(
                recipe.encoder, examples.classes, pairs=any(examples.text_pairs), **recipe.flags | flags
            ).to(args.device)
            if corpus_texts is not None:
                model.set_corpus(corpus_texts)
            return _with_lora(model) if lora else model

        wrapped = build()
        model = unwrapped(wrapped)
        if "freeze_layers" not in schedule and args.max_steps != 0:
            args.freeze_layers, looked_at = layers_to_freeze(model, plan.choosable)
            plan = plan.after_choosing_on(looked_at)
        logger.info(
            "Training the %s head on %s: %d examples, %d classes.",
            *(model.config.head, recipe.encoder, len(examples), len(model.labels)),
        )
        plan.announce()
        callbacks = [EarlyStoppingCallback(early_stopping_patience)] if early_stopping_patience else None
        trainer = RetrievalTrainer(wrapped, args, train_dataset=plan, eval_dataset=evaluation, callbacks=callbacks)
        trainer.train()
        if plan.second_run:
            _calibrate_on_a_second_run(model, build, plan.second_run, args, trainer.args.max_steps)
        _report(model, recipe, evaluation)
        if output_dir is not None:
            trainer.save_model()
        elif args.push_to_hub:
            trainer.push_to_hub()
        # Takes off the mixed-precision wrapper, so that the model scores as a reloaded one does.
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    return model


def _check_choice(encoder: str | PathLike[str] | None, quality: str | None) -> None:
    if quality not in (None, *ENCODERS):
        raise UsageError(f"quality={quality!r} is not valid. Use one of: {listed(ENCODERS)}.")
    if quality and encoder:
        raise UsageError(f"quality={quality!r} chooses an encoder, and {str(encoder)!r} was given. Leave one out.")


def _check_destination(output_dir: str | PathLike[str] | None, schedule: dict[str, Any]) -> None:
    if output_dir is not None:
        check_destination(Path(output_dir), shipped_files())
    elif schedule.get("push_to_hub") and not schedule.get("hub_model_id"):
        raise UsageError("push_to_hub=True needs a name for the repository. Give hub_model_id='owner/name'.")


def _calibrate_on_a_second_run(
    model: EncoderForRetrievalAugmentedClassification,
    build: Callable[[], nn.Module],
    plan: TrainingPlan,
    args: RetrievalTrainingArguments,
    first_steps: int,
) -> None:
    logger.warning(
        "Calibrating on a second run, which holds out %d rows and is then thrown away.", len(plan.calibrating)
    )
    args = copy.copy(args)
    # A sentence encoder's cosines rise as it trains, so a shorter run would set `unfamiliar` too low.
    args.max_steps = -1 if model.config.head == "prototype" else first_steps // 2
    args.save_strategy, args.resume_from_checkpoint, args.push_to_hub, args.report_to = "no", None, False, []
    second = build()
    RetrievalTrainer(second, args, train_dataset=plan).train()
    calibration = replace(unwrapped(second).parts.store.memory.calibration, second_run=True)
    model.parts.store.annotate(lambda memory: replace(memory, calibration=calibration))


def _report(model: EncoderForRetrievalAugmentedClassification, recipe: Recipe, evaluation: Examples | None) -> None:
    """What the card says of the run."""
    if recipe.reason:
        model.parts.store.annotate(lambda memory: memory.with_report(choice=recipe.reason))
    if evaluation is not None:
        from ..evaluation.evaluation import evaluate_model, record_results  # slow to import

        note = "These rows also set the calibration, so its error leans optimistic."
        is_calibrated = model.parts.store.memory.calibration.rows > 0
        record_results(model, evaluate_model(model, evaluation), note if is_calibrated else None)


def _evaluation_examples(source: DataSource, reading: dict[str, Any], training: Examples) -> Examples:
    shared = {name: value for name, value in reading.items() if name.endswith("_column") and name != "id_column"}
    examples = load_examples(source, ReadOptions(**shared), split="validation")
    known = {label_key(label) for label in training.classes}
    if unknown := [row for row in examples.rows if label_key(row.label) not in known]:
        raise UsageError(
            f"{examples.name}, {examples.unit} {unknown[0].number}: the training data has no class "
            f"{listed(dict.fromkeys(row.label for row in unknown))}. Add examples of it, or remove these rows."
        )
    return examples


def _arguments(
    given: dict[str, Any], folder: str | PathLike[str], has_evaluation: bool, patience: int | None
) -> RetrievalTrainingArguments:
    settings: dict[str, Any] = {"calibrate": True, "balance_classes": True, "use_label_names": True}
    if "save_steps" in given:
        settings |= {"save_strategy": "steps"}
    if "eval_steps" in given:
        settings |= {"eval_strategy": "steps"}
    if patience is not None and patience < 1:
        raise UsageError(f"early_stopping_patience={patience} is not valid. Give at least 1.")
    if patience or given.get("load_best_model_at_end"):
        strategy = given.get("eval_strategy", settings.get("eval_strategy", "epoch"))
        settings |= {"eval_strategy": strategy, "save_strategy": strategy, "load_best_model_at_end": True}
        settings |= {"save_total_limit": 1, "metric_for_best_model": "accuracy"}
        if "eval_steps" in given:
            settings["save_steps"] = given["eval_steps"]
    settings |= given
    if settings.get("eval_strategy", "no") != "no" and not has_evaluation:
        raise UsageError("Evaluating during training, as early stopping does, needs evaluation data. Give --eval-file.")
    try:
        return RetrievalTrainingArguments(output_dir=str(folder), **settings)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _with_lora(model: EncoderForRetrievalAugmentedClassification) -> nn.Module:
    from peft import get_peft_model

    from ..model.lora import lora_config

    return get_peft_model(model, lora_config(model))
