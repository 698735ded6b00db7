"""The documented routes, and the keys of what they and the functions answer."""

import pytest

import hf_retrieval_cls as library
from tests.serving import running
from tests.support import NEW_TOPIC, instant

PREDICTION = (
    "label score scores best_label runner_up familiarity unfamiliar truncated neighbors runner_up_neighbors blank "
    "class_score unlisted labels passage tag_neighbors words abstained"
)
NEIGHBOR = "id text label weight score similarity text_pair contribution kind labels passage"
ESTIMATE = "stale accuracy accuracy_interval macro_f1 ece rows method"
STATUS = (
    "name classes examples multi_label pairs estimate threshold target_precision threshold_is_stale read_only inbox"
)
SUGGESTION = "row text best_label score reason"
COUNTS = "added relabelled unchanged"
# In this order, since some are edits.
ROUTES = [
    ("GET", "/health", None, "status"),
    ("GET", "/status", None, STATUS),
    ("GET", "/examples", None, "examples total"),
    ("GET", "/examples/0", None, "id text label"),
    ("GET", "/overview", None, "checks inbox"),
    ("GET", "/precisions", None, "choices"),
    ("GET", "/actions", None, "actions total"),
    ("GET", "/suspects", None, "suspects"),
    ("GET", "/inbox", None, "name rows encoded blank labelled skipped"),
    ("GET", "/inbox/topics", None, "topics"),
    ("POST", "/examples", {"texts": ["a song"], "labels": ["music"]}, "ids"),
    ("PATCH", "/examples/0", {"label": "music"}, "id text label"),
    ("DELETE", "/examples/1", None, "id text label"),
    ("DELETE", "/examples/2?purge=true", None, "id text label"),
    ("POST", "/corrections", {"texts": ["a drum"], "labels": ["music"]}, COUNTS),
    ("POST", "/inbox/labels", {"rows": [0], "labels": ["music"]}, COUNTS),
    ("POST", "/classes/rename", {"old": "music", "new": "arts"}, "labels"),
    ("POST", "/classes/merge", {"labels": ["arts"], "into": "food"}, "labels"),
    ("POST", "/estimate", {"target_precision": 0.01}, f"{ESTIMATE} target"),
    ("GET", "/history", None, "history"),
    ("POST", "/undo", None, "time action threshold target_precision"),
    ("GET", "/examples/nothing", None, "error"),
]
ENTRIES = {
    "add": "ids labels",
    "relabel": "ids labels",
    "remove": "ids labels",
    "purge": "ids",
    "apply": "added relabelled labels",
    "rename-class": "old new",
    "merge-classes": "labels into",
    "threshold": "threshold target_precision",
    "revert": "reverted of",
}


def assert_has(answer, keys):
    assert set(keys.split()) - set(answer) == set()


def test_the_answers_of_the_routes(exported, tmp_path):
    (tmp_path / "inbox.csv").write_text("\n".join(["text", *NEW_TOPIC]))
    with running(exported, "--inbox", tmp_path / "inbox.csv") as server:
        server.wait_for_inbox()
        (prediction,) = server.post("/predict", json={"texts": ["tea"], "explain": True}).json()["predictions"]
        assert_has(prediction, PREDICTION)
        assert_has(prediction["neighbors"][0], NEIGHBOR)
        assert_has(server.post("/", json={"inputs": "tea"}).json()[0][0], "label score")
        assert_has(server.get("/status").json()["classes"][0], "label examples")
        for method, path, body, keys in ROUTES:
            assert_has(server.request(method, path, json=body).json(), keys)
        history = server.get("/history").json()["history"]
    assert {entry["action"] for entry in history} == set(ENTRIES)
    for entry in history:
        assert_has(entry, f"time {ENTRIES[entry['action']]}")


def test_the_answers_of_the_functions(encoder, tmp_path):
    model = instant(encoder)
    assert_has(model.estimate, ESTIMATE)
    assert_has(library.suggest(model, NEW_TOPIC)[0], SUGGESTION)
    assert_has(model.export(tmp_path), "texts same_answers largest_difference")
    assert library.reestimate(library.load(tmp_path))["accuracy"] == pytest.approx(model.estimate["accuracy"])
