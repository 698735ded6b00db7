"""Saved models with checks and a threshold, as a live folder holds them."""

import shutil

import pytest

from tests.support import instant, toy_rows
from tests.training.live_models import checks


@pytest.fixture(scope="session")
def made(encoder, tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    options = {"checks": checks(), "target_precision": 0.4, "num_neighbors": 3}
    instant(encoder, toy_rows(8), output_dir=root / "torch", **options).export(root / "export")
    instant(encoder, toy_rows(8), output_dir=root / "adapter", quality=None, lora=True, max_steps=1, **options)
    return root


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made / "torch", tmp_path / "live")
