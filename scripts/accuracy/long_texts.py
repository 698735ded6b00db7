"""Long texts: chunks against truncation on an instant MiniLM, and the issue reports of NLBSE'24."""

import random
import time
from pathlib import Path
from statistics import fmean, stdev

from hf_retrieval_cls import evaluate_model, fit

from ..harness import SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks, select, timed
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, local_rows, sample

CHECKS = {
    "imdb": "imdb, 16 shots",
    "cfpb": "cfpb, 16 shots",
    "buried": "A request after 350 words of a film review: 11 classes of clinc150, 5 shots",
}
KEYS: dict[str, KeyCache] = {"chunk": {}, "truncate": {}}
PROJECTS = ("facebook/react", "tensorflow/tensorflow", "microsoft/vscode", "bitcoin/bitcoin", "opencv/opencv")
QUALITIES = {None: "No options", "best": '`quality="best"`'}


def buried_requests(data_dir: Path | None, seed: int) -> tuple[Rows, Rows]:
    pool = local_rows(data_dir, "clinc150", "train")
    test = local_rows(data_dir, "clinc150", "test")
    generator = random.Random(seed)
    classes = generator.sample(sorted({row["label"] for row in pool}), 11)
    train, test = (
        sample([row for row in rows if row["label"] in classes], n, seed) for rows, n in ((pool, 5), (test, 8))
    )
    reviews = [words[:350] for row in local_rows(data_dir, "imdb", "train") if len(words := row["text"].split()) >= 350]
    return train, [row | {"text": f"{' '.join(generator.choice(reviews))}\n\n{row['text']}"} for row in test]


def measure_chunks(data_dir: Path | None, check: str, seed: int) -> Record:
    if check in ("imdb", "cfpb"):
        train = sample(local_rows(data_dir, check, "train"), 16, seed)
        test = local_rows(data_dir, check, "test")
    else:
        train, test = buried_requests(data_dir, seed)
    record = {}
    for way, keys in KEYS.items():
        with reusing_keys(keys):
            model = fit(train, encoder=SMALL, quality="instant", long_texts=way, disable_tqdm=True)
            record[way] = accuracy(predicted_labels(model, test), test)
    return record


def report_chunks(records: list[Record]) -> str:
    rows = [[title, *(spread(column(records, way, check=check)) for way in KEYS)] for check, title in CHECKS.items()]
    return table(["Accuracy", "In chunks", "Truncated"], rows)


def measure_nlbse(data_dir: Path | None, quality: str | None, project: str) -> Record:
    """Follow the competition's protocol: one classifier per project, and F1 averaged over the classes."""
    train, test = (
        [row for row in local_rows(data_dir, "nlbse24", name) if row["group"] == project] for name in ("train", "test")
    )
    model, seconds = timed(lambda: fit(train, quality=quality, disable_tqdm=True), time.process_time)
    return {
        "encoder": model.config.encoder_name,
        "f1": evaluate_model(model, test)["macro_f1"],
        "estimate": (model.estimate or {})["macro_f1"],
        "long_texts": model.config.long_texts,
        "cpu_seconds": round(seconds, 1),
    }


def report_nlbse(records: list[Record]) -> str:
    rows = []
    for quality, title in QUALITIES.items():
        runs = select(records, quality=quality)
        scores = column(runs, "f1")
        rows.append([title, f"{fmean(scores):.3f} ± {stdev(scores):.3f}", f"{max(column(runs, 'cpu_seconds')):,.0f}"])
    return table(["NLBSE'24", "F1", "Slowest `fit`, CPU seconds"], rows)


CHUNK_CASES = [{"check": check, "seed": seed} for check in CHECKS for seed in SEEDS[:3]]
NLBSE_CASES = [{"quality": quality, "project": project} for quality in QUALITIES for project in PROJECTS]
BENCHMARKS = [
    Benchmark("long-texts", CHUNK_CASES, measure_chunks, report_chunks),
    Benchmark("nlbse", NLBSE_CASES, measure_nlbse, report_nlbse),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
