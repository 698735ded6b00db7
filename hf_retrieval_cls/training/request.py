"""What `fit` was asked for, read and checked before any model is downloaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.examples import Examples, check_unique_ids, load_examples, read_descriptions
from ..data.origins import joined_with
from ..data.sources import DataSource
from ..data.table import ReadOptions
from ..encoding.mail import read_mail
from ..inference.readouts import READOUTS
from ..memory.inputs import Fields, as_list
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
from ..options import ModelOptions
from ..papers.indexing import corpus_source
from ..storage.files import check_destination, check_output_file
from ..storage.reader import Saved, folder_manifest
from ..storage.writer import check_keeps_edits, read_overwritten
from ..support import (
    JsonObject,
    UsageError,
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
_HAD_CORPUS = "had_corpus"
_ADD_TO_MEMORY = ("checks", "machine_labelled", "label_descriptions", "none_label")
# These are not remembered among the options, so each asks for a new run.
_OF_THIS_RUN = ("corpus", "unlabelled", "eval_file", "exactly_one", "report")
# A sentence encoder's checkpoint sets these itself.
_FROM_THE_CHECKPOINT = ("head", "pooling", "prefix", "class_mean_weight", "max_length")


@dataclass(frozen=True)
class Request:
    examples: Examples
    evaluation: Examples | None
    classes: list[Label]
    none_label: Label | None
    descriptions: dict[Label, list[str]]
    exactly_one: tuple[str, ...]
    reading: ReadOptions  # of the main data
    flags: JsonObject  # the model's
    schedule: JsonObject  # the training arguments
    encoder: str | None
    quality: str | None
    trains: bool | None  # None where `fit` is to find out whether that helps
    may_prompt: bool  # whether a prompt is among the candidates
    corpus: Path | list[str] | None
    lora: bool
    patience: int | None
    erased: frozenset[str] = frozenset()  # the marks of the model that this one is made from, or replaces

    @property
    def has_only_key_flags(self) -> bool:
        """Whether a candidate that was tried is the very model that these flags would build."""
        return self.flags.keys() <= set(KEY_FLAGS)

    @property
    def needs_weights(self) -> bool:
        return readout_needs_weights(self.flags["readout"])


def read_request(
    data: DataSource | None,
    options: JsonObject,
    *,
    eval_file: DataSource | None,
    label_descriptions: "Descriptions | DataSource | None",
    has_unlabelled: bool,
    checks: DataSource | None,
    none_label: Label | None,
    exactly_one: str | Sequence[str] | None,
    machine_labelled: DataSource | None,
    encoder: str | PathLike[str] | None,
    quality: str | None,
    corpus: DataSource | None,
    lora: bool,
    patience: int | None,
    folds: int | None,
) -> Request:
    given_reading, flags, schedule = _sorted_options(options)
    reading = ReadOptions(**given_reading)
    examples = Examples("The data", "row", []) if data is None else load_examples(data, reading)
    described = _given_descriptions(label_descriptions, reading, examples)
    if data is None and checks is None and machine_labelled is None and not described:
        raise UsageError("There is nothing to learn from. Give labelled examples, or label_descriptions.")
    check_unique_ids(examples)
    if none_label is None and examples.saved is not None:
        none_label = examples.saved.none_label
    if checks is not None:
        examples = joined_with(examples, checks, "check", reading, none_label)
    if machine_labelled is not None:
        examples = joined_with(examples, machine_labelled, "machine", reading, none_label)
    if flags.get("clean_mail") is not False:
        examples = _with_messages(examples)
    may_prompt = True
    if flags.pop("multi_label", False) or examples.multi_label:
        _check_goes_with_tags(has_unlabelled, none_label)
        examples = replace(examples, multi_label=True)
        flags["multi_label"] = True
        may_prompt = False
    descriptions = _saved_descriptions(examples) | described_classes(described, examples.classes)
    classes = distinct_labels([*examples.classes, *(label for label in descriptions if label not in examples.classes)])
    is_described_only = len(classes) > len(examples.classes)
    classes, none_label = _with_none_label(classes, none_label)
    check_classes(classes, examples.name)
    evaluation = None
    if eval_file is not None:
        own = replace(reading.for_other_file(examples.fields), multi_label=examples.multi_label)
        evaluation = _evaluation_examples(eval_file, own, classes)

    _check_quality(quality, encoder)
    teaching = examples.select(examples.positions_of("person", "machine"))
    is_instant = quality == "instant" or not teaching
    if is_instant:
        if lora or patience or schedule.get("max_steps", 0) != 0 or "num_train_epochs" in schedule:
            raise UsageError(
                "With quality='instant', or without examples, nothing is trained. Leave out what asks for it."
            )
        schedule["max_steps"] = 0
    needs_kernel = has_unlabelled or is_described_only or bool(examples.positions_of("machine"))
    readout = _choose_readout(flags, is_instant=is_instant, needs_more_than_examples=needs_kernel)
    lacks_examples = len(classes) > len(teaching.classes)
    checked_options(flags | {"readout": readout}, classes)
    named = {"lora": lora, "folds": folds, "early_stopping_patience": patience}
    trains = None
    if schedule.get("max_steps") == 0:
        trains = False
    elif readout_needs_weights(readout) or asks_for_training(flags | schedule | named):
        trains = True
    return Request(
        examples=examples,
        evaluation=evaluation,
        classes=classes,
        none_label=none_label,
        descriptions=descriptions,
        exactly_one=_checked_groups(exactly_one, examples, classes),
        reading=reading,
        corpus=None if corpus is None else corpus_source(corpus, flags),
        flags=flags | {"readout": readout},
        schedule=schedule,
        encoder=None if encoder is None else str(encoder),
        quality=quality,
        trains=trains,
        may_prompt=may_prompt and not lacks_examples,
        lora=lora,
        patience=patience,
    )


def plain_options(options: JsonObject) -> JsonObject:
    """Turn NumPy's numbers into Python's, also inside lists."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value))
        return value.item() if isinstance(value, np.generic) else value

    return {name: plain(value) for name, value in options.items()}


def _sorted_options(options: JsonObject) -> list[JsonObject]:
    """Sort keywords into reading options, the model's flags and training arguments."""
    groups = [field_names(group) for group in (ReadOptions, ModelOptions, RetrievalTrainingArguments)]
    reject_unknown(options, list(chain(*groups)))
    plain = plain_options(options)
    if isinstance(plain.get("seed"), np.random.RandomState):
        plain["seed"] = int(plain["seed"].randint(2**31))
    elif isinstance(plain.get("seed"), np.random.Generator):
        plain["seed"] = int(plain["seed"].integers(2**31))
    return [{name: plain[name] for name in names if name in plain} for names in groups]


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


def _check_goes_with_tags(has_unlabelled: bool, none_label: Label | None) -> None:
    if has_unlabelled:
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


def _saved_descriptions(examples: Examples) -> dict[Label, list[str]]:
    descriptions: dict[Label, list[str]] = {}
    for example in examples.saved.examples if examples.saved else ():
        if example.kind == "description" and example.text:
            descriptions.setdefault(example.labels[0], []).append(example.text)
    return descriptions


def readout_needs_weights(readout: str) -> bool:
    return readout in READOUTS and READOUTS[readout] is None


def _choose_readout(flags: JsonObject, *, is_instant: bool, needs_more_than_examples: bool) -> str:
    if asked := flags.get("readout"):
        if needs_more_than_examples and readout_needs_weights(asked):
            raise UsageError(
                "Unlabelled texts, machine labels, and classes that have only a description need readout='kernel'."
            )
        return asked
    named = [name for name in names_asking_for("mixture", ModelOptions) if _asks_for_something(name, flags.get(name))]
    if needs_more_than_examples or is_instant or not named:
        return "kernel"
    logger.warning(
        f"Naming {quote_values(named)} asks for the papers' model, so it gets their readout, the mixture, which cannot "
        f"be exported. For the usual one, add {flag('readout', 'kernel')}."
    )
    return "mixture"


def check_outputs(
    request: Request, output_dir: str | PathLike[str] | None, report: str | PathLike[str] | None
) -> frozenset[str]:
    """Refuse now what would be refused after the work. Return the marks of what was erased in `output_dir`."""
    if report is not None:
        check_output_file(report, "report", request.examples.name)
    if output_dir is None:
        if request.schedule.get("push_to_hub") and not request.schedule.get("hub_model_id"):
            raise UsageError("push_to_hub=True needs a name for the repository. Give hub_model_id='owner/name'.")
        return frozenset()
    folder = Path(output_dir)
    check_destination(folder, shipped_files())
    previous = folder_manifest(folder)
    saved = previous and read_overwritten(folder, previous.edited)
    if not saved:
        return frozenset()
    _check_keeps_edits(request, folder, saved)
    return saved.memory.purged


def _check_keeps_edits(request: Request, folder: Path, saved: Saved) -> None:
    """Refuse now what the save would refuse. It looks again, since edits may come while the model trains."""
    numbered = enumerate(request.examples.rows)
    examples = [
        Example(number if row.id is None else row.id, row.text, row.text_pair, row.labels) for number, row in numbered
    ]
    for label, texts in request.descriptions.items():
        examples += [Example("", text, None, (label,), kind="description") for text in texts]
    check_keeps_edits(folder, saved, examples)


def check_folds(request: Request, folds: int | None) -> None:
    if folds is None:
        return
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= 20:
        raise UsageError(f"folds={quote_value(folds)} is not valid. Give a whole number from 2 to 20.")
    if request.schedule.get("max_steps") == 0 or request.evaluation is not None:
        raise UsageError("Without training, or with an evaluation file, the estimate needs no folds. Leave folds out.")


def _check_quality(quality: str | None, encoder: str | PathLike[str] | None) -> None:
    if quality not in (None, *QUALITIES):
        raise UsageError(f"quality={quality!r} is not valid. Use one of: {quote_values(QUALITIES)}.")
    if encoder and quality not in (None, "instant"):
        raise UsageError(f"quality={quality!r} chooses an encoder, and {str(encoder)!r} was given. Leave one out.")


def _evaluation_examples(source: DataSource, options: ReadOptions, classes: list[Label]) -> Examples:
    examples = load_examples(source, options, split="validation").to_measure_on()
    known = {label_key(label) for label in classes}
    if unknown := [row for row in examples.rows if not known.issuperset(map(label_key, row.labels))]:
        raise UsageError(
            f"{examples.place(unknown[0].number)}: the training data has no class "
            f"{quote_values(label for label in examples.classes if label_key(label) not in known)}. "
            "Add examples of it, or remove these rows."
        )
    return examples


# The options that a model was made with: what `fit` notes of them, and what `retrain` takes from that.


def lasting_options(given: JsonObject) -> JsonObject:
    """Pick those of `fit`'s arguments that say how the model is made, as values that JSON holds."""
    lasting: JsonObject = {}
    for name, value in plain_options(given).items():
        if name in ("encoder", "query_encoder") and isinstance(value, str | PathLike):
            value = str(Path(value).resolve()) if Path(value).exists() else str(value)
        if name == "corpus" and value is not None:
            lasting[_HAD_CORPUS] = True  # its texts or its path are not the model's to keep
        elif _is_lasting(name, value):
            lasting[name] = list(value) if isinstance(value, tuple) else value
    return lasting


def _is_lasting(name: str, value: object) -> bool:
    is_plain = isinstance(value, str | int | float | list | tuple | dict)
    return is_plain and name not in field_names(ReadOptions) and not name.startswith(_OF_ONE_RUN)


def options_to_retrain(memory: Memory, config: JsonObject, given: JsonObject) -> JsonObject:
    """Lay the given options over the model's own. One of its own that contradicts them gives way."""
    if refused := [flag(name) for name in (*_ADD_TO_MEMORY, "output_dir") if given.get(name) is not None]:
        raise UsageError(
            f"`retrain` takes no {' or '.join(refused)}, since it works on the model's own memory and folder. Give "
            f"rows as {flag('add')}, put descriptions into the memory first, or make a new model elsewhere."
        )
    own = dict(memory.made_with if memory.made_with is not None else _options_from_config(memory, config))
    if own.pop(_HAD_CORPUS, False) and "corpus" not in given:
        raise UsageError(f"This model was made with a corpus. Give {flag('corpus')} again.")
    quality = given.get("quality")
    if quality in ("fast", "best"):
        own.pop("encoder", None)
    if "encoder" in own and own["encoder"] is None and "encoder" not in given:
        raise UsageError(
            f"This export was made from an encoder in a folder, whose path it does not keep. Give {flag('encoder')}."
        )
    if quality == "instant":
        own = {name: value for name, value in own.items() if not asks_for_training({name: value})}
    if given.get("encoder") is not None and own.get("quality") != "instant":
        own.pop("quality", None)
    if own.get("quality") == "instant" and quality != "instant" and asks_for_training(given):
        del own["quality"]
    if any(example.source == "check" for example in memory.examples):
        own.pop("folds", None)  # the checks measure instead
    if "unlabelled" not in given and any(example.kind == "unlabelled" for example in memory.examples):
        logger.warning(
            f"The model kept no unlabelled text, so the candidate has none. Give {flag('unlabelled')} again."
        )
    return own | given


def has_new_options(memory: Memory, options: JsonObject, given: JsonObject) -> bool:
    """Say whether the `given` options, which led to these `options`, ask for anything that the model lacks."""
    if any(given.get(name) is not None for name in _OF_THIS_RUN):
        return True
    own = dict(memory.made_with or {})
    new = lasting_options(options)
    return any(own.get(name) != new.get(name) for name in given)


def examples_checksum(memory: Memory) -> str:
    """Return what changes with anything that `fit` would learn from this memory, in whatever order."""
    own = (example for example in memory.examples if example.kind not in DERIVED_KINDS)
    lines = sorted(f"{one.digest} {one.kind} {one.source} {sorted(map(str, one.labels))}" for one in own)
    return hashlib.blake2b("\n".join(lines).encode(), digest_size=8).hexdigest()


def _options_from_config(memory: Memory, config: JsonObject) -> JsonObject:
    """Work out the options of a model that did not note them: an older one, or one from the Trainer."""
    known = memory.key_settings | config
    defaults = asdict(ModelOptions())
    options = {name: known[name] for name in defaults if known.get(name) not in (None, defaults[name])}
    # The first format had only the mixture, and the first exports only the kernel.
    options["readout"] = config.get("readout", "kernel" if "runtime" in config else "mixture")
    options["encoder"] = config["encoder_name"]
    if known.get("head") == "prototype" and not readout_needs_weights(options["readout"]):
        options = {name: value for name, value in options.items() if name not in _FROM_THE_CHECKPOINT}
    if config.get("adapter_base"):
        options["lora"] = True
    elif "training" not in memory.used:
        options["quality"] = "instant"
    logger.info(
        "This model did not note how it was made, so the schedule is the usual one, and its files give the rest: %s.",
        quote_values((f"{name}={value}" for name, value in options.items()), 30),
    )
    return options
