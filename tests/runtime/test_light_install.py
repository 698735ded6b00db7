"""The distribution hf-retrieval-cls-light."""

import shutil
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests.serving import only_requirements
from tests.support import ROOT, run_python

_BUILD = "import os, sys, setuptools.build_meta as meta; os.chdir(sys.argv[1]); meta.build_wheel(sys.argv[2])"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The full and the light distribution, built from a copy of the source."""
    source, built = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheels")
    for name in ("hf_retrieval_cls", "light"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("build", "*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for folder in (source / "light", source):
        run_python("-c", _BUILD, folder, built)
    for path in list(built.iterdir()):
        shutil.unpack_archive(path, built / path.stem, "zip")
    return [metadata.Distribution.at(folder) for folder in sorted(built.glob("*/*.dist-info"))]


def test_it_has_the_files_the_version_and_the_command_of_the_full_one(wheels):
    full, light = wheels

    def code(wheel):
        return {str(file): file.hash.value for file in wheel.files if file.parts[0] == "hf_retrieval_cls"}

    assert (full.name, light.name) == ("hf-retrieval-cls", "hf-retrieval-cls-light")
    assert code(light) == code(full) and "hf_retrieval_cls/model/light_requirements.txt" in code(full)
    assert light.version == full.version
    assert light.read_text("entry_points.txt") == full.read_text("entry_points.txt")
    assert light.read_text("licenses/LICENSE") == (ROOT / "LICENSE").read_text()


def test_its_requirements_are_those_of_an_export_but_for_the_pin(wheels, exported):
    lines = (exported / "requirements.txt").read_text().splitlines()
    of_export = {Requirement(line) for line in lines if not line.startswith("#")}
    of_wheel = set(map(Requirement, wheels[1].requires))
    assert [one.name for one in of_export ^ of_wheel] == ["tokenizers"] * 2
    assert Requirement(f"tokenizers~={metadata.version('tokenizers')}") in of_export
    assert {one.name for one in of_wheel}.isdisjoint({"torch", "transformers"})


def test_what_needs_torch_asks_for_the_full_install(exported, saved, tmp_path):
    env = only_requirements(exported, tmp_path)
    advice = "Install the full hf-retrieval-cls in its place"
    words = ("train", ROOT / "examples" / "tickets.csv", "--output-dir", tmp_path / "new")
    done = run_python("-m", "hf_retrieval_cls", *words, env=env, check=False)
    assert done.returncode == 2 and advice in done.stderr and "Traceback" not in done.stderr
    for code in ("from hf_retrieval_cls import fit", f"from hf_retrieval_cls import load; load({str(saved)!r})"):
        assert advice in run_python("-c", code, env=env, check=False).stderr.splitlines()[-1]
