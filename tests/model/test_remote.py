"""Saved models in a process that cannot import the package."""

import json

import pytest
import torch

from hf_retrieval_cls.core.model_options import FUSIONS
from tests.support import TEXTS, run_without_package, scores, toy_rows, trained

SINGLES = [*TEXTS, "soup ball " * 1500]
PAIRS = ["tea", "rain", "", "a goal " * 1500, "</s> sun", "cake"]
MODELS = {
    "prompt": ("roberta", {"head": "prompt", "template": "{text}?{mask}, {text_pair}"}),
    "bert": ("bert", {}),
    "xlm": ("xlm-roberta", {"head": "cls", "objective": "static"}),
    **{fusion: ("roberta", {"head": "prompt", "fusion": fusion}) for fusion in FUSIONS[1:]},
}
OUTSIDER = """
from concurrent.futures import ThreadPoolExecutor
from transformers import AutoModel, AutoModelForSequenceClassification, pipeline

names, singles, pairs = json.load(open("inputs.json"))
results = {}
for name in names:
    model = AutoModel.from_pretrained(name, trust_remote_code=True)
    other = AutoModelForSequenceClassification.from_pretrained(name, trust_remote_code=True)
    classifier = pipeline("text-classification", model=name, trust_remote_code=True)

    def own(model, *inputs):
        return [list(prediction.scores.values()) for prediction in model.predict(*inputs)]

    def piped(inputs, **options):
        rows = [{item["label"]: item["score"] for item in row} for row in classifier(inputs, top_k=None, **options)]
        return [[row[label] for label in model.labels] for row in rows]

    both = [{"text": text, "text_pair": pair} for text, pair in zip(singles, pairs)]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda text: own(model, [text])[0], singles * 4))
    result = results[name] = {
        "module": type(model).__module__,
        "singles": [own(model, singles), own(model, singles), own(other, singles)]
        + [piped(singles, batch_size=size) for size in (1, 4, 64)],
        "threaded": threaded,
        "pairs": [own(model, singles, pairs), piped(both), piped(both, batch_size=4)],
    }
    classifier.model.add_examples(["a song"], ["music"])
    classifier.model.save_pretrained(name)
    result["corrected"] = [
        classifier("a song")[0]["label"],
        AutoModel.from_pretrained(name, trust_remote_code=True).explain("a song").neighbors[0].label,
    ]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def outcome(encoders, tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("remote"), {}
    for name, (family, flags) in MODELS.items():
        models[name] = trained(encoders(family), folder, toy_rows(pairs=name == "prompt"), **flags)
        models[name].save_pretrained(folder / name)
    (folder / "inputs.json").write_text(json.dumps([list(MODELS), SINGLES, PAIRS]))
    return models, run_without_package(OUTSIDER, folder)


@pytest.mark.parametrize("name", MODELS)
def test_every_route_gives_the_trained_model_s_scores(outcome, name):
    model, result = outcome[0][name], outcome[1][name]
    assert result["module"].startswith("transformers_modules.")
    for route, expected in [
        *((route, scores(model, SINGLES)) for route in result["singles"]),
        *((route, scores(model, SINGLES, PAIRS)) for route in result["pairs"]),
        (result["threaded"], scores(model, SINGLES * 4)),
    ]:
        torch.testing.assert_close(torch.tensor(route), expected, atol=1e-5, rtol=0)
    assert result["singles"][0] == result["singles"][1]
    assert result["corrected"] == ["music", "music"]
