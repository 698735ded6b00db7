"""A table goes out with predictions and comes back with corrections."""

import csv
import datetime
import random

import openpyxl
import pytest

from hf_retrieval_cls import load
from tests.support import LABELS, instant, tagged_rows, toy_rows

OWN = [
    ["id", "text", "opened", "amount", "note", "note", "urgent"],
    ["007", "=piano song", datetime.datetime(2026, 3, 4, 5, 6), 1.5, "+49 30 1", "@you", True],
    [12345678901234, " soup\ntea ", None, -3, "1e5", "=1+1", False],
    ["T-3", None, datetime.time(8, 30), 0.256, "TRUE", "'quoted", None],
    ["T-4", "-no rain", datetime.datetime(2026, 1, 1), 1e-9, "#N/A", "日本語", None],
]


def write_csv(path, *rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def test_a_workbook_goes_round_with_every_value_unchanged(exported, command, tmp_path):
    book, inbox, sheet = openpyxl.Workbook(), tmp_path / "inbox.xlsx", tmp_path / "sheet.xlsx"
    for row in OWN:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if isinstance(cell.value, str)):
        cell.data_type = "s"
    book.active["D4"].number_format = "0.0%"
    book.save(inbox)
    command("predict", exported, inbox, "--keep-columns", "--output", sheet)

    book = openpyxl.load_workbook(sheet)
    assert [list(row[:7]) for row in book.active.values] == OWN and book.active["D4"].number_format == "0.0%"
    assert {cell.data_type for row in book.active for cell in row}.isdisjoint("fe")
    header, _, second, blank, _ = (row[7:] for row in book.active.values)
    assert (header[0], second[0], header[-1], second[-1]) == ("predicted_label", "food", "correction", None)
    assert second[3].startswith("food: ") and blank[2] == "The text is blank"

    book.active["N2"], book.active["N5"] = "music", "Weather"
    book.save(sheet)
    assert "2 added, 0 relabelled, 0 already so, 2 blank" in command("memory", "apply", exported, sheet).out
    added = [tuple(example.values()) for example in load(exported).examples()[12:]]
    assert added == [("007", "=piano song", "music"), ("T-4", "-no rain", "weather")]


def test_a_csv_goes_round_without_a_formula_or_a_changed_text(exported, command, tmp_path):
    inbox, sheet = write_csv(tmp_path / "in.csv", ["text", "sum"], ["=piano", "-3.50"]), tmp_path / "sheet.csv"
    command("predict", exported, inbox, "--keep-columns", "--output", sheet)
    header, row = csv.reader(sheet.read_text("utf-8-sig").splitlines())
    assert row[:2] == ["'=piano", "-3.50"]
    command("memory", "apply", exported, write_csv(sheet, header, [*row[:-1], "music"]))
    assert load(exported).examples()[-1]["text"] == "=piano"


@pytest.mark.parametrize("seed", range(5))
def test_a_sheet_is_one_edit_that_is_made_once_and_undone_whole(encoder, command, tmp_path, seed):
    folder = tmp_path / "model"
    instant(encoder, [row | {"id": number} for number, row in enumerate(toy_rows())], output_dir=folder)
    generator, before = random.Random(seed), load(folder).examples()
    rows = [[one["id"], generator.choice([one["text"], ""])] for one in generator.sample(before, 5)]
    rows += [[generator.choice(["", 0, f"T{n}"]), f"piano {n}"] for n in range(5)]
    rows = [[*row, generator.choice([*LABELS, "music", ""])] for row in rows]
    sheet = write_csv(tmp_path / "sheet.csv", ["id", "text", "correction"], *rows)
    for _ in range(2):
        command("memory", "apply", folder, sheet)
    labels = {one["text"]: one["label"] for one in before}
    labels |= {text or before[name]["text"]: label for name, text, label in rows if label}
    assert {one["text"]: one["label"] for one in load(folder).examples()} == labels
    assert len(load(folder).history()) == 1
    command("memory", "undo", folder)
    assert load(folder).examples() == before


def test_a_dry_run_names_new_classes_and_turned_answers_and_saves_nothing(exported, command, tmp_path):
    first = toy_rows()[0]["text"]
    rows = [[f"{first}{' a' * n}", "sprot"] for n in (1, 2, 3)] + [[f"a {first}", "sprot"]]
    sheet = write_csv(tmp_path / "sheet.csv", ["text", "label"], *rows)
    output = command("memory", "apply", exported, sheet, "--dry-run").out
    assert "New class: 'sprot'. Did you mean 'sport'?" in output and f"-> 'sprot'  {first}" in output
    assert not load(exported).history()


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["text", "correction"], ["tea", "food"], ["tea", "sport"]], "line 3 gives the label 'sport'"),
        ([["id", "text", "correction"], [99, "", "food"]], "line 2 has a label, but no text"),
        ([["text", "label", "score"], ["tea", "food", 0.9]], "--label-column"),
    ],
)
def test_an_ambiguous_sheet_changes_nothing(exported, command, tmp_path, rows, words):
    assert words in command("memory", "apply", exported, write_csv(tmp_path / "sheet.csv", *rows), status=2).err
    assert not load(exported).history()


def test_adding_a_reviewed_sheet_names_apply(exported, command, tmp_path):
    sheet = write_csv(tmp_path / "s.csv", ["text", "label", "score", "correct label"], ["piano", "food", 0.4, "music"])
    assert "`memory apply`" in command("memory", "add", exported, sheet).err
    command("memory", "apply", exported, sheet)
    assert load(exported).predict("piano")[0].label == "music"


def test_tags_come_back_from_one_cell(encoder, command, tmp_path):
    instant(encoder, tagged_rows()).save_pretrained(folder := tmp_path / "model")
    sheet = write_csv(
        tmp_path / "s.csv", ["text", "correction"], ["piano", "food|sport"], ["drum", "(none)"], ["a", ""]
    )
    command("memory", "apply", folder, sheet)
    assert [one["labels"] for one in load(folder).examples()[40:]] == [["food", "sport"], []]
