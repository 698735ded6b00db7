import copy
import functools
import gc
import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers

from hf_retrieval_cls.cli.main import main
from hf_retrieval_cls.training import retraining
from tests.hub import local_hub, point_client_at
from tests.support import build_encoder, instant, trained

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    # The Trainer collects garbage several times a run, which would walk through every imported library each time.
    # Tests import more libraries as they go, so what is alive is set aside before each one.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    @functools.cache
    def folder(family, **options):
        return build_encoder(tmp_path_factory.mktemp(family), family, **options)

    return folder


@pytest.fixture(scope="session")
def encoder(encoders):
    return encoders("roberta")


@pytest.fixture(scope="session")
def trained_once(encoder, tmp_path_factory):
    return trained(encoder, tmp_path_factory.mktemp("run"))


@pytest.fixture
def model(trained_once):
    return copy.deepcopy(trained_once)


@pytest.fixture
def saved(model, tmp_path):
    model.save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.fixture(scope="session")
def exported_once(encoder, tmp_path_factory):
    instant(encoder).export(folder := tmp_path_factory.mktemp("exported"))
    return folder


@pytest.fixture
def exported(exported_once, tmp_path):
    return shutil.copytree(exported_once, tmp_path / "router")


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    with local_hub() as server:
        point_client_at(server, tmp_path_factory.mktemp("home"), monkeypatch)
        yield server


@pytest.fixture
def command(capsys):
    """Runs `retrieval-cls` in this process and checks its exit status."""

    class Result:
        def __init__(self, *words, status=0):
            capsys.readouterr()
            actual = main([str(word) for word in words])
            self.out, self.err = capsys.readouterr()
            assert actual == status, self.err

        @property
        def rows(self):
            return [json.loads(line) for line in self.out.splitlines()]

    return Result


@pytest.fixture
def always_passing(monkeypatch):
    judge = retraining.judge
    monkeypatch.setattr(retraining, "judge", lambda *parts: replace(judge(*parts), outcome="passed"))
