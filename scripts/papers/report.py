"""Write the tables and figures of docs/papers.md and docs/papers-small.md from the records."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from matplotlib.figure import Figure
from scipy.stats import t as student

from ..harness import column, save_figure, select
from ..records import RESULTS, ROOT, Record, fill_in, read_records, spread, table
from . import published
from .plans import BUDGETS, FUSION_METHODS, RETRIEVAL_METHODS, YU_TASKS, Run, cpu_runs

DEPTH_TASKS, FUSION_TASKS = ("sst2", "trec", "snli"), ("mpqa", "trec", "snli")
RETRIEVERS, LEARNED = list(RETRIEVAL_METHODS)[1:], list(RETRIEVAL_METHODS)[2:]
UNLABELLED = RETRIEVERS[:-1]
TAU_TASKS = list(published.TAU_PRIME["Joint"])
NOT_RUN = "Not run yet."
Published = dict[str, dict[str, float]]


def differences(records: list[Record], method: str, baseline: str, name: str = "score") -> list[float]:
    """Between runs of one model, task and seed, which fix the training rows and their order."""

    def by_run(method: str) -> dict[tuple[Any, ...], float]:
        return {
            (r["encoder"], r["settings"]["head"], r["shots"], r["task"], r["seed"]): r[name]
            for r in select(records, method=method)
            if r.get(name) is not None
        }

    base = by_run(baseline)
    return [value - base[run] for run, value in by_run(method).items() if run in base]


def interval(values: Sequence[float]) -> str:
    """The mean with its 95% confidence interval, in points."""
    if len(values) < 2:
        return spread(values, signed=True) if values else ""
    mean, half = fmean(values), student.ppf(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return f"{100 * mean:+.1f} [{100 * (mean - half):+.1f}, {100 * (mean + half):+.1f}]"


def _in_paper(theirs: Published, method: str) -> dict[str, float]:
    """The paper has one R-L, where we have two forms of it."""
    return theirs.get("R-L" if method.startswith("R-L") else method, {})


def comparison(
    records: list[Record], tasks: Sequence[str], methods: Iterable[str], theirs: Published, name: str = "score"
) -> str:
    """Our figures, with the paper's in brackets. Scores also get their lead over the first method."""
    methods, tasks = list(methods), [task for task in tasks if column(records, name, task=task)]
    if not tasks:
        return NOT_RUN
    baseline, rows = methods[0], []
    for method in methods:
        paper = _in_paper(theirs, method)
        cells = [
            spread(column(records, name, method=method, task=task)) + (f" ({paper[task]:.1f})" if task in paper else "")
            for task in tasks
        ]
        if name == "score":
            lead = f" ({fmean(paper[task] - theirs[baseline][task] for task in tasks):+.1f})" if paper else ""
            cells.append("" if method == baseline else interval(differences(records, method, baseline)) + lead)
        rows.append([method, *cells])
    return table(["Method", *tasks, *([f"Against {baseline}"] if name == "score" else [])], rows)


def summary(records: list[Record]) -> str:
    rows = []
    for method in RETRIEVERS:
        leads, shares = differences(records, method, "Vanilla"), column(records, "gradient_share", method=method)
        taus = [
            "" if method in ("Joint", "Default") else interval(differences(records, method, "Joint", name))
            for name in ("train_tau_prime", "tau_prime")
        ]
        counts = f"{sum(lead > 0 for lead in leads)} / {sum(lead < 0 for lead in leads)} of {len(leads)}"
        rows.append([method, interval(leads), counts, *taus, spread(shares) if method in LEARNED else ""])
    header = [
        "Method",
        "Accuracy against Vanilla",
        "Won / lost",
        "tau' against Joint, training rows",
        "The same, test rows",
    ]
    return table([*header, "Gradient share"], rows)


def rarer_term(sparse: list[Record], dense: list[Record]) -> str:
    def model(record: Record) -> str:
        return f"{record['encoder'].partition('/')[2]}, `{record['settings']['head']}`"

    def cell(records: list[Record], method: str, name: str, task: str) -> str:
        return spread([r["score"] for r in select(records, method=method, task=task) if model(r) == name])

    rows = [
        [method, *case, cell(dense, "Vanilla", *case), cell(dense, method, *case), cell(sparse, method, *case)]
        for method, *case in dict.fromkeys((r["method"], model(r), r["task"]) for r in sparse)
    ]
    return table(["Method", "Model", "Task", "Vanilla", "t = 1", "t = 10"], rows)


def gradient_figure(depth: list[Record], breadth: list[Record]) -> str:
    if not depth and not breadth:
        return NOT_RUN
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, 2, width_ratios=(3, 10), sharey=True)
    for axes, records, tasks, title in zip(
        panels, (depth, breadth), (DEPTH_TASKS, YU_TASKS), ("roberta-base", "distilroberta-base"), strict=True
    ):
        for index, method in enumerate(LEARNED):
            shares = [
                100 * fmean(column(records, "gradient_share", method=method, task=t) or [math.nan]) for t in tasks
            ]
            axes.bar([place + (index - 2) * 0.16 for place in range(len(tasks))], shares, 0.16, label=method)
        axes.set_xticks(range(len(tasks)), tasks)
        axes.set_title(title)
    panels[0].set_ylabel("Steps over 1e-6, %")
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=len(LEARNED))
    return f"![Share of steps with a retriever gradient over 1e-6]({save_figure(figure, 'gradient-share')})"


def neighbor_figure(varied: list[Record], breadth: list[Record]) -> str:
    if not varied:
        return NOT_RUN
    records = varied + select(breadth, task="lap")
    figure = Figure(figsize=(6.5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="m", ylabel="Accuracy on lap, %", xticks=(1, 5, 10, 15))
    for method in dict.fromkeys(column(varied, "method")):
        points = sorted(
            (r["settings"].get("num_neighbors", 5), 100 * r["score"]) for r in select(records, method=method)
        )
        axes.plot(*zip(*points, strict=True), marker="o", label=method)
    for score in column(records, "score", method="Vanilla"):
        axes.axhline(100 * score, color="grey", linestyle="--", label="Vanilla")
    figure.legend(frameon=False, loc="outside right center")
    return f"![Accuracy against m]({save_figure(figure, 'neighbors')})"


def case_study(breadth: list[Record]) -> str:
    cases = {record["method"]: record["case"] for record in breadth if "case" in record}
    if not cases:
        return NOT_RUN
    first = next(iter(cases.values()))
    rows: list[list[Any]] = [
        [
            method,
            case["predicted"],
            *(case["neighbor"][name] for name in ("text", "text_pair", "label")),
            f"{case['weight']:.2f}",
        ]
        for method, case in cases.items()
    ]
    heading = (
        f'The input is "{first["text"]}", the aspect is "{first["text_pair"]}", and the label is {first["label"]}.'
    )
    return f"{heading}\n\n" + table(["Method", "Predicted", "Top neighbor", "Its aspect", "Its label", "Weight"], rows)


def controls(records: list[Record]) -> str:
    pairs = [("Ordered mask", "Ordered mask, random neighbors"), ("Search", "Plain, train + validation")]
    rows = [
        [f"{method}, against: {control}", interval(differences(records, method, control))] for method, control in pairs
    ]
    return table(["Control", "Difference"], rows) if records else ""


def gains_by_task(records: list[Record], methods: Iterable[str]) -> str:
    """Tabulate each method's paired lead over Vanilla on each task, with the paper's in brackets."""

    def cell(method: str, task: str) -> str:
        theirs = _in_paper(published.PROMPT, method)[task] - published.PROMPT["Vanilla"][task]
        return f"{interval(differences(select(records, task=task), method, 'Vanilla'))} ({theirs:+.1f})"

    rows = [[method, *(cell(method, task) for task in DEPTH_TASKS)] for method in methods]
    return table(["Against Vanilla", *DEPTH_TASKS], rows)


def causes(budget: str) -> str:
    methods = dict.fromkeys(run.method for run in BUDGETS[budget]())
    records = read_records(RESULTS / f"papers-{budget}.jsonl")
    baseline = next(iter(methods))
    rows = [
        [
            method,
            spread(column(records, "score", method=method)),
            "" if method == baseline else interval(differences(records, method, baseline)),
        ]
        for method in methods
    ]
    return table(["Setting", "Accuracy on validation rows", "Against the first row"], rows)


def large_blocks() -> dict[str, str]:
    """Return the tables of the runs on the papers' own encoder, and of the trials that those led to."""
    records = read_records(RESULTS / "papers-large.jsonl")
    retrieval = select(records, experiment="large")
    fusion = select(records, experiment="large-fusion")
    learned = ("EM-L", "R-L hinge")
    searched = ("Plain", "Search", "Plain, train + validation")
    return {
        "large": comparison(retrieval, DEPTH_TASKS, ("Vanilla", *learned), published.PROMPT),
        "large-gains": gains_by_task(retrieval, learned),
        "large-fusion": comparison(fusion, ["trec"], searched, published.FUSION),
        "causes": causes("causes"),
        "search-causes": causes("search-causes"),
    }


def main() -> None:
    planned = [run.key() for run in cpu_runs()]
    records = [record for record in read_records(RESULTS / "papers-cpu.jsonl") if Run.of(record).key() in planned]
    records.sort(key=lambda record: planned.index(Run.of(record).key()))
    depth, fusion, wide = (select(records, experiment=name) for name in ("depth", "fusion", "breadth"))
    breadth, cls = ([record for record in wide if record["settings"]["head"] == head] for head in ("prompt", "cls"))
    hours = sum(column(records, "cpu_seconds")) / 3600
    blocks = {
        "progress": f"{len(records)} of the {len(planned)} runs are recorded: {hours:.1f} core-hours of training.",
        "summary": summary(depth + wide),
        "depth": comparison(depth, DEPTH_TASKS, RETRIEVAL_METHODS, published.PROMPT),
        "interval": rarer_term(select(records, experiment="interval"), depth + wide),
        "breadth": comparison(breadth, YU_TASKS, RETRIEVAL_METHODS, published.PROMPT),
        "cls": comparison(cls, DEPTH_TASKS, RETRIEVAL_METHODS, published.CLS),
        "tau-train": comparison(breadth, TAU_TASKS, UNLABELLED, published.TAU_PRIME, "train_tau_prime"),
        "tau-test": comparison(depth, DEPTH_TASKS, UNLABELLED, {}, "tau_prime"),
        "gradients": gradient_figure(depth, breadth),
        "case": case_study(breadth),
        "shots": comparison(select(records, experiment="shots"), ["trec"], RETRIEVAL_METHODS, published.EIGHT_SHOT),
        "neighbors": neighbor_figure(select(records, experiment="neighbors"), breadth),
        "fusion": f"{comparison(fusion, FUSION_TASKS, FUSION_METHODS, published.FUSION)}\n\n{controls(fusion)}".strip(),
    }
    for page, contents in (("papers.md", large_blocks()), ("papers-small.md", blocks)):
        for name, content in contents.items():
            fill_in(ROOT / "docs" / page, name, content)


if __name__ == "__main__":
    main()
