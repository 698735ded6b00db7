"""What `fit` chooses: the encoder, how long texts are read, and whether to train."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from hf_retrieval_cls import RetrievalTrainer, UsageError, fit
from hf_retrieval_cls.fitting import fit as fitting
from hf_retrieval_cls.fitting import recipe, run
from hf_retrieval_cls.preparation.weighing import Weighing
from hf_retrieval_cls.tokens.template import SINGLE_TEMPLATE
from tests.support import FILLERS, LABELS, assert_same_state, instant, new_model, scores, tagged_rows, toy_rows

ROWS = toy_rows(10)


def rows_of(text, classes=2, per_class=2, **more):
    return [{"text": f"{text} {n}", "label": n % classes, **more} for n in range(classes * per_class)]


@pytest.fixture
def local(encoders, monkeypatch):
    families = {"sentence": "bert", "asked": "t5", "prompt": "roberta", "multilingual": "xlm-roberta"}
    names = {kind: encoders(family) for kind, family in (families | {"pair": "distilbert"}).items()}
    monkeypatch.setattr(recipe, "ENCODERS", {"fast": names | {"sentence": encoders("mpnet")}, "best": names})
    return names


@pytest.fixture
def favouring(local, monkeypatch):
    """Gives one kind of encoder a lead, and returns the kinds that are tried from then on."""
    kinds = {name: kind for kind, name in local.items()}
    weigh = Weighing.of

    def favour(winner):
        tried = []

        def rigged(model, *arguments):
            kind = kinds.get(model.config.encoder_name)
            tried.extend([kind] * (kind not in tried))
            return replace(weigh(model, *arguments), evidence=2.5 * (kind == winner))

        monkeypatch.setattr(Weighing, "of", rigged)
        return tried

    return favour


@pytest.fixture
def trainings(monkeypatch):
    """The number of rows of each run of the Trainer."""
    sizes, train = [], RetrievalTrainer.train

    def counted(trainer):
        assert trainer.model.config.objective == "r-l"
        sizes.append(len(trainer.train_dataset))
        return train(trainer)

    monkeypatch.setattr(RetrievalTrainer, "train", counted)
    return sizes


@pytest.mark.parametrize(
    ("rows", "options", "kinds"),
    [
        (rows_of("Where is my card?", per_class=3), {"quality": "instant"}, ["sentence", "asked"]),
        (rows_of("Where is my card?", per_class=3), {}, ["sentence", "asked"]),
        (rows_of("Where is my card?", per_class=3), {"max_steps": 1}, ["sentence", "prompt"]),
        (rows_of("Where is my card?", classes=11), {"quality": "instant"}, ["sentence"]),
        (rows_of("Where is my card?", per_class=3), {"quality": "instant", "head": "prototype"}, ["sentence"]),
        (rows_of("Where is my card?", per_class=3), {"question": "Is it lost?"}, ["asked"]),
        (rows_of("Where is it?", text_pair="It is lost"), {"quality": "instant"}, ["sentence", "pair", "asked"]),
        (tagged_rows(), {"quality": "instant"}, ["sentence", "asked"]),
        (rows_of("Wo bleibt meine Karte?", per_class=3), {"quality": "instant"}, ["multilingual"]),
        (rows_of("Где моя карта?", per_class=3), {"quality": "instant"}, ["multilingual"]),
        (
            rows_of("Where is my card?", per_class=8) + rows_of("¿Dónde está mi tarjeta?"),
            {"quality": "instant"},
            ["multilingual"],
        ),
        (
            rows_of("Where is my card?", per_class=38) + rows_of("我的卡在哪里"),
            {"quality": "instant"},
            ["sentence", "multilingual", "asked"],
        ),
    ],
)
def test_only_candidates_that_can_win_are_tried(local, favouring, rows, options, kinds):
    tried = favouring(kinds[-1])
    assert fit(rows, **options).config.encoder_name == local[kinds[-1]] and tried == kinds


def test_the_evidence_finds_the_encoder_that_can_tell_the_classes_apart(local):
    # The classes differ only in their case, which the sentence encoder's tokenizer drops.
    rows = [
        {"text": f"{case('soup and rice')} {word}", "label": case("a")}
        for case in (str.upper, str.lower)
        for word in FILLERS
    ]
    rows = [row | {"label": "shouted" if row["label"] == "A" else "calm"} for row in rows]
    assert fit(rows, quality="instant").config.encoder_name == local["asked"]


def test_the_choice_and_the_download_are_printed_and_the_choice_is_recorded(
    local, favouring, monkeypatch, caplog, tmp_path
):
    favouring("asked")
    monkeypatch.setattr(recipe, "_DOWNLOADS", {local["asked"]: "1 GB"})
    model = fit(ROWS, output_dir=tmp_path)
    assert caplog.text.index("a download of 1 GB") < caplog.text.index("On 30 rows its log evidence leads by 2.5 over")
    assert "leads by 2.5" in (tmp_path / "README.md").read_text() and model.config.question in caplog.text
    assert model.estimate["rows"] == 30 and "also chose the encoder" in model.estimate["method"]


def test_a_candidate_that_cannot_be_loaded_is_passed_over(local, tmp_path, caplog):
    local["asked"] = str(tmp_path)
    assert fit(ROWS, quality="instant").config.encoder_name == local["sentence"]
    assert "Passing over a candidate" in caplog.text


@pytest.mark.parametrize(
    ("names", "second", "template"),
    [
        (["Negative", "Neutral", "Positive"], None, '"{text}" In short: it is{mask}.'),
        (["Negative", "Neutral", "Positive"], "rice cake", '"{text}" In short: the {text_pair} is{mask}.'),
        (["Negative", "Neutral", "Positive"], "it was a good day", '"{text} {text_pair}" In short: it is{mask}.'),
        (["Negative", "Neutral", "Urgent"], None, SINGLE_TEMPLATE),
    ],
)
def test_sentiments_have_a_template_of_their_own(favouring, names, second, template):
    favouring("prompt")
    rows = [row | {"label": names[LABELS.index(row["label"])]} for row in toy_rows()]
    rows = [row | {"text_pair": second} for row in rows] if second else rows
    assert fit(rows, max_steps=1, calibrate=False).config.template == template


def test_label_words_see_no_row_that_calibrates(favouring):
    favouring("prompt")
    memory = fit(ROWS, max_steps=1, holdout_fraction=0.2).parts.store.memory
    assert len(memory.used["choosing"]) == 24 and memory.calibration.rows == 6
    assert len(np.setdiff1d(memory.used["calibrating"], memory.used["choosing"])) == 6


def test_holding_rows_out_as_retrain_does_leaves_the_asked_encoder_a_candidate(favouring):
    tried = favouring("asked")
    assert fit(ROWS, holdout_fraction=0.2).config.question and tried == ["sentence", "asked"]


def test_much_text_on_a_cpu_gets_a_small_encoder_and_no_prompt_unless_a_quality_is_named(local, favouring, monkeypatch):
    monkeypatch.setattr(recipe, "_MOST_TRAINED_CHARACTERS", 10)
    monkeypatch.setattr(recipe, "_MOST_PROMPT_CHARACTERS", 10)
    tried = favouring("sentence")
    options = {"max_steps": 1, "use_cpu": True, "calibrate": False}
    assert fit(ROWS, **options).config.encoder_name == recipe.ENCODERS["fast"]["sentence"] and "prompt" not in tried
    assert fit(ROWS, quality="best", **options).config.encoder_name == local["sentence"] and "prompt" in tried
    assert fit(ROWS, quality="instant", use_cpu=True).config.encoder_name == local["sentence"]
    with pytest.raises(UsageError, match="quality='good'"):
        fit(ROWS, quality="good")


@pytest.mark.parametrize(
    ("layout", "reading"), [("{text} {text}\n\n{padding}", "opening"), ("{padding}\n\n{text}", "chunk")]
)
def test_much_long_text_is_read_by_its_opening_unless_the_point_comes_late(encoders, monkeypatch, layout, reading):
    monkeypatch.setattr(recipe, "_MOST_TRAINED_CHARACTERS", 10)
    monkeypatch.setattr(recipe, "_OPENING_CHARACTERS", 50)
    padding = " ".join(FILLERS * 4)
    rows = [row | {"text": layout.format(padding=padding, text=" ".join(row["text"].split()[-2:]))} for row in ROWS]
    options = {"head": "prototype", "max_length": 24}
    assert instant(encoders("bert"), rows, **options).config.long_texts == reading
    assert instant(encoders("bert"), rows, long_texts="chunk", **options).config.long_texts == "chunk"
    assert instant(encoders("bert"), ROWS, **options).config.long_texts == "chunk"


@pytest.mark.parametrize(("before", "after", "runs"), [(0.9, 0.8, [20, 20, 20]), (0.8, 0.8, [20, 20, 20, 30])])
def test_cheap_folds_decide_whether_to_train(encoders, monkeypatch, trainings, caplog, before, after, runs):
    figures = iter([before, after])
    monkeypatch.setattr(run, "_figure", lambda *_: next(figures))
    options = {"encoder": encoders("bert"), "pooling": "mean", "use_label_names": False}
    model = fit(ROWS, **options)
    assert trainings == runs and f"{after:.0%} with training and {before:.0%} without" in caplog.text
    assert model.estimate["rows"] == 30 and ("3-fold" in model.estimate["method"]) == (len(runs) == 4)
    if before > after:
        assert_same_state(model.backbone, new_model(encoders("bert")).backbone)
        assert scores(model).equal(scores(fit(ROWS, quality="instant", **options)))


@pytest.mark.parametrize(
    ("figures", "winner", "runs"),
    [([0.8, 0.9], "sentence", [20, 20, 20, 30]), ([0.8, 0.8], "asked", [20, 20, 20]), ([0.9], "asked", [])],
    ids=["training wins", "a tie", "little left to gain"],
)
def test_folds_may_overrule_an_asked_encoder(local, favouring, monkeypatch, trainings, figures, winner, runs):
    favouring("asked")
    remaining = iter(figures)
    monkeypatch.setattr(run, "_figure", lambda *_: next(remaining))
    monkeypatch.setattr(run, "_LEAST_ROWS_TO_CONTEST", 30)
    model = fit(ROWS, use_label_names=False)
    assert (model.config.encoder_name, trainings, model.estimate["rows"]) == (local[winner], runs, 30)
    assert ("trained less than this one" in model.estimate["method"]) == (winner == "sentence")
    assert model.parts.store.memory.report["training"]["steps"] == (24 if winner == "sentence" else 0)


def test_checks_take_no_part_in_a_contest_and_measure_its_winner(local, favouring, monkeypatch, trainings):
    favouring("asked")
    remaining = iter([0.8, 0.9])
    monkeypatch.setattr(run, "_figure", lambda *_: next(remaining))
    monkeypatch.setattr(run, "_LEAST_ROWS_TO_CONTEST", 30)
    model = fit(ROWS, checks=[row for row in toy_rows(8, seed=3) if row not in ROWS], use_label_names=False)
    assert (trainings, model.estimate["on"]) == ([20, 20, 20, 30], "checks")


def test_much_long_text_gets_a_quick_training_unless_a_quality_is_named(favouring, monkeypatch):
    favouring("sentence")
    monkeypatch.setattr(run, "has_much_long_text", lambda _: True)
    monkeypatch.setattr(run, "_SMALL_ENCODER_WEIGHTS", 0)
    monkeypatch.setattr(run, "_CHEAP_WORK", 0)
    quick, full = (fit(ROWS, quality=quality, use_cpu=True).parts.store.memory.report for quality in (None, "best"))
    assert [quick["training"][name] for name in ("steps", "frozen layers", "learning rate")] == [12, 1, 2e-4]
    assert [full["training"][name] for name in ("steps", "frozen layers", "learning rate")] == [24, 0, 1e-4]


@pytest.mark.parametrize(
    "flag", [{"learning_rate": 0.0}, {"num_train_epochs": 1}, {"margin": 0.2}, {"freeze_layers": 1}]
)
def test_any_training_flag_trains_even_an_asked_encoder(encoders, monkeypatch, trainings, flag):
    monkeypatch.setattr(run, "_CHEAP_WORK", 0)
    fit(toy_rows(), encoder=encoders("t5"), seed=3, disable_tqdm=True)
    assert trainings == []
    fit(toy_rows(), encoder=encoders("t5"), **flag)
    assert trainings == [12]


def test_without_cheap_folds_every_row_trains_and_the_estimate_is_named_as_the_untrained_one(
    encoder, monkeypatch, trainings
):
    monkeypatch.setattr(run, "_CHEAP_WORK", 0)
    options = {"encoder": encoder, "pooling": "mean", "use_label_names": False, "use_cpu": True}
    model, untrained = fit(ROWS, **options), fit(ROWS, quality="instant", **options)
    assert trainings == [30] and "the trained model was not measured" in model.estimate["method"]
    assert (model.estimate["rows"], model.estimate["accuracy"]) == (30, untrained.estimate["accuracy"])
    after, before = (own.parts.store.memory.calibration for own in (model, untrained))
    assert after.temperature == pytest.approx(1.4 * before.temperature, rel=1e-3)
    # A threshold is a promise about the trained model, so it gets its folds at any cost.
    assert "3-fold" in fit(ROWS, max_steps=1, target_precision=0.5, **options).estimate["method"]


def test_a_large_file_gives_up_a_fifth(encoder, monkeypatch, trainings):
    monkeypatch.setattr(fitting, "_LARGE_FILE", 30)
    assert fit(ROWS, encoder=encoder, max_steps=1).estimate["rows"] == 6 and trainings == [24]


def test_a_training_that_changes_nothing_gains_nothing_in_the_folds(encoders, monkeypatch, caplog):
    monkeypatch.setattr("torch.optim.AdamW.step", lambda *_: None)
    for seed in range(3):
        fit(toy_rows(6, seed), encoder=encoders("bert"), pooling="mean", views=["vector"], use_label_names=False)
    figures = re.findall(r"was (\d+)% with training and (\d+)% without", caplog.text)
    assert len(figures) == 3 and all(after == before for after, before in figures)


def test_rows_are_not_called_held_out_by_a_run_that_then_does_not_train(encoders, monkeypatch, caplog):
    monkeypatch.setattr(fitting, "_LARGE_FILE", 30)
    assert fit(ROWS, encoder=encoders("t5")).estimate["rows"] == 30 and "held out" not in caplog.text


def test_a_run_without_calibration_still_has_an_estimate_and_one_with_folds_a_diagnosis(encoder, caplog):
    assert instant(encoder, ROWS, calibrate=False).estimate["method"] == "leave-one-out"
    assert "Before training" not in caplog.text
    fit(ROWS, encoder=encoder, max_steps=1, folds=2)
    assert "- Before training: A bag of words" in caplog.text


def test_a_candidate_without_weights_is_passed_over(local, tmp_path, caplog):
    local["asked"] = shutil.copytree(local["asked"], tmp_path / "t5", ignore=shutil.ignore_patterns("*.safetensors"))
    assert fit(ROWS, quality="instant").config.encoder_name == local["sentence"]
    assert "Cannot load the weights" in caplog.text


def test_openings_need_long_texts_the_words_view_and_no_corpus(encoders, monkeypatch):
    monkeypatch.setattr(recipe, "_MOST_TRAINED_CHARACTERS", 10)
    monkeypatch.setattr(recipe, "_OPENING_CHARACTERS", 5)
    assert instant(encoders("bert"), ROWS, head="prototype").config.long_texts == "chunk"
    rows = [row | {"text": f"{row['text']} 🎉"} for row in ROWS]
    fused = instant(encoders("bert"), rows, head="prototype", fusion="concat", fusion_k=2, readout="kernel")
    assert fused.config.long_texts == "chunk" and fused.predict("soup 💩")[0].label in LABELS
    with pytest.raises(UsageError, match="leaves the rest of a text to the words view"):
        instant(encoders("bert"), long_texts="opening", views=["upper"])


def test_descriptions_alone_keep_the_size_that_was_asked_for(local, monkeypatch, caplog):
    monkeypatch.setitem(recipe.ENCODERS, "best", {})
    monkeypatch.setattr(recipe, "_DOWNLOADS", {local["asked"]: "310 MB"})
    model = fit(label_descriptions={"food": "soup", "sport": "ball"}, quality="fast", question="was it good?")
    assert model.config.encoder_name == local["asked"] and "a download of 310 MB" in caplog.text


def test_a_question_that_is_lost_or_says_nothing_is_pointed_out(encoders, tmp_path, caplog):
    instant(encoders("t5"), question="was it good?", output_dir=tmp_path)
    instant(encoders("t5"), tmp_path, question="was it good?")
    assert "--question" not in caplog.text
    instant(encoders("bert"), tmp_path)
    assert "was asked 'was it good?'" in caplog.text
    instant(encoders("t5"), rows_of("soup", per_class=3))
    assert "The class names say little" in caplog.text


def test_much_long_text_on_a_cpu_is_not_asked_unless_a_quality_is_named(favouring, monkeypatch):
    monkeypatch.setattr(recipe, "has_much_long_text", lambda _: True)
    tried = favouring("asked")
    assert fit(ROWS, quality="instant", use_cpu=True).config.question is None and "asked" not in tried
    assert fit(ROWS, quality="best", use_cpu=True).config.question
