"""`predict` answers each row of `open_rows`, so these have to be the rows of the source."""

import csv
import json

import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from hf_retrieval_cls.data.sources import open_rows
from hf_retrieval_cls.data.table import ReadOptions


def texts(source):
    return [row.text for row in open_rows(source, ReadOptions(), labelled=False, split="test")[2]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Body,Via,Sort\nHello,mail,x\nWhy?,text,query\n", ["Hello", "Why?"]),
        (",Description,Via\n0,Hello,mail\n1,comment,topic\n", ["Hello", "comment"]),
        ("Message,Via\nHello,mail\nid,label\n", ["Hello", "id"]),
        ("text;by\nid,text,label;me\n", ["id,text,label"]),
        ("text\nFine\nTitle, comment, topic\n", ["Fine", "Title, comment, topic"]),
        ("Title,July\nRef,Text,Team\n1,Hello,x\n2,Bye,y\n", ["Hello", "Bye"]),
        ('text\n\na\n""\n \nb\n\n\n', ["", "a", "", "", "b"]),
        ("id,text\n1,a\n,\n\n \n3,b\n,\n", ["a", "", "b", ""]),
        ("id,text\r\r\n1,a\r\r\n2,b\r\r\n", ["a", "b"]),
    ],
)
def test_the_rows_of_a_csv(tmp_path, content, expected):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert texts(tmp_path / "a.csv") == expected


def test_a_value_that_recurs_is_no_column_name(tmp_path):
    (tmp_path / "a.csv").write_text("Remark,Sort\nFine,praise\nWhy?,question\nHow?,question\n")
    with pytest.raises(ValueError, match=r"no text column. Its columns are 'Remark', 'Sort'"):
        texts(tmp_path / "a.csv")


def test_missing_records_are_blank_rows(tmp_path):
    (tmp_path / "a.jsonl").write_text('"a"\nnull\n{}\n\n{"text": "b"}\n')
    assert texts(tmp_path / "a.jsonl") == texts(pandas.Series(["a", None, "", "b"])) == ["a", "", "", "b"]


def write(path, header, rows):
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows([header, *rows])
    elif path.suffix == ".xlsx":
        book = Workbook()
        for row in [header, *rows]:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows))
    elif path.suffix == ".parquet":
        pandas.DataFrame(rows, columns=header).to_parquet(path)
    else:
        pandas.DataFrame(rows, columns=header).to_json(path, orient=path.stem)


CELLS = st.sampled_from(
    ["", "", " ", "text", "label", "id", "question", "null", "a, b", "text;label", 'a "b', '"', "c\nd", "e\tf|g", "é"]
)
HEADERS = st.sampled_from([["text"], ["Message"], ["Id", "Text"], ["Body", "Via", "Sort"], ["Via", "Sentence", "Tag"]])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.jsonl", "a.parquet", "split.json", "columns.json"])
@settings(max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(header=HEADERS, cells=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=6))
def test_any_table_gives_as_many_rows_out_as_in(tmp_path, name, header, cells):
    rows = [row[: len(header)] for row in cells]
    write(tmp_path / name, header, rows)
    while name == "a.xlsx" and rows and not any(rows[-1]):
        rows.pop()  # a sheet ends at its last filled cell
    column = next(index for index, title in enumerate(header) if title not in ("Id", "Via"))
    assert texts(tmp_path / name) == [row[column].strip() for row in rows]
