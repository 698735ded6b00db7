"""The diagnostics show an idle retriever, and change nothing."""

from statistics import median

import pytest

from tests.support import assert_same_state, logged, new_model, new_trainer, tagged_rows, toy_rows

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


@pytest.mark.parametrize("flags", [{"objective": "none"}, {"objective": "none", "head": "cls"}, {"readout": "kernel"}])
def test_a_model_that_retrieves_nothing_has_no_figures_of_neighbors(encoder, tmp_path, flags):
    metrics = evaluated(new_model(encoder, **flags), tmp_path)
    assert "eval_accuracy" in metrics and not OF_NEIGHBORS & set(metrics)


def test_tags_and_a_user_s_metrics_get_them_too(encoder, tmp_path):
    model = new_model(encoder, multi_label=True)
    trainer = new_trainer(model, tmp_path, tagged_rows(), tagged_rows(seed=1), diagnostics=True)
    assert set(trainer.evaluate()) >= OF_NEIGHBORS
    trainer = type(trainer)(model, trainer.args, compute_metrics=lambda found: {"tags": found.predictions.shape[1]})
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
