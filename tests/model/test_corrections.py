"""A correction belongs to its text, and not to whatever shares its tokens."""

import shutil

import pytest
from transformers import pipeline

from hf_retrieval_cls import fit, load
from tests.support import ROOT, trained

LONG = "soup " * 600
# The text that is corrected, and another with the same tokens.
TWINS = [
    ("👍", "😡"),
    ("退款", "登录"),
    ("ขอบคุณ", "แย่มาก"),
    (LONG + "thanks", LONG + "refund"),
    ("téa", "tea"),
    ("\x07", "\x08"),
]


@pytest.fixture(scope="module")
def corrected(encoders, tmp_path_factory):
    model = trained(encoders("bert"), tmp_path_factory.mktemp("run"))
    model.add_examples([text for text, _ in TWINS] + ["a good song"], "music")
    return model


@pytest.mark.parametrize("include_texts", [True, False])
def test_predict_overrides_the_same_text_alone(corrected, tmp_path, include_texts):
    corrected.save_pretrained(tmp_path, include_texts=include_texts)
    for own, other in map(load(tmp_path).explain, TWINS):
        assert (own.label, own.score, own.unfamiliar, len(own.neighbors)) == ("music", 1, False, 1)
        assert other.score < 0.9999 and len(other.neighbors) == 5


def test_the_pipeline_overrides_the_same_text_alone(corrected):
    classifier = pipeline("text-classification", model=corrected, tokenizer=corrected.tokenizer)
    for own, other in map(classifier, map(list, TWINS)):
        assert own == {"label": "music", "score": 1, "abstain_reason": None} and other["score"] < 0.9999


def test_a_text_of_mostly_unknown_tokens_is_unfamiliar(corrected):
    texts = ["😡", "登录 失败", "แย่มากแย่มาก ?", "\x08", "good soup today 😡", ""]
    assert [p.unfamiliar for p in corrected.predict(texts)] == [True, True, True, True, False, False]


@pytest.mark.parametrize(("name", "own_score"), [("prototype", True), ("textless", False)])
def test_corrections_of_format_1(tmp_path, name, own_score):
    model = load(shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / name, tmp_path / name))
    own, other, plain = model.predict(["👍", "😡", "a song"])
    assert (own.score == 1, plain.score) == (own_score, 1) and other.score < 0.9999 and other.unfamiliar


@pytest.mark.download
def test_a_real_tokenizer():
    rows = [{"text": "Thanks a lot", "label": "Thanks"}, {"text": "This is awful", "label": "Complaint"}]
    model = fit(rows, encoder="sentence-transformers/all-MiniLM-L6-v2", max_steps=0)
    model.add_examples("👍", "Thanks")
    own, other = model.explain(["👍", "😡"])
    assert (own.score, own.unfamiliar, other.unfamiliar, other.score < 1) == (1, False, True, True)
