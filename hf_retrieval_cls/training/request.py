"""What `fit` was asked for, read and checked before any model is downloaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.examples import Examples, check_unique_ids, load_examples, read_descriptions
from ..data.origins import joined_with
from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions
from ..encoding.mail import read_mail
from ..evaluation.estimate import wanted_precision
from ..evaluation.thresholds import check_target
from ..inference.readouts import READOUTS
from ..memory.inputs import Fields, as_list, purge_mark
from ..memory.labels import (
    ClassIndex,
    Descriptions,
    Label,
    check_classes,
    check_groups,
    described_classes,
    distinct_labels,
    groups_of,
    label_key,
    required_label,
)
from ..memory.memory import Memory
from ..memory.rows import DERIVED_KINDS, Example
from ..model.building import checked_options
from ..model.remote_code import shipped_files
from ..options import ModelOptions, ScheduleOptions
from ..papers.indexing import corpus_source
from ..storage.files import check_output_file
from ..storage.writer import check_destination, check_keeps_edits, read_overwritten
from ..support import (
    JsonObject,
    UsageError,
    defaults_in_fit,
    field_names,
    flag,
    logger,
    names_asking_for,
    quote_value,
    quote_values,
    reject_unknown,
    spelling_hint,
)
from .arguments import RetrievalTrainingArguments

MOST_UNLABELLED = 20_000
QUALITIES = ("instant", "fast", "best")
# These flags of the model say how texts are read and scored.
KEY_FLAGS = ("multi_label", *names_asking_for("nothing", ModelOptions))
# transformers' arguments that ask for no training either, by how their names start.
_BESIDE_TRAINING = (
    "seed",
    "use_cpu",
    "disable_tqdm",
    "log_level",
    "report_to",
    "push_to_hub",
    "hub_",
    "ddp_",
    "local_rank",
)
# These are about one run's files, machine and output, by how their names start.
_OF_ONE_RUN = (
    *("output_dir", "resume_", "save_", "eval_", "load_best", "metric_for", "greater_is", "push_to_hub", "hub_"),
    *("log", "report_to", "run_name", "disable_tqdm", "use_cpu", "ddp_", "local_rank", "bf16", "fp16", "dataloader_"),
)
HAD_CORPUS = "had_corpus"


class Request:
    """The arguments of `fit`, whose docstring describes them. Without an `output_dir`, checkpoints go to `scratch`."""

    def __init__(
        self,
        data: DataSource | None,
        options: JsonObject,
        scratch: str,
        *,
        output_dir: str | PathLike[str] | None,
        eval_file: DataSource | None,
        encoder: str | PathLike[str] | None,
        quality: str | None,
        corpus: DataSource | None,
        lora: bool,
        patience: int | None,
        label_descriptions: "Descriptions | DataSource | None",
        unlabelled: DataSource | None,
        checks: DataSource | None,
        none_label: Label | None,
        exactly_one: str | Sequence[str] | None,
        machine_labelled: DataSource | None,
        folds: int | None,
        target_precision: float | None,
        abstain_unfamiliar: bool | None,
        report: str | PathLike[str] | None,
    ) -> None:
        reading, self.flags, self.schedule = _sorted_options(options)
        examples = Examples("The data", "row", []) if data is None else load_examples(data, reading)
        described = _given_descriptions(label_descriptions, reading, examples)
        if data is None and checks is None and machine_labelled is None and not described:
            raise UsageError("There is nothing to learn from. Give labelled examples, or label_descriptions.")
        check_unique_ids(examples)
        saved = examples.saved
        if saved is not None:  # what it promised holds for the new model too
            none_label = saved.none_label if none_label is None else none_label
            target_precision = target_precision or wanted_precision(saved)
        if checks is not None:
            examples = joined_with(examples, checks, "check", reading, none_label)
        if machine_labelled is not None:
            examples = joined_with(examples, machine_labelled, "machine", reading, none_label)
        if self.flags.get("clean_mail") is not False:
            examples = _with_messages(examples)
        if self.flags.pop("multi_label", False) or examples.multi_label:
            _check_goes_with_tags(unlabelled, none_label)
            examples = replace(examples, multi_label=True)
            self.flags["multi_label"] = True

        self.examples = examples
        self.descriptions = _saved_descriptions(saved) | described_classes(described, examples.classes)
        classes = distinct_labels(list(dict.fromkeys([*examples.classes, *self.descriptions])))
        self.classes, self.none_label = _with_none_label(classes, none_label)
        check_classes(self.classes, examples.name)
        self.exactly_one = _checked_groups(exactly_one, examples, self.classes)
        other_file = reading.for_other_file(examples.fields)
        self.evaluation = None if eval_file is None else self._read_evaluation(eval_file, other_file)

        _check_quality(quality, encoder)
        check_target(target_precision)
        self.encoder = None if encoder is None else str(encoder)
        self.quality = quality
        self.lora = lora
        self.patience = patience
        self.folds = folds
        self.target_precision = target_precision
        self.abstain_unfamiliar = None if abstain_unfamiliar is None else bool(abstain_unfamiliar)
        self.report = report
        self.output_dir = output_dir
        named = {"encoder": encoder, "quality": quality, "corpus": corpus, "lora": lora or None, "folds": folds}
        self.made_with = lasting_options(named | options)
        self.is_candidate = isinstance(data, Memory)  # only `retrain` gives a bare memory
        is_described_only = len(classes) > len(examples.classes)
        needs_kernel = unlabelled is not None or is_described_only or bool(examples.positions_of("machine"))
        self.trains = self._settle_training(needs_kernel)
        self._check_folds()
        self.corpus = None if corpus is None else corpus_source(corpus, self.flags)

        # These are the marks of the model that this one replaces, and of the one that it is made from.
        self.erased = self._check_outputs() | (saved.purged if saved is not None else frozenset())
        self.unlabelled = [] if unlabelled is None else self._read_unlabelled(unlabelled, other_file)
        self.args = self._training_arguments(Path(output_dir or scratch))

    @property
    def shows_progress(self) -> bool:
        return not self.args.disable_tqdm

    @property
    def teaching(self) -> Examples:
        return self.examples.select(self.examples.positions_of("person", "machine"))

    def _settle_training(self, needs_kernel: bool) -> bool | None:
        """Set the readout and an instant model's steps. Say whether to train, or None if `fit` is to find that out."""
        schedule = self.schedule
        if is_instant := self.quality == "instant" or not self.teaching:
            if self.lora or self.patience or schedule.get("max_steps", 0) != 0 or "num_train_epochs" in schedule:
                raise UsageError(
                    "With quality='instant', or without examples, nothing is trained. Leave out what asks for it."
                )
            schedule["max_steps"] = 0
        named = {"lora": self.lora, "folds": self.folds, "early_stopping_patience": self.patience}
        is_asked_for = asks_for_training(self.flags | schedule | named)
        self.flags["readout"] = _choose_readout(self.flags, is_instant=is_instant, needs_kernel=needs_kernel)
        checked_options(self.flags, self.classes)
        if schedule.get("max_steps") == 0:
            return False
        return True if is_asked_for or readout_needs_weights(self.flags["readout"]) else None

    def _check_folds(self) -> None:
        if self.folds is None:
            return
        if not isinstance(self.folds, int | np.integer) or not 2 <= self.folds <= 20:
            raise UsageError(f"folds={quote_value(self.folds)} is not valid. Give a whole number from 2 to 20.")
        if self.trains is False or self.evaluation is not None:
            raise UsageError(
                "Without training, or with an evaluation file, the estimate needs no folds. Leave folds out."
            )

    def _check_outputs(self) -> frozenset[str]:
        """Refuse now what would be refused after the work. Return the marks of what was erased in `output_dir`."""
        if self.report is not None:
            check_output_file(self.report, "report", self.examples.name)
        if self.output_dir is None:
            if self.schedule.get("push_to_hub") and not self.schedule.get("hub_model_id"):
                raise UsageError("push_to_hub=True needs a name for the repository. Give hub_model_id='owner/name'.")
            return frozenset()
        folder = Path(self.output_dir)
        previous = check_destination(folder, shipped_files())
        saved = previous and read_overwritten(folder, previous.edited)
        if not saved:
            return frozenset()
        examples = [
            Example(number if row.id is None else row.id, row.text, row.text_pair, row.labels)
            for number, row in enumerate(self.examples.rows)
        ]
        for label, texts in self.descriptions.items():
            examples += [Example("", text, None, (label,), kind="description") for text in texts]
        check_keeps_edits(folder, saved, examples)  # the save looks again, since edits may come while the model trains
        return saved.memory.purged

    def _read_evaluation(self, source: DataSource, reading: ReadOptions) -> Examples:
        reading = replace(reading, multi_label=self.examples.multi_label)
        examples = load_examples(source, reading, split="validation").to_measure_on()
        known = {label_key(label) for label in self.classes}
        if unknown := [row for row in examples.rows if not known.issuperset(map(label_key, row.labels))]:
            raise UsageError(
                f"{examples.place(unknown[0].number)}: the training data has no class "
                f"{quote_values(label for label in examples.classes if label_key(label) not in known)}. "
                "Add examples of it, or remove these rows."
            )
        return examples

    def _read_unlabelled(self, source: DataSource, reading: ReadOptions) -> list[Row]:
        table, _, rows = open_rows(source, reading, labelled=False, split="train")
        distinct: dict[str, Row] = {}
        total = 0
        for row in rows:
            total += 1
            if row.text:
                distinct.setdefault(row.digest, row)
            if len(distinct) > MOST_UNLABELLED:
                raise UsageError(f"{table.name} has over {MOST_UNLABELLED:,} unlabelled texts. Give a sample of them.")
        if len(distinct) < total:
            logger.warning("%s: left out %d blank or repeated texts.", table.name, total - len(distinct))
        return [row for row in distinct.values() if purge_mark(row.digest) not in self.erased]

    def _training_arguments(self, folder: Path) -> RetrievalTrainingArguments:
        given = self.schedule
        settings: JsonObject = defaults_in_fit(ScheduleOptions)
        if "eval_steps" in given:
            settings["eval_strategy"] = "steps"
        if self.patience is not None and self.patience < 1:
            raise UsageError(f"early_stopping_patience={self.patience} is not valid. Give at least 1.")
        if self.patience or given.get("load_best_model_at_end"):
            strategy = given.get("eval_strategy", settings.get("eval_strategy", "epoch"))
            settings |= {"eval_strategy": strategy, "save_strategy": strategy, "save_steps": given.get("eval_steps")}
            settings |= {"load_best_model_at_end": True, "save_total_limit": 1}
            settings["metric_for_best_model"] = self.examples.space.figure
        settings |= given
        if settings.get("eval_strategy", "no") != "no" and self.evaluation is None:
            raise UsageError(
                f"Evaluating during training, as early stopping does, needs evaluation data. Give {flag('eval_file')}."
            )
        try:
            return RetrievalTrainingArguments(output_dir=str(folder), **settings)
        except ValueError as error:
            raise UsageError(str(error)) from error


def plain_options(options: JsonObject) -> JsonObject:
    """Turn NumPy's numbers into Python's, also inside lists."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value))
        return value.item() if isinstance(value, np.generic) else value

    return {name: plain(value) for name, value in options.items()}


def _sorted_options(options: JsonObject) -> tuple[ReadOptions, JsonObject, JsonObject]:
    """Sort keywords into reading options, the model's flags and training arguments."""
    groups = [field_names(group) for group in (ReadOptions, ModelOptions, RetrievalTrainingArguments)]
    reject_unknown(options, list(chain(*groups)))
    plain = plain_options(options)
    if isinstance(plain.get("seed"), np.random.RandomState):
        plain["seed"] = int(plain["seed"].randint(2**31))
    elif isinstance(plain.get("seed"), np.random.Generator):
        plain["seed"] = int(plain["seed"].integers(2**31))
    reading, flags, schedule = ({name: plain[name] for name in names if name in plain} for names in groups)
    return ReadOptions(**reading), flags, schedule


def _given_descriptions(
    source: "Descriptions | DataSource | None", reading: ReadOptions, examples: Examples
) -> Descriptions:
    if source is None:
        return {}
    # Such a table has its own column for the text, whatever the examples' is. Without them, the options name both.
    fields = Fields(text=(), label=examples.fields.label) if examples.fields else None
    return read_descriptions(source, reading.for_other_file(fields))


def _with_messages(examples: Examples) -> Examples:
    """Note what a new model will read of each mail, and say how many rows that changes."""
    messages = [read_mail(text, skips_references=True).text for text in examples.texts]
    rows = [
        row if message == row.text else replace(row, read=message)
        for row, message in zip(examples.rows, messages, strict=True)
    ]
    if changed := [row.number for row in rows if row.read]:
        logger.info(
            f"{examples.name}: {len(changed):,} of {len(rows):,} rows are read without their markup, quoted mail, "
            f"links or long numbers: {examples.unit} {quote_values(changed, 6)}. The memory keeps them whole, and "
            f"{flag('clean_mail', False)} reads them so."
        )
    return replace(examples, rows=rows)


def _checked_groups(given: str | Sequence[str] | None, examples: Examples, classes: list[Label]) -> tuple[str, ...]:
    """Return the prefixes of the groups that give exactly one tag. A saved model brings its own."""
    if given is None:
        return tuple(examples.saved.exactly_one) if examples.saved else ()
    prefixes = as_list(given, "exactly_one")
    if prefixes and not examples.multi_label:
        raise UsageError(
            f"exactly_one is for tags, and each of these rows has one label. Give {flag('multi_label', True)}."
        )
    check_groups(prefixes, classes)
    for prefix in map(str, prefixes):
        (group,) = groups_of([prefix], classes)
        tags = {classes[index] for index in group}
        if odd := [row.number for row in examples.rows if len(tags.intersection(row.labels)) != 1]:
            logger.warning(
                f"{examples.name}: {len(odd):,} rows have no tag that starts with {prefix!r}, or several, and the "
                f"model will give exactly one: {examples.unit} {quote_values(odd, 6)}."
            )
    return tuple(map(str, prefixes))


def asks_for_training(options: JsonObject) -> bool:
    """Say whether any of these arguments of `fit` makes it train."""
    if options.get("max_steps") == 0:
        return False
    flags = {*field_names(ModelOptions), *field_names(RetrievalTrainingArguments)}
    flags -= {*KEY_FLAGS, *names_asking_for("nothing", RetrievalTrainingArguments)}
    named = [name for name, value in options.items() if name in flags and _asks_for_something(name, value)]
    names_a_flag = any(not name.startswith(_BESIDE_TRAINING) for name in named)
    return names_a_flag or any(options.get(name) for name in ("lora", "folds", "early_stopping_patience"))


def _asks_for_something(name: str, value: object) -> bool:
    """Turning off what is off by default, as `fusion="none"` and `bf16=False` do, asks for nothing."""
    default = getattr(ModelOptions, name, getattr(RetrievalTrainingArguments, name, None))
    is_off = value is False or value in ("none", "no")
    return value is not None and not (is_off and default in (value, None))


def _check_goes_with_tags(unlabelled: DataSource | None, none_label: Label | None) -> None:
    if unlabelled is not None:
        raise UsageError("Unlabelled texts are not used with tags. Leave `unlabelled` out.")
    if none_label is not None:
        raise UsageError(
            f"none_label={quote_value(none_label)} does not go with tags. Leave it out, and give such texts no tag."
        )


def _with_none_label(classes: list[Label], given: object) -> tuple[list[Label], Label | None]:
    """Return the classes with "none of these" among them, and its name as they spell it."""
    if given is None:
        return classes, None
    label = required_label(given, "none_label")
    if (index := ClassIndex(classes).find(label)) is not None:
        return classes, classes[index]
    logger.warning(
        f"The none_label {quote_value(label)} has no example yet, so it cannot win until checks or corrections give it "
        f"some.{spelling_hint(label, classes)}"
    )
    classes = distinct_labels([*classes, label])
    return classes, classes[-1]


def _saved_descriptions(saved: Memory | None) -> dict[Label, list[str]]:
    descriptions: dict[Label, list[str]] = {}
    for example in saved.examples if saved else ():
        if example.kind == "description" and example.text:
            descriptions.setdefault(example.labels[0], []).append(example.text)
    return descriptions


def readout_needs_weights(readout: str) -> bool:
    return readout in READOUTS and READOUTS[readout] is None


def _choose_readout(flags: JsonObject, *, is_instant: bool, needs_kernel: bool) -> str:
    if asked := flags.get("readout"):
        if needs_kernel and readout_needs_weights(asked):
            raise UsageError(
                "Unlabelled texts, machine labels, and classes that have only a description need readout='kernel'."
            )
        return asked
    named = [name for name in names_asking_for("mixture", ModelOptions) if _asks_for_something(name, flags.get(name))]
    if needs_kernel or is_instant or not named:
        return "kernel"
    logger.warning(
        f"Naming {quote_values(named)} asks for the papers' model, so it gets their readout, the mixture, which cannot "
        f"be exported. For the usual one, add {flag('readout', 'kernel')}."
    )
    return "mixture"


def _check_quality(quality: str | None, encoder: str | PathLike[str] | None) -> None:
    if quality not in (None, *QUALITIES):
        raise UsageError(f"quality={quality!r} is not valid. Use one of: {quote_values(QUALITIES)}.")
    if encoder and quality not in (None, "instant"):
        raise UsageError(f"quality={quality!r} chooses an encoder, and {str(encoder)!r} was given. Leave one out.")


# What `fit` notes in a model of how it was made, for `retrain`.


def lasting_options(given: JsonObject) -> JsonObject:
    """Pick those of `fit`'s arguments that say how the model is made, as values that JSON holds."""
    lasting: JsonObject = {}
    for name, value in plain_options(given).items():
        if name in ("encoder", "query_encoder") and isinstance(value, str | PathLike):
            value = str(Path(value).resolve()) if Path(value).exists() else str(value)
        if name == "corpus" and value is not None:
            lasting[HAD_CORPUS] = True  # its texts or its path are not the model's to keep
        elif isinstance(value, str | int | float | list | tuple | dict) and not name.startswith(_OF_ONE_RUN):
            lasting[name] = list(value) if isinstance(value, tuple) else value
    return {name: value for name, value in lasting.items() if name not in field_names(ReadOptions)}


def examples_checksum(memory: Memory) -> str:
    """Return what changes with anything that `fit` would learn from this memory, in whatever order."""
    own = (example for example in memory.examples if example.kind not in DERIVED_KINDS)
    lines = sorted(f"{one.digest} {one.kind} {one.source} {sorted(map(str, one.labels))}" for one in own)
    return hashlib.blake2b("\n".join(lines).encode(), digest_size=8).hexdigest()
