"""Reading format 1, which kept the memory among the weights and had no list of its files."""

import json
from collections.abc import Collection
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..memory.labels import distinct_labels
from ..memory.memory import Calibration, Example, LabelClass, Memory, Rows, Threshold
from ..support.formats import JsonObject
from .memory_files import Arrays

_MODULES = (
    "adapters atomic augmentation building caching card checksums configuration corpus corpus_format decision editing "
    "errors families fusion heads hooks inference interface labels lexical loading memory modeling objectives options "
    "packing persistence pretrained query_encoder retriever saving sequences slots template"
)
_CORPUS_ARRAYS = ("basis", "codes", "scales", "signatures", "text_ends", "texts")


def memory_of(facts: JsonObject, records: JsonObject, arrays: Arrays) -> Memory:
    names = distinct_labels(facts["classes"])
    columns = records["ids"], records["texts"], records["text_pairs"], arrays["labels"], arrays["corrections"]
    examples = tuple(
        Example(example_id, text, pair, (names[label],), int(correction))
        for example_id, text, pair, label, correction in zip(*columns, strict=True)
    )
    calibration = dict(facts["calibration"])
    score = calibration.pop("threshold", None)
    return Memory(
        rows=Rows(examples, arrays["keys"], arrays["static_keys"], arrays["fingerprints"], (None,) * len(examples)),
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


def own_files(config: JsonObject, present: Collection[str]) -> list[str]:
    """What a save of format 1 wrote, besides the weights that its config lists."""
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "README.md"]
    names += [f"{module}.py" for module in _MODULES.split()]
    names.append("adapter_config.json" if config.get("adapter_base") else "model.safetensors.index.json")
    # A corpus with its own manifest was built there by the user.
    if config.get("fusion") != "none" and "corpus.json" not in present:
        names += ["corpus-index.faiss", *(f"corpus-{array}.bin" for array in _CORPUS_ARRAYS)]
    return [name for name in names if name in present]


def was_edited(weights: Path) -> bool:
    try:
        with safe_open(weights, "numpy") as file:
            names = file.keys()
            slots = [file.get_tensor(name) for name in names if name.endswith("memory.facts._extra_state")]
    except (OSError, SafetensorError):
        return False  # nothing could be recovered from it
    all_facts = [json.loads(slot.tobytes()) for slot in slots]
    return any(facts["edits"] or "threshold" in facts["calibration"] for facts in all_facts)
