"""Which runs make up each experiment, under each budget."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from ..tasks import SEEDS, TASKS

LARGE, BASE, DISTILLED = "FacebookAI/roberta-large", "FacebookAI/roberta-base", "distilbert/distilroberta-base"
YU_TASKS = ("sst2", "mr", "cr", "trec", "qqp", "qnli", "mnli", "snli", "res", "lap")
WU_TASKS = (
    *("sst2", "sst5", "mr", "cr", "mpqa", "subj", "trec", "cola"),
    *("mnli", "mnli-mm", "snli", "qnli", "rte", "mrpc", "qqp"),
)
WU_ABLATION_TASKS = ("mpqa", "subj", "trec", "snli", "qnli", "rte")

# As in the paper, a neighbor is only its text, and the learned score is the dot product of Eq. 4.
_AS_PRINTED = {"use_memory_labels": False, "similarity": "dot"}
RETRIEVAL_METHODS: dict[str, dict[str, Any]] = {
    "Vanilla": {"objective": "none"},
    "Static": {"objective": "static", "static_metric": "bm25", "use_memory_labels": False},
    "Joint": {"objective": "joint", **_AS_PRINTED},
    "EM-L": {"objective": "em-l", "likelihood_weight": 0.0, **_AS_PRINTED},
    "R-L hinge": {"objective": "r-l", "ranking_form": "hinge", **_AS_PRINTED},
    "R-L pairwise": {"objective": "r-l", "ranking_form": "pairwise", **_AS_PRINTED},
    "Default": {"objective": "r-l", "ranking_form": "listwise", "use_memory_labels": True, "class_mean_weight": 5.0},
}
FUSION_METHODS: dict[str, dict[str, Any]] = {
    "Plain": {},
    "Reranker": {"fusion": "reranker"},
    "Ordered mask": {"fusion": "ordered-mask"},
    "Search": {"fusion": "search"},
    "Plain, train + validation": {"control": "train+validation"},
    "Ordered mask, random neighbors": {"fusion": "ordered-mask", "control": "random-neighbors"},
    "Concat": {"fusion": "concat"},
}
# Table 6 of Yu et al. Its label words for trec and snli name none of their classes, so those stay LM-BFF's.
YU_PROMPTS: dict[str, dict[str, Any]] = {
    "sst2": {"template": "{text}, it was{mask}.", "label_words": {"negative": "terrible", "positive": "good"}},
    "trec": {"template": "{text}, it was{mask}."},
    "snli": {"template": "{text},{mask}, {text_pair}"},
}
_SEARCH_SUBSETS: dict[str, dict[str, Any]] = {
    "Search, reranker only": {"fusion": "search", "fusion_candidates": ["none", "reranker"]},
    "Search, mask only": {"fusion": "search", "fusion_candidates": ["none", "ordered-mask"]},
}


@dataclass(frozen=True)
class Run:
    experiment: str
    task: str
    method: str
    encoder: str
    seed: int
    shots: int | None  # None for the full data
    settings: dict[str, Any]  # keywords of `fit`, "control" and "score_on"
    test_sample: int | None = None

    def key(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Run":
        return cls(**{name: record[name] for name in cls.__dataclass_fields__})


def cpu_runs() -> Iterator[Run]:
    """One setting for every method, fixed beforehand, and the last step's model."""

    def run(experiment: str, task: str, method: str, encoder: str, seed: int, shots: int = 16, **extra: Any) -> Run:
        steps = 10 * shots * len(TASKS[task].words) // 8  # ten epochs
        schedule = {"head": "prompt", "max_steps": steps, "learning_rate": 3e-5, "per_device_train_batch_size": 8}
        schedule |= {"freeze_layers": 0}
        flags = RETRIEVAL_METHODS.get(method) or {"objective": "none", **FUSION_METHODS[method]}
        return Run(experiment, task, method, encoder, seed, shots, {**schedule, **flags, **extra}, test_sample=500)

    for seed, task, method in product(SEEDS[:3], ("sst2", "trec", "snli"), RETRIEVAL_METHODS):
        yield run("depth", task, method, BASE, seed)
    # A control where R-L trails Vanilla most. The other runs add the term at every step; the paper's t is 5, 10 or 15.
    for seed, (task, form) in product(SEEDS[:3], (("trec", "pairwise"), ("snli", "pairwise"), ("snli", "hinge"))):
        yield run("interval", task, f"R-L {form}", BASE, seed, term_interval=10)
    for task, form in (("trec", "pairwise"), ("trec", "hinge"), ("sst2", "hinge")):
        yield run("interval", task, f"R-L {form}", DISTILLED, SEEDS[0], head="cls", term_interval=10)
    for task, method in product(YU_TASKS, RETRIEVAL_METHODS):
        yield run("breadth", task, method, DISTILLED, SEEDS[0])
    for task, method in product(("sst2", "trec", "snli"), RETRIEVAL_METHODS):
        yield run("breadth", task, method, DISTILLED, SEEDS[0], head="cls")
    for method in RETRIEVAL_METHODS:
        yield run("shots", "trec", method, DISTILLED, SEEDS[0], shots=8)
    # m = 5 comes from the breadth runs.
    for m, method in product((1, 10, 15), ("Static", "Joint", "EM-L", "R-L hinge", "Default")):
        yield run("neighbors", "lap", method, DISTILLED, SEEDS[0], num_neighbors=m)
    for seed, task, method in product(SEEDS[:3], ("mpqa", "trec", "snli"), FUSION_METHODS):
        yield run("fusion", task, method, DISTILLED, seed)


def large_runs() -> Iterator[Run]:
    """The papers' own encoder for ten epochs, under one setting from the grid of Yu et al., fixed beforehand."""

    def run(experiment: str, task: str, method: str, seed: int, flags: dict[str, Any]) -> Run:
        steps_per_epoch = 16 * len(TASKS[task].words) // 8
        schedule = {
            "head": "prompt",
            "learning_rate": 2e-5,
            "per_device_train_batch_size": 8,
            "max_steps": 10 * steps_per_epoch,
            "logging_steps": steps_per_epoch,
            "freeze_layers": 0,
        }
        return Run(experiment, task, method, LARGE, seed, 16, schedule | flags, test_sample=500)

    for seed in SEEDS[:3]:
        for task, method in product(YU_PROMPTS, ("Vanilla", "EM-L", "R-L hinge")):
            interval = {"term_interval": 10} if method == "R-L hinge" else {}
            yield run("large", task, method, seed, RETRIEVAL_METHODS[method] | YU_PROMPTS[task] | interval)
        for method in ("Plain", "Search", "Plain, train + validation"):
            yield run("large-fusion", "trec", method, seed, {"objective": "none", **FUSION_METHODS[method]})


def cause_runs() -> Iterator[Run]:
    """On trec we are well under the paper. These try the two likeliest causes, and score the validation rows."""
    changes: dict[str, dict[str, Any]] = {
        "As in the main runs": {},
        "LM-BFF's template": {"template": TASKS["trec"].template},
        "Rate 1e-5, batch 4": {"learning_rate": 1e-5, "per_device_train_batch_size": 4, "max_steps": 240},
    }
    for run in large_runs():
        if (run.task, run.method) == ("trec", "R-L hinge"):
            for name, change in changes.items():
                settings = run.settings | change | {"control": "score-validation"}
                yield replace(run, experiment="causes", method=name, settings=settings)


def search_cause_runs() -> Iterator[Run]:
    """ReFusion's search is under the paper on trec too. These try its two likeliest causes, on distilroberta-base.

    A search learns from its own validation rows, so they score those of the other seeds.
    """
    changes: dict[str, dict[str, Any]] = {
        "As in the main runs": {},
        "The weights learn from the validation rows too": {"control": "train+validation"},
        "Twice the steps": {"max_steps": 240},
    }
    for run in cpu_runs():
        if (run.task, run.method) == ("trec", "Search"):
            for name, change in changes.items():
                settings = run.settings | change | {"score_on": "other-validation"}
                yield replace(run, experiment="search-causes", method=name, settings=settings)


def paper_runs() -> Iterator[Run]:
    for task, head, seed, method in product(YU_TASKS, ("prompt", "cls"), SEEDS, RETRIEVAL_METHODS):
        yield from _grid("table1", task, method, seed, 16, head)
    for task, seed, method in product(("sst2", "mr", "trec", "qqp"), SEEDS, RETRIEVAL_METHODS):
        yield from _grid("table3", task, method, seed, 8, "prompt")
    for task, seed, method in product(("mr", "trec", "res", "lap"), SEEDS, RETRIEVAL_METHODS):
        yield from _grid("table4", task, method, seed, None, "prompt")

    schedule = {"head": "prompt", "objective": "none", "max_steps": 1000, "learning_rate": 1e-5}
    schedule |= {
        "per_device_train_batch_size": 32,
        "weight_decay": 1e-4,
        "freeze_embeddings": False,
        "freeze_layers": 0,
    }
    for task, seed, (method, flags) in product(WU_TASKS, SEEDS, (FUSION_METHODS | _SEARCH_SUBSETS).items()):
        if task in WU_ABLATION_TASKS or method in ("Plain", "Search", "Concat"):
            yield Run("refusion", task, method, LARGE, seed, 16, schedule | flags)
    for task, method in product((*WU_TASKS[:8], "rte"), ("Plain", "Search")):
        yield Run("refusion-full", task, method, LARGE, SEEDS[0], None, schedule | FUSION_METHODS[method])


def _grid(experiment: str, task: str, method: str, seed: int, shots: int | None, head: str) -> Iterator[Run]:
    """Appendix C.1 of Yu et al.: up to 800 steps, validated every epoch, keeping the best checkpoint."""
    flags = RETRIEVAL_METHODS[method]
    axes: dict[str, tuple[Any, ...]] = {"learning_rate": (1e-5, 2e-5, 5e-5), "per_device_train_batch_size": (4, 8, 16)}
    if flags["objective"] != "none":
        axes["num_neighbors"] = (5, 10, 15)
    if method.startswith("R-L"):
        axes |= {"term_interval": (5, 10, 15), "term_weight": (0.5, 1.0, 2.0)}
    fixed = {
        "head": head,
        "max_steps": 800,
        "early_stopping_patience": 10,
        "freeze_embeddings": False,
        "freeze_layers": 0,
        **flags,
    }
    for values in product(*axes.values()):
        yield Run(experiment, task, method, LARGE, seed, shots, fixed | dict(zip(axes, values, strict=True)))


BUDGETS = {
    "cpu": cpu_runs,
    "large": large_runs,
    "causes": cause_runs,
    "search-causes": search_cause_runs,
    "paper": paper_runs,
}
