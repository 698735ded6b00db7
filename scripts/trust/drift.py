"""Whether a promise stays for a new inbox of the same traffic, and goes for one with other topics."""

import random
from contextlib import suppress
from pathlib import Path

from hf_retrieval_cls import UsageError, fit, reestimate
from hf_retrieval_cls.evaluation.traffic import Traffic

from ..harness import MPNET, SMALL, Benchmark, run_benchmarks, select
from ..key_cache import reusing_keys
from ..records import Record, table
from ..tasks import local_rows

TASK = "hint3_sofmattress"
ENCODERS = {"MiniLM": SMALL, "mpnet": MPNET}
CHECKS = (22, 50, 150)
DRAWS = 100
INBOX_ROWS = 240
OTHER_ROWS = 600
# By title, the task that other topics come from, and their share of the inbox.
INBOXES = {"The same traffic": (TASK, 0.0), "Half CLINC150": ("clinc150", 0.5), "Half Banking77": ("banking77", 0.5)}


def measure(data_dir: Path | None, encoder: str, checks: int) -> Record:
    traffic = local_rows(data_dir, TASK, "test")
    others = {
        task: random.Random(0).sample(local_rows(data_dir, task, "test"), OTHER_ROWS if share else 0)
        for task, share in INBOXES.values()
    }
    withdrawn = dict.fromkeys(INBOXES, 0)
    with reusing_keys({}):
        model = fit(local_rows(data_dir, TASK, "train"), encoder=ENCODERS[encoder], quality="instant", none_label="oos")
        unchecked = model._parts.store.snapshot()
        for draw in range(DRAWS):
            generator = random.Random(draw)
            shuffled = generator.sample(traffic, len(traffic))
            drawn = shuffled[:checks]
            model._parts.store.restore(*unchecked)
            model.add_examples([row["text"] for row in drawn], [row["label"] for row in drawn], source="check")
            with suppress(UsageError):  # few checks cannot show it, and then promise what they can
                reestimate(model, target_precision=0.7)
            for title, (task, share) in INBOXES.items():
                foreign = generator.sample(others[task], round(share * INBOX_ROWS))
                texts = [row["text"] for row in [*foreign, *shuffled[checks:]][:INBOX_ROWS]]
                parts = model._parts
                inbox = Traffic(parts.scorer(), parts.encoder.segmenter)
                encoded = parts.encoder.encode(texts, [None] * len(texts))
                inbox.add(encoded, parts.scorer().predictions(encoded))
                standing = inbox.standing(parts.encoder.encode)
                withdrawn[title] += bool(standing and standing["is_withdrawn"])
    return {"withdrawn": withdrawn}


def report(records: list[Record]) -> str:
    rows = []
    for encoder in ENCODERS:
        for run in select(records, encoder=encoder):
            rows.append([encoder, run["checks"], *(run["withdrawn"][title] for title in INBOXES)])
    return table([f"Withdrawn, of {DRAWS} draws", "Checks", *INBOXES], rows)


CASES = [{"encoder": encoder, "checks": checks} for encoder in ENCODERS for checks in CHECKS]
BENCHMARKS = [Benchmark("drift", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
