"""CLINC150 with its ten domains as the upper level: how many doubtful texts still reach the right domain."""

import json
from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

from .harness import column, run_benchmark, select
from .key_cache import KeyCache, reusing_keys
from .records import Record, spread, table
from .tasks import SEEDS, Rows, local_rows, sample

SHOTS = (5, 10)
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


def measure(data_dir: Path, shots: int, seed: int) -> Record:
    with reusing_keys(KEYS):
        train = sample(with_domains(data_dir, "train"), shots, seed)
        model = fit(train, quality="instant", target_precision=0.95, disable_tqdm=True)
        result = evaluate_model(model, with_domains(data_dir, "test"))
    record: Record = {"intents": result["accuracy"], "domains": result["levels"][0]["accuracy"]}
    if saved := result.get("saved_threshold"):
        record |= {"coverage": saved["coverage"], "precision": saved["precision"]}
        record |= {"routed": saved["parents"]["coverage"], "routed_precision": saved["parents"]["precision"]}
    return record


def report(records: list[Record]) -> str:
    rows = [
        [
            shots,
            f"{len(column(records, 'coverage', shots=shots))} of {len(select(records, shots=shots))}",
            *(spread(column(records, name, shots=shots)) for name in FIGURES),
        ]
        for shots in SHOTS
    ]
    return table(["Shots", "Runs with a threshold", *FIGURES.values()], rows)


if __name__ == "__main__":
    run_benchmark("levels", __doc__, [{"shots": n, "seed": seed} for n in SHOTS for seed in SEEDS], measure, report)
