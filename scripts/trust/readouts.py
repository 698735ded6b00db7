"""The kernel readout against class means without retrieval, as a memory changes after training. Both use MiniLM."""

import copy
import random
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import EncoderForRetrievalAugmentedClassification as Model
from hf_retrieval_cls import fit

from ..harness import SMALL, accuracy, column, predicted_labels, run_benchmark
from ..key_cache import reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits, sample

SIDES = {"kernel": {"readout": "kernel"}, "none": {"objective": "none", "readout": "mixture"}}
MEMORIES = {
    "trained": "5 shots",
    "added": "Ten classes added after training, on their own test rows",
    "grown": "Grown to 4,000 rows",
    "uneven": "Half the classes cut to 3 rows, the others grown to 25",
    "noisy": "Grown to 4,000 rows, a tenth of all labels wrong",
}


def score_with(model: Model, rows: Rows, test: Rows, *, instead: bool) -> float:
    """With more rows in the memory, or with other ones."""
    model = copy.deepcopy(model)
    if instead:
        model.remove_examples([example["id"] for example in model.examples()])
    model.add_examples([row["text"] for row in rows], [row["label"] for row in rows])
    return accuracy(predicted_labels(model, test), test)


def measure(data_dir: Path | None, side: str, seed: int) -> Record:
    def train(rows: Rows) -> Model:
        return fit(rows, encoder=SMALL, seed=seed, disable_tqdm=True, **SIDES[side])  # type: ignore[arg-type]

    splits, generator = load_splits("banking77", data_dir, 5, seed, test_rows=1000), random.Random(seed)
    classes = generator.sample(sorted({row["label"] for row in splits.train}), 77)
    others = [row for row in splits.pool if row not in splits.train]
    grown = splits.train + generator.sample(others, 4000 - len(splits.train))
    noisy = list(grown)
    for index in generator.sample(range(4000), 400):
        wrong = generator.choice([label for label in classes if label != grown[index]["label"]])
        noisy[index] = grown[index] | {"label": wrong}
    uneven = [row for row in sample(splits.train, 3, seed) if row["label"] in classes[::2]]
    uneven += [row for row in sample(grown, 25, seed) if row["label"] in classes[1::2]]

    model, new = train(splits.train), classes[:10]
    with reusing_keys({}):
        record = {"trained": accuracy(predicted_labels(model, splits.test), splits.test)}
        for name, rows in (("grown", grown), ("noisy", noisy), ("uneven", uneven)):
            record[name] = score_with(model, rows, splits.test, instead=True)
    added, test = ([row for row in rows if row["label"] in new] for rows in (splits.train, splits.test))
    return record | {
        "added": score_with(train([r for r in splits.train if r not in added]), added, test, instead=False)
    }


def report(records: list[Record]) -> str:
    rows, leads = [], {}
    for name, title in MEMORIES.items():
        kernel, none = (column(records, name, side=side) for side in SIDES)
        leads[name] = [ours - theirs for ours, theirs in zip(kernel, none, strict=False)]
        rows.append([title, spread(kernel), spread(none), spread(leads[name], signed=True)])
    means = [fmean(four) for four in zip(*list(leads.values())[:4], strict=True)]
    rows.insert(4, ["Mean of these four", "", "", spread(means, signed=True)])
    return table(["Memory", "Kernel", '`objective="none"`, mixture', "Lead"], rows)


if __name__ == "__main__":
    run_benchmark(
        "readouts", __doc__, [{"side": side, "seed": s} for s in SEEDS[:3] for side in SIDES], measure, report
    )
