"""Two models on the same rows, and the interval of their difference."""

import json

import pytest

from hf_retrieval_cls import evaluate_model, load
from hf_retrieval_cls.evaluation.comparison import Answered, compare
from hf_retrieval_cls.memory.labels import OneLabel, Tags
from tests.support import instant, toy_rows, write_lines
from tests.training.live_models import checks


def test_two_models_are_compared_on_the_rows_that_neither_has_seen(made, encoder, tmp_path, command):
    new = instant(encoder, toy_rows(8), quality=None, output_dir=tmp_path / "new", max_steps=30, learning_rate=3e-3)
    old = load(made / "export")
    seen = {row["text"] for row in old.examples()}
    fresh = [row for row in toy_rows(15, 3) if row["text"] not in seen]
    path = write_lines(tmp_path / "rows.jsonl", [*fresh, *checks()[:5]])
    found = json.loads(command("evaluate", tmp_path / "new", path, "--against", made / "export", "--json").out)[
        "comparison"
    ]
    assert (found["rows"], found["new"], found["old"]) == (
        len(fresh),
        *(evaluate_model(one, fresh)["accuracy"] for one in (new, old)),
    )
    differing = [row["text"] for row in fresh if new.predict(row)[0].best_label != old.predict(row)[0].best_label]
    assert [row["text"] for row in found["changed"]] == differing != []
    assert "95% interval" in command("evaluate", tmp_path / "new", path, "--against", made / "export").out


def test_the_paired_interval():
    def rows(both, only_new, only_old, neither):
        answers = ["aa"] * both + ["ab"] * only_new + ["ba"] * only_old + ["bb"] * neither
        return [Answered(None, 1, "", ["a"], [new], [old]) for new, old in answers]

    # The normal approximation of McNemar's table: 0.04 +- 1.96 * sqrt(100 - 40**2 / 1000) / 1000.
    assert compare(OneLabel(), rows(700, 70, 30, 200))["difference_interval"] == pytest.approx(
        [0.0206, 0.0594], abs=0.002
    )
    low, high = compare(OneLabel(), rows(20, 0, 0, 0))["difference_interval"]
    assert high > 0.05 and low == pytest.approx(-high)
    tagged = compare(Tags(), [Answered(None, 1, "", ["a", "b"], ["a"], []), Answered(None, 2, "", [], [], ["b"])])
    assert (tagged["new"], tagged["old"]) == pytest.approx((2 / 3, 0))
