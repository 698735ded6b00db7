"""Saved models in a process that cannot import the package."""

import json
import shutil

import pytest
import torch

from hf_retrieval_cls import fit, load
from tests.hub import client_environment, local_hub, point_client_at
from tests.support import TEXTS, run_python, run_without_package, scores, toy_rows

SINGLES = [*TEXTS, "soup ball " * 150]
PAIRS = ["tea", "rain", "", "a goal " * 150, "</s> sun", "cake"]
MODELS = {
    "prompt": ("roberta", {"head": "prompt", "template": "{text}?{mask}, {text_pair}"}),
    "bert": ("bert", {}),
    "xlm": ("xlm-roberta", {"head": "cls", "objective": "static"}),
    **{fusion: ("roberta", {"head": "prompt", "fusion": fusion}) for fusion in ("search", "concat")},
    "adapter": ("roberta", {"lora": True}),
    "instant": ("bert", {"quality": "instant", "max_steps": 0}),
    "kernel": ("roberta", {"head": "prompt", "readout": "kernel"}),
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
    classifier.model.undo()
    classifier.model.save_pretrained(name)

try:
    AutoModel.from_pretrained("instant", trust_remote_code=True).export("exported")
except ValueError as error:
    results["export"] = str(error)

from huggingface_hub import ModelCard
exec(ModelCard.load("me/search").text.split("```python")[1].split("```")[0])
for name in ("me/search", "me/adapter"):
    results[name] = own(AutoModel.from_pretrained(name, trust_remote_code=True), singles)
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def outcome(encoders, tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("remote"), {}
    for name, (family, flags) in MODELS.items():
        options = {"head": "prototype", "max_steps": 4, "learning_rate": 3e-3, "calibrate": False, **flags}
        rows = toy_rows(5, pairs=name == "prompt")
        models[name] = fit(rows, encoder=encoders(family), output_dir=folder / name, **options)
    with (folder / "xlm" / "README.md").open("a") as card:
        card.write("My own notes")
    (folder / "inputs.json").write_text(json.dumps([list(MODELS), SINGLES, PAIRS]))
    with local_hub() as hub, pytest.MonkeyPatch.context() as patch:
        point_client_at(hub, folder / "pusher", patch)
        for name in ("search", "adapter"):
            models[name].push_to_hub(f"me/{name}")
        return models, run_without_package(OUTSIDER, folder, client_environment(hub, folder / "puller")), folder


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
    # What the shipped code saved, the package opens.
    torch.testing.assert_close(scores(load(outcome[2] / name)), scores(model), atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["search", "adapter"])
def test_from_the_hub_into_an_empty_cache(outcome, name):
    torch.testing.assert_close(torch.tensor(outcome[1][f"me/{name}"]), scores(outcome[0][name], SINGLES))


def test_only_what_a_model_needs_is_shipped(outcome):
    def shipped(name):
        return {path.stem for path in (outcome[2] / name).glob("*.py")}

    optional = {"papers_mixture", "papers_heads", "papers_fusion", "model_adapters", "model_exporting"}
    assert {name: optional & shipped(name) for name in ("instant", "kernel", "bert", "search", "adapter")} == {
        "instant": set(),
        "kernel": {"papers_heads"},
        "bert": {"papers_mixture"},
        "search": {"papers_mixture", "papers_heads", "papers_fusion"},
        "adapter": {"papers_mixture", "model_adapters"},
    }


def test_what_is_not_shipped_names_the_package(outcome):
    assert "Install hf_retrieval_cls" in outcome[1]["export"]


def test_a_card_that_could_not_be_written_again_says_so_until_it_is(outcome, tmp_path):
    folder = shutil.copytree(outcome[2] / "instant", tmp_path / "copy")
    assert (folder / "README.md").read_text().count("may no longer hold") == 1
    load(folder).save_pretrained(folder)
    assert "saved again" not in (folder / "README.md").read_text()
    assert (outcome[2] / "xlm" / "README.md").read_text().endswith("My own notes")


def test_a_saved_model_s_code_takes_the_rest_from_an_installed_package(outcome, tmp_path):
    code = """
import json, sys
from transformers import AutoModel
model = AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True)
AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True, readout="mixture").save_pretrained("mixture")
model.add_examples("a song", "music")
model.save_pretrained("copy")
agreement = model.export("exported")
commit = model.push_to_hub("me/again")
print(json.dumps([type(model).__module__.partition(".")[0], agreement["same_answers"], bool(commit.oid)]))
"""
    with local_hub() as hub:
        env = client_environment(hub, tmp_path / "home") | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
        output = run_python("-c", code, outcome[2] / "instant", cwd=tmp_path, env=env).stdout
    assert json.loads(output.splitlines()[-1]) == ["transformers_modules", 1.0, True]
    assert (tmp_path / "mixture" / "papers_mixture.py").exists()
    assert "| music | 1 |" in (tmp_path / "copy" / "README.md").read_text()
