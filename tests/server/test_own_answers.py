"""Each row of an inbox keeps its own answer, through downloads and uploads; and starting again."""

import csv
import io
import mimetypes
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from hf_retrieval_cls import load
from hf_retrieval_cls.data.uploads import added_columns, without_positions
from hf_retrieval_cls.server.making.replacing import replace_model
from hf_retrieval_cls.storage.atomic import folder_lock
from tests.serving import client_of, eventually, tickets
from tests.support import LABELS, instant, tagged_rows, toy_rows, write_lines


def sheet(client):
    eventually(lambda: client.get("/inbox").json()["is_ready"])
    return list(csv.DictReader(io.StringIO(client.get("/inbox/table.csv").content.decode("utf-8-sig"))))


def as_csv(rows):
    writer = csv.DictWriter(file := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def upload(client, kind, rows, **query):
    return client.put(f"/uploads/{kind}", params={"name": "table.csv", **query}, content=as_csv(rows))


@pytest.mark.parametrize("ids", ["none", "own", "taken"])
def test_whatever_the_order_each_row_has_the_last_answer_that_it_was_given(exported, tmp_path, ids):
    generator = random.Random(ids)
    texts = ["no piano"] * 4 + ["a drum"] * 3 + ["my band"]
    names = {"none": [None] * 8, "own": [f"R-{n}" for n in range(8)], "taken": range(8)}[ids]
    rows = [
        {"text": text} if name is None else {"id": name, "text": text} for name, text in zip(names, texts, strict=True)
    ]
    given = {}
    with client_of(exported, inbox=str(write_lines(tmp_path / "inbox.jsonl", rows))) as client:
        for _ in range(14):
            label = generator.choice(LABELS)
            checks = [one for one in tickets(client, only_checks=True) if one["row"] not in given]
            if checks and generator.random() < 0.5:
                row = checks[0]["row"]
                answer = client.post("/inbox/answers", json={"ticket": checks[0]["ticket"], "labels": [label]})
            else:
                row = generator.randrange(8)
                answer = client.post("/inbox/labels", json={"rows": [row], "labels": [label]})
            answer.raise_for_status()
            given[row] = label
            table = sheet(client)
            assert {place: one["correction"] for place, one in enumerate(table) if one["correction"]} == given
            known = {texts[place] for place in given}
            inherits = [place not in given and text in known for place, text in enumerate(texts)]
            assert [bool(one.get("inherited_label")) for one in table] == inherits
        again = upload(client, "labels", table).json()
        assert (again["added"], again["relabelled"], again["unchanged"]) == (0, 0, len(given))


def test_last_week_s_answer_is_only_inherited_and_stays(exported):
    with client_of(exported) as client:
        for name, label in (("old", "food"), ("new", "sport")):
            upload(client, "inbox", [{"id": name, "text": "no piano"}])
            assert [(one.get("inherited_label"), one["correction"]) for one in sheet(client)] == [
                (None if name == "old" else "food", "")
            ]
            client.post("/inbox/labels", json={"rows": [0], "labels": [label]})
    assert [(one["id"], one["label"]) for one in load(exported).examples()[12:]] == [("old", "food"), ("new", "sport")]


def test_an_uploaded_download_shows_no_old_guess_on_a_check(exported):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": "no piano", "Customer": "Acme"}])
        upload(client, "inbox", sheet(client)).raise_for_status()
        assert tickets(client, only_checks=True)[0]["columns"] == [["Customer", "Acme"]]


def test_an_old_download_brings_only_what_was_typed_in_any_order_and_no_erased_text(exported):
    rows = [{"text": text} for text in ("no piano", "no piano", "a drum", "my band", "the song")]
    with client_of(exported) as client:
        client.post("/corrections", json={"texts": ["the song of Tom"], "labels": ["food"]})
        upload(client, "inbox", rows)
        for row, label in enumerate(["food", "sport", "food", "food"]):
            last = client.post("/inbox/labels", json={"rows": [row], "labels": [label]}).headers["X-Action"]
        old = sheet(client)[::-1]
        assert "Tom" in str(old)
        client.post(f"/history/{last}/revert").raise_for_status()
        client.post("/corrections", json={"texts": ["a drum"], "labels": ["weather"]})
        stamp = client.get("/status").json()["inbox_stamp"]
        assert client.post("/erasures", json={"text": "of Tom"}).json()["erased"] == {"memory": 1}
        assert client.get("/status").json()["inbox_stamp"] == stamp
        old[0]["correction"] = "sport"
        upload(client, "inbox", old).raise_for_status()
        assert "left as they are now: 2 of its rows" in str(upload(client, "labels", old).json()["notes"])
        assert [one["text"] for one in sheet(client)] == [one["text"] for one in old]
    assert [one["label"] for one in load(exported).examples()[12:]] == ["food", "sport", "weather", "sport"]
    assert not [path for path in exported.rglob("*") if path.is_file() and b"of Tom" in path.read_bytes()]


def test_erasing_an_example_spares_the_rows_of_a_served_sheet_that_only_quote_it(exported, tmp_path):
    with client_of(exported) as client:
        client.post("/corrections", json={"texts": ["the song of Tom"], "labels": ["food"]})
        upload(client, "inbox", [{"text": "the song"}])
        (tmp_path / "sheet.csv").write_bytes(as_csv(sheet(client)))
        client.delete("/uploads/inbox")
    with client_of(exported, inbox=str(tmp_path / "sheet.csv")) as client:
        erasure = client.post("/erasures", json={"text": "of Tom"}).json()
        assert erasure["erased"] == {"memory": 1} and "is your own file" in str(erasure["notes"])
        assert [one["text"] for one in sheet(client)] == ["the song"] and "Tom" not in str(sheet(client))


def test_none_of_these_in_a_table_is_the_class_for_none_that_the_model_has(encoder, tmp_path):
    instant(encoder, none_label="Other", output_dir=tmp_path / "model")
    with client_of(tmp_path / "model") as client:
        upload(client, "labels", [{"text": "no piano", "label": "None of these"}]).raise_for_status()
    assert load(tmp_path / "model").examples()[-1]["label"] == "Other"


def test_a_second_table_is_one_edit_and_its_class_for_none_is_never_routed(exported):
    rows = [{"text": "no piano", "label": "none of these"}, {"text": "a drum", "label": "Food"}]
    with client_of(exported) as client:
        preview = upload(client, "labels", rows, preview=True).json()
        assert (preview["added"], preview["new_classes"], preview["label_columns"]) == (2, ["none of these"], ["label"])
        assert not load(exported).history()
        action = upload(client, "labels", rows).headers["X-Action"]
        assert [found.label for found in load(exported).predict(["no piano", "a drum"])] == [None, "food"]
        client.post(f"/history/{action}/revert").raise_for_status()
    assert load(exported).labels == LABELS


def test_a_second_table_of_tags(encoder, tmp_path):
    instant(encoder, tagged_rows()).export(tmp_path / "tags")
    with client_of(tmp_path / "tags") as client:
        upload(client, "labels", [{"text": "no piano", "labels": "food|sport"}]).raise_for_status()
    assert load(tmp_path / "tags").examples()[-1]["labels"] == ["food", "sport"]


def test_starting_again_sets_the_old_model_aside_whole_and_keeps_erased_texts_out(exported, encoder):
    rows = [row | {"label": "None of these" if row["label"] == "food" else "other"} for row in toy_rows(5)]
    with client_of(exported, encoder=encoder) as client:
        client.post("/corrections", json={"texts": ["my secret drum"], "labels": ["food"]})
        client.post("/erasures", json={"text": rows[0]["text"]}).raise_for_status()
        before = load(exported)
        assert upload(client, "examples", rows).status_code == 409
        assert upload(client, "examples", rows, replaces="another.0.0").status_code == 409
        started = upload(client, "examples", rows, replaces=client.get("/status").json()["version"]).json()
        assert started["rows"] == len(rows) - 1 and "erased" in str(started["notes"])
        job = eventually(lambda: (job := client.get("/status").json()["job"])["state"] != "running" and job)
        assert job["state"] == "done", job
        assert client.get("/status").json()["none_label"] == "None of these"
        old = load(exported / job["result"]["set_aside"])
        assert (old.examples(), old.history()) == (before.examples(), before.history())
        assert [one["text"] for one in load(exported).examples()] == [row["text"] for row in rows[1:]]
        assert (exported / "encoder.onnx").exists()
        assert (load(exported).estimate["rows"], load(exported).estimate["stale"]) == (len(rows) - 1, False)
        client.post("/erasures", json={"text": "secret"}).raise_for_status()
    assert not [path for path in exported.rglob("*") if path.is_file() and b"my secret drum" in path.read_bytes()]


def test_a_script_is_a_script_whatever_the_system_says(exported):
    mimetypes.init()
    mimetypes.add_type("text/plain", ".js")
    assert client_of(exported).get("/page/main.js").headers["Content-Type"].startswith("text/javascript")


@pytest.mark.parametrize("search", ['"no piano"', "“piano”", "piano, no", "piano,no", "piano?"])
def test_a_search_passes_over_punctuation(exported, search):
    with client_of(exported) as client:
        client.post("/corrections", json={"texts": ["no piano"], "labels": ["food"]})
        assert [one["text"] for one in client.get("/examples", params={"search": search}).json()["examples"]] == [
            "no piano"
        ]


def answer_rows(client, *labels):
    for row, label in enumerate(labels):
        client.post("/inbox/labels", json={"rows": [row], "labels": [label]}).raise_for_status()


@pytest.mark.parametrize("way", ["page", "command"])
def test_a_correction_in_a_sorted_download_reaches_its_own_row_alone(exported, tmp_path, command, way):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": text} for text in ("no piano", "no piano", "no piano", "a drum of Tom")])
        answer_rows(client, "food", "sport")
        client.post("/erasures", json={"text": "of Tom"}).raise_for_status()
        rows = sheet(client)
        rows[0]["correction"] = "weather"
        rows[2]["correction"] = "food"
        if way == "page":
            upload(client, "labels", rows[::-1]).raise_for_status()
        else:
            (tmp_path / "sheet.csv").write_bytes(as_csv(rows[::-1]))
            command("memory", "apply", exported, tmp_path / "sheet.csv")
        assert [one["correction"] for one in sheet(client)] == ["weather", "sport", "food", ""]
        upload(client, "inbox", rows[::-1]).raise_for_status()
        assert [one["correction"] for one in sheet(client)] == ["", "food", "sport", "weather"]
    assert len(load(exported).examples()) == 15


@pytest.mark.parametrize("typed", ["sport", "weather"])
def test_the_command_leaves_last_week_s_ticket_alone(exported, tmp_path, command, typed):
    with client_of(exported) as client:
        for name, label in (("old", "food"), ("new", "sport")):
            upload(client, "inbox", [{"id": name, "text": "no piano"}])
            answer_rows(client, label)
        (tmp_path / "sheet.csv").write_bytes(as_csv([sheet(client)[0] | {"correction": typed}]))
    command("memory", "apply", exported, tmp_path / "sheet.csv")
    assert [one["label"] for one in load(exported).examples()[12:]] == ["food", typed]


def test_a_row_that_is_named_twice_is_added_once(exported):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": "no piano"}] * 2)
        assert client.post("/inbox/labels", json={"rows": [0, 0], "labels": ["food"]}).json()["added"] == 1


def test_another_router_s_columns_stay_through_every_round(exported):
    own = {"text": "no piano", "predicted_label": "Billing", "predicted_score": "0.5", "agent": "Bo"}
    with client_of(exported) as client:
        upload(client, "inbox", [own]).raise_for_status()
        first = sheet(client)
        upload(client, "inbox", first, name="again.csv").raise_for_status()
        assert first[0].items() > own.items() and sheet(client) == first


@pytest.mark.parametrize("route", ["preview", "inbox"])
def test_no_request_waits_for_the_folder_with_a_lock_that_an_edit_needs(exported, route):
    with client_of(exported) as client, ThreadPoolExecutor() as pool:
        worker = client.app.state.worker
        upload(client, "inbox", [{"text": "no piano"}])
        with folder_lock(exported):  # as an edit has it, before it takes the others
            if route == "preview":
                asked = pool.submit(client.post, "/erasures/preview", json={"text": "piano"})
            else:
                asked = pool.submit(client.get, "/inbox")
            wait([asked], timeout=0.5)
            pool.submit(worker.model._parts.store.annotate, lambda memory: memory).result(20)
            pool.submit(worker.inboxes.current).result(20)
        assert asked.result(60).is_success


def test_a_read_only_server_searches_nothing_for_an_erasure(exported):
    with client_of(exported, read_only=True) as client:
        assert client.post("/erasures/preview", json={"text": "piano"}).status_code == 403


def test_a_text_that_is_erased_while_a_new_model_is_saved_stays_erased(encoder, tmp_path, monkeypatch):
    folder = tmp_path / "model"
    instant(encoder, output_dir=folder)
    new = instant(encoder)
    save = new.save_pretrained
    with client_of(folder) as client:

        def save_and_erase(path):
            save(path)
            client.post("/erasures", json={"text": toy_rows()[0]["text"]}).raise_for_status()

        monkeypatch.setattr(new, "save_pretrained", save_and_erase)
        replace_model(folder, new)
        assert client.get("/status").json()["erased"]
    assert [one["text"] for one in load(folder).examples()] == [row["text"] for row in toy_rows()[1:]]


def test_a_long_text_that_a_workbook_has_cut_is_not_added_again(exported):
    with client_of(exported) as client:
        upload(client, "inbox", [{"id": "T-1", "text": "no piano " * 4000}])
        answer_rows(client, "food")
        sheet(client)
        again = client.put("/uploads/labels?name=a.xlsx", content=client.get("/inbox/table.xlsx").content).json()
        assert (again["added"], again["unchanged"]) == (0, 1)
        (row,) = sheet(client)
        typed = upload(client, "labels", [row | {"text": row["text"][:32_767], "correction": "sport"}]).json()
        assert (typed["added"], typed["relabelled"]) == (0, 1)


def test_a_text_in_two_places_is_previewed_once(exported):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": "no piano"}])
        answer_rows(client, "food")
        found = client.post("/erasures/preview", json={"text": "piano"}).json()
        assert (found["erased"], found["texts"], len(found["first"])) == ({"memory": 1, "inbox": 1}, 1, 1)


def test_a_download_whose_headers_were_tidied_is_still_known_as_one(exported, tmp_path, command):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": "no piano"}])
        answer_rows(client, "food")
        rows = [{name.replace("_", " ").title(): cell for name, cell in sheet(client)[0].items()}]
        client.post("/corrections", json={"texts": ["no piano"], "labels": ["sport"]})
        (tmp_path / "sheet.csv").write_bytes(as_csv(rows))
        assert "0 relabelled, 0 already so" in command("memory", "apply", exported, tmp_path / "sheet.csv").out
        upload(client, "inbox", rows).raise_for_status()
        assert tickets(client, only_checks=True)[0]["columns"] == []


@pytest.mark.parametrize(("column", "flags"), [("correction_2", []), ("final", ["--label-column", "final"])])
def test_a_correction_in_another_column_of_a_download_is_taken(exported, tmp_path, command, column, flags):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": "no piano"}])
        answer_rows(client, "food")
        (tmp_path / "sheet.csv").write_bytes(as_csv([sheet(client)[0] | {column: "sport"}]))
    command("memory", "apply", exported, tmp_path / "sheet.csv", *flags)
    assert [one["label"] for one in load(exported).examples()[12:]] == ["sport"]


def test_a_download_from_before_any_answer_does_not_overrule_a_colleague_s(exported, tmp_path, command):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": "no piano"}] * 2)
        rows = sheet(client)
        answer_rows(client, "food")
        (tmp_path / "sheet.csv").write_bytes(as_csv([rows[0], rows[1] | {"correction": "sport"}]))
        command("memory", "apply", exported, tmp_path / "sheet.csv")
        assert [one["correction"] for one in sheet(client)] == ["food", "sport"]


@pytest.mark.parametrize(
    ("names", "own"),
    [
        ("text predicted_label correction", "text predicted_label correction"),
        ("text abstain_reason correction", "text abstain_reason correction"),
        ("text predicted_label predicted_score note correction", "text note"),
        ("text nearest_example_1 correction", "text"),
        ("predicted_label text predicted_label_2 saved_label correction", "predicted_label text"),
        ("text predicted_label nearest_example_1 predicted_label_2 nearest_example_1_2", "text"),
    ],
)
def test_which_columns_count_as_added_by_us(names, own):
    assert without_positions(names.split(), added_columns(names.split())) == own.split()


def test_a_reused_id_does_not_make_the_start_of_a_text_the_same_ticket(exported):
    with client_of(exported) as client:
        upload(client, "inbox", [{"id": "T-7", "text": "no piano in my band"}])
        answer_rows(client, "food")
        upload(client, "inbox", [{"id": "T-7", "text": "no piano"}])
        upload(client, "labels", [sheet(client)[0] | {"correction": "sport"}]).raise_for_status()
    learned = [(one["text"], one["label"]) for one in load(exported).examples()[12:]]
    assert learned == [("no piano in my band", "food"), ("no piano", "sport")]


@pytest.mark.parametrize("name", ["correction", "Corrected"])
def test_a_table_s_own_notes_on_corrections_are_not_learned(exported, tmp_path, command, name):
    with client_of(exported) as client:
        upload(client, "inbox", [{"text": text, name: "typo fixed"} for text in ("no piano", "a drum")])
        first, second = sheet(client)
    ours = list(first)[-1]
    (tmp_path / "sheet.csv").write_bytes(as_csv([first | {ours: "music"}, second]))
    assert (
        f"'{name}' is filled in, and was not read" in command("memory", "apply", exported, tmp_path / "sheet.csv").err
    )
    assert [(one["text"], one["label"]) for one in load(exported).examples()[12:]] == [("no piano", "music")]


def test_an_upload_names_the_columns_that_it_leaves_out(exported):
    row = {"text": "no piano", "predicted_label": "food", "predicted_score": "0.4", "correction": ""}
    with client_of(exported) as client:
        (note,) = upload(client, "inbox", [row], preview=True).json()["notes"]
    assert "leaves out the columns 'predicted_label', 'predicted_score', 'correction'" in note
