"""Labels in levels, and groups of tags that give exactly one."""

import numpy as np
import pytest

from hf_retrieval_cls import UsageError, evaluate_model, load, reestimate
from hf_retrieval_cls.evaluation.thresholds import level_figures, with_parent_fallback
from hf_retrieval_cls.memory.labels import Parents
from tests.support import LABELS, TEXTS, instant, tagged_rows, toy_rows, write_lines

TEAMS = {"food": "Indoors", "sport": "Outdoors", "weather": "Outdoors"}


def in_levels(per_class=4, seed=0):
    return [
        {"text": row["text"], "Team": TEAMS[row["label"]], "Queue": row["label"]} for row in toy_rows(per_class, seed)
    ]


@pytest.fixture
def router(encoder):
    return instant(encoder, in_levels(), label_column="Team,Queue")


def test_a_parent_s_score_is_the_sum_below_it():
    parents = Parents.of(["A > x > 1", "A > x > 2", "a > y", "A", "B > x", "C"])
    scores = parents.scores(np.array([0.35, 0.25, 0.2, 0.1, 0.06, 0.04]))
    assert dict(zip(parents.names, scores, strict=True)) == pytest.approx({"A": 0.9, "A > x": 0.6, "B": 0.06})
    assert [parents.lowest_sure(scores, least) for least in (0.0, 0.55, 0.7, 0.95)] == ["A > x", "A > x", "A", None]


def test_a_row_is_right_at_the_levels_that_its_class_shares():
    assert level_figures(["A > x", "A > y", "B > x"], np.array([1, 2]), np.array([0, 2])) == [
        {"level": 1, "classes": 2, "accuracy": 1.0},
        {"level": 2, "classes": 3, "accuracy": 0.5},
    ]


def test_the_parent_score_is_the_lowest_that_keeps_the_precision_with_one_more_mistake():
    sums = np.array([0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65])
    probabilities = np.column_stack([sums / 2, sums / 2, 1 - sums])
    gold = np.array([0, 1, 0, 1, 2, 0, 2])  # from the top, 4 of 4 + 1 are right, then 4 of 6, 5 of 7 and 5 of 8
    parents = Parents.of(["A > x", "A > y", "B"])

    def fallback(precision):
        target = {"target_precision": precision, "threshold": 0.6}
        return with_parent_fallback(target, parents, probabilities, gold, np.ones(7, bool))["parents"]

    assert fallback(0.8) == pytest.approx({"threshold": 0.8, "rows": 7, "coverage": 4 / 7, "precision": 1.0})
    assert fallback(0.7) == pytest.approx({"threshold": 0.7, "rows": 7, "coverage": 6 / 7, "precision": 5 / 6})
    assert fallback(0.99) == {"threshold": 0.99, "rows": 7, "coverage": 0.0, "precision": None}


def test_a_text_under_the_threshold_falls_back_to_its_parent(router):
    assert router.labels == ["Indoors > food", "Outdoors > sport", "Outdoors > weather"]
    texts = [row["text"] for row in toy_rows(20, 3)]
    text = next(
        text
        for text, one in zip(texts, router.predict(texts), strict=True)
        if one.parent == "Outdoors" and 0.5 < one.score < 0.9
    )
    found = router.predict(text)[0]
    outdoors = found.scores["Outdoors > sport"] + found.scores["Outdoors > weather"]
    assert found.parent_scores == pytest.approx({"Indoors": 1 - outdoors, "Outdoors": outdoors})
    assert found.parent == found.label.split(" > ")[0] == "Outdoors" and outdoors > 0.5
    router.set_threshold((found.score + outdoors) / 2)
    assert [(one.label, one.parent) for one in router.predict([text, ""])] == [(None, "Outdoors"), (None, None)]
    router.set_threshold((1 + outdoors) / 2)
    assert router.predict(text)[0].parent is None


def test_parents_follow_the_edits(router):
    router.add_examples({"text": "a drum", "Team": "Indoors", "Queue": "music"})
    router.rename_class("Outdoors > sport", "Games > sport")
    found = router.predict("a drum")[0]
    assert (found.label, found.parent, list(found.parent_scores)) == (
        "Indoors > music",
        "Indoors",
        ["Indoors", "Games", "Outdoors"],
    )


def test_the_evaluation_reports_each_level_and_agrees_with_predict(encoder, command, tmp_path):
    model = instant(
        encoder, in_levels(30), label_column="Team,Queue", target_precision=0.6, report=tmp_path / "fit.html"
    )
    assert model._parts.store.memory.threshold.parent_score == reestimate(model)["target"]["parents"]["threshold"]
    model.set_threshold(least := float(np.median([one.score for one in model.predict(in_levels(30, 5))])))
    model.save_pretrained(tmp_path / "model")
    known = {row["text"] for row in in_levels(30)}
    rows = [row for row in in_levels(30, 5) if row["text"] not in known]
    result = evaluate_model(model, rows)
    found = list(zip(model.predict(rows), (row["Team"] for row in rows), strict=True))
    upper = np.mean([one.best_label.startswith(team) for one, team in found])
    assert [level["accuracy"] for level in result["levels"]] == pytest.approx([upper, result["accuracy"]])
    routed = [one.parent == team for one, team in found if one.abstained and one.parent]
    left = sum(one.abstained for one, _ in found)
    expected = {"threshold": least, "rows": left, "coverage": len(routed) / left, "precision": np.mean(routed)}
    assert result["saved_threshold"]["parents"] == pytest.approx(expected)
    path = write_lines(tmp_path / "rows.jsonl", rows)
    assert f"accuracy at level 1   {upper:.4f}" in command("evaluate", tmp_path / "model", path).out
    assert [row["parent"] for row in command("predict", tmp_path / "model", path).rows] == [
        one.parent for one, _ in found
    ]
    assert "<h2>Levels</h2>" in (tmp_path / "fit.html").read_text()


def test_a_table_of_corrections_has_its_levels_joined_too(router, command, tmp_path):
    router.save_pretrained(tmp_path / "model")
    path = write_lines(tmp_path / "rows.jsonl", [{"text": "a drum", "Team": "Indoors", "Queue": "music"}])
    command("memory", "apply", tmp_path / "model", path)
    assert load(tmp_path / "model").examples()[-1]["label"] == "Indoors > music"


def typed_rows():
    rows = [row for row in tagged_rows(90) if len(row["labels"]) == 1]
    return [
        {"text": row["text"], "labels": [f"type/{row['labels'][0]}", *["long"] * (len(row["text"]) > 19)]}
        for row in rows
    ]


def test_a_group_of_tags_gives_exactly_one(encoder, tmp_path):
    def types(model):
        return [[tag for tag in found.labels if tag.startswith("type/")] for found in model.predict(texts)]

    texts = [*filter(None, TEXTS), *(row["text"] for row in tagged_rows(200, 1))]
    mixed_rows = [row | {"labels": [f"type/{tag}" for tag in row["labels"]]} for row in tagged_rows()]
    assert {len(own) for own in types(instant(encoder, mixed_rows))} > {1}
    model = instant(encoder, mixed_rows, exactly_one="type/", output_dir=tmp_path / "model")
    likeliest = [[max((f"type/{name}" for name in LABELS), key=found.scores.get)] for found in model.predict(texts)]
    assert types(model) == types(load(tmp_path / "model")) == likeliest
    assert {len(own) for own in types(instant(encoder, tmp_path / "model"))} == {1}
    assert model.estimate["answers"]["coverage"] == 1 and model.predict("soup")[0].parent_scores == {}
    model.set_threshold(0.7)
    assert {len(own) for own in types(model)} == {0, 1}


def test_a_group_that_cannot_work_is_refused_and_rows_against_it_are_noted(encoder, caplog):
    for rows, given, message in (
        (typed_rows(), "kind/", "fewer than two tags start with 'kind/'"),
        (typed_rows(), ["type/", "ty"], "shares tags"),
        (toy_rows(), "s", "is for tags"),
    ):
        with pytest.raises(UsageError, match=message):
            instant(encoder, rows, exactly_one=given)
    instant(encoder, [*typed_rows(), {"text": "piano", "labels": []}], exactly_one="type/")
    assert "1 rows have no tag that starts with 'type/'" in caplog.text
