"""The names that a release's user docs show are still there."""

import functools
import inspect
import re
from pathlib import Path

import pytest

import hf_retrieval_cls as library
from hf_retrieval_cls.cli.main import main

LINES = [line for line in Path(__file__).with_name("documented.txt").read_text().splitlines() if line[:1].isalpha()]
OPTIONS = [name for line in LINES if line.startswith("option ") for name in line.split()[1:]]
COMMANDS = [line for line in LINES if line.startswith("retrieval-cls ")]
NAMES = [line for line in LINES if not line.startswith(("option ", "retrieval-cls "))]
ONLY_IN_TORCH = ("from_encoder", "set_corpus", "export", "from_pretrained", "push_to_hub", "forward", "train")


def flags_of(words, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*words, "--help-all"])
    assert stop.value.code == 0
    return set(re.findall(r"--[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize("line", NAMES, ids=lambda line: line.partition("(")[0])
def test_a_name_takes_its_arguments(line):
    name, _, arguments = line.removesuffix(")").partition("(")
    path = name.replace("model.", "RobertaForRetrievalAugmentedClassification.").split(".")
    thing = functools.reduce(getattr, path, library)
    if not arguments:
        return
    positional, _, keywords = (re.findall(r"(?<![*\w])\w+", part) for part in arguments.partition("*, "))
    signature = inspect.signature(thing).parameters
    present = [parameter for parameter in signature if parameter != "self"]
    assert set(positional + keywords) <= set(present)
    if inspect.isroutine(thing):
        assert present[: len(positional)] == positional


def test_an_export_has_the_model_s_methods(exported):
    members = {re.match(r"model\.(\w+)", line)[1] for line in NAMES if line.startswith("model.")}
    assert members - set(dir(library.load(exported))) <= set(ONLY_IN_TORCH)


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line.partition(" --")[0])
def test_a_command_takes_its_flags(line, capsys):
    words = [word for word in line.split()[1:] if not word.startswith("--")]
    assert set(re.findall(r"--[\w-]+", line)) <= flags_of(words, capsys)


def test_train_takes_every_option(capsys):
    assert {f"--{name.replace('_', '-')}" for name in OPTIONS} <= flags_of(["train"], capsys)
