"""Run with `make test-cuda` on a machine that has a GPU."""

import pytest
import torch
from transformers import AutoModel, pipeline

from hf_retrieval_cls import build_corpus, evaluate_model, fit, load, retrain
from hf_retrieval_cls.training import recipe
from tests.serving import client_of
from tests.support import (
    FAMILIES,
    ROOT,
    TEXTS,
    assert_same_state,
    batch_of,
    instant,
    new_model,
    new_trainer,
    run_python,
    scores,
    tagged_rows,
    toy_rows,
    write_lines,
)
from tests.training.live_models import TRAINING, checks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and TEST_CUDA=1")

CASES = [
    *((family, {"head": "prompt", "fusion": "search", "bf16": True}) for family in FAMILIES),
    ("roberta", {"head": "prototype", "diagnostics": True}),
    ("roberta", {"head": "prototype", "max_steps": 0}),
    ("roberta", {"head": "cls", "objective": "em-l", "fp16": True, "reencode_neighbors": True}),
    ("roberta", {"head": "cls", "objective": "static", "fusion": "concat"}),
    ("roberta", {"head": "prompt", "objective": "em-l", "use_memory_labels": False, "similarity": "dot", "bf16": True}),
    ("bert", {"head": "prototype", "objective": "static", "static_metric": "encoder", "bf16": True}),
    ("roberta", {"head": "prompt", "ranking_form": "pairwise", "fusion": "reranker", "activation_checkpointing": True}),
    ("roberta", {"head": "prompt", "ranking_form": "hinge", "fusion": "ordered-mask", "lora": True, "bf16": True}),
]


@pytest.mark.parametrize(("family", "options"), CASES)
def test_a_model_trained_on_the_gpu_scores_the_same_on_the_cpu(encoders, tmp_path, family, options):
    options = {"max_steps": 6, "learning_rate": 3e-3, **options}
    model = fit(toy_rows(10, pairs=family == "bert"), encoder=encoders(family), output_dir=tmp_path, **options)
    assert model.device.type == "cuda"
    torch.testing.assert_close(scores(AutoModel.from_pretrained(tmp_path)), scores(model), atol=1e-3, rtol=0)
    half = AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16, device_map="cuda")
    torch.testing.assert_close(scores(half), scores(model), atol=0.15, rtol=0)

    if options.get("use_memory_labels", True):
        model.add_examples("a song", "music")
        model.merge_classes(["food", "sport"], "fun")
        assert model.explain("a song").neighbors[0].label == "music"
    found = pipeline("text-classification", model=model, tokenizer=model.tokenizer)(TEXTS, batch_size=2)
    torch.testing.assert_close(torch.tensor([row["score"] for row in found]), scores(model).amax(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("family", "rows", "options"),
    [
        ("bert", toy_rows(8), {"checks": checks(), "target_precision": 0.4}),
        ("mpnet", tagged_rows(), {}),
        ("t5", toy_rows(), {}),
        ("llama", toy_rows(), {}),
    ],
    ids=["checks", "tags", "asked-t5", "asked-llama"],
)
def test_an_instant_model_from_the_gpu_scores_the_same_on_the_cpu_and_exported(
    encoders, tmp_path, family, rows, options
):
    model = instant(encoders(family), rows, output_dir=tmp_path / "torch", **options)
    model.export(tmp_path / "onnx")
    assert model.device.type == load(tmp_path / "torch", device_map="cuda").device.type == "cuda"
    assert load(tmp_path / "torch").device.type == "cpu"
    texts = [*TEXTS, "the team was good " * 80]
    for name in ("torch", "onnx"):
        torch.testing.assert_close(scores(load(tmp_path / name), texts), scores(model, texts), atol=2e-3, rtol=0)


def test_forward_takes_a_whole_batch_from_the_cpu(model):
    batch = batch_of(model, toy_rows()) | {"example_ids": torch.arange(12), "row_weights": torch.linspace(0.5, 2, 12)}
    moved = {name: tensor.cuda() for name, tensor in batch.items()}
    torch.testing.assert_close(model.train()(**batch).loss, model(**moved).loss)


def test_a_served_model_is_edited_and_retrained(encoder, tmp_path):
    folder = tmp_path / "live"
    texts = ["piano", "soup today", "no rain"]
    instant(encoder, toy_rows(8), checks=checks(), views=["vector"], output_dir=folder)
    with client_of(folder) as client:
        assert client.post("/examples", json={"texts": ["piano"], "labels": ["music"]}).is_success
        assert retrain(folder, **TRAINING)["swapped"]
    with client_of(folder) as client:
        served = client.post("/predict", json={"texts": texts}).json()["predictions"]
    assert served[0]["label"] == "music"
    found = torch.tensor([list(row["scores"].values()) for row in served])
    torch.testing.assert_close(found, scores(load(folder), texts), atol=1e-3, rtol=0)


def test_choosing_a_recipe_indexing_and_resuming(encoders, tmp_path, monkeypatch):
    monkeypatch.setitem(recipe.ENCODERS, "best", {"sentence": encoders("bert"), "prompt": encoders("roberta")})
    build_corpus(toy_rows(20), tmp_path / "corpus", encoder=encoders("bert"))
    options = {"fusion": "search", "corpus": tmp_path / "corpus", "eval_file": toy_rows(4, seed=9), "max_steps": 4}
    model = fit(toy_rows(8, pairs=True), output_dir=tmp_path, save_steps=2, **options)
    resumed = fit(toy_rows(8, pairs=True), resume_from_checkpoint=tmp_path / "checkpoint-2", **options)
    assert_same_state(dict(model.named_parameters()), dict(resumed.named_parameters()), tolerance=1e-4)
    assert evaluate_model(model, toy_rows(4, seed=7), report=tmp_path / "report.html")["rows"] == 12


def test_the_launch_line(encoder, tmp_path, command):
    data = write_lines(tmp_path / "train.jsonl", toy_rows())
    words = [data, "--encoder", encoder, "--output-dir", tmp_path / "m", "--bf16", "--max-steps", 2]
    run_python("-m", "accelerate.commands.launch", "--num_processes", 1, ROOT / "train.py", *words)
    assert len(command("predict", tmp_path / "m", data).rows) == 12
    assert command("evaluate", tmp_path / "m", data, "--json").rows[0]["rows"] == 12


def test_the_diagnostics_are_those_of_the_cpu(encoder, tmp_path):
    def figures(use_cpu):
        model = new_model(encoder, head="prompt", use_memory_labels=False, similarity="dot")
        metrics = new_trainer(model, tmp_path, diagnostics=True, use_cpu=use_cpu).evaluate(toy_rows(20, seed=9))
        return [metrics[f"eval_{name}"] for name in ("top_neighbor_weight", "random_neighbor_accuracy")]

    assert figures(use_cpu=False) == pytest.approx(figures(use_cpu=True), abs=0.02)
