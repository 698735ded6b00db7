"""A promise is withdrawn for traffic that differs from the checks, and every interface says the same."""

import itertools
import re
import sqlite3
import sys
import threading
from contextlib import closing
from dataclasses import replace
from math import comb
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from hf_retrieval_cls import load, reestimate, suggest
from hf_retrieval_cls.evaluation.drift import Moments, p_value_of_means, p_values
from hf_retrieval_cls.evaluation.restarts import Restart, checks_lacking
from hf_retrieval_cls.server import watching
from tests.serving import client_of, eventually, tickets
from tests.support import LABELS, NEW_TOPIC, instant, toy_rows, write_lines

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
                assert client.get("/overview").json()["checks"]["lacking"] == 20 - count
            ticket = tickets(client, only_checks=True)[0]["ticket"]
            if count == 20:
                assert status["estimate"]["rows"] == 20
            client.post("/inbox/answers", json={"ticket": ticket, "labels": [label]}).raise_for_status()
        eventually(lambda: status_of(client)["estimate"]["rows"] == 21 and status_of(client)["promise"] == "holds")


@pytest.mark.parametrize(
    ("later", "rows"), [(toy_rows(8, seed=3), 54), ([{"text": t, "label": "art"} for t in NEW], 48)]
)
def test_older_checks_count_only_where_their_classes_are_like_the_later_ones(checked, later, rows, caplog):
    model = load(checked)
    add_checks(model, later)
    assert ("The figures leave out 30 checks" in caplog.text) == (rows == 48)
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


def chance_of_means(checks, texts):
    moments = Moments(texts.shape[1])
    for part in np.array_split(texts, 3):
        moments.add(part)
    return p_value_of_means(checks, moments)


def test_in_one_dimension_the_test_of_means_is_the_z_test_with_the_pooled_variance():
    checks, texts = np.split(np.random.default_rng(0).normal(size=(120, 1)), [20])
    error = np.concatenate([checks + 0.5, texts]).std(ddof=1) * np.sqrt(1 / 20 + 1 / 100)
    expected = 2 * stats.norm.sf(abs(checks.mean() + 0.5 - texts.mean()) / error)
    assert chance_of_means(checks + 0.5, texts) == pytest.approx(expected)
    assert chance_of_means(np.ones((20, 3)), np.ones((9, 3))) == 1


def test_the_test_of_means_keeps_its_level_and_sees_a_new_cluster():
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(12, 40))

    def drawn(count, first, last):
        return centers[generator.integers(first, last, count)] + generator.normal(size=(count, 40))

    assert 0.02 < np.mean([chance_of_means(drawn(22, 0, 10), drawn(240, 0, 10)) < 0.05 for _ in range(400)]) < 0.08
    mixed = (np.concatenate([drawn(120, 0, 10), drawn(120, 10, 12)]) for _ in range(50))
    assert np.mean([chance_of_means(drawn(22, 0, 10), texts) < 0.0125 for texts in mixed]) > 0.9


def test_other_topics_are_noticed_where_they_get_the_same_answers(checked, tmp_path, command):
    summary = command("predict", checked, table(tmp_path, [f"{text} piano" for text in SAME])).err
    assert "Judged as new texts, they have another mix of topics." in summary


def test_topics_are_compared_by_the_encoder_as_it_is_and_not_by_the_saved_keys(checked, tmp_path, command):
    model = load(checked)
    # As in an int8 export, all keys that are made from now on lie a little beside the memory's.
    for module in model.modules():
        if type(module).__name__ == "LayerNorm":
            module.bias.data[0] += 0.3
    model.save_pretrained(checked)
    assert "topics" not in command("predict", checked, table(tmp_path, SAME)).err


def test_checks_that_come_class_by_class_are_one_sample(exported):
    model = load(exported)
    for label in LABELS:
        add_checks(model, [row for row in toy_rows(25, seed=5) if row["label"] == label])
    assert model.estimate["rows"] == 75


def withdraw_by_traffic(client):
    client.post("/predict", json={"texts": NEW * 4})
    eventually(lambda: status_of(client)["promise"] == "withdrawn")


def test_one_new_check_does_not_bring_back_the_promise_for_yesterday_s_traffic(checked):
    with client_of(checked, collect=True) as client:
        withdraw_by_traffic(client)
    with closing(sqlite3.connect(checked / "collected.sqlite")) as database, database:
        database.execute("UPDATE texts SET day = date(day, '-1 day')")
    with client_of(checked, collect=True) as client:
        client.post("/examples", json={"texts": SAME[:1], "labels": ["food"], "source": "check"}).raise_for_status()
        assert status_of(client)["promise"] == "withdrawn"


def test_a_server_that_has_just_started_promises_nothing_before_it_has_compared(checked, monkeypatch):
    with client_of(checked, collect=True) as client:
        withdraw_by_traffic(client)
    may_encode = threading.Event()
    encode = watching.encode_missing
    monkeypatch.setattr(watching, "encode_missing", lambda *given: may_encode.wait(60) and encode(*given))
    with client_of(checked, collect=True) as client:
        status = client.get("/status").json()
        may_encode.set()
        assert status["promise"] == "pending" and "the collected traffic" in status["about"]
        assert status_of(client)["promise"] == "withdrawn"


def test_the_watch_goes_on_after_a_fault(checked, monkeypatch):
    faults = [RuntimeError("out of memory")]
    encode = watching.encode_missing

    def failing_once(*given):
        if faults:
            raise faults.pop()
        return encode(*given)

    monkeypatch.setattr(watching, "encode_missing", failing_once)
    with client_of(checked, collect=True) as client:
        withdraw_by_traffic(client)
    assert not faults


def test_without_scipy_nothing_is_promised_and_predictions_succeed(checked, tmp_path, monkeypatch, command):
    inbox = table(tmp_path, NEW)
    load(checked).export(tmp_path / "export")
    monkeypatch.setitem(sys.modules, "scipy.stats", None)
    with client_of(tmp_path / "export", inbox=str(inbox)) as client:
        eventually(lambda: client.get("/inbox").json()["is_ready"])
        status = client.get("/status").json()
        assert status["promise"] == "pending" and "pip install scipy" in status["about"]
    assert "pip install scipy" in command("predict", tmp_path / "export", inbox).err


def test_collected_checks_are_drawn_from_the_texts_that_are_compared(checked, monkeypatch):
    monkeypatch.setattr("hf_retrieval_cls.storage.collected.MOST_LATEST", 3)
    with client_of(checked, collect=True) as client:
        client.post("/predict", json={"texts": SAME[:20] + NEW[:3]})
        eventually(lambda: client.get("/inbox").json()["rows"] >= 23)
        assert {one["text"] for one in tickets(client, only_checks=True, count=10)} == set(NEW[:3])
        assert client.get("/overview").json()["inbox"]["checks_left"] == 3


def test_a_restart_s_check_stays_a_check_in_a_table_whose_source_is_blank(exported, tmp_path, command):
    row = {"text": "no piano", "correction": "food", "source": None, "draw": "2026-04-01 restart 2 #5f0c2a9d"}
    command("memory", "apply", exported, write_lines(tmp_path / "sheet.jsonl", [row]))
    assert load(exported).examples()[-1]["source"] == "check"


def test_each_inbox_counts_its_own_checks_and_has_them_again_when_it_comes_back(checked, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_retrieval_cls.server.figures.PAUSE_SECONDS", 0)
    labels = itertools.cycle(LABELS)
    other = [f"{text} piano" for text in SAME]

    def upload(texts):
        """Return how many checks the page then asks for."""
        client.put("/uploads/inbox?name=a.jsonl", content=Path(table(tmp_path, texts)).read_bytes()).raise_for_status()
        assert status_of(client)["promise"] == "withdrawn"
        return client.get("/overview").json()["checks"]["lacking"]

    def check(count):
        """Return how many checks the figures are then from."""
        for _ in range(count):
            ticket = tickets(client, only_checks=True)[0]["ticket"]
            client.post("/inbox/answers", json={"ticket": ticket, "labels": [next(labels)]}).raise_for_status()
        eventually(lambda: not client.get("/status").json()["needs_measuring"])
        return status_of(client)["estimate"]["rows"]

    with client_of(checked) as client:
        assert (upload(NEW), check(19)) == (20, 30)
        assert (upload(other), check(1)) == (20, 30)
        assert check(21) == 22
        assert (upload(NEW), check(1)) == (1, 20)
        assert (upload(other), check(1)) == (1, 23)
        assert client.get("/overview").json()["checks"]["in_inbox"] == 23
        eventually(lambda: status_of(client)["promise"] == "holds")


def test_inboxes_that_are_too_small_reach_twenty_checks_together(checked, tmp_path):
    with client_of(checked) as client:
        for texts, lacking in ((NEW[:12], 20), (NEW[12:24], 8)):
            client.put("/uploads/inbox?name=a.jsonl", content=Path(table(tmp_path, texts)).read_bytes())
            assert status_of(client)["promise"] == "withdrawn"
            assert client.get("/overview").json()["checks"]["lacking"] == lacking
            for _ in texts:
                ticket = tickets(client, only_checks=True)[0]["ticket"]
                client.post("/inbox/answers", json={"ticket": ticket, "labels": ["food"]}).raise_for_status()
        eventually(lambda: 20 <= status_of(client)["estimate"]["rows"] <= 24)


@pytest.mark.parametrize(("suffix", "rows"), [("", 30 + 90), (" piano", 90)])
def test_a_sheet_s_checks_replace_the_older_ones_where_its_table_differs(checked, tmp_path, command, suffix, rows):
    labels = {row["text"] + suffix: row["label"] for row in toy_rows(30, seed=7)}
    inbox = table(tmp_path, [text + suffix for text in SAME])
    drawn = suggest(load(checked), inbox, 90, random=True)
    sheet = write_lines(tmp_path / "sheet.jsonl", [one | {"correction": labels[one["text"]]} for one in drawn])
    command("memory", "apply", checked, sheet)
    assert load(checked).estimate["rows"] == rows
    assert "differ" not in command("predict", checked, inbox).err


def test_a_check_that_the_encoder_has_learned_does_not_count_towards_a_restart(checked, tmp_path, command):
    rows = [{"text": text, "correction": "food", "draw": "2026-04-01 restart 1 #collected"} for text in NEW[:20]]
    command("memory", "apply", checked, write_lines(tmp_path / "sheet.jsonl", rows))
    memory = load(checked)._parts.store.memory
    assert Restart.latest(memory).is_measured
    memory = replace(memory, used={"training": memory.rows.fingerprints[-1:]})
    assert Restart.latest(memory).waits_for("collected") and checks_lacking(memory, "collected", NEW) == 1


@pytest.mark.parametrize(("second", "rows"), [(" piano", 24), (" drum drum", 30)])
def test_small_sheets_add_up_only_where_they_are_of_one_table(checked, tmp_path, command, second, rows):
    def label_a_sheet(suffix):
        labels = {row["text"] + suffix: row["label"] for row in toy_rows(30, seed=7)}
        drawn = suggest(load(checked), table(tmp_path, labels), 12, random=True)
        sheet = write_lines(tmp_path / "sheet.jsonl", [one | {"correction": labels[one["text"]]} for one in drawn])
        return command("memory", "apply", checked, sheet).err

    assert "has 12 of its 20 checks" in label_a_sheet(" piano")
    label_a_sheet(second)
    assert load(checked).estimate["rows"] == rows
