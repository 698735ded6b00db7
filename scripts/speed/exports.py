"""What int8 does to a model's answers, and the speed of each precision beside SetFit and sentence-transformers.

The speed needs the `benchmark` extra. PEER_PYTHON names a Python that has sentence-transformers[onnx,openvino].
"""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hf_retrieval_cls import fit, load

from ..harness import MPNET, SMALL, Benchmark, accuracy, median_seconds, run_benchmarks, select
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits, local_rows, sample

ASKED = "google/flan-t5-base"
NAMES = {SMALL: "MiniLM", MPNET: "mpnet", ASKED: "flan-t5-base"}
TASKS = {
    SMALL: ("banking77", "clinc150", "ag_news", "cfpb"),
    MPNET: ("banking77", "clinc150", "ag_news", "cfpb"),
    ASKED: ("sst2", "cr", "trec", "ag_news"),
}
LENGTHS = {"short": "banking77", "long": "cfpb"}
PEERS = ("OpenVINO", "ONNX in int8")
_ALONE = 100
Work = Callable[[list[str]], object]


def task_rows(data_dir: Path | None, task: str, test_rows: int) -> tuple[Rows, Rows]:
    """Return training rows, at 5 shots for intents and else at 16, and test rows."""
    if task == "cfpb":
        pool, test = (local_rows(data_dir, task, name) for name in ("train", "test"))
        return sample(pool, 16, SEEDS[0]), test[:: max(1, len(test) // test_rows)][:test_rows]
    splits = load_splits(task, data_dir, 5 if task in ("banking77", "clinc150") else 16, SEEDS[0], test_rows)
    return splits.train, splits.test


def measure_fidelity(data_dir: Path | None, encoder: str, task: str) -> Record:
    train, test = task_rows(data_dir, task, 400 if task == "cfpb" else 1000)
    model = fit(train, encoder=encoder, quality="instant")
    with TemporaryDirectory() as folder:
        model.export(folder, int8=True)
        small = load(folder)
    texts = [row["text"] for row in test]
    original, rounded = (own.predict(texts) for own in (model, small))
    alone = [small.predict(text)[0] for text in texts[:_ALONE]]
    scores = [[list(one.scores.values()) for one in found] for found in (rounded[:_ALONE], alone)]
    pairs = zip(original, rounded, strict=True)
    return {
        "torch": accuracy([one.best_label for one in original], test),
        "int8": accuracy([one.best_label for one in rounded], test),
        "changed": float(np.mean([first.best_label != second.best_label for first, second in pairs])),
        "batch_difference": float(np.abs(np.subtract(scores[0], scores[1])).max()),
        "test_rows": len(texts),
    }


def report_fidelity(records: list[Record]) -> str:
    rows = []
    for encoder in TASKS:
        runs = select(records, encoder=encoder)
        rows.append(
            [
                NAMES[encoder],
                spread([run["int8"] - run["torch"] for run in runs], signed=True),
                spread([run["changed"] for run in runs]),
            ]
        )
    moved = max(run["batch_difference"] for run in records)
    note = f"A text's score differs by at most {moved:.0e} between a batch and a call of its own."
    return f"{table(['Encoder', 'Change in accuracy', 'Labels changed, %'], rows)}\n\n{note}"


def setfit_predictor(encoder: str, rows: Rows) -> Work:
    from setfit import SetFitModel

    # Tuning its encoder would not change its speed.
    setfit = SetFitModel.from_pretrained(encoder)
    setfit.fit([row["text"] for row in rows], [row["label"] for row in rows], num_epochs=1)
    return setfit.predict


@contextmanager
def peers(encoder: str, folder: Path) -> Iterator[Callable[[str, bool, list[str]], object]]:
    """Yield what has one of sentence-transformers' back ends encode texts."""
    if "PEER_PYTHON" not in os.environ:
        raise SystemExit("Set PEER_PYTHON to the Python of an environment with sentence-transformers[onnx,openvino].")
    words = [os.environ["PEER_PYTHON"], "-I", str(Path(__file__).with_name("_peers.py")), encoder, str(folder)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def encode(name: str, returns_vectors: bool, texts: list[str]) -> object:
            assert process.stdin and process.stdout
            print(json.dumps([name, texts, returns_vectors]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield encode


def measure_speed(data_dir: Path | None, encoder: str) -> Record:
    train, _ = task_rows(data_dir, "banking77", 1)
    model = fit(train, encoder=encoder, quality="instant")
    sizes = {"short": 1000, "long": 64} if encoder == SMALL else {"short": 256, "long": 16}
    texts = {name: [row["text"] for row in task_rows(data_dir, LENGTHS[name], size)[1]] for name, size in sizes.items()}
    with TemporaryDirectory() as scratch, peers(encoder, Path(scratch, "peers")) as peer:
        model.save_pretrained(Path(scratch, "torch"))
        ours = {"torch": model, "torch, bfloat16": load(Path(scratch, "torch"), dtype="bfloat16")}
        for name in ("float32", "int8"):
            model.export(Path(scratch, name), int8=name == "int8")
            ours[f"Export, {name}"] = load(Path(scratch, name))
        contenders: dict[str, Work] = {"SetFit": setfit_predictor(encoder, train)}
        contenders |= {name: partial(peer, name, False) for name in PEERS}
        contenders |= {name: own.predict for name, own in ours.items()}
        exact = model.encode(texts["short"])
        vectors = {name: peer(name, True, texts["short"]) for name in PEERS}
        vectors |= {name: own.encode(texts["short"]) for name, own in ours.items()}
        record: Record = {"errors": {name: _usual_error(exact, np.array(found)) for name, found in vectors.items()}}
        for length, batch in texts.items():
            calls = {"batch": [batch], "single": [[text] for text in batch[: len(batch) // 4][:40]]}
            record[length] = {kind: _seconds_a_text(contenders, own) for kind, own in calls.items()}
    return record


def _usual_error(exact: np.ndarray, found: np.ndarray) -> float:
    # A text with a reference in it is read otherwise by us than by a peer, and the median passes over those.
    return float(np.median(np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)))


def _seconds_a_text(contenders: dict[str, Work], calls: list[list[str]]) -> dict[str, float]:
    def run(work: Work) -> None:
        for texts in calls:
            work(texts)

    seconds = median_seconds({name: partial(run, work) for name, work in contenders.items()}, 3)
    return {name: own / sum(map(len, calls)) for name, own in seconds.items()}


def report_speed(records: list[Record]) -> str:
    kinds = {"batch": "in batches", "single": "alone"}
    columns = {
        f"{NAMES[run['encoder']]}, {length}, {title}": run[length][kind]
        for run in records
        for length in LENGTHS
        for kind, title in kinds.items()
    }
    rows = [
        [f"sentence-transformers, {name}" if name in PEERS else name]
        + [f"{1000 * own[name]:.1f}" for own in columns.values()]
        for name in records[0]["short"]["batch"]
    ]
    ours, theirs = (
        " and ".join(f"{run['errors'][name]:.0%}" for run in records) for name in ("Export, int8", "ONNX in int8")
    )
    note = f"Our int8 moves the median vector of the two encoders by {ours} of its length, and the peer's by {theirs}."
    return f"{table(['ms a text', *columns], rows)}\n\n{note}"


FIDELITY_CASES = [{"encoder": encoder, "task": task} for encoder, tasks in TASKS.items() for task in tasks]
BENCHMARKS = [
    Benchmark("exports", FIDELITY_CASES, measure_fidelity, report_fidelity),
    Benchmark("runtime-speed", [{"encoder": SMALL}, {"encoder": MPNET}], measure_speed, report_speed),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
