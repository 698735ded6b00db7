"""Write the tables and the figure of docs/papers.md from the records."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from matplotlib.figure import Figure
from scipy.stats import t as student

from ..harness import column, save_figure, select
from ..records import RESULTS, ROOT, Record, fill_in, read_records, spread, table
from . import published
from .plans import BUDGETS, DEPTH_TASKS, FEED_FORWARD, FUSION_TASKS, KINDS_OF_TASK, YU_TASKS, Run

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


def lead(records: list[Record], method: str, baseline: str, theirs: Published, name: str = "score") -> str:
    """Give our paired lead, and the paper's on the same tasks. That is bold where it lies inside our interval."""
    ours = differences(records, method, baseline, name)
    tasks = set(column(records, "task"))
    first, second = (_in_paper(theirs, own) for own in (method, baseline))
    if len(ours) < 2 or first is second or not tasks <= first.keys() & second.keys():
        return interval(ours)
    gain = fmean(first[task] - second[task] for task in tasks)
    low, high = bounds(ours)
    return f"{interval(ours)} " + (f"(**{gain:+.1f}**)" if low <= gain <= high else f"({gain:+.1f})")


def comparison(
    records: list[Record], tasks: Sequence[str], baseline: str, theirs: Published, name: str = "score"
) -> str:
    """Tabulate a figure by method and task, with the paper's in parentheses and the lead over the baseline."""
    records = [record for record in _on_tasks(records, tasks) if record.get(name) is not None]
    rows = []
    for method in _methods(records):
        paper = _in_paper(theirs, method)
        cells = [
            spread(column(records, name, method=method, task=task)) + (f" ({paper[task]:.1f})" if task in paper else "")
            for task in tasks
        ]
        rows.append([method, *cells, "" if method == baseline else lead(records, method, baseline, theirs, name)])
    return table(["Method", *tasks, f'Against "{baseline}"'], rows)


def gains(records: list[Record], baselines: Sequence[str], columns: dict[str, Sequence[str]]) -> str:
    """Tabulate the lead of EM-L and R-L over each baseline, on each column's tasks and on all of them."""
    groups = [*(_on_tasks(records, tasks) for tasks in columns.values()), records]
    pairs = [(method, baseline) for baseline in baselines for method in ("EM-L", "R-L")]
    rows = [[*pair, *(lead(group, *pair, published.PROMPT) for group in groups)] for pair in pairs]
    return table(["Method", "Against", *columns, "All"], rows)


def diagnostics(groups: dict[str, list[Record]]) -> str:
    """Tabulate how each method uses its neighbors, and how its retriever compares with Joint's."""
    rows = [
        [
            title,
            method,
            *(spread(column(records, name, method=method)) for name in ("top_weight", "score", "random_score")),
            *(
                spread(column(records, name, method=method))
                + ("" if method == "Joint" else f"; {interval(differences(records, method, 'Joint', name))}")
                for name in ("train_tau_prime", "tau_prime", "gradient_share")
            ),
        ]
        for title, records in groups.items()
        for method in ("Static", "Joint", "EM-L", "R-L", "R-L, hinge")
        if select(records, method=method)
    ]
    header = ["Runs", "Method", "Top neighbor's weight", "Accuracy", "With random neighbors"]
    return table([*header, "tau', training rows", "tau', test rows", "Gradient share"], rows)


def gradient_figure(large: list[Record], breadth: list[Record]) -> str:
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, 2, width_ratios=(3, 10), sharey=True)
    groups = {"roberta-large": (large, DEPTH_TASKS), "distilroberta-base": (breadth, YU_TASKS)}
    for axes, (title, (records, tasks)) in zip(panels, groups.items(), strict=True):
        for index, method in enumerate(("Joint", "EM-L", "R-L")):
            shares = [100 * fmean(column(records, "gradient_share", method=method, task=task)) for task in tasks]
            axes.bar([place + (index - 1) * 0.26 for place in range(len(tasks))], shares, 0.26, label=method)
        for (label, share), style in zip(published.GRADIENT_SHARE.items(), (":", "--"), strict=True):
            axes.axhline(share, color="black", linestyle=style, linewidth=1, label=f"The paper: {label} {share}%")
        axes.set_xticks(range(len(tasks)), tasks)
        axes.set_title(title)
    panels[0].set_ylabel("Steps over 1e-6, %")
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=5)
    return f"![Share of steps with a retriever gradient over 1e-6]({save_figure(figure, 'gradient-share')})"


def case_study(breadth: list[Record]) -> str:
    cases = {record["method"]: record["case"] for record in breadth if "case" in record}
    first = next(iter(cases.values()))
    rows = [
        [method, case["predicted"], *(case["neighbor"][name] for name in ("text", "text_pair", "label"))]
        for method, case in cases.items()
    ]
    heading = (
        f'The input is "{first["text"]}", the aspect is "{first["text_pair"]}", and the label is {first["label"]}.'
    )
    return f"{heading}\n\n" + table(["Method", "Predicted", "Top neighbor", "Its aspect", "Its label"], rows)


def causes(large: list[Record], trials: list[Record]) -> str:
    """Tabulate each retried run under each trial, beside the main run of the same seed."""
    names = list(dict.fromkeys(column(trials, "experiment")))
    rows = []
    for first in select(trials, experiment=names[0]):
        run = {name: first[name] for name in ("method", "task", "seed")}
        scores = [spread([score]) for score in column(large + trials, "score", **run)]
        paper = published.PROMPT[run["method"]][run["task"]]
        rows.append([*map(str, run.values()), f"{paper:.1f}", *scores])
    return table(["Method", "Task", "Seed", "The paper", "Main run", *names], rows)


def fusion_controls(records: list[Record]) -> str:
    pairs = [("Ordered mask", "Ordered mask, random neighbors"), ("Search", "Plain, train + validation")]
    return table(
        ["Method", "Against", "Difference"], [[*pair, interval(differences(records, *pair))] for pair in pairs]
    )


def fusion_use(records: list[Record]) -> str:
    figures = {
        "changed_at_random": "Labels changed by random rows",
        "changed_without": "Labels changed with fusion off",
        "cosine_to_random": "Cosine of the two means, times 100",
    }
    rows = [[own, *(spread(column(records, name, method=own)) for name in figures)] for own in _methods(records)]
    return table(["Method", *figures.values()], rows)


def _in_paper(theirs: Published, method: str) -> dict[str, float]:
    """The paper has one Vanilla and one R-L, where we have two readings of each."""
    return theirs.get({FEED_FORWARD: "Vanilla", "R-L, hinge": "R-L"}.get(method, method), {})


def _on_tasks(records: list[Record], tasks: Sequence[str]) -> list[Record]:
    return [record for record in records if record["task"] in tasks]


def _methods(records: list[Record]) -> list[str]:
    return list(dict.fromkeys(column(records, "method")))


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
    large, large_fusion, breadth, cls, fusion, use = (
        select(records, experiment=name) for name in ("large", "large-fusion", "breadth", "cls", "fusion", "fusion-use")
    )
    tau_tasks = list(published.TAU_PRIME["Joint"])
    return {
        "large": comparison(large, DEPTH_TASKS, "Vanilla", published.PROMPT),
        "gains": gains(large, ("Vanilla", FEED_FORWARD, "Joint"), {task: [task] for task in DEPTH_TASKS}),
        "breadth-gains": gains(breadth, ("Vanilla", FEED_FORWARD, "Static", "Joint"), KINDS_OF_TASK),
        "breadth": comparison(breadth, YU_TASKS, "Vanilla", published.PROMPT),
        "cls": comparison(cls, DEPTH_TASKS, "Vanilla", published.CLS),
        "tau-large": comparison(large, DEPTH_TASKS, "Joint", published.TAU_PRIME, "train_tau_prime"),
        "tau-breadth": comparison(breadth, tau_tasks, "Joint", published.TAU_PRIME, "train_tau_prime"),
        "diagnostics": diagnostics({"Large": large, "Small, prompt": breadth, "Small, `cls`": cls}),
        "case": case_study(breadth),
        "causes": causes(large, _recorded("causes")),
        "large-fusion": comparison(large_fusion, ["trec"], "Plain", published.FUSION),
        "fusion": comparison(fusion, FUSION_TASKS, "Plain", published.FUSION),
        "fusion-controls": fusion_controls(fusion),
        "fusion-use": fusion_use(use),
        "search-causes": comparison(_recorded("search-causes"), ["trec"], "As in the main runs", {}),
    }


def main() -> None:
    large = select(_recorded("large"), experiment="large")
    breadth = select(_recorded("cpu"), experiment="breadth")
    for name, content in (tables() | {"gradients": gradient_figure(large, breadth)}).items():
        fill_in(ROOT / "docs" / "papers.md", name, content)


if __name__ == "__main__":
    main()
