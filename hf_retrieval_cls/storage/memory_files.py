"""A memory and its history as files: JSON that people can read, and arrays in safetensors. See docs/format.md."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from safetensors.numpy import load, save_file

from ..memory.history import Edit, Entry, History
from ..memory.inputs import Fields
from ..memory.memory import USES, Calibration, KernelSettings, LabelClass, Memory, Threshold
from ..memory.rows import Arrays, Chunks, Example, Rows, Views
from ..support import FORMAT_VERSION, JsonObject, check_format, json_text

FACTS = "memory_config.json"
EXAMPLES = "memory_examples.jsonl"
KEYS = "memory_keys.safetensors"
HISTORY = "memory_history.jsonl"
HISTORY_KEYS = "memory_history.safetensors"
MEMORY_FILES = (FACTS, EXAMPLES, KEYS)
HISTORY_FILES = (HISTORY, HISTORY_KEYS)
_FACT_NAMES: tuple[str, ...] = ("calibration", "threshold", "kernel", "made_with", "purged", "fields", "multi_label")
_FACT_NAMES += ("next_id", "edits", "last_entry_id", "revision", "report", "key_settings", "exactly_one")
Locate = Callable[[str], Path]
# Every save writes every entry, and an edit adds one.
_HISTORY_LINES: WeakKeyDictionary[Edit, str] = WeakKeyDictionary()
# A save needs these for its stamp too.
_EXAMPLE_LINES: WeakKeyDictionary[Rows, bytes] = WeakKeyDictionary()


def write_memory(folder: Path, memory: Memory) -> None:
    facts, examples, arrays = pack(memory)
    (folder / FACTS).write_bytes(facts)
    (folder / EXAMPLES).write_bytes(examples)
    _save_arrays(arrays, folder / KEYS)


def read_memory(locate: Locate) -> Memory:
    # The arrays are read and not mapped, since Windows cannot replace a file that is mapped.
    facts, examples, arrays = (locate(name).read_bytes() for name in MEMORY_FILES)
    return _unpack(facts, examples, load(arrays))


def memory_from_slots(slots: Arrays) -> Memory:
    """Read a memory from the tensors that carry it in a state dict."""
    facts = slots["facts"].tobytes()
    if json.loads(facts)["format_version"] == 1:
        from .migrations import memory_of_slots

        return memory_of_slots(slots)
    arrays = {name: slots[name] for name in slots.keys() - {"facts", "records", "trained", "labels", "corrections"}}
    if slots["labels"].shape != (0,):
        arrays["words"] = slots["labels"]
    return _unpack(facts, slots["records"].tobytes(), arrays | {"used": slots["trained"]})


def pack(memory: Memory) -> tuple[bytes, bytes, Arrays]:
    """Return the contents of the memory's three files."""
    facts = {"format_version": FORMAT_VERSION, "classes": list(map(_class_record, memory.classes))}
    facts |= {name: getattr(memory, name) for name in _FACT_NAMES}
    facts["purged"] = sorted(memory.purged)
    used = [np.column_stack([known, np.full_like(known, USES.index(use))]) for use, known in memory.used.items()]
    arrays = _row_arrays(memory.rows)
    arrays |= {"name_keys": memory.name_keys, "used": np.concatenate([np.zeros((0, 2), np.int64), *used])}
    return f"{json.dumps(facts, indent=2, default=_own_fields)}\n".encode(), _example_lines(memory), arrays


def _own_fields(settings: Any) -> JsonObject:
    """Return a dataclass's fields as they are. `asdict` would copy each of the kernel's thousands of numbers."""
    return {item.name: getattr(settings, item.name) for item in fields(settings)}


def _unpack(facts_json: bytes, examples: bytes, arrays: Arrays) -> Memory:
    facts = json.loads(facts_json)
    check_format(facts.pop("format_version"), "This memory")
    kernel = facts.pop("kernel")
    fingerprints, uses = arrays.pop("used").T
    return Memory(
        classes=_classes(facts.pop("classes"), arrays.pop("name_keys")),
        rows=_rows(list(map(json.loads, examples.splitlines())), arrays),
        calibration=Calibration(**facts.pop("calibration")),
        threshold=_threshold(facts.pop("threshold")),
        kernel=KernelSettings(views=Views(**kernel.pop("views", {})), **kernel),
        fields=Fields.from_record(facts.pop("fields", None)),
        purged=frozenset(facts.pop("purged", ())),
        exactly_one=tuple(facts.pop("exactly_one", ())),
        used={USES[index]: fingerprints[uses == index] for index in dict.fromkeys(uses.tolist())},
        **facts,
    )


def version_stamp(memory: Memory) -> str:
    """Return a name for this version of the memory."""
    described = _example_lines(memory) + f"{memory.labels}{memory.threshold} {memory.edits}".encode()
    return f"{zlib.crc32(described):08x}{zlib.crc32(np.ascontiguousarray(memory.rows.keys).view(np.uint8).data):08x}"


def write_history(folder: Path, history: History) -> None:
    arrays: Arrays = {}
    for number, entry in enumerate(history):
        undo = entry.undo
        if undo.positions:
            arrays |= {f"{number}.{name}": array for name, array in _row_arrays(undo.inserted).items()}
        if undo.class_positions:
            arrays[f"{number}.name_keys"] = np.stack([label_class.name_key for label_class in undo.inserted_classes])
    (folder / HISTORY).write_bytes("".join(map(_history_line, history)).encode())
    _save_arrays(arrays, folder / HISTORY_KEYS)


def _history_line(entry: Entry) -> str:
    undo = entry.undo
    if undo not in _HISTORY_LINES:
        readable = {
            "threshold": asdict(undo.threshold) if undo.threshold else None,
            "calibration": asdict(undo.calibration) if undo.calibration else None,
            "inserted": list(map(_record, undo.inserted.examples, undo.inserted.chunks)),
            "inserted_classes": list(map(_class_record, undo.inserted_classes)),
        }
        _HISTORY_LINES[undo] = json_text({**entry.summary, "undo": vars(undo) | readable}) + "\n"
    return _HISTORY_LINES[undo]


def read_history(locate: Locate, memory: Memory) -> History:
    arrays = load(locate(HISTORY_KEYS).read_bytes())
    entries = []
    for number, line in enumerate(locate(HISTORY).read_bytes().splitlines()):
        summary = json.loads(line)
        summary.setdefault("id", number + 1)  # format 2 has no ids
        saved = summary.pop("undo")
        row_arrays = {name: arrays.get(f"{number}.{name}", like[:0]) for name, like in memory.rows.arrays.items()}
        undo = Edit(
            removed=tuple(saved["removed"]),
            inserted=_rows(saved["inserted"], row_arrays),
            positions=tuple(saved["positions"]),
            relabelled=tuple((name, tuple(labels), correction) for name, labels, correction in saved["relabelled"]),
            removed_classes=tuple(saved["removed_classes"]),
            inserted_classes=_classes(saved["inserted_classes"], arrays.get(f"{number}.name_keys", [])),
            class_positions=tuple(saved["class_positions"]),
            threshold=_threshold(saved["threshold"]),
            revision=saved["revision"],
            by_machine=tuple(saved.get("by_machine", ())),
            calibration=Calibration(**saved["calibration"]) if saved.get("calibration") else None,
            report=saved.get("report"),
        )
        entries.append(Entry(summary, undo))
    return tuple(entries)


def _threshold(record: JsonObject | None) -> Threshold | None:
    return None if record is None else Threshold(**record)


def _class_record(label_class: LabelClass) -> JsonObject:
    record = {name: value for name, value in vars(label_class).items() if name != "name_key"}
    return record | {"threshold": asdict(label_class.threshold) if label_class.threshold else None}


def _classes(records: Iterable[JsonObject], name_keys: Iterable[np.ndarray]) -> tuple[LabelClass, ...]:
    return tuple(
        LabelClass(
            name=record["name"],
            outputs=tuple(record["outputs"]),
            name_key=key,
            was_emptied=record.get("was_emptied", False),
            is_none=record.get("is_none", False),
            threshold=_threshold(record.get("threshold")),
        )
        for record, key in zip(records, name_keys, strict=True)
    )


def _row_arrays(rows: Rows) -> Arrays:
    """Return the arrays to save, where the keys of the chunks follow those of the examples."""
    of_chunks = [chunks.keys for chunks in rows.chunks if chunks]
    return rows.arrays | {"keys": np.concatenate([rows.keys, *of_chunks]) if of_chunks else rows.keys}


def _rows(records: list[JsonObject], arrays: Arrays) -> Rows:
    keys = arrays["keys"]
    chunks: list[Chunks | None] = [None] * len(records)
    next_key = len(records)
    for row, record in enumerate(records):
        if "chunks" in record:
            starts, ends, weights = zip(*record["chunks"], strict=True)
            spans = tuple(zip(starts, ends, strict=True))
            chunks[row] = Chunks(spans, weights, keys[next_key:][: len(weights)], tuple(record.get("priors", ())))
            next_key += len(weights)
    return Rows(arrays | {"keys": keys[: len(records)]}, tuple(chunks), tuple(map(Example.from_record, records)))


def _record(example: Example, chunks: Chunks | None) -> JsonObject:
    record = example.to_record()
    if chunks:
        record["chunks"] = [[*span, weight] for span, weight in zip(chunks.spans, chunks.weights, strict=True)]
        record |= {"priors": chunks.priors} if chunks.priors else {}
    return record


def _example_lines(memory: Memory) -> bytes:
    rows = memory.rows
    if rows not in _EXAMPLE_LINES:
        _EXAMPLE_LINES[rows] = b"".join(
            f"{json_text(_record(example, chunks))}\n".encode() if chunks else example.json_line
            for example, chunks in zip(rows.examples, rows.chunks, strict=True)
        )
    return _EXAMPLE_LINES[rows]


def _save_arrays(arrays: Arrays, path: Path) -> None:
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
