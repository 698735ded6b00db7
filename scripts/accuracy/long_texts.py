"""Chunks against truncation, with `quality="instant"` and all-MiniLM-L6-v2."""

import random
from pathlib import Path

from hf_retrieval_cls import fit

from ..harness import SMALL, accuracy, column, predicted_labels, run_benchmark
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, local_rows, sample

CHECKS = {
    "imdb": "imdb, 16 shots",
    "cfpb": "cfpb, 16 shots",
    "alone": "A request alone: 11 classes of clinc150, 5 shots",
    "buried": "The same request in its own paragraph, after 350 words of a film review",
    "all buried": "The examples are buried like that too",
}
KEYS: dict[str, KeyCache] = {"chunk": {}, "truncate": {}}


def requests(data_dir: Path | None, check: str, seed: int) -> tuple[Rows, Rows]:
    pool, test, generator = (
        local_rows(data_dir, "clinc150", "train"),
        local_rows(data_dir, "clinc150", "test"),
        random.Random(seed),
    )
    classes = generator.sample(sorted({row["label"] for row in pool}), 11)
    train, test = (
        sample([row for row in rows if row["label"] in classes], n, seed) for rows, n in ((pool, 5), (test, 8))
    )
    reviews = [words[:350] for row in local_rows(data_dir, "imdb", "train") if len(words := row["text"].split()) >= 350]

    def buried(rows: Rows) -> Rows:
        return [row | {"text": f"{' '.join(generator.choice(reviews))}\n\n{row['text']}"} for row in rows]

    return buried(train) if check == "all buried" else train, test if check == "alone" else buried(test)


def measure(data_dir: Path | None, check: str, seed: int) -> Record:
    if check in ("imdb", "cfpb"):
        train, test = sample(local_rows(data_dir, check, "train"), 16, seed), local_rows(data_dir, check, "test")
    else:
        train, test = requests(data_dir, check, seed)
    record = {}
    for way, keys in KEYS.items():
        with reusing_keys(keys):
            model = fit(train, encoder=SMALL, quality="instant", long_texts=way, disable_tqdm=True)
            record[way] = accuracy(predicted_labels(model, test), test)
    return record


def report(records: list[Record]) -> str:
    rows = [[title, *(spread(column(records, way, check=check)) for way in KEYS)] for check, title in CHECKS.items()]
    return table(["Accuracy", "In chunks", "Truncated"], rows)


if __name__ == "__main__":
    run_benchmark("long-texts", __doc__, [{"check": c, "seed": s} for c in CHECKS for s in SEEDS[:3]], measure, report)
