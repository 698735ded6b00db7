"""LoRA beside full training: roberta-base with the prompt head and R-L, on SST-2 at 16 shots."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hf_retrieval_cls import fit

from .harness import BASE, accuracy, in_new_process, predicted_labels, run_benchmark, timed
from .records import Record, table
from .tasks import TASKS, load_splits


def train(data_dir: Path | None, lora: bool, seed: int) -> Record:
    splits, task = load_splits("sst2", data_dir, 16, seed), TASKS["sst2"]
    flags: dict[str, Any] = {"encoder": BASE, "template": task.template, "label_words": task.words, "lora": lora}
    with TemporaryDirectory() as folder:
        model, seconds = timed(lambda: fit(splits.train, output_dir=folder, disable_tqdm=True, **flags))
        size = sum(path.stat().st_size for path in Path(folder).glob("*.safetensors"))
    score = accuracy(predicted_labels(model, splits.test), splits.test)
    return {"accuracy": score, "test_rows": len(splits.test), "seconds": round(seconds, 1), "weights_mb": size / 1e6}


def report(records: list[Record]) -> str:
    rows = [
        [
            *("LoRA" if row["lora"] else "Full", f"{100 * row['accuracy']:.1f}", f"{row['seconds']:.0f}"),
            *(row["peak_gb"], f"{row['weights_mb']:.1f}"),
        ]
        for row in records
    ]
    return table(["Training", "Accuracy", "Seconds", "Peak memory, GB", "Saved weights, MB"], rows)


if __name__ == "__main__":
    cases = [{"lora": lora, "seed": 13} for lora in (False, True)]
    run_benchmark(
        "lora", __doc__, cases, lambda data_dir, lora, seed: in_new_process(train, data_dir, lora, seed), report
    )
