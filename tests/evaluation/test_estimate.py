"""What a model says of its own accuracy, and the threshold that it finds from one file."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

from hf_retrieval_cls import UsageError, evaluate_model, fit, load, reestimate
from hf_retrieval_cls.evaluation.held_out import HeldOutLabels, was_shaped_by
from hf_retrieval_cls.evaluation.outcomes import LabelOutcomes
from hf_retrieval_cls.inference.readouts import Logits
from hf_retrieval_cls.training import run as folds
from scripts.trust.thresholds import false_promises
from tests.support import toy_rows, write_lines

ROWS = toy_rows(10)
PLAIN = {"head": "prototype", "quality": "instant", "use_label_names": False}


def find_threshold(scores, correct, target):
    return LabelOutcomes(correct, np.ones_like(correct), scores).threshold_for(target)


def held_out(logits, gold, none=None):
    size, classes = np.shape(logits)
    found = Logits(np.zeros((size, 1)), np.array(logits)[:, None], np.zeros(size))
    memory = SimpleNamespace(is_none=np.arange(classes) == none)
    return HeldOutLabels.of(memory, found, np.array(gold), np.arange(size))


def fit_temperature(held):
    return held.calibration().temperature


@pytest.mark.parametrize("classes", [5, 1000])
def test_the_temperature_that_made_the_labels_is_recovered(classes):
    generator = np.random.default_rng(0)
    logits = 6 * generator.normal(size=(2000, classes))
    held = held_out(logits, (logits / 2.5 + generator.gumbel(size=logits.shape)).argmax(1))
    assert fit_temperature(held) == pytest.approx(2.5, rel=0.06)
    assert held.logits.shape[2] < 200  # however many classes there are


@pytest.mark.parametrize("margin", [3.0, 20.0, 40.0])
def test_a_few_rows_that_are_all_right_do_not_give_certainty(margin):
    temperature = fit_temperature(held_out([[margin, 0.0]] * 6, [0] * 6))
    # With z = margin / T, the cost is least where 6 z (sigmoid(z) - 7/8) = log T.
    z = margin / temperature
    assert 6 * z * (1 / (1 + np.exp(-z)) - 7 / 8) == pytest.approx(np.log(temperature), abs=0.01)


@pytest.mark.parametrize("classes", [5, 1000])
def test_the_offset_of_none_of_these_is_recovered_from_the_traffic_alone(classes):
    generator = np.random.default_rng(0)
    logits = 4 * generator.normal(size=(2000, classes))
    true = logits / 2 + np.log(classes) * (np.arange(classes) == 3)
    held = held_out(logits, (true + generator.gumbel(size=logits.shape)).argmax(1), none=3)
    calibration = held.calibration(is_traffic=True)
    assert (calibration.temperature, calibration.none_offset) == pytest.approx((2, np.log(classes)), rel=0.08)
    assert held.calibration().none_offset == 0


def test_a_threshold_needs_evidence():
    # With n of n right, the lower bound at an error of e is e ** (1 / n). It passes 0.95 at n = 45 for e = 0.1, and at
    # n = 50 for the 0.08 that the first start has.
    scores = np.concatenate([np.linspace(1, 0.999, 50), np.linspace(0.5, 0.4, 50)])
    assert find_threshold(scores[:45], np.ones(45, bool), 0.95)["coverage"] == 1.0
    assert "takes 45 unseen rows" in find_threshold(scores[:44], np.ones(44, bool), 0.95)["reason"]
    found = find_threshold(scores, np.arange(100) < 50, 0.95)
    assert (found["coverage"], found["precision"]) == (0.5, 1.0) and scores[50] < found["threshold"] < scores[49]
    assert "highest precision" in find_threshold(scores, np.arange(100) < 49, 0.95)["reason"]
    assert find_threshold(np.full(100, 0.9), np.arange(100) < 60, 0.95)["threshold"] is None


def test_scores_that_are_too_modest_still_get_a_threshold():
    is_right = np.arange(1000) % 20 != 3
    assert find_threshold(np.linspace(0.6, 0.3, 1000), is_right, 0.9)["coverage"] == 1.0


@pytest.mark.parametrize("seed", range(10))
def test_the_precision_that_a_refusal_names_can_be_had(seed):
    generator = np.random.default_rng(seed)
    scores = generator.uniform(0.3, 0.9, generator.integers(8, 300))
    is_right = generator.random(len(scores)) < scores
    named = re.search(r"threshold for is ([\d.]+)%", find_threshold(scores, is_right, 0.99)["reason"])[1]
    assert find_threshold(scores, is_right, float(f"{named}e-2"))["threshold"] is not None


def test_a_refusal_says_how_many_more_rows_it_takes():
    def on(rows):
        return find_threshold(np.full(rows, 0.95), np.arange(rows) % 20 != 19, 0.9)

    more = on(40)["more_rows"]
    assert f"is {more} more checks" in on(40)["reason"] and more < 120 and on(40 + more)["threshold"] is not None
    assert "a better model" in find_threshold(np.full(100, 0.9), np.arange(100) % 2 == 0, 0.9)["reason"]


@pytest.mark.parametrize(("rows", "lowest", "highest"), [(500, 0.94, 0.94), (100, 0.949, 0.949), (500, 0.7, 1.0)])
def test_at_most_a_tenth_of_thresholds_promise_too_much(rows, lowest, highest):
    assert false_promises(rows, lowest, highest, trials=300)["false"] <= 0.1


def test_the_estimate_is_what_removing_each_row_gives(encoder, tmp_path, caplog):
    rows = [*ROWS, *ROWS[:3]]  # copies leave together, and count once
    model, right = fit(rows, encoder=encoder, output_dir=tmp_path, **PLAIN), 0
    for row in ROWS:
        model.remove_examples([example["id"] for example in model.examples() if example["text"] == row["text"]])
        right += model.predict(row["text"])[0].label == row["label"]
        model.undo()
    estimate = load(tmp_path).estimate
    assert 0 < right < 30 and (estimate["accuracy"], estimate["rows"]) == (right / 30, 30)
    assert estimate["accuracy_interval"] == pytest.approx(list(binomtest(right, 30).proportion_ci()))
    assert all(f"{right / 30:.1%}" in text for text in (caplog.text, (tmp_path / "README.md").read_text()))


def test_no_fold_is_tested_on_a_text_that_it_trained_on(encoder, monkeypatch):
    tested, measure = [], folds.measure

    def checked(readout, memory, unseen, method):
        assert not was_shaped_by(memory, unseen.encoded.fingerprints).any() and len(memory.used["training"]) == 20
        tested.extend(unseen.rows)
        return measure(readout, memory, unseen, method)

    monkeypatch.setattr(folds, "measure", checked)
    model = fit([*ROWS, *ROWS[:3]], encoder=encoder, max_steps=1, folds=3, freeze_layers=0)
    assert sorted(tested) == list(range(3, 33)) and len(model._parts.store.memory.used["training"]) == 30
    assert model.estimate["rows"] == 30 and "3-fold" in model.estimate["method"]
    assert reestimate(model) == model.estimate
    with pytest.raises(UsageError, match="0 examples that training did not use"):
        reestimate(model, target_precision=0.5)


def test_a_run_without_calibration_has_an_estimate_only_where_that_holds_no_row_out(encoder, caplog):
    assert fit(ROWS, encoder=encoder, max_steps=1, calibrate=False).estimate is None
    assert "There is no estimate of the accuracy, since calibrate=False" in caplog.text
    assert fit(ROWS, encoder=encoder, calibrate=False, **PLAIN).estimate["method"] == "leave-one-out"

    others = [row for row in toy_rows(6, seed=9) if row not in ROWS]
    model = fit(ROWS, encoder=encoder, max_steps=8, learning_rate=3e-3, calibrate=False, eval_file=others)
    assert model._parts.store.memory.calibration.rows == 0
    assert model.estimate["accuracy"] == evaluate_model(model, others)["accuracy"]


def test_a_threshold_and_a_report_from_one_file_and_again_after_edits(command, encoder, tmp_path):
    data, folder, report = write_lines(tmp_path / "rows.jsonl", toy_rows(20)), tmp_path / "m", tmp_path / "report.html"
    flags = ["--encoder", encoder, "--head", "prototype", "--quality", "instant", "--report", report]
    assert "Threshold" in command("train", data, "--output-dir", folder, "--target-precision", 0.5, *flags).err
    assert "by leave-one-out" in report.read_text() and not load(folder).threshold_is_stale
    assert "--target-precision 0.5" in command("memory", "relabel", folder, 0, "--label", "sport").err
    assert load(folder).threshold_is_stale and load(folder).estimate["stale"]
    assert "Threshold" in command("memory", "threshold", folder, "--target-precision", 0.5).out
    assert not load(folder).threshold_is_stale and not load(folder).estimate["stale"]
