"""Scoring a backlog: Arrow in, one schema out, Parquet folders, and the code of docs/backlog.md."""

import json
import pickle
import re
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas
import pyarrow as pa
import pytest
from datasets import Dataset
from pyarrow import parquet

from hf_retrieval_cls import UsageError, load, read_examples
from hf_retrieval_cls.data import parquet_output
from hf_retrieval_cls.inference.scorer import Scorer
from tests.serving import client_of, only_requirements
from tests.support import LABELS, ROOT, instant, run_python, run_without_package, tagged_rows, toy_rows, write_lines

TEXTS = ["soup today", None, "the team was good", "", "no rain"]
ADDED = ["predicted_label", "predicted_score", "best_label", "abstain_reason", "unfamiliar", "truncated"]


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path, **options)
    return path


@pytest.fixture
def score(command, exported, tmp_path):
    def scored(*words):
        command("predict", exported, *words, "--output", tmp_path / "scored.parquet")
        return parquet.read_table(tmp_path / "scored.parquet")

    return scored


def test_predict_takes_arrow_and_dicts_of_lists(exported):
    model = load(exported)
    expected = model.predict(TEXTS)
    arrays = [pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())]
    arrays += [pa.array(TEXTS).dictionary_encode(), pa.chunked_array([TEXTS[:2], TEXTS[2:]])]
    beyond_python = pa.array([2**62] * 5, pa.timestamp("us"))
    tables = [pa.table({"at": beyond_python, "Text": array}) for array in arrays]
    batches = [{"text": values, "n": range(5)} for values in (TEXTS, np.array(TEXTS, object), arrays[0])]
    for texts in (*arrays, *tables, tables[0].to_batches()[0], *batches):
        assert model.predict(texts) == expected
    mapped = Dataset.from_dict({"text": TEXTS}).map(
        lambda batch: {"label": [one.label for one in model.predict(batch)]}, batched=True, new_fingerprint="a"
    )
    assert list(mapped["label"]) == [one.label for one in expected]
    assert model.predict({"text": []}) == model.predict(tables[0][:0]) == []
    assert len(model.explain({"text": ["soup"]})) == 1
    assert model.add_examples(pa.table({"text": ["drum"], "label": ["music"], "id": ["a"]})) == ["a"]
    with pytest.raises(UsageError, match=r"texts\['id'\] has 1 values for 2 rows"):
        model.predict({"text": ["a", "b"], "id": [1]})
    with pytest.raises(UsageError, match="none of the fields"):
        model.predict(pa.table({"other": ["a"]}))


def renamed(*names):
    return [row | {"label": names[LABELS.index(row["label"])]} for row in toy_rows()]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (toy_rows(), pa.large_string()),
        (renamed(0, 1, 2**60 + 1), pa.int64()),
        (renamed(True, False, False), pa.bool_()),
        (renamed("a > b", "a > c", "d"), pa.large_string()),
        (tagged_rows(), pa.list_(pa.large_string())),
    ],
    ids=["names", "numbers", "booleans", "levels", "tags"],
)
def test_partitions_have_one_schema_and_are_read_together(encoder, tmp_path, command, rows, kind):
    model = instant(encoder, rows)
    frame = pandas.DataFrame({"text": TEXTS}, dtype="str")
    parts = [model.predict_frame(part) for part in (frame.head(0), frame.iloc[[1, 3]], frame.iloc[[0, 2]])]
    field = "labels" if pa.types.is_list(kind) else "label"
    expected = [None, None, *(getattr(one, field) for one in model.predict(frame.iloc[[0, 2]]))]
    model.set_threshold(1.0)
    parts.append(model.predict_frame(frame.iloc[[0, 2]]))
    expected += [[] if field == "labels" else None] * 2
    (folder := tmp_path / "parts").mkdir()
    for number, part in enumerate(parts):
        assert part.dtypes.equals(parts[0].dtypes)
        part.to_parquet(folder / f"{number}.parquet", index=False)
    schema = pa.Schema.from_pandas(parts[0], preserve_index=False)
    assert schema.field(f"predicted_{field}").type == kind and pa.null() not in schema.types
    assert all(parquet.read_schema(path) == schema for path in folder.iterdir())
    for together in (pandas.concat(parts), pandas.read_parquet(folder)):
        assert pa.array(together[f"predicted_{field}"]).to_pylist() == expected
    assert len(dd.read_parquet(folder).compute(scheduler="sync")) == 6

    model.save_pretrained(tmp_path / "model")
    frame.to_parquet(tmp_path / "in.parquet")
    command("predict", tmp_path / "model", tmp_path / "in.parquet", "--output", tmp_path / "out.parquet")
    written = parquet.read_table(tmp_path / "out.parquet").drop_columns("model_version")
    assert written.equals(pa.Table.from_pandas(model.predict_frame(frame)))


def test_names_beside_numbers_are_all_strings(encoder):
    model = instant(encoder, renamed(0, 1, 2))
    model.add_examples("drum", "music")
    found = model.predict_frame(pandas.DataFrame({"text": ["soup", "drum"]}))
    assert found.best_label.tolist() == [str(one.best_label) for one in model.predict(["soup", "drum"])]


def test_tags_stay_lists_through_pandas_and_dask(encoder, tmp_path):
    model = instant(encoder, tagged_rows())
    frame = pandas.DataFrame(tagged_rows(6, 1))[["text"]]
    expected = [one.labels for one in model.predict(frame)]
    found = pickle.loads(pickle.dumps(model.predict_frame(frame)))
    assert found.predicted_labels.map(repr).tolist() == list(map(repr, expected))
    assert found.explode("predicted_labels").predicted_labels.dropna().tolist() == [
        t for tags in expected for t in tags
    ]
    assert [row["predicted_labels"] for row in json.loads(found.to_json(orient="records"))] == expected
    assert repr(max(expected, key=len)) in found.to_csv()
    rows = dd.from_pandas(frame, npartitions=2)
    scored = rows.map_partitions(lambda part: model.predict_frame(part), meta=model.predict_frame(frame.head(0)))
    scored.to_parquet(tmp_path / "scored", compute_kwargs={"scheduler": "sync"})
    assert list(map(list, pandas.read_parquet(tmp_path / "scored").predicted_labels)) == expected


def test_tags_compare_count_and_change_as_plain_lists_do(encoder):
    model = instant(encoder, tagged_rows())
    frame = pandas.DataFrame(tagged_rows(6, 1))[["text"]]
    found, again = model.predict_frame(frame), model.predict_frame(frame)
    plain = pandas.Series([one.labels for one in model.predict(frame)])
    assert (found.predicted_labels == plain).all() and found.compare(again).empty
    assert found.predicted_labels.value_counts().tolist() == plain.value_counts().tolist()
    assert found.convert_dtypes().describe(include="all").predicted_labels["count"] == 6
    again.at[2, "predicted_labels"] = ["x", "y"]
    assert (found.predicted_labels != again.predicted_labels).tolist() == [False, False, True, False, False, False]


def test_a_saved_model_gives_a_frame_of_tags_without_the_package(encoder, tmp_path):
    (model := instant(encoder, tagged_rows())).save_pretrained(tmp_path / "model")
    code = """import pandas, transformers
model = transformers.AutoModel.from_pretrained("model", trust_remote_code=True)
print(json.dumps(model.predict_frame(pandas.DataFrame({"text": ["soup ball"]})).predicted_labels.tolist()))"""
    assert run_without_package(code, tmp_path) == [model.predict("soup ball")[0].labels]


def test_the_user_s_columns_keep_their_types(score, command, exported, tmp_path):
    own = pa.table(
        {
            "text": pa.array(["soup", None]).dictionary_encode(),
            "id": pa.array([2**64 - 1, None], pa.uint64()),
            "at": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Paris")),
            "price": [Decimal("1.10"), None],
            "nested": [{"a": [1, None]}, None],
            "map": pa.array([[("k", 1.5)], None], pa.map_(pa.string(), pa.float32())),
            "bytes": [b"\xff", None],
            "uuid": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
            "unfilled": pa.nulls(2, pa.date32()),
            "view": pa.array(["a", None], pa.string_view()),
        },
        metadata={"org.apache.spark.sql.parquet.row.metadata": "{}"},
    )
    path = write(tmp_path / "in" / "a=b.parquet", own)
    found = score(path.parent)
    assert found.column_names == [*own.column_names, *ADDED, "model_version"] and not found.schema.metadata
    assert found.select(own.column_names).equals(parquet.read_table(path))
    assert score(path, "--keep-columns").equals(found)
    for suffix in ("csv", "json", "xlsx"):
        command("predict", exported, path.parent, "--keep-columns", "--output", tmp_path / f"out.{suffix}")
    assert pandas.read_excel(tmp_path / "out.xlsx", engine="openpyxl")["at"][0] == "2023-11-14 23:13:20.123456789+01:00"


def test_a_folder_as_spark_hive_and_dask_write_it(score, command, exported, tmp_path):
    folder = tmp_path / "in"
    write(folder / "_y=1" / "k=a%2Fb" / "part.2.parquet", {"text": ["soup"], "note": pa.nulls(1, pa.float64())})
    write(folder / "_y=1" / "k=a%2Fb" / "part.3.parquet", pa.table({"text": [0.5], "note": [None]})[:0])
    required = pa.schema([("note", pa.string()), ("text", pa.string()), pa.field("n", pa.int8(), False)])
    write(folder / "_y=1" / "k=a%2Fb" / "part.10.parquet", pa.table([["b"], ["ball"], [1]], schema=required))
    write(folder / "_y=2" / "k=__HIVE_DEFAULT_PARTITION__" / "000000_0", {"text": ["rain"], "_y": [2]})
    write(folder / "_temporary" / "0.parquet", {"text": ["half"]})
    for name, content in {"_SUCCESS": "", "_metadata": "PAR1", ".a.crc": "x", "b.parquet": "", "README": "a"}.items():
        (folder / name).write_text(content)
    assert (
        score(folder).to_pydict().items()
        >= {
            "text": ["soup", "ball", "rain"],
            "note": [None, "b", None],
            "n": [None, 1, None],
            "_y": [1, 1, 2],
            "k": ["a/b", "a/b", None],
        }.items()
    )
    printed = command("predict", exported, folder)
    assert [row["text"] for row in printed.rows] == ["soup", "ball", "rain"]
    assert "left out what is not a Parquet file: 'README'." in printed.err


def test_pandas_reads_back_what_it_partitioned(score, tmp_path):
    frame = pandas.DataFrame({"text": ["a", "b", "c"], "team": ["x", "y", "y"], "year": [2025, 2026, 2026]}, [5, 7, 9])
    frame = frame.assign(big=pandas.array([2**60 + 1, None, 1], "Int64"), kind=pandas.Categorical(["p", "q", None]))
    frame.to_parquet(tmp_path / "in", partition_cols=["team", "year"])
    found = score(tmp_path / "in").to_pandas()
    pandas.testing.assert_frame_equal(found[frame.columns], frame.astype({"year": "int32"}))


def test_several_files_are_read_in_the_order_given(score, tmp_path):
    files = [write(tmp_path / f"day={day}" / "0.parquet", {"text": [text]}) for day, text in ((2, "a"), (1, "b"))]
    assert score(*files).select(["text", "day"]).to_pydict() == {"text": ["a", "b"], "day": [2, 1]}


def test_splits_are_not_read_as_one(score, tmp_path):
    for split in ("train", "test"):
        write(tmp_path / "in" / "data" / f"{split}-00000.parquet", {"text": [split, "b"], "label": ["x", "y"]})
    assert score(tmp_path / "in")["text"].to_pylist() == ["test", "b"]
    assert list(read_examples(tmp_path / "in")["text"]) == ["train", "b"]


@pytest.mark.parametrize("name", ["team=web-{}/p.parquet", "tickets-{}-2026.parquet", "split={}/p.parquet"])
def test_a_split_s_word_inside_a_name_drops_no_row(score, tmp_path, name):
    for word in ("dev", "test"):
        write(tmp_path / "in" / name.format(word), {"text": [word]})
    assert score(tmp_path / "in")["text"].to_pylist() == ["dev", "test"]


def test_a_key_keeps_its_leading_zero_and_may_have_no_value_at_all(score, tmp_path):
    for code in ("01234", "56789"):
        write(tmp_path / "in" / f"zip={code}" / "team=__HIVE_DEFAULT_PARTITION__" / "p.parquet", {"text": ["a"]})
    assert score(tmp_path / "in").select(["zip", "team"]).to_pydict() == {"zip": ["01234", "56789"], "team": [None] * 2}


def test_pandas_reads_an_output_whose_first_file_had_an_empty_column(score, tmp_path):
    (tmp_path / "in").mkdir()
    for number, note in enumerate((float("nan"), "late")):
        pandas.DataFrame({"text": ["a"], "note": [note]}).convert_dtypes().to_parquet(tmp_path / "in" / f"{number}.pq")
    assert score(tmp_path / "in").to_pandas().note.fillna("").tolist() == ["", "late"]


def test_a_job_s_bookkeeping_is_no_row(exported, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "_SUCCESS").touch()
    with pytest.raises(UsageError, match="has no rows"):
        read_examples(tmp_path / "in")


def test_spark_s_last_day_stays_in_its_year(score, tmp_path):
    last = datetime(9999, 12, 31)
    path = write(
        tmp_path / "in.parquet",
        {"text": ["a"], "end": [last]},
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert score(path)["end"].to_pylist() == [last]


def test_many_batches_stay_in_step_and_no_rows_give_the_schema(score, exported, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_output, "_ROW_GROUP_BYTES", 50_000)
    frame = pandas.DataFrame({"text": TEXTS * 500, "n": range(2500)})
    expected = load(exported).predict_frame(frame)
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=700)
    frame.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    Dataset.from_pandas(frame).save_to_disk(tmp_path / "dataset", num_shards=3)
    for name in ("in.jsonl", "dataset", "in.parquet"):
        found = score(tmp_path / name)
        pandas.testing.assert_frame_equal(found.to_pandas().drop(columns="model_version"), expected, atol=1e-5)
        assert parquet.read_metadata(tmp_path / "scored.parquet").num_row_groups > 1
    frame.head(0).to_parquet(tmp_path / "none.parquet")
    assert score(tmp_path / "none.parquet").equals(found[:0])


def test_other_formats_get_types_that_hold_every_value(score, tmp_path):
    first = {"text": "a", "id": 2**60, "x": 1, "ok": True, "mixed": 1, "list": ["é"], "huge": 2**70, "none": None}
    last = {"text": "b", "id": 1, "x": 0.5, "mixed": "\ud800"}
    found = score(write_lines(tmp_path / "in.jsonl", [first, *[{"text": "a"}] * 1100, last])).select(list(first))
    assert found.to_pylist()[0] == first | {"mixed": "1", "list": '["é"]', "huge": str(2**70)}
    assert found.to_pylist()[-1] == dict.fromkeys(first) | last | {"mixed": "\\ud800"}
    (tmp_path / "in.csv").write_text("text,zip,zip,best_label\nsoup,007,1,mine\nrain,008,2,\n")
    found = score(tmp_path / "in.csv").to_pylist()[0]
    assert (found["zip"], found["zip_2"], found["best_label"]) == ("007", "1", "mine")
    assert found["best_label_2"] == found["predicted_label"] in LABELS


def test_the_version_is_the_server_s(score, command, exported, tmp_path):
    path = write(tmp_path / "in.parquet", {"text": ["soup"]})
    (before,) = score(path)["model_version"].to_pylist()
    command("memory", "add", exported, "--text", "drum", "--label", "music")
    (after,) = score(path)["model_version"].to_pylist()
    with client_of(exported) as client:
        assert before != after == client.post("/predict", json={"texts": ["soup"]}).headers["X-Model-Version"]


def test_what_would_lose_or_repeat_rows_is_refused(command, exported, tmp_path):
    folder, output = tmp_path / "in", tmp_path / "out.parquet"
    first = write(folder / "a.parquet", {"text": ["soup"], "at": [datetime(2026, 1, 1, tzinfo=UTC)]})
    (tmp_path / "link").symlink_to(folder)

    def error(*words):
        return command("predict", exported, *words, status=2).err

    for inside in (folder / "out.parquet", tmp_path / "link" / "out.parquet"):
        assert "is inside" in error(folder, "--output", inside)
    assert "is the input" in error(first, "--output", first)
    assert "no neighbors" in error(folder, "--explain", "--output", output)
    assert "no Parquet file" in error(first, ROOT / "examples" / "inbox.csv")
    second = write(folder / "b.parquet", {"text": ["soup"], "at": ["never"]})
    assert re.search("b.parquet does not fit .* at has incompatible types", error(folder, "--output", output))
    second.write_bytes(b"PAR1 cut short")
    assert "b.parquet is not a readable Parquet" in error(folder, "--output", output)
    (folder / "_delta_log").mkdir()
    assert "deleted rows" in error(folder, "--output", output)
    assert not output.exists() and len(list(folder.iterdir())) == 3


def test_an_interrupted_run_leaves_the_earlier_output(score, command, exported, tmp_path, monkeypatch):
    earlier = score(write(tmp_path / "in.parquet", {"text": ["soup"] * 3000}))
    predictions = Scorer.predictions

    def interrupted(self, encoded, **options):
        if len(encoded) < 2048:
            raise KeyboardInterrupt
        return predictions(self, encoded, **options)

    monkeypatch.setattr(Scorer, "predictions", interrupted)
    monkeypatch.setattr(parquet_output, "_ROW_GROUP_BYTES", 1)
    command("predict", exported, tmp_path / "in.parquet", "--output", tmp_path / "scored.parquet", status=130)
    assert parquet.read_table(tmp_path / "scored.parquet").equals(earlier) and not list(tmp_path.glob(".*"))


def test_the_light_install_goes_from_parquet_to_parquet(exported, tmp_path):
    at = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))  # which Python has no type for without pandas
    write(tmp_path / "in" / "k=1" / "0.parquet", {"text": ["soup"], "at": at})
    words = ("predict", exported, tmp_path / "in", "--output", tmp_path / "out.parquet")
    run_python("-m", "hf_retrieval_cls", *words, env=only_requirements(exported, tmp_path))
    found = parquet.read_table(tmp_path / "out.parquet")
    assert found["at"].chunk(0) == at and found["best_label"][0].as_py() == load(exported).predict("soup")[0].best_label


@pytest.mark.parametrize("rows", [toy_rows(), tagged_rows()], ids=["labels", "tags"])
@pytest.mark.parametrize(("heading", "output"), [("datasets", "scored.parquet"), ("Dask", "scored")])
def test_the_page_s_code_gives_the_rows_of_one_process(encoder, tmp_path, heading, output, rows):
    page = (ROOT / "docs" / "backlog.md").read_text(encoding="utf-8")
    assert page.count("```python") == 2  # no other test runs them
    (tmp_path / "job.py").write_text(re.search(rf"### {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1])
    instant(encoder, rows).export(tmp_path / "router-onnx")
    model = load(tmp_path / "router-onnx")
    frame = pandas.DataFrame({"text": [None, "", *(row["text"] for row in toy_rows(10, 1))], "n": range(32)})
    (tmp_path / "backlog").mkdir()
    for number, part in enumerate([frame[:2], frame[2:9], frame[9:20], frame[20:], *[frame[:0]] * (heading == "Dask")]):
        part.to_parquet(tmp_path / "backlog" / f"{number}.parquet", index=False)
    run_python("job.py", cwd=tmp_path, env={"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"})
    found = pandas.read_parquet(tmp_path / output).reset_index(drop=True)
    model.predict_frame(frame).to_parquet(tmp_path / "expected.parquet")
    pandas.testing.assert_frame_equal(
        found, pandas.read_parquet(tmp_path / "expected.parquet"), check_dtype=False, atol=1e-5
    )
