"""What a run does to the memory before its first step and after its last. A run without any step does only this."""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from ..data.examples import Examples, check_unique_ids, class_numbers
from ..encoding.processes import encode_across_processes
from ..inference.scorer import Parts
from ..memory.edits import add, assign_ids, describe, with_stale_figures
from ..memory.labels import Label, LabelSet
from ..memory.memory import Memory, Use
from ..memory.rows import Encoded, LabelSource
from ..model.network import RetrievalPreTrainedModel, readout_name
from ..model.new_keys import with_new_keys
from ..support import logger
from .arguments import RetrievalTrainingArguments
from .calibrating import calibrate, measuring_rows, warn_uncalibrated
from .class_names import helpful_names
from .plan import TrainingPlan
from .weighing import give_views


def check_examples(parts: Parts, plan: TrainingPlan) -> None:
    """Refuse now what would otherwise stop the run after the model has changed."""
    check_unique_ids(plan.examples)
    if plan.examples.positions_of("machine"):
        parts.check_source("machine")
    class_numbers(parts.store.memory.labels, plan.examples)
    parts.store.memory.without_kinds("unlabelled").required_texts("Training")


def fill_memory(
    model: RetrievalPreTrainedModel, plan: TrainingPlan, args: RetrievalTrainingArguments
) -> tuple[TrainingPlan, list[int]]:
    """Add the training rows and the descriptions. Return the plan with its rows' ids, and those rows in the memory."""
    store = model._parts.store
    if args.max_steps != 0:
        if any(example.kind == "unlabelled" for example in store.memory.examples):
            logger.warning("The unlabelled texts leave the memory, since only their old keys were kept.")
        store.rebuild(lambda memory: memory.without_kinds("name", "unlabelled"))
    store.annotate(lambda memory: replace(memory, fields=memory.fields or plan.examples.fields))
    give_default_corpus(model, plan)
    plan = give_views(model, plan, not args.disable_tqdm)
    parts = model._parts  # its encoder now has those views
    if plan.held_out and not len(store.memory):
        plan = replace(plan, examples=_with_ids(plan.examples, store.memory))
    rows = _remember(parts, plan.training, not args.disable_tqdm, plan.encoded)
    store.rebuild(partial(_with_descriptions, model, plan, args))
    store.annotate(parts.readout.prepared)
    return plan, rows


def _with_descriptions(
    model: RetrievalPreTrainedModel, plan: TrainingPlan, args: RetrievalTrainingArguments, memory: Memory
) -> Memory:
    """Add the plan's descriptions, and the class names where the examples bear them out."""

    def encode(texts: list[str]) -> Encoded:
        return encode_across_processes(model._parts.encoder, texts, [None] * len(texts), False, plan.encoded)

    # An asked encoder has the names in its question.
    uses_names = args.use_label_names and model.config.head == "prototype" and model.config.question is None
    if uses_names and (names := helpful_names(encode, memory)):
        memory = describe(memory, *names, kind="name")
    if labels := [label for label, texts in plan.descriptions.items() for _ in texts]:
        memory = describe(memory, encode(list(chain(*plan.descriptions.values()))), labels)
    return memory


def give_default_corpus(model: RetrievalPreTrainedModel, plan: TrainingPlan) -> None:
    if model._parts.corpus and not model.corpus.manifest():
        examples = plan.examples.without(plan.withheld) or plan.examples
        model.set_corpus([*examples.texts, *filter(None, examples.text_pairs)])


def record_uses(parts: Parts, plan: TrainingPlan, *, trains: bool) -> None:
    """Note what each row is used for. Training also drops what was measured with the old weights."""
    uses: dict[Use, Examples] = {"choosing": plan.chosen_on, "calibrating": plan.calibration}
    if trains:
        uses |= {"training": plan.training, "searching": plan.validation}
    used = dict(parts.store.memory.used)
    for use, examples in uses.items():
        fingerprints = parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs)
        used[use] = np.union1d(used.get(use, fingerprints), fingerprints)
    parts.store.annotate(lambda memory: replace(memory, used=used))

    def unmeasured(memory: Memory) -> Memory:
        fresh = _with_name_keys(memory, np.zeros_like(memory.name_keys)).unmeasured()
        return replace(fresh, report={}, kernel=replace(fresh.kernel, center=memory.kernel.center))

    if trains:
        parts.store.rebuild(unmeasured)


def refresh_keys(parts: Parts, progress: bool) -> None:
    """Encode the memory again, after the weights have changed."""
    memory = parts.store.memory
    encoded = encode_across_processes(parts.encoder, memory.required_texts("Training"), memory.text_pairs, progress)
    parts.store.rebuild(lambda old: with_new_keys(old, encoded, parts.readout))


def finish_memory(
    model: RetrievalPreTrainedModel, plan: TrainingPlan, args: RetrievalTrainingArguments, steps: int
) -> None:
    """Add the held-out rows, calibrate if that is asked for, and note the run's settings for the card."""
    parts = model._parts
    readout = readout_name(model, parts.store.memory)
    if parts.readout.needs_weights:
        as_anchors = steps == 0 and parts.corpus is None
        parts.store.rebuild(lambda memory: _without_descriptions(memory, as_anchors))
    if plan.held_out:  # each takes its place among the other examples
        rows = _remember(parts, plan.examples, not args.disable_tqdm, None if steps else plan.encoded)
        others = sorted(set(range(len(parts.store.memory))) - set(rows))
        parts.store.rebuild(lambda memory: memory.with_rows(others + rows))
    if args.calibrate and not calibrate(parts, measuring_rows(parts, plan), plan.method):
        warn_uncalibrated()
    settings = {
        "steps": steps,
        "batch size": args.train_batch_size * args.world_size * args.gradient_accumulation_steps,
        "learning rate": args.learning_rate,
        "seed": args.seed,
        "frozen layers": args.freeze_layers,
    }
    if model.config.has_term and args.term_interval != 1:
        settings["term_interval"] = args.term_interval
    parts.store.annotate(lambda memory: memory.with_report(training=settings).with_readout(readout))
    if hasattr(model, "fusion"):
        model.config.fusion_architecture = model.fusion.architecture()


def _remember(parts: Parts, examples: Examples, progress: bool, known: Encoded | None) -> list[int]:
    """Add the examples that the memory lacks, and return each example's row in it."""
    memory = parts.store.memory
    names = memory.labels
    labels = [tuple(names[number] for number in numbers) for numbers in class_numbers(names, examples)]
    present: dict[tuple[str | None, frozenset[Label], LabelSource], list[int]] = {}
    for row, example in enumerate(memory.examples):
        if example.kind == "example":
            present.setdefault((example.digest, frozenset(example.labels), example.source), []).append(row)
    rows: list[int] = []
    new: list[int] = []
    for index, wanted in enumerate(examples.rows):
        if same := present.get((wanted.digest, frozenset(labels[index]), wanted.origin.source)):
            rows.append(same.pop(0))
        else:
            rows.append(len(memory) + len(new))
            new.append(index)
    if new:
        fresh = examples.select(new)
        encoded = encode_across_processes(parts.encoder, fresh.texts, fresh.text_pairs, progress, known)
        parts.store.rebuild(partial(_with_added, fresh, encoded, [labels[index] for index in new]))
    return rows


def _with_added(examples: Examples, encoded: Encoded, labels: list[LabelSet], memory: Memory) -> Memory:
    ids = [row.id for row in examples.rows]
    origins = [row.origin for row in examples.rows]
    memory = add(with_stale_figures(memory), encoded, labels, ids, origins, correction=False)
    numbered = {row.id for row in examples.rows if row.is_numbered}
    return memory.with_examples(
        replace(old, own_number=False) if old.id in numbered else old for old in memory.examples
    )


def _with_ids(examples: Examples, memory: Memory) -> Examples:
    """Number the rows in the order of the file, which they would not be if held-out rows got theirs on joining."""
    ids, _ = assign_ids(memory, [row.id for row in examples.rows])
    rows = [replace(row, id=name, is_numbered=row.id is None) for row, name in zip(examples.rows, ids, strict=True)]
    return replace(examples, rows=rows)


def _without_descriptions(memory: Memory, as_anchors: bool) -> Memory:
    """Drop the descriptions, which training has taught the encoder.

    Where nothing was trained, they stay `as_anchors`: the mean of each class's joins that class's mean key.
    """
    examples = memory.without_kinds("name", "description")
    if not as_anchors or examples is memory:
        return examples
    described = memory.without_kinds("example")
    rows, classes = described.memberships
    means = np.zeros_like(memory.name_keys)
    vectors = memory.kernel.views.part(described.rows.keys)
    np.add.at(means, classes, vectors[rows] / np.bincount(classes)[classes, None])
    return _with_name_keys(examples, means)


def _with_name_keys(memory: Memory, name_keys: np.ndarray) -> Memory:
    classes = (replace(old, name_key=key) for old, key in zip(memory.classes, name_keys, strict=True))
    return replace(memory, classes=tuple(classes))
