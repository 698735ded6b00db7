"""What a run does to the memory before its first step and after its last."""

from dataclasses import replace

import numpy as np

from ..core.errors import logger
from ..core.memory import Calibration, Memory
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import Parts
from .arguments import RetrievalTrainingArguments
from .batching import Tokenized, balance, tokenized
from .calibration import calibrate
from .keys import remember, remember_in_order, with_ids
from .label_names import anchor_names, forget_names, helpful_names
from .plan import TrainingPlan


def fill_memory(
    model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, args: RetrievalTrainingArguments
) -> tuple[TrainingPlan, Tokenized]:
    """The plan with its rows' ids, and the rows to train on."""
    if model.history() and args.max_steps != 0:
        logger.warning("Training keeps the memory's edits and changes every key, so they can no longer be undone.")
    if hasattr(model, "corpus") and not model.corpus.manifest():
        model.set_corpus([*plan.examples.texts, *filter(None, plan.examples.text_pairs)])
    parts = model.parts
    if plan.held_out and not len(parts.store.memory):
        plan = replace(plan, examples=with_ids(plan.examples, parts.store.memory))
    rows = tokenized(parts, plan.training, remember(parts, plan.training, not args.disable_tqdm))
    if args.use_label_names and model.config.head == "prototype":
        names = helpful_names(parts.encoder, parts.store.memory)
        if names and args.max_steps != 0:
            rows += tokenized(parts, names, remember(parts, names, False))
        elif names and model.config.fusion == "none":
            anchor_names(parts, names)
    if args.balance_classes:
        balance(rows)
    return plan, rows


def record_uses(parts: Parts, plan: TrainingPlan, *, trains: bool) -> None:
    """Note what each row is used for. Training also drops what was measured with the old weights."""

    def recorded(memory: Memory) -> Memory:
        for use, examples in plan.uses(trains=trains).items():
            memory = memory.with_use(use, parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs))
        return memory

    def unmeasured(memory: Memory) -> Memory:
        memory = memory.with_name_keys(np.zeros_like(memory.name_keys))
        return replace(memory, calibration=Calibration(), threshold=None, report={})

    parts.store.annotate(recorded)
    if trains:
        parts.store.rebuild(unmeasured)


def finish_memory(parts: Parts, plan: TrainingPlan, args: RetrievalTrainingArguments, steps: int) -> None:
    forget_names(parts.store)
    if plan.held_out:
        remember_in_order(parts, plan.examples, not args.disable_tqdm)
    if args.calibrate and plan.second_run is None:
        calibrate(parts, plan.calibrating)
    settings = {
        "steps": steps,
        "batch size": args.train_batch_size * args.world_size * args.gradient_accumulation_steps,
        "learning rate": args.learning_rate,
        "seed": args.seed,
        "frozen layers": args.freeze_layers,
    }
    parts.store.annotate(lambda memory: memory.with_report(training=settings))
