"""Tickets, checks, skips and suspects at the routes, and the figures that follow."""

import pytest

from hf_retrieval_cls import load, reestimate
from hf_retrieval_cls.server import figures
from hf_retrieval_cls.server.reviewing.inbox import Inbox
from hf_retrieval_cls.storage import desk
from tests.serving import client_of, eventually, tickets
from tests.support import instant, tagged_rows, toy_rows, write_lines

ROWS = toy_rows(20, seed=4)
LABELS = {row["text"]: row["label"] for row in ROWS}


@pytest.fixture
def inbox(tmp_path):
    return write_lines(tmp_path / "inbox.jsonl", [{"text": row["text"], "from": "a@example.org"} for row in ROWS])


@pytest.fixture
def client(exported, inbox):
    with client_of(exported, inbox=inbox) as found:
        eventually(lambda: found.get("/inbox").json()["is_ready"])
        yield found


def answer(client, ticket, **body):
    body = body or {"labels": [LABELS[ticket["text"]]]}
    return client.post("/inbox/answers", json={"ticket": ticket["ticket"], **body}, headers={"X-Editor": "Ann"})


def test_two_reviewers_share_the_inbox_and_each_ticket_comes_once(client, exported):
    done = []
    while any(held := [tickets(client, name) for name in ("ann", "bob")]):
        assert {one["ticket"] for one in held[0]}.isdisjoint(one["ticket"] for one in held[1])
        for ticket in (own[0] for own in held if own):
            assert (ticket["prediction"] is None) == ticket["is_check"] and ticket["columns"] == [
                ["from", "a@example.org"]
            ]
            assert answer(client, ticket).is_success
            done.append(ticket)
    known = {row["text"] for row in toy_rows()}
    assert sorted(one["text"] for one in done if one["text"] not in known) == sorted(LABELS.keys() - known)
    assert [one["is_check"] for one in done[:8]] == [False, False, True, True] * 2
    assert sum(row["source"] == "check" for row in load(exported).examples()) == len(ROWS) // 2


def test_a_ticket_stays_with_its_reviewer_until_the_claim_runs_out(client, monkeypatch):
    monkeypatch.setattr(desk, "CLAIM_SECONDS", -1)
    held = [one["ticket"] for one in tickets(client)]
    assert [one["ticket"] for one in tickets(client)] == held
    assert [one["ticket"] for one in tickets(client, "bob")] == held


def test_a_check_that_two_answer_counts_once_and_a_common_text_counts_each_time(exported, tmp_path):
    with client_of(exported, inbox=write_lines(tmp_path / "inbox.jsonl", [{"text": "tea"}] * 3)) as client:
        (first,) = tickets(client, only_checks=True)
        assert tickets(client, "bob", only_checks=True) == [] and answer(client, first, instead="skip").is_success
        assert client.get("/overview").json()["checks"]["skipped"] == 1
        for reviewer in ("bob", "ann"):
            (ticket,) = tickets(client, reviewer, only_checks=True)
            assert answer(client, ticket, labels=["food"]).is_success
            assert "by Ann" in answer(client, ticket, labels=["sport"]).json()["error"]
        assert tickets(client, only_checks=True) == []
    assert [row["label"] for row in load(exported).examples() if row["source"] == "check"] == ["food"] * 2


def test_checks_are_drawn_evenly_from_any_inbox(exported, tmp_path):
    """Each inbox has its own order. The mean place of 200 first checks among 60 rows is 29.5, give or take 1.2."""
    places = []
    for number in range(200):
        path = write_lines(tmp_path / "inbox.jsonl", [{"text": f"{row} of {number}"} for row in range(60)])
        places.append(Inbox.of_file(path, {}, None).draw[0].place)
    assert abs(sum(places) / 200 - 29.5) < 4 and len(set(places)) > 50


def test_the_figures_follow_the_checks_and_count_the_skipped(client, exported, monkeypatch):
    monkeypatch.setattr(figures, "PAUSE_SECONDS", 0.0)
    answer(client, tickets(client, only_checks=True)[0], instead="skip")
    for _ in range(22):
        answer(client, tickets(client, only_checks=True)[0])
    eventually(lambda: not client.get("/status").json()["needs_measuring"])
    model = load(exported)
    estimate = model.estimate
    assert (estimate["on"], estimate["rows"], estimate["skipped_checks"], estimate["stale"]) == ("checks", 22, 1, False)
    assert len(model.history()) == 22 and reestimate(model)["accuracy"] == estimate["accuracy"]

    counts = client.get("/inbox/counts").json()
    assert (counts["texts"], counts["counts"][0]["checks"]) == (60, 22)
    choices = client.get("/precisions").json()["choices"]
    assert (choices["on"], choices["without_threshold"]["coverage"]) == ("checks", 1.0)
    for choice in choices["targets"]:
        chosen = client.post("/estimate", json={"target_precision": choice["target_precision"]})
        assert chosen.is_success == (choice["threshold"] is not None)
        assert not chosen.is_success or chosen.json()["answers"]["coverage"] == choice["coverage"]


def test_none_of_these_makes_its_class_and_an_undo_takes_it_away(client, exported):
    ticket = tickets(client)[0]
    entry = answer(client, ticket, instead="none of these").headers["X-Action"]
    assert load(exported).predict(ticket["text"])[0].abstain_reason == "none of these"
    answer(client, tickets(client)[0])
    client.post(f"/history/{entry}/revert")
    assert client.get("/status").json()["none_label"] is None and tickets(client)[0]["ticket"] == ticket["ticket"]


def test_none_of_these_is_no_tag(encoder, inbox, tmp_path):
    instant(encoder, tagged_rows()).save_pretrained(tmp_path / "tags")
    with client_of(tmp_path / "tags", inbox=inbox) as client:
        answer(client, tickets(client, only_checks=True)[0], instead="none of these")
    assert load(tmp_path / "tags").examples()[-1]["labels"] == []


def test_a_skip_is_taken_back_by_its_name_once(client):
    ticket = tickets(client)[0]
    skip = answer(client, ticket, instead="skip").headers["X-Action"]
    answer(client, tickets(client)[0])
    undone = client.post(f"/history/{skip}/revert", headers={"X-Editor": "Bob"})
    assert tickets(client)[0]["ticket"] == ticket["ticket"] and len(client.get("/history").json()["history"]) == 1
    assert "by Bob" in client.post(f"/history/{skip}/revert").json()["error"]
    client.post(f"/history/{undone.headers['X-Action']}/revert")
    assert client.get("/inbox").json()["skipped"] == 1


def test_skips_in_a_text_file_are_imported_once(client, exported, inbox):
    first = tickets(client)[0]["ticket"]
    (exported / "review_skips.txt").write_text(f"{first}\n")
    with client_of(exported, inbox=inbox) as restarted:
        assert first not in [one["ticket"] for one in tickets(restarted)]
        assert restarted.get("/inbox").json()["skipped"] == 1 and not (exported / "review_skips.txt").exists()
        restarted.delete("/inbox/skips")
    with client_of(exported, inbox=inbox) as restarted:
        assert restarted.get("/inbox").json()["skipped"] == 0


def test_an_answer_names_its_text(client, exported, tmp_path):
    ticket = tickets(client)[0]
    other = write_lines(tmp_path / "other.jsonl", [{"text": f"piano {number}"} for number in range(60)])
    with client_of(exported, inbox=other) as restarted:
        body = {"rows": [ticket["row"]], "digests": [ticket["ticket"]], "labels": ["food"]}
        for refusal in (answer(restarted, ticket), restarted.post("/inbox/labels", json=body)):
            assert refusal.status_code == 409 and "replaced" in refusal.json()["error"]
    assert not load(exported).history()


def test_a_retry_gets_its_answer_although_the_inbox_has_been_replaced(client):
    row = tickets(client)[0]
    request = {"json": {"rows": [row["row"]], "digests": [row["ticket"]], "labels": ["food"]}}
    first = client.post("/inbox/labels", **request, headers={"Idempotency-Key": "k"}).json()
    client.put("/uploads/inbox?name=new.csv", content=b"text\npiano\n")
    assert client.post("/inbox/labels", **request, headers={"Idempotency-Key": "k"}).json() == first


def test_an_inbox_on_an_empty_memory_works_once_there_are_examples(exported, inbox):
    model = load(exported)
    model.remove_examples([row["id"] for row in model.examples()])
    model.save_pretrained(exported)
    with client_of(exported, inbox=inbox) as client:
        ticket = tickets(client)[0]
        assert ticket["prediction"] is None and client.get("/inbox/counts").is_success
        answer(client, ticket)
        assert any(one["prediction"] for one in tickets(client, "bob"))


def test_a_suspect_that_is_right_is_dismissed_until_that_is_undone(client):
    client.post(
        "/examples",
        json={"texts": ["piano song", "song drum", "drum band", "band piano"], "labels": ["music"] * 3 + ["food"]},
    )
    first = client.get("/suspects").json()["suspects"][0]
    kept = client.post("/suspects/keep", json={"id": first["id"]})
    assert first not in client.get("/suspects").json()["suspects"]
    client.post(f"/history/{kept.headers['X-Action']}/revert")
    assert first in client.get("/suspects").json()["suspects"]


def test_an_edit_does_not_make_the_quick_suspects_be_found_again(client, monkeypatch):
    client.patch("/examples/0", json={"label": "sport"})
    first, *rest = client.get("/suspects").json()["suspects"]
    monkeypatch.delattr("hf_retrieval_cls.server.editing.memory_routes.suspects_of")
    client.delete(f"/examples/{first['id']}")
    assert client.get("/suspects?quick=true").json()["suspects"] == rest
