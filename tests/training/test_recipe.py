import pytest
import torch

from hf_retrieval_cls import fit
from hf_retrieval_cls.options import DEFAULT_ENCODER
from hf_retrieval_cls.training import class_names as label_names
from hf_retrieval_cls.training.class_names import descriptive_names
from hf_retrieval_cls.training.label_words import SENTIMENT_WORDS, choose_label_words, words_of_names
from tests.support import batch_of, filled, new_model, scores, toy_rows


@pytest.mark.parametrize(
    ("labels", "pairs", "words"),
    [
        (["duplicate", "not_duplicate"], True, ["Yes", "No"]),
        (["Contradiction", "Entailment", "Neutral"], True, ["No", "Yes", "Maybe"]),
        (["Soup", "rain_storm"], False, ["soup", "rain storm"]),
        (["NEG", "POS"], False, [SENTIMENT_WORDS["negative"], SENTIMENT_WORDS["positive"]]),
    ],
)
def test_names_with_a_known_meaning_count_only_where_the_examples_agree(encoder, labels, pairs, words):
    built_in = dict(zip(labels, words, strict=True))
    model = new_model(encoder, labels, head="prompt", objective="none", label_words=built_in)
    texts = [row["text"] for row in toy_rows(8)]
    keys, found = torch.from_numpy(model.encode(texts)), scores(model, texts).log()
    leanings = found - found.mean(0)
    assert words_of_names(model, keys, leanings.argmax(1), pairs) == built_in
    assert words_of_names(model, keys, leanings.argmin(1), pairs) is None


def test_words_from_the_data_favour_their_own_class(encoders):
    rows = toy_rows(8)
    model = new_model(encoders("bert"), head="prompt", objective="none")
    batch = batch_of(model, rows)
    words = choose_label_words(model, model(**batch, output_details=True).vectors, batch["labels"], False)
    assert len({word for group in words.values() for word in group.split()}) == 24
    found = scores(
        new_model(encoders("bert"), head="prompt", objective="none", label_words=words), [r["text"] for r in rows]
    ).log()
    assert ((found - found.mean(0)).argmax(1) == batch["labels"]).float().mean() > 0.55


def test_blended_pairs_read_as_one_sentence(encoder):
    model = new_model(encoder, head="prompt", pairs=True, blend_pairs=True)
    stop, upper, lower = model.config.blend_ids["stops"][0], *model._parts.encoder.segmenter.token_ids(["tea", "sun"])
    segmenter = model._parts.encoder.segmenter
    segmenter.layout.blend.update(upper=upper, lower=lower)
    rows = [
        segmenter.layout.assemble(one).ids for one in segmenter.segments(["no. rain.", "rain."], ["tea tea.", None])
    ]
    decoded = [model.tokenizer.decode(ids) for ids in rows]
    assert stop in rows[0]
    assert decoded == ["<s> no. rain?<mask>, sun tea.</s>", "<s> rain.?<mask>,</s>"]


def test_descriptive_names():
    names = ["card_lost", "ResetPassword", "LABEL_3", 7, "B2", "tier 1", "tier 2", "退款"]
    assert descriptive_names(names) == {0: "card lost", 1: "reset password", 7: "退款"}


@pytest.mark.parametrize(("names", "used"), [(["soup", "ball", "rain"], 3), (["ball", "rain", "soup"], 0)])
def test_names_are_examples_only_where_they_fit_and_never_stay(encoder, tmp_path, names, used):
    rows = [
        {"text": f"{word} {word}{' the' * n}", "label": name}
        for word, name in zip(["soup", "ball", "rain"], names, strict=True)
        for n in range(2)
    ]
    model = new_model(encoder, names)
    trainer = filled(model, tmp_path, rows, use_label_names=True)
    assert len(trainer.train_dataset) == 6 + used
    for _ in range(2):
        trainer.train()
        assert [row["id"] for row in model.examples()] == list(range(6))

    untrained = fit(rows, encoder=encoder, head="prototype", max_steps=0)
    assert int(untrained._parts.store.memory.name_keys.any(1).sum()) == used and len(untrained.examples()) == 6
    plain = fit(rows, encoder=encoder, head="prototype", max_steps=0, use_label_names=False)
    assert torch.equal(scores(plain), scores(untrained)) == (used == 0)
    untrained.drop_class("ball")
    untrained.add_examples("tea", "drinks")
    assert untrained._parts.store.memory.name_keys.any(1).tolist() == [bool(used)] * 2 + [False]


@pytest.mark.parametrize(("names", "used"), [(["neg", "pos"], 4), (["pos", "neg"], 0)])
def test_mood_phrases_are_examples_only_where_they_fit(encoder, tmp_path, monkeypatch, names, used):
    phrases = {"negative": ("rain", "rain storm"), "positive": ("cake", "cake tea")}
    monkeypatch.setattr(label_names, "SENTIMENT_PHRASES", phrases)
    monkeypatch.setattr(label_names, "descriptive_names", lambda _: {})
    rows = [
        {"text": f"{word} {word}{' the' * n}", "label": name}
        for word, name in zip(["rain", "cake"], names, strict=True)
        for n in range(3)
    ]
    model = new_model(encoder, names)
    trainer = filled(model, tmp_path, rows, use_label_names=True)
    assert len(trainer.train_dataset) == 6 + used
    trainer.train()
    assert [row["text"] for row in model.examples()] == [row["text"] for row in rows]

    untrained = fit(rows, encoder=encoder, head="prototype", max_steps=0)
    keys = untrained.encode(phrases["negative"])
    anchor = untrained._parts.store.memory.name_keys[untrained.labels.index("neg")]
    torch.testing.assert_close(anchor, (keys[0] + keys[1]) / 2 * bool(used))


@pytest.mark.download
def test_a_real_encoder_takes_mood_phrases_for_reviews_and_not_for_lab_results(caplog):
    def takes(negative, positive):
        caplog.clear()
        rows = [{"text": text, "label": "negative"} for text in negative]
        rows += [{"text": text, "label": "positive"} for text in positive]
        with caplog.at_level("INFO", "hf_retrieval_cls"):
            fit(rows, encoder=DEFAULT_ENCODER, max_steps=0)
        return "built-in phrases" in caplog.text

    assert takes(
        ["The room stank", "A dreadful, tedious play", "My kettle leaks, what junk", "Awful support"],
        ["A lovely room", "A brilliant, funny play", "My kettle is superb", "Outstanding support"],
    )
    assert not takes(
        ["The sample is clear", "Cultures look healthy", "Counts are normal", "The scan is clean"],
        ["The sample is infected", "Cultures grew bacteria", "Counts show disease", "The scan shows a tumour"],
    )


def test_balancing_gives_each_class_the_same_weight(encoder, tmp_path):
    model, rows = new_model(encoder), toy_rows()[2:8]  # 2 of food and 4 of sport
    trainer = filled(model, tmp_path, rows, balance_classes=True)
    assert [row["row_weights"] for row in trainer.train_dataset] == [1.5] * 2 + [0.75] * 4
    parts = [model.train()(**batch_of(model, part), add_term=True).loss for part in (rows[:2], rows[2:])]
    loss = trainer.compute_loss(model, next(iter(trainer.get_train_dataloader())))
    torch.testing.assert_close(loss, sum(parts) / 2)


@pytest.mark.parametrize(("working", "frozen"), [(True, 1), (False, 0)])
def test_half_the_layers_freeze_under_a_prompt_that_already_works(encoder, working, frozen):
    texts, labels = [row["text"] for row in toy_rows()], ["food", "sport"]
    found = scores(new_model(encoder, labels, head="prompt", objective="none"), texts).log()
    guesses = (found - found.mean(0)).argmax(1).tolist()
    rows = [{"text": text, "label": labels[guess == working]} for text, guess in zip(texts, guesses, strict=True)]
    model = fit(rows, encoder=encoder, head="prompt", max_steps=1)
    assert model._parts.store.memory.report["training"]["frozen layers"] == frozen


def test_the_listwise_term_can_stop_at_the_retriever(encoder, tmp_path):
    losses = {}
    for reach in ("encoder", "retriever"):
        model = new_model(encoder, listwise_reach=reach, likelihood_weight=0.0)
        filled(model, tmp_path)
        losses[reach] = model.train()(**batch_of(model, toy_rows()), add_term=True).loss
        losses[reach].backward()
        assert model.retriever.residual.grad.any()
        assert model.backbone.encoder.layer[1].output.dense.weight.grad.any() == (reach == "encoder")
    assert losses["encoder"] == losses["retriever"]
