import io
import json
import re

import pytest
from openpyxl import load_workbook

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.data.sources import open_rows
from hf_retrieval_cls.data.table import ReadOptions
from hf_retrieval_cls.data.writing import write_rows
from hf_retrieval_cls.support import json_text

CONTROLS = "a\x00\x1b[2J\x7f\x85\x9b\u2028é"


def test_every_row_is_answered_in_every_output_format(command, saved, tmp_path):
    (tmp_path / "in.csv").write_text('Body\n\nsoup\n""\ntext\n')
    result = command("predict", saved, tmp_path / "in.csv")
    assert [row["label"] is None for row in result.rows] == [True, False, True, False] and "2 blank" in result.err
    assert all(row["best_label"] == row["label"] for row in result.rows)
    for suffix in ("csv", "tsv", "xlsx", "json", "jsonl"):
        command("predict", saved, tmp_path / "in.csv", "--output", tmp_path / f"out.{suffix}")
        table, _, rows = open_rows(tmp_path / f"out.{suffix}", ReadOptions(), labelled=False, split="test")
        assert table.columns == ["text", "label", "score", "best_label", "unfamiliar", "truncated", "read"]
        assert [row.text for row in rows] == ["", "soup", "", "text"]


def test_a_sheet_keeps_long_numbers_exactly(tmp_path):
    numbers = [1712345678901234567, -(10**15) - 1, 10**15 - 1, True]
    write_rows([{"id": number} for number in numbers], ["id"], str(tmp_path / "a.xlsx"), io.StringIO())
    cells = [row[0].value for row in load_workbook(tmp_path / "a.xlsx").active]
    assert cells == ["id", "1712345678901234567", "-1000000000000001", 10**15 - 1, True]


@pytest.mark.parametrize("name", [None, "a.json", "a.jsonl"])
def test_json_holds_no_control_character(tmp_path, name):
    row, stdout = {"text": CONTROLS, "neighbors": [{"label": CONTROLS}]}, io.StringIO()
    write_rows([row], list(row), name and str(tmp_path / name), stdout)
    written = (tmp_path / name).read_text(encoding="utf-8") if name else stdout.getvalue()
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028]", written) and "é" in written
    assert json.loads(written) == ([row] if name == "a.json" else row)


def test_json_text_suits_any_terminal():
    assert json_text({"a": "\x7f\x9bé"}, ascii_only=True) == r'{"a": "\u007f\u009b\u00e9"}'


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.json"])
def test_a_failed_write_leaves_only_the_old_file(tmp_path, name):
    def rows():
        yield {"text": "a"}
        raise UsageError("bad row")

    (tmp_path / name).write_text("old")
    with pytest.raises(UsageError, match="bad row"):
        write_rows(rows(), ["text"], str(tmp_path / name), io.StringIO())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
