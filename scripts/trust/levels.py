"""CLINC150 with its ten domains as the upper level: how many doubtful texts still reach the right domain."""

import json
import random
from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

from ..harness import Benchmark, column, run_benchmarks, select
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, local_rows, sample

SETTINGS = [{"shots": shots, "checks": checks} for checks in (0, 500) for shots in (5, 10)]
FIGURES = {
    "intents": "Accuracy, intents",
    "domains": "Accuracy, domains",
    "coverage": "Get an intent",
    "precision": "Of those, right",
    "routed": "Of the rest, get a domain",
    "routed_precision": "Of those, right",
}
KEYS: KeyCache = {}


def with_domains(data_dir: Path, split: str) -> Rows:
    domains = json.loads((data_dir / "clinc150" / "domains.json").read_text(encoding="utf-8"))
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    rows = local_rows(data_dir, "clinc150", split)
    return [row | {"label": f"{domain_of[row['label']]} > {row['label']}"} for row in rows if row["label"] in domain_of]


def measure(data_dir: Path, shots: int, checks: int, seed: int) -> Record:
    train = sample(with_domains(data_dir, "train"), shots, seed)
    test = with_domains(data_dir, "test")
    random.Random(seed).shuffle(test)
    with reusing_keys(KEYS):
        model = fit(train, checks=test[:checks] or None, quality="instant", target_precision=0.95, disable_tqdm=True)
        result = evaluate_model(model, test[checks:])
    record: Record = {"intents": result["accuracy"], "domains": result["levels"][0]["accuracy"]}
    if saved := result.get("saved_threshold"):
        record |= {"coverage": saved["coverage"], "precision": saved["precision"]}
        record |= {"routed": saved["parents"]["coverage"], "routed_precision": saved["parents"]["precision"]}
    return record


def report(records: list[Record]) -> str:
    rows = [
        [
            *setting.values(),
            f"{len(column(records, 'coverage', **setting))} of {len(select(records, **setting))}",
            *(spread(values) if (values := column(records, name, **setting)) else "none" for name in FIGURES),
        ]
        for setting in SETTINGS
    ]
    return table(["Shots", "Checks", "Runs with a threshold", *FIGURES.values()], rows)


CASES = [setting | {"seed": seed} for setting in SETTINGS for seed in SEEDS]
BENCHMARKS = [Benchmark("levels", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
