"""What `fit` chooses: the encoder, and how long texts are read."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from hf_retrieval_cls import RetrievalTrainer, UsageError, fit
from hf_retrieval_cls.encoding.encoder import TorchEncoder
from hf_retrieval_cls.encoding.tokens import SINGLE_TEMPLATE
from hf_retrieval_cls.training import recipe, run
from hf_retrieval_cls.training.weighing import Weighing
from tests.support import FILLERS, LABELS, instant, tagged_rows, toy_rows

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


@pytest.mark.parametrize(("asked", "trained", "kind"), [(0.9, 0.8, "asked"), (0.8, 0.9, "sentence")])
def test_beside_an_asked_encoder_the_runner_up_trains_and_the_better_is_kept(
    local, favouring, monkeypatch, tmp_path, asked, trained, kind
):
    favouring("asked")
    samples, figures = [], iter([asked, trained])
    monkeypatch.setattr(run, "_figure", lambda _, sample: samples.append(sample) or next(figures))
    model = fit(toy_rows(22), output_dir=tmp_path)
    assert model.config.encoder_name == local[kind] and len(model.examples()) == 66
    assert sorted(samples[0].held.rows) == sorted(samples[1].held.rows)
    assert ("fold" in model.estimate["method"]) == (kind == "sentence")
    card = (tmp_path / "README.md").read_text()
    assert f"Chose {local['asked']}. On 66 rows" in card and f"So the model has {local[kind]}." in card


@pytest.mark.parametrize(
    ("per_class", "options"), [(21, {}), (22, {"quality": "instant"}), (22, {"question": "Is it?"})]
)
def test_no_runner_up_trains_on_few_examples_or_against_the_flags(favouring, monkeypatch, per_class, options):
    favouring("asked")
    monkeypatch.setattr(RetrievalTrainer, "train", lambda _: pytest.fail("It trained."))
    assert fit(toy_rows(per_class), **options).config.question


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
    memory = fit(ROWS, max_steps=1, holdout_fraction=0.2)._parts.store.memory
    assert len(memory.used["choosing"]) == 24 and memory.calibration.rows == 6
    assert len(np.setdiff1d(memory.used["calibrating"], memory.used["choosing"])) == 6


def test_a_share_to_hold_out_leaves_the_asked_encoder_a_candidate_and_then_holds_nothing_out(favouring, caplog):
    tried = favouring("asked")
    model = fit(ROWS, holdout_fraction=0.2)
    assert model.config.question and tried == ["sentence", "asked"]
    assert model.estimate["rows"] == 30 and "held out" not in caplog.text


def test_many_examples_get_a_small_encoder_unless_a_quality_is_named(local, favouring, monkeypatch):
    monkeypatch.setattr(recipe, "MANY_EXAMPLES", 29)
    favouring(None)
    assert fit(ROWS, quality="instant").config.encoder_name == recipe.ENCODERS["fast"]["sentence"]
    assert fit(ROWS[1:], quality="instant").config.encoder_name == local["sentence"]
    assert fit(ROWS, quality="best", max_steps=0).config.encoder_name == local["sentence"]
    with pytest.raises(UsageError, match="quality='good'"):
        fit(ROWS, quality="good")


@pytest.mark.parametrize(("lead_per_row", "rows_seen"), [(0.2, 30), (0.06, 63), (0.001, 150)])
def test_a_candidate_sees_only_the_rows_that_it_takes_to_lose(local, monkeypatch, lead_per_row, rows_seen):
    weigh, encode, seen = Weighing.of, TorchEncoder.encode, {name: [] for name in local.values()}

    def rigged(model, sample, *arguments):
        lead = lead_per_row * len(sample) * (model.config.question is None)
        return replace(weigh(model, sample, *arguments), evidence=lead)

    def counted(encoder, texts, *arguments, **options):
        seen[encoder.config.encoder_name] += texts
        return encode(encoder, texts, *arguments, **options)

    monkeypatch.setattr(Weighing, "of", rigged)
    monkeypatch.setattr(TorchEncoder, "encode", counted)
    rows = toy_rows(50)
    fit(rows, quality="instant", use_label_names=False)
    assert len(seen[local["asked"]]) == len(set(seen[local["asked"]])) == rows_seen
    assert sorted(seen[local["sentence"]]) == sorted(row["text"] for row in rows)


def long_rows(layout, per_class=22):
    padding = " ".join(FILLERS * 4)
    rows = toy_rows(per_class)
    return [row | {"text": layout.format(padding=padding, text=" ".join(row["text"].split()[-2:]))} for row in rows]


@pytest.mark.parametrize(
    ("layout", "reading"), [("{text} {text}\n\n{padding}", "opening"), ("{padding}\n\n{text}", "chunk")]
)
def test_long_texts_are_read_by_their_opening_unless_the_point_comes_late(encoders, layout, reading):
    options = {"head": "prototype", "max_length": 24}
    assert instant(encoders("bert"), long_rows(layout), **options).config.long_texts == reading
    assert instant(encoders("bert"), long_rows(layout), long_texts="chunk", **options).config.long_texts == "chunk"
    assert instant(encoders("bert"), long_rows(layout, 10), **options).config.long_texts == "chunk"
    assert instant(encoders("bert"), toy_rows(22), **options).config.long_texts == "chunk"


def test_the_best_quality_reads_more_of_a_long_text(favouring, monkeypatch):
    favouring(None)
    monkeypatch.setattr(recipe, "_BEST_LENGTH", 50)
    model = fit(long_rows("{text} {padding} {padding}"), quality="best", max_steps=0)
    assert (model.config.long_texts, model.config.max_length) == ("truncate", 50)


@pytest.mark.parametrize(("quality", "steps", "tokens"), [(None, 12, 8), ("best", 36, 32)])
def test_the_best_quality_trains_longer_and_on_more_of_a_long_text(favouring, monkeypatch, quality, steps, tokens):
    favouring(None)
    runs, train = [], RetrievalTrainer.train
    monkeypatch.setattr(RetrievalTrainer, "train", lambda trainer: runs.append(trainer) or train(trainer))
    fit(long_rows("{text} {padding} {padding}", 4), quality=quality, max_length=34, use_label_names=False)
    assert sum(trainer.state.global_step for trainer in runs) == steps
    assert {len(row["input_ids"]) - 2 for trainer in runs for row in trainer.train_dataset} == {tokens}


def test_a_candidate_without_weights_is_passed_over(local, tmp_path, caplog):
    local["asked"] = shutil.copytree(local["asked"], tmp_path / "t5", ignore=shutil.ignore_patterns("*.safetensors"))
    assert fit(ROWS, quality="instant").config.encoder_name == local["sentence"]
    assert "Cannot load the weights" in caplog.text


def test_openings_need_the_words_view_and_no_corpus(encoders):
    rows = long_rows("{text} {padding} {padding} 🎉")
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
