"""What a run does to the memory before its first step and after its last."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.examples import Examples, class_numbers, targets_of
from ..evaluation.estimate import LEAST_ROWS, sample_of, tuned_settings, with_estimate
from ..evaluation.held_out import HeldOut, calibration_of, score_held_out
from ..inference.kernel import Kernel
from ..inference.readout import Encoded
from ..memory.edits import add, assign_ids, describe
from ..memory.memory import Memory
from ..model.memory_module import with_center
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import Parts
from ..support.errors import logger
from ..training.batching import Tokenized, balance, excerpts, tokenize_examples, tokenized_descriptions
from .arguments import RetrievalTrainingArguments
from .class_names import helpful_names
from .plan import TrainingPlan
from .processes import encode_across_processes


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
    rows = tokenize_examples(parts, excerpts(parts.store.memory, plan.training, places), places)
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
    labels = memory.label_matrix[rows].argmax(1)
    sums = np.zeros_like(memory.name_keys)
    np.add.at(sums, labels, memory.rows.keys[rows] / np.bincount(labels)[labels, None])
    return examples.with_name_keys(sums)


@dataclass(frozen=True)
class Unseen:
    """Labelled rows that can measure a model."""

    rows: np.ndarray  # in the examples that they were taken from
    encoded: Encoded
    gold: np.ndarray


def unseen_rows(parts: Parts, examples: Examples) -> Unseen:
    memory = parts.store.memory
    fingerprints = parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs)
    unseen = np.flatnonzero(~memory.was_shaped_by(fingerprints))
    if len(unseen) < len(examples):
        logger.warning(
            "%s: %d rows were trained on or guided a choice, so calibration leaves them out.",
            *(examples.name, len(examples) - len(unseen)),
        )
    rows = sample_of(unseen)
    sample = examples.select(rows.tolist())
    encoded = encode_across_processes(
        parts.encoder, sample.texts, sample.text_pairs, False, Encoded.of_rows(memory.rows)
    )
    return Unseen(rows, encoded, targets_of(memory.labels, sample))


def measure(parts: Parts, unseen: Unseen) -> HeldOut | None:
    """Their scores, after they have set the kernel's settings. None if they are too few."""
    if len(unseen.rows) < LEAST_ROWS:
        logger.warning(
            "Scores are not calibrated, and `unfamiliar` is off: that takes %d unseen rows. Give an evaluation file.",
            LEAST_ROWS,
        )
        return None
    if isinstance(parts.readout, Kernel):
        settings = tuned_settings(parts.readout, parts.store.memory, unseen.encoded, unseen.gold)
        parts.store.annotate(lambda memory: replace(memory, kernel=settings))
    return score_held_out(parts.readout, parts.store.memory, unseen.encoded, unseen.gold, unseen.rows)


def calibrate(parts: Parts, held: HeldOut, method: str, *, is_estimate: bool = True) -> None:
    """`method` is how these scores came about."""
    calibration = calibration_of(held, parts.mixture.config.readout)
    parts.store.annotate(lambda memory: replace(memory, calibration=calibration).with_report(calibrated_by=method))
    if is_estimate:
        parts.store.annotate(lambda memory: with_estimate(memory, held, method, calibration))


def remember(parts: Parts, examples: Examples, progress: bool, known: Encoded | None = None) -> list[int]:
    """Add the examples that the memory lacks, and return each example's row in it."""
    memory = parts.store.memory
    labels = [[memory.classes[index].name for index in own] for own in class_numbers(memory.labels, examples)]
    present: dict[tuple[object, ...], list[int]] = {}
    for row, example in enumerate(memory.examples):
        if example.kind == "example":
            present.setdefault((example.text, example.text_pair, frozenset(example.labels)), []).append(row)
    rows: list[int] = []
    new: list[int] = []
    for index, key in enumerate(zip(examples.texts, examples.text_pairs, map(frozenset, labels), strict=True)):
        if present.get(key):
            rows.append(present[key].pop(0))
        else:
            rows.append(len(memory) + len(new))
            new.append(index)
    if new:
        fresh = examples.select(new)
        encoded = encode_across_processes(parts.encoder, fresh.texts, fresh.text_pairs, progress, known)
        names = [labels[index] if memory.multi_label else labels[index][0] for index in new]
        ids = [row.id for row in fresh.rows]
        parts.store.rebuild(lambda old: add(old, encoded, names, ids, correction=False))
    return rows


def with_ids(examples: Examples, memory: Memory) -> Examples:
    """Ids in the order of the file, which they would not be if held-out rows got theirs on joining."""
    ids, _ = assign_ids(memory, [row.id for row in examples.rows])
    return replace(examples, rows=[replace(row, id=name) for row, name in zip(examples.rows, ids, strict=True)])


def remember_in_order(parts: Parts, examples: Examples, progress: bool) -> None:
    """Add the held-out examples, each in its place among the others."""
    rows = remember(parts, examples, progress)
    others = sorted(set(range(len(parts.store.memory))) - set(rows))
    parts.store.rebuild(lambda memory: memory.with_rows(others + rows))
