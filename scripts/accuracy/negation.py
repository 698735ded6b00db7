"""Whether "don't cancel" is told from "cancel", by each kind of encoder. The requests are model-written."""

from pathlib import Path

from hf_retrieval_cls import fit

from ..harness import MPNET, SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..records import Record, table
from ..tasks import Rows

ENCODERS = (SMALL, MPNET, "google/flan-t5-small", "google/flan-t5-base")
CANCEL = "cancel the subscription"
KEEP = "keep the subscription"
VERBS = {CANCEL: ("cancel", "end", "stop", "terminate"), KEEP: ("keep", "renew", "continue", "extend")}
THINGS = ("my plan", "our subscription", "my membership", "the contract")
PLAIN = ("Please {} {}.", "I want to {} {}.", "Could you {} {}?", "We have decided to {} {}.")
NEGATED = ("Please don't {} {}.", "I do not want to {} {}.", "We have decided not to {} {}.", "Never {} {}.")


def requests(frames: tuple[str, ...], shift: int) -> Rows:
    """Put each verb into each frame. Another `shift` gives each of those another thing."""
    rows = []
    for label, verbs in VERBS.items():
        meant = label if frames[0] in PLAIN else {CANCEL: KEEP, KEEP: CANCEL}[label]
        for row, frame in enumerate(frames):
            texts = [frame.format(verb, THINGS[(row + place + shift) % 4]) for place, verb in enumerate(verbs)]
            rows += [{"text": text, "label": meant} for text in texts]
    return rows


def measure(data_dir: Path | None, encoder: str) -> Record:
    # The negated examples have another frame than any negated test row.
    tests = {"plain": requests(PLAIN, 1), "negated": requests(NEGATED[1:], 1)}
    record: Record = {}
    for name, rows in {"without": requests(PLAIN, 0), "with": requests(PLAIN, 0) + requests(NEGATED[:1], 0)}.items():
        model = fit(rows, encoder=encoder, quality="instant", disable_tqdm=True)
        record |= {f"{kind} {name}": accuracy(predicted_labels(model, test), test) for kind, test in tests.items()}
    return record


def report(records: list[Record]) -> str:
    names = ("negated without", "negated with")
    rows = [
        [encoder.partition("/")[2], *(f"{100 * column(records, name, encoder=encoder)[0]:.0f}" for name in names)]
        for encoder in column(records, "encoder")
    ]
    return table(["Percent right", "Without negated examples", "With eight"], rows)


CASES = [{"encoder": encoder} for encoder in ENCODERS]
BENCHMARKS = [Benchmark("negation", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
