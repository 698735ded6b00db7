"""One edit and its save, with 10,000 examples in the memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from hf_retrieval_cls import fit, load

from .harness import SMALL, run_benchmark, timed
from .records import Record, table
from .tasks import load_splits

_ROUNDS = 15


def measure(data_dir: Path | None, rows: int) -> Record:
    splits = load_splits("banking77", data_dir, 5, 13)
    with TemporaryDirectory() as folder:
        fit(splits.pool[:rows], encoder=SMALL, max_steps=0, calibrate=False, disable_tqdm=True, output_dir=folder)
        model, weights = load(folder), Path(folder, "model.safetensors")
        written = weights.stat().st_mtime_ns
        edits = {
            "add": lambda n: model.add_examples(splits.test[n]["text"], splits.test[n]["label"]),
            "relabel": lambda n: model.relabel(n, model.labels[0]),
            "remove": lambda n: model.remove_examples(n),
            "undo": lambda n: model.undo(),
        }

        def seconds(name: str, n: int) -> float:
            return timed(lambda: edits[name](n))[1] + timed(lambda: model.save_pretrained(folder))[1]

        times = {name: sorted(seconds(name, n) for n in range(_ROUNDS)) for name in edits}
        return {
            "median": {name: round(values[_ROUNDS // 2], 3) for name, values in times.items()},
            "slowest": {name: round(values[-1], 3) for name, values in times.items()},
            "weights_written": weights.stat().st_mtime_ns != written,
        }


def report(records: list[Record]) -> str:
    record = records[-1]
    rows = [[name, f"{median:.2f}", f"{record['slowest'][name]:.2f}"] for name, median in record["median"].items()]
    return table(["Edit and save", "Median, s", f"Slowest of {_ROUNDS}, s"], rows)


if __name__ == "__main__":
    run_benchmark("editing", __doc__, [{"rows": 10_000}], measure, report)
