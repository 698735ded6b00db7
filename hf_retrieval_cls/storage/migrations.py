"""Reading format 1, which kept the memory among the weights and had no list of its files."""

import json
import re
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from safetensors import safe_open

from ..memory.labels import distinct_labels
from ..memory.memory import Calibration, LabelClass, Memory, Threshold
from ..memory.rows import Arrays, Example, Rows
from ..support import JsonObject

_MODULES = (
    "adapters atomic augmentation building caching card checksums configuration corpus corpus_format decision editing "
    "errors families fusion heads hooks inference interface labels lexical loading memory modeling objectives options "
    "packing persistence pretrained query_encoder retriever saving sequences slots template"
)
_CORPUS_ARRAYS = ("basis", "codes", "scales", "signatures", "text_ends", "texts")


def memory_of_slots(arrays: Arrays) -> Memory:
    facts, records = (json.loads(arrays[name].tobytes()) for name in ("facts", "records"))
    names = distinct_labels(facts["classes"])
    columns = records["ids"], records["texts"], records["text_pairs"], arrays["labels"], arrays["corrections"]
    examples = tuple(
        Example(example_id, text, pair, (names[label],), int(correction))
        for example_id, text, pair, label, correction in zip(*columns, strict=True)
    )
    calibration = dict(facts["calibration"])
    score = calibration.pop("threshold", None)
    kept = {name: arrays[name] for name in ("keys", "static_keys", "fingerprints")}
    return Memory(
        rows=Rows(kept, (None,) * len(examples), examples),
        classes=tuple(map(LabelClass, names, map(tuple, facts["outputs"]), arrays["name_keys"])),
        key_settings=facts["key_settings"],
        next_id=facts["next_id"],
        edits=facts["edits"],
        revision=facts["edits"],
        threshold=None if score is None else Threshold(score, revision=facts["edits"]),
        calibration=Calibration(**calibration),
        used={"training": arrays["trained"]},
        report=facts["report"],
    )


def manifest_fields(config: JsonObject, present: Collection[str]) -> JsonObject:
    """Make up the manifest from the weights that the config lists, and the other files that such a save wrote."""
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "README.md"]
    names += [f"{module}.py" for module in _MODULES.split()]
    names.append("adapter_config.json" if config.get("adapter_base") else "model.safetensors.index.json")
    # A corpus with its own manifest was built there by the user.
    if config.get("fusion") != "none" and "corpus.json" not in present:
        names += ["corpus-index.faiss", *(f"corpus-{array}.bin" for array in _CORPUS_ARRAYS)]
    checksums = config["file_checksums"] or {}
    return {
        "files": dict.fromkeys(name for name in names if name in present) | checksums,
        "origin": f"{zlib.crc32(json.dumps(checksums).encode()):08x}",
        "format_version": 1,
    }


def memory_among_weights(paths: Iterable[Path]) -> Memory:
    """Read the memory out of the weights files, without torch."""
    slots = {}
    for path in paths:
        with safe_open(path, "numpy") as file:
            for name in list(file.keys()):
                if slot := re.search(r"\bmemory\.(\w+)\._extra_state$", name):
                    slots[slot[1]] = np.array(file.get_tensor(name))
    return memory_of_slots(slots)
