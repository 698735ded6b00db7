"""The options that a model was made with: what `fit` notes of them, and what `retrain` takes from that."""

import hashlib
from dataclasses import asdict
from os import PathLike
from pathlib import Path

from ..data.table import ReadOptions
from ..inference.options import ModelOptions
from ..memory.memory import Memory
from ..memory.rows import DERIVED_KINDS
from ..support.errors import UsageError, flag, quote_values
from ..support.formats import JsonObject
from ..support.log import logger
from ..support.options import field_names
from .request import asks_for_training, plain_options, readout_needs_weights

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
