import json
import socket

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.support import ROOT, assert_same_state, in_other_processes, run_python, toy_rows
from tests.training.ranks import run

SCRIPT = ROOT / "tests" / "training" / "ranks.py"
TEXTS = [row["text"] for row in toy_rows(11, seed=4)]  # 33, so the last chunk has fewer rows than there are ranks


@pytest.fixture(scope="module")
def runs(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "texts.txt").write_text("\n".join(TEXTS))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", port]
    assert in_other_processes((run, encoder, folder / "one", 1)) == [0]
    run_python(*launch, SCRIPT, encoder, folder / "two")
    return folder


@pytest.mark.parametrize("name", ["r-l", "search", "lora", "noisy"])
def test_two_ranks_end_with_identical_weights_and_memory(runs, name):
    assert_same_state(*(load_file(runs / "two" / f"{name}-{rank}.safetensors") for rank in (0, 1)))


@pytest.mark.parametrize("name", ["r-l", "search", "lora"])
def test_two_ranks_match_one_process_at_the_same_total_batch(runs, name):
    one, two = (load_file(runs / size / f"{name}-0.safetensors") for size in ("one", "two"))
    assert_same_state(one, two, tolerance=1e-4)
    assert any(value.any() for key, value in one.items() if key.startswith("retriever."))
    assert name != "search" or one["fusion.alpha._extra_state"].abs().max() > 0.05
    assert name == "lora" or two["memory.keys._extra_state"].shape == (24, 16)


def test_predict_and_index_divide_the_work_and_keep_the_order(runs):
    one, two = (
        list(map(json.loads, (runs / size / "predictions-0.jsonl").read_text().splitlines())) for size in ("one", "two")
    )
    assert [row["text"] for row in two] == TEXTS and not (runs / "two" / "predictions-1.jsonl").read_text()
    torch.testing.assert_close(*([row["score"] for row in rows] for rows in (one, two)), atol=1e-4, rtol=0)
    assert (runs / "two" / "corpus" / "corpus-texts.bin").read_text() == "".join(TEXTS)
    codes = [np.fromfile(runs / size / "corpus" / "corpus-codes.bin", "i1").astype(int) for size in ("one", "two")]
    assert np.abs(codes[0] - codes[1]).max() <= 1


def test_each_rank_disconnects_before_python_shuts_down(runs):
    assert [(runs / "two" / f"connected-{rank}.txt").read_text() for rank in (0, 1)] == ["False", "False"]
