"""A promise is withdrawn for traffic that differs from the checks, and every interface says the same."""

import itertools
import re
from math import comb
from pathlib import Path

import numpy as np
import pytest

from hf_retrieval_cls import load, reestimate
from hf_retrieval_cls.evaluation.drift import p_values
from tests.serving import client_of, eventually, tickets
from tests.support import NEW_TOPIC, instant, toy_rows, write_lines

# Most of their words are unknown to the tokenizer, so even a random encoder finds them unfamiliar.
NEW = [" ".join(words) + " жж" * 8 for size in (3, 4) for words in itertools.permutations(NEW_TOPIC, size)]
SAME = [row["text"] for row in toy_rows(30, seed=7)]


def add_checks(model, rows):
    model.add_examples([row["text"] for row in rows], [row["label"] for row in rows], source="check")


@pytest.fixture
def checked(encoders, tmp_path):
    instant(encoders("bert"), checks=toy_rows(10, seed=2), output_dir=tmp_path / "checked")
    return tmp_path / "checked"


def table(tmp_path, texts):
    return write_lines(tmp_path / "inbox.jsonl", [{"text": text} for text in texts])


def status_of(client):
    return eventually(lambda: (found := client.get("/status").json())["promise"] != "pending" and found)


def gauge(client, name, on):
    return float(re.search(rf'retrieval_cls_{name}{{on="{on}"}} (\S+)', client.get("/metrics").text)[1])


def test_the_test_is_fisher_s():
    # None of 5 against 4 of 5: all four hits fall into the second sample.
    assert p_values(np.array([0]), 5, np.array([4]), 5) == pytest.approx([2 * comb(5, 4) / comb(10, 4)])
    assert p_values(np.array([3]), 30, np.array([100]), 1000) >= 1


@pytest.mark.parametrize(("texts", "promise"), [(SAME, "holds"), (NEW + SAME[::6], "withdrawn")])
def test_the_status_the_metrics_and_predict_agree_on_an_inbox(checked, tmp_path, command, texts, promise):
    model = load(checked)
    model.set_threshold(0.5, abstain_unfamiliar=True)
    reestimate(model)
    model.save_pretrained(checked)
    routed = np.mean([not found.abstained for found in model.predict(texts)])
    inbox = table(tmp_path, texts)
    with client_of(checked, inbox=str(inbox)) as client:
        status = status_of(client)
        assert (status["promise"], status["standings"]["inbox"]["routed"]) == (promise, pytest.approx(routed))
        assert gauge(client, "routed_share", "inbox") == pytest.approx(routed)
        assert gauge(client, "promise_withdrawn", "inbox") == (promise == "withdrawn")
    summary = command("predict", checked, inbox).err
    if promise == "holds":
        assert "at least" in status["about"] and f"{routed:.0%} of the texts get a label" in summary
    else:
        assert routed < 0.6 and "at least" not in status["about"]
        assert status["about"].replace("the inbox", str(inbox)) in summary


def test_texts_that_the_memory_has_are_judged_without_their_own_labels(exported, tmp_path, command):
    model = load(exported)
    rows = toy_rows(20, seed=2)
    add_checks(model, rows)
    model.set_threshold(1.0)  # only a text's own label reaches it
    model.save_pretrained(exported)
    summary = command("predict", exported, table(tmp_path, [row["text"] for row in rows])).err
    assert "100% of the texts get a label" in summary and "differ" not in summary


def test_a_copy_without_texts_compares_too(checked, tmp_path, command):
    load(checked).save_pretrained(tmp_path / "copy", include_texts=False)
    assert "differ from the checks" in command("predict", tmp_path / "copy", table(tmp_path, NEW)).err


def test_new_checks_wait_until_they_are_twenty_and_then_measure_alone(checked, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_retrieval_cls.server.figures.PAUSE_SECONDS", 0)

    def upload(texts):
        client.put("/uploads/inbox?name=a.jsonl", content=Path(table(tmp_path, texts)).read_bytes()).raise_for_status()

    with client_of(checked) as client:
        # Their classes are as even as the old checks', so only the inbox shows that they are of other traffic.
        for count, label in zip(range(21), itertools.cycle(["food", "sport", "weather"])):
            if count in (0, 12):  # the same export with one more row carries on where the first left off
                upload(NEW if count else NEW[1:])
            if count == 19:  # one more of the earlier traffic, which must not join them
                client.post("/examples", json={"texts": SAME[:1], "labels": ["food"], "source": "check"})
            eventually(lambda: not client.get("/status").json()["needs_measuring"])
            status = status_of(client)
            if count < 20:
                assert (status["promise"], status["estimate"]["rows"]) == ("withdrawn", 30 + (count == 19))
                assert client.get("/overview").json()["checks"]["afresh"] == count
            ticket = tickets(client, only_checks=True)[0]["ticket"]
            if count == 20:
                assert status["estimate"]["rows"] == 20
            client.post("/inbox/answers", json={"ticket": ticket, "labels": [label]}).raise_for_status()
        eventually(lambda: status_of(client)["estimate"]["rows"] == 21 and status_of(client)["promise"] == "holds")


@pytest.mark.parametrize(
    ("later", "rows"), [(toy_rows(8, seed=3), 54), ([{"text": t, "label": "art"} for t in NEW], 48)]
)
def test_older_checks_count_only_where_their_classes_are_like_the_later_ones(checked, later, rows):
    model = load(checked)
    add_checks(model, later)
    assert model.estimate["rows"] == rows


def test_collected_traffic_withdraws_the_promise_and_a_trial_is_no_traffic(checked):
    with client_of(checked, collect=True) as client:
        client.post("/predict", json={"texts": NEW, "trial": True})
        client.post("/predict", json={"texts": SAME})
        eventually(lambda: client.get("/status").json()["standings"])
        status = status_of(client)
        assert (status["promise"], status["standings"]["traffic"]["texts"]) == ("holds", len(SAME))
        client.post("/predict", json={"texts": NEW * 4})
        eventually(lambda: status_of(client)["promise"] == "withdrawn")
        assert "the collected traffic differ" in status_of(client)["about"]
        assert gauge(client, "promise_withdrawn", "traffic") == 1
