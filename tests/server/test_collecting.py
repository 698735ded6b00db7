"""`serve --collect`, and what a server says of its version and its drift."""

import os
import random
import urllib.error
import urllib.request
from collections import Counter
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy.stats import chisquare

from hf_retrieval_cls import load
from hf_retrieval_cls.memory.inputs import purge_mark, text_digest
from hf_retrieval_cls.server import collecting, running
from hf_retrieval_cls.server.settings import Settings
from hf_retrieval_cls.storage import collected
from tests import serving
from tests.serving import client_of, eventually, inbox_texts
from tests.support import instant, toy_rows

LABELLED = SimpleNamespace(blank=False, abstained=False, labels=["a"])
ABSTAINED = SimpleNamespace(blank=False, abstained=True, labels=[])


@pytest.fixture
def day(monkeypatch):
    days = ["2026-03-01"]
    for module in (collected, collecting):
        monkeypatch.setattr(module, "today", lambda: days[0])
    return days


def test_the_sample_is_uniform_over_workers_a_restart_and_days(tmp_path, monkeypatch, day):
    monkeypatch.setattr(collected, "SAMPLE_PER_DAY", 1500)
    seeds = iter(range(100))
    monkeypatch.setattr(collecting.random, "Random", lambda new=random.Random: new(next(seeds)))
    asked = Counter()

    def ask(worker, name, count):
        asked[name] += count
        worker.note([name] * count, [None] * count, [LABELLED] * count)
        worker.write()

    busy, quiet = collecting.Collector(tmp_path), collecting.Collector(tmp_path)
    for turn in range(4):
        ask(busy, f"busy {turn}", 4000)
        ask(quiet, f"quiet {turn}", 500)
    ask(collecting.Collector(tmp_path), "restarted", 6000)
    day[0] = "2026-03-02"
    busy.write()
    ask(busy, "a quiet day", 1000)
    sample = Counter(one.text for one in busy.collected.texts("sample"))
    assert 1500 < sample.total() < 1650
    expected = [count * sample.total() / asked.total() for count in asked.values()]
    assert chisquare([sample[name] for name in asked], expected).pvalue > 0.01

    day[0] = "2026-03-15"
    assert Counter(one.text for one in busy.collected.texts("sample")) == {"a quiet day": 1000}
    assert b"restarted" not in busy.collected.path.read_bytes()


def test_the_latest_abstained_texts_are_kept_once_each(tmp_path, monkeypatch):
    monkeypatch.setattr(collected, "MOST_ABSTAINED", 3)
    worker = collecting.Collector(tmp_path)
    worker.note(list("abcdd"), [None] * 5, [ABSTAINED] * 5)
    worker.write()
    assert [one.text for one in worker.collected.texts("abstained")] == list("bcd")


def test_a_long_text_is_purged_by_the_part_that_was_kept_and_a_new_file_gives_new_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "MOST_CHARACTERS", 4)
    worker = collecting.Collector(tmp_path)
    worker.note(["soup and more", "goal"], [None] * 2, [LABELLED] * 2)
    worker.write()
    worker.collected.purge([purge_mark(text_digest("soup", None))])
    (kept,) = worker.collected.texts("sample")
    assert kept.text == "goal" and kept.id > 10**13


def test_nothing_is_collected_unless_asked_for(exported):
    with client_of(exported) as client:
        client.post("/predict", json={"texts": ["soup"]})
        assert client.get("/status").json()["traffic"] is None
    assert not (exported / "collected.sqlite").exists()


def test_collected_texts_are_the_inbox_and_the_checks_and_a_purge_reaches_them(exported, command):
    texts = ["my secret soup", "a goal", "no rain today"]
    with client_of(exported, collect=True) as client:
        client.post("/predict", json={"texts": [*texts, ""]})
        client.post("/predict", json={"texts": ["the page's own"], "words": True})
        assert set(eventually(lambda: inbox_texts(client))) == set(texts)
        assert client.post("/corrections", json={"texts": texts[:1], "labels": ["food"]}).json()["added"] == 1
        client.post("/predict", json={"texts": texts[:1]})  # a worker still holds it when the purge comes
        command("memory", "remove", exported, load(exported).examples()[-1]["id"], "--purge")
        assert set(inbox_texts(client)) == set(texts[1:])
    assert not any(b"secret" in path.read_bytes() for path in exported.iterdir())
    assert {row["text"] for row in command("suggest", exported, "--random").rows} == set(texts[1:])


def test_the_status_and_the_metrics_say_how_the_traffic_has_moved_since_the_checks(encoder, tmp_path):
    checks = toy_rows(10, 5)
    model = instant(encoder, checks=checks, output_dir=tmp_path)
    label = model.predict("soup tea")[0].label
    at_checks = model.estimate["answers"]["label_shares"]
    assert sum(at_checks.values()) == pytest.approx(1)
    with client_of(tmp_path, collect=True) as client:
        client.post("/predict", json={"texts": ["soup tea"] * 4})
        traffic = eventually(lambda: client.get("/status").json()["traffic"])
        assert (traffic["texts"], traffic["shares"]) == (4, {"abstained": 0, "labels": {label: 1}})
        assert traffic["moved"]["labels"] == pytest.approx(
            {name: (name == label) - own for name, own in at_checks.items()}
        )
        figures = client.get("/status").json()["checks"]
        assert (figures["rows"], figures["age_days"], figures["figures"]["accuracy"]) == (
            30,
            0,
            model.estimate["accuracy"],
        )
        families = text_string_to_metric_families(client.get("/metrics").text)
        values = {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}
    assert values["retrieval_cls_checks_accuracy",] == model.estimate["accuracy"]
    assert values[("retrieval_cls_label_share", *sorted([label, "traffic"]))] == 1


def test_every_edit_and_undo_gives_another_version(exported):
    with client_of(exported) as client:
        versions = []
        for path, body in (("/examples", {"texts": ["drum"], "labels": ["music"]}), ("/undo", None), ("/estimate", {})):
            versions.append(client.post("/", json={"inputs": "soup"}).headers["X-Model-Version"])
            client.post(path, json=body)
    assert len(set(versions)) == 3


def test_a_model_that_is_moved_into_place_is_served(exported, tmp_path):
    new = load(exported)
    new.add_examples("drum", "music")
    new.save_pretrained(tmp_path / "new")
    with client_of(exported) as client:
        exported.rename(tmp_path / "old")
        assert client.post("/examples", json={"texts": ["tea"], "labels": ["food"]}).status_code == 503
        assert client.get("/status").is_success and "folder is gone" in client.get("/health").json()["status"]
        assert not exported.exists()
        (tmp_path / "new").rename(exported)
        eventually(
            lambda: client.post("/predict", json={"texts": ["drum"]}).json()["predictions"][0]["label"] == "music"
        )
        assert client.get("/health").json() == {"status": "ok"}


def test_a_server_as_a_platform_starts_and_calls_it(exported):
    with serving.running(exported, "--collect", env={"WEB_CONCURRENCY": "2"}) as server:
        assert server.head("/health").status_code == 200 and "for 14 days" in server.output()
        request = urllib.request.Request(
            f"{server.url}/predict", b" " * 30_000_000, {"Content-Type": "application/json"}
        )
        with pytest.raises(urllib.error.HTTPError, match="413"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_it_outlasts_a_balancer_s_keep_alive_and_takes_only_the_cores_that_it_may_use(exported, monkeypatch):
    started = {}
    monkeypatch.setattr("uvicorn.run", lambda app, **options: started.update(options))
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 6)
    monkeypatch.setattr(os, "environ", {})
    running.serve(Settings(str(exported)), "127.0.0.1", 0, 2)
    assert started["timeout_keep_alive"] > 60 and os.environ["OMP_NUM_THREADS"] == "3"
