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
from hf_retrieval_cls.data.sources import open_rows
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


def test_a_name_that_is_wrong_about_compression_gets_advice(tmp_path):
    with pytest.raises(UsageError, match=r"take \.gz off its name"):
        pairs(tmp_path / "a.csv.gz", CSV)
    for compress in (gzip.compress, bz2.compress, lzma.compress):
        with pytest.raises(UsageError, match="is compressed"):
            pairs(tmp_path / "a.csv", compress(CSV.encode()))
    assert pairs(tmp_path / "a.gz", gzip.compress(CSV.encode())) == PAIRS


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
        "StartDate,EndDate,Q3,Q4\nDate de début,Date de fin,Décrivez,Domaine\n",
        "Respondent ID,Day,Q3,Q4\n,,Open-Ended Response,Response\n",
        "RespondentID,Day,Q3,Q4\n,,Open-Ended Response,Response\n",
    ],
)
def test_a_survey_s_header_rows_are_no_examples(tmp_path, headers):
    content = headers + '1,2,No sound,audio\n3,4,"No image, at all",video\n'
    assert pairs(tmp_path / "a.csv", content, text_column="Q3", label_column="Q4") == PAIRS


@pytest.mark.parametrize("questions", ["ResponseID,Describe it,Area\n", "ID de réponse,Décrivez,Domaine\n", ""])
def test_qualtrics_older_export_in_any_language(tmp_path, questions):
    content = f'V1,Q3,Q4\n{questions}R_1a,No sound,audio\nR_2b,"No image, at all",video\n'
    assert pairs(tmp_path / "a.csv", content, text_column="Q3", label_column="Q4") == PAIRS


@pytest.mark.parametrize("title", ["", "Our survey\n\n"])
def test_surveymonkey_s_second_header_names_the_columns_of_a_question(tmp_path, title):
    content = title + "Respondent ID,Area,Where?,,,\n,Response,TV,Phone,Car,Other\n1,audio,TV,,,No sound\n"
    content += '2,video,,,,"No image, at all"\n'
    assert pairs(tmp_path / "a.csv", content, text_column="Where?#4", label_column="Area") == PAIRS
    assert pairs(tmp_path / "a.csv", text_column="Area", label_column="Where?")[0] == ("audio", ["TV", "No sound"])


@pytest.mark.parametrize("names", ["Start Date,End Date", "StartDate,EndDate"])
def test_a_first_row_without_dates_is_no_survey_s_header(tmp_path, names):
    assert (
        pairs(tmp_path / "a.csv", f'text,label,{names}\nNo sound,audio,n/a,n/a\n"No image, at all",video,1,2\n')
        == PAIRS
    )


@pytest.mark.parametrize(
    "document",
    [
        {"id": 7, "subject": "No sound", "description": "At all", "comments": [{"id": 1, "body": "Any news?"}]},
        {"title": "No sound", "body": "At all", "labels": [{"name": "bug", "description": "Broken"}]},
        {"subject": "No sound", "body": "At all", "custom_fields": [{"id": 1, "value": "web"}]},
        {"ticket": {"subject": "No sound", "description": "At all"}, "comments": [{"body": "Any news?"}]},
        {"title": "A data set", "description": "Of one row", "tickets": [{"subject": "No sound", "body": "At all"}]},
        {"title": "An export", "comments": [{"body": "No sound\nAt all"}]},
    ],
)
def test_one_ticket_is_one_row_whatever_lists_it_has(tmp_path, document):
    (tmp_path / "a.json").write_text(json.dumps(document, indent=1))
    rows = open_rows(tmp_path / "a.json", ReadOptions(), labelled=False, split="test")[2]
    assert [row.text for row in rows] == ["No sound\nAt all"]


def test_a_list_with_unusual_names_is_not_lost_to_its_wrapper_s_description(tmp_path):
    document = {"title": "Mine", "description": "Two", "data": [{"Frage": text, "Art": label} for text, label in PAIRS]}
    with pytest.raises(UsageError, match="Its columns are 'Frage', 'Art'"):
        pairs(tmp_path / "a.json", json.dumps(document))


def test_rasa(tmp_path):
    content = """nlu:
- intent: no
  examples: |
    - No [sound](part)
    # a comment
- lookup: part
  examples: |
    - screen
- intent: video
  examples:
  - text: |
      No [image]{"entity": "part"}, at [all][{"entity": "a"}, {"entity": "b"}]
    metadata: {mood: low}
"""
    assert pairs(tmp_path / "nlu.yml", content) == [("No sound", "no"), PAIRS[1]]
    older = {"common_examples": [{"text": text, "intent": label, "entities": []} for text, label in PAIRS]}
    assert pairs(tmp_path / "nlu.json", json.dumps({"rasa_nlu_data": older})) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("stories.yml", "stories:\n- story: a", "is YAML, but has none of Rasa's intents"),
        ("nlu.yml", "nlu:\n- intent: a\n  examples: |\n    hello", "'hello' is no example"),
        ("nlu.yml", "nlu: [", "not valid YAML"),
        ("nlu.md", "## intent:a\n- hello", "Rasa's old Markdown"),
        ("tickets.xml", "<tickets>\n</tickets>", "is XML"),
        ("a.msg", "?", "is an Outlook file"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, said):
    with pytest.raises(UsageError, match=said):
        pairs(tmp_path / name, content)


def test_columns_of_codes_are_tags_and_are_not_taken_for_levels(tmp_path):
    content = "text,Code 1,Code 2\nBoth,audio,video\nAgain,video,audio\nOne,audio,\n"
    expected = [("Both", ["audio", "video"]), ("Again", ["video", "audio"]), ("One", ["audio"])]
    assert pairs(tmp_path / "a.csv", content, multi_label=True) == expected
    with pytest.raises(UsageError, match="give multi_label=True beside `label_column`"):
        pairs(tmp_path / "a.csv", label_column="Code 1,Code 2")
    assert pairs(tmp_path / "a.csv", label_column="Code 1,Code 2", multi_label=False)[0] == ("Both", "audio > video")


def test_marks_of_direction_make_no_class_and_hide_no_column(tmp_path):
    content = "\u200ftext,label\u200e\na,שמע\u200f\nb,שמע\nc,می\u200cخواهم\n"
    assert pairs(tmp_path / "a.csv", content) == [("a", "שמע"), ("b", "שמע"), ("c", "می\u200cخواهم")]


def test_a_helpdesk_s_tags_are_not_taken_for_the_class_beside_its_group(tmp_path):
    with pytest.raises(UsageError, match="'Group', 'Tags' could be meant"):
        pairs(tmp_path / "a.csv", "Description,Group,Tags\nNo sound,audio,vip\n")
    assert pairs(tmp_path / "a.csv", multi_label=True) == [("No sound", ["vip"])]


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
