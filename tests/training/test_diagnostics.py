"""The diagnostics show an idle retriever, and change nothing."""

from statistics import median

import pytest
import torch

from hf_retrieval_cls import RetrievalTrainer, RetrievalTrainingArguments
from tests.support import assert_same_state, logged, new_model, new_trainer, scores, tagged_rows, toy_rows, trained

OTHERS = toy_rows(20, seed=9)
OF_NEIGHBORS = {"eval_kendall_tau_prime", "eval_top_neighbor_weight", "eval_random_neighbor_accuracy"}


def evaluated(model, folder, **settings):
    trainer = new_trainer(model, folder, eval_rows=OTHERS, diagnostics=True, **settings)
    trainer.train()
    return trainer.evaluate()


def test_the_top_weight_is_the_median_of_what_explanations_show(encoder, tmp_path):
    model = new_model(encoder)
    metrics = evaluated(model, tmp_path)
    explained = model.explain([row["text"] for row in OTHERS])
    tops = [max(neighbor.weight for neighbor in found.neighbors) for found in explained]
    assert metrics["eval_top_neighbor_weight"] == pytest.approx(median(tops), abs=1e-4)


def test_random_neighbors_change_nothing_where_the_neighbors_have_no_say(encoder, tmp_path):
    metrics = evaluated(new_model(encoder, label_bonus=0.0), tmp_path)
    assert metrics["eval_random_neighbor_accuracy"] == metrics["eval_accuracy"] > 0.5


def test_random_neighbors_fall_to_chance_where_the_neighbors_decide(encoder, tmp_path):
    metrics = evaluated(new_model(encoder, label_bonus=50.0, num_neighbors=1), tmp_path)
    assert metrics["eval_accuracy"] > 0.5
    assert metrics["eval_random_neighbor_accuracy"] == pytest.approx(1 / 3, abs=0.15)


@pytest.mark.parametrize("head", ["prompt", "cls"])
def test_a_random_neighbor_votes_as_that_example_would_if_it_were_retrieved(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, head=head, use_memory_labels=False, num_neighbors=1)
    row = OTHERS[0]
    options = RetrievalTrainingArguments(tmp_path, diagnostics=True)
    _, (_, random_logits) = RetrievalTrainer(model, options).predict([row] * 30).predictions
    alone = []
    for kept in model.examples():
        model.remove_examples([other["id"] for other in model.examples() if other != kept])
        alone.append(scores(model, [row["text"]])[0])
        model.undo()
    distances, drawn = torch.cdist(torch.tensor(random_logits).exp().double(), torch.stack(alone).double()).min(1)
    assert distances.max() < 1e-5 and len(drawn.unique()) > 6


def test_rows_without_a_label_do_not_count(encoder, tmp_path):
    trainer = new_trainer(new_model(encoder, head="cls"), tmp_path, diagnostics=True)
    unlabelled = [row | {"label": None} for row in toy_rows(20, seed=3)]
    found = [trainer.predict(rows, metric_key_prefix="eval").metrics for rows in (OTHERS, OTHERS + unlabelled)]
    for name in ("eval_kendall_tau_prime", "eval_top_neighbor_weight"):
        assert found[0][name] == pytest.approx(found[1][name], abs=1e-4)


@pytest.mark.parametrize("flags", [{"objective": "none"}, {"objective": "none", "head": "cls"}, {"readout": "kernel"}])
def test_a_model_that_retrieves_nothing_has_no_figures_of_neighbors(encoder, tmp_path, flags):
    metrics = evaluated(new_model(encoder, **flags), tmp_path)
    assert "eval_accuracy" in metrics and not OF_NEIGHBORS & set(metrics)


def test_tags_and_a_user_s_metrics_get_them_too(encoder, tmp_path):
    model = new_model(encoder, multi_label=True)
    trainer = new_trainer(model, tmp_path, tagged_rows(), tagged_rows(seed=1), diagnostics=True)
    assert set(trainer.evaluate()) >= OF_NEIGHBORS
    trainer = RetrievalTrainer(model, trainer.args, compute_metrics=lambda found: {"tags": found.predictions.shape[1]})
    metrics = trainer.evaluate(tagged_rows(seed=1))
    assert metrics["eval_tags"] == 3 and set(metrics) >= OF_NEIGHBORS


def test_they_leave_training_as_it_is(encoder, tmp_path):
    models = [new_model(encoder, objective="em-l") for _ in range(2)]
    for model, diagnostics in zip(models, (False, True), strict=True):
        settings = {"eval_strategy": "steps", "eval_steps": 1, "logging_steps": 4, "diagnostics": diagnostics}
        trainer = new_trainer(model, tmp_path, eval_rows=OTHERS, **settings)
        trainer.train()
    assert_same_state(*models)
    assert 0.2 < logged(trainer, "top_neighbor_weight")[4] <= 1
