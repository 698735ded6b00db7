"""One run: train, score, and describe it as a record."""

import hashlib
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from transformers import EarlyStoppingCallback, set_seed

import hf_retrieval_cls as library
from hf_retrieval_cls.inference.readouts import Block
from hf_retrieval_cls.memory.rows import Encoded
from hf_retrieval_cls.options import ModelOptions
from hf_retrieval_cls.papers.corpus import CORPUS_MANIFEST, Searcher, read_corpus_manifest
from hf_retrieval_cls.papers.mixture import mixture_of
from hf_retrieval_cls.papers.objectives import kendall_tau, torch_space
from hf_retrieval_cls.support import field_names

from ..records import Record
from ..tasks import SEEDS, TASKS, Rows, for_prompt, load_splits
from .plans import Run

# The input of the paper's Figure 3.
_CASE_ASPECT = "startup times"


class RandomSearcher(Searcher):
    """The control: rows that depend on the text, as real neighbors do, but have nothing to do with it."""

    def nearest(self, queries: np.ndarray, k: int, banned: np.ndarray) -> np.ndarray:
        size = len(self.arrays["scales"])
        return np.stack(
            [np.random.default_rng(own.view(np.uint64)).choice(size, k, replace=k > size) for own in banned]
        )


def perform(run: Run, data_dir: Path | None, cache_dir: Path, corpus: Path | None, bf16: bool = False) -> Record:
    task = TASKS[run.task]
    settings = dict(run.settings)
    splits = load_splits(run.task, data_dir, run.shots, run.seed, run.test_sample)
    control = settings.pop("control", None)
    patience = settings.pop("early_stopping_patience", None)
    flags = {name: settings.pop(name) for name in field_names(ModelOptions) if name in settings}
    train = splits.train
    validation = splits.validation
    test = splits.test
    if flags["head"] == "prompt" and "template" not in flags:  # ReFusion's runs, which use LM-BFF's prompts
        flags |= {"template": task.template, "label_words": task.words}
        train, validation, test = (for_prompt(run.task, rows) for rows in (train, validation, test))
    fusion = flags.get("fusion", "none")
    if fusion != "none":
        corpus = corpus or _pool_corpus(run, data_dir, cache_dir)
        manifest = read_corpus_manifest(corpus)
        flags |= {"query_encoder": manifest["encoder"], "query_layers": manifest["layers"]}

    started = time.perf_counter()
    started_cpu = time.process_time()
    set_seed(run.seed)
    model = library.RobertaForRetrievalAugmentedClassification.from_encoder(
        run.encoder, sorted(task.words), max_length=task.max_length, **flags
    )
    if corpus is not None:
        model.set_corpus(corpus)
    if control == "random-neighbors":
        model.corpus.use_searcher(RandomSearcher(model.corpus.searcher().arrays))
    if patience:
        settings |= {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
        settings |= {"load_best_model_at_end": True, "metric_for_best_model": "accuracy", "save_only_model": True}
    with tempfile.TemporaryDirectory() as folder:
        trainer = library.RetrievalTrainer(
            model=model,
            args=library.RetrievalTrainingArguments(
                folder, seed=run.seed, diagnostics=True, disable_tqdm=True, bf16=bf16, **settings
            ),
            train_dataset=train + validation if control == "train+validation" else train,
            eval_dataset=validation if patience or fusion == "search" else None,
            callbacks=[EarlyStoppingCallback(patience)] if patience else None,
        )
        trainer.train()
    timing = {
        "bf16": bf16,
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(time.process_time() - started_cpu, 1),
    }
    scores = {**_scores(run, trainer, model, test), "train_tau_prime": train_tau_prime(model)}
    return {**asdict(run), **scores, **timing, **_case(run, model, data_dir)}


@torch.no_grad()
def train_tau_prime(model: Any) -> float | None:
    """Eq. 11 as the paper takes it: over the training rows, each of which retrieves from the others."""
    if model.config.objective == "none":
        return None
    mixture = mixture_of(model)
    memory = model._parts.store.memory
    encoded = Encoded.of_rows(memory.rows)
    decision = mixture.decide_on_block(memory, Block(encoded, memory.copies_of(encoded.fingerprints))).decision
    odds = torch_space(memory.multi_label).gold_log_odds(decision.votes, mixture.retriever.tensors(memory).targets)
    taus = kendall_tau(decision.log_weights, odds, decision.rows >= 0)
    return (taus > 0).float().mean().item()


def _scores(run: Run, trainer: Any, model: Any, test: Rows) -> Record:
    task = TASKS[run.task]
    retrieves = model.config.objective != "none"
    # Sorted by length, to spare padding.
    output = trainer.predict(sorted(test, key=lambda row: len(row["text"]) + len(row.get("text_pair", ""))))
    predictions = output.predictions[0].argmax(-1)
    metric = task.metric if "fusion" in run.experiment else "accuracy"
    options = {"average": "binary", "pos_label": model.labels.index(task.positive)} if metric == "f1" else {}
    score = library.load_metric(metric).compute(predictions=predictions, references=output.label_ids, **options)
    shares = [
        line["retriever_gradient_share"] for line in trainer.state.log_history if "retriever_gradient_share" in line
    ]
    return {
        "test_rows": len(predictions),
        "metric": metric,
        "score": score[metric],
        "validation_score": trainer.state.best_metric,
        "tau_prime": output.metrics.get("test_kendall_tau_prime"),
        "top_weight": output.metrics.get("test_top_neighbor_weight"),
        "random_score": output.metrics.get("test_random_neighbor_accuracy"),
        "gradient_share": shares[-1] if retrieves else None,
        "steps": trainer.state.global_step,
        "losses": [
            round(line["likelihood_loss"], 4) for line in trainer.state.log_history if "likelihood_loss" in line
        ],
        **({"architecture": model.config.fusion_architecture} if model.config.fusion == "search" else {}),
    }


def _case(run: Run, model: Any, data_dir: Path | None) -> Record:
    if run.task != "lap" or model.config.objective == "none":
        return {}
    splits = load_splits(run.task, data_dir, run.shots, run.seed)  # the sample of test rows may lack it
    rows = [
        row for row in splits.test + splits.pool if row["text_pair"].lower() == _CASE_ASPECT and row not in splits.train
    ]
    row = (rows or splits.test)[0]
    prediction = model.explain(row["text"], row["text_pair"])
    neighbor = prediction.neighbors[0]
    return {
        "case": {
            **row,
            "predicted": prediction.label,
            "neighbor": {"text": neighbor.text, "text_pair": neighbor.text_pair, "label": neighbor.label},
            "weight": neighbor.weight,
        }
    }


def _pool_corpus(run: Run, data_dir: Path | None, cache_dir: Path) -> Path:
    """The task's pool without labels, less its test texts and the validation texts of every seed."""
    banned: set[str] = set()
    for seed in SEEDS:
        splits = load_splits(run.task, data_dir, run.shots, seed)
        banned |= {text.casefold() for text in _texts(splits.validation + splits.test)}
    texts = [text for text in dict.fromkeys(_texts(splits.pool)) if text.casefold() not in banned]
    folder = cache_dir / f"{run.task}-{hashlib.sha256(repr((run.encoder, texts)).encode()).hexdigest()[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / CORPUS_MANIFEST).exists():
            library.build_corpus(texts, folder, encoder=run.encoder, progress=False)
    return folder


def _texts(rows: Rows) -> list[str]:
    return [text for row in rows for text in (row["text"], row.get("text_pair")) if text]
