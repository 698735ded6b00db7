"""Several clients at the routes: conflicts, retries, reverts and who did what."""

import errno
import getpass
import itertools
import random

import pytest

from hf_retrieval_cls import load
from tests.serving import client_of
from tests.support import TEXTS, instant, toy_rows, write_lines

KEYS = itertools.count()


@pytest.fixture
def client(exported):
    with client_of(exported) as found:
        yield found


def version(client):
    return client.get("/status").headers["X-Model-Version"]


def headers(name, seen=None):
    return {"X-Editor": name, "Idempotency-Key": str(next(KEYS))} | ({"X-Based-On": seen} if seen else {})


def send(client, request, name="Ann", seen=None):
    route, body = request
    return client.request(*route.split(), json=body, headers=headers(name, seen))


def correction(text, label):
    return "POST /corrections", {"texts": [text], "labels": [label]}


RELABEL = "PATCH /examples/0", {"label": "sport"}
RENAME = "POST /classes/rename", {"old": "food", "new": "meals"}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (RELABEL, ("PATCH /examples/0", {"label": "weather"}), "this text"),
        (RELABEL, ("DELETE /examples/0", None), "Relabelled 1 example: sport"),
        (("DELETE /examples/0", None), RELABEL, "Removed 1 example"),
        (("DELETE /examples/0?purge=true", None), RELABEL, "Erased"),
        (correction("piano", "food"), correction("piano", "sport"), "Labelled 1 example: food"),
        (RENAME, correction("piano", "food"), "the class 'food'"),
        (RENAME, ("POST /examples", {"texts": ["piano"], "labels": ["Food"]}), "Renamed food to meals"),
        (RENAME, ("POST /classes/merge", {"labels": ["sport"], "into": "food"}), "Renamed"),
        (correction("piano", "food"), ("POST /classes/drop", {"label": "food"}), "the class 'food'"),
        (("DELETE /threshold", None), ("POST /estimate", {"target_precision": 0.1}), "the threshold"),
        (RELABEL, ("POST /undo", None), "the model"),
    ],
)
def test_an_edit_that_conflicts_is_refused_with_what_changed_and_who(client, first, second, words):
    seen = version(client)
    assert send(client, first, "Ann%20M%C3%BCller", seen).is_success
    refusal = send(client, second, "Bob", seen)
    assert (
        refusal.status_code == 409 and words in refusal.json()["error"] and "by Ann Müller" in refusal.json()["error"]
    )
    assert [refusal.json()["conflict"]] == client.get("/history").json()["history"]


def test_edits_of_other_things_and_edits_that_were_taken_back_are_no_conflict(client):
    seen = version(client)
    send(client, RENAME)
    send(client, correction("piano", "sport"))
    client.post(f"/history/{send(client, RELABEL).headers['X-Action']}/revert")
    assert send(client, ("PATCH /examples/0", {"label": "weather"}), "Bob", seen).is_success


def test_a_name_that_now_means_another_class_is_a_conflict(client):
    seen = version(client)
    send(client, RENAME), send(client, ("POST /classes/rename", {"old": "weather", "new": "food"}))
    assert "Renamed food to meals" in send(client, correction("tea", "food"), seen=seen).json()["error"]


def test_an_undo_outdates_only_what_it_changed_and_another_model_all(client, exported, encoder):
    send(client, RELABEL)
    seen = version(client)
    client.post("/undo")
    assert "Took back edit 1" in send(client, ("DELETE /examples/0", None), seen=seen).json()["error"]
    assert send(client, ("DELETE /examples/1", None), seen=seen).status_code == 200
    client.post("/undo")
    seen = version(client)
    instant(encoder, toy_rows(seed=5)).export(exported)
    assert "another model" in send(client, RELABEL, seen=seen).json()["error"]
    assert "X-Based-On" in send(client, RELABEL, seen="7").json()["error"]


@pytest.mark.parametrize(
    "request_", [("POST /examples", {"texts": ["piano"], "labels": ["music"]}), RENAME, ("POST /undo", None)]
)
def test_an_edit_that_is_sent_twice_happens_once_also_across_a_restart(exported, request_):
    route, body = request_
    with client_of(exported) as client:
        send(client, correction("drum", "sport")), send(client, correction("band", "sport"))
        same = headers("Ann", version(client))
        first = client.request(*route.split(), json=body, headers=same)
        history = load(exported).history()
    with client_of(exported) as client:
        second = client.request(*route.split(), json=body, headers=same)
    assert (second.json(), second.headers["Idempotent-Replayed"]) == (first.json(), "true")
    assert second.headers.get("X-Action") == first.headers.get("X-Action") and load(exported).history() == history


def test_a_key_on_another_request_or_after_a_failed_save_makes_the_edit(client, exported, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    same = headers("Ann")
    with monkeypatch.context() as patch:
        patch.setattr("hf_retrieval_cls.storage.writer.write_memory", full)
        assert client.delete("/examples/0", headers=same).status_code == 503
    assert (
        client.delete("/examples/0", headers=same).is_success and client.delete("/examples/1", headers=same).is_success
    )
    assert len(load(exported).examples()) == 10
    client.delete("/examples/0?purge=true")
    assert toy_rows()[0]["text"].encode() not in (exported / "review.sqlite").read_bytes()


def test_a_receipt_whose_edit_a_crash_kept_from_being_saved_does_not_count(exported, tmp_path):
    same, before = headers("Ann"), {path.name: path.read_bytes() for path in exported.iterdir()}
    with client_of(exported) as client:
        client.delete("/examples/0", headers=same)
    for name, content in before.items():
        (exported / name).write_bytes(content)
    for path in exported.glob("memory_history.*"):
        path.unlink()
    with client_of(exported) as client:
        client.delete("/examples/1")  # it takes the lost entry's id
        assert "Idempotent-Replayed" not in client.delete("/examples/0", headers=same).headers
    assert len(load(exported).examples()) == 10


def test_the_history_has_who_the_texts_and_the_labels_on_both_sides(exported, command, tmp_path):
    text = toy_rows()[0]["text"]
    with client_of(exported, inbox=write_lines(tmp_path / "inbox.jsonl", [{"text": "drum"}])) as client:
        send(client, RELABEL)
        command("memory", "remove", exported, 0)
        send(client, ("POST /inbox/skips", {"rows": [0]}), "Bob")
        client.post("/examples", json={"texts": ["piano"], "labels": ["music"], "ids": [0]})
        assert "since edit 3" in command("memory", "revert", exported, 2, status=2).err
        assert command("memory", "revert", exported, 3).rows[0]["by"] == getpass.getuser()
        found = client.get("/actions").json()["actions"]
    assert [(one["id"], one["by"], one["words"], one["taken_back_by"]) for one in found] == [
        (4, getpass.getuser(), "Took back edit 3: Added 1 example: music", None),
        (3, None, "Added 1 example: music", 4),
        ("mark-1", "Bob", "Skipped 1 text", None),
        (2, getpass.getuser(), "Removed 1 example: sport", None),
        (1, "Ann", "Relabelled 1 example: sport", None),
    ]
    changes = [(one["text"], one.get("before"), one.get("after")) for action in found for one in action["changes"]]
    assert changes == [
        ("piano", ["music"], None),
        ("piano", None, ["music"]),
        ("drum", None, None),
        (text, ["sport"], None),
        (text, ["food"], ["sport"]),
    ]
    assert command("memory", "history", exported, "--texts").rows[0]["changes"] == found[-1]["changes"]


@pytest.mark.parametrize(
    ("search", "first"),
    [("can’t", "a"), ("cant pay", "a"), ("cafe", "b"), ("CAFÉ", "b"), ("music", "b"), ("12", 12), ("id 12", 12)],
)
def test_a_search_finds_what_people_type(client, search, first):
    texts = ["order 12", "I can't pay", "the café", "music for 12 people, id 12"]
    body = {"texts": texts, "labels": ["food", "food", "music", "food"], "ids": [12, "a", "b", "c"]}
    client.post("/examples", json=body)
    assert client.get("/examples", params={"search": search, "newest_first": True}).json()["examples"][0]["id"] == first


class Ledger:
    """What the acknowledged edits add up to, worked out apart from the server. A class keeps its first name here."""

    def __init__(self):
        self.labels = {row["text"]: row["label"] for row in toy_rows()}
        self.names = {label: label for label in self.labels.values()}
        self.entries = {}  # by id: the dict that it wrote to, the key, and the values before and after

    def write(self, entry_id, table, key, value):
        self.entries[entry_id] = table, key, table.get(key), value
        table[key] = value

    def revert(self, entry_id, new_id):
        table, key, before, after = self.entries[entry_id]
        assert table[key] == after, "a revert has overwritten a later edit"
        self.write(new_id, table, key, before)

    def expected(self):
        return {text: self.names[label] for text, label in self.labels.items() if label}


class Person:
    def __init__(self, name, client, ledger):
        self.name, self.client, self.ledger, self.sent = name, client, ledger, []
        self.look()

    def look(self):
        answer = self.client.get("/examples")
        self.seen = answer.headers["X-Model-Version"]
        self.ids = {row["text"]: row["id"] for row in answer.json()["examples"]}
        self.labels, self.names = dict(self.ledger.labels), dict(self.ledger.names)

    def send(self, route, body=None):
        request = (*route.split(), body, headers(self.name, self.seen))
        answer = self.resend(request)
        assert answer.status_code in (200, 409), answer.text
        if answer.is_success:
            self.sent.append((request, answer.headers.get("X-Action")))
        return answer.headers.get("X-Action")

    def resend(self, request):
        method, path, body, own = request
        return self.client.request(method, path, json=body, headers=own)

    def edit(self, generator, step):
        text = generator.choice([*list(self.labels)[:3], "piano", "drum"])
        label = generator.choice([own for own in self.names if own != self.labels.get(text)])
        kind = generator.choice(["label", "label", "label", "remove", "rename"])
        if kind == "rename":
            if entry_id := self.send("POST /classes/rename", {"old": self.names[label], "new": f"class {step}"}):
                self.ledger.write(entry_id, self.ledger.names, label, f"class {step}")
            return
        if kind == "remove" and text in self.ids:
            label, entry_id = None, self.send(f"DELETE /examples/{self.ids[text]}")
        else:
            entry_id = self.send(*correction(text, self.names[label]))
        if entry_id:
            assert self.ledger.labels.get(text) == self.labels.get(text), "an edit has overwritten an unseen one"
            self.ledger.write(entry_id, self.ledger.labels, text, label)


@pytest.mark.parametrize("seed", range(3))
def test_three_clients_lose_no_edit_but_by_a_revert_that_names_it(client, exported, seed):
    def scores():
        return [found["scores"] for found in client.post("/predict", json={"texts": TEXTS}).json()["predictions"]]

    generator, ledger, reverts = random.Random(seed), Ledger(), 0
    people = [Person(name, client, ledger) for name in ("Ann", "Bob", "Cy")]
    for step in range(120):
        person, draw = generator.choice(people), generator.random()
        if draw < 0.3:
            person.look()
        elif draw < 0.4 and person.sent:
            request, entry_id = generator.choice(person.sent)
            assert person.resend(request).headers.get("X-Action") == entry_id
        elif draw < 0.6 and ledger.entries:
            entry_id, before = generator.choice(list(ledger.entries)[-6:]), scores()
            if new_id := person.send(f"POST /history/{entry_id}/revert"):
                ledger.revert(entry_id, new_id)
                reverts += 1
                if generator.random() < 0.5:
                    ledger.revert(new_id, generator.choice(people).send(f"POST /history/{new_id}/revert"))
                    assert scores() == before
        else:
            person.edit(generator, step)
        saved = client.get("/examples").json()["examples"]
        assert {row["text"]: row["label"] for row in saved} == ledger.expected() and len(saved) == len(
            ledger.expected()
        )
    assert [str(entry["id"]) for entry in load(exported).history()] == list(ledger.entries)
    assert reverts > 3
