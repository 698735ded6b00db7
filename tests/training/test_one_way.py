"""How `fit` trains where no flag asks for it, and how a named schedule differs."""

import copy
import re

import pytest
import torch

from hf_retrieval_cls import RetrievalTrainer, evaluate_model, fit, load
from hf_retrieval_cls.encoding import shortcuts
from hf_retrieval_cls.encoding.networks import layers_of
from hf_retrieval_cls.training import fit as fitting
from hf_retrieval_cls.training import run, schedule
from tests.support import FAMILIES, assert_same_state, build_encoder, new_model, scores, toy_rows

ROWS = toy_rows(10)
OTHERS = [row for row in toy_rows(8, seed=3) if row not in ROWS]
PLAIN = {"pooling": "mean", "use_label_names": False, "disable_tqdm": True}


@pytest.fixture(autouse=True)
def two_layers_have_a_lower_half(monkeypatch):
    monkeypatch.setattr(shortcuts, "_LEAST_LAYERS", 2)


@pytest.fixture
def runs(monkeypatch):
    """The rows, the steps and the trained model of each run of the Trainer."""
    found, train = [], RetrievalTrainer.train

    def noted(trainer):
        assert trainer.model.config.objective == "r-l"
        result = train(trainer)
        found.append((len(trainer.train_dataset), result.global_step, copy.deepcopy(trainer.model)))
        return result

    monkeypatch.setattr(RetrievalTrainer, "train", noted)
    return found


@pytest.fixture
def keeping_training(monkeypatch):
    monkeypatch.setattr(run, "_figure", lambda *_: 1.0)


def sizes(runs):
    return [(rows, steps) for rows, steps, _ in runs]


def changed_layers(model, encoder):
    pairs = zip(layers_of(model.backbone), layers_of(new_model(encoder).backbone), strict=True)
    return [not all(map(torch.equal, new.parameters(), old.parameters())) for new, old in pairs]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_model_adds_up_two_folds_of_the_upper_half(encoders, family, runs, keeping_training, tmp_path):
    model = fit(ROWS, encoder=encoders(family), output_dir=tmp_path, **PLAIN)
    assert sizes(runs) == [(15, 6), (15, 6)] and changed_layers(model, encoders(family)) == [False, True]
    start, first, second = (one.state_dict() for one in (new_model(encoders(family)), runs[0][2], runs[1][2]))
    for name, weight in model.named_parameters():
        changes = first[name] + second[name] - 2 * start[name]
        torch.testing.assert_close(weight, start[name] + 0.6 * changes, atol=1e-6, rtol=0)
    assert model.estimate["rows"] == 30 and "2-fold" in model.estimate["method"]
    assert evaluate_model(model, ROWS)["seen_rows"] == 30 == len(model._parts.store.memory.used["training"])

    # The keys came from states that were kept, and must be those of a whole pass.
    again = load(tmp_path)
    fresh = again._parts.encoder.encode([row["text"] for row in ROWS], [None] * 30)
    torch.testing.assert_close(fresh.keys, model._parts.store.memory.rows.keys, atol=1e-5, rtol=0)
    torch.testing.assert_close(scores(again), scores(model))
    assert model.shortcuts is None and all(weight.requires_grad for weight in model.backbone.parameters())


def test_a_step_with_many_tokens_is_split_and_learns_as_many_rows(encoders, monkeypatch, runs, keeping_training):
    monkeypatch.setattr(schedule, "_TOKENS_OF_A_PASS", 30)
    step, passes = RetrievalTrainer.training_step, []

    def noted(trainer, model, inputs, *rest):
        passes.append(len(inputs["labels"]))
        return step(trainer, model, inputs, *rest)

    monkeypatch.setattr(RetrievalTrainer, "training_step", noted)
    fit(ROWS, encoder=encoders("bert"), **PLAIN)
    assert sizes(runs) == [(15, 6), (15, 6)] and max(passes) <= 8 and sum(passes) == 12 * 15


def test_a_shallow_encoder_trains_every_layer(encoders, monkeypatch, keeping_training):
    monkeypatch.setattr(shortcuts, "_LEAST_LAYERS", 3)
    assert changed_layers(fit(ROWS, encoder=encoders("bert"), **PLAIN), encoders("bert")) == [True, True]


def test_the_lower_half_runs_once_for_each_text(encoders, monkeypatch, keeping_training):
    layer = type(layers_of(new_model(encoders("bert")).backbone)[0])
    forward, rows = layer.forward, {0: 0, 1: 0}

    def counted(self, states, *arguments, **options):
        rows[self.attention.self.layer_idx] += len(states)
        return forward(self, states, *arguments, **options)

    monkeypatch.setattr(layer, "forward", counted)
    monkeypatch.setattr("hf_retrieval_cls.encoding.shortcuts.plan_packing", lambda *_: None)
    fit(ROWS, encoder=encoders("bert"), **PLAIN)
    # The upper half reads each text before training, after each fold and at the end, and 15 texts in each step.
    assert rows == {0: 30, 1: 4 * 30 + 12 * 15}


def test_the_bound_on_the_kept_states_changes_only_the_time(encoders, monkeypatch, keeping_training):
    encoder = encoders("mpnet")
    whole = fit(ROWS, encoder=encoder, **PLAIN)
    monkeypatch.setattr(shortcuts, "_MOST_BYTES", 2000)
    torch.testing.assert_close(scores(fit(ROWS, encoder=encoder, **PLAIN)), scores(whole), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("before", "after", "is_kept"), [(0.9, 0.8, False), (0.8, 0.8, True)])
@pytest.mark.parametrize("measuring", [{}, {"checks": OTHERS}, {"eval_file": OTHERS}, {"holdout_fraction": 0.2}])
def test_the_trained_encoder_is_kept_if_it_is_no_worse(
    encoders, monkeypatch, caplog, measuring, before, after, is_kept
):
    samples, figures = [], iter([before, after])
    monkeypatch.setattr(run, "_figure", lambda _, sample: samples.append(sample) or next(figures))
    options = {"encoder": encoders("bert"), **PLAIN, **measuring}
    model = fit(ROWS, **options)
    assert f"{after:.1%} with training and {before:.1%} without" in caplog.text
    assert sorted(samples[0].held.rows) == sorted(samples[1].held.rows)
    assert changed_layers(model, encoders("bert")) == [False, is_kept]
    if not is_kept and "holdout_fraction" not in measuring:
        untrained = fit(ROWS, quality="instant", **options)
        assert scores(model).equal(scores(untrained)) and model.estimate == untrained.estimate


@pytest.mark.parametrize("measuring", ["checks", "eval_file"])
def test_rows_of_its_own_to_measure_on_leave_one_run(encoders, runs, keeping_training, measuring):
    model = fit(ROWS, encoder=encoders("bert"), **{measuring: OTHERS}, **PLAIN)
    assert sizes(runs) == [(30, 12)] and model.estimate["rows"] == len(OTHERS)


def test_texts_that_the_encoder_reads_alike_stay_in_one_fold(encoders, keeping_training):
    rows = [row | {"text": f"{row['text']} {1234567 + copy}"} for row in ROWS for copy in range(4)]
    assert fit(rows, encoder=encoders("bert"), **PLAIN).estimate["rows"] == 30


def test_evaluation_rows_that_trained_count_for_neither_model(encoders, monkeypatch):
    sizes_compared = []
    monkeypatch.setattr(run, "_figure", lambda _, sample: sizes_compared.append(len(sample.held)) or 1.0)
    fit(ROWS, eval_file=ROWS + OTHERS, encoder=encoders("bert"), **PLAIN)
    assert sizes_compared == [len(OTHERS)] * 2


@pytest.mark.parametrize("quality", ["instant", None])
def test_an_evaluation_file_that_is_too_small_leaves_the_measuring_to_the_examples(encoders, quality):
    assert fit(ROWS, eval_file=OTHERS[:4], encoder=encoders("bert"), quality=quality, **PLAIN).estimate["rows"] == 30


def test_the_card_says_how_the_model_was_trained(encoders, keeping_training, tmp_path):
    fit(ROWS, encoder=encoders("bert"), output_dir=tmp_path, **PLAIN)
    card = (tmp_path / "README.md").read_text()
    assert "| learning rate | 0.000333333 |" in card and "joined to this model | 2 |" in card
    assert "No other data was measured" in card


def test_a_training_that_changes_nothing_gains_nothing_in_the_folds(encoders, monkeypatch, caplog):
    monkeypatch.setattr("torch.optim.AdamW.step", lambda *_: None)
    for seed in range(3):
        fit(toy_rows(6, seed), encoder=encoders("bert"), views=["vector"], **PLAIN)
    figures = re.findall(r"was ([\d.]+)% with training and ([\d.]+)% without", caplog.text)
    assert len(figures) == 3 and all(after == before for after, before in figures)


def test_a_named_schedule_trains_every_layer_on_every_row_and_two_more_runs_measure_it(encoders, runs):
    model = fit(ROWS, encoder=encoders("bert"), max_steps=10, **PLAIN)
    assert sizes(runs) == [(30, 10), (15, 5), (15, 5)] and changed_layers(model, encoders("bert")) == [True, True]
    assert_same_state(model.backbone, runs[0][2].backbone)


@pytest.mark.parametrize(
    "flag", [{"learning_rate": 0.0}, {"num_train_epochs": 1}, {"margin": 0.2}, {"freeze_layers": 1}]
)
def test_any_training_flag_trains_even_an_asked_encoder(encoders, runs, flag):
    fit(toy_rows(), encoder=encoders("t5"), seed=3, disable_tqdm=True)
    assert runs == []
    fit(toy_rows(), encoder=encoders("t5"), calibrate=False, **flag)
    assert [rows for rows, _ in sizes(runs)] == [12]


def test_too_few_rows_to_measure_on_train_once_and_get_no_estimate(encoders, runs, caplog):
    assert fit(toy_rows(2)[:4], encoder=encoders("bert"), **PLAIN).estimate is None
    assert sizes(runs) == [(4, 12)] and "too few rows could show whether that helps" in caplog.text


def test_of_many_examples_only_so_many_train_and_others_measure(encoders, monkeypatch, runs, keeping_training):
    monkeypatch.setattr(fitting, "MANY_EXAMPLES", 20)
    model = fit(ROWS, encoder=encoders("bert"), **PLAIN)
    assert sizes(runs) == [(20, 12)] and model.estimate["rows"] == 6
    assert [row["text"] for row in model.examples()] == [row["text"] for row in ROWS]


def test_a_machine_s_rows_give_way_first(encoders, monkeypatch, runs, keeping_training):
    monkeypatch.setattr(fitting, "MANY_EXAMPLES", 40)
    model = fit(ROWS, machine_labelled=OTHERS, encoder=encoders("bert"), **PLAIN)
    assert [rows for rows, _ in sizes(runs)] == [20, 20] and model.estimate["rows"] == 30
    assert len(model.examples()) == 30 + len(OTHERS)


@pytest.mark.parametrize("quality", ["instant", None])
def test_bfloat16_serves_only_while_a_model_is_made(tmp_path, monkeypatch, keeping_training, quality):
    options = {"encoder": build_encoder(tmp_path, "bert"), "quality": quality, "views": ["vector"], **PLAIN}
    exact = fit(ROWS, **options)
    monkeypatch.setattr(shortcuts, "has_bfloat16_cpu", lambda: True)
    monkeypatch.setattr(shortcuts, "_LEAST_BFLOAT16_WIDTH", 16)
    rounded = fit(ROWS, **options)
    assert 0 < (scores(rounded) - scores(exact)).abs().max() < 0.05
    assert scores(fit(ROWS, bf16=False, **options)).equal(scores(exact))
    rounded.save_pretrained(tmp_path / "saved")
    assert scores(load(tmp_path / "saved")).equal(scores(rounded))
