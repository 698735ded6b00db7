"""The README's table, from the records of `rivals`, `official` and `traffic`."""

from statistics import fmean

from ..accuracy.official import PUBLISHED, SPLITS
from ..accuracy.rivals import mean_accuracy
from ..harness import column
from ..records import RESULTS, read_records, spread, table

FEW_CLASS_TASKS = ("sst2", "cr", "trec", "ag_news")
MANY_CLASS_TASKS = ("banking77", "clinc150")


def same_encoder_row(title: str, tasks: tuple[str, ...]) -> list[str]:
    records = read_records(RESULTS / "rivals.jsonl")
    ours, setfit = (spread([mean_accuracy(records, method, tasks)]) for method in ("Ours", "SetFit"))
    return [title, ours, f"SetFit: {setfit}"]


def official_row(shots: int) -> list[str]:
    ours = column(read_records(RESULTS / "official.jsonl"), "accuracy", method="default", shots=shots)
    figures = zip(SPLITS, PUBLISHED["Published: ICDA, the best listed"], strict=True)
    theirs = fmean(figure for (_, own_shots), figure in figures if own_shots == shots)
    title = f"The same two on their official {shots}-shot splits, with no options"
    return [title, spread([fmean(ours)]), f"ICDA, as published: {theirs:.1f}"]


def traffic_row() -> list[str]:
    records = read_records(RESULTS / "traffic.jsonl")
    ours, peer = (spread(column(records, name, task="hint3_sofmattress", checks=150)) for name in ("accuracy", "peer"))
    title = "**Real traffic:** a chatbot's live queries, after 150 of them were labelled"
    return [title, ours, f"Logistic regression: {peer}"]


def headline() -> str:
    rows = [
        same_encoder_row("**Few classes:** four tasks of 2 to 6 classes, 16 examples each", FEW_CLASS_TASKS),
        same_encoder_row("**Many classes:** Banking77 and CLINC150, 5 examples each", MANY_CLASS_TASKS),
        official_row(5),
        official_row(10),
        traffic_row(),
    ]
    return table(["Accuracy, %", "Ours", "A peer"], rows)
