"""From data to a trained classifier in one call."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

from ..core.descriptions import Descriptions
from ..core.edits import with_corrections
from ..core.errors import logger
from ..data.sources import DataSource
from ..evaluation.reading_faults import reading_faults
from ..evaluation.trust import check_target
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from .assessment import Wishes, assess, read_unlabelled, score_in_folds
from .plan import make_plan
from .request import Request, check_folds, check_outputs, read_request, training_arguments
from .run import Run

# With few classes, training has added up to 25 points; with many, three at most.
_FEW_CLASSES = 10


def fit(
    data: DataSource | None = None,
    *,
    output_dir: str | PathLike[str] | None = None,
    eval_file: DataSource | None = None,
    encoder: str | PathLike[str] | None = None,
    quality: str | None = None,
    corpus: DataSource | None = None,
    lora: bool = False,
    early_stopping_patience: int | None = None,
    label_descriptions: Descriptions | None = None,
    unlabelled: DataSource | None = None,
    folds: int | None = None,
    target_precision: float | None = None,
    abstain_unfamiliar: bool = False,
    report: str | PathLike[str] | None = None,
    **options: Any,
) -> EncoderForRetrievalAugmentedClassification:
    """Make a classifier, and estimate its accuracy. Whatever can be refused is refused before training starts.

    Args:
        data: The labelled examples, in any form that `read_examples` reads. `label_descriptions` needs none. A saved
            or exported model gives its memory, whose corrections stay corrections.
        output_dir: A folder to save the model in.
        eval_file: Rows for the estimate, the calibration and the architecture search.
        encoder: A Hub name or folder; by default one is chosen from the data.
        quality: "instant" takes no gradient step. "fast" chooses among small encoders, and "best" among base-size ones.
        corpus: For fusion: a file or list of texts, or a folder from `build_corpus`.
        lora: Train a LoRA adapter.
        early_stopping_patience: Stop after this many evaluations without a better accuracy.
        label_descriptions: By class, what it means: a text or several. An empty text stands for the class's name.
        unlabelled: Up to 20,000 texts without labels to learn from too.
        folds: Train on every row, and estimate by this many more runs. By default a fifth of the rows is held out.
        target_precision: Set the threshold that gives this precision, such as 0.95, if the rows can show one.
        abstain_unfamiliar: Give no label to `unfamiliar` texts.
        report: An HTML page to write on the held-out rows.
        **options: The flags of docs/options.md, such as `multi_label`, and those of `TrainingArguments`.

    Returns:
        The model, with every example in its memory.

    Example:
        >>> model = fit(rows, encoder=encoder, quality="instant")
        >>> model.estimate["rows"], model.estimate["method"]
        (5, 'leave-one-out')
    """
    request = read_request(
        data,
        options,
        eval_file=eval_file,
        label_descriptions=label_descriptions,
        needs_kernel=unlabelled is not None,
        encoder=encoder,
        quality=quality,
        corpus=corpus,
        lora=lora,
        patience=early_stopping_patience,
    )
    check_outputs(request, output_dir, report)
    check_folds(request, folds)
    check_target(target_precision)
    texts = [] if unlabelled is None else read_unlabelled(unlabelled, request.reading)
    wishes = Wishes(target_precision, abstain_unfamiliar, report, texts)

    with tempfile.TemporaryDirectory() as scratch:
        args = training_arguments(request, Path(output_dir or scratch))
        searches = request.flags.get("fusion") == "search"
        plan = make_plan(request.examples, request.evaluation, args, searches=searches, folds=folds)
        run = Run(request, plan, args)
        model = run.model
        if run.recipe.reason:
            logger.warning("Chose %s. %s", run.recipe.encoder, run.recipe.reason)
        plan.announce()
        segmenter = model.parts.encoder.segmenter
        for note in reading_faults(segmenter, request.examples).notes(request.examples, segmenter.layout.text_limit):
            logger.warning("%s: %s", request.examples.name, note)
        untrained = None if plan.calibrating else run.score_before_training()
        trainer = run.train()
        in_folds = score_in_folds(plan, run.trained_fold) if folds else None
        assess(model, run.plan, wishes, in_folds, untrained)
        model.parts.store.annotate(lambda memory: with_corrections(memory, request.corrections))
        _add_notes(model, request, run.recipe.reason)
        if output_dir is not None:
            trainer.save_model()
        elif args.push_to_hub:
            trainer.push_to_hub()
    return model


def _add_notes(model: EncoderForRetrievalAugmentedClassification, request: Request, reason: str) -> None:
    if reason:
        model.parts.store.annotate(lambda memory: memory.with_report(choice=reason))
    if request.evaluation is not None:
        from ..evaluation.evaluation import evaluate_model, record_results  # slow to import

        note = "These rows also set the calibration, so its error leans optimistic."
        is_calibrated = model.parts.store.memory.calibration.rows > 0
        record_results(model, evaluate_model(model, request.evaluation), note if is_calibrated else None)
    if request.quality == "instant" and request.examples and len(request.classes) <= _FEW_CLASSES:
        logger.warning("With this few classes, training is likely to help. Leave out quality='instant' to try it.")
