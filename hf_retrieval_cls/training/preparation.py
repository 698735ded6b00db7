"""What a run does to the memory before its first step and after its last."""

from dataclasses import replace

import numpy as np

from ..core.edits import describe
from ..core.errors import logger
from ..core.memory import Memory
from ..model.memory_module import with_center
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import Parts
from .arguments import RetrievalTrainingArguments
from .batching import Tokenized, balance, excerpts, tokenized, tokenized_descriptions
from .calibration import calibrate, measure, unseen_rows
from .keys import remember, remember_in_order, with_ids
from .label_names import helpful_names
from .plan import TrainingPlan


def fill_memory(
    model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, args: RetrievalTrainingArguments
) -> tuple[TrainingPlan, Tokenized]:
    """The plan with its rows' ids, and the rows to train on."""
    parts = model.parts
    if args.max_steps != 0:
        if model.history():
            logger.warning("Training keeps the memory's edits and changes every key, so they can no longer be undone.")
        if len(parts.store.memory.without_kinds("unlabelled")) < len(parts.store.memory):
            logger.warning("The unlabelled texts leave the memory, since only their old keys were kept.")
        parts.store.rebuild(lambda memory: memory.without_kinds("name", "unlabelled"))
    give_default_corpus(model, plan)
    if plan.held_out and not len(parts.store.memory):
        plan = replace(plan, examples=with_ids(plan.examples, parts.store.memory))
    places = remember(parts, plan.training, not args.disable_tqdm, plan.encoded)
    rows = tokenized(parts, excerpts(parts.store.memory, plan.training, places), places)
    uses_names = args.use_label_names and model.config.head == "prototype"
    if uses_names and (names := helpful_names(parts.encoder, parts.store.memory)):
        parts.store.rebuild(lambda memory: describe(memory, *names, kind="name"))
    if labels := [label for label, texts in plan.descriptions.items() for _ in texts]:
        texts = [text for group in plan.descriptions.values() for text in group]
        encoded = parts.encoder.encode(texts, [None] * len(texts))
        parts.store.rebuild(lambda memory: describe(memory, encoded, labels))
    parts.store.annotate(lambda memory: with_center(memory, model.config))
    rows += tokenized_descriptions(parts)
    if args.balance_classes and not model.config.multi_label:
        balance(rows)
    return plan, rows


def give_default_corpus(model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan) -> None:
    if hasattr(model, "corpus") and not model.corpus.manifest():
        model.set_corpus([*plan.examples.texts, *filter(None, plan.examples.text_pairs)])


def record_uses(parts: Parts, plan: TrainingPlan, *, trains: bool) -> None:
    """Note what each row is used for. Training also drops what was measured with the old weights."""

    def recorded(memory: Memory) -> Memory:
        for use, examples in plan.uses(trains=trains).items():
            memory = memory.with_use(use, parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs))
        return memory

    def unmeasured(memory: Memory) -> Memory:
        fresh = memory.with_name_keys(np.zeros_like(memory.name_keys)).unmeasured()
        return replace(fresh, report={}, kernel=replace(fresh.kernel, center=memory.kernel.center))

    parts.store.annotate(recorded)
    if trains:
        parts.store.rebuild(unmeasured)


def finish_memory(parts: Parts, plan: TrainingPlan, args: RetrievalTrainingArguments, steps: int) -> None:
    config = parts.mixture.config
    if config.readout == "mixture":
        anchors = steps == 0 and config.fusion == "none"
        parts.store.rebuild(lambda memory: _without_descriptions(memory, anchors))
    if plan.held_out:
        remember_in_order(parts, plan.examples, not args.disable_tqdm)
    if args.calibrate and (held := measure(parts, unseen_rows(parts, plan.calibrating))):
        calibrate(parts, held, plan.method)
    settings = {
        "steps": steps,
        "batch size": args.train_batch_size * args.world_size * args.gradient_accumulation_steps,
        "learning rate": args.learning_rate,
        "seed": args.seed,
        "frozen layers": args.freeze_layers,
    }
    parts.store.annotate(lambda memory: memory.with_report(training=settings).with_readout(config.readout))


def _without_descriptions(memory: Memory, anchors: bool) -> Memory:
    """For the mixture. Training has taught the encoder what they can; without it, their mean joins the class mean."""
    examples = memory.without_kinds("name", "description")
    if not anchors or len(examples) == len(memory):
        return examples
    rows = [row for row, example in enumerate(memory.examples) if example.kind != "example"]
    labels, sums = memory.label_matrix[rows].argmax(1), np.zeros_like(memory.name_keys)
    np.add.at(sums, labels, memory.rows.keys[rows] / np.bincount(labels)[labels, None])
    return examples.with_name_keys(sums)
