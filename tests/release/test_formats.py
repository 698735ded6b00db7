"""What earlier releases saved still opens, whole."""

import json
import shutil
from itertools import product

import pytest
import torch
from transformers import AutoModel

from hf_retrieval_cls import load
from hf_retrieval_cls.support import FORMAT_VERSION
from tests.fixtures.make import ASKED, COPIES, EDITED, KERNELS, MAIL, MODELS, PAPER, observed, undone
from tests.support import ROOT, TEXTS


@pytest.mark.parametrize("name", [*MODELS, *COPIES])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_model_gives_its_recorded_scores(tmp_path, monkeypatch, version, name):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / f"format-{version}", tmp_path / "copy")
    monkeypatch.chdir(folder)
    expected = json.loads((folder / "expected.json").read_text())[name]
    opened = AutoModel.from_pretrained(name)
    opened.save_pretrained("again")
    again = AutoModel.from_pretrained("again")
    if name == "fused":
        again.set_corpus("corpus")
    for model in (opened, again):
        found = observed(model)
        torch.testing.assert_close(found["scores"], expected["scores"], atol=1e-4, rtol=0)
        # A blank text has no label, whatever an earlier release gave it.
        expected["facts"][TEXTS.index("")][0] = None
        assert (found["facts"], found["examples"]) == (expected["facts"], expected["examples"])


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *product(range(2, FORMAT_VERSION + 1), [*KERNELS, *EDITED]),
        *product(range(3, FORMAT_VERSION + 1), [ASKED, MAIL, PAPER]),
    ],
)
def test_the_later_kinds_of_model_give_their_recorded_scores(tmp_path, version, name):
    fixtures = ROOT / "tests" / "fixtures" / f"format-{version}"
    expected = json.loads((fixtures / "expected.json").read_text())[name]
    found = observed(load(shutil.copytree(fixtures / name, tmp_path / name)))
    torch.testing.assert_close(found["scores"], expected["scores"], atol=1e-4, rtol=0)
    assert (found["facts"], found["examples"]) == (expected["facts"], expected["examples"])


@pytest.mark.parametrize("name", [*MODELS, *EDITED])
@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_saved_history_undoes_to_its_recorded_scores(tmp_path, monkeypatch, version, name):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / f"format-{version}", tmp_path / "copy")
    monkeypatch.chdir(folder)
    expected = json.loads((folder / "expected.json").read_text())[name]["undone"]
    opened = load(name)
    opened.save_pretrained(name)
    for model in (opened, load(name)):
        for found, wanted in zip(undone(model), expected, strict=True):
            torch.testing.assert_close(found["scores"], wanted["scores"], atol=1e-4, rtol=0)
            assert found["entry"].items() >= wanted["entry"].items()
            for field in ("labels", "threshold", "facts", "examples"):
                assert found[field] == wanted[field]
    assert len(expected) >= 5
