"""Views in a real model: every way to use one gives the same scores."""

import copy

import numpy as np
import pytest
import torch
import transformers
from transformers import pipeline

from hf_retrieval_cls import fit, load
from hf_retrieval_cls.memory.rows import layer_number
from hf_retrieval_cls.options import DEFAULT_ENCODER
from hf_retrieval_cls.training import weighing as evidence
from tests.support import FAMILIES, FILLERS, TEXTS, TOPICS, instant, run_without_package, scores, tagged_rows, toy_rows

ROWS = toy_rows(8)
PADDING = " ".join(FILLERS * 3)
LONG = [f"{PADDING}\n\nball goal\n\n{PADDING}", "soup 🎉🎉 and tea💩"]
KINDS = {
    "labels": (ROWS, {}),
    "pairs": (toy_rows(8, pairs=True), {}),
    "tags": (tagged_rows(), {}),
    "chunks": ([row | {"text": f"{PADDING}\n\n{row['text']}"} for row in ROWS], {"max_length": 24}),
    "openings": (ROWS, {"max_length": 24, "long_texts": "opening"}),
    "trained": (ROWS, {"quality": None, "max_steps": 3, "learning_rate": 3e-3}),
    "an adapter": (ROWS, {"quality": None, "max_steps": 3, "lora": True}),
}


def views_of(model):
    return model._parts.store.memory.kernel.views


@pytest.mark.parametrize("kind", KINDS)
def test_a_save_the_pipeline_a_state_dict_and_an_export_agree_and_contributions_add_up(encoders, tmp_path, kind):
    rows, options = KINDS[kind]
    model = instant(encoders("bert"), rows, head="prototype", readout="kernel", **options)
    assert len(views_of(model).weights) >= 3
    texts = [*TEXTS[2:], *LONG]
    pairs = ["tea"] * len(texts) if kind == "pairs" else None
    model.add_examples("piano song 🎹", ["music"], pairs and "drum")
    expected = scores(model, texts, pairs)

    model.save_pretrained(tmp_path / "saved")
    model.export(tmp_path / "exported")
    other = copy.deepcopy(model)
    other.undo()
    other.load_state_dict(model.state_dict())
    for again in (load(tmp_path / "saved"), load(tmp_path / "exported"), other):
        torch.testing.assert_close(scores(again, texts, pairs), expected, atol=1e-3, rtol=0)
    classifier = pipeline("text-classification", model=str(tmp_path / "saved"), top_k=None)
    inputs = [{"text": text, "text_pair": "tea"} for text in texts] if pairs else texts
    for items, found in zip(classifier(inputs, batch_size=3), model.explain(texts, pairs), strict=True):
        assert {item["label"]: item["score"] for item in items} == pytest.approx(found.scores, abs=1e-4)
        if kind == "tags":  # where a score is a sigmoid of the sum of its contributions
            calibration = model._parts.store.memory.calibration
            logit = 10 * (found.class_score - 0.4) / calibration.temperature + calibration.offset
            assert found.score == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-4)


def test_the_saved_code_reads_every_view(encoders, tmp_path):
    model = instant(encoders("bert"), ROWS, head="prototype", output_dir=tmp_path / "m")
    code = f"""
from transformers import pipeline
classifier = pipeline("text-classification", model="m", trust_remote_code=True)
print(json.dumps([found["score"] for found in classifier({LONG!r})]))
"""
    assert run_without_package(code, tmp_path) == pytest.approx(
        [found.score for found in model.predict(LONG)], abs=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_layer_s_view_is_the_mean_of_its_tokens_and_encode_gives_the_vector_alone(encoders, family):
    model = instant(encoders(family), head="prototype", views=["middle"], use_label_names=False)
    texts = [row["text"] for row in toy_rows()]
    network = transformers.AutoModel.from_pretrained(encoders(family))
    states = network(**model.tokenizer(texts[0], return_tensors="pt"), output_hidden_states=True).hidden_states
    expected = torch.cat([states[2].mean(1), states[1].mean(1)], 1).detach().numpy()
    np.testing.assert_allclose(model._parts.store.memory.rows.keys[:1], expected, atol=1e-5)
    np.testing.assert_allclose(model.encode(texts[0]), expected[:, :16], atol=1e-5)


def test_the_layers_of_the_usual_encoders():
    assert [layer_number(view, layers) for layers in (6, 12) for view in ("upper", "middle")] == [5, 3, 10, 6]


def test_a_view_without_weight_is_neither_computed_nor_kept(encoder, monkeypatch):
    monkeypatch.setattr(evidence, "_LEAST_WEIGHT", 1.0)
    model = instant(encoder, ROWS, head="prototype")
    asked = []
    model.backbone.register_forward_hook(lambda _, __, output: asked.append(output.hidden_states))
    model.add_examples("piano song", "music")
    assert asked == [None] and model._parts.store.memory.rows.keys.shape[1] == 16


def test_the_vector_alone_is_a_plain_key_and_an_edit_changes_no_view(encoder):
    plain = instant(encoder, head="prototype", views=["vector"])
    assert not views_of(plain).weights and "words" not in plain._parts.store.memory.rows.arrays
    model = instant(encoder, ROWS, head="prototype")
    before = views_of(model), scores(model)
    model.add_examples(["piano song", "a drum"], "music")
    model.remove_examples(range(5))
    assert views_of(model) == before[0]
    model.undo(), model.undo()
    torch.testing.assert_close(scores(model), before[1])


def test_checks_have_no_say_in_the_views(encoder):
    checks = [row for row in toy_rows(10, seed=3) if row not in ROWS]
    assert views_of(instant(encoder, ROWS, checks=checks)) == views_of(instant(encoder, ROWS))


def test_training_keeps_the_weights_and_centres_the_new_keys(encoder):
    before = views_of(instant(encoder, ROWS, head="prototype", use_label_names=False))
    options = {"head": "prototype", "readout": "kernel", "use_label_names": False, "learning_rate": 1e-2}
    model = fit(ROWS, encoder=encoder, max_steps=3, **options)
    assert views_of(model).weights == before.weights and views_of(model).means != before.means
    np.testing.assert_allclose(views_of(model).means, model._parts.store.memory.rows.keys.mean(0), atol=1e-6)


def test_the_encoder_reads_emoji_as_its_own_tokenizer_would_give_them(encoders):
    texts = ["soup 🎉", "soup 🎉💩🎉 today", "💩"]
    with_words, plain = (instant(encoders("bert"), head="prototype", views=views) for views in (None, ["vector"]))
    np.testing.assert_allclose(with_words.encode(texts), plain.encode(texts), atol=1e-6)
    assert with_words.predict("💩")[0].unfamiliar


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("fragment", ["</details>", "<b>the goal</b>", "```", "2.13.0", "the goal:"])
def test_a_fragment_is_no_passage_of_its_own(encoders, family, fragment):
    rows = [
        {"text": f"{first} {second}", "label": label} for label, (first, *rest) in TOPICS.items() for second in rest
    ]
    model = instant(encoders(family), rows, head="prototype", max_length=48)
    for text in (f"{PADDING}\n\n{fragment}\n\n{PADDING}\n\nball goal", f"ball goal\n\n{PADDING * 2}\n\n{fragment}"):
        (chunks,) = model._parts.encoder.encode([text], [None]).chunks
        passages = [text[start:end].strip() for start, end in chunks.spans]
        assert fragment not in passages and "ball goal" in passages
        assert "".join("".join(passages).split()) == "".join(text.split())


def test_only_the_words_view_reads_past_the_opening(encoders):
    model = instant(encoders("bert"), ROWS, head="prototype", max_length=24, long_texts="opening")
    texts = [f"{PADDING} {ending}" for ending in ("soup bread cake rice tea", "rain snow wind sun storm")]
    np.testing.assert_allclose(*model.encode(texts), atol=1e-6)
    food, weather = model.predict(texts)
    assert food.scores["food"] > weather.scores["food"] and not food.truncated
    assert food.passage == " ".join(PADDING.split()[:11])


@pytest.mark.download
@pytest.mark.parametrize(("first", "second"), [("Thanks 🎉", "Thanks 💩"), ("error E-4012", "error E-4013")])
def test_a_real_encoder_learns_to_tell_emoji_and_codes_apart(first, second):
    model = fit("examples/tickets.csv", encoder=DEFAULT_ENCODER, quality="instant")
    model.add_examples([first, second], ["One", "Other"])
    texts = [f"{first} again", f"{second} again"]
    assert [found.label for found in model.predict(texts)] == ["One", "Other"]
    piped = pipeline("text-classification", model=model, tokenizer=model.tokenizer)(texts)
    assert [found["label"] for found in piped] == ["One", "Other"]
