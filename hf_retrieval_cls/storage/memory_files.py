"""A memory and its history as files: JSON that people can read, and arrays in safetensors. See docs/format.md."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save_file

from ..memory.history import Edit, Entry, History
from ..memory.memory import USES, Calibration, Chunks, Example, KernelSettings, LabelClass, Memory, Rows, Threshold
from ..support.formats import FORMAT_VERSION, JsonObject, check_format, json_text

FACTS = "memory_config.json"
EXAMPLES = "memory_examples.jsonl"
KEYS = "memory_keys.safetensors"
HISTORY = "memory_history.jsonl"
HISTORY_KEYS = "memory_history.safetensors"
MEMORY_FILES = (FACTS, EXAMPLES, KEYS)
HISTORY_FILES = (HISTORY, HISTORY_KEYS)
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Packed:
    """The contents of a memory's three files."""

    facts: bytes
    examples: bytes
    arrays: Arrays


def pack(memory: Memory) -> Packed:
    used = [np.column_stack([known, np.full_like(known, USES.index(use))]) for use, known in memory.used.items()]
    arrays = {**_row_arrays(memory.rows), "name_keys": memory.name_keys}
    arrays["used"] = np.concatenate([np.zeros((0, 2), np.int64), *used])
    facts = json.dumps(_facts(memory), indent=2) + "\n"
    return Packed(facts.encode(), _example_lines(memory), arrays)


def unpack(packed: Packed) -> Memory:
    facts = json.loads(packed.facts)
    arrays = packed.arrays
    check_format(facts.pop("format_version"), "This memory")
    fingerprints, uses = arrays["used"].T
    return Memory(
        rows=_rows(map(json.loads, packed.examples.splitlines()), arrays),
        classes=_classes(facts.pop("classes"), arrays["name_keys"]),
        calibration=Calibration(**facts.pop("calibration")),
        threshold=_threshold(facts.pop("threshold")),
        kernel=KernelSettings(**facts.pop("kernel")),
        used={USES[index]: fingerprints[uses == index] for index in dict.fromkeys(uses.tolist())},
        **facts,
    )


def version_stamp(memory: Memory) -> str:
    """A name for this version of the memory."""
    described = _example_lines(memory) + f"{memory.labels}{memory.threshold} {memory.edits}".encode()
    return f"{zlib.crc32(described):08x}{zlib.crc32(np.ascontiguousarray(memory.rows.keys).view(np.uint8).data):08x}"


def write_memory(folder: Path, memory: Memory) -> None:
    packed = pack(memory)
    (folder / FACTS).write_bytes(packed.facts)
    (folder / EXAMPLES).write_bytes(packed.examples)
    _save_arrays(packed.arrays, folder / KEYS)


def read_memory(locate: Callable[[str], Path]) -> Memory:
    # Read, not mapped: Windows cannot replace a file that is mapped.
    facts, examples, arrays = (locate(name).read_bytes() for name in MEMORY_FILES)
    return unpack(Packed(facts, examples, load(arrays)))


def write_history(folder: Path, history: History) -> None:
    records: list[JsonObject] = []
    arrays: Arrays = {}
    for number, entry in enumerate(history):
        undo = entry.undo
        readable = {
            "threshold": undo.threshold and asdict(undo.threshold),
            "inserted": list(map(_record, undo.inserted.examples, undo.inserted.chunks)),
            "inserted_classes": [_class_record(label_class) for label_class in undo.inserted_classes],
        }
        records.append({**entry.summary, "undo": {**vars(undo), **readable}})
        if undo.positions:
            arrays |= {f"{number}.{name}": array for name, array in _row_arrays(undo.inserted).items()}
        if undo.class_positions:
            arrays[f"{number}.name_keys"] = np.stack([label_class.name_key for label_class in undo.inserted_classes])
    (folder / HISTORY).write_bytes("".join(f"{json_text(record)}\n" for record in records).encode())
    _save_arrays(arrays, folder / HISTORY_KEYS)


def read_history(locate: Callable[[str], Path], memory: Memory) -> History:
    arrays = load(locate(HISTORY_KEYS).read_bytes())
    entries = []
    nothing = {**_row_arrays(memory.rows.take([])), "name_keys": memory.name_keys[:0]}
    for number, line in enumerate(locate(HISTORY).read_bytes().splitlines()):
        summary = json.loads(line)
        saved = summary.pop("undo")
        own = {name: arrays.get(f"{number}.{name}", empty) for name, empty in nothing.items()}
        undo = Edit(
            removed=tuple(saved["removed"]),
            inserted=_rows(saved["inserted"], own),
            positions=tuple(saved["positions"]),
            relabelled=tuple((name, tuple(labels), correction) for name, labels, correction in saved["relabelled"]),
            removed_classes=tuple(saved["removed_classes"]),
            inserted_classes=_classes(saved["inserted_classes"], own["name_keys"]),
            class_positions=tuple(saved["class_positions"]),
            threshold=_threshold(saved["threshold"]),
            revision=saved["revision"],
        )
        entries.append(Entry(summary, undo))
    return tuple(entries)


def _facts(memory: Memory) -> JsonObject:
    plain = ("multi_label", "next_id", "edits", "revision", "report", "key_settings")
    return {
        "format_version": FORMAT_VERSION,
        "classes": [_class_record(label_class) for label_class in memory.classes],
        "calibration": asdict(memory.calibration),
        "threshold": memory.threshold and asdict(memory.threshold),
        "kernel": vars(memory.kernel),
        **{name: getattr(memory, name) for name in plain},
    }


def _threshold(record: JsonObject | None) -> Threshold | None:
    return None if record is None else Threshold(**record)


def _class_record(label_class: LabelClass) -> JsonObject:
    return {"name": label_class.name, "outputs": label_class.outputs}


def _classes(records: Iterable[JsonObject], name_keys: np.ndarray) -> tuple[LabelClass, ...]:
    return tuple(
        LabelClass(record["name"], tuple(record["outputs"]), key)
        for record, key in zip(records, name_keys, strict=True)
    )


def _row_arrays(rows: Rows) -> Arrays:
    """The keys of the chunks follow those of the examples."""
    of_chunks = [found.keys for found in rows.chunks if found]
    keys = np.concatenate([rows.keys, *of_chunks]) if of_chunks else rows.keys
    return {"keys": keys, "static_keys": rows.static_keys, "fingerprints": rows.fingerprints}


def _rows(lines: Iterable[JsonObject], arrays: Arrays) -> Rows:
    records = list(lines)
    keys = arrays["keys"]
    chunks: list[Chunks | None] = [None] * len(records)
    start = len(records)
    for row, record in enumerate(records):
        if found := record.get("chunks"):
            spans = tuple((chunk[0], chunk[1]) for chunk in found)
            weights = tuple(chunk[2] for chunk in found)
            chunks[row] = Chunks(spans, weights, keys[start : start + len(found)])
            start = start + len(found)
    examples = tuple(map(Example.from_record, records))
    return Rows(examples, keys[: len(records)], arrays["static_keys"], arrays["fingerprints"], tuple(chunks))


def _record(example: Example, chunks: Chunks | None) -> JsonObject:
    if chunks is None:
        return example.to_record()
    return example.to_record() | {
        "chunks": [[*span, weight] for span, weight in zip(chunks.spans, chunks.weights, strict=True)]
    }


def _example_lines(memory: Memory) -> bytes:
    rows = zip(memory.examples, memory.rows.chunks, strict=True)
    return b"".join(
        [f"{json_text(_record(one, chunks))}\n".encode() if chunks else one.json_line for one, chunks in rows]
    )


def _save_arrays(arrays: Arrays, path: Path) -> None:
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
