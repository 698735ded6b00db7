"""Programs that follow a release's user docs keep working."""

import copy
import dataclasses
import pickle

import pytest
import torch
from transformers import AutoModel

import hf_retrieval_cls as library
from tests.support import new_model, scores, toy_rows, write_lines

NEIGHBOR = {"id", "text", "label", "weight", "score", "similarity"}
FIGURES = {"rows", "accuracy", "macro_f1", "matthews_correlation", "ece"}
EVALUATION = FIGURES | {"data", "seen_rows", "unseen", "truncated_rows", "unfamiliar_rows", "classes", "target"}
TARGET = {"target_precision", "threshold", "precision", "precision_lower_bound", "coverage", "rows"}
AUDIT = {"rows", "classes", "conflicts", "similar_labels", "tiny_classes", "suspects"}


def test_a_program_in_python(encoder, tmp_path):
    data = library.read_examples(write_lines(tmp_path / "train.jsonl", toy_rows(10)), label_column="label")
    assert data.column_names == ["text", "label"]
    model = library.fit(data, encoder=encoder, head="prototype", max_steps=2, output_dir=tmp_path / "m", seed=1)
    assert isinstance(model, library.RobertaForRetrievalAugmentedClassification)
    assert isinstance(model.config, library.RobertaRetrievalAugmentedConfig)
    assert model.labels == ["food", "sport", "weather"] and model.threshold is None

    prediction = model.explain("soup today", batch_size=4, progress=False)
    assert isinstance(prediction, library.Prediction) and isinstance(prediction.neighbors[0], library.Neighbor)
    assert prediction.label == prediction.best_label != prediction.runner_up and not prediction.abstained
    assert prediction.scores[prediction.label] == prediction.score and -1 <= prediction.familiarity <= 1
    assert {prediction.unfamiliar, prediction.truncated} <= {True, False}
    assert sum(n.weight * n.score for n in prediction.neighbors) == pytest.approx(prediction.score, abs=1e-6)
    assert set(dataclasses.asdict(prediction.runner_up_neighbors[0])) >= NEIGHBOR | {"text_pair"}

    assert model.add_examples(["a song", "a band"], "music", ids=["a", None]) == ["a", 30]
    assert model.relabel("a", "food") is None and model.remove_examples([30]) is None
    model.rename_class("music", "arts")
    model.merge_classes(["sport", "weather"], into="outdoors")
    model.drop_class("arts")
    model.set_threshold(0.25)
    assert model.examples()[-1] == {"id": "a", "text": "a song", "label": "food"}
    model.save_pretrained(tmp_path / "m")
    model, info = AutoModel.from_pretrained(tmp_path / "m", output_loading_info=True)
    assert (model.labels, model.threshold, model.config.memory_size) == (["food", "outdoors"], 0.25, 31)
    assert not info["missing_keys"]

    output = model(**model.tokenizer(["tea"], return_tensors="pt"), labels=torch.tensor([0]), output_details=True)
    assert set(output) == {
        *("loss", "logits", "likelihood_loss", "vectors", "neighbor_rows", "neighbor_weights", "gold_log_odds")
    }
    with pytest.raises(library.UsageError) as caught:
        model.drop_class("nothing")
    assert isinstance(caught.value, ValueError)


def test_the_results_of_the_functions(model, encoder, tmp_path):
    result = library.evaluate_model(model, toy_rows(30, seed=9), target_precision=0.2, report=tmp_path / "r.html")
    assert set(result) >= EVALUATION and set(result["unseen"]) >= FIGURES and set(result["target"]) >= TARGET
    assert set(result["classes"][0]) >= {"label", "rows", "precision", "recall", "f1"}
    found = library.audit(toy_rows(), encoder=encoder, top=1)
    assert set(found) >= AUDIT
    assert set(found["suspects"][0]) >= {"line", "text", "label", "suggested", "margin", "neighbors"}
    manifest = library.build_corpus(["tea", "sun"], tmp_path / "corpus", encoder=encoder, query_layers=1)
    assert set(manifest) >= {"format_version", "encoder", "layers", "encoder_checksum", "width", "rows", "files"}
    assert library.load_metric("accuracy").compute(predictions=[0, 1], references=[0, 0]) == {"accuracy": 0.5}
    assert library.lora_config(model, r=2).r == 2


def test_the_keys_of_the_commands(command, encoder, saved, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", [row | {"id": n} for n, row in enumerate(toy_rows(30, seed=9))])
    command("memory", "threshold", saved, 0.1)
    row = command("predict", saved, data, "--explain", "--batch-size", 4).rows[0]
    assert set(row) >= {"id", "text", "label", "score", "best_label", "unfamiliar", "truncated", "runner_up"}
    assert set(row["neighbors"][0]) >= NEIGHBOR and set(row["runner_up_neighbors"][0]) >= NEIGHBOR
    (result,) = command("evaluate", saved, data, "--json", "--target-precision", 0.2).rows
    assert set(result) >= EVALUATION and set(result["saved_threshold"]) >= {"threshold", "precision", "coverage"}
    assert set(command("audit", data, "--json", "--encoder", encoder).rows[0]) >= AUDIT
    assert command("memory", "add", saved, "--text", "tea", "--label", "food").rows == [{"id": 12}]
    assert command("memory", "list", saved).rows[-1] == {"id": 12, "text": "tea", "label": "food"}
    assert command("memory", "classes", saved).rows[0] == {"label": "food", "examples": 5}


def through_a_state_dict(model, encoder):
    fresh = new_model(encoder, head=model.config.head, fusion=model.config.fusion)
    fresh.load_state_dict(model.state_dict())
    return fresh


@pytest.mark.parametrize("flags", [{}, {"head": "prompt", "fusion": "reranker"}])
@pytest.mark.parametrize(
    "duplicate",
    [through_a_state_dict, lambda model, _: pickle.loads(pickle.dumps(model)), lambda model, _: copy.deepcopy(model)],
    ids=["state_dict", "pickle", "deepcopy"],
)
def test_a_copy_scores_the_same_and_is_edited_apart(encoder, duplicate, flags):
    flags = {"head": "prototype", "fusion_k": 3 if flags else None, **flags}
    model = library.fit(toy_rows(), encoder=encoder, max_steps=2, **flags)
    model.add_examples("soup today", "music")
    model.set_threshold(0.3)
    expected, other = scores(model), duplicate(model, encoder)
    assert torch.equal(scores(other), expected)
    assert (other.examples(), other.threshold, other.config.id2label[3]) == (model.examples(), 0.3, "music")
    other.drop_class("music")
    assert torch.equal(scores(model), expected)
