"""A model remembers its columns, and reads records and tables by them."""

import numpy as np
import pandas
import pytest
from datasets import Dataset

from hf_retrieval_cls import UsageError, count, evaluate_model, fit, load, suggest
from tests.serving import client_of
from tests.serving import tickets as handed_out
from tests.support import instant, scores, tagged_rows, toy_rows

COLUMNS = {"text_column": ["Head", "Rest"], "label_column": "Team", "id_column": "Key"}


def tickets(seed=0):
    rows = [(*row["text"].split(" ", 1), row["label"]) for row in toy_rows(4, seed)]
    frame = pandas.DataFrame(rows, columns=["Head", "Rest", "Team"], index=range(100, 76, -2))
    return frame.assign(Key=[f"T{seed}-{number}" for number in range(12)], description="no rain", category="x")


def joined(frame):
    return (frame.Head + "\n" + frame.Rest).tolist()


@pytest.fixture(scope="module")
def folder(encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("records")
    instant(encoder, tickets().to_dict("records"), **COLUMNS).export(path)
    return path


def test_records_are_joined_as_in_training(folder, caplog):
    model = load(folder)
    frame = tickets(1)
    expected = scores(model, joined(frame))
    respelled = frame.rename(columns=str.upper).to_dict("records")
    for records in (frame, frame.to_dict("records"), Dataset.from_pandas(frame), respelled):
        np.testing.assert_allclose(scores(model, records), expected)
    for record in (frame.iloc[0], frame.iloc[0].to_dict()):
        assert model.explain(record) == model.explain(joined(frame)[0])
    assert len(model.predict(frame.Head)) == 12 and model.encode(frame).shape[0] == 12
    assert caplog.text == ""


def test_a_missing_field_gets_a_note_or_an_error(folder, caplog):
    model = load(folder)
    assert model.predict([{"Head": None, "Rest": 7.0}]) == model.predict("7") and caplog.text == ""
    assert model.predict([{"Rest": "soup"}]) == model.predict("soup") and "lack 'Head'" in caplog.text
    assert model.predict(pandas.DataFrame([{"Head": "a"}, {"text": "soup"}])) == model.predict(["a", "soup"])
    assert len(model.predict(pandas.Series(["a", "b"], index=["Head", "text"]))) == 2
    assert model.predict({"Head": np.array(["a", "b"])}) == model.predict(["a", "b"])
    with pytest.raises(UsageError, match=r"texts\[1\] has none of the fields that the model reads: 'Head', 'Rest'"):
        model.predict(["soup", {"description": "soup"}])


def test_results_go_back_on_the_same_index(folder):
    model = load(folder)
    frame = pandas.concat([tickets(1), tickets(2)])
    frame.iloc[3, :2] = None
    found = model.predict_frame(frame)
    expected = model.predict(frame)
    assert found.index.equals(frame.index) and "predicted_label" not in frame
    assert [None if pandas.isna(label) else label for label in found.predicted_label] == [one.label for one in expected]
    assert found.predicted_score.iloc[0] == expected[0].score and np.isnan(found.predicted_score.iloc[3])
    assert found.abstain_reason.iloc[3] == "blank" and len(model.predict_frame(frame[:0])) == 0


def test_tags_go_back_as_lists(encoder):
    model = instant(encoder, tagged_rows())
    frame = pandas.DataFrame(tagged_rows(5, 1))
    assert model.predict_frame(frame).predicted_labels.tolist() == [found.labels for found in model.predict(frame)]
    model.add_examples(frame)
    assert [row["labels"] for row in model.examples()[-5:]] == frame.labels.tolist()


def test_records_bring_their_labels_and_ids_to_an_edit(folder):
    model = load(folder)
    frame = tickets(1)[:2]
    assert model.add_examples(frame) == ["T1-0", "T1-1"]
    assert model.examples()[-1] == {"id": "T1-1", "text": joined(frame)[1], "label": "food"}
    assert model.add_examples({"Head": "a", "Rest": "drum"}, "music") == [0]
    with pytest.raises(UsageError, match="lacks a label in 'Team'"):
        model.add_examples("a drum")


def test_functions_and_commands_read_the_model_s_columns(folder, command, tmp_path):
    model = load(folder)
    frame = tickets(1)
    frame.to_csv(path := tmp_path / "new.csv", index=False)
    assert [(row["id"], row["text"]) for row in command("predict", folder, path).rows] == list(
        zip(frame.Key, joined(frame), strict=True)
    )
    assert {row["text"] for row in command("suggest", folder, path, "-n", 3).rows} < set(joined(frame))
    assert {row["text"] for row in suggest(model, frame, 3, random=True)} < set(joined(frame))
    assert count(model, frame) == count(model, joined(frame))
    plain = [{"text": text, "label": label} for text, label in zip(joined(frame), frame.Team, strict=True)]
    accuracy = evaluate_model(model, plain)["accuracy"]
    assert (
        evaluate_model(model, frame)["accuracy"]
        == accuracy
        == command("evaluate", folder, path, "--json").rows[0]["accuracy"]
    )
    model.save_pretrained(tmp_path / "copy")
    assert command("memory", "add", tmp_path / "copy", path).rows == [{"id": key} for key in frame.Key]


def test_another_column_is_never_read_unsaid(folder, command, tmp_path):
    tickets(1).drop(columns=["Head", "Rest"]).to_csv(path := tmp_path / "new.csv", index=False)
    assert (
        "lacks 'Head', 'Rest', which the model was made from, so the text is 'description'"
        in command("predict", folder, path).err
    )
    assert "lacks" not in command("predict", folder, path, "--text-column", "description").err


def test_a_body_under_another_usual_name_is_joined_and_named(folder, command, tmp_path):
    tickets(1).drop(columns="Rest").to_csv(path := tmp_path / "new.csv", index=False)
    result = command("predict", folder, path)
    assert "so the text is 'Head', 'description'" in result.err and result.rows[0]["text"].endswith("\nno rain")


def test_training_again_keeps_the_columns(folder, encoder):
    assert instant(encoder, folder)._parts.store.memory.fields == load(folder)._parts.store.memory.fields
    assert load(folder)._parts.store.memory.fields.text == ("Head", "Rest")


def test_one_of_several_columns_of_a_name_is_remembered(encoder):
    frame = pandas.DataFrame(
        [["no", row["text"], row["label"]] for row in toy_rows()], columns=["Note", "Note", "label"]
    )
    model = fit(frame, encoder=encoder, quality="instant", text_column="Note#2")
    assert model.predict(frame) == model.predict(frame.iloc[:, 1])


def test_the_server_and_its_inbox_take_records(folder, tmp_path):
    load(folder).save_pretrained(tmp_path / "copy")
    frame = tickets(1)
    frame.to_csv(tmp_path / "inbox.csv", index=False)
    records = frame.to_dict("records")
    with client_of(tmp_path / "copy", inbox=str(tmp_path / "inbox.csv")) as client:
        answer = client.post("/predict", json={"texts": records}).json()
        assert [found.pop("id") for found in answer["predictions"]] == [f"T1-{row}" for row in range(len(records))]
        assert answer == client.post("/predict", json={"texts": joined(frame)}).json()
        assert "lack 'Head'" in client.post("/predict", json={"texts": [{"Rest": "soup"}]}).json()["notes"][0]
        assert client.post("/predict", json={"texts": [{"body": "soup"}]}).status_code == 422
        assert client.post("/examples", json={"texts": records[:1]}).json() == {"ids": ["T1-0"]}
        assert client.post("/corrections", json={"texts": records[:1], "labels": ["sport"]}).json()["relabelled"] == 1
        assert handed_out(client)[0]["text"] in joined(frame)
