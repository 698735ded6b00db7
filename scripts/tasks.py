"""The benchmark tasks: templates, label words, metrics, and where their rows come from."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hf_retrieval_cls import read_examples
from hf_retrieval_cls.training.plan import k_shot

Rows = list[dict[str, Any]]
SEEDS = (13, 21, 42, 87, 100)


@dataclass(frozen=True)
class Task:
    hub: str  # owner/name:subset
    template: str | None = None
    words: dict[str, str] = field(default_factory=dict)
    metric: str = "accuracy"  # of Wu et al.; Yu et al. report accuracy throughout
    positive: str | None = None  # the class whose F1 counts
    hub_test: str = "test"
    hub_reading: dict[str, str] = field(default_factory=dict)
    hub_labels: dict[str, str] = field(default_factory=dict)
    folder: str | None = None
    test_files: tuple[str, ...] = ("test",)
    max_length: int = 128


_REVIEW = "{text} It was{mask}."
_INFERENCE = "{text}?{mask}, {text_pair}"
_PARAPHRASE = "{text}{mask}, {text_pair}"
_POLAR = {"negative": "terrible", "positive": "great"}
_FIVE = {
    "very negative": "terrible",
    "negative": "bad",
    "neutral": "okay",
    "positive": "good",
    "very positive": "great",
}
_THREE_WAY = {"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}
_TWO_WAY = {"entailment": "Yes", "not_entailment": "No"}
_ASPECT = {name: name for name in ("negative", "neutral", "positive")}
_TREC = {name: name.capitalize() for name in ("description", "entity", "human", "location", "number")}
_TREC_CODES = dict(zip(("DESC", "ENTY", "HUM", "LOC", "NUM", "ABBR"), (*_TREC, "abbreviation"), strict=True))
_NAMED = {"label_column": "label_text"}
_GLUE = "nyu-mll/glue:"


def _aspect_task(name: str) -> Task:
    return Task(
        name, "{text}, the {aspect} was{mask}.", _ASPECT, hub_labels={"-1": "negative", "0": "neutral", "1": "positive"}
    )


TASKS = {
    "sst2": Task("SetFit/sst2", _REVIEW, _POLAR, hub_test="validation", hub_reading=_NAMED),
    "sst5": Task("SetFit/sst5", _REVIEW, _FIVE, hub_reading=_NAMED),
    "mr": Task(
        "cornell-movie-review-data/rotten_tomatoes", _REVIEW, _POLAR, hub_labels={"neg": "negative", "pos": "positive"}
    ),
    "cr": Task("SetFit/SentEval-CR", _REVIEW, _POLAR, hub_reading=_NAMED),
    "mpqa": Task("jxm/mpqa", _REVIEW, _POLAR, hub_labels={"0": "negative", "1": "positive"}),
    "subj": Task(
        "SetFit/subj", "{text} This is{mask}.", {n: n for n in ("subjective", "objective")}, hub_reading=_NAMED
    ),
    "trec": Task(
        "SetFit/TREC-QC",
        "{mask}: {text}",
        {**_TREC, "abbreviation": "Expression"},
        hub_reading={"label_column": "label_coarse_original"},
        hub_labels=_TREC_CODES,
    ),
    "cola": Task(
        _GLUE + "cola",
        "{text} This is{mask}.",
        {"unacceptable": "incorrect", "acceptable": "correct"},
        "matthews_correlation",
        hub_test="validation",
    ),
    "mnli": Task(_GLUE + "mnli", _INFERENCE, _THREE_WAY, hub_test="validation_matched", max_length=256),
    "mnli-mm": Task(
        _GLUE + "mnli",
        _INFERENCE,
        _THREE_WAY,
        hub_test="validation_mismatched",
        folder="mnli",
        test_files=("test_mismatched",),
        max_length=256,
    ),
    "snli": Task("stanfordnlp/snli", _INFERENCE, _THREE_WAY, hub_test="validation", max_length=256),
    "qnli": Task(_GLUE + "qnli", _INFERENCE, _TWO_WAY, hub_test="validation"),
    "rte": Task(_GLUE + "rte", _INFERENCE, _TWO_WAY, hub_test="validation", max_length=256),
    "mrpc": Task(
        _GLUE + "mrpc", _PARAPHRASE, {"not_equivalent": "No", "equivalent": "Yes"}, "f1", "equivalent", "validation"
    ),
    "qqp": Task(
        _GLUE + "qqp",
        _PARAPHRASE,
        {"not_duplicate": "No", "duplicate": "Yes"},
        "f1",
        "duplicate",
        "validation",
        test_files=("test", "test_substitute"),
    ),
    "res": _aspect_task("yqzheng/semeval2014_restaurants"),
    "lap": _aspect_task("yqzheng/semeval2014_laptops"),
    "ag_news": Task("fancyzhx/ag_news", hub_labels={"Sci/Tech": "science and technology"}),
    "banking77": Task("mteb/banking77", hub_reading=_NAMED),
    "clinc150": Task("clinc/clinc_oos:plus"),
    "amazon_counterfactual": Task("SetFit/amazon_counterfactual_en", hub_reading=_NAMED),
    "tweet_offensive": Task("cardiffnlp/tweet_eval:offensive"),
}


@dataclass(frozen=True)
class Splits:
    train: Rows
    validation: Rows
    test: Rows
    pool: Rows


def load_splits(name: str, data_dir: Path | None, shots: int | None, seed: int, test_rows: int | None = None) -> Splits:
    """LM-BFF's official split where `data_dir` has it, else a seeded one. `shots=None` is the full data."""
    task = TASKS[name]
    folder = data_dir / (task.folder or name) if data_dir else None
    if folder:
        test_file = next((path for stem in task.test_files if (path := folder / f"{stem}.jsonl").exists()), None)
        if test_file is None:
            raise SystemExit(f"{folder} has no {task.test_files[0]}.jsonl. Correct --data-dir.")
        pool = read_rows(folder / "train.jsonl")
        test = read_rows(test_file)
    else:
        pool = _hub_rows(task, "train")
        test = _hub_rows(task, task.hub_test)
    if test_rows is not None and test_rows < len(test):
        test = random.Random(0).sample(test, test_rows)

    if shots is None:
        shuffled = random.Random(seed).sample(pool, len(pool))
        size = min(1000, len(pool) // 10)
        return Splits(shuffled[size:], shuffled[:size], test, pool)
    if folder and shots <= 16 and (official := folder / f"16-{seed}").is_dir():
        train = read_rows(official / "train.jsonl")
        validation = read_rows(official / "validation.jsonl")
        return Splits(sample(train, shots, seed), sample(validation, shots, seed), test, pool)
    return Splits(sample(pool, shots, seed), sample(pool, shots, seed, skip=shots), test, pool)


def sample(rows: Rows, shots: int, seed: int, skip: int = 0) -> Rows:
    return [rows[index] for index in k_shot([row["label"] for row in rows], shots, seed, skip)]


def read_rows(path: Path) -> Rows:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def local_rows(data_dir: Path | None, task: str, name: str) -> Rows:
    """Of a set that has no Hub route here."""
    if data_dir is None:
        raise SystemExit(f"This needs --data-dir, with {task}/{name}.jsonl.")
    return read_rows(data_dir / task / f"{name}.jsonl")


def for_prompt(name: str, rows: Rows) -> Rows:
    """LM-BFF's touches to pairs: the first text loses its last character before "?", the second its capital."""
    template = TASKS[name].template
    if template not in (_INFERENCE, _PARAPHRASE):
        return rows
    return [
        row
        | {
            "text": (row["text"][:-1] or row["text"]) if template == _INFERENCE else row["text"],
            "text_pair": row["text_pair"][:1].lower() + row["text_pair"][1:],
        }
        for row in rows
    ]


def _hub_rows(task: Task, split: str) -> Rows:
    rows = read_examples(task.hub, split=split, **task.hub_reading).to_list()
    rows = [row | {"label": task.hub_labels.get(str(row["label"]), row["label"])} for row in rows]
    # Classes that the task leaves out, such as "conflict" and "oos".
    return [row for row in rows if (row["label"] in task.words if task.words else row["label"] != "oos")]
