"""What views cost an exported MiniLM, in a few-shot memory and in one of 100,000 examples.

Set `RELEASE_PYTHONPATH` to a checkout of 2cca345. That release's own export then takes turns with ours.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from hf_retrieval_cls import fit, load
from hf_retrieval_cls.inference.classifier import Classifier
from hf_retrieval_cls.inference.measuring import evidence
from hf_retrieval_cls.memory.memory import Memory

from .harness import SMALL, median_seconds, run_benchmark, select, timed
from .records import Record, table
from .tasks import SEEDS, Rows, load_splits

RELEASE = "2cca345"
LARGE = 100_000
_WORKER = """
import json, sys
from hf_retrieval_cls import fit, load
fit(json.loads(input()), encoder=sys.argv[1], quality="instant").export(sys.argv[2])
model = load(sys.argv[2])
print(flush=True)
for line in sys.stdin:
    model.predict(json.loads(line))
    print(flush=True)
"""
Predict = Callable[[list[str]], object]


def worker(stack: ExitStack, path: str, rows: Rows) -> Predict:
    """Start a process that exports a model with the package on `path`, and then predicts on request."""
    folder = stack.enter_context(TemporaryDirectory())
    words = [sys.executable, "-c", _WORKER, SMALL, f"{folder}/model"]
    environment = os.environ | {"PYTHONPATH": path}
    process = stack.enter_context(
        subprocess.Popen(words, cwd=folder, env=environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )

    def send(items: list) -> None:
        print(json.dumps(items), file=process.stdin, flush=True)
        if not (process.stdout and process.stdout.readline()):
            raise SystemExit(f"The package on {path} did not run.")

    send(rows)
    return send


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
    model.parts.store.rebuild(enlarged)
    return model


def measure(data_dir: Path | None, task: str, size: str) -> Record:
    splits = load_splits(task, data_dir, 5 if task == "banking77" else 16, SEEDS[0], test_rows=320)
    texts = [row["text"] for row in splits.test]
    record: Record = {}
    with ExitStack() as stack:
        if size == "few-shot":
            paths = {RELEASE: os.environ["RELEASE_PYTHONPATH"], "views": str(Path.cwd())}
            contenders = {name: worker(stack, path, splits.train) for name, path in paths.items()}
        else:
            stack.enter_context(patch.object(evidence, "_LEAST_WEIGHT", 0.0))  # the dearest case, with every view
            folder = Path(stack.enter_context(TemporaryDirectory()))
            models = {"vector": large_export(splits.train, folder / "vector", ["vector"])}
            models["views"] = large_export(splits.train, folder / "views", None)
            contenders = {name: model.predict for name, model in models.items()}
            arrays = {name: model.parts.store.memory.rows.arrays.values() for name, model in models.items()}
            record["keys_mb"] = {name: sum(array.nbytes for array in own) / 1e6 for name, own in arrays.items()}
            record["edit"] = {name: timed(partial(edit_and_predict, model))[1] for name, model in models.items()}
        single = median_seconds({name: partial(work, texts[:1]) for name, work in contenders.items()}, 100)
        batch = median_seconds({name: partial(work, texts) for name, work in contenders.items()}, 3)
    return record | {"single": single, "batch": {name: seconds / len(texts) for name, seconds in batch.items()}}


def edit_and_predict(model: Classifier) -> None:
    model.add_examples("Where is my new card?", model.labels[0])
    model.predict("Has my card been sent?")


def report(records: list[Record]) -> str:
    def compared(values: dict[str, float], factor: int, digits: int) -> str:
        before, after = values.values()
        return f"{factor * before:,.{digits}f} to {factor * after:,.{digits}f} ({after / before:.2f})"

    rows = []
    for record in select(records, size="few-shot") + select(records, size="large"):
        is_large = record["size"] == "large"
        rows.append(
            [
                f"{LARGE:,} examples, from the vector alone" if is_large else f"{record['task']}, from {RELEASE}",
                compared(record["single"], 1000, 1),
                compared(record["batch"], 1000, 1),
                compared(record["keys_mb"], 1, 0) if is_large else "",
                compared(record["edit"], 1, 1) if is_large else "",
            ]
        )
    return table(["", "One text, ms", "In batches, ms a text", "Keys, MB", "An edit and the next answer, s"], rows)


if __name__ == "__main__":
    cases = [{"task": task, "size": "few-shot"} for task in ("banking77", "trec")]
    run_benchmark("view-cost", __doc__, [*cases, {"task": "banking77", "size": "large"}], measure, report)
