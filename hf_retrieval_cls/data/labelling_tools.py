"""The records that Label Studio and doccano export, as plain ones."""

from collections.abc import Iterator, Mapping
from typing import Any

_UNLABELLED_TASK_KEYS = {"id", "data", "meta", "predictions"}


def is_task(record: Mapping[str, object]) -> bool:
    """Whether this is a task of Label Studio, which keeps the text under "data"."""
    data = record.get("data")
    if not isinstance(data, Mapping) or "text" in record:
        return False
    if "annotations" in record or "completions" in record:
        return True
    return record.keys() <= _UNLABELLED_TASK_KEYS and any(isinstance(value, str) for value in data.values())


def flattened(record: Mapping[str, Any]) -> Mapping[str, object]:
    if is_task(record):
        return _task_record(record)
    # Some versions of doccano call the text "data".
    if record.keys() == {"id", "data", "label"} and isinstance(record["label"], list):
        return {"text": record["data"], **record}
    return record


def _task_record(task: Mapping[str, Any]) -> dict[str, object]:
    """The label holds every choice. Each question is a column too, for a project that asks several."""
    questions: dict[str, list[object]] = {}
    for annotation in _objects(task.get("annotations") or task.get("completions")):
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            continue
        for result in _objects(annotation.get("result")):
            if choices := _choices(result.get("value")):
                questions.setdefault(str(result.get("from_name", "label")), []).extend(choices)
    record = {"id": task["id"]} if "id" in task else {}
    record |= task["data"]
    if questions or "label" not in record:
        record["label"] = [choice for choices in questions.values() for choice in choices]
    # A question may have the name of the field that it asks about.
    return record | {name: choices for name, choices in questions.items() if name not in record}


def _choices(value: object) -> list[object]:
    if not isinstance(value, Mapping):
        return []
    if isinstance(value.get("taxonomy"), list):
        return [" > ".join(map(str, path)) if isinstance(path, list) else path for path in value["taxonomy"]]
    choices = value.get("choices", value.get("rating"))
    if choices is None:
        return []
    return choices if isinstance(choices, list) else [choices]


def _objects(values: object) -> Iterator[Mapping[str, object]]:
    if isinstance(values, list):
        yield from (value for value in values if isinstance(value, Mapping))
