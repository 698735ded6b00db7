"""An export scores as its model does, whatever kind that is, and then lives as a classifier of its own."""

import json
import logging
import shutil

import numpy as np
import pytest

from hf_retrieval_cls import UsageError, fit, load, reestimate
from hf_retrieval_cls.inference.exported import OnnxEncoder
from tests.support import TEXTS, instant, scores, tagged_rows, toy_rows, trained

LONG = "the a some more " * 12 + "\n\nrain snow wind\n\n" + "it was my " * 10
ASKED = [*TEXTS, "Café 日本語", LONG]
KINDS = {
    "mpnet": ("mpnet", toy_rows(), {}),
    "pairs": ("bert", toy_rows(pairs=True), {}),
    "tags": ("distilbert", tagged_rows(), {}),
    "chunks": ("modernbert", [*toy_rows(), {"text": LONG, "label": "weather"}], {"max_length": 16}),
    "prefix": ("xlm-roberta", toy_rows(), {"prefix": "some: ", "long_texts": "truncate", "max_length": 16}),
    "prompt": ("roberta", toy_rows(), {"head": "prompt", "quality": None, "max_steps": 2}),
    "lora": ("roberta", toy_rows(), {"lora": True, "quality": None, "max_steps": 4, "learning_rate": 0.01}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_float32_scores_are_torch_s(encoders, tmp_path, kind):
    family, rows, options = KINDS[kind]
    model = instant(encoders(family), rows, readout="kernel", **options)
    pairs = ["tea"] * len(ASKED) if kind == "pairs" else None
    before = scores(model, ASKED, pairs)
    assert model.export(tmp_path)["largest_difference"] < 1e-4
    exported = load(tmp_path)
    np.testing.assert_allclose(scores(exported, ASKED, pairs), before, atol=1e-4)
    np.testing.assert_array_equal(scores(model, ASKED, pairs), before)
    for ours, theirs in zip(exported.explain(ASKED, pairs), model.explain(ASKED, pairs), strict=True):
        assert (ours.labels, ours.passage, ours.truncated) == (theirs.labels, theirs.passage, theirs.truncated)
        assert {one.id for one in ours.neighbors} == {one.id for one in theirs.neighbors}


def test_int8_is_smaller_and_answers_alike(encoders, tmp_path):
    model, handlers = instant(encoders("bert", width=128)), list(logging.root.handlers)
    assert model.export(tmp_path, int8=True)["same_answers"] > 0.9 and logging.root.handlers == handlers
    assert (tmp_path / "encoder.onnx").stat().st_size < 0.5 * 4 * model.num_parameters()


def test_what_cannot_be_exported_says_what_to_change(model, encoder, tmp_path):
    with pytest.raises(UsageError, match="readout='kernel'"):
        model.export(tmp_path / "out")
    with pytest.raises(UsageError, match="fusion='none'"):
        trained(encoder, tmp_path / "run", steps=1, fusion="reranker", readout="kernel").export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (router := instant(encoder)).save_pretrained(tmp_path / "own")
    with pytest.raises(UsageError, match="holds a torch model"):
        router.export(tmp_path / "own")


@pytest.mark.parametrize(
    ("int8", "factor", "limit"), [(False, 1.01, r"1\.0%, and the limit is 0\.1%"), (True, 1.5, r"limit is 40\.0%")]
)
def test_an_export_is_refused_for_wrong_keys(encoder, tmp_path, monkeypatch, int8, factor, limit):
    # Longer keys give the same scores, so only a check of the keys can see this.
    model, embed = instant(encoder), OnnxEncoder._embed
    monkeypatch.setattr(OnnxEncoder, "_embed", lambda *given: embed(*given) * factor)
    with pytest.raises(UsageError, match=limit):
        model.export(tmp_path / "wrong", int8=int8)
    assert not (tmp_path / "wrong").exists()


def test_edits_are_saved_and_undone_and_the_graph_is_left_alone(exported, tmp_path):
    model, graph = load(exported), (exported / "encoder.onnx").stat()
    before = scores(model)
    model.add_examples("piano song", "music", ids="T-1")
    model.save_pretrained(exported)
    model.save_pretrained(tmp_path / "copy")
    assert (exported / "encoder.onnx").stat().st_mtime_ns == graph.st_mtime_ns
    shutil.rmtree(exported)
    again = load(tmp_path / "copy")
    assert again.explain("piano song").neighbors[0].id == "T-1" and again.estimate["stale"]
    assert not reestimate(load(tmp_path / "copy"))["stale"]
    again.undo()
    np.testing.assert_array_equal(scores(again), before)


def test_a_save_never_undoes_another_s_edit(exported):
    first, second = load(exported), load(exported)
    first.relabel(0, "sport")
    first.save_pretrained(exported)
    with pytest.raises(UsageError, match="has changed"):
        second.save_pretrained(exported)


def test_a_damaged_or_newer_export_is_refused(exported):
    config = json.loads((exported / "config.json").read_text())
    (exported / "encoder.onnx").write_bytes(b"cut short")
    with pytest.raises(UsageError, match=r"encoder\.onnx"):
        load(exported)
    (exported / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        load(exported)


def test_an_export_names_no_path_of_its_machine(exported, encoder):
    for path in exported.iterdir():
        assert not any(word.encode() in path.read_bytes() for word in (encoder, "site-packages")), path.name


def test_training_again_keeps_the_corrections(exported, encoder, command):
    command("memory", "add", exported, "--text", "soup bread tea", "--label", "sport", "--id", "T-1")
    again = fit(exported, encoder=encoder, max_steps=2, disable_tqdm=True)
    found = again.explain("soup bread tea")
    assert (found.label, found.score, found.neighbors[0].id) == ("sport", 1.0, "T-1")


def test_words_are_the_fall_in_the_score_when_each_is_left_out(exported):
    model = load(exported)
    found = model.explain("my soup today", words=True)
    without = model.predict(["soup today", "my today", "my soup"])
    assert [word for word, _ in found.words] == ["my", "soup", "today"]
    effects = [found.score - other.scores[found.best_label] for other in without]
    assert [effect for _, effect in found.words] == pytest.approx(effects, abs=1e-5)
    assert len(model.explain("a " * 100_000, words=True).words) <= 64
