"""From data to a trained classifier in one call."""

import copy
import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import EarlyStoppingCallback, set_seed

from ..data.examples import Examples, check_unique_ids, load_examples
from ..data.options import ReadOptions
from ..model.adapters import lora_config
from ..model.building import checked_options
from ..model.errors import UsageError, listed, logger
from ..model.labels import check_classes, label_key
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.options import ModelOptions, field_names, reject_unknown
from .arguments import RetrievalTrainingArguments
from .calibration import LEAST_ROWS, held_out_rows
from .indexing import corpus_source
from .recipe import ENCODERS, Recipe, choose_recipe, layers_to_freeze
from .trainer import RetrievalTrainer

# Past this many held-out rows, a second run takes minutes and gains little.
_MOST_REHEARSED_ROWS = 100


def fit(
    data: Any,
    *,
    output_dir: str | PathLike | None = None,
    eval_file: Any = None,
    encoder: str | PathLike | None = None,
    quality: str | None = None,
    corpus: Any = None,
    lora: bool = False,
    early_stopping_patience: int | None = None,
    **options: Any,
) -> Any:
    """Train a classifier and return it; with `output_dir`, also save it.

    With no `encoder`, one is chosen from the data: a small one for `quality="fast"`, a base-size one for "best".
    `data` and `eval_file` are anything that `read_examples` reads. `options` are the flags of `retrieval-cls train`:
    those for reading, the model's, and those of `RetrievalTrainingArguments`.
    """
    groups = (ReadOptions, ModelOptions, RetrievalTrainingArguments)
    reject_unknown(options, [name for group in groups for name in field_names(group)])
    reading, flags, schedule = ({name: options[name] for name in field_names(g) if name in options} for g in groups)

    # Everything that can be wrong is checked before a model is downloaded.
    examples = load_examples(data, ReadOptions(**reading))
    check_classes(examples.classes, examples.name)
    check_unique_ids(examples)
    evaluation = None if eval_file is None else _evaluation_examples(eval_file, reading, examples)
    checked_options(flags, examples.classes)
    corpus = None if corpus is None else corpus_source(corpus, flags)
    if output_dir is not None and Path(output_dir).is_file():
        raise UsageError(f"output_dir={str(output_dir)!r} is a file. Give a folder.")
    if quality not in (None, *ENCODERS):
        raise UsageError(f"quality={quality!r} is not valid. Use one of: {listed(ENCODERS)}.")
    if quality and encoder:
        raise UsageError(f"quality={quality!r} chooses an encoder, and {str(encoder)!r} was given. Leave one out.")

    with tempfile.TemporaryDirectory() as scratch:
        args = _arguments(schedule, output_dir or scratch, evaluation is not None, early_stopping_patience)
        if encoder is None:
            spare = set() if evaluation else set(held_out_rows(examples, args))
            recipe = choose_recipe(examples, quality, flags, args.device, spare)
            logger.warning("Chose %s. %s", recipe.encoder, recipe.reason)
        else:
            recipe = Recipe(str(encoder))

        def build() -> Any:
            set_seed(args.seed)
            model = EncoderForRetrievalAugmentedClassification.from_encoder(
                recipe.encoder, examples.classes, pairs=any(examples.text_pairs), **recipe.flags | flags
            ).to(args.device)
            if corpus is not None:
                model.set_corpus(corpus)
            return _with_lora(model) if lora else model

        model = build()
        if "freeze_layers" not in schedule and args.max_steps != 0:
            args.freeze_layers = layers_to_freeze(model, examples)
        trainer = _train(model, build, args, examples, evaluation, early_stopping_patience)
        model = trainer._classifier
        if recipe.reason:
            model.memory.update_fields(report={**model.memory.read().report, "choice": recipe.reason})
        if evaluation is not None:
            from ..reporting.evaluation import evaluate_model, record_results  # slow to import

            note = "These rows also guided training or calibration, so the figures lean optimistic."
            record_results(model, evaluate_model(model, evaluation), note)
        if output_dir is not None:
            trainer.save_model()
        elif args.push_to_hub:
            trainer.push_to_hub()
        # Takes off the mixed-precision wrapper, so that the model scores as a reloaded one does.
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    return model


def _train(
    model: Any,
    build: Callable[[], Any],
    args: Any,
    examples: Examples,
    evaluation: Examples | None,
    patience: int | None,
) -> RetrievalTrainer:
    config = model.config
    logger.info(
        "Training the %s head on %s: %d examples, %d classes.",
        *(config.head, config.encoder_name, len(examples), len(model.labels)),
    )
    # With few rows, keeping a fifth from the gradient steps costs about half a point.
    rehearses = (
        args.calibrate
        and evaluation is None
        and config.fusion != "search"
        and (args.max_steps, args.num_train_epochs) == (-1, None)
        and LEAST_ROWS <= len(held_out_rows(examples, args)) <= _MOST_REHEARSED_ROWS
    )
    trainer = RetrievalTrainer(
        model=model,
        args=_changed(args, calibrate=False) if rehearses else args,
        train_dataset=examples,
        eval_dataset=evaluation,
        callbacks=[EarlyStoppingCallback(patience)] if patience else None,
    )
    trainer.train()
    if rehearses:
        logger.warning("Trained on every row. Calibrating on a second run, which is then thrown away.")
        second = _changed(
            args,
            # A sentence encoder's cosines rise as it trains, so a shorter run would set `unfamiliar` too low.
            max_steps=-1 if config.head == "prototype" else trainer.args.max_steps // 2,
            save_strategy="no",
            resume_from_checkpoint=None,
            push_to_hub=False,
            report_to=[],
        )
        rehearsal = RetrievalTrainer(build(), second, train_dataset=examples)
        rehearsal.train()
        model.memory.update_fields(calibration=rehearsal.model.memory.read().calibration)
    return trainer


def _changed(args: Any, **changes: Any) -> Any:
    changed = copy.copy(args)
    vars(changed).update(changes)
    return changed


def _evaluation_examples(source: Any, reading: dict[str, Any], training: Examples) -> Examples:
    shared = {name: value for name, value in reading.items() if name.endswith("_column") and name != "id_column"}
    examples = load_examples(source, ReadOptions(**shared), split="validation")
    known = {label_key(label) for label in training.classes}
    if unknown := [row for row in examples.rows if label_key(row.label) not in known]:
        raise UsageError(
            f"{examples.name}, {examples.unit} {unknown[0].number}: the training data has no class "
            f"{listed(dict.fromkeys(row.label for row in unknown))}. Add examples of it, or remove these rows."
        )
    return examples


def _arguments(given: dict[str, Any], folder: Any, has_evaluation: bool, patience: int | None) -> Any:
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


def _with_lora(model: Any) -> Any:
    from peft import get_peft_model

    return get_peft_model(model, lora_config(model))
