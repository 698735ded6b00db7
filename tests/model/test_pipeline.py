"""The pipeline gives the answers of `predict`, in the stock pipeline's shapes."""

import json
import math
import random

import datasets
import pandas
import pytest
from pytest import approx
from transformers import AutoTokenizer, RobertaForSequenceClassification, TextClassificationPipeline, pipeline
from transformers.pipelines.pt_utils import KeyDataset, KeyPairDataset

from hf_retrieval_cls import UsageError, load
from tests.serving import client_of
from tests.support import FILLERS, LABELS, TEXTS, WORDS, instant, run_without_package, tagged_rows, toy_rows

FORMS = [
    "{0}",
    "{0}",
    "{0} 12345678 https://example.com/{1}",
    "{0}\n\nOn Monday, Ann <ann@example.com> wrote:\n> {1}",
    "Hello,\n\n{0}\n\nBest regards,\nAnn\n{1}",
    "<html><body><p>{0}</p><blockquote>{1}</blockquote></body></html>",
    "{0} " * 12 + "\n\n" + "{1} " * 12,
    "{0} 🎉 É",
    " ",
]
OUTSIDER = """
from transformers import AutoModel, pipeline

answers = {}
for name, inputs in json.load(open("inputs.json")).items():
    classifier = pipeline("text-classification", model=name, trust_remote_code=True)
    model = AutoModel.from_pretrained(name, trust_remote_code=True)
    from_object = pipeline("text-classification", model=model, tokenizer=model.tokenizer, batch_size=3)
    answers[name] = {
        "all": classifier(inputs, top_k=None),
        "best": [classifier(inputs), list(from_object(one for one in inputs))],
    }
sys.modules["lxml.html"] = None
try:
    classifier("<html><p>soup</p></html>")
except ValueError as error:
    answers["without lxml"] = str(error)
print(json.dumps(answers))
"""


def random_text(generator):
    parts = (" ".join(generator.sample(WORDS, generator.randint(2, 5))) for _ in range(2))
    return generator.choice(FORMS).format(*parts)


def random_model(kind, encoder, generator):
    """A model with corrections and a threshold that half of its inputs miss, and those inputs."""
    inputs = [random_text(generator) for _ in range(40)]
    rows = tagged_rows() if kind == "tags" else toy_rows(6, pairs=kind == "pairs")
    options = {"none_label": "weather"} if kind == "records" else {}
    if kind == "records":
        rows = [{"subject": generator.choice(FILLERS), "body": row["text"], "label": row["label"]} for row in rows]
        inputs = [{"body": text, "subject": generator.choice(WORDS)} for text in inputs] + [" "]
    elif kind == "pairs":
        inputs = [{"text": text, "text_pair": generator.choice(WORDS)} for text in inputs]
    model = instant(encoder, rows, **options)
    for one in generator.sample([one for one in inputs if not model.predict([one])[0].blank], 4):
        model.add_examples([one], [generator.sample(LABELS, 2) if kind == "tags" else generator.choice(LABELS)])
    ordered = sorted({round(prediction.score, 3) for prediction in model.predict(inputs)})
    model.set_threshold(ordered[len(ordered) // 2] + 0.0005, abstain_unfamiliar=True)
    return model, inputs


@pytest.fixture(scope="module")
def doors(encoders, tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("doors"), {}
    for seed, kind in enumerate(("texts", "records", "pairs", "tags")):
        model, _ = made[kind] = random_model(kind, encoders(("roberta", "bert")[seed % 2]), random.Random(seed))
        model.save_pretrained(folder / kind)
        model.export(folder / f"{kind}-onnx")
    (folder / "inputs.json").write_text(json.dumps({kind: inputs for kind, (_, inputs) in made.items()}))
    return folder, made, run_without_package(OUTSIDER, folder)


@pytest.mark.parametrize("kind", ["texts", "records", "pairs", "tags"])
def test_the_pipeline_without_the_package_an_export_and_the_server_agree_with_predict(doors, kind):
    folder, made, piped = doors
    model, inputs = made[kind]
    expected = model.predict(inputs)
    assert {None, "blank"} < {one.abstain_reason for one in expected} and any(one.score == 1 for one in expected)
    exported = load(folder / f"{kind}-onnx").predict(inputs)
    with client_of(folder / f"{kind}-onnx") as client:
        served = client.post("/predict", json={"texts": inputs}).json()["predictions"]

    for index, own in enumerate(expected):
        verdict = {"abstain_reason": own.abstain_reason} | ({"labels": own.labels} if kind == "tags" else {})
        for door in piped[kind]["best"]:
            assert door[index] == {"label": own.best_label, "score": approx(own.score, abs=1e-4), **verdict}
        ranking = piped[kind]["all"][index]
        assert {row["label"]: row["score"] for row in ranking} == approx(own.scores, abs=1e-4)
        assert ranking[0]["label"] == own.best_label and all(row.items() >= verdict.items() for row in ranking)
        for other in (exported[index].to_dict(), served[index]):
            assert other["abstained"] == own.abstained
            if not own.blank:
                assert (other["labels"], other["abstain_reason"]) == (own.labels, own.abstain_reason)
                assert other["scores"] == approx(own.scores, abs=1e-4)


def test_a_folder_that_cannot_read_html_names_the_libraries(doors):
    assert doors[2]["without lxml"].endswith("pip install inscriptis lxml")


def shape(value):
    if isinstance(value, dict):
        return {name: type(item) for name, item in value.items() if name != "abstain_reason"}
    return [shape(item) for item in value]


@pytest.mark.parametrize("at_start", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 1},
        {"top_k": 2},
        {"top_k": None},
        {"batch_size": 2},
        {"function_to_apply": "none", "device": "cpu"},
    ],
)
def test_the_shapes_are_the_stock_pipeline_s(encoder, saved, options, at_start):
    other = RobertaForSequenceClassification.from_pretrained(encoder, num_labels=3)
    start = options if at_start else {}
    call = {} if at_start else {name: value for name, value in options.items() if name != "device"}
    stock = pipeline("text-classification", model=other, tokenizer=AutoTokenizer.from_pretrained(encoder), **start)
    ours = pipeline("text-classification", model=str(saved), **start)
    assert type(stock) is TextClassificationPipeline and isinstance(ours, TextClassificationPipeline)
    pair = {"text": "soup", "text_pair": "tea"}
    data = datasets.Dataset.from_list([pair] * 3)
    for inputs in (
        "soup",
        TEXTS,
        pair,
        [pair, pair],
        [[["a", "b"]]],
        KeyDataset(data, "text"),
        KeyPairDataset(data, *pair),
    ):
        assert shape(ours(inputs, **call)) == shape(stock(inputs, **call))


def test_tables_columns_and_no_text_at_all(model):
    classifier = pipeline("sentiment-analysis", model=model, tokenizer=model.tokenizer)
    data = datasets.Dataset.from_dict({"text": TEXTS})
    for inputs in (data, data["text"], pandas.DataFrame({"text": TEXTS}), tuple(TEXTS)):
        assert classifier(inputs) == classifier(TEXTS)
    assert classifier([]) == [] and classifier("")[0]["abstain_reason"] == "blank"


@pytest.mark.parametrize("tags", [False, True])
def test_function_to_apply_is_applied_to_the_logits(encoder, tags):
    model = instant(encoder, tagged_rows() if tags else None)
    classifier = pipeline("text-classification", model=model, tokenizer=model.tokenizer)
    logit = model(**model.tokenizer(["soup today"], return_tensors="pt")).logits.max().item()
    assert classifier("soup today", function_to_apply="none")[0]["score"] == approx(logit, abs=1e-4)
    assert classifier("soup today", function_to_apply="sigmoid")[0]["score"] == approx(1 / (1 + math.exp(-logit)), 1e-4)


def test_a_long_text_is_read_whole_and_without_a_warning_unless_it_is_to_be_cut(model, caplog, monkeypatch):
    monkeypatch.setattr("transformers.trainer.logger.parent.propagate", True)
    model.tokenizer.model_max_length = 64
    classifier = pipeline("text-classification", model=model, tokenizer=model.tokenizer)
    text = "soup today " * 40 + "\n\n" + "the team was good " * 10
    assert classifier(text, truncation=True, padding=True)[0]["score"] == model.predict(text)[0].score
    assert classifier(text) != classifier(text, truncation=True, max_length=4) == classifier("soup today")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    with pytest.raises(UsageError, match="cannot follow 'add_special_tokens'"):
        classifier(text, add_special_tokens=False)


def test_a_pipeline_saves_and_pushes_as_its_model_does(saved, tmp_path, hub):
    classifier = pipeline("text-classification", model=str(saved))
    classifier.save_pretrained(tmp_path / "again")
    assert pipeline("text-classification", model=str(tmp_path / "again"))(TEXTS) == classifier(TEXTS)
    classifier.push_to_hub("me/piped")
    assert hub.repos["me/piped"].private and "model_pipeline.py" in hub.repos["me/piped"].files()


def test_every_form_of_a_pair_is_that_pair_and_lacks_nothing(encoder, caplog):
    rows = [
        {"premise": row["text"], "hypothesis": row["text_pair"], "label": row["label"]} for row in toy_rows(pairs=True)
    ]
    model = instant(encoder, rows)
    classifier = pipeline("text-classification", model=model, tokenizer=model.tokenizer)
    caplog.clear()
    answers = [
        classifier(one)[0]
        for one in ([[["soup", "tea"]]], [("soup", "tea")], [{"premise": "soup", "hypothesis": "tea"}])
    ]
    answers += [classifier({"text": "soup", "text_pair": "tea"}, max_length=99), *classifier("soup", text_pair="tea")]
    assert {answer["score"] for answer in answers} == {model.predict("soup", "tea")[0].score} and not caplog.text


def test_max_length_counts_only_what_is_read(model):
    classifier = pipeline("text-classification", model=model, tokenizer=model.tokenizer)
    page = f"<html><style>{'p { color: red } ' * 50}</style><p>soup today</p></html>"
    assert classifier(page, truncation=True, max_length=32) == classifier("soup today")
