"""The config of a new classifier, from an encoder's checkpoint and the keywords of `from_pretrained`."""

from transformers import PreTrainedConfig

from ..encoding.pretrained import load_encoder_config
from ..options import ModelOptions
from ..storage.reader import ACCESS_OPTIONS
from ..support import JsonObject, UsageError, field_names, reject_unknown

OUTPUT_OPTIONS = ("output_hidden_states", "output_attentions", "return_dict")
_CLASS_OPTIONS = ("num_labels", "id2label", "label2id", "problem_type")
# No code is taken from the checkpoint and no head, so these are met as they are.
_MET_ANYWAY = ("trust_remote_code", "ignore_mismatched_sizes", "low_cpu_mem_usage")


def new_config(config_class: type[PreTrainedConfig], name: str, given: JsonObject) -> PreTrainedConfig:
    """Sort the keywords into our flags, the classes and the encoder's own settings, such as its dropout."""
    options = {key: value for key, value in given.items() if key not in _MET_ANYWAY and value is not None}
    hub = popped(options, *ACCESS_OPTIONS, "revision")
    flags = popped(options, *field_names(ModelOptions), *OUTPUT_OPTIONS)
    start = options.pop("config", None) or load_encoder_config(name, hub, decoder="question" in flags)
    if isinstance(start, ModelOptions):
        flags = {key: getattr(start, key) for key in (*field_names(ModelOptions), *OUTPUT_OPTIONS)} | flags
    classes = _classes(start, popped(options, *_CLASS_OPTIONS))
    flags["multi_label"] = flags.get("multi_label") or classes["problem_type"] == "multi_label_classification"

    encoder_config = getattr(start, "encoder_config", start)
    if "classifier_dropout" in options:
        raise UsageError("classifier_dropout has no use, since no head of this model has dropout. Leave it out.")
    reject_unknown(options, [*encoder_config.to_dict(), *field_names(ModelOptions), *_CLASS_OPTIONS])
    encoder_config = type(encoder_config).from_dict(encoder_config.to_dict() | options)
    return config_class(encoder_name=name, encoder_config=encoder_config, **flags, **classes)


def _classes(start: PreTrainedConfig, given: JsonObject) -> JsonObject:
    problem_type = given.get("problem_type", start.problem_type)
    names = given.get("id2label") or {number: label for label, number in given.get("label2id", {}).items()}
    count = given.get("num_labels", len(names) or start.num_labels)
    if problem_type == "regression" or count < 2:
        raise UsageError("This model classifies, and does no regression. Give num_labels=2 or more.")
    if not names:
        names = start.id2label if count == start.num_labels else {number: f"LABEL_{number}" for number in range(count)}
    id2label = {int(number): str(label) for number, label in sorted(names.items(), key=lambda item: int(item[0]))}
    label2id = {label: number for number, label in id2label.items()}
    given_numbers = {str(label): int(number) for label, number in given.get("label2id", label2id).items()}
    if list(id2label) != list(range(count)) or given_numbers != label2id:
        raise UsageError(f"id2label, label2id and num_labels must name the same {count} classes, numbered from 0.")
    return {"id2label": id2label, "label2id": label2id, "problem_type": problem_type}


def popped(options: JsonObject, *names: str) -> JsonObject:
    return {name: options.pop(name) for name in names if name in options}
