"""What a model claims once its rows are few, repeated, guessed or no longer good enough, and one class's threshold."""

import re

import numpy as np
import pytest
import torch

from hf_retrieval_cls import UsageError, fit, load, reestimate
from hf_retrieval_cls.training import fit as assessment
from tests.serving import client_of
from tests.support import LABELS, TOPICS, instant, scores, tagged_rows, toy_rows, write_lines

ROWS = toy_rows(20)
OTHERS = [row["text"] for row in toy_rows(30, seed=5) if row not in ROWS]
DESCRIPTIONS = {label: " ".join(words) for label, words in TOPICS.items()}


def spoil(model):
    ids = [row["id"] for row in model.examples()]
    model.relabel(ids, np.random.default_rng(0).choice(LABELS, len(ids)).tolist())


@pytest.mark.parametrize("options", [{}, {"quality": None, "max_steps": 1}, {"eval_file": toy_rows(10) * 3}])
def test_copies_among_the_examples_count_once(encoder, options):
    rows = toy_rows(10, seed=8 if "eval_file" in options else 0) * 3
    model = instant(encoder, rows, **options)
    assert model.estimate["rows"] == 30
    if not options:
        assert reestimate(model)["rows"] == 30


def test_a_precision_that_is_out_of_reach_is_no_longer_claimed_and_is_tried_again_later(encoder, command, tmp_path):
    model = instant(encoder, ROWS, target_precision=0.7)
    threshold, accuracy = model.threshold, model.estimate["accuracy"]
    spoil(model)
    model.save_pretrained(tmp_path)
    found = reestimate(model)
    assert found["accuracy"] < accuracy and not found["stale"] and found["target"]["threshold"] is None
    assert model.threshold == threshold and model._parts.store.memory.threshold.target_precision is None

    assert "does not claim" in command("memory", "threshold", tmp_path, "--target-precision", 0.7, status=3).err
    with client_of(tmp_path) as client:
        status = client.get("/status").json()
    assert status["target_precision"] is None and status["estimate"]["accuracy"] == found["accuracy"]
    assert "No threshold gives 70.0%" in status["missed_precision"]

    model.relabel([row["id"] for row in model.examples()], [row["label"] for row in ROWS])
    assert reestimate(model)["target"]["threshold"] is not None


def test_asking_for_another_precision_that_is_out_of_reach_changes_nothing(encoder):
    model = instant(encoder, ROWS, target_precision=0.5)
    before = model._parts.store.snapshot()
    with pytest.raises(UsageError, match=r"Nothing was saved.*takes 230 "):
        reestimate(model, target_precision=0.99)
    assert model._parts.store.snapshot() is before


@pytest.mark.parametrize("rows", [ROWS, ROWS[::20]])
def test_train_says_last_that_it_missed_the_precision_and_exits_with_3(encoder, command, tmp_path, rows):
    flags = ["--encoder", encoder, "--quality", "instant", "--output-dir", tmp_path / "m", "--target-precision", 0.99]
    last = command("train", write_lines(tmp_path / "rows.jsonl", rows), *flags, status=3).err.splitlines()[-1]
    assert last.startswith("No threshold gives 99.0% precision") and "does not abstain" in last
    assert load(tmp_path / "m").threshold is None


def test_calibration_and_unfamiliar_follow_examples_that_come_later(encoder, caplog):
    model = fit(label_descriptions=DESCRIPTIONS, encoder=encoder, abstain_unfamiliar=True)
    assert "`unfamiliar` is off" in caplog.text
    model.add_examples([row["text"] for row in ROWS], [row["label"] for row in ROWS])
    reestimate(model)
    calibration = model._parts.store.memory.calibration
    assert calibration.rows == 60 and calibration.temperature != 1
    found = model.predict(OTHERS)
    is_low = [one.familiarity < calibration.familiarity_threshold for one in found]
    assert any(is_low) and [one.abstain_reason == "unfamiliar" for one in found] == is_low


def test_a_file_too_small_to_hold_rows_out_is_calibrated_on_all_of_them(encoder):
    model = fit(toy_rows(3)[:8], encoder=encoder, max_steps=1)
    memory = model._parts.store.memory
    assert memory.calibration.rows == 8 and memory.calibration.familiarity_threshold is not None
    assert "2-fold" in memory.report["calibrated_by"] and "2-fold" in model.estimate["method"]


def test_a_few_unseen_examples_do_not_replace_the_calibration_of_a_larger_file(encoder):
    model = instant(encoder, toy_rows(2, seed=8), eval_file=ROWS)
    before = scores(model)
    assert reestimate(model)["rows"] == 6 and torch.equal(scores(model), before)


def test_guesses_without_any_label_make_the_model_no_surer(encoder):
    plain, guessing = (
        fit(label_descriptions=DESCRIPTIONS, encoder=encoder, unlabelled=texts) for texts in (None, OTHERS)
    )
    texts = [row["text"] for row in ROWS]
    before, after = (scores(model, texts).amax(1).mean() for model in (plain, guessing))
    assert guessing._parts.store.memory.calibration.temperature > 1.5 and after < before + 0.05


def test_with_folds_the_threshold_is_set_on_scores_with_the_guesses(encoder, monkeypatch):
    monkeypatch.setattr(assessment, "_LEAST_LEAD_FOR_PSEUDO_LABELS", -1.0)
    options = {"encoder": encoder, "max_steps": 1, "folds": 2, "target_precision": 0.5}
    plain, guessing = (fit(ROWS, unlabelled=texts, **options) for texts in (None, OTHERS))
    assert guessing.estimate["accuracy"] == plain.estimate["accuracy"] and guessing.threshold != plain.threshold
    assert "with the unlabelled texts" in guessing._parts.store.memory.report["calibrated_by"]


def test_one_class_s_threshold_withholds_that_class_alone_and_follows_it(encoder, command, tmp_path):
    model = instant(encoder, ROWS, output_dir=tmp_path)
    before = model.predict(OTHERS)
    least = float(np.median([found.score for found in before if found.label == "food"]))
    command("memory", "threshold", tmp_path, least, "--label", "FOOD")
    command("memory", "rename-class", tmp_path, "food", "meals")
    after = load(tmp_path).predict(OTHERS)
    assert [found.abstained for found in after] == [old.label == "food" and old.score < least for old in before]
    assert {found.abstain_reason for found in after} == {None, "under the threshold"}
    assert command("memory", "classes", tmp_path).rows[0]["threshold"] == least and load(tmp_path).threshold is None
    command("memory", "undo", tmp_path), command("memory", "undo", tmp_path)
    assert not any(found.abstained for found in load(tmp_path).predict(OTHERS))


def test_one_class_s_precision_is_shown_on_the_rows_that_get_it(encoder):
    model = instant(encoder, ROWS, target_precision=0.3)
    target = reestimate(model, target_precision=0.6, label="sport")["target"]
    assert target["label"] == "sport" and 0 < target["coverage"] < 0.5 and not model.threshold_is_stale
    memory = model._parts.store.memory
    assert memory.class_thresholds.tolist() == [0, target["threshold"], 0] and memory.threshold.target_precision == 0.3
    spoil(model)
    reestimate(model)
    assert model._parts.store.memory.classes[1].threshold.target_precision is None


def test_one_tag_s_threshold(encoder):
    model = instant(encoder, tagged_rows())
    texts = [row["text"] for row in tagged_rows(20, seed=1)]
    before = model.predict(texts)
    model.set_threshold(1.0, label="food")
    assert any("food" in found.labels for found in before)
    assert [found.labels for found in model.predict(texts)] == [
        [t for t in old.labels if t != "food"] for old in before
    ]


def test_the_coverage_under_one_tag_s_threshold_is_that_of_predict(encoder):
    rows = [row for row in tagged_rows(80) if row["labels"]]
    model = instant(encoder, rows)
    model.set_threshold(1.0, label="food")
    labelled = 0
    for example in model.examples():
        model.remove_examples(example["id"])
        labelled += not model.predict(example["text"])[0].abstained
        model.undo()
    assert reestimate(model)["answers"]["coverage"] == labelled / len(rows) < 1


def test_without_checks_nothing_is_promised_anywhere(encoder, tmp_path, command):
    data = write_lines(tmp_path / "data.jsonl", ROWS)
    other = write_lines(tmp_path / "other.jsonl", toy_rows(30, seed=11))
    folder = tmp_path / "model"
    flags = ["--target-precision", 0.5, "--report", tmp_path / "report.html"]
    shown = [command("train", data, "--encoder", encoder, "--quality", "instant", "--output-dir", folder, *flags).err]
    shown += [(tmp_path / "report.html").read_text(), (folder / "README.md").read_text()]
    shown += [command("memory", "estimate", folder).out, command("evaluate", folder, other, *flags).out]
    shown += [command("memory", "threshold", folder, "--target-precision", 0.999, status=2).err]
    with client_of(folder) as client:
        shown += [(tmp_path / "report.html").read_text(), client.get("/status").text, client.get("/precisions").text]
    assert "That is no promise" in shown[0] and load(folder).threshold
    assert re.findall(r'(?i)at least|confidence|vouch|lower bound|lower_bound": ?\d', " ".join(shown)) == []


def test_a_precision_without_checks_abstains_on_unfamiliar_texts_unless_told_otherwise(encoder):
    def abstains(model):
        return model._parts.store.memory.abstains_on_unfamiliar

    model = instant(encoder, ROWS, target_precision=0.5)
    found = model.predict([row["text"] for row in toy_rows(40, seed=11)] + ["piano drum", "zz 12 ?"])
    assert {one.abstain_reason for one in found if one.unfamiliar} == {"unfamiliar"}

    told = instant(encoder, ROWS, target_precision=0.5, abstain_unfamiliar=False)
    reestimate(told, target_precision=0.6)
    later = instant(encoder, ROWS)
    assert not abstains(told) and not abstains(later)
    reestimate(later, target_precision=0.5)
    assert abstains(later)
    reestimate(later, abstain_unfamiliar=False)
    assert not abstains(later) and later.threshold
    assert not abstains(instant(encoder, toy_rows(8), checks=toy_rows(20, seed=7), target_precision=0.5))
    assert instant(encoder, ROWS, target_precision=0.999).threshold is None
