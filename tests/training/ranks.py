"""Run by `test_processes.py`, alone and on two ranks."""

import atexit
import gc
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from peft import get_peft_model
from safetensors.torch import save_file

from hf_retrieval_cls import lora_config
from hf_retrieval_cls.cli.main import main
from hf_retrieval_cls.papers import indexing
from tests.support import new_model, new_trainer, toy_rows

CASES = {
    "r-l": ({}, {"term_interval": 2}),
    "search": ({"fusion": "search", "fusion_candidates": ["none", "reranker"]}, {}),
    "lora": ({"fusion": "reranker", "head": "prompt"}, {"activation_checkpointing": True}),
    "noisy": ({"fusion": "search"}, {"bf16": True, "calibrate": True}),
}


def run(encoder, folder, size):
    for name, (flags, settings) in CASES.items():
        model = new_model(encoder, **flags)
        trainer = new_trainer(
            get_peft_model(model, lora_config(model)) if name == "lora" else model,
            folder / name,
            toy_rows(8),
            toy_rows(5, seed=9),
            per_device_train_batch_size=8 // size,
            optim="sgd",
            learning_rate=0.05,
            fusion_learning_rate=0.05,
            **settings,
        )
        assert trainer.args.world_size == size
        assert size == 1 or torch.distributed.get_world_size() == size
        trainer.train()
        trainer.save_model()
        state = {key: value.clone() for key, value in model.state_dict().items()}
        save_file(state, folder / f"{name}-{os.environ.get('RANK', 0)}.safetensors")

    texts = str(folder.parent / "texts.txt")
    indexing._CHUNK = 16
    with (folder / f"predictions-{os.environ.get('RANK', 0)}.jsonl").open("w") as file, redirect_stdout(file):
        assert main(["predict", str(folder / "r-l"), texts]) == 0
    assert main(["index", texts, "--encoder", encoder, "--output-dir", str(folder / "corpus")]) == 0


def record_connection(folder):
    (folder / f"connected-{os.environ['RANK']}.txt").write_text(str(torch.distributed.is_initialized()))


if __name__ == "__main__":
    gc.freeze()
    atexit.register(record_connection, Path(sys.argv[2]))  # the first to be registered runs last
    run(sys.argv[1], Path(sys.argv[2]), 2)
