"""Write the tables of docs/papers.md from the records."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.stats import t as student

from ..harness import column, select
from ..records import RESULTS, ROOT, Record, fill_in, read_records, spread, table
from . import published
from .plans import BUDGETS, DEPTH_TASKS, FEED_FORWARD, Run

Published = dict[str, dict[str, float]]


def differences(records: list[Record], method: str, baseline: str, name: str = "score") -> list[float]:
    """Pair the runs of one task and seed, which fix the training rows and their order."""

    def by_run(method: str) -> dict[tuple[str, int], float]:
        return {(r["task"], r["seed"]): r[name] for r in select(records, method=method) if r.get(name) is not None}

    base = by_run(baseline)
    return [value - base[run] for run, value in by_run(method).items() if run in base]


def bounds(values: Sequence[float]) -> tuple[float, float]:
    """Return the 95% confidence interval of the mean, in points."""
    half = student.ppf(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return 100 * (fmean(values) - half), 100 * (fmean(values) + half)


def interval(values: Sequence[float]) -> str:
    if len(values) < 2:
        return spread(values, signed=True) if values else ""
    low, high = bounds(values)
    return f"{100 * fmean(values):+.1f} [{low:+.1f}, {high:+.1f}]"


def lead(records: list[Record], method: str, baseline: str, theirs: Published) -> str:
    """Give our paired lead, and the paper's on the same tasks. That is bold where it lies inside our interval."""
    ours = differences(records, method, baseline)
    tasks = set(column(records, "task"))
    first, second = (_in_paper(theirs, own) for own in (method, baseline))
    if len(ours) < 2 or not tasks <= first.keys() & second.keys():
        return interval(ours)
    gain = fmean(first[task] - second[task] for task in tasks)
    low, high = bounds(ours)
    return f"{interval(ours)} " + (f"(**{gain:+.1f}**)" if low <= gain <= high else f"({gain:+.1f})")


def scores(records: list[Record], tasks: Sequence[str], theirs: Published) -> str:
    """Tabulate the accuracy by method and task, with the paper's in parentheses."""
    rows = []
    for method in dict.fromkeys(column(records, "method")):
        paper = _in_paper(theirs, method)
        cells = [
            spread(column(records, "score", method=method, task=task))
            + (f" ({paper[task]:.1f})" if task in paper else "")
            for task in tasks
        ]
        rows.append([method, *cells])
    return table(["Accuracy", *tasks], rows)


def leads(pairs: Sequence[tuple[str, str]], columns: dict[str, tuple[list[Record], Published]]) -> str:
    """Tabulate each method's lead over its baseline, in each column's runs."""
    rows = [[*pair, *(lead(records, *pair, theirs) for records, theirs in columns.values())] for pair in pairs]
    return table(["Lead of", "Over", *columns], rows)


def rankings(groups: dict[str, list[Record]]) -> str:
    """Tabulate the lead over Joint in tau'."""
    kinds = {"train_tau_prime": "training", "tau_prime": "test"}
    rows = [
        [f"{method}, on {kind} rows", *(interval(differences(own, method, "Joint", name)) for own in groups.values())]
        for name, kind in kinds.items()
        for method in ("EM-L", "R-L")
    ]
    hinge = [interval(differences(own, "R-L, hinge", "Joint", "train_tau_prime")) for own in groups.values()]
    return table(["Lead over Joint in tau'", *groups], [*rows, ["R-L with the hinge, on training rows", *hinge]])


def _in_paper(theirs: Published, method: str) -> dict[str, float]:
    """The paper has one Vanilla, where we have two readings of it."""
    return theirs.get("Vanilla" if method == FEED_FORWARD else method, {})


def _recorded(budget: str) -> list[Record]:
    """Return a budget's records in the order of its plan."""
    found = {Run.of(record).key(): record for record in read_records(RESULTS / f"papers-{budget}.jsonl")}
    keys = [run.key() for run in BUDGETS[budget]()]
    if missing := [key for key in keys if key not in found]:
        raise SystemExit(f"{len(missing)} runs are not recorded. Run scripts.papers.run with --budget {budget}.")
    return [found[key] for key in keys]


def tables() -> dict[str, str]:
    """Return each table of the page, by the name of its place."""
    records = _recorded("large") + _recorded("cpu")
    large, large_fusion, breadth, cls, fusion = (
        select(records, experiment=name) for name in ("large", "large-fusion", "breadth", "cls", "fusion")
    )
    runs = {
        "Large, prompt": (large, published.PROMPT),
        "Small, prompt": (breadth, published.PROMPT),
        "Small, `cls`": (cls, published.CLS),
    }
    baselines = ("Vanilla", FEED_FORWARD, "Joint")
    pairs = [
        ("Static", "Vanilla"),
        ("Joint", "Vanilla"),
        *((own, base) for base in baselines for own in ("EM-L", "R-L")),
    ]
    fusion_pairs = [
        *((own, "Plain") for own in ("Reranker", "Ordered mask", "Concat", "Search")),
        ("Search", "Plain, train + validation"),
        ("Ordered mask", "Ordered mask, random neighbors"),
    ]
    fusion_runs = {"Large": (large_fusion, published.FUSION), "Small": (fusion, published.FUSION)}
    return {
        "large": scores(large, DEPTH_TASKS, published.PROMPT),
        "leads": leads(pairs, runs),
        "rankings": rankings({title: own for title, (own, _) in runs.items()}),
        "large-fusion": scores(large_fusion, ["trec"], published.FUSION),
        "fusion-leads": leads(fusion_pairs, fusion_runs),
    }


def main() -> None:
    for name, content in tables().items():
        fill_in(ROOT / "docs" / "papers.md", name, content)


if __name__ == "__main__":
    main()
