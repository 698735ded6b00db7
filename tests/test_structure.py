"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import graphlib
import json
import os

import pytest

from tests.support import ROOT, run_python

PACKAGE = ROOT / "hf_retrieval_cls"
TREES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}


def nodes(kind):
    return [(path, node) for path, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_no_files_import_each_other_in_a_circle():
    imports = {path: set() for path in TREES}
    for path, node in nodes(ast.ImportFrom):
        if node.level:
            for module in [node.module] if node.module else [alias.name for alias in node.names]:
                imports[path].add(path.parents[node.level - 1].joinpath(*module.split(".")).with_suffix(".py"))
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(TREES)


def test_no_file_uses_another_s_private_members():
    used = [
        f"{path.name}: {ast.unparse(node)}"
        for path, node in nodes(ast.Attribute)
        if is_private(node.attr) and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    imported = [alias.name for _, node in nodes(ast.ImportFrom) for alias in node.names if is_private(alias.name)]
    assert used + imported == []


def test_under_3_percent_of_parameters_are_any():
    annotations = [ast.unparse(node.annotation) for _, node in nodes(ast.arg) if node.annotation]
    assert annotations.count("Any") < 0.03 * len(annotations)


def test_the_core_predicts_edits_and_saves_without_torch(tmp_path):
    code = """
import sys, pathlib
sys.modules["torch"] = sys.modules["transformers"] = None
from hf_retrieval_cls.storage.memory_files import write_memory
from hf_retrieval_cls import Prediction, UsageError
from tests.memory.support import new_classifier
classifier = new_classifier()
classifier.add_examples("piano", "music")
write_memory(pathlib.Path(sys.argv[1]), classifier.store.memory)
print(classifier.predict("piano")[0].label)
"""
    assert run_python("-c", code, tmp_path).stdout == "music\n" and len(os.listdir(tmp_path)) == 3


def test_a_bare_import_loads_no_torch_and_the_auto_classes_still_know_the_model(saved):
    code = """
import importlib.util, json, sys
import hf_retrieval_cls
light = not {"torch", "transformers"} & set(sys.modules)
importlib.util.find_spec("transformers")  # as libraries do, to see whether it is installed
from transformers import AutoModel
print(json.dumps([light, type(AutoModel.from_pretrained(sys.argv[1])).__module__]))
"""
    assert json.loads(run_python("-c", code, saved).stdout) == [True, "hf_retrieval_cls.model.modeling"]


def test_an_old_transformers_is_named_with_the_one_that_is_needed(saved, monkeypatch):
    source = (saved / "model_configuration.py").read_text()
    before_the_first_new_name = source[source.index("LEAST_TRANSFORMERS =") : source.index("import SubConfigSpec")]
    from transformers.utils.versions import require_version

    monkeypatch.setattr("importlib.metadata.version", lambda _: "5.19.0")
    with pytest.raises(ImportError, match=r"transformers>=5\.20 is required.*found transformers==5\.19\.0"):
        exec(before_the_first_new_name.rpartition("\n")[0], {"require_version": require_version})
