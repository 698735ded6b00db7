"""CLINC150 with its ten domains as the upper level: how many doubtful texts still reach the right domain."""

import json
from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

from ..harness import Benchmark, column, run_benchmarks
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread
from ..tasks import SEEDS, Rows, local_rows, sample

KEYS: KeyCache = {}


def with_domains(data_dir: Path, split: str) -> Rows:
    domains = json.loads((data_dir / "clinc150" / "domains.json").read_text(encoding="utf-8"))
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    rows = local_rows(data_dir, "clinc150", split)
    return [row | {"label": f"{domain_of[row['label']]} > {row['label']}"} for row in rows if row["label"] in domain_of]


def measure(data_dir: Path, seed: int) -> Record:
    train = sample(with_domains(data_dir, "train"), 5, seed)
    with reusing_keys(KEYS):
        model = fit(train, quality="instant", target_precision=0.95, disable_tqdm=True)
        saved = evaluate_model(model, with_domains(data_dir, "test"))["saved_threshold"]
    return {"coverage": saved["coverage"], "precision": saved["precision"], "routed": saved["parents"]["coverage"]}


def report(records: list[Record]) -> str:
    coverage, precision, routed = (spread(column(records, name)) for name in ("coverage", "precision", "routed"))
    return (
        f"{coverage} percent of the texts get an intent, at a precision of {precision}. Of the rest, {routed} percent "
        "get a domain."
    )


CASES = [{"seed": seed} for seed in SEEDS]
BENCHMARKS = [Benchmark("levels", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
