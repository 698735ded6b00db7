"""The readout that `fit` chooses, `quality="instant"`, descriptions and unlabelled texts."""

import numpy as np
import pytest
import torch
from transformers import pipeline

from hf_retrieval_cls import UsageError, fit, load
from hf_retrieval_cls.encoding.encoder import TorchEncoder
from hf_retrieval_cls.options import DEFAULT_ENCODER
from hf_retrieval_cls.training import fit as assessment
from tests.support import TEXTS, assert_same_state, new_model, run_python, scores, toy_rows, write_lines

ROWS = toy_rows(10)


@pytest.fixture
def instant(encoder):
    return lambda rows=ROWS, **options: fit(rows, encoder=encoder, head="prototype", quality="instant", **options)


@pytest.mark.parametrize(
    ("options", "readout"),
    [
        ({}, "kernel"),
        ({"objective": "r-l"}, "mixture"),
        ({"head": "cls"}, "mixture"),
        ({"fusion": "none"}, "kernel"),
        ({"head": "cls", "readout": "kernel"}, "kernel"),
    ],
)
def test_naming_a_part_of_the_papers_keeps_their_readout(encoder, options, readout):
    assert fit(ROWS, encoder=encoder, max_steps=0, **options).config.readout == readout
    assert new_model(encoder).config.readout == "mixture"


@pytest.mark.parametrize(
    "flags",
    [
        {"head": "prototype", "objective": "none"},
        {"head": "prompt", "objective": "em-l", "fusion": "ordered-mask", "fusion_k": 3},
        {"head": "cls", "objective": "static", "fusion": "concat", "fusion_k": 2},
        {"head": "prompt", "objective": "joint", "lora": True},
    ],
)
def test_the_kernel_serves_every_kind_of_model_and_the_pipeline(encoder, tmp_path, flags):
    model = fit(ROWS, encoder=encoder, readout="kernel", max_steps=2, **flags)
    model.add_examples(["piano song", "a drum"], "music")
    model.save_pretrained(tmp_path)
    again, texts = load(tmp_path), [*TEXTS[2:], "a piano song"]
    torch.testing.assert_close(scores(again, texts), scores(model, texts))
    piped = pipeline("text-classification", model=again, tokenizer=again.tokenizer, top_k=None)(texts)
    for found, prediction in zip(piped, model.predict(texts), strict=True):
        assert {item["label"]: item["score"] for item in found} == pytest.approx(prediction.scores, abs=1e-4)


def test_another_readout_drops_what_was_measured_with_the_first(instant, tmp_path, caplog):
    instant(output_dir=tmp_path)
    assert load(tmp_path).estimate and load(tmp_path, readout="mixture").estimate is None
    assert "another readout" in caplog.text


def test_instant_encodes_each_text_once_and_changes_no_weight(instant, encoder, monkeypatch, caplog):
    seen, encode = [], TorchEncoder.encode
    monkeypatch.setattr(
        TorchEncoder, "encode", lambda self, texts, *a, **k: seen.extend(texts) or encode(self, texts, *a, **k)
    )
    model = instant(use_label_names=False)
    assert sorted(seen) == sorted(row["text"] for row in ROWS)
    assert_same_state(model.backbone, new_model(encoder).backbone)
    assert "training may help" in caplog.text
    with pytest.raises(UsageError, match="nothing is trained"):
        instant(max_steps=3)


def test_descriptions_need_no_examples_and_are_none(instant, tmp_path):
    model = instant(None, label_descriptions={"food": "soup bread cake", "rain": ""})
    assert (model.labels, model.examples(), model.estimate) == (["food", "rain"], [], None)
    found = model.explain("soup bread")
    assert (found.label, found.neighbors[0].kind, found.neighbors[0].text) == ("food", "description", "soup bread cake")
    before = scores(model)
    model.describe_classes({"music": ["piano song", "drum band"]})
    model.save_pretrained(tmp_path)
    again = load(tmp_path)
    assert again.predict("piano song")[0].label == "music"
    again.undo()
    torch.testing.assert_close(scores(again), before)


def test_a_class_may_have_only_a_description_beside_trained_ones(encoder):
    model = fit(ROWS, encoder=encoder, head="prototype", max_steps=2, label_descriptions={"music": "piano song drum"})
    assert model.predict("piano song drum")[0].label == "music" and len(model.examples()) == 30


def test_descriptions_from_a_file(command, encoder, tmp_path):
    data = write_lines(tmp_path / "meanings.jsonl", [{"label": "food", "text": "soup"}, {"label": "rain", "text": ""}])
    command(
        "train",
        "--label-descriptions",
        data,
        "--encoder",
        encoder,
        "--head",
        "prototype",
        "--output-dir",
        tmp_path / "m",
    )
    command("memory", "describe", tmp_path / "m", "music", "piano song")
    assert [p.label for p in load(tmp_path / "m").predict(["soup", "rain", "piano song"])] == ["food", "rain", "music"]


def test_unlabelled_texts_move_scores_but_are_no_examples_and_enter_no_estimate(instant, tmp_path, monkeypatch):
    monkeypatch.setattr(assessment, "_LEAST_LEAD_FOR_PSEUDO_LABELS", 0.0)
    texts = [row["text"] for row in toy_rows(20, seed=5) if row not in ROWS]
    plain, model = instant(), instant(unlabelled=texts, output_dir=tmp_path)
    assert model.examples() == plain.examples()
    # The calibration and what the threshold gives are of the scores with the guesses.
    assert model.estimate == plain.estimate | {"ece": None, "answers": model.estimate["answers"]}
    assert not torch.allclose(scores(model), scores(plain))
    found = load(tmp_path).explain(texts)
    assert any(prediction.unlisted["unlabelled"] for prediction in found)
    shown = {neighbor.text for p in found for neighbor in p.neighbors + p.runner_up_neighbors}
    assert shown <= {row["text"] for row in ROWS}
    assert not any(f'"{text}"' in (tmp_path / "memory_examples.jsonl").read_text() for text in texts)


def test_unlabelled_texts_are_left_out_where_guesses_would_be_poor(instant, caplog):
    labels = np.random.default_rng(0).permutation([row["label"] for row in ROWS]).tolist()
    rows = [row | {"label": label} for row, label in zip(ROWS, labels, strict=True)]
    assert torch.equal(scores(instant(rows, unlabelled=["soup", "no rain"])), scores(instant(rows)))
    assert "were not used" in caplog.text


@pytest.mark.download
def test_a_few_rows_are_enough_to_flag_what_is_unlike_them():
    things = ["my card", "the invoice", "last month's bill", "my subscription"]
    rows = [
        {"text": f"{start} {thing}", "label": "Billing"} for thing in things for start in ("Wrong charge on", "Refund")
    ]
    places = ["my account", "the portal", "the mobile app", "the admin page"]
    rows += [
        {"text": f"{start} {place}", "label": "Login"} for place in places for start in ("Locked out of", "Cannot open")
    ]
    model = fit(rows, encoder=DEFAULT_ENCODER, quality="instant", abstain_unfamiliar=True)
    *strange, usual = model.predict(["How long do I boil lentils?", "qzx vrrk plm", "🦒", "Refund my bill"])
    assert all(found.unfamiliar and found.label is None for found in strange) and usual.label == "Billing"


def test_no_trainer_is_built_or_imported_where_no_step_is_taken(encoder, tmp_path):
    code = """
import sys
from hf_retrieval_cls import fit
fit("examples/tickets.csv", encoder=sys.argv[1], quality="instant", output_dir=sys.argv[2])
print("transformers.trainer" in sys.modules)
"""
    assert run_python("-c", code, encoder, tmp_path).stdout == "False\n" and load(tmp_path).estimate


def test_a_flag_that_brings_the_mixture_says_so(encoder, caplog):
    assert fit(toy_rows(), encoder=encoder, max_steps=0, objective="r-l", readout="kernel").config.readout == "kernel"
    assert "mixture" not in caplog.text
    assert fit(toy_rows(), encoder=encoder, max_steps=0, objective="r-l").config.readout == "mixture"
    assert "Naming 'objective'" in caplog.text and "readout='kernel'" in caplog.text


@pytest.mark.parametrize("options", [{"fusion": "none"}, {"bf16": False}, {"fp16": False, "save_strategy": "no"}])
def test_turning_off_what_is_off_changes_nothing(encoders, options):
    plain, other = (fit(toy_rows(), encoder=encoders("t5"), **given) for given in ({}, options))
    assert other.config.readout == "kernel" and other.predict(TEXTS) == plain.predict(TEXTS)
