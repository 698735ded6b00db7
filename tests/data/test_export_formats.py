import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import datasets
import pytest
from openpyxl import Workbook

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.data.examples import load_examples
from hf_retrieval_cls.data.readers import text_files as compression
from hf_retrieval_cls.data.table import ReadOptions

PAIRS = [("No sound", "audio"), ("No image, at all", "video")]
CSV = 'text,label\nNo sound,audio\n"No image, at all",video\n'
FASTTEXT = "__label__audio No sound\nNo image, at all __label__video\n"
# The cells of tickets.xls, which xlwt wrote on a second sheet from B2 on.
SHEET = [["text", "label"], ["null", "N/A"], [], ["Le café", 1]]


def pairs(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    examples = load_examples(path, ReadOptions(**options))
    return [(row.text, examples.space.as_field(row.labels)) for row in examples.rows]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def annotation(cancelled=False, **questions):
    results = [{"from_name": name, "value": {"choices": [choice]}} for name, choice in questions.items()]
    return {"was_cancelled": cancelled, "result": results}


def task(text, *annotations):
    return {"data": {"text": text}, "annotations": list(annotations)}


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress)])
def test_compressed_files(tmp_path, suffix, compress):
    records = [{"text": text, "label": label} for text, label in PAIRS]
    contents = {"csv": CSV, "jsonl": json_lines(records), "json": json.dumps(records), "txt": FASTTEXT}
    for kind, content in contents.items():
        assert pairs(tmp_path / f"a.{kind}.{suffix}", compress(content.encode("utf-16"))) == PAIRS
    with pytest.raises(UsageError, match="damaged archive"):
        pairs(tmp_path / f"a.csv.{suffix}", compress(CSV.encode())[:-9])


def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(UsageError, match="unpacks to over"):
        pairs(tmp_path / "a.csv.gz", gzip.compress(CSV.encode() * 100))


def write_ods(path):
    def cell(value):
        kind = 'office:value-type="string"' if isinstance(value, str) else 'office:value-type="float" office:value="1"'
        return f"<table:table-cell {kind}><text:p>{value}</text:p></table:table-cell>"

    rows = "".join(
        f"<table:table-row>{''.join(map(cell, row)) or '<table:table-cell/>'}</table:table-row>" for row in [[], *SHEET]
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="A">{rows}</table:table></office:body>')


def write_strict_xlsx(path):
    book = Workbook()
    for row in [[], *SHEET]:
        book.active.append(row)
    book.save(path.with_name("usual.xlsx"))
    with zipfile.ZipFile(path.with_name("usual.xlsx")) as usual, zipfile.ZipFile(path, "w") as strict:
        for name in usual.namelist():
            content = usual.read(name)
            for part in (b"spreadsheetml", b"officeDocument"):
                content = content.replace(b"schemas.openxmlformats.org/%s/2006" % part, b"purl.oclc.org/ooxml/" + part)
            strict.writestr(name, content)


def test_xls_ods_and_strict_xlsx(tmp_path):
    write_ods(tmp_path / "a.ods")
    write_strict_xlsx(tmp_path / "a.xlsx")
    for path in (Path(__file__).with_name("tickets.xls"), tmp_path / "a.ods", tmp_path / "a.xlsx"):
        rows = [(row.number, row.text, *row.labels) for row in load_examples(path).rows]
        assert rows == [(3, "null", "N/A"), (5, "Le café", "1")]


@pytest.mark.parametrize("key", ["text", "data"])
def test_doccano(tmp_path, caplog, key):
    records = [{"id": 1, key: text, "label": [label]} for text, label in PAIRS] + [{"id": 3, key: "Hi", "label": []}]
    assert pairs(tmp_path / "a.jsonl", json_lines(records)) == PAIRS
    assert "blank label: line 3" in caplog.text


def test_label_studio(tmp_path, caplog):
    path = tmp_path / "a.json"
    tasks = [task(text, annotation(True, team="other"), annotation(team=label)) for text, label in PAIRS]
    assert pairs(path, json.dumps([*tasks, task("Hi")])) == PAIRS and "blank label: item 3" in caplog.text
    assert pairs(path, json.dumps(tasks[0])) == PAIRS[:1]
    assert pairs(path, json.dumps([{"text": "No sound", "topic": {"choices": ["audio"]}}])) == PAIRS[:1]
    two_questions = json.dumps([task("No sound", annotation(team="audio", mood="sad"))])
    assert pairs(path, two_questions, label_column="team") == PAIRS[:1]
    with pytest.raises(UsageError, match="item 1 has 2 labels: 'audio', 'sad'"):
        pairs(path, two_questions, multi_label=False)


@pytest.mark.parametrize("name", ["a.txt", "a.train"])
def test_fasttext(tmp_path, name):
    assert pairs(tmp_path / name, FASTTEXT) == PAIRS
    with pytest.raises(UsageError, match="line 3 has 2 labels: 'a', 'b'"):
        pairs(tmp_path / name, FASTTEXT + "__label__a __label__b Both\n", multi_label=False)


@pytest.mark.parametrize(
    "headers",
    [
        'Q1,Q2,Q3,Q4\nWhen?,Until?,Describe it,Area\n"{""ImportId"":""a""}",,"{""ImportId"":""b""}",\n',
        "StartDate,EndDate,Q3,Q4\nStart Date,End Date,Describe it,Area\n",
        "Respondent ID,Day,Q3,Q4\n,,Open-Ended Response,Response\n",
    ],
)
def test_a_survey_s_header_rows_are_no_examples(tmp_path, headers):
    content = headers + '1,2,No sound,audio\n3,4,"No image, at all",video\n'
    assert pairs(tmp_path / "a.csv", content, text_column="Q3", label_column="Q4") == PAIRS


def test_a_folder_per_class(tmp_path, caplog):
    files = {f"train/{label}/1.txt": text for text, label in PAIRS}
    files |= {"train/README.md": "Notes", "train/audio/a.png": "?", "train/.git/HEAD": "?", "test/audio/1.txt": "Hum"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert pairs(tmp_path / "train") == pairs(tmp_path) == PAIRS
    assert "'README.md', 'audio/a.png'" in caplog.text
    assert [row.id for row in load_examples(tmp_path, split="test").rows] == ["audio/1.txt"]


def test_a_list_of_class_labels_gives_their_names(tmp_path):
    kinds = {"text": datasets.Value("string"), "labels": datasets.List(datasets.ClassLabel(names=["audio", "video"]))}
    dataset = datasets.Dataset.from_dict({"text": ["No image"], "labels": [[1]]}, datasets.Features(kinds))
    dataset.to_parquet(tmp_path / "a.parquet")
    assert pairs(dataset) == pairs(tmp_path / "a.parquet") == [("No image", ["video"])]
