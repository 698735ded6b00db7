"""docs/guides/transformers.md, run as it is written."""

import shutil
import socket

import pytest
import torch

from hf_retrieval_cls import load
from tests.support import ROOT, run_python, scores
from tests.test_docs import blocks

RECIPE, PUSH, LORA, PIPELINE = blocks("docs/guides/transformers.md", "python")


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)


def recipe(encoder, lora=False):
    code = RECIPE.replace("distilbert/distilroberta-base", encoder)
    return code.replace("trainer = ", f"{LORA}trainer = ") if lora else code


@pytest.mark.parametrize("lora", [False, True])
def test_it_trains_pushes_and_predicts(encoder, hub, capsys, lora):
    exec(recipe(encoder, lora) + PUSH + PIPELINE, names := {})
    model = names["model"]
    assert len(model.examples()) == 32 and model.config.objective == "em-l"
    assert any("term_loss" in line for line in names["trainer"].state.log_history)
    ((name, repository),) = hub.repos.items()
    assert repository.private and ("adapter_config.json" in repository.files()) == lora
    torch.testing.assert_close(scores(load(name)), scores(model))
    assert "'abstain_reason': None" in capsys.readouterr().out
    learned = {
        name.split(".")[0] for name, weight in load(name).named_parameters() if "residual" in name and weight.any()
    }
    assert learned == {"retriever", "label_head"}


def test_it_runs_in_two_processes(encoder, tmp_path):
    report = """
with open(f"rank-{trainer.args.process_index}-of-{trainer.args.world_size}", "w") as file:
    file.write(str(model.predict("tea")[0].scores))
"""
    (tmp_path / "recipe.py").write_text(recipe(encoder) + report)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", port]
    run_python(*launch, "recipe.py", cwd=tmp_path, env={"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"})
    saved = load("reviews")
    assert len(saved.examples()) == 32
    for rank in (0, 1):
        assert (tmp_path / f"rank-{rank}-of-2").read_text() == str(saved.predict("tea")[0].scores)


@pytest.mark.download
def test_it_learns_on_a_real_encoder(capsys):
    exec(recipe("sentence-transformers/all-MiniLM-L6-v2"), names := {})
    assert names["trainer"].evaluate()["eval_accuracy"] > 0.6
