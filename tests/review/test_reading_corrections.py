"""Which column, which cells and which example a reviewed sheet means."""

import copy
import csv
import shutil

import pytest

from hf_retrieval_cls import audit, fit, load
from hf_retrieval_cls.review.sheets import label_cell
from tests.support import instant, tagged_rows, toy_rows

TAGS = [*tagged_rows(), {"text": "drum band", "labels": ["in|out"]}]


@pytest.fixture(scope="module")
def models(encoder):
    return {"one": instant(encoder), "tags": instant(encoder, TAGS)}


@pytest.fixture
def apply(models, tmp_path, command):
    """Applies a sheet, and gives what the command said with the model after it."""

    def run(model, *lines, flags=(), status=0):
        shutil.rmtree(tmp_path / "m", ignore_errors=True)
        copy.deepcopy(models.get(model, model) if isinstance(model, str) else model).save_pretrained(tmp_path / "m")
        with (tmp_path / "sheet.csv").open("w", newline="") as file:
            csv.writer(file).writerows(lines)
        result = command("memory", "apply", tmp_path / "m", tmp_path / "sheet.csv", *flags, status=status)
        return result.out + result.err, load(tmp_path / "m")

    return run


@pytest.mark.parametrize(
    ("header", "cells", "label"),
    [
        (["label", "Corrected by", "Correction"], ["food", "Sam", "sport"], "sport"),
        (["label", "Corrected queue", "Corrected on"], ["food", "music", "3 March"], "music"),
        (["label", "Corrected team"], ["food", "sport"], "sport"),
        (["correction", "Corrected"], ["", "music"], "music"),
        (["correction", "correction_2"], ["sport", ""], "sport"),
        (["correction", "correction_2"], ["sport", "weather"], "weather"),
        (["Correct label", "correction"], ["sport", ""], "sport"),
        (["correction", "correction"], ["sport", ""], "sport"),
    ],
)
def test_the_column_of_corrections(apply, header, cells, label):
    _, model = apply("one", ["text", *header], ["piano", *cells])
    assert model.examples()[-1] == {"id": 12, "text": "piano", "label": label}


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        (["label", "Corrected by"], ["food", "Sam"], "--label-column"),
        (["label", "Corrected by"], ["food", "sport"], "--label-column"),
        (["label", "Correct"], ["food", "yes"], "--label-column"),
        (["Correct label", "correction"], ["sport", "food"], "different corrections"),
        (["Corrected", "Corrected"], ["sport", "food"], "different corrections"),
        (["correction"], ["(None)"], "stands alone"),
    ],
)
def test_a_doubtful_sheet_gets_a_question(apply, header, cells, message):
    said, model = apply("one", ["text", *header], ["piano", *cells], status=2)
    assert message in said and model.history() == []


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("in|out", ["in|out"]),
        ("In | Out", ["in|out"]),
        ("food|in|out", ["food", "in|out"]),
        ("in|out|food|new", ["in|out", "food", "new"]),
        ('["food", "in|out"]', ["food", "in|out"]),
        ("(None)", []),
        (" (NONE) ", []),
    ],
)
def test_a_cell_of_tags(apply, cell, tags):
    _, model = apply("tags", ["text", "correction"], ["piano", cell])
    assert model.examples()[-1]["labels"] == tags


def test_tags_come_back_as_they_were_written(apply, models):
    model = copy.deepcopy(models["tags"])
    model.add_examples("my song", ["in", "out"])
    sets = [["in", "out"], ["in|out"], ["in|out", "in"], []]
    cells = [[f"piano {n}", label_cell(model._parts.store.memory, tags)] for n, tags in enumerate(sets)]
    _, model = apply(model, ["text", "correction"], *cells)
    assert [row["labels"] for row in model.examples()[-4:]] == sets


def test_only_the_user_s_own_ids_stand_for_a_text(apply, encoder, tmp_path):
    lines = ["id", "text", "correction"], [2, "", "weather"]
    trained = fit(toy_rows(10), encoder=encoder, max_steps=1)  # its rows are numbered before some are held out
    trained.add_examples("piano", "food", ids="T-1")
    trained.save_pretrained(tmp_path / "first")
    for number, numbered in enumerate(["one", trained, instant(encoder, tmp_path / "first")]):
        said, model = apply(numbered, *lines, status=2)
        assert "Only ids that you gave" in said and model.examples()[2]["label"] == "food", number
    _, model = apply(instant(encoder, [row | {"id": n} for n, row in enumerate(toy_rows())]), *lines)
    assert model.examples()[2]["label"] == "weather"


def test_confirming_a_label_that_the_model_gets_wrong_makes_it_right(apply, encoder):
    rows = [*toy_rows(), *[{"text": f"soup bread {word}", "label": "food"} for word in ("a", "my", "it", "no")]]
    model = instant(encoder, [*rows, {"text": "soup bread the", "label": "sport"}], readout="mixture", head="prototype")
    assert model.predict("soup bread the")[0].label == "food"
    said, model = apply(model, ["text", "correction"], ["soup bread the", "sport"], ["soup bread a", "food"])
    assert "1 relabelled, 1 already so" in said and model.predict("soup bread the")[0].label == "sport"
    assert "0 relabelled, 1 already so" in apply(model, ["text", "correction"], ["soup bread the", "sport"])[0]


@pytest.mark.parametrize(("kind", "threshold"), [("one", 0.5), ("always tagged", None), ("tags", 0.6)])
def test_a_dry_run_lists_the_answers_that_predict_would_change(apply, models, encoder, kind, threshold):
    model = copy.deepcopy(models[kind]) if kind in models else instant(encoder, [row for row in TAGS if row["labels"]])
    model.set_threshold(threshold)
    texts = [f"{row['text']} my" for row in model.examples()[:6]]

    def left_out(one, example):
        one.remove_examples(example["id"])
        labels = set(one.predict(example["text"])[0].labels)
        one.undo()
        return labels

    lines = ["text", "correction"], *([text, "weather"] for text in texts)
    said, _ = apply(model, *lines, flags=["--dry-run"])
    after = copy.deepcopy(model)
    after.add_examples(texts, "weather")
    turned = sum(left_out(model, example) != left_out(after, example) for example in model.examples())
    assert turned and f"{turned} would get another answer" in said


@pytest.mark.parametrize("words", [["relabel", "MODEL", 0], ["add", "MODEL", "--text", "piano"]])
def test_two_labels_are_refused_where_a_model_takes_one(exported, command, words):
    words = [exported if word == "MODEL" else word for word in words]
    result = command("memory", *words, "--label", "sport", "--label", "weather", status=2)
    assert "--label has 2 labels" in result.err and load(exported).history() == []


@pytest.mark.parametrize("tags", [False, True])
def test_copies_of_a_wrong_row_do_not_vouch_for_each_other(encoders, tags):
    wrong = {"text": "soup bread rice cake", "label": "sport"}
    rows = toy_rows(12) + ([{"text": "rain goal", "label": ["weather", "sport"]}] if tags else [])
    encoder = encoders("bert", width=128)
    one, four = (audit([*rows, *[wrong] * copies], encoder=encoder)["suspects"] for copies in (1, 4))
    (margin,) = [suspect["margin"] for suspect in one if suspect["text"] == wrong["text"]]
    flagged = [suspect for suspect in four if suspect["text"] == wrong["text"]]
    assert [suspect["margin"] for suspect in flagged] == pytest.approx([margin] * 4, abs=1e-5)
    assert wrong["text"] not in [neighbor["text"] for neighbor in flagged[0]["neighbors"]]


def test_a_filled_column_that_is_passed_over_is_named(apply):
    said, _ = apply("one", ["text", "correction", "Correct team"], ["tea", "food", ""], ["piano", "", "music"])
    assert "'Correct team' is filled in, and was not read" in said and "--label-column" in said


def test_a_note_on_a_sheet_is_given_once(apply):
    said, model = apply(
        "one",
        ["Subject", "Body", "label", "llm_label"],
        ["piano", "song", "music", "food"],
        flags=["--source", "check"],
    )
    assert said.count("joined") == 1
    assert [(row["source"], row["label"]) for row in model.examples()[-2:]] == [("check", "music"), ("machine", "food")]
