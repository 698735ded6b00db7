"""Exports of issue trackers and labelling tools, and labels in levels."""

import csv
import json
import zipfile

import openpyxl
import pandas
import pytest

from hf_retrieval_cls import RetrievalClassifier, UsageError, fit, read_examples
from hf_retrieval_cls.data.examples import load_examples
from hf_retrieval_cls.data.table import ReadOptions
from tests.support import instant, tagged_rows, toy_rows


def table(path, *rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.mark.parametrize("heading", ["Summary", "short_description", "Title"])
def test_a_summary_is_joined_to_the_description(tmp_path, heading):
    rows = [
        [heading, "Type", "Description", "Comment"],
        ["No sound", "Bug", "", "Me too"],
        ["Tabs", "Story", "Soon", ""],
    ]
    assert read_examples(table(tmp_path / "a.csv", *rows), label_column="Type")["text"] == ["No sound", "Tabs\nSoon"]


def test_a_summary_gives_way_to_a_title_and_serves_alone():
    assert read_examples([{"title": "a", "summary": "b", "body": "c", "label": "x"}])["text"] == ["a\nc"]
    assert read_examples([{"summary": "b", "label": "x"}])["text"] == ["b"]


def test_github_s_labels_are_tags_by_their_names():
    issues = [
        {"title": "a", "body": None, "labels": [{"id": 1, "name": "bug"}, {"id": 2, "name": "io"}]},
        {"title": "b", "body": "c", "labels": []},
    ]
    assert list(read_examples(issues)) == [{"text": "a", "labels": ["bug", "io"]}, {"text": "b\nc", "labels": []}]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([[{"taxonomy": [["A", "x"]]}], [{"taxonomy": [["B"]]}]], {"label": ["A > x", "B"]}),
        ([{"choices": ["a", "b, c"]}, "a"], {"labels": [["a", "b, c"], ["a"]]}),
    ],
)
def test_label_studio_s_cells(tmp_path, cells, expected, as_text):
    source = [{"text": str(number), "topic": cell} for number, cell in enumerate(cells)]
    if as_text:
        texts = [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]
        source = table(tmp_path / "a.csv", ["text", "topic"], *enumerate(texts))
    assert read_examples(source).to_dict() == {"text": ["0", "1"], **expected}
    assert read_examples(source, multi_label=True)["labels"][0] in (["A > x"], ["a", "b, c"])


@pytest.mark.parametrize("columns", ["Team,Queue", ["Team", "Queue"]])
def test_several_label_columns_are_a_path(tmp_path, columns):
    rows = [["text", "Team", "Queue"], ["a", "Billing", "Other"], ["b", "Shipping ", "Other"], ["c", "Billing", ""]]
    labels = read_examples(table(tmp_path / "a.csv", *rows), label_column=columns)["label"]
    assert labels == ["Billing > Other", "Shipping > Other", "Billing"]
    with pytest.raises(UsageError, match="line 5: a level above 'Refund' is blank"):
        read_examples(table(tmp_path / "a.csv", *rows, ["d", "", "Refund"]), label_column=columns)


def test_nested_folders_are_paths(tmp_path, caplog):
    for name in ("Billing/Refund/1.txt", "Billing/2.txt", "Login/3.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    assert read_examples(tmp_path)["label"] == ["Billing", "Billing > Refund", "Login"]
    assert "label_column='folder'" in caplog.text
    assert read_examples(tmp_path, label_column="folder")["label"] == ["Billing", "Billing", "Login"]


@pytest.mark.parametrize("header", [["Remark", "Channel"], ["Remark"]])
def test_no_row_that_may_be_data_is_skipped_for_a_later_header(command, exported, tmp_path, header):
    rows = [header, *(row[: len(header)] for row in (["Fine", "web"], ["question", "topic"], ["Dear", "app"]))]
    path = table(tmp_path / "a.csv", *rows)
    assert "'Remark'" in command("predict", exported, path, status=2).err
    found = command("predict", exported, path, "--text-column", "Remark").rows
    assert [row["text"] for row in found] == ["Fine", "question", "Dear"]


def test_any_row_above_a_header_of_text_and_label_is_a_title(tmp_path):
    path = table(tmp_path / "a.csv", ["Report", "Q3"], ["text", "label"], ["hello", "a"])
    assert list(read_examples(path)) == [{"text": "hello", "label": "a"}]


def test_an_emoji_that_a_workbook_escapes_in_halves(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.active.append(["Good HALVES", "a"])
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as old, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"HALVES", b"_xD83D__xDE00_"))
    assert read_examples(tmp_path / "a.xlsx")["text"] == ["Good 😀"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_exported_tags_are_read_as_tags_again(command, encoder, tmp_path, suffix):
    instant(encoder, tagged_rows(), output_dir=tmp_path / "model")
    command("memory", "export", tmp_path / "model", tmp_path / f"tags.{suffix}")
    assert read_examples(tmp_path / f"tags.{suffix}")["labels"] == [row["labels"] for row in tagged_rows()]


def test_a_label_with_a_stray_full_stop_gets_a_note(caplog):
    rows = [{"text": "a", "label": label} for label in ("Billing", "billing.", "C", "C++")]
    assert len(set(read_examples(rows)["label"])) == 4
    assert [record.message.count("'Billing' and 'billing.' are two") for record in caplog.records] == [1]


def test_the_reading_options_reach_each_other_file_that_they_fit(encoder, tmp_path):
    def cells(seed):
        return [["Note", "Team"], *([f"{row['text']} žluť", row["label"]] for row in toy_rows(4, seed))]

    main = table(tmp_path / "main.csv", *cells(0), encoding="cp1250", delimiter="~")
    options = {"text_column": "Note", "label_column": "Team", "encoding": "cp1250", "separator": "~"}
    (tmp_path / "plain.txt").write_text("soup, please\nžluť rain\n", encoding="utf-8")
    others = (
        table(tmp_path / "alike.csv", *cells(1), encoding="cp1250", delimiter="~"),
        table(tmp_path / "ours.csv", ["text", "label"], *cells(1)[1:]),
    )
    for other in others:
        model = instant(encoder, main, eval_file=other, checks=other, unlabelled=tmp_path / "plain.txt", **options)
        assert [row["text"] for row in model.examples()[12:]] == [text for text, _ in cells(1)[1:]]


@pytest.mark.parametrize(
    ("options", "alike"),
    [
        ({"header_row": 0, "text_column": "1", "label_column": "2"}, "soup,1\nrain,2\n"),
        ({"header_row": 2, "text_column": "Note", "label_column": "Team"}, "From,May\nNote,Team\nsoup,1\nrain,2\n"),
        ({"quoting": False}, 'text,label\n"soup,1\nrain",2\n'),
    ],
)
def test_the_header_row_and_quoting_reach_a_file_that_leaves_them_open(tmp_path, options, alike):
    for content in (alike, 'text,label\n"soup",1\nrain,2\n'):
        (tmp_path / "other.csv").write_text(content)
        found = load_examples(tmp_path / "other.csv", ReadOptions(**options).for_other_file(None))
        assert [(row.text.strip('"'), row.labels) for row in found.rows] == [("soup", ("1",)), ("rain", ("2",))]


def test_a_sheet_s_name_reaches_a_workbook_that_has_it(encoder, tmp_path):
    for name, sheets in (("main", ["Old", "New"]), ("alike", ["Old", "New"]), ("other", ["Only"])):
        with pandas.ExcelWriter(tmp_path / f"{name}.xlsx") as book:
            for count, sheet in enumerate(sheets, 2):
                pandas.DataFrame(toy_rows(count, len(name) + count)).to_excel(book, sheet_name=sheet, index=False)
    for name, rows in (("alike", 9), ("other", 6)):
        model = instant(encoder, tmp_path / "main.xlsx", sheet="New", checks=tmp_path / f"{name}.xlsx")
        assert len(model.examples()) == 9 + rows


def test_descriptions_come_from_a_table_too(encoder, tmp_path):
    frame = pandas.DataFrame({"label": ["food", "sport"], "description": ["soup", "ball"]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.csv", frame.set_index("label").description):
        examples = fit(label_descriptions=source, encoder=encoder)._parts.store.memory.examples
        assert [(one.text, *one.labels) for one in examples] == [("soup", "food"), ("ball", "sport")]
    estimator = RetrievalClassifier("instant", encoder=encoder, label_descriptions=frame).fit(
        ["tea", "goal"], frame.label
    )
    assert "soup" in [one.text for one in estimator.model_._parts.store.memory.examples]


def test_advice_is_in_the_caller_s_own_terms_and_no_hint_is_false(command, tmp_path):
    path = table(tmp_path / "a.csv", ["text", "Team"], ["a", "b"])
    assert "with --label-column." in command("audit", path, status=2).err
    with pytest.raises(UsageError, match="with `label_column`") as caught:
        read_examples(path)
    assert "--" not in str(caught.value).removeprefix(str(path))
    with pytest.raises(UsageError, match=r"no option 'class_weight'\. See docs"):
        fit(toy_rows(), class_weight="balanced")
    with pytest.raises(UsageError, match="Did you mean 'label_column'"):
        fit(toy_rows(), label_col="Team")
