"""The history on whole models: in folders, adapters, copies and commands."""

import copy
import pickle
import random

import pytest
import torch

from hf_retrieval_cls import UsageError, fit, load
from tests.memory.support import random_edit
from tests.support import new_trainer, scores, toy_rows

SECRET = "SECRET soup"


def holds_secret(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


@pytest.mark.parametrize(
    "flags",
    [
        {"head": "prototype", "max_steps": 0},
        {"head": "prompt", "fusion": "reranker", "fusion_k": 3},
        {"head": "cls", "objective": "static"},
        {"head": "prompt", "objective": "static", "static_metric": "encoder"},
        {"head": "prototype", "lora": True},
    ],
)
def test_undoing_random_edits_gives_the_first_scores(encoder, tmp_path, flags):
    model, generator = fit(toy_rows(), encoder=encoder, **{"max_steps": 2, **flags}), random.Random(str(flags))
    first = scores(model), model.examples(), dict(model.config.id2label)
    for step in range(25):
        random_edit(model, generator, step)
    model.save_pretrained(tmp_path)
    again = load(tmp_path)
    assert again.history() == model.history() and len(again.history()) == 25
    for _ in range(25):
        again.undo()
    assert torch.equal(scores(again), first[0])
    assert (again.examples(), again.config.id2label, again.threshold) == (*first[1:], None)


def test_the_commands(command, saved):
    before = command("memory", "list", saved).rows
    command("memory", "drop-class", saved, "sport")
    (entry,) = command("memory", "history", saved).rows
    assert entry.items() >= {"action": "drop-class", "label": "sport", "examples": 4}.items()
    assert command("memory", "undo", saved).rows == [entry]
    assert command("memory", "list", saved).rows == before
    assert command("memory", "history", saved).rows[1].items() >= {"action": "revert", "reverted": 1}.items()
    assert "no edit to undo" in command("memory", "undo", saved, status=2).err


@pytest.mark.parametrize("lora", [False, True])
def test_a_removed_text_is_in_the_history_alone_until_it_is_purged(encoder, command, tmp_path, lora):
    folder = tmp_path / "model"
    fit([*toy_rows(), {"text": SECRET, "label": "food"}], encoder=encoder, max_steps=1, lora=lora, output_dir=folder)
    command("memory", "remove", folder, 12)
    assert holds_secret(folder) == ["memory_history.jsonl"]
    model = load(folder)
    assert not any(b"SECRET" in value.numpy().tobytes() for value in model.state_dict().values())
    model.save_pretrained(tmp_path / "bare", include_texts=False)
    assert not holds_secret(tmp_path / "bare") and load(tmp_path / "bare").history() == []
    command("memory", "remove", folder, 12, "--purge")
    assert not holds_secret(folder)


def test_copies_have_the_history_and_no_purged_text(model):
    (name,) = model.add_examples(SECRET, "food")
    model.predict("tea")
    model.state_dict()
    assert copy.deepcopy(model).history() == pickle.loads(pickle.dumps(model)).history() == model.history()
    model.remove_examples(name, purge=True)
    assert b"SECRET" not in pickle.dumps(model)


def test_a_deleted_history_is_no_error_and_a_damaged_one_is(model, saved, caplog):
    model.relabel(0, "sport")
    model.save_pretrained(saved)
    (saved / "memory_history.jsonl").write_text("{}")
    with pytest.raises(UsageError, match=r"memory_history\.jsonl is cut off.*delete it"):
        load(saved)
    (saved / "memory_history.jsonl").unlink()
    assert load(saved).history() == [] and "cannot be undone" in caplog.text


def test_new_keys_start_a_new_history(model, tmp_path, caplog):
    model.remove_examples(0)
    new_trainer(model, tmp_path, toy_rows()[1:], max_steps=1).train()
    assert model.history() == [] and "can no longer be undone" in caplog.text
