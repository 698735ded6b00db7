"""Helpers for the tests of a saved model that is edited, retrained or replaced."""

import contextlib

from hf_retrieval_cls import load
from tests.support import toy_rows

SECRET = "my secret piano"
TRAINING = {"max_steps": 60, "learning_rate": 3e-3, "disable_tqdm": True}


def checks(count=20, seed=7):
    known = {row["text"] for row in toy_rows(8)}
    return [row for row in toy_rows(count, seed) if row["text"] not in known]


def files_with(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@contextlib.contextmanager
def editing(folder):
    model = load(folder)
    yield model
    model.save_pretrained(folder)
