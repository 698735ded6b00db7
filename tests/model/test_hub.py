"""Pushes and loads by the real client, with a Hub on loopback."""

import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.errors import HfHubHTTPError
from transformers import AutoModel, pipeline

from hf_retrieval_cls import RetrievalTrainer, UsageError, build_corpus, fit, load
from tests.hub import Repository
from tests.support import ROOT, WORDS, new_model, new_trainer, scores, toy_rows


def same(first, second):
    return torch.equal(scores(first), scores(second)) and first.examples() == second.examples()


def test_each_route_uploads_the_whole_model_in_one_commit(hub, encoder, command, tmp_path):
    texts = [f"{a} {b}" for a in WORDS[:18] for b in WORDS[:18]]
    build_corpus(texts, tmp_path / "corpus", encoder=encoder, exact_rows=256)
    model = fit(toy_rows(), encoder=encoder, fusion="ordered-mask", fusion_k=3, corpus=tmp_path / "corpus", max_steps=2)
    model.push_to_hub("me/model")
    model.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="me/saved")
    notes = command("push", tmp_path / "saved", "me/command", "--public").err
    for name, repo in hub.repos.items():
        assert len(repo.commits) == 2 and same(AutoModel.from_pretrained(name), model)
        assert set(repo.files()) == set(json.loads(repo.files()["saved_files.json"])["files"])
    card = ModelCard(hub.repos["me/model"].files()["README.md"].decode())
    assert card.data.pipeline_tag == "text-classification" and 'model="me/model"' in card.text
    assert [name for name, repo in hub.repos.items() if not repo.private] == ["me/command"]
    assert "the PUBLIC repository me/command. The model holds your own text: 12 memory examples" in notes

    command("push", tmp_path / "saved", "me/command", "--no-texts")
    files = hub.repos["me/command"].files()
    assert "corpus-texts.bin" not in files and not any(
        toy_rows()[0]["text"].encode() in data for data in files.values()
    )
    assert torch.equal(scores(load("me/command")), scores(model))


def test_the_trainer_and_fit_push_no_checkpoint(hub, encoder, tmp_path):
    trainer = new_trainer(new_model(encoder), tmp_path, hub_model_id="me/trainer", save_strategy="steps", save_steps=2)
    trainer.train()
    trainer.push_to_hub()
    assert not any(
        name.startswith(("checkpoint", ".")) or name.endswith(".bin") for name in hub.repos["me/trainer"].files()
    )
    adapter = fit(toy_rows(), encoder=encoder, lora=True, max_steps=2, push_to_hub=True, hub_model_id="me/adapter")
    assert "model.safetensors" not in hub.repos["me/adapter"].files()
    assert same(load("me/trainer"), trainer.model) and same(AutoModel.from_pretrained("me/adapter"), adapter)


def test_an_older_revision_and_a_branch(hub, model):
    old, expected = model.push_to_hub("me/model").oid, scores(model)
    model.add_examples("a song", "music")
    model.push_to_hub("me/model", revision="next")
    assert same(load("me/model", revision="next"), model) and len(load("me/model").labels) == 3
    model.push_to_hub("me/model")
    assert torch.equal(scores(AutoModel.from_pretrained("me/model", revision=old)), expected)


def test_a_push_carries_no_history(hub, model, tmp_path):
    model.remove_examples(model.add_examples("SECRET soup", "food"))
    model.save_pretrained(tmp_path, push_to_hub=True, repo_id="me/model")
    assert not any(b"SECRET" in data for data in hub.repos["me/model"].files().values())
    assert load("me/model").history() == [] and len(load(tmp_path).history()) == 2


def test_only_our_own_files_are_replaced_or_deleted(hub, model):
    theirs = dict.fromkeys(["models/v1/model.safetensors", "corpus-raw/tickets.csv", "adapter_notes.txt"], b"mine")
    repo = hub.repos["me/model"] = Repository(True, theirs)
    model.tokenizer.push_to_hub("me/model")
    model.push_to_hub("me/model", max_shard_size="20KB")
    model.push_to_hub("me/model")
    assert theirs.items() <= repo.files().items() and not any(name.startswith("model-0") for name in repo.files())

    other = hub.repos["me/other"] = Repository(True, {"config.json": b"{}", "model.safetensors": b"mine"})
    with pytest.raises(UsageError, match=r"me/other holds 'config\.json', 'model\.safetensors'"):
        model.push_to_hub("me/other")
    assert len(other.commits) == 1


def test_a_private_push_to_a_public_repository_is_refused(hub, encoder, model, saved, command, monkeypatch):
    repo = hub.repos["me/public"] = Repository(False)
    with pytest.raises(UsageError, match="me/public is public"):
        model.push_to_hub("me/public", private=True)
    assert "--public" in command("push", saved, "me/public", status=2).err
    monkeypatch.setattr(RetrievalTrainer, "training_step", lambda *_: pytest.fail("It began to train."))
    with pytest.raises(UsageError, match="me/public is public"):
        fit(toy_rows(), encoder=encoder, push_to_hub=True, hub_model_id="me/public")
    with pytest.raises(UsageError, match="Give hub_model_id"):
        fit(toy_rows(), encoder=encoder, push_to_hub=True)
    assert len(repo.commits) == 1 and list(hub.repos) == ["me/public"]


@pytest.mark.parametrize("version", [1, 2])
def test_the_second_of_two_edited_copies_is_refused(hub, command, tmp_path, version):
    HfApi().create_repo("me/model", private=True)
    HfApi().upload_folder(
        repo_id="me/model", folder_path=ROOT / "tests" / "fixtures" / f"format-{version}" / "prototype"
    )
    first, second = load("me/model"), AutoModel.from_pretrained("me/model")
    for text in ("tea", "cake"):
        first.add_examples(text, "fun")
        head = first.push_to_hub("me/model").oid
    second.add_examples("sun", "weather")
    with pytest.raises(UsageError, match=f"has changed since.*{head}"):
        second.push_to_hub("me/model")
    second.save_pretrained(tmp_path / "m")  # and it still knows in another process
    assert "has changed since" in command("push", tmp_path / "m", "me/model", status=2).err
    assert same(load("me/model"), first)

    command("push", tmp_path / "m", "me/model", "--parent-commit", head)
    command("memory", "add", tmp_path / "m", "--text", "wind", "--label", "weather")
    command("push", tmp_path / "m", "me/model")
    assert [row["text"] for row in load("me/model").examples()[-2:]] == ["sun", "wind"]


def test_a_commit_that_lands_during_a_push_wins(hub, model):
    repo = hub.repos["me/model"] = Repository(True)
    hub.before_commit = lambda: repo.commit({"theirs.txt": b"new"})
    with pytest.raises(UsageError, match="has changed since"):
        model.push_to_hub("me/model")
    assert list(repo.files()) == ["theirs.txt"]


def test_a_rejected_commit_is_not_split(hub, model):
    hub.failing = ("/commit/", 400)
    with pytest.raises(HfHubHTTPError):
        model.push_to_hub("me/model")
    assert sum("/commit/" in path for path, _ in hub.requests) == 1 and not hub.repos["me/model"].files()


def test_whose_card_is_pushed(hub, model, saved):
    def card():
        return repo.files()["README.md"].decode()

    repo = hub.repos["me/model"] = Repository(True, {"README.md": b"---\nlicense: mit\n---\n"})
    for _ in range(2):
        model.push_to_hub("me/model")
        assert ModelCard(card()).data.license == "mit" and "## Classes" in card()

    repo.commit(repo.files() | {"README.md": f"{card()}\nWritten on the Hub".encode()})
    model.add_examples("tea", "food")
    hub.failing = ("README.md", 403)
    with pytest.raises(OSError):
        model.push_to_hub("me/model")
    hub.failing = None
    model.push_to_hub("me/model")
    assert card().endswith("Written on the Hub")

    (saved / "README.md").write_text("Written here")
    model.push_to_hub("me/model")
    assert card() == "Written here"


def test_a_project_s_own_readme_is_not_published(hub, model, tmp_path):
    (tmp_path / "README.md").write_text("Our plans")
    model.save_pretrained(tmp_path, push_to_hub=True, repo_id="me/model")
    assert b"## Classes" in hub.repos["me/model"].files()["README.md"]


def test_a_copy_of_an_adapter_is_loaded_and_not_its_original(hub, encoder, tmp_path):
    adapter = fit(toy_rows(), encoder=encoder, lora=True, max_steps=1, output_dir=tmp_path / "m")
    adapter.push_to_hub("me/first")
    hub.repos["me/copy"] = Repository(True, hub.repos["me/first"].files())
    adapter.add_examples("a song", "music")
    adapter.push_to_hub("me/first")
    assert len(AutoModel.from_pretrained("me/copy").labels) == 3
    assert len(pipeline("text-classification", model="me/copy")("tea", top_k=None)) == 3

    HfApi().create_repo("me/folder")
    HfApi().upload_folder(repo_id="me/folder", folder_path=tmp_path / "m", ignore_patterns=".*")
    with pytest.raises(OSError, match=r"uploaded as a folder\. Open it with hf_retrieval_cls\.load"):
        AutoModel.from_pretrained("me/folder")
    assert same(load("me/folder"), load(tmp_path / "m"))


def test_an_adapter_s_base_is_pinned_and_reached_with_the_caller_s_options(hub, encoder, encoders, tmp_path):
    HfApi().create_repo("me/encoder")
    HfApi().upload_folder(repo_id="me/encoder", folder_path=encoder)
    flags = {"fusion": "reranker", "fusion_k": 3, "lora": True, "max_steps": 1}
    adapter = fit(toy_rows(), encoder="me/encoder", output_dir=tmp_path / "m", **flags)
    HfApi().upload_folder(repo_id="me/encoder", folder_path=encoders("roberta", seed=1))
    shutil.rmtree(hub.cache)

    hub.requests.clear()
    assert same(load(tmp_path / "m", token="hf_mine", cache_dir=tmp_path / "cache"), adapter)
    assert {token for path, token in hub.requests if "/resolve/" in path} == {"Bearer hf_mine"}
    assert not list(hub.cache.rglob("*.safetensors")) and list((tmp_path / "cache").rglob("*.safetensors"))
    hub.requests.clear()
    assert same(load(tmp_path / "m", cache_dir=tmp_path / "cache", local_files_only=True), adapter)
    assert not hub.requests


@pytest.mark.parametrize("family", ["mpnet", "roberta", "t5"])
def test_a_second_fit_on_a_cached_encoder_asks_the_hub_nothing_and_shows_no_bar(hub, encoders, family, capfd, request):
    HfApi().create_repo("me/encoder")
    HfApi().upload_folder(repo_id="me/encoder", folder_path=encoders(family))
    first = fit(toy_rows(), encoder="me/encoder", quality="instant")
    hub.requests.clear()
    request.addfinalizer(transformers.logging.disable_progress_bar)
    transformers.logging.enable_progress_bar()
    capfd.readouterr()
    assert same(fit(toy_rows(), encoder="me/encoder", quality="instant"), first)
    assert hub.requests == [] and "Loading" not in capfd.readouterr().err
