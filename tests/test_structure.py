"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import graphlib
import json
import os
import re
import sys
import tomllib
from importlib import import_module, metadata
from operator import attrgetter

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hf_retrieval_cls import papers
from tests.support import ROOT, run_python

PACKAGE = ROOT / "hf_retrieval_cls"
TREES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}


def nodes(kind):
    return [(path, node) for path, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_no_files_import_each_other_in_a_circle():
    imports = {path: set() for path in TREES}
    for_types = {line for _, node in nodes(ast.If) if ast.unparse(node.test) == "TYPE_CHECKING" for line in node.body}
    for path, node in nodes(ast.ImportFrom):
        if node.level and node not in for_types:
            for module in [node.module] if node.module else [alias.name for alias in node.names]:
                imports[path].add(path.parents[node.level - 1].joinpath(*module.split(".")).with_suffix(".py"))
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(TREES)


def test_no_file_uses_another_s_private_members():
    used = [
        f"{path.name}: {ast.unparse(node)}"
        for path, node in nodes(ast.Attribute)
        if is_private(node.attr) and ast.unparse(node.value) not in ("self", "cls", "super()")
        if node.attr != "_parts"  # which is private to the package
    ]
    imported = [alias.name for _, node in nodes(ast.ImportFrom) for alias in node.names if is_private(alias.name)]
    assert used + imported == []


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


def test_the_map_of_the_papers_names_only_what_exists():
    named = re.findall(r"\b([a-z]+)\.([A-Za-z_][\w.]*\w)", papers.__doc__.partition("\n")[2])
    assert len(named) > 20
    for module, name in named:
        assert callable(attrgetter(name)(import_module(f"hf_retrieval_cls.papers.{module}")))


def test_every_file_says_what_it_is_for():
    assert [path for path, tree in TREES.items() if not ast.get_docstring(tree) and path.name != "__main__.py"] == []


def test_every_library_that_we_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [
        line for extra in ("export", "serve") for line in project["optional-dependencies"][extra]
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    imported = {alias.name for _, node in nodes(ast.Import) for alias in node.names}
    imported |= {node.module for _, node in nodes(ast.ImportFrom) if not node.level}
    owners = metadata.packages_distributions()
    modules = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert [module for module in modules if declared.isdisjoint(map(canonicalize_name, owners[module]))] == []


def test_an_old_transformers_gets_a_warning_or_a_message_and_never_a_broken_import(saved):
    code = """
import importlib.metadata, importlib.util, json, sys, warnings
version = importlib.metadata.version
importlib.metadata.version = lambda name: "4.57.0" if name == "transformers" else version(name)
import hf_retrieval_cls
with warnings.catch_warnings(record=True) as caught:
    import transformers
messages = [str(warning.message) for warning in caught if "hf_retrieval_cls" in str(warning.message)]
remote = lambda: transformers.AutoConfig.from_pretrained(sys.argv[1], trust_remote_code=True)
for attempt in (lambda: hf_retrieval_cls.fit, remote):
    try:
        attempt()
    except ImportError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""
    messages = json.loads(run_python("-c", code, saved, env={"HF_MODULES_CACHE": str(saved.parent / "modules")}).stdout)
    assert len(messages) == 3 and all(re.search(r"transformers>=5\.20 is required.*==4\.57", one) for one in messages)
