"""Erasing a text from a model and from all that its folder holds."""

import io
import os
import pickle
import random
import shutil
import zipfile
from datetime import date

import openpyxl
import pytest

from hf_retrieval_cls import UsageError, fit, load, retrain
from hf_retrieval_cls.encoding.mail import message_of
from hf_retrieval_cls.memory.erasing import Doomed
from hf_retrieval_cls.memory.rows import Example
from hf_retrieval_cls.storage.collected import Collected
from tests.serving import client_of, eventually, inbox_texts, tickets
from tests.support import each_undo, in_other_processes, instant, scores, toy_rows, trained, write_lines
from tests.training.live_models import editing

MARK = "zq4111"


def holders(folder, mark=MARK):
    """The files that have the mark in any case, also inside a workbook."""

    def contents(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    return [path for path in folder.rglob("*") if path.is_file() and mark.encode() in contents(path).lower()]


def workbook(rows, hidden=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if hidden:
        book.create_sheet("notes").append([hidden])
        book["notes"].sheet_state = "hidden"
    book.save(file := io.BytesIO())
    return file.getvalue()


def upload(client, content, name="inbox.csv"):
    answer = client.put(f"/uploads/inbox?name={name}", content=content)
    assert answer.is_success, answer.text
    return answer.json()


@pytest.mark.parametrize(
    "text",
    [
        "card 4111 1111 please",
        "CARD 4111\u00a01111",
        "card 4111\n> 1111",
        "<p>4111&nbsp;<b>1111</b></p>",
        "<td>4111</td><td>1111</td>",
        "４１１１ 11\u200b11",
    ],
)
def test_a_phrase_is_found_however_it_is_spelled(text):
    assert Doomed.containing(" 4111  1111").matches(text) and not Doomed.containing("4111 1112").matches(text)


def test_a_phrase_is_found_in_a_link():
    assert Doomed.containing("reg=AB12").matches("https://example.org/?a=1&reg=AB12")


def test_a_purge_of_a_signed_mail_means_its_message_and_one_of_a_form_means_no_other_form():
    message = "Please close the account of my late father"
    form = "You have a new message from the contact form\nName: Sam\nText: {}"
    examples = [
        Example(0, f"{message}\n\nKind regards\nSam", None, ("a",)),
        Example(1, form.format("Hi"), None, ("a",)),
    ]
    doomed = Doomed.copies_of(examples, message_of)
    texts = (message, f"{message}\n\nSent from my iPhone", form.format("Where is it?"))
    assert list(map(doomed.matches, texts)) == [True, True, False]


def test_a_purge_means_copies_of_its_text_and_not_every_mail_that_is_signed_so():
    long = "Please close the account of my late father"
    doomed = Doomed.copies_of([Example(0, "Thanks", None, ("a",)), Example(1, long, None, ("a",))], message_of)
    assert all(
        map(
            doomed.matches,
            [
                "thanks",
                "Thanks\n\nSent from my iPhone",
                "<p>Thanks</p>",
                "Any news?\n> " + long.replace("of ", "of\n> "),
            ],
        )
    )
    assert not any(map(doomed.matches, ["Thanksgiving", "Where is my card?\nThanks", f"{long} and his card"]))


def test_a_sender_s_address_erases_their_row_and_not_another_s_with_the_same_text(exported, command):
    table = f"text,from,status\ncancel it,{MARK}@example.org,open\ncancel it,bo@example.org,open\n".encode()
    with client_of(exported) as client:
        upload(client, table)
        command("memory", "erase", exported, "--text", MARK)
        assert inbox_texts(client) == ["cancel it"]
        upload(client, table.replace(b"open", b"closed"), "again.csv")
        assert inbox_texts(client) == ["cancel it"] and holders(exported) == []
        assert client.post("/corrections", json={"texts": ["cancel it"], "labels": ["food"]}).json()["added"] == 1
        assert "To erase it, purge 12" in command("memory", "erase", exported, "--text", "bo@example.org").err


@pytest.mark.parametrize("option", ["checks", "machine_labelled"])
def test_it_stays_out_of_a_model_that_is_made_from_this_one(encoder, tmp_path, option, caplog):
    rows = [{"text": f"tea {MARK}", "label": "food"}, {"text": "a drum", "label": "sport"}]
    model = instant(encoder, [*toy_rows(), rows[0]])
    model.erase(MARK)
    model.save_pretrained(tmp_path / "old")
    new = fit(tmp_path / "old", encoder=encoder, quality="instant", output_dir=tmp_path / "new", **{option: rows})
    assert holders(tmp_path) == [] and new.examples()[-1]["text"] == "a drum" and "has been erased" in caplog.text


def test_it_stays_out_of_a_corpus_that_is_given_again_and_of_a_model_that_replaces_this_one(encoder, tmp_path):
    options = {"corpus": [f"tea {MARK}", "no rain", "a goal"], "max_steps": 3}
    fit(toy_rows(), encoder=encoder, fusion="reranker", fusion_k=2, output_dir=tmp_path, **options)
    with editing(tmp_path) as model:
        model.erase(MARK)
    fit(toy_rows(), encoder=encoder, fusion="reranker", fusion_k=2, output_dir=tmp_path, **options)
    assert holders(tmp_path) == [] and load(tmp_path)._parts.store.memory.purged


def test_it_shows_what_contains_the_phrase_and_a_dry_run_changes_nothing(exported, command):
    with editing(exported) as model:
        model.remove_examples(model.add_examples([f"tea {MARK}", f"gone {MARK.upper()}"], "food")[1])
    before = {path: path.read_bytes() for path in holders(exported)}
    shown = command("memory", "erase", exported, "--text", MARK, "--dry-run").rows
    assert [(row["place"], row["id"]) for row in shown] == [("memory", 12), ("history", 13)]
    assert {path: path.read_bytes() for path in holders(exported)} == before

    erased = command("memory", "erase", exported, "--text", MARK)
    assert erased.rows == shown and "Hub repository" in erased.err and holders(exported) == []
    assert "No text" in command("memory", "erase", exported, "--text", MARK).err
    assert [entry["action"] for entry in load(exported).history()] == ["add", "remove", "purge"]


def test_a_blank_phrase_and_one_that_is_in_every_example_are_refused(encoder):
    model = instant(encoder)
    for phrase in (" ", None, 4111):
        with pytest.raises(UsageError, match="text"):
            model.erase(phrase)
    everywhere = instant(encoder, [row | {"text": f"hi {row['text']}"} for row in toy_rows()])
    with pytest.raises(UsageError, match="All 12 examples"):
        everywhere.erase("hi")
    assert len(everywhere.examples()) == len(model.examples()) == 12


def test_what_it_cannot_reach_is_named(encoder, tmp_path):
    model = fit(toy_rows(), encoder=encoder, max_steps=1, output_dir=tmp_path)
    model.add_examples("tea", "food", ids=f"{MARK}@example.org")
    (tmp_path / "collected.sqlite.bak").write_text(MARK)
    notes = " ".join(model.erase(MARK)["notes"])
    assert all(words in notes for words in ("in an id", "its weights", "'collected.sqlite.bak'", "Hub repository"))
    assert MARK.encode() not in pickle.dumps(model.provenance)


def test_a_purge_by_id_reaches_the_inbox_and_signed_copies_in_the_traffic(exported):
    text = f"my card {MARK}"
    with client_of(exported, collect=True) as client:
        client.post("/predict", json={"texts": [f"{text}\n\nSent from my iPhone", "no rain"]})
    with client_of(exported, collect=True) as client:
        upload(client, f"text\nsoup\n{text}\na goal\n".encode())
        client.post("/examples", json={"texts": [text], "labels": ["food"], "ids": ["S"]})
        name = client.get("/inbox").json()["id"]
        assert client.delete("/examples/S?purge=true").is_success
        assert holders(exported) == [] and inbox_texts(client) == ["soup", "a goal"]
        assert client.get("/inbox").json()["id"] == name

        client.post("/predict", json={"texts": [f"{text}\n\nSent from my iPhone", text]})
        assert "has been erased" in upload(client, f"text\n{text}\ntea\n".encode())["notes"][-1]
        assert inbox_texts(client) == ["tea"]
    assert holders(exported) == [] and [one.text for one in Collected(exported).texts("sample")] == ["no rain"]


def test_an_example_that_is_erased_beside_a_running_server_is_not_collected(exported, command):
    command("memory", "add", exported, "--text", f"tea {MARK}", "--label", "food")
    with client_of(exported, collect=True) as client:
        client.post("/predict", json={"texts": ["no rain"]})
        eventually(lambda: Collected(exported).texts())
        command("memory", "erase", exported, "--text", MARK)
        client.post("/predict", json={"texts": [f"tea {MARK}", "a goal"]})
    assert [one.text for one in Collected(exported).texts()] == ["no rain", "a goal"]


def test_a_workbook_keeps_its_other_rows_with_their_dates(exported, command):
    rows = [["text", "from", "day"], ["soup", f"{MARK}@example.org", None], ["a goal", "bo", date(2026, 3, 3)]]
    with client_of(exported) as client:
        upload(client, workbook(rows, hidden=MARK), "inbox.xlsx")
        assert [row["text"] for row in command("memory", "erase", exported, "--text", MARK).rows] == ["soup"]
        assert holders(exported) == [] and inbox_texts(client) == ["a goal"]
        *_, last = openpyxl.load_workbook(io.BytesIO(client.get("/inbox/table.xlsx").content)).active.values
    assert last[:2] == ("a goal", "bo") and last[2].date() == date(2026, 3, 3)


def test_a_server_s_own_file_is_named_and_its_erased_rows_are_not_offered(exported, command, tmp_path):
    inbox = write_lines(tmp_path / "inbox.jsonl", [{"text": f"tea {MARK}"}, {"text": "a goal"}])
    with client_of(exported, inbox=inbox) as client:
        assert len(tickets(client)) == 2
        assert "inbox.jsonl is your own file" in command("memory", "erase", exported, "--text", MARK).err
        assert [one["text"] for one in tickets(client)] == inbox_texts(client) == ["a goal"]


def test_an_erased_text_does_not_come_back_with_a_file_or_from_a_machine(exported, command, tmp_path):
    rows = [{"text": f"tea {MARK}", "label": "food"}, {"text": "a drum", "label": "sport"}]
    week = write_lines(tmp_path / "week.jsonl", rows)
    command("memory", "apply", exported, week)
    command("memory", "erase", exported, "--text", MARK)
    for words in (["apply"], ["add"], ["add", "--source", "machine"]):
        result = command("memory", words[0], exported, week, *words[1:])
        assert "has been erased" in result.out + result.err
    with editing(exported) as model:
        assert model.add_examples(f"tea {MARK}", "food", source="machine") == [None]
    assert holders(exported) == []


def test_a_corpus_loses_the_text_and_no_score_changes_by_that(encoder, tmp_path, command):
    model = trained(encoder, tmp_path / "run", steps=0, fusion="reranker")
    model.set_corpus([f"tea {MARK}", "no rain", "a goal", "some cake"])
    model.save_pretrained(tmp_path / "model")
    assert command("memory", "erase", tmp_path / "model", "--text", MARK).rows[0]["place"] == "corpus"
    assert holders(tmp_path / "model") == [] and scores(load(tmp_path / "model")).equal(scores(model))


def test_an_unlabelled_text_is_found_by_its_words(encoder, tmp_path):
    texts = [f"tea {MARK} soup"]
    model = fit(encoder=encoder, label_descriptions={"food": "tea soup", "sport": "a goal"}, unlabelled=texts)
    model.save_pretrained(tmp_path)
    words = model._parts.encoder.encode(texts, [None]).arrays["words"].tobytes()
    assert words in (tmp_path / "memory_keys.safetensors").read_bytes()
    assert [found["text"] for found in model.erase(MARK)["found"]] == [None]
    model.save_pretrained(tmp_path)
    assert words not in (tmp_path / "memory_keys.safetensors").read_bytes()


def test_an_upload_that_a_kill_has_left_goes_at_the_next_start(exported):
    orphan = exported / "review_uploads" / ("0" * 32) / "table.csv"
    with client_of(exported) as client:
        upload(client, b"text\nsoup\n")
    orphan.parent.mkdir()
    orphan.write_text(f"text\n{MARK}")
    with client_of(exported) as client:
        assert holders(exported) == [] and inbox_texts(client) == ["soup"]


def plant_by_every_route(folder, encoder, generator):
    """Give each route a text of its own, in a spelling of its own. Return the table that was uploaded."""
    planted = []

    def text():
        words = [generator.choice(["tea", "goal", "rain"]), generator.choice([MARK, MARK.upper()]), str(len(planted))]
        planted.append(generator.choice(["{}", "{}\n\nSent from my iPhone", "Hello,\n{}"]).format(" ".join(words)))
        return planted[-1]

    rows = [*toy_rows(8), {"text": text(), "label": "food"}, {"text": "tea", "text_pair": text(), "label": "food"}]
    descriptions = {"sport": text()}
    table = [["text", "from"], [text(), "al"], ["soup", text()], [text(), "bo"], ["sun", "cy"]]
    fit(rows, encoder=encoder, label_descriptions=descriptions, max_steps=2, save_steps=1, output_dir=folder)
    load(folder).save_pretrained(folder / "replaced-1")
    with client_of(folder, collect=True) as client:

        def add(route, **more):
            body = {"texts": [text()], "labels": ["food"], **more}
            return client.post(route, json=body, headers={"Idempotency-Key": str(len(planted))}).json()["ids"][0]

        def review():
            upload(client, workbook(table, hidden=text()), "inbox.xlsx")
            client.post("/inbox/labels", json={"rows": [0], "labels": ["food"]})
            client.post("/inbox/skips", json={"rows": [2]})
            tickets(client)

        def drop_class():
            add("/examples", labels=["music"])
            client.post("/classes/drop", json={"label": "music"})

        routes = [
            lambda: add("/examples"),
            lambda: add("/examples", source="machine"),
            lambda: add("/corrections", source="check"),
            lambda: client.delete(f"/examples/{add('/corrections')}"),
            lambda: client.patch(f"/examples/{add('/examples')}", json={"label": "sport"}),
            lambda: client.post("/predict", json={"texts": [text(), "no rain"]}),
            drop_class,
            review,
        ]
        for route in generator.sample(routes, len(routes)):
            route()
    shutil.copytree(folder, folder.with_name("backup")).rename(folder / "backup")
    orphan = f"review_uploads/{'0' * 32}/table.csv"
    for leftover in (orphan, ".save-staging/memory_examples.jsonl", "earlier_encoders/.work/old/model.safetensors"):
        (folder / leftover).parent.mkdir(parents=True)
        (folder / leftover).write_text(text())
    return table


def erase_until_killed(folder, renames):
    replace = os.replace

    def replace_or_die(*paths):
        nonlocal renames
        if (renames := renames - 1) < 0:
            os._exit(9)
        replace(*paths)

    os.replace = replace_or_die
    with editing(folder) as model:
        model.erase(MARK)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ERASURES", "4"))))
def test_a_text_planted_by_every_route_is_in_no_file_also_after_a_retraining_and_a_kill(
    encoder, tmp_path, always_passing, seed
):
    generator = random.Random(seed)
    folder = tmp_path / "live"
    table = plant_by_every_route(folder, encoder, generator)
    assert len({path.relative_to(folder).parts[0] for path in holders(folder)}) >= 8
    if seed % 2:
        assert retrain(folder, max_steps=4)["swapped"]
    kept = [row["id"] for row in load(folder).examples() if MARK not in str(row).lower()]

    assert in_other_processes((erase_until_killed, folder, generator.randrange(30))) == [9]
    with editing(folder) as model:
        model.erase(MARK)
    assert holders(folder) == [] and [row["id"] for row in load(folder).examples()] == kept

    assert retrain(folder, max_steps=3)["swapped"]
    with client_of(folder, collect=True) as client:
        assert inbox_texts(client) == ["sun"]
        upload(client, workbook(table), "again.xlsx")
        assert inbox_texts(client) == ["sun"]
    model = load(shutil.copytree(folder, tmp_path / "copy"))
    for _ in each_undo(model):
        assert MARK not in str(model.examples()).lower()
    assert holders(folder) == []
