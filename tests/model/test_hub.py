"""Pushes by the real client to a Hub on loopback, then loads from an empty cache without the package."""

import json
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import ModelCard

from tests.hub import client_environment, local_hub
from tests.support import TEXTS, run_python, run_without_package

DESCRIBE = f"""
def describe(model):
    found = model.explain({TEXTS!r})
    return [[list(p.scores.values()) for p in found], [[[n.id, n.text, n.label] for n in p.neighbors] for p in found]]
"""
PUSHER = f"""
import json, sys
from huggingface_hub import HfApi
from transformers import AutoModel
from hf_retrieval_cls import build_corpus, fit
from hf_retrieval_cls.cli.main import main
from tests.support import WORDS, new_model, new_trainer, toy_rows
{DESCRIBE}
encoder, expected = sys.argv[1], {{}}
build_corpus([a + " " + b for a in WORDS[:18] for b in WORDS[:18]], "corpus", encoder=encoder, exact_rows=256)
model = fit(toy_rows(), encoder=encoder, fusion="ordered-mask", fusion_k=3, corpus="corpus", max_steps=2)
old = model.push_to_hub("me/model").oid
expected["me/model@" + old] = describe(model)
model.remove_examples([0, 1]); model.add_examples("soup today", "music")
model.push_to_hub("me/model")
model.save_pretrained("saved", push_to_hub=True, repo_id="me/saved")
assert main(["push", "saved", "me/command", "--public"]) == 0
assert main(["push", "saved", "me/bare"]) == 0
HfApi().upload_file(path_or_fileobj=b"My own card", path_in_repo="README.md", repo_id="me/bare")
assert main(["push", "saved", "me/bare", "--no-texts"]) == 0
expected |= dict.fromkeys(["me/model", "me/saved", "me/command", "me/bare"], describe(model))

trainer = new_trainer(new_model(encoder), "run", hub_model_id="me/trainer", save_strategy="steps", save_steps=2)
trainer.train()
trainer.push_to_hub()
expected["me/trainer"] = describe(trainer.model)
adapter = fit(toy_rows(), encoder=encoder, lora=True, max_steps=2, push_to_hub=True, hub_model_id="me/adapter")
expected["me/adapter"] = describe(adapter)
print(json.dumps(expected))
"""
PULLER = f"""
from huggingface_hub import ModelCard
from transformers import AutoModel
{DESCRIBE}
found = {{}}
for address in json.load(open("names.json")):
    name, _, revision = address.partition("@")
    found[address] = describe(AutoModel.from_pretrained(name, revision=revision or "main", trust_remote_code=True))
exec(ModelCard.load("me/model").text.split("```python")[1].split("```")[0])
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def trip(encoder, tmp_path_factory):
    here, there = tmp_path_factory.mktemp("pusher"), tmp_path_factory.mktemp("puller")
    with local_hub() as hub:
        pushed = run_python("-c", PUSHER, encoder, cwd=here, env=client_environment(hub, here / "home"))
        expected = json.loads(pushed.stdout.splitlines()[-1])
        (there / "names.json").write_text(json.dumps(list(expected)))
        found = run_without_package(PULLER, there, client_environment(hub, there / "home"))
    return SimpleNamespace(repos=hub.repos, notes=pushed.stderr, expected=expected, found=found)


def test_every_push_and_an_older_revision_give_the_same_scores_and_neighbors(trip):
    assert len(trip.found) == 7
    for address, (scores, neighbors) in trip.expected.items():
        torch.testing.assert_close(torch.tensor(trip.found[address][0]), torch.tensor(scores), atol=1e-6, rtol=0)
        if address == "me/bare":
            neighbors = [[[name, None, label] for name, _, label in row] for row in neighbors]
        assert trip.found[address][1] == neighbors
    assert {len(scores[0]) for address, (scores, _) in trip.found.items() if address.startswith("me/model")} == {3, 4}


def test_each_route_uploads_the_whole_model_and_nothing_else(trip):
    whole = {
        "model.safetensors",
        "tokenizer.json",
        "model_modeling.py",
        "memory_examples.jsonl",
        "README.md",
        "config.json",
    }
    for name in ("me/model", "me/saved", "me/command"):
        assert whole | {"corpus-index.faiss", "corpus-texts.bin"} <= set(trip.repos[name].files())
    files = set(trip.repos["me/trainer"].files())
    assert whole <= files and not any(name.startswith(("checkpoint", ".")) or name.endswith(".bin") for name in files)
    assert "model.safetensors" not in trip.repos["me/adapter"].files()
    card = ModelCard(trip.repos["me/model"].files()["README.md"].decode())
    assert card.data.pipeline_tag == "text-classification" and 'model="me/model"' in card.text


def test_new_repositories_are_private_and_the_texts_are_announced(trip):
    assert [name for name, repo in trip.repos.items() if not repo.private] == ["me/command"]
    assert "the PUBLIC repository me/command. The model holds your own text: 11 memory examples" in trip.notes


def test_a_push_without_texts_removes_them_and_keeps_an_edited_card(trip):
    files = trip.repos["me/bare"].files()
    assert "corpus-texts.bin" not in files and not any(b"soup today" in data for data in files.values())
    assert files["README.md"] == b"My own card"
