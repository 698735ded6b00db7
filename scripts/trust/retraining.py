"""Retraining an exported MiniLM while it is served: what is lost, how long edits wait, and which candidates pass."""

import asyncio
import json
import multiprocessing
import random
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

from transformers import AutoConfig, AutoModel, AutoTokenizer, set_seed

from hf_retrieval_cls import evaluate_model, fit, load, retrain

from ..harness import SMALL, Benchmark, run_benchmarks, select
from ..key_cache import reusing_keys
from ..records import Record, table
from ..server import crowd, served
from ..tasks import SEEDS, local_rows, sample

RETRAININGS = 10


@contextmanager
def settled(folder: Path, *flags: str) -> Iterator[int]:
    """Serve a folder, and yield its port once the workers have had time to start."""
    with served(folder, *flags) as port:
        time.sleep(10)
        yield port


class Traffic:
    """Clients that predict, add, relabel and purge without pause, and note what the server has acknowledged."""

    def __init__(self, port: int, labels: list[str]) -> None:
        self.port = port
        self.labels = labels
        self.is_over = False
        self.kept: dict[str, str] = {}
        self.purged: list[str] = []
        self.predictions = 0
        self.failures = 0
        self.waits: list[float] = []

    def call(self, method: str, path: str, body: Record | None = None) -> None:
        data = None if body is None else json.dumps(body).encode()
        request = Request(
            f"http://127.0.0.1:{self.port}{path}", data, {"Content-Type": "application/json"}, method=method
        )
        build_opener(ProxyHandler({})).open(request, timeout=120).read()

    def predict(self) -> None:
        while not self.is_over:
            try:
                self.call("POST", "/predict", {"texts": ["Where is my card?", *self.purged[-1:]]})
                self.predictions += 1
            except OSError:
                self.failures += 1
            time.sleep(0.1)

    def edit(self, purges: bool) -> None:
        generator = random.Random(0)
        for number in count():
            name = f"ticket-{number}"
            text = f"My reference is {name}, and it has not arrived."
            label = generator.choice(self.labels)
            self._timed("POST", "/examples", {"texts": [text], "labels": [label], "ids": [name]})
            self.kept[name] = label
            if number % 3 == 1:
                self.kept[name] = generator.choice(self.labels)
                self._timed("PATCH", f"/examples/{name}", {"label": self.kept[name]})
            elif number % 3 == 2 and purges:
                self.call("POST", "/predict", {"texts": [text]})
                self._timed("DELETE", f"/examples/{name}?purge=true")
                del self.kept[name]
                self.purged.append(text)
            if self.is_over:
                return

    def _timed(self, method: str, path: str, body: Record | None = None) -> None:
        started = time.perf_counter()
        self.call(method, path, body)
        self.waits.append(time.perf_counter() - started)
        time.sleep(0.5)


@contextmanager
def under_traffic(folder: Path, *, purges: bool) -> Iterator[Traffic]:
    with settled(folder, "--workers", "2", "--collect") as port, ThreadPoolExecutor(2) as pool:
        traffic = Traffic(port, list(map(str, load(folder).labels)))
        clients = [pool.submit(traffic.predict), pool.submit(traffic.edit, purges)]
        try:
            yield traffic
            time.sleep(5)
        finally:
            traffic.is_over = True
        for client in clients:
            client.result()


def losses(data_dir: Path | None, folder: Path) -> Record:
    """Half of the kills come at any time, and half within the second in which the swap is prepared and made."""
    pool = local_rows(data_dir, "banking77", "train")
    rows = sample(pool, 2, SEEDS[0])
    checks = random.Random(0).sample([row for row in pool if row not in rows], 30)
    fit(rows, checks=checks, encoder=SMALL, quality="instant", views=["vector"], use_label_names=False).export(folder)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hf_retrieval_cls.training.retraining", "onnxscript"])
    generator = random.Random(0)
    prepared = folder / "earlier_encoders" / ".work" / "old"
    seconds = 0.0
    finished = 0
    killed = 0
    with under_traffic(folder, purges=True) as traffic:
        while killed < RETRAININGS:
            process = context.Process(target=retrain, args=(folder,))
            started = time.perf_counter()
            process.start()
            if finished <= killed:
                process.join()
                seconds = time.perf_counter() - started
            else:
                aims_at_swap = killed % 2 == 1
                while aims_at_swap and process.is_alive() and not prepared.exists():
                    time.sleep(0.01)
                process.join(generator.uniform(0, 1 if aims_at_swap else 0.8 * seconds))
                process.kill()
                process.join()
            if process.exitcode not in (0, -signal.SIGKILL):
                raise RuntimeError("A retraining failed.")
            finished += process.exitcode == 0
            killed += process.exitcode == -signal.SIGKILL
    model = load(folder)
    labels = {row["id"]: row["label"] for row in model.examples()}
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return {
        "swaps": sum(entry["action"] == "retrain" for entry in model.history()),
        "finished": finished,
        "killed": killed,
        "edits": len(traffic.waits),
        "lost": sum(labels.get(name) != label for name, label in traffic.kept.items()),
        "purged": len(traffic.purged),
        "back": sum(any(text.encode() in content for content in contents) for text in traffic.purged),
        "predictions": traffic.predictions,
        "failed": traffic.failures,
    }


def waiting(data_dir: Path | None, folder: Path) -> Record:
    rows = random.Random(0).sample(local_rows(data_dir, "banking77", "train"), 10_000)
    with reusing_keys({}):
        fit(rows[150:], checks=rows[:150], encoder=SMALL, quality="instant").export(folder)
        with under_traffic(folder, purges=False) as traffic:
            while not traffic.waits:  # without an edit, there is nothing to retrain
                time.sleep(0.1)
            swapped = retrain(folder)["swapped"]
    return {
        "swapped": swapped,
        "usual": median(traffic.waits),
        "longest": max(traffic.waits),
        "failed": traffic.failures,
    }


def verdicts(data_dir: Path | None, folder: Path) -> Record:
    test = local_rows(data_dir, "banking77", "test")
    random.Random(0).shuffle(test)
    rows = sample(local_rows(data_dir, "banking77", "train"), 10, SEEDS[0])
    fit(rows, checks=test[:500], encoder=SMALL, quality="instant", target_precision=0.9).export(folder / "live")
    set_seed(0)
    AutoModel.from_config(AutoConfig.from_pretrained(SMALL)).save_pretrained(folder / "random")
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder / "random")

    def on_test() -> Record:
        result = evaluate_model(load(folder / "live"), test[500:])
        return {"accuracy": result["accuracy"], **result["saved_threshold"]}

    record: Record = {"live": on_test()}
    candidates: dict[str, Record] = {"random": {"encoder": folder / "random"}, "trained": {"quality": None}}
    for name, options in candidates.items():
        result = retrain(folder / "live", disable_tqdm=True, **options)
        record[name] = {"swapped": result["swapped"], "old": result["old"], "new": result["new"], **on_test()}
    return record


def collecting(data_dir: Path | None, folder: Path) -> Record:
    """Two servers of one model take turns. A threshold makes it abstain often, so that there is much to keep."""
    texts = [row["text"] for row in local_rows(data_dir, "banking77", "test")[::4]]
    model = fit(sample(local_rows(data_dir, "banking77", "train"), 5, SEEDS[0]), encoder=SMALL, quality="instant")
    model.set_threshold(0.8)
    model.export(folder)
    with settled(folder) as plain, settled(folder, "--collect") as collects:
        rounds = [
            [asyncio.run(crowd(port, texts, 16))["texts_per_second"] for port in (plain, collects)] for _ in range(9)
        ]
    ratios = [with_it / without for without, with_it in rounds[1:]]
    return {"ratio": median(ratios), "lowest": min(ratios), "highest": max(ratios)}


CHECKS = {"losses": losses, "waiting": waiting, "verdicts": verdicts, "collecting": collecting}


def measure(data_dir: Path | None, check: str) -> Record:
    with TemporaryDirectory() as folder:
        return CHECKS[check](data_dir, Path(folder))


def report(records: list[Record]) -> str:
    parts = []
    for run in select(records, check="verdicts"):
        rows = []
        for name, title in (("live", "The live model"), ("random", "A random encoder"), ("trained", "Trained")):
            own = run[name]
            compared = " to ".join(f"{100 * own[side]['accuracy']:.1f}" for side in ("new", "old") if side in own)
            verdict = {True: "swapped", False: "kept", None: ""}[own.get("swapped")]
            figures = (f"{100 * own[figure]:.1f}" for figure in ("accuracy", "coverage", "precision"))
            rows.append([title, compared, verdict, *figures])
        parts.append(
            table(["", "Compared with the live model", "Verdict", "Then: accuracy", "Coverage", "Precision"], rows)
        )
    parts += [
        f"Under traffic, {run['finished']} retrainings ran to their end and {run['killed']} were killed, with "
        f"{run['swaps']} swaps in all. Of {run['edits']:,} edits {run['lost']} were lost, of {run['purged']:,} purged "
        f"texts {run['back']} were in the folder, and of {run['predictions'] + run['failed']:,} predictions "
        f"{run['failed']} failed."
        for run in select(records, check="losses")
    ]
    parts += [
        f"With 10,000 examples an edit usually took {run['usual']:.1f} s, and the longest, around the swap, "
        f"{run['longest']:.1f} s."
        for run in select(records, check="waiting", swapped=True)
    ]
    parts += [
        f"With `--collect`, the throughput is {run['ratio']:.1%} of that without; eight rounds gave "
        f"{run['lowest']:.0%} to {run['highest']:.0%}."
        for run in select(records, check="collecting")
    ]
    return "\n\n".join(parts)


CASES = [{"check": check} for check in CHECKS]
BENCHMARKS = [Benchmark("retraining", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
