"""Large memories: each stage at 4,000 and 40,000 rows, and what views cost an export at 100,000."""

import csv
import random
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from hf_retrieval_cls import fit, load, read_examples
from hf_retrieval_cls.inference.classifier import Classifier
from hf_retrieval_cls.memory.memory import Memory
from hf_retrieval_cls.training import weighing as evidence

from ..harness import SMALL, Benchmark, in_new_process, median_seconds, run_benchmarks, timed
from ..records import Record, table
from ..tasks import SEEDS, Rows, load_splits

STAGES = {
    "read": "Reading",
    "fill": "Filling the memory",
    "train": "The same, with training",
    "predict": "Predicting as many rows",
}
LARGE = 100_000


def stages(data_dir: Path | None, rows: int) -> Record:
    pool = load_splits("clinc150", data_dir, 5, 13).pool
    generator = random.Random(0)
    # The pool is smaller than this, so a number keeps its texts from repeating.
    examples = [
        (f"{row['text']} {number % 97}", row["label"]) for number, row in enumerate(generator.choices(pool, k=rows))
    ]
    with TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *examples])
        read_examples(path)
        # As many rows in all at each size, or only the larger would meet the garbage collector's full passes.
        repeats = 200_000 // rows
        read = sum(timed(lambda: read_examples(path))[1] for _ in range(repeats)) / repeats
        train = timed(lambda: fit(path, encoder=SMALL, disable_tqdm=True))[1]
        model, fill = timed(lambda: fit(path, encoder=SMALL, quality="instant", disable_tqdm=True))
    predict = timed(lambda: model.predict([f"{text}?" for text, _ in examples]))[1]
    return {"read": read, "fill": fill, "train": train, "predict": predict}


def measure_scaling(data_dir: Path | None, rows: int) -> Record:
    return in_new_process(stages, data_dir, rows)


def report_scaling(records: list[Record]) -> str:
    small = records[0]
    large = records[-1]
    rows = [
        [f"{title}, s", f"{small[name]:.2f}", f"{large[name]:.2f}", f"{large[name] / small[name]:.1f}"]
        for name, title in STAGES.items()
    ]
    rows.append(["Peak memory, GB", small["peak_gb"], large["peak_gb"], ""])
    return table(["", f"{small['rows']:,} rows", f"{large['rows']:,} rows", "Ratio"], rows)


def enlarged(memory: Memory) -> Memory:
    """Repeat the rows with a little noise, which costs a search what real ones would."""
    memory = memory.with_rows(np.arange(LARGE) % len(memory))
    keys = memory.rows.keys
    noise = np.random.default_rng(0).standard_normal(keys.shape, np.float32) * 0.1 * keys[:1000].std(0)
    memory = replace(memory, rows=memory.rows.with_arrays(keys=keys + noise))
    return memory.with_examples(replace(example, id=row) for row, example in enumerate(memory.examples))


def large_export(rows: Rows, folder: Path, views: list[str] | None) -> Classifier:
    fit(rows, encoder=SMALL, quality="instant", views=views, use_label_names=False).export(folder)
    model = load(folder)
    model._parts.store.rebuild(enlarged)
    return model


def measure_views(data_dir: Path | None, task: str) -> Record:
    splits = load_splits(task, data_dir, 5, SEEDS[0], test_rows=320)
    texts = [row["text"] for row in splits.test]
    # Keeping every view is the dearest case.
    with TemporaryDirectory() as folder, patch.object(evidence, "_LEAST_WEIGHT", 0.0):
        models = {
            "vector": large_export(splits.train, Path(folder, "vector"), ["vector"]),
            "views": large_export(splits.train, Path(folder, "views"), None),
        }
        arrays = {name: model._parts.store.memory.rows.arrays.values() for name, model in models.items()}
        keys_mb = {name: sum(array.nbytes for array in own) / 1e6 for name, own in arrays.items()}
        edit = {name: timed(partial(edit_and_predict, model))[1] for name, model in models.items()}
        single = median_seconds({name: partial(model.predict, texts[:1]) for name, model in models.items()}, 100)
        batch = median_seconds({name: partial(model.predict, texts) for name, model in models.items()}, 3)
    per_text = {name: seconds / len(texts) for name, seconds in batch.items()}
    return {"keys_mb": keys_mb, "edit": edit, "single": single, "batch": per_text}


def edit_and_predict(model: Classifier) -> None:
    model.add_examples("Where is my new card?", model.labels[0])
    model.predict("Has my card been sent?")


def report_views(records: list[Record]) -> str:
    (record,) = records
    rows = [
        [
            title,
            f"{1000 * record['single'][name]:.1f}",
            f"{1000 * record['batch'][name]:.1f}",
            f"{record['keys_mb'][name]:.0f}",
            f"{record['edit'][name]:.1f}",
        ]
        for name, title in (("vector", '`views=["vector"]`'), ("views", "Every view"))
    ]
    return table(["", "One text, ms", "In batches, ms a text", "Keys, MB", "An edit and the next answer, s"], rows)


BENCHMARKS = [
    Benchmark("scaling", [{"rows": 4_000}, {"rows": 40_000}], measure_scaling, report_scaling),
    Benchmark("view-cost", [{"task": "banking77"}], measure_views, report_views),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
