"""What a server does when one of its two SQLite files cannot be used."""

import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from hf_retrieval_cls import load
from hf_retrieval_cls.server.collecting import prepare_collecting
from hf_retrieval_cls.storage.collected import Collected, today
from tests.serving import client_of
from tests.support import toy_rows, write_lines

EDIT = {"texts": ["a drum"], "labels": ["sport"]}


@pytest.fixture
def inbox(tmp_path):
    return write_lines(tmp_path / "inbox.jsonl", toy_rows(seed=5))


@pytest.fixture
def impatient(monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *given, **options: connect(*given, **options | {"timeout": 0.01}))


def assert_it_serves(client):
    assert client.post("/predict", json={"texts": ["tea"]}).is_success
    assert "retrieval_cls_texts_total" in client.get("/metrics").text
    assert client.post("/corrections", json=EDIT).is_success


@pytest.mark.parametrize("name", ["review.sqlite", "collected.sqlite"])
def test_a_damaged_file_stops_neither_predictions_nor_metrics_nor_edits(exported, inbox, name):
    model = load(exported)
    model.remove_examples(0, purge=True)
    model.save_pretrained(exported)
    (exported / name).write_bytes(b"not a database" * 100)
    prepare_collecting(str(exported))
    with client_of(exported, inbox=inbox, collect=True) as client:
        assert_it_serves(client)
        assert client.get("/status").json()["examples"] == 12
        assert any("damaged" in note for note in client.delete("/examples/1?purge=true").json()["notes"])
        if name == "review.sqlite":
            refusal = client.get("/inbox")
            assert refusal.status_code == 500 and "damaged" in refusal.json()["error"]
    assert (exported / name).read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("name", ["review.sqlite", "collected.sqlite"])
def test_a_locked_file_gives_a_503_only_where_it_is_needed(exported, inbox, impatient, name):
    prepare_collecting(str(exported))
    with client_of(exported, inbox=inbox, collect=True):
        pass
    with closing(sqlite3.connect(exported / name, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with client_of(exported, inbox=inbox, collect=True) as client:
            assert_it_serves(client)
            refusal = client.delete("/examples/1?purge=true")
            assert refusal.status_code == 503 and refusal.headers["Retry-After"] and "delete" not in refusal.text
            assert client.get("/examples/1").is_success
            other.execute("ROLLBACK")
            assert client.delete("/examples/1?purge=true").is_success


def test_a_full_disk_gives_a_503_and_the_edit_is_not_made(exported, inbox, monkeypatch):
    connect = sqlite3.connect

    def without_room(*given, **options):
        database = connect(*given, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", without_room)
    with client_of(exported, inbox=inbox) as client:
        refusal = client.post("/corrections", json=EDIT, headers={"Idempotency-Key": "k"})
        assert refusal.status_code == 503 and "full" in refusal.json()["error"] and load(exported).history() == []
        assert_it_serves(client)


def test_an_upsert_names_its_target_as_sqlite_before_3_35_requires(tmp_path, monkeypatch):
    connect = sqlite3.connect
    statements = []

    def traced(*given, **options):
        database = connect(*given, **options)
        database.set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    for _ in range(2):
        Collected(tmp_path).add([], Counter({("texts", ""): 2}), today())
    assert Collected(tmp_path).counts_since("")[0] == {("texts", ""): 4}
    assert set(re.findall(r"ON CONFLICT (\S)", " ".join(statements))) == {"("}
