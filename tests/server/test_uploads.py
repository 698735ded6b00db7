"""Uploads, and a server on an empty folder."""

import pytest

from hf_retrieval_cls import load
from hf_retrieval_cls.server import guard
from hf_retrieval_cls.server.making import jobs
from tests.serving import client_of, eventually, inbox_texts
from tests.support import write_lines

TABLE = b"id,text,team\nT1,soup today,a\nT2,,b\nT3,no rain,c\n"


@pytest.fixture
def client(exported):
    with client_of(exported) as found:
        yield found


def upload(client, content=TABLE, path="/uploads/inbox", **query):
    return client.put(path, content=content, params={"name": "today.csv", **query})


def files_under(folder):
    return {path for path in folder.rglob("*") if path.is_file() and not path.name.startswith((".", "review.sq"))}


def test_an_upload_is_previewed_then_becomes_the_inbox_and_outlasts_a_restart(client, exported):
    before = files_under(exported)
    found = upload(client, preview=True).json()
    assert (found["rows"], found["first"][0]["text"]) == (2, "soup today")
    assert found["notes"] == ["today.csv: passed over 1 with a blank text."]
    assert files_under(exported) == before and client.get("/inbox").status_code == 404
    assert upload(client, replaces="").is_success and upload(client, replaces="").is_success
    assert upload(client, b"text\npiano\n", replaces="").status_code == 409
    assert upload(client, b"text\npiano\n", name="later.csv").is_success and len(files_under(exported) - before) == 1
    with client_of(exported) as restarted:
        assert restarted.get("/inbox").json()["name"] == "later.csv"
        assert restarted.delete("/uploads/inbox").is_success
    assert files_under(exported) == before and client.get("/inbox").status_code == 404


def test_a_later_inbox_has_only_its_new_texts_encoded(client, monkeypatch):
    upload(client)
    assert inbox_texts(client) == ["soup today", "no rain"]
    encoder = type(client.app.state.served.model._parts.encoder)
    encode = encoder.encode
    encoded = []

    def noting(self, texts, pairs, **options):
        encoded.extend(texts)
        return encode(self, texts, pairs, **options)

    monkeypatch.setattr(encoder, "encode", noting)
    upload(client, b"text\nno rain\npiano\n")
    assert inbox_texts(client) == ["no rain", "piano"] and encoded == ["piano"]


def test_of_an_upload_and_the_flag_the_later_one_counts(exported, tmp_path):
    monday, tuesday = (write_lines(tmp_path / f"{day}.jsonl", [{"text": day}]) for day in ("monday", "tuesday"))
    with client_of(exported, inbox=monday) as client:
        upload(client)
    for inbox, name in ((monday, "today.csv"), (tuesday, "tuesday.jsonl")):
        with client_of(exported, inbox=inbox) as client:
            assert client.get("/inbox").json()["name"] == name


@pytest.mark.parametrize(
    "name", ["../../out.csv", "..\\..\\out.csv", "/out.csv", "a/../../../out.csv", "config.json", "a\0b.csv", "...csv"]
)
def test_no_name_leads_outside_the_folder_or_onto_a_file_of_the_model(client, exported, name):
    before = {path: path.read_bytes() for path in files_under(exported.parent)}
    upload(client, name=name)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert all(path.is_relative_to(exported / "review_uploads") for path in files_under(exported.parent) - set(before))


def test_a_link_in_place_of_the_uploads_is_not_followed(client, exported, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (exported / "review_uploads").symlink_to(elsewhere)
    assert "link" in upload(client).json()["error"] and not any(elsewhere.iterdir())


@pytest.mark.parametrize(
    ("content", "query", "words"),
    [
        (
            b"a,b\n1,2\n",
            {},
            "today.csv has no text column. Its columns are 'a', 'b'. Name one with “Text column” under Settings.",
        ),
        (b"", {}, "today.csv is empty"),
        (b"text,id\n,1\n", {}, "no text to review"),
        (b"%PDF-1.4", {}, "not a text file"),
        (b"PK\x03\x04 broken", {"name": "today.xlsx"}, "today.xlsx"),
        (TABLE, {"name": "today.exe"}, ".csv"),
        (b"text\n" + b"a\n" * 50_001, {}, "over 50,000 rows"),
    ],
    ids=range(7),
)
def test_a_file_s_problem_is_said_plainly_and_nothing_is_left(client, exported, content, query, words):
    before = files_under(exported)
    error = upload(client, content, **query).json()["error"]
    assert words in error and "review_uploads" not in error and "--" not in error and files_under(exported) == before


def test_advice_gives_a_setting_s_value_as_the_page_offers_it(client):
    assert "“Header row: 0” under Settings" in upload(client, b"soup today\nno rain\n", preview=True).text
    assert "“Quoting: No” under Settings" in upload(client, b'text,id\n"soup,1\nrain,2\n', preview=True).text


def test_the_limit_is_stated_and_holds_without_a_length_too(client, exported, monkeypatch):
    assert "50 MB and 50,000 rows" in client.get("/docs").text
    assert upload(client, b"text\n" + (b"tea " * 2000 + b"\n") * 700, preview=True).is_success
    monkeypatch.setattr(guard, "_UPLOAD_LIMIT", (100, "too large"))
    before = files_under(exported)
    assert upload(client, b"a" * 101).status_code == upload(client, iter([b"a" * 60] * 2)).status_code == 413
    assert files_under(exported) == before


def test_a_read_only_server_or_one_with_a_model_starts_nothing(client, exported):
    assert upload(client, path="/uploads/examples").status_code == 409
    with client_of(exported, read_only=True) as reader:
        assert upload(reader).status_code == reader.post("/jobs/improve").status_code == 403


def test_without_the_full_package_the_page_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "find_spec", lambda name: None)
    with client_of(tmp_path) as client:
        assert not client.get("/status").json()["can_train"]
        assert "full package" in upload(client, path="/uploads/examples").json()["error"]


def test_an_empty_folder_gets_a_model_from_descriptions(tmp_path, encoder):
    def describe(*labels):
        return client.post("/jobs/describe", json={"classes": [{"label": one, "description": "tea"} for one in labels]})

    with client_of(tmp_path, encoder=encoder) as client:
        assert client.get("/status").json()["is_empty"] and client.get("/health").is_success
        assert client.post("/predict", json={"texts": ["a"]}).status_code == client.post("/undo").status_code == 409
        assert describe("food").status_code == describe("food", "Food").status_code == 422
        job = describe("food", "sport").json()["job"]
        assert describe("food", "sport").status_code == 409
        client.delete(f"/jobs/{job['id']}")
        eventually(lambda: client.get("/status").json()["job"]["state"] == "stopped")
        describe("food", "sport")
        eventually(lambda: client.get("/status").json()["job"]["state"] != "running")
        assert client.post("/predict", json={"texts": ["a"]}).is_success, client.get("/status").json()
        assert "no examples" in client.post("/jobs/improve").json()["error"]
    assert load(tmp_path).labels == ["food", "sport"]
