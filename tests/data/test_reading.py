import csv
import datetime
import io
import json

import datasets
import numpy
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from hf_retrieval_cls import UsageError, read_examples
from hf_retrieval_cls.data.examples import load_examples
from tests.support import run_python

ROWS = [
    {"text": 'The café said "no"; twice, in fact', "label": "01"},
    {"text": "two\nlines\twith a tab", "label": "1"},
    {"text": "null", "label": "N/A"},
    {"text": "None", "label": "None"},
    {"text": "€5 | 10%", "label": "null"},
]
GRID = [["text", "label"], *([row["text"], row["label"]] for row in ROWS)]
seeded = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def delimited(grid, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(grid)
    return buffer.getvalue()


def read(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_examples(tmp_path / name, **options).to_list()


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, grid in sheets.items():
        sheet = book.create_sheet(title)
        for row in grid:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_separators_and_encodings(tmp_path, separator, encoding):
    assert read(tmp_path, delimited(GRID, delimiter=separator).encode(encoding)) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        delimited(GRID, lineterminator="\n"),
        delimited(GRID).replace("\r\n", "\r"),
        delimited(GRID).replace("two\n", "two\r\n").rstrip(),
        delimited(GRID, quoting=csv.QUOTE_ALL),
        delimited([["Ticket export, March"], [], ["", ""], *GRID[:3], [], ["", ""], *GRID[3:], []]),
        delimited([["Title", "Tickets"], ["Description", "Open ones"], *GRID]),
        delimited([[" TEXT", "Label "], *GRID[1:]]),
        delimited([["Message", "Queue"], *GRID[1:]]),
        delimited([["", *row[::-1], ""] for row in GRID]),
        delimited(GRID[:3]) + "\ufeff" + delimited(GRID[:1] + GRID[3:]),
        "sep=;\r\n" + delimited(GRID, delimiter=";"),
    ],
)
def test_layouts(tmp_path, content):
    assert read(tmp_path, content) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "".join(json.dumps(row) + "\r\n\r\n" for row in ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps({"count": 5, "tickets": ROWS}),
        json.dumps([{"Text": row["text"], "LABEL": row["label"]} for row in ROWS]).encode("utf-16"),
        pandas.DataFrame(ROWS).to_json(),
        pandas.DataFrame(ROWS).to_json(orient="split"),
        pandas.DataFrame(ROWS).to_json(orient="index"),
        pandas.DataFrame(ROWS).to_json(orient="table", index=False),
        pandas.DataFrame(ROWS, index=[9, 10, 2, 1, 0]).to_json(),
        json.dumps(pandas.DataFrame(ROWS).to_dict("list")),
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
    ],
)
@pytest.mark.parametrize("name", ["data.json", "data.jsonl"])
def test_json(tmp_path, content, name):
    assert read(tmp_path, content, name) == ROWS


def test_other_sources(tmp_path):
    dataset = datasets.Dataset.from_list(ROWS).class_encode_column("label")
    dataset.to_parquet(tmp_path / "data.parquet")
    dataset.save_to_disk(tmp_path / "folder")
    workbook(tmp_path / "data.xlsx", Notes=[["Made in March"]], Tickets=[["Export"], [], *GRID])
    splits = datasets.DatasetDict(test=dataset.select([0]), train=dataset)
    files = [tmp_path / name for name in ("data.parquet", "folder", "data.xlsx")]
    for source in (ROWS, pandas.DataFrame(ROWS), dataset, dataset.to_iterable_dataset(), splits, *files):
        assert read_examples(source).to_list() == ROWS


def test_a_hub_name_goes_to_the_datasets_library(monkeypatch):
    hub = {("owner/tickets", "en"): datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS))}
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: hub[name])
    assert read_examples("owner/tickets:en").to_list() == ROWS


def test_a_sheet_gives_stored_values_and_leading_zeros(tmp_path):
    cells = [(1, "00"), (1.0, "0.00"), (0.5, "0%"), (datetime.date(2025, 7, 4), "mmm-yy"), (True, "0"), ("#N/A", "@")]
    book = workbook(tmp_path / "data.xlsx", Sheet=[["text", "label"], *([404, value] for value, _ in cells)])
    for row, (_, number_format) in enumerate(cells, 2):
        book.active.cell(row, 2).number_format = number_format
    book.save(tmp_path / "data.xlsx")
    examples = load_examples(tmp_path / "data.xlsx")
    assert [label for (label,) in examples.labels] == ["01", "1", "0.5", "2025-07-04", "TRUE", "#N/A"]
    assert set(examples.texts) == {"404"}


def test_columns(tmp_path):
    content = "Ref,Subject,Body,Team\n007,Help,It broke,x\n"
    expected = [{"text": "Help\nIt broke", "label": "x", "id": "007"}]
    assert read(tmp_path, content, label_column="team", id_column="ref") == expected
    assert read(tmp_path, content, text_column=["body", "subject"], label_column="Team")[0]["text"] == "It broke\nHelp"
    assert read(tmp_path, "premise,hypothesis,label\na,b,x\n") == [{"text": "a", "text_pair": "b", "label": "x"}]
    assert read(tmp_path, "a,x\n", header_row=0, text_column="1", label_column="2") == [{"text": "a", "label": "x"}]


def test_labels_come_back_as_the_user_knows_them(caplog):
    def labels(values):
        return list(read_examples({"text": ["a"] * len(values), "label": values})["label"])

    assert labels([10, 2]) == [10, 2] and labels([True, False]) == [True, False]
    assert list(read_examples(pandas.DataFrame({"text": ["a", "b"], "label": [3, None]}))["label"]) == [3]
    assert labels(["Billing", "billing ", "Billing", "Ｂilling"]) == ["Billing"] * 4
    assert "'Billing', 'billing', 'Ｂilling' were read as one class" in caplog.text


def test_the_blanks_and_scalars_of_pandas_and_numpy():
    blanks = [pandas.NA, pandas.NaT, numpy.float32("nan"), numpy.datetime64("NaT", "s")]
    rows = [{"text": blank, "label": 1} for blank in blanks] + [{"text": "a", "label": blank} for blank in blanks]
    rows.append({"id": numpy.int64(7), "text": numpy.str_("b"), "label": numpy.array([2])})
    for source in (rows, pandas.DataFrame(rows, dtype=object), pandas.DataFrame(rows, dtype=object).to_dict("list")):
        assert read_examples(source).to_list() == [{"text": "b", "label": 2, "id": 7}]


def test_repeated_columns(tmp_path):
    content = "Description,Labels,Labels,Comment,Comment\nNo sound,audio,,Seen it,Me too\nNo image,,video,,Fixed\n"
    assert read(tmp_path, content) == [{"text": "No sound", "label": "audio"}, {"text": "No image", "label": "video"}]
    assert [row["text"] for row in read(tmp_path, content, text_column="comment")] == ["Seen it\nMe too", "Fixed"]
    assert [row["text"] for row in read(tmp_path, content, text_column="Comment#2")] == ["Me too", "Fixed"]
    assert read(tmp_path, "text,tag,tag\na,x,y\n", label_column="tag#1") == [{"text": "a", "label": "x"}]
    frame = pandas.DataFrame([["a", "x", None, "X"]], columns=["text", "label", "label", "label"])
    assert read_examples(frame).to_list() == [{"text": "a", "label": "x"}]
    line = '{"text": "a", "label": "x", "note": 1, "note": 2, "Note": 3}'
    assert read(tmp_path, line, "data.jsonl") == [{"text": "a", "label": "x"}]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("text,label,by\nok,x,\nWell, it broke,y\nfine,x,\n", "line 3: the cells do not line up"),
        ("text,label,by\nok,x,\nIt costs 1,200,y,\n", "line 3: the cells do not line up"),
        ("id,text,label,by\n1,ok,x,me\nno id,y,me\n", "line 3: the cells do not line up"),
        ('text,label\nok,x\n"It broke,y\nA disk of 3.5",x\n', "line 3: a quoted cell runs over"),
        ('text;label;by\n"Well, it broke;y;\nok;x;\nSize 9";x;\n', "line 2: a quoted cell runs over"),
        ('text,label\n"Dear team,\nit broke",x\n"Hi, all\nhelp",y\n', None),
        ('text, label\n"Well, it broke", x\nok, y\n', None),
    ],
)
def test_a_slip_in_quoting_is_named_by_line(tmp_path, caplog, content, warning):
    read(tmp_path, content)
    assert warning in caplog.text if warning else not caplog.text


def test_blank_cells_are_reported_by_line(tmp_path, caplog):
    assert read(tmp_path, 'text,label\n"a\nb",x\n ,y\nc,\nd\n') == [{"text": "a\nb", "label": "x"}]
    assert "blank text: line 4" in caplog.text and "blank label: lines 5, 6" in caplog.text


def test_a_tsv_whose_texts_open_with_a_quote(tmp_path):
    rows = read(tmp_path, 'text\tlabel\n"Hello\tx\nsay "hi"\ty\n', "data.tsv")
    assert [row["text"] for row in rows] == ['"Hello', 'say "hi"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\na,x\n"b,y\nc,z\n', "line 3: a quote is not closed"),
        ("a.csv", "text,label\nhello, world,x\n", "line 2 has more cells"),
        ("a.csv", "message,comment,label\na,b,x\n", "Choose with `text_column`"),
        ("a.csv", "text,text,label\na,b,x\n", "2 columns named 'text'. Choose with text_column='text#1'"),
        ("a.jsonl", '{"text": "a", "text": "b", "label": "x"}\n', r"'text' is \['a', 'b'\]"),
        ("a.csv", "hello,x\nbye,y\n", "`header_row`"),
        ("a.csv", b"%PDF-1.7", "not a text file"),
        ("a.json", '{"text": ["a", "b"], "label": ["x"]}', "not a table"),
        ("a.csv", f"text,label\n{'a' * 1_000_001},x\n", "line 2: a cell is over the limit"),
        ("a.csv", "text,label\n" + "".join(f"a,{n}\n" for n in range(5001)), "line 5002: .* limit of 5,000 classes"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"text": "b",\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "\\ud800", "label": "x"}\n', "broken character"),
        ("a.json", "[" * 100_000, "line 1"),
        ("a.xlsx", b"PK\x03\x04 cut", "not a readable xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0 old", "Save it as CSV"),
        ("a.parquet", "text", "not a readable Parquet"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_errors_name_the_place_and_the_fix(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content, name)


_PIECES = st.sampled_from(["a", "é", "字", ",", ";", "\t", "|", '"', "\n", " ", "null", "\\", "#", "😀", "\u2028"])
_TEXTS = st.lists(_PIECES, max_size=8).map(lambda pieces: "".join(pieces).strip()).filter(bool)


@seeded
@given(
    rows=st.lists(st.tuples(_TEXTS, st.sampled_from(["x", "01", "1", "a, b", "NA"])), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, rows, separator, encoding):
    (tmp_path / "data.csv").write_bytes(delimited([["text", "label"], *rows], delimiter=separator).encode(encoding))
    examples = load_examples(tmp_path / "data.csv")
    assert [(row.text, *row.labels) for row in examples.rows] == rows


@pytest.mark.parametrize("name", ["data.csv", "data.jsonl", "data.xlsx", "data.parquet"])
@seeded
@given(position=st.floats(0, 1), removed=st.integers(0, 20), noise=st.binary(max_size=6))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name, position, removed, noise):
    clean = tmp_path / f"clean-{name}"
    if not clean.exists():
        frame = pandas.DataFrame(ROWS)
        writers = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
        writers.get(clean.suffix, lambda path: frame.to_json(path, orient="records", lines=True))(clean)
    data = clean.read_bytes()
    start = int(position * len(data))
    (tmp_path / name).write_bytes(data[:start] + noise + data[start + removed :])
    try:
        assert all(load_examples(tmp_path / name).texts)
    except UsageError as error:
        assert name in str(error)


def test_a_plain_csv_imports_no_other_reader(tmp_path):
    (tmp_path / "data.csv").write_text("text,label\na,x\n")
    code = """
import json, sys
from hf_retrieval_cls.data.examples import load_examples
load_examples(sys.argv[1])
print(json.dumps(list(sys.modules)))
"""
    modules = json.loads(run_python("-c", code, tmp_path / "data.csv").stdout)
    assert {name.rpartition(".")[2] for name in modules if ".data.readers." in name} == {"records", "text_files"}
    assert {"mailbox", "openpyxl", "python_calamine", "pyarrow", "pandas"}.isdisjoint(modules)
