"""What each route answers, and what it refuses."""

import errno
import io
import shutil

import openpyxl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hf_retrieval_cls import load, suggest
from tests.serving import client_of, tickets
from tests.support import ROOT, instant, tagged_rows, toy_rows, write_lines
from tests.training.live_models import files_with


@pytest.fixture
def client(exported):
    with client_of(exported) as found:
        yield found


def test_predictions_are_the_model_s(client, exported):
    texts = ["soup today", None, "no rain"]
    for explain, method in ((False, load(exported).predict), (True, load(exported).explain)):
        found = client.post("/predict", json={"texts": texts, "explain": explain}).json()["predictions"]
        assert found == [prediction.to_dict() for prediction in method(texts)]
    assert client.post("/predict", json={"texts": []}).json()["predictions"] == []


def test_a_short_answer_has_the_same_values_and_ids_come_back_as_they_were_sent(client):
    ids = ["T-1", 0, {"$oid": "5f0c"}]
    texts = [*({"Id": name, "text": text} for name, text in zip(ids, ("soup", "goal", ""), strict=True)), "rain"]
    full, short = (client.post("/predict", json={"texts": texts, "short": flag}).json() for flag in (False, True))
    assert [found.get("id", "none") for found in full["predictions"]] == [*ids, "none"]
    full["predictions"][2]["abstain_reason"] = "blank"
    names = ("id", "label", "score", "abstain_reason")
    expected = [{name: found[name] for name in names if name in found} for found in full["predictions"]]
    assert short == {"predictions": expected, "version": full["version"]}
    refused = client.post("/predict", json={"texts": ["soup"], "short": True, "explain": True})
    assert refused.status_code == 422 and "no explanation" in refused.json()["error"]


def test_a_record_s_id_is_in_the_model_s_own_column_or_else_in_id(encoder, tmp_path):
    rows = [row | {"Ticket ID": number} for number, row in enumerate(toy_rows())]
    instant(encoder, rows, id_column="Ticket ID").save_pretrained(tmp_path)
    with client_of(tmp_path) as client:
        texts = [{"id": 1, "Ticket ID": "T", "text": "soup"}, {"id": 2, "text": "soup"}]
        assert [found["id"] for found in client.post("/predict", json={"texts": texts}).json()["predictions"]] == [
            "T",
            2,
        ]


def test_a_short_answer_for_tags_has_them_all(encoder, tmp_path):
    (model := instant(encoder, tagged_rows())).save_pretrained(tmp_path)
    text = next(row["text"] for row in tagged_rows() if len(row["labels"]) == 2)
    with client_of(tmp_path) as client:
        (found,) = client.post("/predict", json={"texts": [text], "short": True}).json()["predictions"]
    assert found["labels"] == model.predict(text)[0].labels and "label" not in found


def test_each_edit_is_on_disk_when_it_is_answered_and_can_be_undone(client, exported):
    before = load(exported).examples()
    body = {"texts": ["piano", "drum"], "labels": ["music", "music"], "ids": ["a/b c", None]}
    assert client.post("/examples", json=body).json() == {"ids": ["a/b c", 12]}
    assert client.patch("/examples/a%2Fb%20c", json={"label": "sport"}).json()["label"] == "sport"
    assert client.delete("/examples/0").json() == before[0]
    client.post("/classes/rename", json={"old": "music", "new": "art"})
    client.post("/classes/merge", json={"labels": ["food"], "into": "art"})
    assert client.get("/examples").json()["examples"] == load(exported).examples() != before
    assert load(exported).labels == ["sport", "weather", "art"]
    actions = [entry["action"] for entry in client.get("/history").json()["history"]]
    assert actions == ["add", "relabel", "remove", "rename-class", "merge-classes"]
    assert [client.post("/undo").json()["action"] for _ in actions] == actions[::-1]
    assert load(exported).examples() == before and client.post("/undo").status_code == 422


def test_examples_are_searched_filtered_and_paged(client):
    ids = [number for number, row in enumerate(toy_rows()) if row["label"] == "food" and "ea" in row["text"]]
    found = client.get("/examples", params={"search": "EA", "label": "Food", "offset": 1, "limit": 1}).json()
    assert (found["total"], [one["id"] for one in found["examples"]]) == (len(ids), ids[1:2]) and len(ids) > 1


def test_a_correction_sent_twice_is_one_edit(client):
    body = {"texts": [toy_rows()[0]["text"], "piano"], "labels": ["sport", "music"]}
    assert client.post("/corrections", json=body).json() == {
        "added": 1,
        "relabelled": 1,
        "unchanged": 0,
        "ids": [0, 12],
    }
    assert client.post("/corrections", json=body).json() == {
        "added": 0,
        "relabelled": 0,
        "unchanged": 2,
        "ids": [0, 12],
    }
    assert len(client.get("/history").json()["history"]) == 1


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("POST /predict", "{}", 422, "texts: Field required"),
        ("POST /predict", '{"texts": "one"}', 422, "texts: Input should be a valid list (got 'one')"),
        ("POST /predict", '{"texts": ["a", 5]}', 422, "texts[1]"),
        ("POST /predict", '{"texts": ["\\ud800"]}', 422, "texts[0]"),
        ("POST /predict", '{"texts": ["a"], "explian": true}', 422, "explian"),
        ("POST /predict", '{"texts": ["a"], "text_pairs": []}', 422, "text_pairs"),
        ("POST /predict", '{"texts": [', 422, "not valid JSON"),
        ("POST /", '{"inputs": NaN}', 422, "inputs"),
        ("POST /examples", '{"texts": ["a", "b"], "labels": ["x"]}', 422, "1 labels for 2"),
        ("POST /examples", '{"texts": [" "], "labels": ["x"]}', 422, "texts[0] is blank"),
        ("POST /examples", '{"texts": ["a"], "labels": [["x", "y"]]}', 422, "labels[0]"),
        ("POST /examples", '{"texts": ["a"], "labels": ["x"], "ids": [0]}', 422, "id 0 is taken"),
        ("PATCH /examples/0", "{}", 422, "`label`"),
        ("PATCH /examples/99", '{"label": "x"}', 404, "'99'"),
        ("GET /examples?limit=-1", None, 422, "limit"),
        ("GET /inbox", None, 404, "no inbox"),
    ],
)
def test_bad_input_is_refused_by_name(client, route, body, status, words):
    answer = client.request(*route.split(), content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, client.get("/history").json()["history"]) == (status, [])
    assert words in answer.json()["error"]


def test_the_limits_are_stated_and_enforced(client):
    assert "1,000 texts in 5,000,000 bytes" in client.get("/docs").text
    assert "at most 1000" in client.post("/predict", json={"texts": ["a"] * 1001}).json()["error"]
    assert client.post("/predict", json={"texts": ["a"] * 17, "words": True}).status_code == 422
    assert client.post("/predict", json={"texts": ["a" * 5_000_000]}).status_code == 413
    assert client.post("/predict", content=iter([b" " * 3_000_000] * 2)).status_code == 413
    assert "Content-Type" in client.post("/predict", data={"texts": "a"}).json()["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "127.0.0.1:9", "Origin": "http://127.0.0.1:9"}, 200),
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "localhost.elsewhere.example"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_page_elsewhere_can_neither_read_nor_edit(client, headers, status):
    assert client.get("/examples", headers=headers).status_code == status
    assert client.delete("/examples/0", headers=headers).status_code == status


def test_a_token_guards_all_that_holds_data(exported, monkeypatch):
    monkeypatch.setenv("RETRIEVAL_CLS_TOKEN", "open sesame")
    with client_of(exported) as client:
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods:
                answer = client.request(method, path, headers={"Authorization": "Bearer wrong"})
                assert answer.status_code == (200 if path == "/health" else 401)
        headers = {"Authorization": "Bearer open sesame", "Host": "router.example"}
        assert client.get("/examples", headers=headers).is_success


def test_read_only_refuses_edits_and_still_follows_the_folder(exported, command):
    with client_of(exported, read_only=True) as client:
        assert "--read-only" in client.delete("/examples/0").json()["error"]
        command("memory", "remove", exported, 0)
        assert client.get("/examples/0").status_code == 404


def test_a_damaged_folder_leaves_the_last_good_version_serving(client, exported):
    (exported / "saved_files.json").write_text("{")
    assert client.get("/examples").json()["total"] == 12
    assert "damaged" in client.delete("/examples/0").json()["error"]


def test_an_edit_that_cannot_be_saved_is_not_made(client, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("hf_retrieval_cls.storage.writer.write_memory", full)
    answer = client.delete("/examples/0")
    assert answer.status_code == 503 and "disk is full" in answer.json()["error"]
    assert client.get("/examples/0").is_success and not client.get("/history").json()["history"]


def test_metrics_count_labels_and_drift_and_hold_no_text(client, exported):
    texts = ["piano song drum", "soup tea", ""]
    client.post("/predict", json={"texts": texts})
    client.get("/examples/piano"), client.get("/piano"), client.get("/examples?search=piano")
    page, expected = client.get("/metrics").text, load(exported).predict(texts[:2])
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    def total(name):
        return sum(sample.value for sample in samples if sample.name == f"retrieval_cls_{name}")

    assert (total("texts_total"), total("labels_total"), total("request_seconds_count")) == (2, 2, 4)
    assert total("unfamiliar_total") == sum(found.unfamiliar for found in expected) and "piano" not in page


def test_a_torch_model_with_tags_is_served_and_a_new_one_in_its_folder_takes_over(encoder, tmp_path):
    instant(encoder, tagged_rows()).save_pretrained(tmp_path)
    with client_of(tmp_path) as client:
        (name,) = client.post("/examples", json={"texts": ["piano tea"], "labels": [["music", "food"]]}).json()["ids"]
        assert client.patch(f"/examples/{name}", json={"labels": []}).json()["labels"] == []
        assert client.get("/status").json()["estimate"]["stale"]
        assert client.post("/estimate", json={}).is_success and not load(tmp_path).estimate["stale"]
        client.post("/undo"), client.post("/undo")  # or the save would lose them, and be refused
        instant(encoder).save_pretrained(tmp_path)
        assert not client.get("/status").json()["multi_label"]


def test_a_folder_of_the_first_format_takes_edits(tmp_path):
    first = next((ROOT / "tests" / "fixtures" / "format-1").rglob("model.safetensors")).parent
    with client_of(folder := shutil.copytree(first, tmp_path / "old")) as client:
        for number in (0, 1):
            assert client.delete(f"/examples/{load(first).examples()[number]['id']}").is_success
    assert load(folder).examples() == load(first).examples()[2:]


def test_the_inbox_is_reviewed_in_suggest_s_order_and_progress_survives_a_restart(exported, tmp_path):
    rows = [{"id": f"T{n}", "text": row["text"], "team": "=a"} for n, row in enumerate(toy_rows(5, seed=7))]
    inbox = write_lines(tmp_path / "inbox.jsonl", [*rows, {"id": "T99", "text": ""}])

    first, second = (item["row"] for item in suggest(load(exported), inbox, 2))
    with client_of(exported, inbox=inbox) as client:
        assert client.post("/inbox/labels", json={"rows": [15], "labels": ["music"]}).status_code == 422
        client.post("/inbox/labels", json={"rows": [first], "labels": ["music"]})
        client.post("/inbox/skips", json={"rows": [second]})
    with client_of(exported, inbox=inbox) as client:
        assert not {first, second} & {one["row"] for one in tickets(client) if not one["is_check"]}
        progress = client.get("/inbox").json()
        assert [progress[name] for name in ("rows", "labelled", "skipped", "blank")] == [16, 1, 1, 1]
        header, *table = openpyxl.load_workbook(io.BytesIO(client.get("/inbox/table.xlsx").content)).active.values
        assert (header[-1], table[first][:3]) == ("correction", tuple(rows[first].values()))
        assert [line[-1] for line in table] == ["music" if row == first else None for row in range(16)]
        client.delete("/inbox/skips"), client.post("/undo")
        assert [client.get("/inbox").json()[name] for name in ("labelled", "skipped")] == [0, 0]


def test_a_purge_does_what_the_command_does(exported):
    with client_of(exported) as server:
        texts = ["my secret", "a copy", "a copy"]
        server.post("/examples", json={"texts": texts, "labels": ["food"] * 3, "ids": ["a", "b", "c"]})
        assert server.delete("/examples/a").is_success and server.delete("/examples/a").status_code == 404
        assert "Hub repository" in server.delete("/examples/a?purge=true").json()["notes"][0]
        assert not any(b"my secret" in path.read_bytes() for path in exported.iterdir())
        assert server.delete("/examples/a?purge=true").status_code == 404
        note, *_ = server.delete("/examples/b?purge=true").json()["notes"]
        assert "same text under the id 'c'" in note
        load(exported).save_pretrained(exported / "replaced-1")
        server.delete("/examples/c?purge=true")
        assert files_with(exported, "a copy") == [] and len(load(exported / "replaced-1").examples()) == 12


def test_a_correction_s_answer_has_the_id_of_every_row(client):
    body = {
        "texts": ["piano", "a drum", "piano", toy_rows()[3]["text"]],
        "labels": ["food"] * 4,
        "ids": [0, "T", 5, "U"],
    }
    answer = client.post("/corrections", json=body).json()
    assert answer["ids"] == [12, "T", 12, 3] and "The ids 0 belong to other texts" in answer["notes"][0]
    assert client.delete(f"/examples/{answer['ids'][0]}?purge=true").json()["text"] == "piano"
    again = client.post("/corrections", json=body).json()
    assert again["ids"] == [None, "T", None, 3] and "has been erased" in again["notes"][0]
