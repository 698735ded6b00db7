"""Reading, filling the memory, training and predicting, at 4,000 and 40,000 rows."""

import csv
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from hf_retrieval_cls import fit, read_examples

from ..harness import SMALL, in_new_process, run_benchmark, timed
from ..records import Record, table
from ..tasks import load_splits

STAGES = {
    "read": "Reading",
    "fill": "Filling the memory",
    "train": "The same, with training",
    "predict": "Predicting as many rows",
}


def stages(data_dir: Path | None, rows: int) -> Record:
    pool, generator = load_splits("clinc150", data_dir, 5, 13).pool, random.Random(0)
    # The pool is smaller than this, so a number keeps its texts from repeating.
    examples = [
        (f"{row['text']} {number % 97}", row["label"]) for number, row in enumerate(generator.choices(pool, k=rows))
    ]
    with TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *examples])
        read_examples(path)
        # As many rows in all at each size, or only the larger would meet the garbage collector's full passes.
        repeats = 200_000 // rows
        read = sum(timed(lambda: read_examples(path))[1] for _ in range(repeats)) / repeats
        train = timed(lambda: fit(path, encoder=SMALL, disable_tqdm=True))[1]
        model, fill = timed(lambda: fit(path, encoder=SMALL, quality="instant", disable_tqdm=True))
    predict = timed(lambda: model.predict([f"{text}?" for text, _ in examples]))[1]
    return {"read": read, "fill": fill, "train": train, "predict": predict}


def report(records: list[Record]) -> str:
    small, large = records[0], records[-1]
    rows = [
        [f"{title}, s", f"{small[name]:.2f}", f"{large[name]:.2f}", f"{large[name] / small[name]:.1f}"]
        for name, title in STAGES.items()
    ]
    rows.append(["Peak memory, GB", small["peak_gb"], large["peak_gb"], ""])
    return table(["", f"{small['rows']:,} rows", f"{large['rows']:,} rows", "Ratio"], rows)


if __name__ == "__main__":
    cases = [{"rows": 4_000}, {"rows": 40_000}]
    run_benchmark("scaling", __doc__, cases, lambda data_dir, rows: in_new_process(stages, data_dir, rows), report)
