import os
import signal

import pytest
import torch
from transformers import AutoModel

from hf_retrieval_cls import UsageError, fit
from hf_retrieval_cls.cli.main import main
from tests.support import assert_same_state, in_other_processes, instant, new_trainer, toy_rows, write_lines

FLAGS = ["--fusion", "search", "--fusion-k", 3, "--max-steps", 8, "--save-steps", 2, "--per_device_train_batch_size", 5]


def train_until_killed(words):
    """Dies in the third checkpoint, once the weights are written and before the optimiser is."""
    save = torch.save
    torch.save = lambda data, to: os.kill(os.getpid(), signal.SIGKILL) if "checkpoint-6" in str(to) else save(data, to)
    main(list(map(str, words)))


def test_a_killed_run_resumes_to_the_uninterrupted_run_s_weights(encoders, tmp_path, command):
    words = ["train", write_lines(tmp_path / "train.jsonl", toy_rows(8)), *FLAGS]
    words += ["--encoder", encoders("roberta", dropout=0.1), "--learning-rate", 3e-3, "--use-cpu", "--output-dir"]
    command(*words, tmp_path / "whole")
    assert in_other_processes((train_until_killed, [*words, tmp_path / "cut"])) == [-signal.SIGKILL]
    assert not (tmp_path / "cut" / "config.json").exists()

    resumed = command(*words, tmp_path / "cut", "--resume-from-checkpoint")
    assert "Passing over a checkpoint" in resumed.err and "checkpoint-6" in resumed.err
    assert_same_state(*(AutoModel.from_pretrained(tmp_path / name) for name in ("whole", "cut")))


@pytest.mark.parametrize("lora", [False, True])
def test_resuming_from_a_named_checkpoint(encoders, tmp_path, lora):
    options = {"encoder": encoders("roberta", dropout=0.1), "fusion": "search", "max_steps": 5, "lora": lora}
    whole = fit(toy_rows(8), output_dir=tmp_path, save_steps=3, **options)
    checkpoint = tmp_path / "checkpoint-3"
    assert_same_state(fit(toy_rows(8), resume_from_checkpoint=checkpoint, **options), whole)

    with pytest.raises(UsageError, match="other flags or classes"):
        fit(toy_rows(8), resume_from_checkpoint=checkpoint, **options | {"head": "cls"})
    with pytest.raises(UsageError, match="other examples"):
        fit(toy_rows(9), resume_from_checkpoint=checkpoint, **options)
    os.remove(checkpoint / "architecture_optimizer.safetensors")
    with pytest.raises(UsageError, match="the search cannot resume"):
        fit(toy_rows(8), resume_from_checkpoint=checkpoint, **options)


def test_a_refused_resume_leaves_the_model_its_estimate(encoder, tmp_path):
    model = instant(encoder)
    with pytest.raises(UsageError, match="no complete checkpoint"):
        new_trainer(model, tmp_path).train(resume_from_checkpoint=True)
    assert model.estimate is not None
