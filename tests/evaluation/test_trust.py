import numpy as np
import pytest

from hf_retrieval_cls import evaluate_model, fit
from hf_retrieval_cls.evaluation.outcomes import calibration_error
from tests.support import toy_rows


def test_calibration_error():
    scores, correct = np.array([0.95, 0.95, 0.95, 0.55]), np.array([True, True, False, True])
    assert calibration_error(scores, correct) == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


def test_calibration_uses_only_rows_that_were_not_trained_on(encoder, caplog):
    rows = toy_rows(20)
    state = fit(rows, encoder=encoder, max_steps=2, holdout_fraction=0.2)._parts.store.memory
    assert "12 of the 60 training rows are held out" in caplog.text
    assert (state.calibration.rows, len(state.used["training"]), len(state)) == (12, 48, 60)

    assert fit(rows, encoder=encoder, max_steps=2, eval_file=rows)._parts.store.memory.calibration.rows == 0
    assert "60 rows were trained on or guided a choice, so calibration leaves them out" in caplog.text


def test_seen_rows_are_never_presented_as_held_out(model):
    new = [row for row in toy_rows(4, seed=9) if row not in toy_rows()]
    model.remove_examples([0])  # the encoder has still learned from it
    result = evaluate_model(model, toy_rows() + new, target_precision=0.1)
    assert (result["seen_rows"], result["unseen"]["rows"], result["target"]["rows"]) == (12, len(new), len(new))


def test_a_threshold_makes_predict_abstain(model):
    high, low = sorted(model.predict(["soup bread", "the"]), key=lambda prediction: -prediction.score)
    model.set_threshold((high.score + low.score) / 2)
    kept, abstained = sorted(model.predict(["soup bread", "the"]), key=lambda prediction: -prediction.score)
    assert (kept.label, abstained.label, abstained.best_label) == (high.label, None, low.label)


def test_the_report_is_one_inert_page(model, tmp_path):
    attack = "<script>alert(1)</script>"
    model.rename_class("food", attack)
    rows = [{"text": f"ball goal {attack}", "label": attack}, *toy_rows(5, seed=9)[5:]]
    evaluate_model(model, rows, target_precision=0.95, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "ball goal &lt;script&gt;" in page
    assert page.count("<svg") == 2 and " src=" not in page and "<link" not in page
    assert "No threshold gives 95.0% precision" in page
