"""Which runs make up each experiment, under each budget."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from ..tasks import SEEDS, TASKS

LARGE = "FacebookAI/roberta-large"
DISTILLED = "distilbert/distilroberta-base"
YU_TASKS = ("sst2", "mr", "cr", "trec", "qqp", "qnli", "mnli", "snli", "res", "lap")
WU_TASKS = (
    *("sst2", "sst5", "mr", "cr", "mpqa", "subj", "trec", "cola"),
    *("mnli", "mnli-mm", "snli", "qnli", "rte", "mrpc", "qqp"),
)
WU_ABLATION_TASKS = ("mpqa", "subj", "trec", "snli", "qnli", "rte")
DEPTH_TASKS = ("sst2", "trec", "snli")
FUSION_TASKS = ("mpqa", "trec", "snli")

# As in the paper, a neighbor is only its text, and the learned score is the dot product of Eq. 4.
_AS_PRINTED = {"use_memory_labels": False, "similarity": "dot"}
# Its Vanilla is an encoder "and a feed-forward neural network", which may or may not be the masked-word head.
FEED_FORWARD = "Vanilla, feed-forward"
RETRIEVAL_METHODS: dict[str, dict[str, Any]] = {
    "Vanilla": {"objective": "none"},
    FEED_FORWARD: {"objective": "none", "head": "cls", "pooling": "mask", "label_words": None},
    "Static": {"objective": "static", "static_metric": "bm25", "use_memory_labels": False},
    "Joint": {"objective": "joint", **_AS_PRINTED},
    "EM-L": {"objective": "em-l", "likelihood_weight": 0.0, **_AS_PRINTED},
    "R-L": {"objective": "r-l", "ranking_form": "pairwise", "term_interval": 5, **_AS_PRINTED},
    "R-L, hinge": {"objective": "r-l", "ranking_form": "hinge", "term_interval": 5, **_AS_PRINTED},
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
LARGE_METHODS = ("Vanilla", FEED_FORWARD, "Joint", "EM-L", "R-L")
LARGE_FUSION_METHODS = ("Plain", "Search", "Plain, train + validation")

_REVIEW = "{text}, it was{mask}."
_PAIR = "{text},{mask}, {text_pair}."
_POLAR = {"negative": "terrible", "positive": "good"}
_THREE_WAY = {"contradiction": "negative", "neutral": "neutral", "entailment": "positive"}
# These words come from an automatic search. Table 6 gives them by the class numbers of LM-BFF's files.
_TREC = {
    "description": "Personality",
    "entity": "Advisor",
    "abbreviation": "Conclusion",
    "human": "Hum",
    "location": "Assignment",
    "number": "Minute",
}
# Table 6 of Yu et al.
YU_PROMPTS: dict[str, tuple[str | None, dict[str, str]]] = {
    **dict.fromkeys(("sst2", "mr", "cr"), (_REVIEW, _POLAR)),
    "trec": (_REVIEW, _TREC),
    **{task: (_PAIR, TASKS[task].words) for task in ("qqp", "qnli")},
    **dict.fromkeys(("mnli", "snli"), (_PAIR, _THREE_WAY)),
    **{task: (TASKS[task].template, TASKS[task].words) for task in ("res", "lap")},
}
_ALL_WEIGHTS: dict[str, Any] = {"freeze_embeddings": False, "freeze_layers": 0}
# Appendix C.1 of Yu et al.: up to 800 steps, validated every epoch, keeping the best checkpoint.
_BEST_CHECKPOINT: dict[str, Any] = {"max_steps": 800, "early_stopping_patience": 10}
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
    settings: dict[str, Any]  # keywords of `fit`, and "control"
    test_sample: int | None = None

    def key(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Run":
        return cls(**{name: record[name] for name in cls.__dataclass_fields__})


def _method(task: str, method: str, backbone: str) -> dict[str, Any]:
    """Return the flags of a method of Yu et al. under one of their backbones, "prompt" or "cls"."""
    template, words = YU_PROMPTS[task]
    prompt = {"template": template, "label_words": words} if backbone == "prompt" else {}
    return {"head": backbone, **prompt, **RETRIEVAL_METHODS[method]}


def _methods(backbone: str) -> list[str]:
    return [method for method in RETRIEVAL_METHODS if backbone == "prompt" or method != FEED_FORWARD]


def _epoch(task: str) -> int:
    """Count the steps of one epoch, at 16 shots and a batch of 8."""
    return 2 * len(TASKS[task].words)


def _yu_run(experiment: str, task: str, method: str, encoder: str, seed: int, backbone: str = "prompt") -> Run:
    """Give every method the same one point of the paper's grid, and keep the last step's model."""
    schedule = {
        "learning_rate": 5e-5,
        "per_device_train_batch_size": 8,
        "max_steps": max(80, 10 * _epoch(task)),
        "freeze_layers": {LARGE: 12, DISTILLED: 3}[encoder],
    }
    return Run(experiment, task, method, encoder, seed, 16, schedule | _method(task, method, backbone), 500)


def _wu_run(experiment: str, task: str, method: str, encoder: str, seed: int, **settings: Any) -> Run:
    schedule = {"head": "prompt", "max_steps": 10 * _epoch(task), "per_device_train_batch_size": 8, "freeze_layers": 0}
    flags = {"objective": "none", **FUSION_METHODS[method]}
    return Run(experiment, task, method, encoder, seed, 16, schedule | settings | flags, 500)


def cpu_runs() -> Iterator[Run]:
    for task, method in product(YU_TASKS, _methods("prompt")):
        yield _yu_run("breadth", task, method, DISTILLED, SEEDS[0])
    for task, method in product(DEPTH_TASKS, _methods("cls")):
        yield _yu_run("cls", task, method, DISTILLED, SEEDS[0], "cls")
    for seed, task, method in product(SEEDS[:3], FUSION_TASKS, FUSION_METHODS):
        yield _wu_run("fusion", task, method, DISTILLED, seed, learning_rate=3e-5)


def large_runs() -> Iterator[Run]:
    for seed, task, method in product(SEEDS[:3], DEPTH_TASKS, LARGE_METHODS):
        yield _yu_run("large", task, method, LARGE, seed)
    for seed, method in product(SEEDS[:3], LARGE_FUSION_METHODS):
        yield _wu_run("large-fusion", "trec", method, LARGE, seed, learning_rate=2e-5, logging_steps=_epoch("trec"))


def paper_runs() -> Iterator[Run]:
    for backbone in ("prompt", "cls"):
        for task, seed, method in product(YU_TASKS, SEEDS, _methods(backbone)):
            yield from _grid("table1", task, method, seed, 16, backbone)
    for task, seed, method in product(("sst2", "mr", "trec", "qqp"), SEEDS, RETRIEVAL_METHODS):
        yield from _grid("table3", task, method, seed, 8, "prompt")
    for task, seed, method in product(("mr", "trec", "res", "lap"), SEEDS, RETRIEVAL_METHODS):
        yield from _grid("table4", task, method, seed, None, "prompt")

    schedule = {"head": "prompt", "objective": "none", "max_steps": 1000, "learning_rate": 1e-5}
    schedule |= {"per_device_train_batch_size": 32, "weight_decay": 1e-4, **_ALL_WEIGHTS}
    for task, seed, (method, flags) in product(WU_TASKS, SEEDS, (FUSION_METHODS | _SEARCH_SUBSETS).items()):
        if task in WU_ABLATION_TASKS or method in ("Plain", "Search", "Concat"):
            yield Run("refusion", task, method, LARGE, seed, 16, schedule | flags)
    for task, method in product((*WU_TASKS[:8], "rte"), ("Plain", "Search")):
        yield Run("refusion-full", task, method, LARGE, SEEDS[0], None, schedule | FUSION_METHODS[method])


def _grid(experiment: str, task: str, method: str, seed: int, shots: int | None, backbone: str) -> Iterator[Run]:
    """Yield every setting of the grid in Appendix C.1 of Yu et al."""
    flags = _method(task, method, backbone)
    axes: dict[str, tuple[Any, ...]] = {"learning_rate": (1e-5, 2e-5, 5e-5), "per_device_train_batch_size": (4, 8, 16)}
    if flags["objective"] != "none":
        axes["num_neighbors"] = (5, 10, 15)
    if method.startswith("R-L"):
        axes |= {"term_interval": (5, 10, 15), "term_weight": (0.5, 1.0, 2.0)}
    fixed = _BEST_CHECKPOINT | _ALL_WEIGHTS | flags
    for values in product(*axes.values()):
        yield Run(experiment, task, method, LARGE, seed, shots, fixed | dict(zip(axes, values, strict=True)))


BUDGETS = {"cpu": cpu_runs, "large": large_runs, "paper": paper_runs}
