"""What a run does to the memory before its first step and after its last. A run without any step does only this."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from ..data.examples import Examples, check_unique_ids, class_numbers, targets_of
from ..encoding.processes import encode_across_processes
from ..evaluation.estimate import (
    LEAST_CHECKS,
    LEAST_ROWS,
    Sample,
    Unseen,
    counted_checks,
    distinct_sample,
    measure,
    with_figures,
)
from ..evaluation.held_out import held_out_blocks, held_out_type, was_shaped_by
from ..inference.readouts import Setting
from ..inference.scorer import Parts, Scorer
from ..memory.edits import add, assign_ids, describe, with_stale_figures
from ..memory.labels import Label, LabelSet, name_in_words
from ..memory.memory import KernelSettings, Memory, Use
from ..memory.rows import Encoded, LabelSource, unit_vectors
from ..model.network import RetrievalPreTrainedModel, readout_name
from ..model.new_keys import with_new_keys
from ..support import logger
from .arguments import RetrievalTrainingArguments
from .plan import TrainingPlan
from .weighing import give_views

# The best of a dozen settings would flatter the estimate, so the default gives way only to this many standard errors.
_CLEAR_LEAD = 2.0
_SENTIMENTS = {"negative": "neg(ative)?|bad", "neutral": "neutral|mixed", "positive": "pos(itive)?|good"}
# The encoder reads the question again with every text.
_MOST_QUESTION_WORDS = 100
# A sentence encoder sorts by topic. Each line keeps one topic and varies the sentiment, so only that explains it.
_CONTRASTS = (
    ("I hate it", "I have seen it", "I love it"),
    ("this is terrible", "this is okay", "this is wonderful"),
    ("a waste of money", "it costs the usual amount", "worth every penny"),
    ("I would not recommend it to anyone", "someone mentioned it to me", "I would recommend it to everyone"),
    ("it does not work at all", "it comes with a manual", "it works perfectly"),
    ("very disappointing", "about what I expected", "better than I had hoped"),
    ("the quality is poor", "the quality is average", "the quality is excellent"),
    ("dull, slow and far too long", "it lasts about two hours", "gripping from start to finish"),
    ("the staff were rude and unhelpful", "the staff wear uniforms", "the staff were friendly and helpful"),
    ("confusing and hard to use", "it has a menu and some buttons", "clear and easy to use"),
    ("the worst I have ever had", "neither good nor bad", "the best I have ever had"),
    ("I regret choosing it", "I chose it last week", "I am so glad that I chose it"),
    ("it broke after a few days", "I have had it for a few days", "still going strong after years"),
    ("ugly and badly made", "it comes in two colours", "beautiful and well made"),
    ("it left me angry and frustrated", "I have no strong feelings about it", "it left me happy and satisfied"),
    ("a complete failure", "the results are mixed", "a great success"),
    ("bland, stale and tasteless", "it is served with bread", "fresh, rich and delicious"),
    ("nothing but problems", "some things work and some do not", "no problems at all"),
    ("a clumsy, lifeless mess", "an ordinary piece of work", "a clever, lively delight"),
    ("never again", "maybe another time", "I can't wait to come back"),
    ("it is painfully slow", "it runs at the normal speed", "it is impressively fast"),
    ("not good", "so-so", "not bad at all"),
    ("it lacks everything that matters", "it has the standard features", "it has everything you could want"),
    ("the writing is shallow and silly", "it is based on a book", "the writing is smart and moving"),
    ("noisy, dirty and uncomfortable", "it is on the second floor", "quiet, clean and comfortable"),
    ("they should be ashamed", "they made a statement", "they should be proud"),
    ("annoying and pointless", "it is much like the others", "enjoyable and rewarding"),
    ("I wish it were better, but it falls flat", "it has its ups and downs", "it has small flaws, but it shines"),
    ("things keep getting worse", "things are the same as before", "things keep getting better"),
    ("unreliable and overpriced", "it is sold online and in shops", "reliable and good value"),
    ("a weak, forgettable effort", "it came out last year", "a powerful, memorable achievement"),
    ("avoid it", "take it or leave it", "don't miss it"),
)
SENTIMENT_PHRASES = dict(zip(_SENTIMENTS, zip(*_CONTRASTS, strict=True), strict=True))
_EMPTY_WORDS = {"label", "class", "cluster", "category", "cat", "group", "type", "topic", "queue", "true", "false"}
# Fewer rows than this cannot show a fit beyond chance, and they are the ones that gain most from the phrases.
_TELLING_ROWS = 20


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


# The rows that measure a run, and what they choose: the readout's settings.


def measuring_rows(parts: Parts, plan: TrainingPlan) -> Unseen:
    if not plan.on_checks:
        return unseen_rows(parts, plan.calibration)
    memory = parts.store.memory
    rows = counted_checks(memory)
    return Unseen.in_memory(memory, rows, "checks" if len(rows) >= LEAST_CHECKS else "examples")


def unseen_rows(parts: Parts, examples: Examples) -> Unseen:
    memory = parts.store.memory
    fingerprints = parts.fingerprints(examples.texts, examples.text_pairs)
    is_shaping = was_shaped_by(memory, fingerprints)
    if is_shaping.any():
        logger.warning(
            f"{examples.name}: {is_shaping.sum()} rows were trained on or guided a choice, "
            "so calibration leaves them out."
        )
    rows = distinct_sample(np.flatnonzero(~is_shaping), fingerprints)
    sample = examples.select(rows.tolist())
    known = Encoded.of_rows(memory.rows)
    encoded = encode_across_processes(parts.encoder, sample.texts, sample.text_pairs, False, known)
    return Unseen(rows, encoded, targets_of(memory.labels, sample))


def calibrate(parts: Parts, unseen: Unseen, method: str) -> Sample | None:
    """Set the readout's settings, the calibration and the estimate by these rows, unless they are too few."""
    if len(unseen.rows) < LEAST_ROWS:
        return None
    store = parts.store
    # On checks, the settings would be chosen for how much they favour "none of these", which is its offset's job.
    if unseen.on == "examples" or store.memory.none_label is None:
        kernel = _tuned_kernel(parts.scorer(), unseen)
        store.annotate(lambda memory: replace(memory, kernel=kernel))
    sample = measure(parts.readout, store.memory, unseen, method)
    store.annotate(lambda memory: with_figures(memory, sample))
    return sample


def warn_uncalibrated() -> None:
    logger.warning(
        f"Scores are not calibrated, and `unfamiliar` is off: that takes {LEAST_ROWS} unseen rows. Give more examples, "
        "checks or an evaluation file."
    )


def _tuned_kernel(scorer: Scorer, unseen: Unseen) -> KernelSettings:
    """Keep the memory's ridge and balance, unless another setting is clearly better on these rows."""
    kernel = scorer.memory.kernel
    kind = held_out_type(scorer.memory.multi_label)
    reduced: dict[Setting, list[np.ndarray]] = {}
    for setting, logits in scorer.readout.trials(scorer.memory, held_out_blocks(scorer, unseen.encoded)):
        reduced.setdefault(setting, []).append(kind.reduce(logits))
    merits = {setting: kind.merits(np.concatenate(blocks), unseen.gold) for setting, blocks in reduced.items()}

    default = (kernel.ridge, kernel.balance)
    gains = {setting: merit - merits.get(default, merit) for setting, merit in merits.items()}
    clear = [setting for setting, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
    ridge, balance = max(clear, key=lambda setting: gains[setting].sum(), default=default)
    return replace(kernel, ridge=ridge, balance=balance)


# What class names mean, and whether the examples bear that out. The built-in words and phrases are model-written.


def sentiments_of(classes: list[Label]) -> list[str]:
    """Return each class's sentiment, or nothing unless every name means a different one."""
    return meanings_of(classes, _SENTIMENTS)


def meanings_of(classes: list[Label], patterns: dict[str, str]) -> list[str]:
    found = [
        next((meaning for meaning, names in patterns.items() if re.fullmatch(names, str(label), re.I)), "")
        for label in classes
    ]
    return found if len(set(found) - {""}) == len(classes) else []


def descriptive_names(classes: list[Label]) -> dict[int, str]:
    """Return, by class, the names that say something: "card_lost" gives "card lost", and "LABEL_3" nothing."""
    phrases = {}
    for index, label in enumerate(classes):
        words = name_in_words(label).split()
        if any(word not in _EMPTY_WORDS and (len(word) > 2 or not word.isascii()) for word in words):
            phrases[index] = " ".join(words)
    counts = Counter(phrases.values())
    return {index: phrase for index, phrase in phrases.items() if counts[phrase] == 1}


def default_question(classes: list[Label], descriptions: Mapping[Label, list[str]], *, pairs: bool) -> str:
    """Ask which class fits, each by the start of its first description or else by its name."""
    names = descriptive_names(classes)
    words = max(1, _MOST_QUESTION_WORDS // len(classes))
    choices = [
        " ".join((descriptions.get(label) or [names.get(index, str(label))])[0].split()[:words])
        for index, label in enumerate(classes)
    ]
    separator = "; " if any("," in choice for choice in choices) else ", "
    return f"Which of these describes the {'two texts' if pairs else 'text'} best: {separator.join(choices)}?"


def helpful_names(encode: Callable[[list[str]], Encoded], memory: Memory) -> tuple[Encoded, list[Label]] | None:
    """Encode phrases for the classes' sentiments, or else their names, if the memory's examples bear them out."""
    memory = memory.only_examples()
    if any(memory.text_pairs):
        return None
    phrases = {index: SENTIMENT_PHRASES[sentiment] for index, sentiment in enumerate(sentiments_of(memory.labels))}
    # "Other" describes nothing.
    names = {index: (name,) for index, name in descriptive_names(memory.labels).items() if not memory.is_none[index]}
    for texts, least, note in (
        (phrases, least_agreement(len(memory)), "The class names are sentiments, so built-in phrases for them"),
        (names, 0, f"{len(names)} class names"),
    ):
        if len(texts) < 2:
            continue
        owners = np.repeat(list(texts), [len(group) for group in texts.values()])
        encoded = encode([text for group in texts.values() for text in group])
        units = memory.kernel.units(encoded.keys)
        means = np.zeros((len(memory.classes), units.shape[1]), np.float32)
        np.add.at(means, owners, units)
        cosines = memory.kernel.units(memory.rows.keys) @ unit_vectors(means[list(texts)]).T
        if agreement(cosines, memory.has_label[:, list(texts)]) > least:
            logger.info("%s serve as extra examples.", note)
            return encoded, [memory.classes[owner].name for owner in owners]
    return None


def least_agreement(rows: int) -> float:
    """Return the `agreement` that sentiment phrases need to be used. "Positive" may be a test's result."""
    return 1.0 if rows >= _TELLING_ROWS else 0.0


def agreement(scores: np.ndarray, is_own: np.ndarray) -> float:
    """Measure, in standard errors, how much higher examples score their own class's words than all examples do."""
    if is_own.sum() < 2:
        return 0.0
    # Centred both ways, since some words are near to every text, and some texts to every word.
    scores = scores - scores.mean(0)
    leads = (scores - scores.mean(1, keepdims=True))[is_own]
    return float(leads.mean() * len(leads) ** 0.5 / max(leads.std(ddof=1), 1e-9))
